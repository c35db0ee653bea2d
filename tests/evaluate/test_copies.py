"""Copies are caught however few they are and however the real rows repeat, and chance matches are not."""

import numpy as np
import polars as pl
import pytest
from helpers import durations

import cohortsynth as cs
from cohortsynth.api.aligned import read_aligned
from cohortsynth.core.executor import Serial
from cohortsynth.data import limits
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.table import Table
from cohortsynth.evaluate import copies

BEYOND = "copies_beyond_chance"


def checked(real, *made):
    """(measure, subject) -> finding."""
    whole = cs.read(real, spec={"rules": {"find": False}})._dataset
    first, *others = (read_aligned(frame, whole.table, "synthetic", Serial()) for frame in made)
    further = {str(at): other.blocks for at, other in enumerate(others, 2)}
    rows, identifiers = copies.find_copies(whole, first, further, 0.99, Serial())
    return {(finding.measure, finding.subject): finding for finding in (*rows, *identifiers)}


def failing(found):
    return {
        subject for (measure, subject), f in found.items() if measure == BEYOND and f.interval and f.interval[0] > 0
    }


def wide(rows, seed):
    rng = np.random.default_rng(seed)
    markers = (rng.normal(size=rows) + rng.normal(size=(8, rows))).round(2)
    return durations(rows, seed).with_columns(**{f"m{at}": own for at, own in enumerate(markers)})


def coarse(rows, seed):
    group = np.array(["Zq"] * 38 + ["A", "B"] * (rows // 2 - 19))
    return durations(rows, seed).select("age", "sex", "stage", "status", pl.col("days") // 365, group=group)


def symptoms(rows, seed):
    """Columns that go together in threes and through a hidden class, which no pair of them shows in full."""
    rng = np.random.default_rng(seed)
    kinds = np.random.default_rng(0).random((8, 8)) < 0.5
    flags = kinds[rng.integers(8, size=rows)].T ^ (rng.random((8, rows)) < 0.03)
    return pl.DataFrame(
        {f"s{at}": np.where(own, "yes", "no") for at, own in enumerate([*flags, *(flags[:4] ^ flags[4:])])}
    )


def test_an_exact_copy_of_a_table_that_has_every_row_twice_fails():
    once = durations(60).select("age", "sex", "days")
    assert not cs.assess(pl.concat([once, once]), once).passed


@pytest.mark.parametrize("times", [[2], [7], [1, 2, 2, 2], [2, 3, 4, 5]])
def test_copies_of_rows_that_repeat_are_seen_and_strangers_are_not(times):
    once = durations(300)
    whole = cs.read(once)._dataset
    repeats = np.resize(times, 300)
    blocks = [whole.table.filter(repeats > already) for already in range(max(times))]
    real = Dataset.of(Table.joined(blocks))  # after reading, which may take repeats out
    for made, copied in ((once, True), (durations(300, 1), False)):
        (share, beyond, *_), _ = copies.find_copies(
            real, read_aligned(made, whole.table, "", Serial()), {}, 0.99, Serial()
        )
        assert bool(beyond.value) == copied
        assert share.interval is None or (share.interval[0] > 0.01) == copied


def test_one_copied_patient_of_a_wide_table_fails_and_is_not_counted_aloud():
    real, made = wide(300, 0), wide(300, 1)
    one, three = (checked(real, made, pl.concat([made, real[:count]])) for count in (1, 3))
    assert failing(one) == {"2"}
    assert one[BEYOND, "2"].interval == pytest.approx(three[BEYOND, "2"].interval)
    assert one["copies", "2"].value == three["copies", "2"].value
    assert one[BEYOND, "2"].note == "fewer than 5 patients"


def test_copies_within_one_small_group_of_a_coarse_table_fail():
    real, made = coarse(4000, 0), coarse(4000, 1)
    assert failing(checked(real, made)) == set()
    found = checked(real, pl.concat([real[:19], made[19:]]))
    assert failing(found) == {""}
    assert "Zq" not in str(found)


def test_a_few_copies_are_found_in_a_long_table_that_is_read_in_passes(monkeypatch):
    monkeypatch.setattr(limits, "is_long", lambda rows, columns: rows > 1000)
    monkeypatch.setattr(limits, "sample_rows", lambda columns: 500)
    monkeypatch.setattr(limits, "block_rows", lambda columns: 700)
    monkeypatch.setattr(copies, "_HASHES_AT_ONCE", 1000)
    real, made = wide(3000, 0), wide(3000, 1)
    assert failing(checked(real, made, pl.concat([made, real[-2:]]))) == {"2"}


@pytest.mark.parametrize(("spelling", "copied"), [("MRN{:012d}", 2), ("{:07d}", 19), ("p{:x}@example.org", 19)])
def test_a_few_copied_identifiers_fail(spelling, copied):
    highest = 10**7 if spelling == "{:07d}" else 10**12
    drawn = np.random.default_rng(0).choice(highest, 4000, replace=False).tolist()
    ids = pl.Series("patient_id", [spelling.format(number) for number in drawn])
    real, made = durations(2000, 0).with_columns(ids[:2000]), durations(2000, 1)
    assert failing(checked(real, made.with_columns(ids[2000:]))) == set()
    assert failing(checked(real, made.with_columns(ids[2000 - copied : -copied]))) == {"patient_id"}


def balanced(rows, seed):
    cell = np.random.default_rng(seed).permutation(np.arange(rows + 20) % 500)[:rows]
    return pl.DataFrame({"centre": cell // 20, "arm": cell % 4, "dose": cell // 4 % 5})


def scored(rows, seed):
    """Three measurements, what is worked out from them, and a few forms that are filled with zeros."""
    a, b, c = np.random.default_rng(seed).integers(1, 60, (3, rows)) * (np.arange(rows) > 1)
    return pl.DataFrame({"a": a, "b": b, "c": c, "sum": a + b + c, "product": a * b, "ratio": (b / (c + 1)).round(2)})


def referred(rows, seed):
    """With the address of a practice, which some patients share."""
    numbers = np.random.default_rng(0).integers(10**10, size=1000)
    practices = np.random.default_rng(seed).choice(numbers, rows)
    return durations(rows, seed).with_columns(email=pl.Series([f"practice{own}@example.org" for own in practices]))


@pytest.mark.parametrize("table", [coarse, symptoms, balanced, scored, referred])
def test_patients_who_merely_match_raise_no_alarm(table):
    found = checked(table(1500, 0), table(1500, 1), table(1500, 2))
    assert failing(found) == set()
    assert all(f.interval is None or f.interval[0] <= 0.01 for f in found.values())
