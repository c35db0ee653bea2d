"""Dates of which the day, or the day and the month, may be unknown: 2019-04, 20139999, UN-UNK-2013."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.data.cells.dates import TIME_OF_DAY, month_number, name_months
from cohortsynth.data.cells.spell import as_text
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.shapes.shape import BaseShape, Cells
from cohortsynth.stats.hashing import spread_evenly

Precision = Literal["day", "month", "year"]
_FIELDS = {
    "Y": r"(?P<year>(?:19|20)[0-9]{2})",
    "M": r"(?P<month>0[1-9]|1[0-2]|[1-9](?![0-9])|[^\W\d_]{3,10})",
    "U": r"(?:99|00|unk?|uk|nk|na|x+|\?+|-+)",
    "D": r"[0-3][0-9]",
    "_": r"[-/. ]?",
}
_ORDERS = ("Y", "Y_U_U", "U_U_Y", "Y_U", "U_Y", "Y_M", "Y_M_U", "M_Y", "U_M_Y", "M_U_Y", "Y_U_D", "D_U_Y")
_PARTIAL = [re.compile("".join(_FIELDS[field] for field in order), re.IGNORECASE) for order in _ORDERS]
_LEAST_DATES = 0.9  # of the patients with a cell


class _Partial(NamedTuple):
    precision: Precision
    middle: str  # of the month or the year
    date_format: str
    month: str


def _read_partial(cell: str) -> _Partial | None:
    for order, pattern in zip(_ORDERS, _PARTIAL, strict=True):
        found = pattern.fullmatch(cell)
        month = found["month"] if found and "M" in order else ""
        if not found or (month and not month_number(month)):
            continue
        codes = {found.span("year"): "%Y"}
        if month:
            codes[found.span("month")] = "%b" if month.isalpha() else "%m" if len(month) == 2 else "%-m"
        spelled = cell
        for (start, stop), code in sorted(codes.items(), reverse=True):
            spelled = spelled[:start] + code + spelled[stop:]
        middle = f"{found['year']}-{month_number(month):02}-15" if month else f"{found['year']}-07-01"
        return _Partial("month" if month else "year", middle, spelled, month)
    return None


class PartialDate(BaseShape):
    """The date keeps the column's name, and lies in the middle of a month or a year of which no more is known."""

    kind: Literal["partial date"] = "partial date"
    spellings: dict[Precision, ColumnFormat]

    @property
    def precision_part(self) -> str:
        return self.part_name("known to")

    @property
    def parts(self) -> list[str]:
        return [self.name, self.precision_part]

    def split(self, cells: Cells) -> Cells:
        text = cells[self.name]
        partial = {cell: found for cell in text.drop_nulls().unique() if (found := _read_partial(cell))}
        whole = pl.select(pl.when(text.is_not_null()).then(pl.lit("day"))).to_series().alias("")
        if not partial:
            return {self.name: text, self.precision_part: whole}
        precisions = text.replace_strict({cell: found.precision for cell, found in partial.items()}, default=whole)
        days = text.replace({cell: found.middle for cell, found in partial.items()})
        return {self.name: days, self.precision_part: precisions}

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        precisions = columns[self.precision_part].levels()
        spelled = {precision: as_text(columns[self.name], spelling) for precision, spelling in self.spellings.items()}
        text = next(iter(spelled.values()))
        for precision, cells in spelled.items():
            text = cells.zip_with((precisions == precision).fill_null(False), text)
        return {self.name: text}

    def whole_dates(self, columns: Mapping[str, Column]) -> Column:
        days = columns[self.name]
        is_partial = columns[self.precision_part].levels().is_in(["month", "year"]).fill_null(False)
        marks = nulls(len(is_partial)) if days.marks is None else days.marks
        return Column(days.values.set(is_partial, None), marks.set(is_partial, "(partly known)"))

    def spread(self, columns: Mapping[str, Column], rows: Ints) -> Column:
        """With each patient at a fixed place in their month or year. The middles would be taken for shared days."""
        days = columns[self.name]
        reach = columns[self.precision_part].levels().replace_strict({"month": 28, "year": 362}, default=0).to_numpy()
        shift = np.trunc(reach * (spread_evenly(rows) - 0.5))
        return Column.of_numbers(days.numbers() + shift, ColumnFormat(header="", holds="date"), days.marks)


def find_partial_date(
    name: str,
    column_format: ColumnFormat,
    counts: Mapping[str, int],
    least: int,
    spell_whole: Callable[[list[str]], tuple[ColumnFormat, set[str]]],
) -> PartialDate | None:
    """`spell_whole` gives the format of cells that may be whole dates, and those of them that are."""
    glance = list(counts)[:50]
    if sum(bool(re.search("(19|20)[0-9]{2}", cell)) for cell in glance) < 0.8 * len(glance):
        return None
    partial = {cell: found for cell in counts if (found := _read_partial(cell))}
    if not partial:
        return None
    whole_format, whole = spell_whole([re.sub(TIME_OF_DAY, "", cell) for cell in counts if cell not in partial])
    formats: dict[Precision, Counter[str]] = defaultdict(Counter)
    for cell, count in counts.items():
        if cell in partial:
            formats[partial[cell].precision][partial[cell].date_format] += count
        elif re.sub(TIME_OF_DAY, "", cell) in whole:
            formats["day"][""] += count
    is_numeric = all(re.fullmatch(r"[0-9]{4}(\.?[0-9]{1,2})?|[0-9]{1,2}\.?[0-9]{4}", cell) for cell in partial)
    has_placeholders = any(re.sub("%-?.|[-/. ]", "", found.date_format) for found in partial.values())
    is_uniform = len(formats) == 1 and not has_placeholders
    covered = sum(patients.total() for patients in formats.values())
    if is_uniform or (is_numeric and "day" not in formats) or covered < _LEAST_DATES * sum(counts.values()):
        return None
    names = [found.month for found in partial.values() if found.month.isalpha()]
    spellings = {}
    for precision, patients in sorted(formats.items(), key=lambda item: -item[1].total()):
        text, count = patients.most_common(1)[0]
        if count >= least:
            own = ColumnFormat(header="", date_format=text, month_names=name_months(names) if names else None)
            spellings[precision] = (whole_format if precision == "day" else own)._replace(holds="date")
    return PartialDate(sources={name: column_format}, spellings=spellings) if spellings else None
