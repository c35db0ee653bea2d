"""One decision, whose reasons agree with the tables."""

import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from helpers import DURATION, FROZEN, durations, first_screen, rows_under, text_of
from hypothesis import given
from hypothesis import strategies as st

import cohortsynth as cs
from cohortsynth.api.judging import conclude
from cohortsynth.auditing.result import Loss, SecretLoss
from cohortsynth.auditing.wording import loss_headline
from cohortsynth.core.finding import Estimate, Finding
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.measures import CHECKS, grade_finding
from cohortsynth.evaluate.verdict import find_unmeasured
from cohortsynth.report.page import render

REAL = durations(300)


def page_of(*tables, **options):
    return render(cs.assess(*tables, **DURATION, **options)._result)


def test_a_run_that_passes_says_so_and_tells_exposure_by_the_gain_alone(tmp_path):
    page = cs.run(REAL, tmp_path, **DURATION, seed=1).report.read_text(encoding="utf-8")
    screen = first_screen(page)
    assert re.search("May be released.*default policy.*Why.*Not measured.*What to change.*published grades", screen)
    assert not re.search("loss|AUC|leakage", screen)
    secret, gain, before, after, _ = rows_under("The intruder's gain", page)[1]
    assert f"from {before} to {after} sure of one patient's '{secret}'. That is a gain of {gain}," in screen
    assert (
        len(re.findall("Other real patients would get : (very good|good|poor)", screen.replace("get:", "get :"))) == 2
    )


def test_a_looser_policy_is_named_with_what_it_loosens():
    limits = dict.fromkeys(("copies", "copies_beyond_chance", "near_copies", "membership"), 1)
    screen = first_screen(page_of(REAL, REAL, policy={"name": "Teaching <b>", "limits": limits}))
    assert "May be released" in screen and "About 100% of the unique real patients have an exact" in screen
    assert "“Teaching <b>”, which differs from the default: copied patients may reach 1, not 0.005" in screen


def test_a_copy_is_told_what_to_change_and_its_low_grade_is_not_excused():
    screen = first_screen(page_of(REAL, REAL))
    assert "Do not release" in screen and "a method that reuses no real patient" in screen
    assert "lie nearer to real ones than those do to each other" in screen
    assert "kept" not in screen and "says little" not in screen
    assert re.search("Not measured.*singling out.*there is no control group", screen)


def test_the_headline_of_the_loss_is_the_highest_in_its_table():
    unsettled = SecretLoss(secret="a", highest_finite=14.9, highest_refitted=9.0, counts=(9,))
    settled = SecretLoss(secret="b", highest_finite=12.3, highest_refitted=12.3, counts=(9,), settled=True)
    assert loss_headline(Loss(secrets=(settled, unsettled))).endswith("is about 14.9, for 'a'.")


def test_every_published_criterion_has_its_threshold_value_standing_and_real_patients_score():
    rows = {row[0]: row[1:] for row in rows_under("The published criteria", page_of(REAL[:70], durations(70, 1)))}
    titles = "Mean, Standard deviation, Skewness, Excess kurtosis, Conditional means, Conditional covariances, "
    titles += "Kolmogorov-Smirnov, Wasserstein distance, Jensen-Shannon divergence, Euclidean distance, "
    titles += "Manhattan distance, Cosine distance, NNDR tolerance, Frobenius distance of covariances"
    for threshold, value, met, real, _ in (rows[title] for title in titles.split(", ")):
        assert threshold and met and value[0].isdigit() and real[0].isdigit()
    assert rows["Conditional means"][2] == "not met (not graded)" and "in 0 of" in rows["Conditional means"][4]
    assert rows["Frobenius distance of covariances"][2] == "not met (not graded)"
    assert rows["Patients found consistent by medical experts"][2] == "not measured"


def test_more_rows_than_patients_are_announced_and_are_named_as_the_cause_of_a_lower_grade(tmp_path, caplog):
    real, made = (
        pl.DataFrame(np.random.default_rng(seed).normal(size=(rows, 8)).round(2), list("abcdefgh"), orient="row")
        for seed, rows in ((0, 150), (1, 1500))
    )
    assessment = cs.assess(real, made, tmp_path)
    screen = first_screen((tmp_path / "release/report.html").read_text(encoding="utf-8"))
    assert "The cause is 10.0 times as many rows as patients" in screen
    papers = [(tmp_path / "release" / name).read_text(encoding="utf-8") for name in ("README.txt", "decision.html")]
    for text in (screen, assessment.summary(), caplog.text, *papers):
        assert "no information" in text_of(text) and "pool" in text
    for rows, announced in ((300, False), (301, True)):
        caplog.clear()
        cs.load(FROZEN / "model-run-2.zip").sample(rows, unchecked=True)
        assert ("More rows add no information" in caplog.text) == announced


