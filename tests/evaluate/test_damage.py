"""The assessment names the damage that margins and correlations do not show, and the fit forbids what it can."""

import tomllib

import numpy as np
import polars as pl
import pytest
from helpers import ANY_GAIN, DURATION, command, durations

import cohortsynth as cs

NO_RULES = {"rules": {"find": False}}


def headlines(real, synthetic, **options):
    result = cs.assess(real, synthetic, **options).to_dict()
    return " ".join(result["headlines"])


def clinic(seed, obeying=True, rows=2000):
    rng = np.random.default_rng(seed)
    age, sex, drug = rng.integers(18, 90, rows), rng.choice(["F", "M"], rows), rng.choice(["A", "B"], rows)
    drug = np.where(obeying & (sex == "F") & (age < 50), "A", drug)
    return pl.DataFrame({"age": age, "sex": sex, "drug": drug})


def test_a_region_of_three_columns_is_named():
    said = headlines(clinic(0), clinic(1, obeying=False))
    assert "A relation is broken: sex is 'F' and drug is 'B' and age is under 50" in said and "kept" not in said


def test_other_real_patients_raise_no_alarm():
    found = cs.assess(clinic(0), clinic(1), subgroup="sex").findings()
    assert found.filter(measure="in_empty_regions")["value"].item() == 0
    assert not found.filter(pl.col("measure").str.starts_with("subgroup"))["grade"].count()
    assert not {"emptier", "new_kind"} & set(found["measure"])


def test_the_fit_forbids_a_region_and_the_spec_keeps_the_rule(tmp_path):
    rng = np.random.default_rng(0)
    real = pl.DataFrame(rng.uniform(0, 100, (1500, 3)).round(), schema=list("xyz"), orient="row")
    real = real.filter((pl.col("x") < 50) | (pl.col("y") < 50) | (pl.col("z") < 50))
    inside = (pl.col("x") >= 55) & (pl.col("y") >= 55) & (pl.col("z") >= 55)
    unchecked, checked = (cs.fit(real, spec=spec, policy=ANY_GAIN) for spec in (NO_RULES, None))
    assert len(unchecked.sample(5000, seed=1).to_polars().filter(inside)) > 50
    assert not len(checked.sample(5000, seed=1).to_polars().filter(inside)) and checked._generator.unauditable() is None
    cs.init(real, tmp_path / "spec.toml")
    assert len(tomllib.loads((tmp_path / "spec.toml").read_text(encoding="utf-8"))["rules"]["forbid"]) == 1


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (lambda first, noise: first - noise * first, "b is above a"),
        (lambda first, noise: noise * 30 - first * (noise < 0.7), "b is under -a"),
        (lambda first, noise: first * (1.5 + noise / 2), "b is "),
    ],
)
def test_a_broken_difference_sum_or_ratio_is_named(second, words):
    def table(seed):
        rng = np.random.default_rng(seed)
        first = rng.uniform(5, 60, 800).round()
        return pl.DataFrame({"a": first, "b": second(first, rng.random(800) ** 3).round(1)})

    assert f"A relation is broken: {words}" in headlines(table(0), table(1).with_columns(pl.col("b").shuffle(1)))


def test_no_region_tells_what_a_small_group_has():
    def table(seed, leaking):
        rng = np.random.default_rng(seed)
        town = np.array(["Zqtown"] * 19 + ["City"] * 1981)
        return pl.DataFrame(
            {"town": town, "hiv": np.where((rng.random(2000) < 0.1) | (leaking & (town != "City")), "pos", "neg")}
        )

    result = cs.assess(
        table(0, True), pl.concat([table(seed, False) for seed in range(1, 30)]), subgroup="town"
    ).to_dict()
    told = [f for f in result["findings"] if f["measure"].startswith(("empty", "subgroup"))]
    assert "Zqtown" not in str([told, result["headlines"]]) and any(f["grade"] == "poor" for f in told)


