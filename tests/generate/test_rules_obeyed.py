"""Synthetic patients obey the rules with their margins intact; the condition; the screen; the audit's alternatives."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import DATES, END, command, durations, planted
from rule_cohorts import bodies, causes, dated, read, relapses, sites, stage_group, tnm, years_old
from scipy.stats import ks_2samp

import cohortsynth as cs
from cohortsynth.auditing.alternatives import list_alternatives

C = pl.col


@cache
def fitted(make, model=None):
    cohort = read(make(), DATES) if make is dated else read(make())
    return cohort, cs.fit(cohort, model=model)


def without_redraw(model, rows=6000):
    made = model.sample(rows, seed=1, unchecked=True)
    assert all(note.count < 5 for note in made.notes) and model._generator.unauditable() is None
    return made.to_polars()


def apart(real, made):
    return ks_2samp(real.drop_nulls().to_physical(), made.drop_nulls().to_physical(), method="asymp").statistic


def none_with(frame, condition):
    return frame.filter(condition).is_empty()


@pytest.mark.parametrize("model", [None, "marginals", 4])
def test_masks_hold_in_every_model(model):
    real, made = sites(), without_redraw(fitted(sites, model)[1])
    assert none_with(made, (C("site") == "Prostate") & (C("sex") == "F") | (C("site") == "Ovary") & (C("sex") == "M"))
    assert none_with(made, (C("site") == "Prostate") == C("gleason").is_null())
    for site in ("Prostate", "Ovary", "Lung"):
        assert (made["site"] == site).mean() == pytest.approx(
            (real["site"] == site).mean(), abs=0.06 if model else 0.02
        )


@pytest.mark.parametrize("model", [None, 3])
def test_a_stage_group_follows_from_tnm_and_predicts_survival(model):
    real, generator = tnm(), fitted(tnm, model)[1]
    made = without_redraw(generator)
    assert (made["stage"].to_numpy() == stage_group(made["t"], made["n"], made["m"])).all()
    assert "stage" in generator._generator.core.discretisers or model is None  # the ladder needs it for its terms
    for stage in ("I", "IV"):
        ours, theirs = (table.filter(stage=stage) for table in (real, made))
        assert (theirs["status"] == "Dead").mean() == pytest.approx((ours["status"] == "Dead").mean(), abs=0.1)


def test_dates_keep_their_order_and_age_follows_from_them(tmp_path):
    real, model = dated(), fitted(dated)[1]
    model.save(tmp_path / "model.zip")
    made = without_redraw(cs.load(tmp_path / "model.zip"))
    assert made.equals(model.sample(6000, seed=1).to_polars())
    assert (made["age"] == years_old(made)).all() and made["last"].max() <= END
    assert none_with(made, (C("treated") < C("dx")) | (C("treated") > C("last")))
    for value in (C("age"), C("born"), C("treated") - C("dx"), C("last") - C("dx")):
        assert apart(real.select(value).to_series(), made.select(value).to_series()) < 0.045
    assert made["treated"].is_null().mean() == pytest.approx(real["treated"].is_null().mean(), abs=0.02)


def test_a_ratio_is_worked_out_where_it_is_recorded():
    real = bodies().with_columns(bmi=pl.when(pl.int_range(300) % 4 > 0).then("bmi"))
    made = without_redraw(cs.fit(read(real, {})))
    assert ((1e4 * made["weight"] / made["height"] ** 2 - made["bmi"]).abs().max()) <= 0.0501
    assert made["bmi"].is_null().mean() == pytest.approx(0.25, abs=0.02)


def test_a_relapse_lies_within_follow_up_and_equals_it_where_there_was_none():
    real, made = relapses(), without_redraw(fitted(relapses)[1])
    assert none_with(made, (C("relapse_days") > C("days")) | ((C("relapse_days") < C("days")) != (C("relapsed") == 1)))
    assert max(apart(real[name], made[name]) for name in ("relapse_days", "days", "relapsed")) < 0.05


def test_only_the_dead_have_a_cause_of_death():
    real, made = causes(), without_redraw(fitted(causes)[1])
    assert none_with(made, (C("status") == "Dead") == C("cause").is_null())
    assert (made["cause"] == "Other").sum() / 6000 == pytest.approx((real["cause"] == "Other").sum() / 500, abs=0.02)


def test_a_threshold_is_masked_and_real_patients_who_break_it_are_reported():
    cohort = read(durations(), forbid=["age < 63 AND stage = 'Distant'"])
    assert any("is broken by" in note for note in cohort.notes)
    assert none_with(without_redraw(cs.fit(cohort, model=1)), (C("age") < 63) & (C("stage") == "Distant"))


def test_a_redraw_is_counted_keeps_the_margins_and_stops_the_audit():
    share = np.random.default_rng(0).dirichlet([1, 1, 1], 1500)
    real = pl.DataFrame({"a": (100 * share[:, 0]).round(), "b": (100 * share[:, 1]).round()})
    model = cs.fit(cs.read(real, spec={"rules": {"forbid": "a + b > 101"}, "model": {"steps": {"b": {"terms": []}}}}))
    made = model.sample(10_000, seed=1)
    assert "broke a rule and were drawn again" in made.notes[0] and "redrawn" in model._generator.unauditable()
    made = made.to_polars()
    # Rejection alone would take the means from 33 to 27.
    assert (made["a"] + made["b"]).max() <= 101 and abs(made["a"].mean() - real["a"].mean()) < 1


def test_a_rule_that_the_model_cannot_meet_is_an_error():
    x = np.random.default_rng(0).normal(size=200).round(6)
    cohort = read(pl.DataFrame({"x": x, "y": x**3 + x}), {}, forbid=["ABS(y - POWER(x, 3) - x) > 0.0001"], find=False)
    with pytest.raises(cs.InputError, match="cannot be met"):
        cs.fit(cohort)


def test_given_draws_from_the_conditional_distribution_whatever_the_jobs():
    model, condition = fitted(sites)[1], "site = 'prostate' AND age > 60"
    everyone = model.sample(40_000, seed=2).to_polars().filter(C("site") == "Prostate", C("age") > 60)
    made, again = (model.sample(8500, seed=1, given=condition, jobs=jobs).to_polars() for jobs in (1, 2))
    assert made.equals(again) and len(made) == 8500
    assert set(made["sex"]) == {"M"} and made["age"].min() > 60 and not made["gleason"].has_nulls()
    assert max(apart(everyone[name], made[name]) for name in ("age", "days", "gleason")) < 0.025


@pytest.mark.parametrize(
    ("condition", "said"),
    [("sex = 'F' AND site = 'Prostate'", "impossible or too rare"), ("site = 'Prostrate'", "Choose from 'Colon'")],
)
def test_a_condition_that_cannot_be_met_is_an_error(condition, said, tmp_path, capsys):
    fitted(sites)[1].save(tmp_path / "model.zip")
    assert command("sample", tmp_path / "model.zip", "--out", tmp_path / "x.csv", "--given", condition) == 2
    assert said in " ".join(capsys.readouterr().err.split()) and not (tmp_path / "x.csv").exists()


def test_given_is_refused_under_a_budget():
    model = cs.fit(read(durations(200).drop("cea")), model=1, secret="sex", max_loss=50)
    with pytest.raises(cs.InputError, match="`max_loss`"):
        model.sample(50, seed=1, given="age > 70")


@pytest.mark.parametrize("make", [dated, relapses, causes])
def test_a_table_is_reduced_alike_in_any_blocks(make):
    cohort, model = fitted(make)
    whole = model._generator.reduced(cohort._table)
    for keep in (np.arange(len(whole)) % 7 == 0, np.zeros(len(whole), dtype=bool)):
        assert model._generator.reduced(cohort._table.filter(keep)).digest() == whole.filter(keep).digest()


def test_the_screen_counts_planted_breaches_and_hides_few_real_ones(tmp_path):
    real = planted(sites(), sex=["F"], site=["Prostate"], gleason=[7])
    other = planted(sites(seed=1), sex=["M"] * 30, site=["Ovary"] * 30, gleason=[None] * 30, days=[5] * 25 + [-1] * 15)
    result = cs.assess(read(real), other)
    screen = result.to_dict()["rules"]
    assert screen["synthetic"] == 0.9 and screen["real_is_bound"] and screen["real"] == 1 - 5 / 400
    counts = {entry["rule"]: (entry["real"], entry["synthetic"]) for entry in screen["rules"]}
    assert counts["never sex = 'M' AND site = 'Ovary'"] == (0, 30) and counts["never days < 0"] == (0, 15)
    assert counts["never sex = 'F' AND site = 'Prostate'"] == (None, 0)
    result.save_report(tmp_path / "report.html")
    assert "<b>90%</b> of synthetic patients break no rule" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Automatic screen: 90%" in result.summary() and result.to_dict()["grades"]["reliability"] is None


def changes(make, secret):
    """For each alternative: its label, who could have had it, and their levels before and after."""
    cohort, model = fitted(make)
    generator, table = model._generator, cohort._table
    observed = generator.observe(table)

    def levels(codes):
        steps = zip(generator.core.steps, codes, strict=True)
        return pl.DataFrame(
            {s.name: pl.Series(s.discretiser.levels).gather(c) for s, c in steps if not s.discretiser.bins}
        )

    for label, possible, other, _ in list_alternatives(generator, secret, table, observed):
        assert all(seen.counts[possible].all() for seen in other.responses[: len(generator.core.steps)])
        yield label, possible, levels(observed.codes).filter(possible), levels(other.codes).filter(possible)


def reached(found):
    ways = {}
    for label, possible, *_ in found:
        ways[label] = ways.get(label, False) | possible
    return sum(ways.values())


def test_a_secret_stage_changes_with_tnm_and_a_secret_t_takes_the_stage_along():
    for secret in ("stage", "t"):
        found = list(changes(tnm, secret))
        assert (reached(found) == 3).all()
        for label, _, before, after in found:
            assert (after["stage"].to_numpy() == stage_group(*(after[name].cast(int) for name in "tnm"))).all()
            assert (after[secret] == label).all()
            assert secret == "stage" or after.select("n", "m").equals(before.select("n", "m"))


def test_no_rule_leaves_a_patient_without_an_alternative():
    assert (reached(changes(sites, "sex")) == 1).all()
    found = list(changes(sites, "site"))
    assert (reached(found) == 3).all()
    prostate = pl.concat([after for label, *_, after in found if label == "Prostate"])
    assert set(prostate["sex"]) == {"M"} and set(prostate["gleason"]) == {"6", "7", "8"}
    for make, secret in ((dated, "born"), (dated, "treated"), (causes, "cause")):
        cohort, model = fitted(make)
        generator = model._generator
        observed = generator.observe(cohort._table)
        assert (reached(list_alternatives(generator, secret, cohort._table, observed)) > 5).all()


def test_a_derived_stage_is_as_exposed_as_one_that_stands_alone():
    """Were T, N and M held fixed, no other stage would be possible, and nobody would seem exposed."""
    cohort, model = fitted(tnm)
    tied = cs.audit(model, cohort, model.sample(seed=1), secret="stage", refits=10)
    lines = tied.patients()
    assert lines["loss"].min() > 0 and lines["flat_prior"].max() == 0.25 and 0.5 < tied.maximum < 20
