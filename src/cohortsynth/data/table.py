"""A table in memory: typed columns, how they were written, and what was said while reading them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.notes import Note, merge_notes
from cohortsynth.core.spec import ColumnType, Spec
from cohortsynth.data.layout import ColumnFormat, Layout

_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_of(number: float) -> date:
    return _EPOCH + timedelta(days=int(number))


def number_text(values: pl.Series) -> pl.Series:
    """The shortest spelling of each number, with no '.0'."""
    return (values + 0.0).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")


def nulls(length: int, dtype: type[pl.DataType] = pl.String) -> pl.Series:
    return pl.repeat(None, length, dtype=dtype, eager=True).alias("")


def count_levels(values: pl.Series) -> dict[str, int]:
    """Patients for each text, commonest first, ties in order of appearance."""
    present = values.drop_nulls()
    pairs = zip(present.unique(maintain_order=True).to_list(), present.unique_counts().to_list(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


@dataclass(frozen=True)
class Column:
    """Values are String, Float64 or Date. Where a cell holds a mark, its value is null.

    The series carry no names, because polars reads some column names as patterns.
    """

    values: pl.Series
    marks: pl.Series | None = None

    @classmethod
    def of_numbers(cls, numbers: Floats, column_format: ColumnFormat, marks: pl.Series | None = None) -> "Column":
        values = pl.Series(numbers, dtype=pl.Float64, nan_to_null=True)
        return cls(values.cast(pl.Int32).cast(pl.Date) if column_format.holds == "date" else values, marks)

    @classmethod
    def of_levels(cls, levels: pl.Series, column_format: ColumnFormat) -> "Column":
        if column_format.holds == "text":
            return cls(levels)
        marked = levels.is_in(list(column_format.marks)).fill_null(False)
        text = levels.set(marked, None)
        values = text.str.to_date("%Y-%m-%d") if column_format.holds == "date" else text.cast(pl.Float64)
        return cls(values, levels.set(~marked, None) if column_format.marks else None)

    @classmethod
    def joined(cls, parts: "list[Column]") -> "Column":
        if len({part.values.dtype for part in parts}) > 1:  # whole numbers too long for a double, in some parts
            return cls(pl.concat([part.levels() for part in parts], rechunk=True))
        values = pl.concat([part.values for part in parts], rechunk=True)
        if all(part.marks is None for part in parts):
            return cls(values)
        marks = [nulls(len(part.values)) if part.marks is None else part.marks for part in parts]
        return cls(values, pl.concat(marks, rechunk=True))

    def numbers(self) -> Floats:
        """Dates as days from 1970, and NaN where there is no value."""
        return np.asarray(self.values.to_physical().cast(pl.Float64).to_numpy(), dtype=float)

    def levels(self) -> pl.Series:
        """Every cell as text, in a spelling that no file dialect affects."""
        text = number_text(self.values) if self.values.dtype == pl.Float64 else self.values.cast(pl.String)
        return text if self.marks is None else text.fill_null(self.marks)

    def filter(self, keep: Bools) -> "Column":
        return Column(self.values.filter(keep), None if self.marks is None else self.marks.filter(keep))

    def slice(self, rows: slice) -> "Column":
        return Column(self.values[rows], None if self.marks is None else self.marks[rows])


@dataclass(frozen=True)
class Source:
    """A file as its reader found it: cells not yet interpreted, unless the format gives them types."""

    columns: list[Column]
    formats: list[ColumnFormat]
    layout: Layout
    lines: Ints | None = None  # where each row stands in a text file or a sheet
    notes: list[Note] = field(default_factory=list)
    rows: Ints | None = None  # of a sample or a block: each row's position among the file's data rows
    sheet: int | None = None  # its position in a workbook, from 1

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    @classmethod
    def joined(cls, parts: "Sequence[Source]") -> "Source":
        if len(parts) == 1:
            return parts[0]
        lines = [part.lines for part in parts if part.lines is not None]
        columns = [Column.joined(list(pieces)) for pieces in zip(*(part.columns for part in parts), strict=True)]
        formats = [
            next(part.formats[at] for part in parts if part.columns[at].values.dtype == column.values.dtype)
            for at, column in enumerate(columns)
        ]
        return replace(
            parts[0],
            columns=columns,
            formats=formats,
            lines=np.concatenate(lines) if lines else None,
            notes=merge_notes(note for part in parts for note in part.notes),
        )

    def positions(self) -> Ints:
        return np.arange(len(self)) if self.rows is None else self.rows

    def filter(self, keep: Bools) -> "Source":
        columns, lines = [c.filter(keep) for c in self.columns], None if self.lines is None else self.lines[keep]
        return replace(self, columns=columns, lines=lines, rows=self.positions()[keep])


@dataclass(frozen=True)
class Stream:
    """A file that is too long to hold, as its reader found it."""

    loaders: Sequence[Callable[[], Source]]
    rows: int  # or somewhat more: some may turn out to hold no patient
    formats: list[ColumnFormat]
    layout: Layout


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    layout: Layout
    spec: Spec
    rows: Ints  # each patient's position among the data rows of the input, from 0
    notes: tuple[Note, ...] = ()
    open_ended: bool | None = None  # whether survivors have no exit, where one block is too little to tell by

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def joined(cls, parts: "Sequence[Table]") -> "Table":
        """With the first part's settings and notes."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: Column.joined([part.columns[name] for part in parts]) for name in parts[0].columns}
        return replace(parts[0], columns=columns, rows=np.concatenate([part.rows for part in parts]))

    def type_of(self, name: str) -> ColumnType:
        return self.spec.columns[name].type or "category"

    def modelled(self) -> list[str]:
        """Every column but the identifiers."""
        return [name for name in self.columns if self.type_of(name) not in ("id", "omit")]

    def format_of(self, name: str) -> ColumnFormat:
        return self.layout.formats[name]

    def digested(self) -> tuple[bytes, bytes]:
        """The names and the cells, in a spelling that no file dialect affects."""
        cells = pl.DataFrame({name: column.levels() for name, column in self.columns.items()})
        return cells.clear().write_csv().encode(), cells.write_csv(include_header=False).encode()

    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.digested())).hexdigest()

    def noting(self, *notes: Note) -> "Table":
        return replace(self, notes=(*self.notes, *notes))

    def filter(self, keep: Bools) -> "Table":
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep])

    def slice(self, rows: slice) -> "Table":
        columns = {name: column.slice(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[rows])

    def emptied(self) -> "Table":
        """The settings alone, which are light enough to send with every block's task."""
        return replace(self.filter(np.zeros(len(self), dtype=bool)), notes=())
