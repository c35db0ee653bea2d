"""The century of years that are written with two digits."""

from collections.abc import Collection, Mapping
from datetime import date

import numpy as np
import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.data.cells import names
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat

_SHORTEST_GAP = 10  # years of the hundred that a column lacks, for it to show where its dates begin
_PLANNED = 10  # years by which a date may lie ahead
_CLOSELY = 2 * 365  # days
_SLIPS = 0.02


def find_last_year(years: Collection[int]) -> int:
    """Of the hundred that these years lie in: one unbroken run, as late as it can be."""
    digits = sorted({year % 100 for year in years})
    gaps = np.diff(digits, append=digits[0] + 100)
    now = date.today().year
    if gaps.max() < _SHORTEST_GAP:
        return now
    latest = now + _PLANNED
    return latest - (latest - digits[int(gaps.argmax())]) % 100 + min(int(gaps.max()) // 2, _PLANNED)


def _spans_a_century(days: pl.Series) -> bool:
    return (days.dt.year() // 10 % 10).drop_nulls().n_unique() == 10


def _a_century_late(births: pl.Series, first_other: pl.Series) -> pl.Series:
    """An unbroken run of years moves as a whole. A birth that closely follows another date is a child's."""
    lateness = (births - first_other).dt.total_days()
    is_late = (lateness > 0).fill_null(False)
    if _spans_a_century(births):
        return is_late
    is_the_patients = np.std(lateness.drop_nulls().to_numpy()) > _CLOSELY if lateness.count() else False
    return pl.repeat(bool(is_the_patients and is_late.sum() > _SLIPS * len(births)), len(births), eager=True)


def put_births_first(columns: dict[str, Column], formats: Mapping[str, ColumnFormat]) -> dict[str, Column]:
    """A birth that falls after the patient's other dates was a century earlier."""
    dates = {name: column.values for name, column in columns.items() if column.values.dtype == pl.Date}
    two_digits = [name for name in dates if "%y" in (formats[name].date_format or "")]
    births = [name for name in two_digits if names.suggests_birth(name) or _spans_a_century(dates[name])]
    others = [pl.lit(dates[name]) for name in dates if name not in births]
    moved = {}
    for name in births:
        days = dates[name]
        if not others and _spans_a_century(days):
            raise InputError(
                "ambiguous_cells",
                f"The two-digit years of column {name!r} run through a whole century, and no other date shows which. "
                "Export it again with four-digit years.",
            )
        today = pl.lit(pl.repeat(date.today(), len(days), eager=True))
        is_late = _a_century_late(days, pl.select(pl.min_horizontal(today, *others)).to_series())
        moved[name] = Column(days.dt.offset_by("-100y").zip_with(is_late, days), columns[name].marks)
    return columns | moved
