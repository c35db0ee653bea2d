"""From cells as they were read to columns of numbers, dates or text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

import polars as pl

from cohortsynth.core.notes import Note
from cohortsynth.core.spec import ColumnSpec, Spec
from cohortsynth.data.cells import names
from cohortsynth.data.cells.categories import case_matters, padded_spellings, tidied, usual_spellings
from cohortsynth.data.cells.dates import (
    ISO,
    TIME_OF_DAY,
    DateCells,
    date_candidates,
    iso_dates,
    midnight_like,
    order_in_format,
)
from cohortsynth.data.cells.numbers import Mark, NumberCells
from cohortsynth.data.cells.readings import (
    DateReading,
    NumberReading,
    Reading,
    TextReading,
    spelled_like_missing,
    without,
    wrong_mark,
)
from cohortsynth.data.column import Column, count_levels
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.domain import Domain
from cohortsynth.data.layout import Layout

_LIMIT = r"^(<=?|>=?|≤|≥)\s*[+-]?[0-9.,]+$"
_T = TypeVar("_T")


@dataclass(frozen=True)
class _Habits:
    """What the file as a whole does, for the columns whose own cells do not show it."""

    decimal: Mark | None
    date_order: str | None
    missing: str
    separator: str


@dataclass
class _Scan:
    """One column's distinct cells, and what they could be."""

    name: str
    raw: Column
    column_format: ColumnFormat
    spec: ColumnSpec
    role: str | None

    @cached_property
    def tidy(self) -> pl.Series:
        return tidied(self.raw.levels())

    @cached_property
    def cells(self) -> pl.Series:
        return without(self.tidy, self.spec.missing)

    @cached_property
    def all_counts(self) -> dict[str, int]:
        return count_levels(self.cells)

    @cached_property
    def blanks(self) -> list[str]:
        """The cells that are spelled like a missing value, commonest first."""
        distinct = pl.Series(list(self.all_counts), dtype=pl.String)
        return distinct.filter(spelled_like_missing(distinct)).to_list() if self.spec.missing is None else []

    @cached_property
    def counts(self) -> dict[str, int]:
        return {cell: count for cell, count in self.all_counts.items() if cell not in self.blanks}

    @cached_property
    def distinct(self) -> pl.Series:
        return pl.Series(list(self.counts), dtype=pl.String)

    @cached_property
    def numbers(self) -> NumberCells:
        return NumberCells.scan(self.distinct)

    @cached_property
    def days(self) -> pl.Series:
        return self.distinct.str.replace(TIME_OF_DAY, "")

    @cached_property
    def iso(self) -> pl.Series | None:
        return iso_dates(self.days)

    @cached_property
    def dates(self) -> DateCells:
        cells = date_candidates(self.days)
        probe = cells.head(200).to_list()
        if self.iso is not None:
            return DateCells(probe[:1], self.dated)
        promising = self.wants_date or len(DateCells(probe, self.dated).readable) >= len(probe) / 4
        return DateCells(cells.to_list() if promising else [], self.dated)

    @property
    def dated(self) -> bool:
        return self.wants_date or names.suggests_date(self.name) or self.role in ("entry", "exit")

    @property
    def wants_date(self) -> bool:
        return self.spec.type == "date" or self.spec.date_format is not None

    def _rows(self, which: pl.Series) -> int:
        return sum(self.counts[cell] for cell in self.distinct.filter(which))

    def _mostly(self, fits: pl.Series) -> bool:
        """Whether the cells that do not fit are a few remarks, or a few rows."""
        others = ~fits & ~self.distinct.str.contains(_LIMIT)
        if not fits.any() or not others.any():
            return bool(fits.any()) and (bool(fits.all()) or fits.sum() > 3)
        few_rows = self._rows(others) <= 0.05 * self._rows(fits)
        return fits.sum() > 8 and (others.sum() <= 5 or few_rows)

    @cached_property
    def holds(self) -> Literal["text", "number", "date"]:
        if self.raw.values.dtype == pl.Date:
            return "date"
        typed = self.raw.values.dtype == pl.Float64
        wants_number = self.spec.type == "number" or self.role == "time"
        if self._holds_dates(typed) and not (wants_number and self.dates.digits_only):
            return "date"
        if typed or (wants_number and self.numbers.is_number.any()):
            return "number"
        fits = self.numbers.is_number
        if self.column_format.storage != "String" and self.column_format.native and self.column_format.holds == "text":
            return "text"  # the file itself calls it a category
        coded = names.suggests_code(self.name) and not self.distinct.str.contains(r"^[0-9]+$").all()
        # As a stated category, 250.0 and 250.00 are two codes.
        coded |= (
            self.spec.type == "category" and len(self.distinct) > 6 and self.distinct.str.contains("[.,].*0$").any()
        )
        if (coded and not self.column_format.native) or (self.numbers.looks_coded and self.role in (None, "event")):
            return "text"
        return "number" if self._mostly(fits) else "text"

    def _holds_dates(self, typed: bool) -> bool:
        if typed and not self.raw.values.drop_nulls().head(100).is_between(1e4, 1e8).any():
            return False
        if self.iso is not None:
            return True
        fits = self.days.is_in(list(self.dates.readable))
        if self.wants_date:
            return bool(fits.any())
        if self.dates.digits_only:
            return bool(fits.any()) and fits.sum() >= 0.9 * len(fits) and (self.dated or fits.sum() > 20)
        return self._mostly(fits)

    def interpret(self, habits: _Habits, spec: Spec, notes: list[Note]) -> tuple[Column, ColumnFormat, Reading]:
        if self.holds == "text":
            return self._as_text(habits, notes)
        reading: NumberReading | DateReading
        if self.raw.values.dtype == (pl.Date if self.holds == "date" else pl.Float64):
            reading = (DateReading if self.holds == "date" else NumberReading)(self.name, self.spec.missing)
            column_format = self.column_format._replace(
                missing_codes=(*self.column_format.missing_codes, *(self.spec.missing or ()))
            )
        else:
            reading, column_format = (
                self._numbers(habits, spec) if self.holds == "number" else self._dates(habits, spec, notes)
            )
            column_format = column_format._replace(missing=self._missing_spelling(self.blanks, habits))
        column = reading.read(self.raw, notes)
        if self.holds == "number" and names.suggests_date(self.name) and column.values.is_between(1e4, 6e4).all():
            notes.append(
                Note(
                    "day_counts",
                    f"{self.name!r} may hold day counts. It is modelled as a number, not as dates.",
                    self.name,
                )
            )
        marks_seen = () if column.marks is None else tuple(count_levels(column.marks))
        return column, column_format._replace(holds=self.holds, marks=marks_seen), reading

    def _missing_spelling(self, candidates: list[str], habits: _Habits) -> str:
        stated = (
            list(count_levels(self.tidy.filter(self.tidy.is_in(list(self.spec.missing))))) if self.spec.missing else []
        )
        return stated[0] if stated else "" if self.tidy.has_nulls() else next(iter(candidates), habits.missing)

    def _as_text(self, habits: _Habits, notes: list[Note]) -> tuple[Column, ColumnFormat, Reading]:
        # 'NA' may be an answer. It is missing only where the file's numbers use it so too.
        blanks = (
            [habits.missing]
            if bool(habits.missing) and self.spec.missing is None and not self.cells.has_nulls()
            else []
        )
        counts = {cell: count for cell, count in self.all_counts.items() if cell not in blanks}
        keep_case = self.spec.keep_case
        if keep_case is None:
            keep_case = self.spec.type not in ("id", "omit") and case_matters(self.name, counts)
        usual = usual_spellings(list(counts), keep_case)
        reading = TextReading(self.name, self.spec.missing, tuple(blanks), keep_case, usual)
        column = reading.read(self.raw, notes)
        column_format = self.column_format._replace(
            holds="text",
            missing=self._missing_spelling(blanks, habits),
            spellings=padded_spellings(self.raw.values, column.values),
        )
        return column, column_format, reading

    def _numbers(self, habits: _Habits, spec: Spec) -> tuple[NumberReading, ColumnFormat]:
        is_native = self.column_format.native and self.column_format.holds == "number"
        # A workbook's own numbers say nothing of the mark in the cells that were typed as text among them.
        evidence = self.numbers.without_plain_points() if is_native else self.numbers
        mark = evidence.settle_mark(self.name, habits.decimal, habits.separator)
        stated = bool(spec.file.decimal) and not self.column_format.native
        if stated and self.numbers.evident_mark() not in (None, spec.file.decimal):
            raise wrong_mark(self.name)
        column_format = self.numbers.adapt_format(self.column_format, mark)
        column_format = column_format._replace(decimals=None) if is_native else column_format
        if not column_format.native or column_format.holds == "number":
            whole = are_whole(self.numbers.values(mark)) and not column_format.decimals
            column_format = column_format._replace(storage="Int64" if whole else "Float64")
        return NumberReading(self.name, self.spec.missing, mark, stated, self.numbers.affixes), column_format

    def _dates(self, habits: _Habits, spec: Spec, notes: list[Note]) -> tuple[DateReading, ColumnFormat]:
        stated = order_in_format(self.name, self.spec.date_format) if self.spec.date_format else spec.file.date_order
        orders = self.dates.settle(self.name, stated, habits.date_order, {})
        if self.iso is None:
            column_format = self.dates.adapt_format(self.column_format, orders)
            dates = self.dates.dates(orders)
            known = pl.Series(list(dates), dtype=pl.String), pl.Series(list(dates.values()), dtype=pl.Date)
        else:
            first = self.days.is_first_distinct()
            known = (self.days.filter(first), self.iso.filter(first))
            column_format = self.column_format._replace(date_format=ISO)
        times = count_levels(self.distinct.str.extract(f"({TIME_OF_DAY})"))
        if sum(times.values()) > len(self.distinct) / 2:
            usual = next(iter(times))
            time_of_day = midnight_like(usual) if times[usual] < len(self.distinct) else usual
            column_format = column_format._replace(date_format=f"{column_format.date_format}{time_of_day}")
        if len(times) > 1:
            notes.append(
                Note(
                    "time_of_day_dropped",
                    f"{self.name!r}: times of day are dropped, and come back as midnight.",
                    self.name,
                )
            )
        if "%y" in (column_format.date_format or ""):
            notes.append(
                Note(
                    "two_digit_years",
                    f"{self.name!r}: two-digit years are taken to lie within the last hundred years.",
                    self.name,
                )
            )
        if not column_format.native:
            column_format = column_format._replace(storage="Date")
        return DateReading(
            self.name, self.spec.missing, known, orders, self.dated, stated, habits.date_order
        ), column_format


