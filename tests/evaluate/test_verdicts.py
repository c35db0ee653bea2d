"""Planted leaks and damage must be found, clean tables must pass, and the policy decides."""

import hashlib
import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from helpers import DATES, DURATION, HELD, command, durations, findings, planted, registry, synthesise

import cohortsynth as cs
from cohortsynth.api.split_halves import fit_split_halves
from cohortsynth.auditing import protection
from cohortsynth.core.executor import Serial
from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.verdict import decide, find_objections, summarise_grades
from cohortsynth.generate.clearance import MembershipEstimate
from cohortsynth.generate.constraints.redraw import Drawn
from cohortsynth.generate.generator import Generator, Sampler

REAL, HOLDOUT, STRANGERS = durations(800, 0), durations(300, 1), durations(800, 2)
ATTACKS = {"membership", "membership_precision", "attribute_inference", "singling_out", "linkability"}
FLAGS = "--time", "days", "--event", "status", "--event-value", "Dead"


def alarms(assessment):
    limits = assessment.to_dict()["policy"]["limits"]
    return {
        m
        for (m, _), f in findings(assessment).items()
        if m in limits and f["interval"] and f["interval"][0] > limits[m]
    }


def assess(made, holdout=HOLDOUT, **options):
    return cs.assess(REAL, made, holdout=holdout, **DURATION, **options)


def test_every_check_catches_a_copy():
    result = assess(REAL.sample(fraction=1, shuffle=True, seed=0))
    assert not result.passed
    assert alarms(result) == ATTACKS | {"copies", "copies_beyond_chance", "near_copies", "members_found"}


def test_a_copy_with_noise_is_caught_with_or_without_a_control_group():
    rng = np.random.default_rng(0)
    noisy = REAL.with_columns(REAL[n] + rng.normal(0, 0.02 * REAL[n].std(), 800) for n in ("age", "cea", "days"))
    assert {"near_copies", "membership"} <= alarms(assess(noisy))
    assert alarms(assess(noisy, None)) == {"near_copies", "membership"}


def test_five_percent_of_real_rows_are_caught_without_a_control_group():
    result = assess(pl.concat([synthesise(REAL, 760, **DURATION), REAL[:40]]), None)
    assert "copies" in alarms(result)
    assert findings(result)["copies", ""]["value"] == pytest.approx(0.05, abs=0.005)
    assert all("no control group" in findings(result)[attack, ""]["note"] for attack in ATTACKS - {"membership"})


def test_a_few_exposed_patients_show_in_the_confident_guesses_though_not_in_the_average():
    real = durations(3000, 3)
    made = pl.concat([durations(2850, 4), real[:150].with_columns(pl.col("days") + 1)])
    found = alarms(cs.assess(real, made, holdout=durations(3000, 5), **DURATION))
    assert "membership_precision" in found
    assert "membership" not in found


def test_copied_identifiers_are_caught_and_running_numbers_are_not():
    names = pl.Series("name", [f"Name{chr(97 + n % 26)} Family{n}" for n in range(800)])
    real, made = (frame.with_columns(names, id=pl.int_range(800)) for frame in (REAL, STRANGERS))
    result = cs.assess(real, made, **DURATION)
    assert alarms(result) == {"identifiers", "copies_beyond_chance"}
    assert "running numbers" in findings(result)["identifiers", "id"]["note"]
    assert cs.assess(real, made.drop("name"), **DURATION).passed


@pytest.mark.parametrize("seed", range(3))
def test_no_false_alarm_on_our_output_or_on_strangers_whatever_the_distance_grade(seed):
    for made in (synthesise(REAL, seed=seed, **DURATION), durations(800, 10 + seed)):
        result = assess(made, seed=seed)
        assert result.to_dict()["verdict"]["title"] == "May be released"
        assert result.to_dict()["grades"]["confidentiality"] == "poor"
        said = " ".join(result.to_dict()["headlines"]).lower()
        assert all(words in said for words in ("overall survival differs by at most", "the largest difference in any"))


