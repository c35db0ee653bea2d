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
_LIFETIME = 80 * 365


def find_last_year(years: Collection[int]) -> int:
    """Of the hundred that these years lie in: one unbroken run, as late as it can be."""
    digits = sorted({year % 100 for year in years})
    gaps = np.diff(digits, append=digits[0] + 100)
    now = date.today().year
    if gaps.max() < _SHORTEST_GAP:
        return now
    latest = now + _PLANNED
    return latest - (latest - digits[int(gaps.argmax())]) % 100 + min(int(gaps.max()) // 2, _PLANNED)


def _is_birth(name: str, days: pl.Series) -> bool:
    numbers = days.to_physical().drop_nulls().to_numpy()
    spans_a_life = len(numbers) > 0 and np.ptp(numbers) > _LIFETIME
    return names.suggests_age(name) or "birth" in names.words(name) or spans_a_life


def put_births_first(columns: dict[str, Column], formats: Mapping[str, ColumnFormat]) -> dict[str, Column]:
    """A birth that falls after the patient's other dates was a century earlier."""
    dates = {name: column.values for name, column in columns.items() if column.values.dtype == pl.Date}
    two_digits = [name for name in dates if "%y" in (formats[name].date_format or "")]
    births = [name for name in two_digits if _is_birth(name, dates[name])]
    others = [pl.lit(dates[name]) for name in dates if name not in births]
    moved = {}
    for name in births:
        days = dates[name]
        if not others and days.dt.year().mod(100).floordiv(_SHORTEST_GAP).drop_nulls().n_unique() == 10:
            raise InputError(
                "ambiguous_cells",
                f"The two-digit years of column {name!r} run through a whole century, and no other date shows which. "
                "Export it again with four-digit years.",
            )
        last = pl.select(pl.max_horizontal(others)).to_series().fill_null(date.today()) if others else date.today()
        is_late = (days > last).fill_null(False)
        moved[name] = Column(days.dt.offset_by("-100y").zip_with(is_late, days), columns[name].marks)
    return columns | moved
