"""What bins alone cannot hold: seasons, weekdays, shared days, tight relations and survey weights."""

import numpy as np
import polars as pl
import pytest
from helpers import ANY_GAIN, DATES, DURATION, durations, registry, synthesise
from sklearn.datasets import load_breast_cancer

import cohortsynth as cs

START = np.datetime64("2015-01-01")
WINTER, SUMMER = (pl.col("admitted").dt.month().is_in(months) for months in ([12, 1, 2], [6, 7, 8]))


def admissions(years, rows=2500):
    rng = np.random.default_rng(int(years))
    day = rng.integers(int(365.25 * years), size=rows)
    flu = rng.random(rows) < 0.02 + 0.4 * (0.5 + 0.5 * np.cos(2 * np.pi * (day - 15) / 365.25)) ** 2
    planned = (rng.random(rows) < 0.45) & ((day + 3) % 7 < 5)
    return pl.DataFrame(
        {"flu": flu * 1, "age": rng.normal(60, 15, rows).round(), "planned": planned * 1, "admitted": START + day}
    ).with_columns(discharged=pl.col("admitted") + pl.duration(days=pl.Series(rng.poisson(5, rows))))


@pytest.mark.parametrize("years", [1.6, 4, 12])
def test_a_date_acts_through_its_season_and_its_weekday(years):
    real = admissions(years)
    model = cs.fit(real, policy=ANY_GAIN)
    synthetic = model.sample(10_000, seed=1).to_polars()
    for season in (WINTER, SUMMER):
        assert synthetic.filter(season)["flu"].mean() == pytest.approx(real.filter(season)["flu"].mean(), abs=0.04)
    assert not synthetic.filter(pl.col("admitted").dt.weekday() > 5)["planned"].sum()
    assert (synthetic["discharged"] >= synthetic["admitted"]).all() and model._generator.unauditable() is None
    deciles = [np.quantile(t["admitted"].to_physical(), np.arange(1, 10) / 10) for t in (real, synthetic)]
    assert np.abs(deciles[0] - deciles[1]).max() < 0.03 * 365 * years


def test_a_day_number_does_too():
    real = admissions(6).drop("discharged").with_columns(admitted=pl.col("admitted").to_physical() - 16_436)
    synthetic = synthesise(real, 10_000).with_columns(
        admitted=(pl.col("admitted") + 16_436).cast(pl.Int32).cast(pl.Date)
    )
    assert synthetic.filter(WINTER)["flu"].mean() > 0.3 and synthetic.filter(SUMMER)["flu"].mean() < 0.06
    assert synthetic.filter(pl.col("admitted").dt.weekday() > 5)["planned"].mean() < 0.02


def test_a_date_between_entry_and_exit_keeps_its_weekday():
    real, rng = registry(1500).drop("days", "cea"), np.random.default_rng(1)
    real = real.with_columns(operated=pl.col("dx") + pl.duration(days=pl.Series(rng.integers(60, size=1500))))
    real = real.filter(pl.col("operated") <= pl.col("last"))
    weekend = pl.col("operated").dt.weekday() > 5
    real = real.with_columns(urgent=(weekend | pl.Series(rng.random(len(real)) < 0.2)).cast(int))
    synthetic = synthesise(real, 5000, **DATES)
    assert synthetic.filter(weekend)["urgent"].min() and synthetic["urgent"].mean() == pytest.approx(
        real["urgent"].mean(), abs=0.03
    )
    assert synthetic["operated"].is_between(synthetic["dx"], synthetic["last"]).all()


@pytest.mark.parametrize("batches", [12, 60])
def test_a_laboratorys_batches_keep_their_effects(batches):
    rng = np.random.default_rng(batches)
    batch = rng.integers(batches, size=1500)
    days = START + np.sort(rng.choice(1000, batches, replace=False))
    real = pl.DataFrame(
        {"assay": (rng.normal(50, 8, batches)[batch] + rng.normal(0, 4, 1500)).round(1), "run": days[batch]}
    )
    both = real.group_by("run").mean().join(synthesise(real, 10_000).group_by("run").mean(), on="run")
    assert len(both) == batches and np.polyfit(both["assay"], both["assay_right"], 1)[0] > 0.85


