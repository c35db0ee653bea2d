"""Identifiers are found by name or by content, announced, and kept out."""

import zipfile

import numpy as np
import polars as pl
import pytest
from helpers import DURATION, durations, round_trip, synthesise

import cohortsynth as cs

ROWS = 400
RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("bdfgklmnaeiou"), 8)).title() for _ in range(ROWS)]
DIGITS = RNG.integers(10**10, 10**11, ROWS)
OMITTED = {
    "names": [f"{a} {b}" for a, b in zip(WORDS, reversed(WORDS), strict=True)],
    "names, ten rows each": [f"{word}, Ann" for word in WORDS[:40]] * 10,
    "e-mail": [f"{word}@example.org" for word in WORDS[:20]] * 20,
    "telephone": [f"+47 {n // 1000}" for n in DIGITS],
    "national number": [f"{n // 10**5}-{n % 10**4:04}" for n in DIGITS],
    "national number as a number": DIGITS,
    "address": [f"{word}gata {n % 90 + 1}" for word, n in zip(WORDS, DIGITS, strict=True)],
    "free text": [f"phoned {word} about the results" if at % 4 else None for at, word in enumerate(WORDS)],
}


@pytest.mark.parametrize("kind", OMITTED)
def test_personal_details_are_found_by_content_and_come_back_empty(kind):
    real = cs.read(durations().with_columns(v9=pl.Series(OMITTED[kind])), **DURATION)
    assert real.types["v9"] == "omit"
    assert any("'v9' is kept out of the model" in note for note in real.notes)
    assert cs.fit(real).sample(seed=1).to_polars()["v9"].null_count() == ROWS


@pytest.mark.parametrize("name", ["first_name", "Etternavn", "PatientName", "postcode", "comment"])
def test_details_that_many_share_are_found_by_name(name):
    assert cs.read(durations().with_columns(pl.Series(name, WORDS[:20] * 20))).types[name] == "omit"


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".dta", ".xlsx"])
@pytest.mark.parametrize(
    "ids",
    [
        pl.int_range(1, ROWS + 1, dtype=pl.Int16, eager=True),
        RNG.choice(np.arange(10**6, 10**7), ROWS, replace=False),
        [f"SYN{n:06}" for n in range(1, ROWS + 1)],
        [f"{n:06}" for n in range(1, ROWS + 1)],
        [f"{n:x}-{word}" for n, word in zip(DIGITS, WORDS, strict=True)],
    ],
    ids=["running", "random", "like ours", "zeros", "hashes"],
)
def test_an_id_comes_back_with_values_that_match_no_real_one(tmp_path, ids, suffix):
    real = durations().select("age", "sex", v9=pl.Series(ids))
    real.write_parquet(tmp_path / "real.parquet")
    made = cs.read(round_trip(tmp_path / "real.parquet", suffix), spec={"columns": {"v9": {"type": "id"}}}).to_polars()
    fresh, old = ({str(value).removesuffix(".0").lstrip("0") for value in frame["v9"]} for frame in (made, real))
    assert len(fresh) == ROWS
    assert not fresh & old


def test_repeated_ids_are_announced_and_stay_out_of_the_model(tmp_path):
    real = cs.read(durations().with_columns(patient_id=pl.Series(WORDS[:390] + WORDS[:1] * 10)))
    assert any("repeated id in 10 rows, left out" in note for note in real.notes)
    cs.fit(real).save(tmp_path / "model.zip")
    assert WORDS[0].encode() not in zipfile.ZipFile(tmp_path / "model.zip").read("model.json")


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("cost", RNG.lognormal(10, 1.5, ROWS).round(), "number"),
        ("hospital_days", RNG.poisson(9, ROWS), "number"),
        ("cpr_minutes", RNG.poisson(20, ROWS), "number"),
        ("hospital_id", RNG.integers(12, size=ROWS), "category"),
        ("phone_interview", ["yes", "no"] * 200, "category"),
        ("drug_name", WORDS[:8] * 50, "category"),
        ("v9", [f"C{n % 90:02}.{n % 7}" for n in DIGITS[:290]] + ["C18.0"] * 110, "category"),
    ],
)
def test_what_only_resembles_an_identifier_is_kept(name, values, kind):
    assert cs.read(durations().with_columns(pl.Series(name, values))).types[name] == kind


def test_the_spec_overrules_the_detection_both_ways():
    spec = {"columns": {"name": {"type": "category"}, "sex": {"type": "omit"}}}
    made = synthesise(durations().with_columns(name=pl.Series(WORDS[:8] * 50)), spec=spec)
    assert (set(made["name"]), set(made["sex"])) == (set(WORDS[:8]), {None})
