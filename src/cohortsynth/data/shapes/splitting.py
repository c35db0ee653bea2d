"""From a file's columns to their parts."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import polars as pl

from cohortsynth.core.spec import ColumnSpec, Spec
from cohortsynth.data.cells.categories import tidied
from cohortsynth.data.cells.readings import spelled_like_missing, without
from cohortsynth.data.cells.spell import unguard_formulas
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.layout import Layout, Shape

_Item = TypeVar("_Item")


def clean_cells(raw: Column, spec: ColumnSpec) -> pl.Series:
    cells = without(unguard_formulas(tidied(raw.levels())), spec.missing)
    return cells if spec.missing is not None else cells.set(spelled_like_missing(cells), None)


def _in_place(whole: Mapping[str, _Item], shapes: Sequence[Shape], parts: Mapping[str, _Item]) -> dict[str, _Item]:
    """With each shape's parts where its first column was."""
    replacing = {name: shape.parts if name == shape.name else [] for shape in shapes for name in shape.sources}
    kept = {name: item for name, item in whole.items() if name not in replacing} | dict(parts)
    return {part: kept[part] for name in whole for part in replacing.get(name, [name])}


def split_columns(raw: Mapping[str, Column], shapes: Sequence[Shape], spec: Spec) -> dict[str, Column]:
    parts: dict[str, Column] = {}
    for shape in shapes:
        cells = {name: clean_cells(raw[name], spec.columns.get(name, ColumnSpec())) for name in shape.sources}
        parts |= {part: Column(text) for part, text in shape.split(cells).items()}
    return _in_place(raw, shapes, parts)


def split_layout(layout: Layout, shapes: Sequence[Shape]) -> Layout:
    if not shapes:
        return layout
    parts: dict[str, ColumnFormat] = {}
    for shape in shapes:
        parts |= {part: ColumnFormat(header=part) for part in shape.parts}
        parts[shape.parts[0]] = parts[shape.parts[0]]._replace(label=layout.formats[shape.name].label)
    formats = _in_place(layout.formats, shapes, parts)
    return layout._replace(formats=formats, shapes=tuple(shapes), unsplit_names=tuple(layout.formats))
