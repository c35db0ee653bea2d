"""A file or a frame as its reader found it."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.core.executor import Held
from cohortsynth.core.notes import Note, merge_notes
from cohortsynth.data import limits
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.layout import Layout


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
            next(part.formats[index] for part in parts if part.columns[index].values.dtype == column.values.dtype)
            for index, column in enumerate(columns)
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
        columns = [c.filter(keep) for c in self.columns]
        lines = None if self.lines is None else self.lines[keep]
        return replace(self, columns=columns, lines=lines, rows=self.positions()[keep])

    def slice(self, rows: slice) -> "Source":
        """Only the first block keeps the notes."""
        columns = [column.slice(rows) for column in self.columns]
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, columns=columns, lines=lines, notes=[] if rows.start else self.notes)


@dataclass(frozen=True)
class SourceBlocks:
    """What every reader returns. Each loader can be sent to another process."""

    loaders: Sequence[Callable[[], Source]]
    rows: int  # or somewhat more: some may turn out to hold no patient
    formats: list[ColumnFormat]
    layout: Layout

    @classmethod
    def holding(cls, source: Source) -> "SourceBlocks":
        """For a format that can only be read whole."""
        parts = limits.block_slices(len(source), len(source.columns))
        return cls([Held(source.slice(rows)) for rows in parts], len(source), source.formats, source.layout)

    @property
    def is_long(self) -> bool:
        return limits.is_long(self.rows, len(self.formats))

    @property
    def names(self) -> list[str]:
        return make_unique_names(self.formats)


def make_unique_names(formats: Sequence[ColumnFormat]) -> list[str]:
    """The names that the spec and the flags use: an empty header is 'column 3', a second x is 'x.1'."""
    headers = [column_format.header for column_format in formats]
    tidy = [unicodedata.normalize("NFC", h).strip() or f"column {index}" for index, h in enumerate(headers, 1)]
    names: list[str] = []
    for header in tidy:
        name = header
        repeat = 0
        while name in names or (repeat and name in tidy):
            name = f"{header}.{(repeat := repeat + 1)}"
        names.append(name)
    return names