def are_whole(values: pl.Series) -> bool:
    return bool((values == values.round()).all() and (values.abs() < 2**53).all())


class Interpreted(NamedTuple):
    columns: dict[str, Column]
    layout: Layout  # with the columns' spellings
    notes: list[Note]
    readings: dict[str, Reading]


def _agreed(findings: set[_T]) -> _T | None:
    return next(iter(findings)) if len(findings) == 1 else None


def interpret_columns(raw: dict[str, Column], layout: Layout, spec: Spec) -> Interpreted:
    """Typed columns, what should be announced, and how further cells of each column are to be read."""
    roles = {name: role for role, name in Domain.declared(spec).roles.follow_up.items()}
    scans = [
        _Scan(name, column, layout.formats[name], spec.columns.get(name, ColumnSpec()), roles.get(name))
        for name, column in raw.items()
    ]
    parsed = [scan for scan in scans if scan.raw.values.dtype == pl.String and scan.holds != "text"]
    spelled = [scan for scan in parsed if scan.holds == "number" and scan.column_format.holds != "number"]
    gaps = {
        "" if scan.cells.has_nulls() else scan.blanks[0] for scan in parsed if scan.blanks or scan.cells.has_nulls()
    }
    habits = _Habits(
        decimal=spec.file.decimal or _agreed({mark for scan in spelled if (mark := scan.numbers.evident_mark())}),
        date_order=_agreed({o for scan in parsed if scan.holds == "date" for o in scan.dates.evident_orders()}),
        missing=_agreed(gaps) or "",
        separator=layout.separator,
    )
    notes: list[Note] = []
    done = {scan.name: scan.interpret(habits, spec, notes) for scan in scans}
    return Interpreted(
        {name: column for name, (column, _, _) in done.items()},
        layout._replace(formats={name: column_format for name, (_, column_format, _) in done.items()}),
        notes,
        {name: reading for name, (_, _, reading) in done.items()},
    )
