"""From a table of parts, marks and minutes back to the columns of the file."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from cohortsynth.data.cells.dates import ISO
from cohortsynth.data.cells.sentinels import codes_as_values
from cohortsynth.data.cells.spell import as_text
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.layout import Shape
from cohortsynth.data.shapes.timestamp import Timestamp
from cohortsynth.data.table import Table

_Written = tuple[Column, ColumnFormat]


def _without_codes(column: Column, column_format: ColumnFormat) -> _Written:
    if not column_format.codes:
        return column, column_format
    marks = tuple(mark for mark in column_format.marks if mark not in column_format.codes)
    column = codes_as_values(column, column_format.codes)
    return Column(column.values, column.marks if marks else None), column_format._replace(marks=marks)


def _of_text(text: pl.Series, column_format: ColumnFormat) -> _Written:
    """In a file that holds such cells as numbers, they are numbers again."""
    is_timed = column_format.storage.startswith(("Time", "Duration"))
    if column_format.native and column_format.holds == "number" and not is_timed:
        values = text.cast(pl.Float64, strict=False)
        marks = text.set(values.is_not_null(), None)
        return Column(values, marks if marks.count() else None), column_format._replace(clock=None)
    return Column(text), column_format._replace(holds="text")


def _as_moments(shape: Timestamp, formats: Mapping[str, ColumnFormat]) -> tuple[Shape, dict[str, ColumnFormat]]:
    """Spelled for a format that has a type for timestamps."""
    source = shape.sources[shape.name]
    storage = source.storage if source.storage.startswith("Datetime") else "Datetime[us]"
    day = formats[shape.name]._replace(date_format=ISO)
    time = formats[shape.time_part]._replace(clock="%H:%M:%S")
    typed = shape._replace(sources={shape.name: source._replace(storage=storage, holds="text")}, separator=" ", zone="")
    return typed, {**formats, shape.name: day, shape.time_part: time}


def join_columns(table: Table, typed: bool) -> Table:
    """Fit only for writing. `typed` says that it is not for a text file."""
    layout = table.layout
    written = {name: _without_codes(column, layout.formats[name]) for name, column in table.columns.items()}
    columns = {name: column for name, (column, _) in written.items()}
    formats = {name: column_format for name, (_, column_format) in written.items()}
    for name, (column, column_format) in written.items():
        if column_format.clock:
            written[name] = _of_text(as_text(column, column_format), column_format)
    for shape in layout.shapes:
        is_moment = shape.sources[shape.name].storage.startswith("Date")
        is_moment |= layout.format == "csv" and not formats[shape.parts[0]].marks
        spellings = formats
        if isinstance(shape, Timestamp) and typed and is_moment:
            shape, spellings = _as_moments(shape, formats)
        for name, text in shape.join(columns, spellings, table.rows).items():
            label = formats[shape.parts[0]].label if name == shape.name else None
            written[name] = _of_text(text, shape.sources[name]._replace(label=label))
    layout = layout._replace(formats={name: written[name][1] for name in layout.names}, shapes=(), unsplit_names=())
    return replace(table, columns={name: written[name][0] for name in layout.formats}, layout=layout)
