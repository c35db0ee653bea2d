"""The rule language: what it means, checked against SQLite and by hand, and what it refuses."""

import sqlite3
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_cohorts import read

import cohortsynth as cs
from cohortsynth.data.rules.bind import Binder
from cohortsynth.data.rules.parse import parse
from cohortsynth.data.rules.values import Cells

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "x": [None, *RNG.integers(0, 30, 59).tolist()],
        "order": [*RNG.integers(-9, 9, 58).tolist(), None, None],
        "grade": RNG.integers(1, 4, 60),
        "tumour site": [["C50", "C61.9", "it's", None][at] for at in RNG.integers(4, size=60)],
        "born": [
            date(1960, 2, 29),
            date(1950, 6, 15),
            date(1950, 6, 16),
            *np.datetime64("1940") + np.arange(57) * np.timedelta64(99, "D"),
        ],
    },
    strict=False,
)
TYPES = {"x": "number", "order": "number", "grade": "category", "tumour site": "category", "born": "date"}
TABLE = cs.read(FRAME, spec={"columns": {n: {"type": t} for n, t in TYPES.items()}, "rules": {"find": False}})._table
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute('CREATE TABLE t (x REAL, "order" REAL, grade REAL, "tumour site" TEXT)')
DATABASE.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", FRAME.drop("born").rows())


def bound(text):
    return Binder(TABLE).condition(parse(text, TABLE.columns))


def holds(text):
    return Cells(TABLE.columns).truth(bound(text))


def spell(pattern, *parts):
    return st.builds(pattern.format, *parts)


NUMBERS = st.recursive(
    st.sampled_from(["x", '"order"', "grade", "2.0", "0.5", "(-3.0)"]),
    lambda n: (
        spell("{} {} {}", n, st.sampled_from("+-*"), n)
        | spell("({} - {})", n, n)
        | spell("ABS({})", n)
        | spell("COALESCE({}, {})", n, n)
        | spell("CASE WHEN x > 9 THEN {} WHEN grade = 1 THEN {} END", n, n)
    ),
    max_leaves=4,
)
TEXTS = ["= 'C50'", "<> 'it''s'", "IN ('C50', 'C61.9')", "NOT IN ('C50')", "LIKE 'C_1%'", "NOT LIKE '%0'", "IS NULL"]
CONDITIONS = st.recursive(
    spell("{} {} {}", NUMBERS, st.sampled_from(["=", "<>", "!=", "<", "<=", ">", ">="]), NUMBERS)
    | spell("{} {}BETWEEN 1 AND {}", NUMBERS, st.sampled_from(["", "NOT "]), NUMBERS)
    | spell("{} {}", NUMBERS, st.sampled_from(["IS NOT NULL", "IN (1, 2)", "NOT IN (2, x)"]))
    | spell('"tumour site" {}', st.sampled_from(TEXTS)),
    lambda c: spell("{} {} {}", c, st.sampled_from(["AND", "OR"]), c) | spell("NOT ({})", c) | spell("({})", c),
    max_leaves=4,
)


@settings(max_examples=70)
@given(CONDITIONS)
def test_a_condition_means_what_it_does_in_sqlite_and_is_spelled_back_the_same(text):
    expected = [row[0] == 1 for row in DATABASE.execute(f"SELECT {text} FROM t")]
    assert holds(text).tolist() == expected
    assert holds(str(bound(text))).tolist() == expected


def test_dates_and_rounding_by_hand():
    assert holds("YEARS_BETWEEN(born, '2000-06-15') = 50")[:3].tolist() == [False, True, False]
    assert holds("YEARS_BETWEEN(born, '2001-02-28') = 40 AND YEARS_BETWEEN(born, '2001-03-01') = 41")[0]
    assert holds("YEAR(born) = 1960 AND MONTH(born + 1) = 3 AND DATE '1961-03-01' - born = 366")[0]
    assert holds("ROUND(2.5) = 3 AND ROUND(-0.125, 2) = -0.13 AND 0.1 + 0.2 = 0.3 AND 1 / 2 = 0.5").all()
    assert holds("x / 0 IS NULL AND LEAST(x, 99) <= 99 AND POWER(2, 3) = 8").all()
    assert (holds("ORDER > 0 AND \"Tumour Site\" = 'c50'") == holds('"order" > 0 AND "tumour site" = \'C50\'')).all()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x > 45 garbage", "cannot be read"),
        ("x > 1; DROP TABLE t", "not part of the rule language"),
        ("x IN (SELECT a FROM read_csv('other.csv'))", "no function read_csv"),
        ("x IN (SELECT x FROM t)", "cannot be read"),
        ("__import__('os') = 1", "no function"),
        ("x > 1 -- and more", "comment"),
        ("x % 2 = 1", "not part of"),
        ("", "cannot be read"),
        ("x = 'a", "cannot be read"),
        ("(" * 3000 + "x > 1" + ")" * 3000, "nested too deeply"),
        ("x > 1e999", "too large"),
        ("ABS(x, 1) > 1", "number of arguments"),
        ("grde = 1", "Did you mean 'grade'"),
        ("x", "where a condition is needed"),
        ("born > 1950", "YEAR"),
        ("born > '1.1.1950'", "not a date"),
        ("x = NULL", "IS NULL"),
        ("\"tumour site\" > 'C50'", "no order"),
        ("1 = 2", "names no column"),
        ("grade > 0", "cannot be met"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_refused(text, said):
    with pytest.raises(cs.InputError, match=said):
        read(FRAME, {}, forbid=[text], find=False)


WORDS = "x grade born 1 'a' ( ) , . - * = < IN IS NOT NULL AND LIKE CASE WHEN THEN END ABS COALESCE TRUE DATE"


@settings(max_examples=100)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_any_string_of_words_is_refused_or_gives_an_answer(words):
    try:
        assert holds(" ".join(words)).shape == (60,)
    except cs.InputError as error:
        assert str(error).endswith(".")


def test_formulas_may_not_go_round_or_give_follow_up():
    with pytest.raises(cs.InputError, match="circle"):
        read(FRAME, {}, derive={"x": "order + 1", "order": "x - 1"})
    frame = FRAME.with_columns(dead=pl.col("grade") // 3).drop_nulls("x")
    with pytest.raises(cs.InputError, match="part of follow-up"):
        read(frame, {"time": "x", "event": "dead"}, derive={"x": "grade"})
