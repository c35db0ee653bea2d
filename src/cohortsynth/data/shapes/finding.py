"""Which of a file's columns have which shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.spec import ShapeName, Spec
from cohortsynth.core.wording import format_names
from cohortsynth.data.cells import names
from cohortsynth.data.cells.dates import DateCells, DateHints
from cohortsynth.data.cells.interpret import find_habits
from cohortsynth.data.cells.scan import ColumnScan, Habits
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.disclosure_control import Thresholds
from cohortsynth.data.identifiers import detect_identifier
from cohortsynth.data.layout import Layout, Shape
from cohortsynth.data.shapes.partial_date import find_partial_date
from cohortsynth.data.shapes.pattern import find_pattern
from cohortsynth.data.shapes.sets import find_list, find_slots, group_numbered
from cohortsynth.data.shapes.splitting import clean_cells
from cohortsynth.data.shapes.timestamp import find_timestamp

_MOST_LOST = 0.02  # of the patients, whose cells are too rare to be levels
_MOST_LEVELS = 30
_ONLY_VARIED = ("values that hardly repeat", "free text")  # verdicts that a shape explains
_MOST_VARIED = 0.98
_FEWEST_TO_REPEAT = 300


@dataclass(frozen=True)
class _Finder:
    scans: Mapping[str, ColumnScan]
    layout: Layout
    spec: Spec

    @property
    def least(self) -> int:
        return Thresholds(self.spec.model.min_count).min_shown

    @cached_property
    def habits(self) -> Habits:
        return find_habits(self.scans.values(), self.layout, self.spec)

    def _format(self, scan: ColumnScan) -> ColumnFormat:
        """Without the lists of levels, which may hold rare ones. The label goes with the first part."""
        missing = scan.missing_spelling(scan.blanks, self.habits)
        storage = "String" if scan.column_format.storage == "Enum" else scan.column_format.storage
        return scan.column_format._replace(missing=missing, storage=storage, label=None, categories=(), value_labels={})

    def _spell_whole(self, scan: ColumnScan, cells: list[str]) -> tuple[ColumnFormat, set[str]]:
        dates = DateCells(cells, DateHints())
        if not cells or len(dates.readable) < len(cells) / 2:
            return ColumnFormat(header=""), set()
        orders = dates.settle(scan.name, scan.stated_order(self.spec), self.habits.date_order, {})
        return dates.adapt_format(ColumnFormat(header=""), orders), set(dates.dates(orders))

    def _loses_cells(self, scan: ColumnScan) -> bool:
        """Whether many cells would be withheld, or be levels that nothing relates, if the column stayed whole."""
        if scan.holds == "date" or scan.clock or scan.raw.values.dtype != pl.String:
            return False
        texts = scan.distinct if scan.holds == "text" else scan.distinct.filter(~scan.numbers.is_number)
        lost = sum(count for cell in texts if (count := scan.counts[cell]) < self.least)
        return lost >= max(self.least, _MOST_LOST * sum(scan.counts.values())) or len(texts) > _MOST_LEVELS

    def _is_personal(self, name: str, cells: pl.Series, explained: tuple[str, ...] = ()) -> bool:
        verdict = detect_identifier(name, Column(cells), ColumnFormat(header=name))
        return verdict is not None and (verdict[1] not in explained or names.suggests_free_text(name))

    def _candidates(self, scan: ColumnScan, stated: ShapeName | None) -> Iterator[Shape | None]:
        dtype = scan.raw.values.dtype
        has_dates = dtype == pl.String or (dtype == pl.Float64 and scan.raw.values.head(100).is_between(1e7, 1e8).any())
        if not has_dates and not stated:
            return
        given = scan.name, self._format(scan), scan.counts, self.least
        if scan.holds == "date":
            yield find_timestamp(*given)
        if scan.iso is None:
            yield find_partial_date(*given, partial(self._spell_whole, scan))
        if not stated and (not self._loses_cells(scan) or self._is_personal(scan.name, scan.cells, _ONLY_VARIED)):
            return
        found = find_list(*given)
        if found and (stated or not self._is_personal(scan.name, pl.Series(found.members * self.least))):
            yield found
        never_repeats = len(scan.counts) >= max(_FEWEST_TO_REPEAT, _MOST_VARIED * sum(scan.counts.values()))
        has_no_unit = not scan.distinct.str.contains(r"\p{L}|[.,]").any()
        if stated or not (names.suggests_code(scan.name) or (never_repeats and has_no_unit)):
            yield find_pattern(*given)

    def of_column(self, scan: ColumnScan) -> Shape | None:
        stated = scan.spec.shape
        if stated in ("plain", "slots") or (scan.spec.type and not stated) or scan.role == "event":
            return None
        fitting = (shape for shape in self._candidates(scan, stated) if shape and stated in (None, shape.kind))
        return next((shape for shape in fitting if not scan.role or scan.name in shape.parts), None)

    def slots(self) -> Iterator[Shape]:
        free = [
            name
            for name, scan in self.scans.items()
            if scan.spec.shape == "slots" or not (scan.spec.shape or scan.spec.type or scan.role)
            if scan.holds != "date" and not scan.column_format.value_labels
        ]
        for group in group_numbered(free):
            scans = [self.scans[name] for name in group]
            if sum(scans[-1].counts.values()) == len(scans[-1].cells):  # no slot is ever empty
                continue
            cells = {scan.name: clean_cells(scan.raw, scan.spec) for scan in scans}
            found = find_slots({scan.name: self._format(scan) for scan in scans}, cells, self.least)
            if found and not self._is_personal(group[0], pl.concat(cells.values())):
                yield found


def find_shapes(scans: Mapping[str, ColumnScan], layout: Layout, spec: Spec) -> list[Shape]:
    finder = _Finder(scans, layout, spec)
    shapes = list(finder.slots())
    taken = {name for shape in shapes for name in shape.sources}
    shapes += filter(None, (finder.of_column(scan) for name, scan in scans.items() if name not in taken))
    names_taken = set(scans)
    kept = []
    for shape in shapes:
        added = [part for part in shape.parts if part not in shape.sources]
        if names_taken.isdisjoint(added) and len(set(added)) == len(added):
            names_taken.update(added)
            kept.append(shape)
    split = {name for shape in kept for name in shape.sources}
    for name, scan in scans.items():
        if scan.spec.shape not in (None, "plain") and name not in split:
            raise InputError(
                "wrong_type",
                f'The spec gives column {name!r} the shape "{scan.spec.shape}", but too few of its cells have that '
                "shape. Correct it, or take it out.",
            )
    return kept


def describe_shape(shape: Shape) -> Note:
    return Note(
        "cells_split",
        f"{format_names(shape.sources)}: read as {'' if shape.kind == 'slots' else 'a '}{shape.kind}, modelled as "
        f'{format_names(shape.parts, 4)}, and written back whole. If that is wrong, set shape = "plain" in the spec.',
        shape.name,
    )
