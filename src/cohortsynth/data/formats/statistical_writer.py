"""Writing Stata, SPSS and SAS transport files, with labels, display formats and declared missing values."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.wording import format_count
from cohortsynth.data.cells.clock import SECONDS_A_DAY
from cohortsynth.data.cells.spell import as_stored, as_text, read_moments, without_missing_codes
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.date_counts import DATE_FORMAT, MOMENT_FORMAT, Unit, find_unit, from_days
from cohortsynth.data.formats.frames import FILE_LABEL
from cohortsynth.data.formats.statistical import KINDS, PROGRAM
from cohortsynth.data.formats.transport import Transport
from cohortsynth.data.layout import FileFormat
from cohortsynth.data.table import Table

_RESERVED = re.compile(
    "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|byte|double|float|if|in|int|long|str[0-9]+|strl|using"
)
_VERSION_5 = {"name": 8, "label": 40, "text": 200}  # the most bytes of each
_TIMESTAMP = {
    "dta": (rb"[ 0-9]{2} \w{3} [0-9]{4} [0-9:]{5}(?=</timestamp>)", b"01 Jan 2000 00:00"),
    "sav": (rb"[ 0-9]{2} \w{3} [0-9]{4}:[0-9:]{5}", b"01 Jan 0000:00:00"),
    "xpt": (rb"[0-9]{2}\w{3}[0-9]{2}:[0-9:]{8}", b"01JAN00:00:00:00"),
}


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
    if column_format.holds == "text" and column_format.storage.startswith("Datetime"):
        days = read_moments(column.values).dt.epoch("s") / SECONDS_A_DAY
        marks = column.values.set(days.is_not_null(), None)
        column = Column(days, marks if marks.count() else None)
        column_format = column_format._replace(holds="date", storage="Date")
        shown = shown or MOMENT_FORMAT[kind]
    keeps_codes = same_format and all(map(column_format.declares_missing, column_format.marks))
    if not keeps_codes:
        column = without_missing_codes(column, column_format)
    if column_format.storage == "Boolean":
        return as_stored(column, column_format).cast(pl.Int32), None
    if (
        column_format.holds == "text"
        or (same_format and column_format.storage == "String")
        or (column.marks is not None and not keeps_codes)
    ):
        was_text = column_format.storage == "String" and kind != "sav"  # SPSS's format is the width, which may change
        return as_text(column, column_format), shown if was_text else None
    values = pl.Series(column.numbers(), nan_to_null=True)
    if column_format.holds == "date" and same_format and column_format.storage != "Date":
        values = as_text(Column(column.values), column_format).cast(pl.Float64)
    elif column_format.holds == "date":
        shown = shown or DATE_FORMAT[kind]
        values = pl.Series(from_days(column.numbers(), kind, find_unit(kind, shown) or Unit(1)), nan_to_null=True)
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


def _fits_version_5(frame: pl.DataFrame, labels: list[str | None]) -> bool:
    texts = [text for cells in frame.select(pl.col(pl.String)) for text in cells.drop_nulls().unique()]
    lengths = {"name": frame.columns, "label": [*filter(None, labels)], "text": texts}
    return all(len(text.encode()) <= most for what, most in _VERSION_5.items() for text in lengths[what])


def _take_letters(frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, list[str | None]]]:
    """The frame with plain missing values, and the special ones by column."""
    letters = {}
    for index, cells in enumerate(frame.get_columns()):
        if cells.dtype == pl.Object:
            letters[index] = [cell if isinstance(cell, str) else None for cell in cells]
            numbers = [None if isinstance(cell, str) else cell for cell in cells]
            frame = frame.with_columns(pl.Series(cells.name, numbers, dtype=pl.Float64, strict=False))
    return frame, letters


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
    renamed = sum(a != b for a, b in zip(names, table.columns, strict=True))
    changes = [f"Renamed {format_count(renamed, 'column')} to suit {PROGRAM[kind]}."] if renamed else []
    if kind == "xpt":
        frame, letters = _take_letters(frame)
        was_version_8 = same_format and not layout.old_version
        is_version_5 = not was_version_8 and _fits_version_5(frame, options["column_labels"])
        options |= {"table_name": "SYNTH", "file_format_version": 5 if is_version_5 else 8}
        if not is_version_5 and not was_version_8:
            changes.append(
                "A name, a label or a text is too long for SAS transport version 5, so the file is of version 8. SAS "
                "reads that with %XPT2LOC and not with the XPORT engine, and pandas does not read it."
            )
    else:
        options |= _declarations(kind, same_format, formats, frame)
    if kind == "dta":
        texts = [
            *names,
            str(options),
            *(t for s in frame.select(pl.col(pl.String)) for t in s.drop_nulls().unique()),
        ]
        options["version"] = 13 if same_format and layout.old_version and all(map(str.isascii, texts)) else 14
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
            f"The table could not be written as a {PROGRAM[kind]} file: the disk is full, or the format "
            "cannot hold one of its names or texts. Try .csv or .parquet.",
        ) from None
    if kind == "xpt":
        transport = Transport(path.read_bytes())
        transport.set_special_missing(letters)
        transport.recode(layout.encoding if same_format else "utf-8")
        path.write_bytes(transport.content)
    with path.open("r+b") as file:  # the same seed must give the same bytes tomorrow
        start = re.sub(*_TIMESTAMP[kind], file.read(560 if kind == "xpt" else 260))
        file.seek(0)
        file.write(start)
    return changes