@cache
def strangers(rows):
    return cs.assess(durations(rows), durations(rows, 1), holdout=durations(rows, 2), **DURATION)._result


def disturbed(finding, rng, often):
    """Another figure, or none."""
    if finding.value is None or rng.random() > often:
        return finding
    if finding.measure in CHECKS and rng.random() < 0.3:
        return Finding(measure=finding.measure, subject=finding.subject, note="it was left out")
    if finding.measure == "cox_overlap":
        return finding._replace(value=rng.uniform(-0.2, 0.4))
    shift = rng.exponential(0.08)
    interval = finding.interval and (finding.interval[0] + shift, finding.interval[1] + shift)
    return grade_finding(finding._replace(value=finding.value + shift, interval=interval, grade=None))


def random_assessment(seed):
    rng = np.random.default_rng(seed)
    result = strangers(rng.choice([120, 1500]))
    often = rng.choice([0.01, 0.05, 0.3])
    findings = [disturbed(finding, rng, often) for finding in result.findings if finding.measure != "gain"]
    for secret in ("sex", "stage"):
        before = rng.uniform(0, 0.9)
        after = min(before + rng.uniform(0, 0.56), 0.9999)
        beliefs = {"real": Estimate(value=before), "synthetic": Estimate(value=after)}
        findings.append(Finding(measure="gain", subject=secret, value=after - before, reference=0, **beliefs))
    policy = [{}, {"limits": {"membership": 0.55, "gain": 0.4}}, {"accept_unmeasured": ["membership"]}][rng.integers(3)]
    return conclude(result._replace(findings=tuple(findings)), Policy(**policy))


@given(st.integers(0, 2**32))
def test_no_headline_disagrees_with_its_figures(seed):
    result = random_assessment(seed)
    page = render(result)
    said = " ".join(result.headlines)
    shown = [finding for finding in result.rounded().findings if finding.value is not None]

    def values(*measures):
        return [finding.value for finding in shown if finding.measure in measures]

    assert 0 < len(result.headlines) <= 5
    checks = [row for row in rows_under("Attacks", page)[1:] if len(row) == 6]
    past = [row for row in checks if float(row[1].split()[0]) > float(row[3])]
    gains = rows_under("The intruder's gain", page)[1:]
    failed = [row for row in (*checks, *gains) if "Past the limit." in row[-1]]
    assert all(row[-1].startswith("Past the limit") for row in past)
    assert not failed or not result.verdict.passed
    assert ("none is past the policy's limit" in said) == (result.verdict.passed and not past)
    assert ("came out past the policy's limit" in said) == bool(result.verdict.passed and past)
    assert all(CHECKS[check].title.lower() in first_screen(page).lower() for check in find_unmeasured(result.findings))

    before, after, gain, limit = re.search(
        r"go from (.*?) to (.*?) sure .*? gain of ([\d.]+).*?allows (.*?)\.", said
    ).groups()
    assert float(gain) == max(float(row[1].split()[0]) for row in gains)
    assert [f"{gain} points", before, after] in [row[1:4] for row in gains]
    assert limit.startswith("only") == (float(gain) > float(limit.split()[-1]))
    if before[0].isdigit() and after[0].isdigit():
        assert int(after[:-1]) - int(before[:-1]) == float(gain)
    for percentage in re.findall(r"right (\d+)% of the time", said):
        assert int(percentage) in [round(100 * value) for value in values("membership")]

    assert "kept" not in said or result.grades.representativeness != "poor"
    assert "intervals overlap for" not in said or min(values("cox_overlap")) > 0
    for points in re.findall(r"overall survival differs by at most ([\d.]+)", said, re.I):
        overall = next(finding.value for finding in shown if (finding.measure, finding.subject) == ("km_gap", ""))
        assert float(points) == pytest.approx(100 * overall) and ("Survival is kept" not in said or float(points) <= 5)
    for size in re.findall(r"any column's distribution is ([\d.]+)%", said):
        assert float(size) == pytest.approx(100 * max(values("ks", "total_variation", "missing")))

    criteria = rows_under("The published criteria", page)
    start, stop = (next(i for i, row in enumerate(criteria) if row[0].startswith(s)) for s in ("Repres", "Confid"))
    standings = {row[3] for row in criteria[start + 1 : stop]}
    if "not met" in standings:
        assert result.grades.representativeness == "poor"
    if result.grades.representativeness == "very good":
        assert not standings & {"not met", "partly: good"}
