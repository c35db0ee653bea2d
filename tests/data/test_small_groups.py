"""No rule, found or stated, tells of a few patients, and the rules that tell nothing of them stay."""

import zipfile

import numpy as np
import polars as pl
import pytest
from helpers import DURATION, durations
from rule_cohorts import only, read, rules_in

import cohortsynth as cs
from cohortsynth.data.rules.resolve import bind_rules, withholding
from cohortsynth.data.rules.values import Cells
from cohortsynth.evaluate.rule_screen import screen_rules

ROWS = 1000


def towns(*small, rows=ROWS):
    """Three large towns, after small ones of these sizes."""
    first = [f"Zq{'abcdefghijklmnop'[at]}ville" for at, size in enumerate(small) for _ in range(size)]
    return np.array([*first, *np.random.default_rng(0).choice(["Ash", "Birch", "Cedar"], rows - len(first))])


def cohort(town, own, shares):
    """The small towns have their `own` results in turn, and the others have them by these shares."""
    small = np.char.startswith(town, "Zq")
    drawn = np.random.default_rng(1).choice(list(shares), len(town), p=list(shares.values()))
    hiv = np.where(small, np.resize(own, len(town)), drawn)
    return durations(len(town)).drop("cea").with_columns(town=town, hiv=hiv)


def stored(model, folder):
    model.save(folder / "model.zip")
    with zipfile.ZipFile(folder / "model.zip") as archive:
        return b"".join(map(archive.read, archive.namelist())).decode(errors="replace")


TENTH = {"neg": 0.9, "pos": 0.1}


@pytest.mark.parametrize(
    "frame",
    [
        cohort(towns(6), ["pos"], TENTH),
        cohort(towns(19), ["pos"], {"neg": 0.8, "pos": 0.2}),
        cohort(towns(6, 8, 9, 12), ["pos"], TENTH),
        cohort(towns(19), ["pos"], {"neg": 0.63, "untested": 0.27, "pos": 0.1}),
        cohort(towns(12), ["pos", "unclear"], {"neg": 0.88, "unclear": 0.06, "pos": 0.06}),
    ],
    ids=["one town", "of 19", "several towns", "three levels", "only the common value excluded"],
)
def test_no_found_rule_gives_a_small_town_an_uncommon_value(frame):
    assert rules_in(frame) == set()


def test_nor_by_what_is_missing_or_by_the_status():
    frame = cohort(towns(8), ["pos"], TENTH)
    load = only(np.random.default_rng(2).lognormal(8, 1, ROWS).round(), frame["hiv"] == "pos")
    assert rules_in(frame.with_columns(load=load).drop("hiv")) == set()
    status = frame["hiv"].replace({"pos": "Dead", "neg": "Alive"})
    hospice = only(np.arange(ROWS) * 1.5, frame["town"] == "Zqaville")
    assert rules_in(frame.with_columns(status=status, hospice=hospice).drop("hiv", "town")) == set()


def test_nor_by_a_branch_of_a_formula():
    frame = cohort(towns(8), ["neg"], TENTH).rename({"hiv": "test"})
    treated = np.where((frame["test"] == "pos") | (frame["town"] == "Zqaville"), "yes", "no")
    assert not [rule for rule in rules_in(frame.with_columns(treated=treated)) if "town" in rule]


def test_nor_by_listing_everyone_else():
    town = towns(*[3] * 5, rows=3000)
    town[15:200] = np.resize(["Dale", "Elm", "Fir", "Gorse"], 185)
    frame = cohort(town, ["pos"], TENTH)
    frame = frame.with_columns(hiv=pl.when(pl.int_range(3000) < 200).then(pl.lit("pos")).otherwise("hiv"))
    assert rules_in(frame) == {"hiv = 'neg' AND town IN ('Dale', 'Elm', 'Fir', 'Gorse')"}


def test_such_a_rule_is_in_no_file_until_the_spec_states_it(tmp_path):
    frame, rule = cohort(towns(6), ["pos"], TENTH), "hiv = 'neg' AND town = 'Zqaville'"
    real = cs.init(frame, tmp_path / "spec.toml", **DURATION)
    assert rule not in (tmp_path / "spec.toml").read_text() + stored(cs.fit(real, model="marginals"), tmp_path)
    made = cs.fit(read(frame, forbid=[rule]), model="marginals").sample(5000, seed=1).to_polars()
    assert set(made.filter(town="Zqaville")["hiv"]) == {"pos"}


