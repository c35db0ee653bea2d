"""Columns that name a patient rather than describe one, and the fresh ids that replace theirs."""

from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from cohortsynth.core.record import Record
from cohortsynth.data.cells import names, people
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.patient_ids import many_repeat

_EMAIL = r"[^\s@]+@[^\s@]+\.[A-Za-z]{2,}"
_LINK_OR_PHONE = r"https?://|^\+[0-9][0-9 ()\-]{7,}$|^\(?[0-9]{2,4}\)?([ \-][0-9]{2,4}){2,4}$"
_NATIONAL_NUMBER = r"^([0-9]{6}|[0-9]{8})[ \-+A]?[0-9]{3,4}[0-9A-Z]$|^[A-Z]{2} ?([0-9]{2} ?){3}[A-D]$"
_PERSON = r"^\p{Lu}[\p{L}'\u2019.\-]*(,? \p{L}[\p{L}'\u2019.\-]*){0,4}$"
_FULL_NAME = r"^\p{Lu}[\p{L}'\u2019.\-]*(,? \p{Lu}[\p{L}'\u2019.\-]*){1,2}$"
_ADDRESS = r"^[0-9]+\p{L}?,? \p{Lu}\p{L}+ \p{L}+|^\p{Lu}[\p{L}. ]{4,} [0-9]+ ?\p{L}?(,|$)"
_POSTCODE = (
    r"(?i)^([A-Z]{1,2}[0-9][0-9A-Z]? ?[0-9][ABD-HJLNP-UW-Z]{2}"  # British
    r"|[A-Z][0-9][A-Z] ?[0-9][A-Z][0-9]"  # Canadian
    r"|[1-9][0-9]{2}[1-9] ?[A-Z]{2}"  # Dutch, but for those that could be a dose
    r"|[0-9]{2}-[0-9]{3}|[0-9]{5}-[0-9]{3,4}|[0-9]{4}-[0-9]{3}|[0-9]{3}-[0-9]{4}|[0-9]{3} [0-9]{2})$"
)
_MOST_VALUES_OF_A_FLAG = 3
_MOST_ANSWERS = 15
_SHARED = 5  # patients with one answer
_NAMES_JUDGED = 500
_KNOWN_NAMES = 0.3  # of the distinct cells, since no list of names is complete
_FEWEST_KNOWN_NAMES = 3

_Detection = tuple[Literal["id", "omit"], str]


def detect_identifier(name: str, column: Column, column_format: ColumnFormat, share: float = 1) -> _Detection | None:
    """The type that keeps this column out of the model, and why; or None. The cells are this share of all."""
    cells = column.levels().drop_nulls()
    if column_format.value_labels:  # Stata's encode turns names into labelled numbers
        cells = cells.replace(column_format.value_labels)
    distinct = cells.unique()
    is_text = column_format.holds == "text" or bool(column_format.value_labels)
    if len(distinct) > _MOST_VALUES_OF_A_FLAG and _is_named_as_id(name, distinct, column_format):
        return "id", "named like a patient's id"
    # Under such a name, two or three values are a flag ('phone_interview'), small numbers a count ('address_moves').
    flag = len(distinct) <= _MOST_VALUES_OF_A_FLAG and (distinct.str.len_chars() <= 7).all()
    flag = flag and not any(map(people.is_a_known_name, distinct))
    count = not is_text and column_format.holds == "number" and (column.values < 1000).all() and not _is_fine(distinct)
    if names.suggests_personal_detail(name) and not (flag or count or _belie_name(name, cells, column_format)):
        if names.suggests_national_number(name) and _MOST_VALUES_OF_A_FLAG < len(distinct) < len(cells):
            return "id", "national numbers that repeat"
        return "omit", "named like a personal detail"
    if column_format.holds == "date" or not len(cells):
        return None
    if _are_postcodes(name, distinct):
        return "omit", "postcodes"
    if is_text and _are_names(name, distinct):
        return "omit", "names"
    variety = len(distinct) / len(cells)
    if names.suggests_some_id(name) and len(distinct) > 10 and variety > 0.3:
        return "id", "named like an id, with few repeats"
    if column_format.holds == "number" and not column_format.value_labels:
        return _numeric_identifier(name, column.values.drop_nulls(), distinct, variety, share)
    return _text_identifier(name, distinct, variety)


def _share(distinct: pl.Series, pattern: str) -> float:
    return float(distinct.str.contains(pattern).sum()) / len(distinct)


def _is_named_as_id(name: str, distinct: pl.Series, column_format: ColumnFormat) -> bool:
    """'Subject' over codes or numbers is an id; over words it may be a name or a topic."""
    if names.suggests_patient_id(name):
        return True
    return names.suggests_patient(name) and column_format.holds != "date" and _share(distinct, "[0-9]") >= 0.9


def _belie_name(name: str, cells: pl.Series, column_format: ColumnFormat) -> bool:
    """Under a name that is only a hint, whether the cells are dates, or a few answers that many patients share."""
    if names.is_only_a_personal_detail(name):
        return False
    if column_format.holds == "date":
        return True
    distinct = cells.unique(maintain_order=True)
    counts = cells.unique_counts()
    if not 0 < len(distinct) <= _MOST_ANSWERS or counts.filter(counts >= _SHARED).sum() < 0.9 * len(cells):
        return False
    has_number = distinct.str.contains(f"[0-9]{{3}}|{_ADDRESS}|{_POSTCODE}|{_EMAIL}").any()
    are_names = names.suggests_name(name) and _share(distinct, _PERSON) >= 0.5
    return not has_number and not are_names and not any(map(people.is_a_known_name, distinct))


