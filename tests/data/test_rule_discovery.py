"""Planted rules are found, accidents are not, and no rule tells of a few patients."""

import numpy as np
import polars as pl
import pytest
from helpers import DATES, DURATION, durations, planted
from rule_cohorts import bodies, causes, dated, only, read, relapses, rules_in, sites, tnm

import cohortsynth as cs

SITES = {
    "sex = 'F' AND site = 'Prostate'",
    "sex = 'M' AND site = 'Ovary'",
    "site = 'Prostate' AND gleason IS NULL",
    "site <> 'Prostate' AND gleason IS NOT NULL",
}
STAGE = "stage = CASE WHEN m = 1 THEN 'IV' WHEN n <> 0 THEN 'III' WHEN t IN ("


def test_combinations_are_found_despite_a_few_slips():
    frame = sites(800)
    assert rules_in(frame) == SITES
    assert rules_in(planted(frame, sex=["F", "F"], site=["Prostate"] * 2, gleason=[7, 7])) == SITES


def test_a_combination_that_enough_patients_have_is_no_rule():
    frame = planted(sites(800), sex=["F"] * 5, site=["Prostate"] * 5, gleason=[7] * 5)
    assert not [rule for rule in rules_in(frame) if "'F'" in rule]


def test_a_stage_group_is_found_wherever_it_stands_and_despite_slips():
    frame = tnm()
    slipped = planted(frame, stage=["I", "II"], m=[1, 1])
    for table in (frame, frame.select(reversed(frame.columns)), slipped):
        (rule,) = rules_in(table)
        assert rule.startswith(STAGE)


def test_formulas_and_bands():
    assert rules_in(bodies(), {}) == {"bmi = weight / POWER(height, 2) * 10000"}
    items = np.random.default_rng(0).integers(0, 10, (3, 400))
    frame = durations().with_columns(
        group=np.array(["young", "middle", "old"])[np.digitize(durations()["age"], [60, 70])],
        years=(pl.col("days") / 365.25).round(2),
        total=items.sum(axis=0),
        **dict(zip("abc", items, strict=True)),
    )
    assert rules_in(frame) == {
        "group = CASE WHEN age < 60 THEN 'young' WHEN age < 70 THEN 'middle' ELSE 'old' END",
        "years = days / 365.25",
        "total = a + b + c",
    }


def test_a_ratio_of_values_that_were_rounded_later_gets_a_tolerance():
    frame, lost = bodies(), np.random.default_rng(1).uniform(-0.5, 0.5, (2, 300))
    frame = frame.with_columns(bmi=(1e4 * (frame["weight"] + lost[0]) / (frame["height"] + lost[1]) ** 2).round(1))
    assert 0.3 < read(frame, {})._table.domain.rules.derive["bmi"].within < 0.8


def test_orders_and_what_goes_with_follow_up():
    assert rules_in(dated(), DATES) == {"age = YEARS_BETWEEN(born, dx)", "born > dx", "dx > treated", "treated > last"}
    assert rules_in(relapses()) == {
        "relapse_days > days",
        "relapsed = 0 AND relapse_days < days",
        "relapsed = 1 AND relapse_days = days",
    }
    assert rules_in(causes()) == {"status = 'Alive' AND cause IS NOT NULL", "status = 'Dead' AND cause IS NULL"}


def test_a_prognosis_is_no_rule():
    frame = durations(600).with_columns(status=pl.when(stage="Distant").then(pl.lit("Dead")).otherwise("status"))
    assert rules_in(frame) == set()


@pytest.mark.parametrize("rows", [20, 40, 100, 300])
def test_independent_noise_yields_no_rule(rows):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        columns = {f"c{k}": rng.choice(list("abcdefg")[:k], rows, p=rng.dirichlet(np.ones(k))) for k in range(2, 8)}
        columns |= {f"x{k}": only(rng.normal(k, 1 + k / 2, rows).round(1), rng.random(rows) > k / 10) for k in range(5)}
        columns |= {f"n{k}": rng.poisson(k * k, rows) for k in (1, 2, 3)}
        columns |= {f"d{k}": np.datetime64("2015-01-01") + rng.integers(0, 2000, rows) for k in range(2)}
        assert rules_in(pl.DataFrame(columns), {}) == set()


def test_no_rule_names_a_level_of_few_patients(tmp_path):
    frame = planted(sites(), sex=["M"] * 4, site=["Testis"] * 4, gleason=[None] * 4)
    assert "Testis" not in " ".join(rules_in(frame))
    stated = read(frame, forbid=["sex = 'F' AND site IN ('Testis', 'Prostate')"])
    model = cs.fit(stated, model="marginals")
    assert "Testis" not in model._generator.model_dump_json(context={})
    screen = cs.assess(stated, model.sample(seed=1)).to_dict()["rules"]
    assert "Testis" not in str(screen) and "(withheld)" in str(screen)


def test_init_lists_the_rules_with_their_support_and_they_can_be_edited(tmp_path):
    frame, path = planted(sites(800), sex=["F"], site=["Prostate"], gleason=[7]), tmp_path / "spec.toml"
    found = cs.init(frame, path, **DURATION)._table.domain.rules
    text = path.read_text()
    assert "broken by fewer than 5 of 800 patients" in text and "holds for all 800 patients" in text
    chance = (frame["sex"] == "M").mean() * (frame["site"] == "Ovary").sum()
    stated = text.split("\"sex = 'M' AND site = 'Ovary'\"")[0].rsplit("about ", 1)[1].split()[0]
    assert int(stated) == pytest.approx(chance, rel=0.1)
    assert cs.read(frame, spec=path)._table.domain.rules == found
    path.write_text(text.replace("\"sex = 'M' AND site = 'Ovary'\",", ""))
    assert set(cs.read(frame, spec=path)._table.domain.rules.forbid) == SITES - {"sex = 'M' AND site = 'Ovary'"}