def test_a_rare_cancer_of_one_sex_and_a_town_s_region_keep_their_rules():
    frame = durations(ROWS).drop("cea").with_columns(site=towns(18))
    sex = pl.when(site="Zqaville").then(pl.lit("M")).otherwise("sex")
    assert rules_in(frame.with_columns(sex=sex)) == {"sex = 'F' AND site = 'Zqaville'"}
    town = pl.Series(towns(6, 9))
    region = town.replace(
        {"Zqaville": "Isles", "Zqbville": "Isles", "Ash": "North", "Birch": "North", "Cedar": "South"}
    )
    (rule,) = rules_in(frame.drop("site").with_columns(town=town, region=region))
    assert rule.startswith("region = CASE") and "Isles" in rule


SITES = pl.Series(["Zqfour"] * 4 + ["Zebra", "Lung", "Colon", None] * 49)
CODES = SITES.replace_strict({"Zqfour": 8147, "Zebra": 9000, "Lung": 8000, "Colon": 8100}, default=None)
FRAME = durations(200).drop("cea").with_columns(site=SITES, code=CODES, other=SITES.reverse())


def stating(**rules):
    spec = {"columns": {"code": {"type": "category"}}, "rules": {"find": False, **rules}}
    return cs.read(FRAME, spec=spec, **DURATION)


@pytest.mark.parametrize(
    "rules",
    [
        {"forbid": [f"sex = 'F' AND ({condition})"]}
        for condition in (
            "site LIKE 'Zqfou%'",
            "site LIKE 'zqFOU%'",
            "site NOT LIKE '%qfour'",
            "site LIKE 'Z%' AND site NOT LIKE '_qf%'",
            "site IN ('ZQFOUR', other)",
            "COALESCE(site, 'none') IN ('Zqfour', 'none')",
            "COALESCE(site, 'Zqfour') LIKE 'Zqf%'",
            "COALESCE(site, 'Zqfour') = COALESCE(other, 'Zqfive')",
            "CASE WHEN age > 60 THEN 'Zqfour' ELSE 'Lung' END = site",
            "(site LIKE 'Zqf%') = (age > 60)",
            "code BETWEEN 8146 AND 8148",
            "code >= 8147",
            "NOT (code <= 8146 OR code >= 8148)",
            "ABS(code - 8147) < 1",
            "COALESCE(code, 0) < 8147",
        )
    ]
    + [
        {"derive": {"other": "CASE WHEN site LIKE 'Zqf%' THEN 'Lung' WHEN site LIKE 'Z%' THEN 'Colon' END"}},
        {"derive": {"other": "CASE WHEN site = 'Zqfour' THEN COALESCE('Zqfour', site) ELSE site END"}},
        {"derive": {"code": "CASE WHEN site = 'Zqfour' THEN 8147 ELSE 8000 + 0 * age END"}},
    ],
    ids=lambda rules: str(next(iter(rules.values())))[-45:],
)
def test_whatever_points_to_a_rare_level_is_withheld_and_the_rule_means_the_same(rules):
    table = stating(**rules)._table
    (rule,) = bind_rules(table)
    shown = withholding(table, 5)(rule)
    assert "qf" not in shown.model_dump_json().lower() and "814" not in shown.model_dump_json()
    others = Cells(table.filter((np.arange(200) >= 4) & (np.arange(200) < 196)).columns)
    assert others.series(shown.expr).to_list() == others.series(rule.expr).to_list()


def test_a_withheld_pattern_is_in_no_report_or_model_and_is_still_obeyed(tmp_path):
    forbid = ["site LIKE 'Zqfou%'", "sex = 'F' AND code >= 8147", "sex = 'M' AND site LIKE 'Lu%'"]
    real = stating(forbid=forbid)
    model = cs.fit(real, model="marginals")
    made = model.sample(seed=1)
    screen = str(screen_rules(real._table, made._table))
    for text in (stored(model, tmp_path), screen, *real.notes):
        assert "Zqfou" not in text and ">= 8147" not in text
    assert "LIKE 'Lu%'" in screen
    assert made.to_polars().filter(sex="F", code=9000).is_empty()