def test_matches_that_chance_explains_are_no_leak():
    real, made = (durations(1500, seed).select("age", "sex", "stage", pl.col("days") // 365) for seed in (0, 1))
    result = cs.assess(real, made)
    assert findings(result)["copies", ""]["synthetic"]["value"] > 0.3
    assert result.passed


def test_an_attack_that_would_miss_a_plain_copy_is_not_measured():
    result = cs.assess(*(frame.select("sex", "stage") for frame in (REAL, STRANGERS)), holdout=HOLDOUT)
    assert {f["value"] for (m, _), f in findings(result).items() if m in ATTACKS - {"membership"}} == {None}
    assert "too weak" in findings(result)["singling_out", ""]["note"]
    assert result.passed and findings(result)["membership", ""]["value"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        (STRANGERS.select(pl.col(name).shuffle(at) for at, name in enumerate(REAL.columns)), "The link between"),
        (STRANGERS.filter(pl.col("stage") != "Distant"), "no synthetic patient has stage = Distant"),
        (
            STRANGERS.with_columns(pl.col("days") * (1 + (pl.col("stage") == "Distant"))),
            "among patients with stage = Distant: synthetic survival is better",
        ),
        (planted(STRANGERS, days=[-1] * 40), "5.0% of synthetic patients have impossible follow-up"),
        (STRANGERS.with_columns(pl.col("age") + 8), "The distribution of age differs"),
    ],
)
def test_damage_is_named_among_at_most_five_reasons(damaged, words):
    result = assess(damaged, None).to_dict()
    assert len(result["headlines"]) <= 5
    assert words in " ".join(result["headlines"])


def test_follow_up_past_the_end_of_the_study_is_impossible():
    made = registry(400, 1).with_columns(pl.col("last") + pl.duration(days=pl.int_range(400) // 200))
    late = (made["last"].dt.year() > 2021).mean()
    assert findings(cs.assess(registry(), made, **DATES))["impossible", ""]["value"] == pytest.approx(late)


def test_another_tools_spelling_of_a_copy_is_still_a_copy(tmp_path):
    real = registry().with_columns(treated=pl.col("age") > 60, grade=pl.col("age") % 3)
    other = real.with_columns(
        pl.col("stage").str.to_uppercase(),
        pl.col("treated").cast(int),
        pl.col("grade") + 0.01,
        pl.col("dx", "last").dt.strftime("%d/%m/%Y 00:00:00"),
        extra=1,
    )
    other.select(reversed(other.columns)).write_csv(tmp_path / "other.csv", separator=";", null_value="NA")
    result = cs.assess(real, tmp_path / "other.csv", **DATES)
    assert findings(result)["copies", ""]["synthetic"]["value"] == 1
    assert "1 column of the synthetic table" in result.to_dict()["notes"][0]


@pytest.mark.parametrize(
    "made",
    [
        STRANGERS[:10],
        STRANGERS.with_columns(cea=None, stage=None),
        STRANGERS.with_columns(status=pl.lit("Alive"), age=50),
        STRANGERS.with_columns(days=-1),
        STRANGERS.with_columns(pl.col("cea") * 1e200),
    ],
)
def test_a_degenerate_table_gives_figures_or_reasons(made, tmp_path):
    result = assess(made, out=tmp_path)
    assert all(f["value"] is not None or f["note"] for f in findings(result).values())
    assert all(f["reference"] is not None or f["note"] for f in findings(result).values())
    assert cs.load_assessment(tmp_path / "restricted/assessment.json").to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("made", "policy", "message"),
    [
        (STRANGERS.drop("age"), None, "lacks 'age'"),
        (STRANGERS.with_columns(age="stage"), None, "holds numbers in the real table"),
        (STRANGERS[:3], None, "too few"),
        (STRANGERS, {"limits": {"membrship": 0.6}}, "no such key"),
        (STRANGERS, {"require": ["luck"]}, "'membership'"),
    ],
)
def test_bad_input_is_explained(made, policy, message):
    with pytest.raises(cs.InputError, match=message):
        assess(made, policy=policy)


def test_the_policy_can_require_a_measure_a_grade_or_a_looser_limit():
    def outcome(made, policy):
        return assess(made, None, policy=policy).to_dict()["verdict"]["outcome"]

    assert outcome(STRANGERS, {"require": ["copies"]}) == "passed"
    assert outcome(STRANGERS, {"require": ["linkability"]}) == "policy not met"
    assert outcome(STRANGERS, {"grades": {"confidentiality": "good"}}) == "policy not met"
    assert (
        outcome(REAL, {"limits": dict.fromkeys(("copies", "copies_beyond_chance", "near_copies", "membership"), 1)})
        == "passed"
    )


def test_the_command_exits_1_on_a_leak_and_records_the_hashes(tmp_path, capsys):
    paths = [tmp_path / f"{name}.csv" for name in ("real", "strangers", "holdout")]
    for frame, path in zip((REAL, STRANGERS, HOLDOUT), paths, strict=True):
        frame.write_csv(path)
    assert command("assess", *paths[:2], "--holdout", paths[2], *FLAGS, "--out", tmp_path) == 0
    inputs = json.loads((tmp_path / "restricted/assessment.json").read_bytes())["inputs"]
    assert [given["sha256"] for given in inputs] == [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    assert command("assess", paths[0], paths[0], *FLAGS, "--out", tmp_path) == 1
    assert "Do not release" in capsys.readouterr().out
    (tmp_path / "policy.toml").write_text('require = ["linkability"]')
    assert command("assess", *paths[:2], *FLAGS, "--policy", tmp_path / "policy.toml", "--out", tmp_path) == 1


def test_run_rehearses_and_holds_back_a_release_if_any_copy_leaks(tmp_path, monkeypatch):
    REAL.write_csv(tmp_path / "real.csv")
    clean = cs.run(tmp_path / "real.csv", tmp_path, **DURATION, seed=1)
    result = clean.assessment.to_dict()
    assert (result["control"], clean.synthetic[0].parent.name) == ("rehearsal", "release")
    assert result["inputs"][1]["sha256"] == hashlib.sha256(clean.synthetic[0].read_bytes()).hexdigest()
    assert "the attacks were rehearsed" in clean.report.read_text(encoding="utf-8")

    honest, copied = Sampler.block, Drawn(clean.real._table.columns, Counter())
    monkeypatch.setattr(Sampler, "block", lambda self, *rest: copied if self.copy == 2 else honest(self, *rest))
    assert command("run", tmp_path / "real.csv", *FLAGS, "--copies", 2, "--seed", 1, "--out", tmp_path) == 1
    assert sorted(path.name for path in (tmp_path / "release").iterdir()) == HELD
    assert all((tmp_path / "restricted" / name).exists() for name in ("synthetic.2.csv", "earlier-1/synthetic.csv"))


def test_the_rehearsal_catches_a_generator_that_memorises(tmp_path, monkeypatch):
    learnt, honest = {}, protection.fit_checked

    def parrot(synthesizer, table, *rest):
        learnt[len(table)] = table
        return honest(synthesizer, table, *rest)

    monkeypatch.setattr(protection, "fit_checked", parrot)
    monkeypatch.setattr(Generator, "draw_core", lambda self, size, _: learnt[size].columns)
    assert "membership" in alarms(
        cs.run(REAL, tmp_path, **DURATION, spec={"rules": {"find": False}}, seed=1, jobs=1).assessment
    )


def test_in_the_rehearsal_of_a_small_table_each_patient_is_a_member_once_and_a_control_once():
    real, harmless = cs.read(REAL[:101], **DURATION)._dataset, MembershipEstimate(patients=101, parameters=0)
    first, second = fit_split_halves(real, harmless, 101, 1, False, 1, Serial()).splits
    assert sorted([*first.members.table.rows, *second.members.table.rows]) == list(range(101))
    assert set(first.members.table.rows) == set(second.controls.rows)
    assert set(second.members.table.rows) == set(first.controls.rows)


def test_run_with_a_holdout_or_with_too_few_to_rehearse(tmp_path):
    assert cs.run(REAL, tmp_path, holdout=HOLDOUT, **DURATION, seed=1).assessment.to_dict()["control"] == "holdout"
    small = cs.run(REAL[:24], tmp_path, **DURATION, seed=1).assessment
    assert "too few to rehearse" in findings(small)["membership", ""]["note"]


@pytest.mark.parametrize(
    ("value", "low", "title"),
    [(0.66, 0.61, "Do not"), (0.66, 0.56, "Not shown"), (0.66, 0.49, "May be"), (0.55, 0.52, "May be")],
)
def test_an_estimate_past_its_limit_is_held_back_once_chance_is_excluded(value, low, title):
    found = [Finding(measure="membership", value=value, interval=(low, 0.8), reference=0.5)]
    objections = find_objections(found, summarise_grades(found), Policy(), lambda finding: finding)
    assert decide(found, Policy(), objections).title.startswith(title)
