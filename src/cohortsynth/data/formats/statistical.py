"""Stata, SPSS and SAS files, with their labels, display formats and declared missing values."""

import os
import re
import warnings
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.spec import FileSpec
from cohortsynth.core.wording import format_count, option
from cohortsynth.data import limits
from cohortsynth.data.cells.spell import as_stored, as_text, without_missing_codes
from cohortsynth.data.column import Column, day_number, number_text
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.frames import FILE_LABEL, typed_column
from cohortsynth.data.layout import FileFormat, Layout
from cohortsynth.data.source import Source, SourceBlocks
from cohortsynth.data.table import Table

KINDS: dict[str, FileFormat] = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".sas7bdat": "xpt",
    ".xpt": "xpt",
}
_PROGRAM = {"dta": "Stata", "sav": "SPSS", "xpt": "SAS"}
_ORIGIN = {"dta": date(1960, 1, 1), "sav": date(1582, 10, 14), "xpt": date(1960, 1, 1)}
_DATE_FORMAT = {"dta": "%td", "sav": "DATE11", "xpt": "DATE9."}
# The display formats that make a number a date, with how many of its units go to a day.
_PER_DAY = {
    "dta": {r"%-?t?d": 1, r"%-?t[cC]": 86_400_000},
    "sav": {r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": 86_400},
    "xpt": {
        r"DATETIME|DATEAMPM|(E|B|IS)8601D[TN]|NLDATM|DTDATE": 86_400,
        r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|(E|B|IS)8601DA|W(ORD|EEK)DAT|MONYY|YYMON|JULIAN|NLDATE|EURDFD[DE]": 1,
    },
}
_STORAGE = {"int8": pl.Int8, "int16": pl.Int16, "int32": pl.Int32, "float": pl.Float32, "string": pl.String}
_RESERVED = re.compile("all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|byte|double|float|if|in|int|long|strl|using")
_TIMESTAMP = {
    "dta": (rb"[ 0-9]{2} \w{3} [0-9]{4} [0-9:]{5}(?=</timestamp>)", b"01 Jan 2000 00:00"),
    "sav": (rb"[ 0-9]{2} \w{3} [0-9]{4}:[0-9:]{5}", b"01 Jan 0000:00:00"),
    "xpt": (rb"[0-9]{2}\w{3}[0-9]{2}:[0-9:]{8}", b"01JAN00:00:00:00"),
}


def _per_day(kind: FileFormat, display_format: str | None) -> int | None:
    return next((n for pattern, n in _PER_DAY[kind].items() if re.match(pattern, display_format or "")), None)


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
    if per_day := _per_day(kind, column_format.display_format):
        days = column.numbers() / per_day
        if np.nansum(days % 1):
            notes.append(
                Note("time_of_day_dropped", f"{name!r}: times of day are dropped, and come back as midnight.", name)
            )
        days = np.floor(days) + day_number(_ORIGIN[kind])
        days[(days < day_number(date.min)) | (days > day_number(date.max))] = np.nan
        column_format = column_format._replace(holds="date", storage="Date")
        column = Column.of_numbers(days, column_format, column.marks)
    return column, column_format


def read(path: Path, spec: FileSpec) -> SourceBlocks:
    import pyreadstat

    suffix = path.suffix.lower()
    kind = KINDS[suffix]
    reader = getattr(pyreadstat, {".zsav": "read_sav", ".xpt": "read_xport"}.get(suffix, f"read_{suffix[1:]}"))
    options: dict[str, Any] = {"output_format": "dict", "disable_datetime_conversion": True}
    options |= {"encoding": spec.encoding} | ({} if suffix == ".xpt" else {"user_missing": True})
    limits.check_size(path.stat().st_size)
    try:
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
            f"{path} is not a readable {_PROGRAM[kind]} file. If its text is in an older encoding, give "
            f"{option('encoding')}; otherwise save it again.",
        ) from None
    notes: list[Note] = []
    done = [_column(name, cells[name], meta, kind, notes) for name in meta.column_names]
    with path.open("rb") as file:
        start = file.read(40)
    old = b"LIBRARY" in start if kind == "xpt" else kind == "dta" and not re.search(b"<release>1(18|19|2)", start)
    layout = Layout(format=kind, old_version=old)
    columns = [column for column, _ in done]
    formats = [column_format for _, column_format in done]
    return SourceBlocks.holding(Source(columns, formats, layout, notes=notes))


def _legal_names(names: list[str], kind: FileFormat) -> list[str]:
    illegal, longest = {"dta": (r"\W", 32), "sav": (r"[^\w.]|\.$", 60), "xpt": (r"[^A-Za-z0-9_]", 32)}[kind]
    legal: dict[str, str] = {}
    for name in names:
        base = re.sub(illegal, "_", name)
        base = f"v{base}" if not base[0].isalpha() or _RESERVED.fullmatch(base.lower()) else base
        base = name = base.encode()[:longest].decode(errors="ignore")
        endings = count(2)
        while name.lower() in legal:
            name = f"{base[: longest - 5]}_{next(endings)}"
        legal[name.lower()] = name
    return list(legal.values())


def _native(code: str, numeric: bool) -> Any:
    if not numeric or code.startswith("."):
        return code[1:] if numeric else code
    return int(number) if (number := float(code)).is_integer() else number