def _is_fine(distinct: pl.Series) -> bool:
    """As coordinates are."""
    return len(distinct) > 0 and _share(distinct, r"\.[0-9]{3}") >= 0.5


def _are_postcodes(name: str, distinct: pl.Series) -> bool:
    if len(distinct) <= _MOST_VALUES_OF_A_FLAG:
        return False
    if names.may_be_postcode(name) and _share(distinct, "^[0-9]{4,8}$") >= 0.9:
        return True
    return _share(distinct, _POSTCODE) >= 0.8


def _are_names(name: str, distinct: pl.Series) -> bool:
    """Of people whom many patients share, such as their surgeons; or surnames that many patients have."""
    cells = distinct.sort().gather_every(1 + len(distinct) // _NAMES_JUDGED).to_list()
    if names.suggests_person(name) and sum(map(people.could_be_a_name, cells)) >= len(cells) / 2:
        return True
    if names.suggests_thing(name) or names.suggests_code(name):
        return False
    known = sum(map(people.is_a_known_name, cells))
    return known >= max(_KNOWN_NAMES * len(cells), min(_FEWEST_KNOWN_NAMES, len(cells)))


def _numeric_identifier(
    name: str, values: pl.Series, distinct: pl.Series, variety: float, share: float
) -> _Detection | None:
    if len(distinct) < 15 or variety < 0.5 or _share(distinct, "^[0-9]+$") < 0.99 or names.suggests_code(name):
        return None
    numbers = values.to_numpy()
    low = numbers.min()
    high = numbers.max()
    if low >= 1e8 and high < 100 * low:
        return "omit", "long numbers, like a national or telephone number"
    few_repeat = not many_repeat(values.unique_counts().to_numpy())
    if (few_repeat and high - low + 1 <= 1.25 * len(distinct) / share) or (np.diff(numbers) > 0).all():
        return "id", "a running number"
    digits = np.unique(distinct.str.len_chars().to_numpy(), return_counts=True)
    if variety > 0.9 and digits[0][digits[1].argmax()] >= 6 and digits[1].max() >= 0.97 * len(distinct):
        return "id", "whole numbers of one length that hardly repeat"
    return None


def _text_identifier(name: str, distinct: pl.Series, variety: float) -> _Detection | None:
    if _share(distinct, _EMAIL) >= 0.1 or (len(distinct) > 3 and _share(distinct, _LINK_OR_PHONE) >= 0.5):
        return "omit", "contact details"
    if _share(distinct, _NATIONAL_NUMBER) >= 0.8 and not names.suggests_code(name):
        return ("omit", "national numbers") if variety == 1 else ("id", "national numbers that repeat")
    sentences = _share(distinct, r"\S+\s+\S+\s+\S+\s+\S")
    if names.suggests_free_text(name) and (sentences > 0 or len(distinct) > 12 or variety > 0.2):
        return "omit", "free text"
    of_things = names.suggests_code(name) or names.suggests_thing(name)
    if len(distinct) > 30 and _share(distinct, _FULL_NAME) >= 0.9 and not of_things:
        return "omit", "names"  # however often they repeat: a patient may have many rows
    if len(distinct) < 10 or variety < 0.4:
        return None
    if sentences >= 0.3:
        return "omit", "free text"
    if _share(distinct, _ADDRESS) >= 0.6:
        return "omit", "addresses"
    if _share(distinct, _PERSON) >= 0.8 and not of_things:
        return "omit", "names"
    if variety > 0.9 and not names.suggests_code(name):
        spaced = _share(distinct, r"\p{L}\s\p{L}") >= 0.5
        return ("omit", "free text") if spaced else ("id", "values that hardly repeat")
    return None


class FreshIds(Record):
    """Running ids that no real one can equal, described without any real one."""

    prefix: str = ""
    start: Annotated[int, Field(ge=-(10**15), le=10**15)] = 0

    @classmethod
    def avoiding(cls, column: Column) -> "FreshIds":
        if column.values.dtype == pl.Float64:
            largest = float(np.nanmax(np.abs(column.numbers()), initial=0))
            # Above every real id by a power of ten; or, where no double is, below them all.
            return cls(start=10 ** len(str(int(largest))) if largest < 1e15 else -(10**15))
        real = column.levels().str.to_uppercase()
        prefix = "SYN"
        while real.str.starts_with(prefix).any():
            prefix += "X"
        return cls(prefix=prefix)

    @staticmethod
    def hardest_to_avoid(column: Column) -> int:
        """The position of an id such that fresh ones which avoid it avoid all."""
        if column.values.dtype == pl.Float64:
            return column.values.abs().arg_max() or 0
        return column.levels().str.to_uppercase().str.extract("^(SYNX*)").str.len_chars().arg_max() or 0

    def adapt_format(self, column_format: ColumnFormat) -> ColumnFormat:
        """The real column's style, changed where it could not hold these ids."""
        if self.prefix:
            return column_format._replace(holds="text", storage="String", display_format=None, pandas_type=None)
        return (
            column_format._replace(storage="Int64")
            if column_format.storage[0] in "IU" or column_format.storage == "Float32"
            else column_format
        )

    def make(self, rows: int, part: slice | None = None) -> Column:
        """For a data set of so many rows, or a part of it."""
        running = pl.Series(np.arange(*(part or slice(None)).indices(rows)) + 1 + self.start)
        if self.prefix:
            return Column(self.prefix + running.cast(pl.String).str.zfill(max(6, len(str(rows)))))
        return Column(running.cast(pl.Float64))