def test_a_loose_curve_is_seen_and_plotted(tmp_path):
    def tumours(seed, noise):
        rng = np.random.default_rng(seed)
        radius = rng.lognormal(2.6, 0.25, 500)
        return pl.DataFrame({"radius": radius.round(2), "area": (3.1 * radius**2 * rng.normal(1, noise, 500)).round(1)})

    assessment = cs.assess(tumours(0, 0.015), tumours(1, 0.08))
    assert "scatter around the curve of area on radius" in assessment.summary()
    assert assessment.findings().filter(measure="quadratic_detection")["value"].item() > 0.8
    assessment.save_report(tmp_path / "report.html")
    assert "area against radius: real and synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_outcome_that_lost_its_thresholds_is_named():
    def table(seed, sharp):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(2000, 3)).round(2)
        risk = (
            np.where((x[:, 0] > 0.3) & (x[:, 1] > 0), 0.9, 0.04) if sharp else 1 / (1 + np.exp(1.8 - x[:, 0] - x[:, 1]))
        )
        return pl.DataFrame(x, schema=list("abc"), orient="row").with_columns(ill=(rng.random(2000) < risk) * 1)

    assert "What predicts ill is partly lost" in headlines(table(0, True), table(1, False))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cea": pl.when(pl.int_range(400) % 2 == 0).then("cea")}, "cea comes back much emptier"),
        ({"cea": pl.col("cea") - 1.5}, "negative values in cea"),
        ({"age": pl.col("age") + 0.37}, "fractions in age"),
        (
            {"sex": pl.when(pl.int_range(400) < 40).then(pl.lit("X")).otherwise("sex")},
            "levels that no real patient has in sex",
        ),
    ],
)
def test_a_changed_column_is_on_the_first_screen(change, words):
    assert words in headlines(durations(), durations(400, 1).with_columns(**change), **DURATION)


def grouped(seed, rows=4000):
    groups = np.array(["Small"] * 131 + ["Tiny"] * 38 + ["Large"] * (rows - 169))
    return durations(rows, seed).with_columns(
        group=groups, bmi=np.random.default_rng(seed).normal(25, 4, rows).round(2)
    )


def test_a_small_group_in_which_nobody_dies_is_graded_and_named():
    spared = grouped(1).with_columns(status=pl.when(group="Small").then(pl.lit("Alive")).otherwise("status"))
    result = cs.assess(grouped(0), spared, **DURATION).to_dict()
    assert result["grades"]["representativeness"] == "poor"
    assert "the share with an event among group = Small is about 0% in synthetic" in " ".join(result["headlines"])


def test_near_copies_within_a_small_group_hold_a_release_back():
    real = grouped(0)
    jittered = real[131:150].with_columns(pl.col("bmi") + 0.03, pl.col("days") + 2)
    assessment = cs.assess(real, pl.concat([grouped(1)[19:], jittered]), **DURATION)
    assert not assessment.passed and cs.assess(real, grouped(1), **DURATION).passed
    assert assessment.findings().filter(measure="subgroup_copies", grade="poor")["subject"].to_list() == [
        "group = Tiny"
    ]


def test_a_subgroup_is_shown_side_by_side(tmp_path, capsys):
    for name, seed in (("real", 0), ("made", 1)):
        durations(400, seed).write_csv(tmp_path / f"{name}.csv")
    arguments = ["assess", tmp_path / "real.csv", tmp_path / "made.csv", "--out", tmp_path, "--time", "days"]
    arguments += ["--event", "status", "--event-value", "Dead", "--subgroup"]
    assert command(*arguments, "stage") == 0
    found = cs.load_assessment(tmp_path / "restricted/assessment.json").findings().filter(subject="stage = Local")
    local = durations(400, 1).filter(stage="Local")
    assert found.filter(measure="subgroup_outcome")["synthetic"].item() == (local["status"] == "Dead").mean()
    assert {"subgroup_copies", "subgroup_exposure"} <= set(found["measure"])
    assert command(*arguments, "age") == 2 and "--subgroup names 'age'" in capsys.readouterr().err