def test_an_ordinary_date_is_left_alone():
    assert not cs.fit(registry(2000), **DATES, policy=ANY_GAIN)._generator.reduction.calendars


def off_the_curve(frame, curve, name):
    return (np.abs(frame[name] / curve(frame) - 1) > 0.05).mean()


def test_area_follows_radius_in_the_wisconsin_table():
    data = load_breast_cancer()
    real = pl.DataFrame(data.data[:, :8], schema=list(data.feature_names[:8])).with_columns(benign=data.target)
    slope, intercept = np.polyfit(np.log(real["mean radius"]), np.log(real["mean area"]), 1)
    synthetic = synthesise(real, 3000)
    assert off_the_curve(synthetic, lambda t: np.exp(intercept) * t["mean radius"] ** slope, "mean area") < 0.05
    assert synthetic["mean area"].mean() == pytest.approx(real["mean area"].mean(), rel=0.04)


@pytest.mark.parametrize(
    "curve", [lambda t: 0.007184 * t["a"] ** 0.425 * t["b"] ** 0.725, lambda t: 20 + (t["a"] - 75) ** 2 / 40]
)
def test_a_number_that_others_nearly_determine_stays_near_them(curve):
    rng = np.random.default_rng(2)
    real = pl.DataFrame({"a": rng.uniform(45, 110, 600).round(1), "b": rng.normal(170, 9, 600).round()})
    real = real.with_columns(y=(curve(real) * rng.normal(1, 0.01, 600)).round(3))
    synthetic = synthesise(real.with_columns(pl.when(pl.int_range(600) >= 40).then("y")), 3000)
    assert off_the_curve(synthetic.drop_nulls(), curve, "y") < 0.02
    assert synthetic["y"].null_count() == pytest.approx(200, rel=0.25)


def survey(kind, rows=3000):
    """Those who are ill more often were oversampled."""
    rng = np.random.default_rng(4)
    stratum = rng.integers(12, size=rows)
    oversampled = stratum < 8
    base = np.where(oversampled, 500, 8000)
    weights = {
        "two": base,
        "by stratum": base + 10 * stratum,
        "adjusted": (base * rng.uniform(0.8, 1.25, rows)).round(1),
    }
    age = rng.normal(50 + 8 * oversampled, 12).round()
    ill = rng.random(rows) < np.where(oversampled, 0.25, 0.06)
    return pl.DataFrame({"age": age, "ill": ill * 1, "stratum": [f"S{s}" for s in stratum], "svy_wt": weights[kind]})


def weighted(frame, name):
    return np.average(frame[name], weights=frame["svy_wt"])


@pytest.mark.parametrize("kind", ["two", "by stratum", "adjusted"])
def test_weighted_figures_are_kept(kind):
    real = survey(kind)
    synthetic = cs.fit(real).sample(60_000, seed=1).to_polars()
    assert weighted(synthetic, "ill") == pytest.approx(weighted(real, "ill"), abs=0.004)
    assert weighted(synthetic, "age") == pytest.approx(weighted(real, "age"), abs=0.25)
    assert not synthetic["svy_wt"].is_between(700, 6000).any()


def test_the_assessment_sees_weighted_figures_that_are_lost():
    real = survey("adjusted")
    shuffled = survey("adjusted").with_columns(pl.col("ill").shuffle(1))
    found = cs.assess(real, shuffled).findings().filter(measure="weighted_mean", subject="ill")
    assert found["value"].item() > 0.3


def test_the_weight_of_a_body_is_no_survey_weight():
    real = durations().with_columns(weight=np.random.default_rng(0).normal(78, 16, 400).round())
    assert cs.read(real, **DURATION)._table.roles.weight is None
