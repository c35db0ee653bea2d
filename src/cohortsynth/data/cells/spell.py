"""From columns back to cells: as text in the input's own spelling, or in its own storage types."""

from collections.abc import Iterable, Sequence
from typing import Literal, cast

import polars as pl

from cohortsynth.data.cells.clock import SECONDS_A_DAY, read_minutes
from cohortsynth.data.cells.dates import ISO, spell_dates
from cohortsynth.data.cells.numbers import spell_numbers
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat

MOMENT = "%Y-%m-%d %H:%M:%S"
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_HARMLESS = r"^\s*([+\-]+|[+\-]?[0-9.,' ]+([eE][+\-]?[0-9]+)?\s?%?)\s*$"


def guard_formulas(text: pl.Series) -> pl.Series:
    """An apostrophe before each cell that a spreadsheet would run. Numbers and bare signs need none."""
    live = text.str.contains(f"^({_FORMULA})") & ~text.str.contains(_HARMLESS)
    return ("'" + text).zip_with(live.fill_null(False), text)


def spreadsheet_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    """With formulas guarded, and with the byte order mark that Excel needs."""
    cells = [[text or None for text in row] for row in rows]
    frame = pl.DataFrame(cells, dict.fromkeys(header, pl.String), orient="row")
    return pl.DataFrame({column.name: guard_formulas(column) for column in frame}).write_csv().encode("utf-8-sig")


def unguard_formulas(text: pl.Series) -> pl.Series:
    """Only where the guard would put the apostrophe back."""
    if not text.str.starts_with("'").any():
        return text
    bare = text.str.replace(f"^'({_FORMULA})", "$1")
    return bare.zip_with(~bare.str.contains(_HARMLESS).fill_null(False), text)


def as_text(column: Column, column_format: ColumnFormat) -> pl.Series:
    """Missing cells stay null."""
    if column_format.holds == "text":
        return column.values.replace(column_format.spellings) if column_format.spellings else column.values
    text = (spell_dates if column_format.holds == "date" else spell_numbers)(column.values, column_format)
    return text if column.marks is None else text.fill_null(column.marks)


def without_missing_codes(column: Column, column_format: ColumnFormat) -> Column:
    """For formats that cannot declare a code missing, where a 999 would pass for a measurement."""

    def cleared(text: pl.Series) -> pl.Series:
        codes = [level for level in text.drop_nulls().unique() if column_format.declares_missing(level)]
        return text.set(text.is_in(codes).fill_null(False), None)

    if column_format.holds == "text":
        return Column(cleared(column.values)) if column_format.missing_codes else column
    kept = any(not column_format.declares_missing(mark) for mark in column_format.marks)
    return Column(column.values, cleared(column.marks) if kept and column.marks is not None else None)


def read_moments(text: pl.Series) -> pl.Series:
    """Of timestamps as they are spelled for a format that has a type for them. Any other text gives null."""
    moments = text.str.to_datetime(MOMENT, time_unit="us", strict=False)
    return moments.fill_null(text.str.to_datetime(ISO, time_unit="us", strict=False))


def _as_temporal(series: pl.Series, column_format: ColumnFormat) -> pl.Series:
    storage = column_format.storage
    unit = cast(Literal["ms", "us", "ns"], storage[-3:-1])
    if storage.startswith("Datetime"):
        moments = (read_moments(series) if series.dtype == pl.String else series).cast(pl.Datetime(unit))
        zone = None if is_offset(column_format.time_zone) else column_format.time_zone
        return moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    seconds = (read_minutes(series) * 60 if series.dtype == pl.String else series * SECONDS_A_DAY).round()
    lengths = (seconds * 1000).cast(pl.Int64).cast(pl.Duration("ms"))
    if storage == "Time":
        return (lengths.dt.total_nanoseconds() % (SECONDS_A_DAY * 10**9)).cast(pl.Time)
    return lengths.cast(pl.Duration(unit))


def is_offset(time_zone: str | None) -> bool:
    """Such as +05:30, which polars cannot hold. Its times stay local."""
    return (time_zone or "").startswith(("+", "-"))


def as_stored(column: Column, column_format: ColumnFormat) -> pl.Series:
    """In the input's storage type. A column with marks, such as '<0.5', is text."""
    column_format = column_format if column_format.native else column_format._replace(spellings={})
    stored_as_text = column_format.storage in ("String", "Categorical", "Enum")
    digits = column_format.holds == "date" and not column_format.storage.startswith("Date")
    series = as_text(column, column_format) if stored_as_text or digits or column.marks is not None else column.values
    if column.marks is not None or column_format.storage == "String":
        return series
    if column_format.storage == "Boolean":
        return series.str.to_lowercase() == "true"
    if column_format.storage == "Enum":
        return series.cast(
            pl.Enum(list(dict.fromkeys([*column_format.categories, *series.drop_nulls().unique().sort()])))
        )
    if column_format.storage.startswith(("Datetime", "Time", "Duration")):
        return _as_temporal(series, column_format)
    if column_format.decimal_digits:
        digits_in_all, scale = column_format.decimal_digits
        stored = series.round(scale).cast(pl.Decimal(digits_in_all, scale), strict=False)
        return stored if stored.null_count() == series.null_count() else series.cast(pl.Decimal(None, scale))
    if "Int" in column_format.storage and series.dtype == pl.Float64:
        series = series.round()
    stored = series.cast(getattr(pl, column_format.storage), strict=False)
    return stored if stored.null_count() == series.null_count() else series.cast(pl.Int64)