def _series(
    column: Column, column_format: ColumnFormat, kind: FileFormat, same_format: bool
) -> tuple[pl.Series, str | None]:
    """The cells as the writer takes them, and their display format."""
    shown = column_format.display_format if same_format else None
    keeps_codes = same_format and kind != "xpt" and all(map(column_format.declares_missing, column_format.marks))
    if not keeps_codes:
        column = without_missing_codes(column, column_format)
    if column_format.storage == "Boolean":
        return as_stored(column, column_format).cast(pl.Int32), None
    if (
        column_format.holds == "text"
        or (same_format and column_format.storage == "String")
        or (column.marks is not None and not keeps_codes)
    ):
        return as_text(column, column_format), None
    values = pl.Series(column.numbers(), nan_to_null=True)
    if column_format.holds == "date" and same_format and column_format.storage != "Date":
        values = as_text(Column(column.values), column_format).cast(pl.Float64)
    elif column_format.holds == "date":
        shown = shown or _DATE_FORMAT[kind]
        values = (values - day_number(_ORIGIN[kind])) * (_per_day(kind, shown) or 1)
    if "Int" in column_format.storage and (values.abs() < 2e9).all():
        values = values.round().cast(pl.Int32)
    if column.marks is not None:
        cells = [
            value if mark is None else _native(mark, True) for value, mark in zip(values, column.marks, strict=True)
        ]
        lettered = any(isinstance(cell, str) for cell in cells)
        values = pl.Series(cells, dtype=pl.Object if lettered else pl.Float64, strict=False)
    return values, shown


def _declarations(
    kind: FileFormat, same_format: bool, formats: dict[str, ColumnFormat], frame: pl.DataFrame
) -> dict[str, Any]:
    """The value labels and declared missing values that this format can hold."""
    labels = {}
    missing = {}
    for name, column_format in formats.items():
        numeric = frame.schema[name] != pl.String
        pairs = {_native(code, numeric): text for code, text in column_format.value_labels.items()}
        if kind == "dta":
            pairs = {
                c: text for c, text in pairs.items() if numeric and (type(c) is int or (same_format and type(c) is str))
            }
        else:
            pairs = {code: text for code, text in pairs.items() if isinstance(code, str) != numeric}
        codes = [_native(code, numeric) for code in column_format.missing_codes if same_format]
        if kind == "dta":
            codes = [code for code in codes if numeric and isinstance(code, str)]
        elif same_format and column_format.missing_range:
            codes = [dict(zip(("lo", "hi"), column_format.missing_range, strict=True)), *codes[:1]]
        labels[name] = pairs
        missing[name] = codes if kind == "dta" else codes[:3]
    declared: dict[str, dict[str, Any]] = {
        "variable_value_labels": labels,
        "missing_user_values" if kind == "dta" else "missing_ranges": missing,
    }
    return {key: {name: value for name, value in given.items() if value} for key, given in declared.items()}


def _require_complete(path: Path, kind: FileFormat, rows: int) -> None:
    """The library overlooks a failure of its last write. So see that there is still room, and read the last row."""
    import pyreadstat

    size = path.stat().st_size
    with path.open("ab") as file:
        file.write(bytes(2**13))
    os.truncate(path, size)
    read = getattr(pyreadstat, f"read_{'xport' if kind == 'xpt' else kind}")
    last, _ = read(path, row_offset=rows - 1, encoding="latin1", output_format="dict", disable_datetime_conversion=True)
    if kind != "xpt" and len(next(iter(last.values()))) != 1:  # a transport file's last rows may be blank
        raise pyreadstat.ReadstatError("cut short")


def write(table: Table, path: Path, extension: str) -> list[str]:
    import pyreadstat

    kind = KINDS[extension]
    layout = table.layout
    same_format = layout.format == kind
    names = list(table.columns) if same_format else _legal_names(list(table.columns), kind)
    formats = dict(zip(names, layout.formats.values(), strict=True))
    done = {
        name: _series(column, formats[name], kind, same_format)
        for name, column in zip(names, table.columns.values(), strict=True)
    }
    frame = pl.DataFrame({name: series for name, (series, _) in done.items()})
    options: dict[str, Any] = {
        "file_label": FILE_LABEL,
        "column_labels": [column_format.label for column_format in formats.values()],
        "variable_format": {name: shown for name, (_, shown) in done.items() if shown},
    }
    old = same_format and layout.old_version
    if kind == "xpt":
        options |= {
            "table_name": "SYNTH",
            "file_format_version": 5 if old else 8,
        }
    else:
        options |= _declarations(kind, same_format, formats, frame)
    if kind == "dta":
        texts = [
            *names,
            str(options),
            *(t for s in frame.select(pl.col(pl.String)) for t in s.drop_nulls().unique()),
        ]
        options["version"] = 13 if old and all(text.isascii() for text in texts) else 14
    if kind == "sav":
        measures = {
            name: s.measure for name, s in formats.items() if same_format and s.measure not in (None, "unknown")
        }
        options |= {"variable_measure": measures, "compress": extension == ".zsav"}
    try:
        getattr(pyreadstat, f"write_{'xport' if kind == 'xpt' else kind}")(frame, path, **options)
        _require_complete(path, kind, len(frame))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
        raise InputError(
            "write_failed",
            f"The table could not be written as a {_PROGRAM[kind]} file: the disk is full, or the format "
            "cannot hold one of its names or texts. Try .csv or .parquet.",
        ) from None
    with path.open("r+b") as file:  # the same seed must give the same bytes tomorrow
        start = re.sub(*_TIMESTAMP[kind], file.read(560 if kind == "xpt" else 260))
        file.seek(0)
        file.write(start)
    renamed = sum(a != b for a, b in zip(names, table.columns, strict=True))
    return [f"Renamed {format_count(renamed, 'column')} to suit {_PROGRAM[kind]}."] if renamed else []
