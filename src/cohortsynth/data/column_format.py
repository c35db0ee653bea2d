"""How a column was written, so that a synthetic one can be written the same way."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from cohortsynth.core.record import Record

Storage = Literal[
    "String", "Categorical", "Enum", "Boolean", "Date", "Datetime[ms]", "Datetime[us]", "Datetime[ns]",
    "Time", "Duration[ms]", "Duration[us]", "Duration[ns]",
    "Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64",
]  # fmt: skip

_LONGEST_CODEBOOK = 20


class ColumnFormat(Record):
    """One column."""

    header: str
    holds: Literal["text", "number", "date"] = "text"
    storage: Storage = "String"
    native: bool = False  # the file stores numbers and dates as such, not as text
    missing: str = ""
    marks: tuple[str, ...] = ()  # what stands in a column of numbers or dates but is neither: '<0.5', '.a'
    codes: tuple[str, ...] = ()  # the marks that the file holds as values: '999', '9999-12-31'
    spellings: dict[str, str] = Field(default_factory=dict)  # levels that always carry padding
    quoted: bool = False

    decimal: Literal[".", ","] = "."
    decimals: Annotated[int, Field(ge=0, le=30)] | None = None  # when every cell has as many
    width: Annotated[int, Field(ge=0, le=30)] = 0  # of the whole part, padded with zeros
    thousands: str = ""
    prefix: str = ""
    suffix: str = ""
    clock: str | None = None  # such as '%H:%M', of numbers that are minutes

    date_format: str | None = None
    month_names: Annotated[tuple[str, ...], Field(min_length=12, max_length=12)] | None = None
    time_zone: str | None = None

    label: str | None = None
    value_labels: dict[str, str] = Field(default_factory=dict)
    missing_codes: tuple[str, ...] = ()  # declared in Stata, SPSS or SAS
    missing_range: tuple[float, float] | None = None
    display_format: str | None = None
    measure: str | None = None
    categories: tuple[str, ...] = ()  # of an Enum or a pandas Categorical, in order
    pandas_type: str | None = None
    decimal_digits: tuple[int, int] | None = None  # of a Decimal: in all, and after the mark

    def declares_missing(self, level: str) -> bool:
        if level in self.missing_codes or self.missing_range is None:
            return level in self.missing_codes
        try:
            return self.missing_range[0] <= float(level) <= self.missing_range[1]
        except ValueError:
            return False

    def showing_only(self, common: Collection[str], seen: Collection[str]) -> "ColumnFormat":
        """This style without a trace of the levels that were seen but are not common.

        Labels of unused codes stay only in a short codebook that lost nothing. A longer list may have been
        built from other patients' values, and a gap in a list would point at the level taken out.
        """

        def kept(levels: Collection[str]) -> list[str]:
            whole = len(levels) <= _LONGEST_CODEBOOK and all(x in common or x not in seen for x in levels)
            return [level for level in levels if level in common or (whole and bool(common))]

        labels = {code: self.value_labels[code] for code in kept(self.value_labels)}
        return self._replace(
            missing_codes=tuple(c for c in self.missing_codes if c in common or c in labels or c[:1] != "."),
            marks=tuple(mark for mark in self.marks if mark in common),
            codes=tuple(code for code in self.codes if code in common),
            spellings={level: text for level, text in self.spellings.items() if level in common},
            value_labels=labels,
            categories=tuple(kept(self.categories)),
        )
