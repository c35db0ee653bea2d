"""Numbers within fixed text: 120/80, 3x4 cm, 38w4d, or a weight that is in kg for some and in lb for others."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal

import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.record import Record
from cohortsynth.data.cells.spell import as_text
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.shapes.shape import BaseShape, Cells, concatenate, where

_NUMBER = r"^-[0-9]+(?:[.,][0-9]+)?|[0-9]+(?:[.,][0-9]+)?"
_UNIT = r"""[^\W\d_]{0,12}[%°'"./]?"""
_QUANTITY = re.compile(rf"[<>≤≥~=$€£]{{0,2}}#(?:(?:{_UNIT})[/x\u00d7*^:+;,(\u2013-]?#){{0,3}}(?:{_UNIT}){{0,3}}\)?")
_LONGEST_KEY = 30
_MOST_FORMS = 8
_FEWEST_CELLS = 7  # distinct, in a form whose numbers are modelled
_LEAST_COVERED = 0.5  # of the patients. The others' cells are levels of the shape.
_MOST_DIGITS = 3  # of each of several numbers; longer ones are ids or codes


class Form(Record):
    """`text` has # for each number. `parts` names their columns."""

    text: str
    parts: tuple[str, ...]


def _outline(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all("#", "\ufffd", literal=True).str.replace_all(_NUMBER, "#")


def _key(outlines: pl.Series) -> pl.Series:
    return outlines.str.to_lowercase().str.replace_all(r"\s", "")


class Pattern(BaseShape):
    """Each form has numbers of its own. A cell in no form, such as 'not done', is a level of the shape."""

    kind: Literal["pattern"] = "pattern"
    forms: tuple[Form, ...]
    shape_part: str | None  # if not all cells have one form

    @property
    def parts(self) -> list[str]:
        return [*filter(None, [self.shape_part]), *(part for form in self.forms for part in form.parts)]

    def split(self, cells: Cells) -> Cells:
        text = cells[self.name]
        keys = _key(_outline(text))
        numbers = text.str.extract_all(_NUMBER)
        shapes = text
        parts = {}
        for form, key in zip(self.forms, _key(pl.Series([form.text for form in self.forms])), strict=True):
            fits = (keys == key).fill_null(False)
            shapes = shapes.set(fits, form.text)
            for index, part in enumerate(form.parts):
                parts[part] = where(fits, numbers.list.get(index, null_on_oob=True))
        if self.shape_part:
            return {self.shape_part: shapes} | parts
        first = self.forms[0].parts[0]
        return parts | {first: parts[first].fill_null(text)}

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        if self.shape_part:
            shapes = columns[self.shape_part].levels()
        else:
            marks = columns[self.forms[0].parts[0]].marks
            shapes = (nulls(len(rows)) if marks is None else marks).fill_null(self.forms[0].text)
        text = shapes
        for form in self.forms:
            first, *after = form.text.split("#")
            numbers = [as_text(columns[part], formats[part]) for part in form.parts]
            pieces = [piece for pair in zip(numbers, after, strict=True) for piece in pair]
            text = concatenate(first, *pieces).zip_with((shapes == form.text).fill_null(False), text)
        return {self.name: text}


def _holds_quantities(key: str, cells: list[str]) -> bool:
    if len(key) > _LONGEST_KEY or not _QUANTITY.fullmatch(key) or len(cells) < _FEWEST_CELLS:
        return False
    numbers = [re.findall(_NUMBER, cell) for cell in cells]
    if key.count("#") == 1:
        return True
    if sum(len(re.split("[.,]", number)[0]) > _MOST_DIGITS for cell in numbers for number in cell) > len(cells) / 5:
        return False
    is_range = all(float(cell[0].replace(",", ".")) <= float(cell[1].replace(",", ".")) for cell in numbers)
    return not key.startswith("#-#") or (is_range and key.count("#") == 2)


def _name_parts(name: str, text: str, is_only_form: bool) -> tuple[str, ...]:
    if text.count("#") == 1:
        return (name if is_only_form else f"{name} ({text.replace('#', '').strip() or 'number'})",)
    form = "" if is_only_form else f" of {text}"
    return tuple(f"{name} ({place}{form})" for place in range(1, text.count("#") + 1))


def find_pattern(name: str, column_format: ColumnFormat, counts: Mapping[str, int], least: int) -> Pattern | None:
    """`counts` are of the distinct cells. A form's numbers need twice as many patients as a level does."""
    outlines = _outline(pl.Series(list(counts), dtype=pl.String))
    cells: dict[str, list[str]] = defaultdict(list)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, outline, key in zip(counts, outlines, _key(outlines), strict=True):
        cells[key].append(cell)
        spellings[key][outline] += counts[cell]
    keys = sorted(cells, key=lambda key: -spellings[key].total())[:_MOST_FORMS]
    keys = [key for key in keys if spellings[key].total() >= 2 * least and _holds_quantities(key, cells[key])]
    keys = [key for key in keys if max(spellings[key].values()) >= least]
    covered = sum(spellings[key].total() for key in keys)
    if covered < _LEAST_COVERED * sum(counts.values()) or keys in ([], ["#"]):
        return None
    texts = [spellings[key].most_common(1)[0][0] for key in keys]
    forms = tuple(Form(text=text, parts=_name_parts(name, text, len(texts) == 1)) for text in texts)
    is_uniform = len(forms) == 1 and (len(forms[0].parts) == 1 or sum(counts.values()) - covered < least)
    return Pattern(sources={name: column_format}, forms=forms, shape_part=None if is_uniform else f"{name} (shape)")
