"""How a table was written, so that a synthetic one can be written the same way."""

from typing import Annotated, Literal

from pydantic import Field

from cohortsynth.core.record import Record
from cohortsynth.data.column_format import ColumnFormat

FileFormat = Literal["csv", "xlsx", "parquet", "dta", "sav", "xpt", "frame"]


class Layout(Record):
    """The whole file."""

    format: FileFormat = "frame"
    extension: str = ".csv"
    separator: Annotated[str, Field(min_length=1, max_length=1)] = ","
    separator_line: bool = False  # Excel's 'sep=;'
    padding: Literal["", " "] = ""  # after each separator
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    newline: Literal["\n", "\r\n", "\r"] = "\n"
    quoted_header: bool = False
    row_names: bool = False  # R's write.table: the first column has no field in the header
    title_rows: Annotated[int, Field(ge=0, le=100_000)] = 0
    left_margin: Annotated[int, Field(ge=0, le=16_000)] = 0
    old_version: bool = False  # Stata before 14, or SAS transport version 5
    formats: dict[str, ColumnFormat] = Field(default_factory=dict)
