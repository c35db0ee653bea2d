"""Refusing a table that spells the real one's levels otherwise: a copied patient would not be recognised in it."""

import re

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.wording import option
from cohortsynth.data.cells.scan import are_whole
from cohortsynth.data.column import count_levels
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.table import Table

_FEWEST_CELLS = 10
_LEAST_OVERLAP = 0.5  # as a share of the overlap that more real patients would have
_SURELY_SEEN = 5  # rows expected of a level, from which its absence is no accident


def _ascii_part(level: str) -> str:
    """What is left of a level in any encoding."""
    return re.sub(r"(\?|[^ -~])+", "?", level)


def _is_garbled(ours: dict[str, int], theirs: dict[str, int]) -> bool:
    """Whether a common level is absent, and another stands in for it that differs in its accented letters."""
    scale = sum(theirs.values()) / sum(ours.values())
    absent = {_ascii_part(x) for x, count in ours.items() if x not in theirs and count * scale >= _SURELY_SEEN}
    return any(_ascii_part(level) in absent for level in theirs if level not in ours)


def _barely_overlap(ours: dict[str, int], theirs: dict[str, int]) -> bool:
    """By Good and Turing, a new patient has a known level as often as a real one shares theirs."""
    expected = sum(count for count in ours.values() if count > 1) / sum(ours.values())
    known = sum(count for level, count in theirs.items() if level in ours)
    cells = sum(theirs.values())
    return expected * cells >= _FEWEST_CELLS and known < _LEAST_OVERLAP * expected * cells


def _is_measured(levels: dict[str, int]) -> bool:
    """Some tools treat a code as a measurement. That is for the assessment to judge, and no fault of spelling."""
    numbers = pl.Series(list(levels), dtype=pl.String).cast(pl.Float64, strict=False)
    return not numbers.has_nulls() and not are_whole(numbers)


def require_overlap(other: Dataset, real: Table, role: str) -> Dataset:
    """Of a table that has been aligned with the real one."""
    for name in real.modelled():
        if real.type_of(name) != "category":
            continue
        ours = count_levels(real.columns[name].levels())
        theirs = count_levels(other.table.columns[name].levels())
        if not ours or not theirs or _is_measured(theirs):
            continue
        if _is_garbled(ours, theirs):
            raise InputError(
                "tables_differ",
                f"The accented letters of column {name!r} differ between the real table and the {role} one, so a "
                f"file was read in the wrong encoding. Give the real file's with {option('encoding')}, and save the "
                f"other as "
                "UTF-8.",
            )
        if _barely_overlap(ours, theirs):
            raise InputError(
                "tables_differ",
                f"Most values of column {name!r} in the {role} table do not occur in the real one, so the tables "
                'cannot be compared. Code the column alike in both, or set its type to "omit" in the spec.',
            )
    return other
