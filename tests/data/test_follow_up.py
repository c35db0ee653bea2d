"""Time, status and dates, in each form that follow-up comes in."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import DATES, DURATION, END, durations, kaplan_meier, planted, registry, synthesise
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cohortsynth as cs

ALIVE = pl.col("status") == "Alive"
SPAN = (pl.col("last") - pl.col("dx")).dt.total_days()


def curve(frame, time, at):
    return kaplan_meier(frame.select(time).to_series(), frame["status"] == "Dead", at)


@pytest.mark.parametrize("model", ["auto", "marginals", "3"])
def test_dates_agree_and_survivors_reach_the_detected_end(model):
    real = registry(1500).drop("days")
    assert any("End of study 2021-12-31 detected" in note for note in cs.read(real, **DATES).notes)
    made = synthesise(real, 10_000, model, **DATES)
    assert (made.filter(ALIVE)["last"] == END).all()
    assert made["last"].max() == END
    assert 0 <= made.select(SPAN.min()).item() < made.select(SPAN.max()).item() <= real.select(SPAN.max()).item()
    assert_allclose(curve(made, SPAN, [100, 1000, 2500]), curve(real, SPAN, [100, 1000, 2500]), atol=0.04)


@pytest.mark.parametrize(
    ("unit", "recorded"),
    [
        ("days", pl.col("days")),
        ("months", (pl.col("days") / 30.4375).floor() + 0.5),
        ("months", (pl.col("days") / 30).round(1)),
        ("years", (pl.col("days") / 365.25).round(2)),
        ("years", (pl.col("days") / 365.25).floor()),
    ],
)
def test_the_unit_and_the_end_are_inferred_together(unit, recorded):
    real = cs.read(
        registry().drop("last").with_columns(t=recorded).drop("days"), **DURATION | {"time": "t"}, entry="dx"
    )
    assert f"in {unit}, end of study 2021-12-31" in real.summary()
    made = cs.fit(real).sample(3000, seed=1).to_polars().with_columns(days=(END - pl.col("dx")).dt.total_days())
    made = made.with_columns(longest=recorded)
    assert (made["t"] <= made["longest"] + 1e-9).all()
    assert made.filter(ALIVE).select((pl.col("t") == pl.col("longest")).mean()).item() > 0.9


@pytest.mark.parametrize("roles", [DATES, DURATION, DATES | DURATION, DURATION | {"entry": "dx"}])
def test_a_duration_beside_its_dates_agrees_with_them_whichever_roles_are_given(roles):
    made = synthesise(registry(), **roles)
    assert made.select((pl.col("days") == SPAN).all()).item()


def test_inference_can_be_turned_off():
    cohort = cs.read(registry(), **DURATION, spec={"follow_up": {"infer": False}})
    assert cohort.summary().endswith("follow-up: time 'days', event 'status'")


def test_an_earlier_stated_end_censors_there_and_says_so():
    end = date(2021, 6, 30)
    real = cs.read(registry(), **DATES, end_of_study=end)
    assert any("runs past the end" in note for note in real.notes)
    assert cs.fit(real).sample(seed=1).to_polars()["last"].max() == end


def test_without_a_common_end_no_exit_passes_the_latest_real_one():
    real = registry().drop("days").with_columns(last=pl.col("dx") + (pl.col("last") - pl.col("dx")) * 0.7)
    model = cs.fit(cs.read(real, **DATES))
    assert any("No end of study" in note for note in model.notes)
    assert model.sample(5000, seed=1).to_polars()["last"].max() <= real["last"].max()


def test_an_exit_left_empty_for_survivors_needs_the_end_and_comes_back_empty():
    real = registry().drop("days").with_columns(last=pl.when(~ALIVE).then("last"))
    with pytest.raises(cs.InputError, match="`end_of_study`"):
        cs.read(real, **DATES)
    made = synthesise(real, **DATES, end_of_study=END)
    assert made.select((pl.col("last").is_null() == ALIVE).all()).item()


def test_dates_known_to_the_month_stay_on_their_day():
    fifteenth = pl.col("dx", "last").dt.month_start() + timedelta(14)
    made = synthesise(registry(1000).drop("days").with_columns(fifteenth), **DATES)
    assert (made["dx"].dt.day() == 15).all()
    assert (made["last"].dt.day() == 15).mean() > 0.99
    assert made.select(SPAN.min()).item() >= 0


def test_delayed_entry_on_the_age_scale_keeps_the_hazard_by_attained_age():
    rng = np.random.default_rng(0)
    entry = rng.uniform(50, 80, 8000).round(1)
    death = 10 * np.log(np.exp(entry / 10) + rng.exponential(size=8000) * np.exp(7) / 0.3)  # 0.03 a year at 70
    lost = entry + rng.uniform(0, 20, 8000)
    real = pl.DataFrame({"age_in": entry, "age_out": np.minimum(death, lost).round(1), "died": death < lost})
    made = synthesise(real, 30_000, entry="age_in", exit="age_out", event="died")
    assert (made["age_out"] >= made["age_in"]).all()
    assert made["age_out"].max() <= real["age_out"].max()
    for age in (60, 70, 80):
        years = (made["age_out"].clip(age - 2, age + 2) - made["age_in"].clip(age - 2, age + 2)).sum()
        deaths = (made["died"] & made["age_out"].is_between(age - 2, age + 2, "left")).sum()
        assert deaths / years == pytest.approx(0.03 * np.exp((age - 70) / 10), rel=0.15)


def test_each_cause_and_loss_to_follow_up_has_its_own_hazard():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=8000)
    rates = np.array([0.1 + 0.3 * group, 0.2 - 0.1 * group, 0.1 + 0 * group])
    times, names = rng.exponential(1 / rates), np.array(["cancer", "other", "lost"])
    status = np.where(times.min(axis=0) < 3, names[times.argmin(axis=0)], "alive")
    real = pl.DataFrame({"group": group, "years": times.min(axis=0).clip(0, 3).round(2), "status": status})
    made = synthesise(real, 30_000, time="years", event="status", event_values=["cancer", "other"])
    assert (made.filter(status="alive")["years"] == 3).all()
    for level, truth in enumerate([(0.1, 0.2, 0.1), (0.4, 0.1, 0.1)]):
        part = made.filter(group=level)
        assert_allclose([(part["status"] == name).sum() / part["years"].sum() for name in names], truth, rtol=0.1)


@pytest.mark.parametrize("model", ["auto", "1"])
def test_zero_times_and_heavy_ties(model):
    rng = np.random.default_rng(0)
    death = np.where(rng.random(4000) < 0.25, 0, rng.geometric(0.08, 4000))
    lost = rng.choice([6, 12], 4000, p=[0.8, 0.2])
    real = pl.DataFrame({"months": np.minimum(death, lost), "dead": (death <= lost) * 1})
    made = synthesise(real, 20_000, model, time="months", event="dead")
    assert made["months"].is_between(0, 12).all()
    for cell in ({"months": 0}, {"months": 6, "dead": 0}, {"months": 12, "dead": 0}):
        assert len(made.filter(**cell)) / 20_000 == pytest.approx(len(real.filter(**cell)) / 4000, abs=0.02)


@pytest.mark.parametrize("status", ["Dead", "Alive"])
@pytest.mark.parametrize("roles", [DURATION, DATES])
def test_all_events_or_none(status, roles):
    real = registry(1200).filter(status=status).drop(["days"] if roles is DATES else ["dx", "last"])
    made, time = synthesise(real, 5000, **roles), SPAN if roles is DATES else pl.col("days")
    assert set(made["status"]) == {status}
    assert made.select(time.median()).item() == pytest.approx(real.select(time.median()).item(), rel=0.15)


def test_no_zero_time_is_invented():
    assert synthesise(durations().with_columns(pl.col("days") + 1), 20_000, **DURATION)["days"].min() > 0


def test_a_few_impossible_or_incomplete_rows_are_counted_and_left_out():
    real = cs.read(planted(registry().drop("days"), last=[None, *[date(1999, 1, 1)] * 4]), **DATES)
    assert len(real) == 395
    assert "'last' is before 'dx' in 4 rows (first on data row 2), left out." in real.notes
    assert any("incomplete" in note and "1 row" in note for note in real.notes)


@pytest.mark.parametrize("codes", [(0, 1), (False, True), ("FALSE", "TRUE")])
def test_only_the_usual_event_codes_are_assumed(codes):
    real = durations().with_columns(status=pl.col("status").replace_strict(["Alive", "Dead"], list(codes)))
    model = cs.fit(cs.read(real, time="days", event="status"))
    assert f"'{codes[1]}' (event)".lower() in model.summary().lower()
    assert set(model.sample(seed=1).to_polars()["status"]) == set(codes)


@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 10**6), st.integers(20, 120), st.sampled_from(["auto", "2", "5"]), st.sampled_from([1, 30, 900]))
def test_any_small_cohort_gives_consistent_follow_up(seed, rows, model, coarse):
    real = registry(rows, seed).with_columns(days=pl.col("days") // coarse * coarse)
    made = synthesise(real.with_columns(last=pl.col("dx") + pl.duration(days="days")), 300, model, **DATES | DURATION)
    assert made.select((pl.col("days") >= 0).all() & (pl.col("last") >= pl.col("dx")).all()).item()
    assert made.select((pl.col("days") - SPAN).abs().max()).item() < coarse
    assert made["last"].max() <= END
    assert set(made["status"]) <= {"Alive", "Dead"}
