"""Reading Stata, SPSS and SAS files, with their labels, display formats and declared missing values."""

import codecs
import re
import warnings
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.spec import FileSpec
from cohortsynth.core.text import describe_guessed_encoding, detect_encoding
from cohortsynth.core.wording import option
from cohortsynth.data import limits
from cohortsynth.data.cells.clock import SECONDS_A_DAY
from cohortsynth.data.column import Column, day_number, number_text
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.date_counts import find_unit, to_days
from cohortsynth.data.formats.frames import moments_column, typed_column
from cohortsynth.data.formats.transport import Transport
from cohortsynth.data.layout import FileFormat, Layout
from cohortsynth.data.source import Source, SourceBlocks

KINDS: dict[str, FileFormat] = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".sas7bdat": "xpt",
    ".xpt": "xpt",
}
PROGRAM = {"dta": "Stata", "sav": "SPSS", "xpt": "SAS"}
_STORAGE = {"int8": pl.Int8, "int16": pl.Int16, "int32": pl.Int32, "float": pl.Float32, "string": pl.String}


def _code(value: Any, numeric: bool) -> str:
    """A labelled or missing value as a level. Stata's and SAS's missing letters get their dot."""
    if isinstance(value, str):
        return f".{value}" if numeric else value.strip()
    return str(number_text(pl.Series([float(value)]))[0])


def _column(name: str, cells: Any, meta: Any, kind: FileFormat, notes: list[Note]) -> tuple[Column, ColumnFormat]:
    dtype = _STORAGE.get(meta.readstat_variable_types[name], pl.Float64)
    numeric = dtype != pl.String
    cells = list(cells)
    tags = pl.Series([f".{c}" if numeric and isinstance(c, str) else None for c in cells], dtype=pl.String)
    series = pl.Series([None if numeric and isinstance(c, str) else c for c in cells], dtype=dtype, strict=False)
    column, column_format = typed_column(series, name, notes)
    spans = meta.missing_ranges.get(name, [])
    ranges = [np.clip([s["lo"], s["hi"]], -1e300, 1e300).tolist() for s in spans if s["lo"] != s["hi"]]
    codes = [_code(span["lo"], numeric) for span in spans if span["lo"] == span["hi"]]
    labels = {_code(key, numeric): text for key, text in meta.variable_value_labels.get(name, {}).items()}
    lettered = {code for code in labels if numeric and code.startswith(".")} | set(tags.drop_nulls())
    column_format = column_format._replace(
        label=meta.column_names_to_labels.get(name),
        value_labels=labels,
        missing_codes=(*codes, *sorted(lettered)),
        missing_range=tuple(ranges[0]) if ranges else None,
        display_format=meta.original_variable_types.get(name),
        measure=meta.variable_measure.get(name),
    )
    if not numeric:
        return column, column_format
    levels = column.levels()
    declared = (
        [level for level in levels.drop_nulls().unique() if column_format.declares_missing(level)] if spans else []
    )
    coded = levels.is_in(declared).fill_null(False)
    marks = tags.fill_null(levels.set(~coded, None))
    column = Column(column.values.set(coded, None), marks if marks.count() else None)
    if unit := find_unit(kind, column_format.display_format):
        days = to_days(column.numbers(), kind, unit)
        days[(days < day_number(date.min)) | (days >= day_number(date.max) + 1)] = np.nan
        seconds = pl.Series(np.round(days * SECONDS_A_DAY), nan_to_null=True).cast(pl.Int64)
        moments = (seconds * 1000).cast(pl.Datetime("ms"))
        values = moments_column(moments if unit.per_day > 1 else moments.dt.truncate("1d")).values
        column_format = column_format._replace(holds="date", storage="Date")
        column = Column(values, column.marks)
    return column, column_format


def _name_for_iconv(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig").replace("iso8859", "iso-8859")
    except LookupError:
        return encoding


def read(path: Path, spec: FileSpec) -> SourceBlocks:
    import pyreadstat

    suffix = path.suffix.lower()
    kind = KINDS[suffix]
    reader = getattr(pyreadstat, {".zsav": "read_sav", ".xpt": "read_xport"}.get(suffix, f"read_{suffix[1:]}"))
    options: dict[str, Any] = {"output_format": "dict", "disable_datetime_conversion": True}
    options |= {} if suffix == ".xpt" else {"user_missing": True}
    limits.check_size(path.stat().st_size)
    try:
        transport = Transport(path.read_bytes()) if suffix == ".xpt" else None
        # A transport file does not say its encoding.
        encoding = spec.encoding or (detect_encoding(transport.accented_text()) if transport else None)
        options["encoding"] = encoding and _name_for_iconv(encoding)
        with warnings.catch_warnings(action="ignore"):
            _, meta = reader(path, metadataonly=True, **options)
            limits.check_cells(meta.number_rows or 0, meta.number_columns)
            limits.check_size((meta.number_rows or 0) * meta.number_columns, path.stat().st_size)
            cells, meta = reader(path, **options)
    except InputError:
        raise
    except Exception:  # a damaged file fails in many ways, and some of the messages quote cells
        raise InputError(
            "unreadable_file",
            f"{path} is not a readable {PROGRAM[kind]} file. If its text is in an older encoding, give "
            f"{option('encoding')}; otherwise save it again.",
        ) from None
    notes: list[Note] = []
    if encoding == "cp1252" and not spec.encoding:
        notes.append(describe_guessed_encoding())
    for index, name in enumerate(meta.column_names):
        if transport and (letters := transport.special_missing(index)):
            cells[name] = [letters.get(row, cell) for row, cell in enumerate(cells[name])]
    done = [_column(name, cells[name], meta, kind, notes) for name in meta.column_names]
    with path.open("rb") as file:
        start = file.read(40)
    if kind == "xpt":
        written_in = _name_for_iconv(encoding or meta.file_encoding or "utf-8")
        written_in = written_in if written_in.startswith(("cp125", "iso-8859")) else "utf-8"
        layout = Layout(format=kind, old_version=b"LIBV8" not in start, encoding=written_in)
    else:
        layout = Layout(format=kind, old_version=kind == "dta" and not re.search(b"<release>1(18|19|2)", start))
    columns = [column for column, _ in done]
    formats = [column_format for _, column_format in done]
    return SourceBlocks.holding(Source(columns, formats, layout, notes=notes))
