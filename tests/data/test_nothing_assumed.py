"""Nothing is dropped or merged where that could change a result, and what was is in the report."""

import numpy as np
import polars as pl
import pytest
from helpers import DURATION, durations, planted, synthesise

import cohortsynth as cs


def emptied(column, rows):
    return durations().with_columns(pl.when(~rows).then(column).alias(column))


ALIVE = pl.col("status") == "Alive"
FLAGGED = emptied("status", ALIVE).with_columns(status=(pl.col("status") == "Dead").cast(int))


@pytest.mark.parametrize(
    ("frame", "roles", "key"),
    [
        (FLAGGED, {"time": "days", "event": "status"}, "empty_status"),
        (
            pl.concat([FLAGGED.drop_nulls("status"), FLAGGED.filter(pl.col("status").is_null()).head(4)]),
            {"time": "days", "event": "status"},
            "empty_status",
        ),
        (emptied("status", pl.int_range(400) < 30), DURATION, "empty_status"),
        (emptied("days", pl.int_range(400) < 30), DURATION, "omit_unusable"),
        (planted(durations(), status=["Lost"] * 8, days=[None] * 8), DURATION, "'Lost' to leave out"),
    ],
)
def test_leaving_out_many_rows_or_a_status_is_refused_until_a_key_settles_it(frame, roles, key):
    with pytest.raises(cs.InputError, match=key):
        cs.read(frame, **roles)
    assert len(cs.read(frame, **roles, spec={"follow_up": {"omit_unusable": True}})) < len(frame)


def test_an_empty_status_means_what_the_spec_says_in_both_tables():
    real = cs.read(FLAGGED, time="days", event="status", spec={"follow_up": {"empty_status": 0}})
    assert real.to_polars()["status"].to_list() == (durations()["status"] == "Dead").cast(int).to_list()
    found = cs.assess(real, FLAGGED).findings()
    assert found.filter(measure="km_gap", subject="")["value"].item() == 0


def cased(levels):
    return pl.DataFrame({"x": np.repeat(levels, 40)})


@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["B/B", "B/b", "b/b"], ["CcDEe", "ccDee", "CCDee"]])
def test_genotypes_stay_apart(levels):
    synthetic = synthesise(cased(levels), 3000)
    assert all((synthetic["x"] == level).mean() == pytest.approx(1 / 3, abs=0.04) for level in levels)
    assert cs.assess(cased(levels), synthetic).findings().filter(measure="total_variation")["value"].item() < 0.05


@pytest.mark.parametrize(
    "levels", [["Male", "MALE", "male"], ["F", "f", "M", "m"], ["No", "no"], ["II", "ii", "Ii"], ["C50", "c50"]]
)
def test_plain_spellings_of_one_level_are_joined(levels):
    assert cs.read(cased(levels)).to_polars()["x"].n_unique() == len({level.lower() for level in levels})


@pytest.mark.parametrize("levels", [["S", "s"], ["AA", "aa"], ["AB", "aB"]])
def test_doubtful_spellings_are_refused_until_the_key_settles_them(levels):
    with pytest.raises(cs.InputError, match="keep_case"):
        cs.read(cased(levels))
    for keep_case, count in ((True, 2), (False, 1)):
        assert (
            cs.read(cased(levels), spec={"columns": {"x": {"keep_case": keep_case}}}).to_polars()["x"].n_unique()
            == count
        )


def test_the_report_lists_what_was_left_out_and_withheld_with_its_effect(tmp_path):
    real = planted(durations(), days=[None] * 12, sex=["F"] * 12 + ["Zqa"] * 4 + ["Zqb"] * 4, cea=[1] * 12 + [41_234])
    release = cs.run(real, tmp_path, seed=1, **DURATION)
    listed = {(o["column"], o["patients"], o["effect"]) for o in release.assessment.to_dict()["omissions"]}
    assert listed >= {
        ("", "about 10", "The table is about 2.6% shorter."),
        ("sex", "about 10", "It is missing for about 2.6% more."),
        ("cea", "fewer than 5", "It lowers the mean by over half a standard error."),
    }
    page = release.report.read_text(encoding="utf-8")
    assert all(effect in page for _, _, effect in listed) and "Zq" not in page
