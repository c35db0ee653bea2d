"""What a random sample of a long table cannot show, counted over every row: rare levels, ids and faults."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.core.executor import Executor
from cohortsynth.core.notes import Note, merge_notes
from cohortsynth.data.cells.scan import are_whole
from cohortsynth.data.column import nulls
from cohortsynth.data.dataset import RowBlocks
from cohortsynth.data.identifiers import FreshIds
from cohortsynth.data.repeats import Fingerprints, RepeatSearch
from cohortsynth.data.study_end import Conversion, count_past_end
from cohortsynth.data.table import Table

Counts = dict[str, Counter[str | None]]
A_VALUE = ""  # stands for any number or date beside a column's marks, since no level is empty


def outcomes(table: Table, name: str) -> pl.Series:
    """Of a category its levels. Of a number or a date: whether it has a value, which mark it has, or nothing."""
    column = table.columns[name]
    if table.type_of(name) == "category":
        return column.levels()
    marks = nulls(len(table)) if column.marks is None else column.marks
    return marks.set(column.values.is_not_null(), A_VALUE)


def count_outcomes(table: Table) -> Counts:
    counts: Counts = {}
    for name in table.modelled():
        cells = outcomes(table, name)
        counts[name] = Counter(table.control.count_levels(cells)) + Counter({None: cells.null_count()})
        if table.format_of(name).value_labels and table.type_of(name) != "category":
            counts[name].update(table.control.count_levels(_labelled(table, name)))
    return counts


def _labelled(table: Table, name: str) -> pl.Series:
    """The values of a number that carry a label, which is shown only if enough patients have the value."""
    levels = table.columns[name].levels()
    keep = levels.is_in(list(table.format_of(name).value_labels)) & table.columns[name].values.is_not_null()
    return levels.set(~keep.fill_null(False), None)


def _highest_ids(table: Table) -> Table:
    """Rows with the ids that fresh ones must go furthest to avoid."""
    keep = np.zeros(len(table), dtype=bool)
    for name, column in table.columns.items():
        if table.type_of(name) == "id" and len(table):
            keep[FreshIds.hardest_to_avoid(column)] = True
    return table.filter(keep)


@dataclass
class FullCounts:
    rows: int
    notes: list[Note]
    counts: Counts
    fractional: set[str]  # columns stored as whole numbers in which some are not
    highest_ids: Table = field(repr=False)
    fingerprints: list[Fingerprints] = field(repr=False)

    @classmethod
    def of(cls, search: RepeatSearch | None, to_end: Conversion | None, table: Table) -> "FullCounts":
        """Of one block. With a search, it holds the hashes by which repeated patients are found."""
        notes = [*table.notes, *count_past_end(table, to_end)]
        whole = [name for name in table.columns if table.format_of(name).storage == "Int64"]
        numbers = [name for name in whole if table.columns[name].values.dtype == pl.Float64]
        fingerprints = [search.fingerprints(table)] if search else []
        fractional = {name for name in numbers if not are_whole(table.columns[name].values)}
        return cls(len(table), notes, count_outcomes(table), fractional, _highest_ids(table), fingerprints)

    @classmethod
    def total(cls, blocks: Iterable["FullCounts"]) -> "FullCounts":
        blocks = iter(blocks)
        whole = next(blocks)
        for block in blocks:
            whole.rows += block.rows
            whole.notes = merge_notes([*whole.notes, *block.notes])
            whole.fractional |= block.fractional
            whole.highest_ids = _highest_ids(Table.joined([whole.highest_ids, block.highest_ids]))
            for name, counts in block.counts.items():
                whole.counts[name].update(counts)
            whole.fingerprints += block.fingerprints
        return whole


def _select_rows_showing(wanted: Counts, table: Table) -> Table:
    """The first rows with each of these outcomes, as many as are wanted."""
    keep: Bools = np.zeros(len(table), dtype=bool)
    for name, counts in wanted.items():
        views = [outcomes(table, name), *([_labelled(table, name)] if table.type_of(name) != "category" else [])]
        for index, cells in enumerate(views):
            levels = pl.Series([level for level in counts if level is not None], dtype=pl.String)
            rows = np.flatnonzero(cells.is_in(levels.implode()).fill_null(None in counts and not index).to_numpy())
            taken: Counter[str | None] = Counter()
            for row, level in zip(rows, cells[rows].to_list(), strict=True):
                taken[level] += 1
                keep[row] |= taken[level] <= counts[level]
    return table.filter(keep)


def _drop_sampled(surveyed: Ints, table: Table) -> Table:
    return table.filter(~np.isin(table.rows, surveyed))


def _find_candidates(wanted: Counts, surveyed: Ints, table: Table) -> Table:
    return _select_rows_showing(wanted, _drop_sampled(surveyed, table))


def find_coverage_rows(sample: Table, blocks: RowBlocks, full_counts: FullCounts, executor: Executor) -> Table:
    """Rows that bring every level of the whole table into the sample often enough to be modelled.

    A labelled level that is too rare for that comes too, so that its label is known to need withholding.
    """
    least = sample.thresholds.min_count
    seen = count_outcomes(sample)
    wanted = Counts()
    for name, counts in full_counts.counts.items():
        named = {*sample.format_of(name).value_labels, *sample.format_of(name).categories}
        # A number needs twice as many values as a level does patients.
        enough = {level: min(count, least * (1 + (level == A_VALUE))) for level, count in counts.items()}
        needed = Counter({level: count for level, count in enough.items() if count >= least or level in named})
        if short := needed - seen[name]:
            wanted[name] = short
    found = sample.emptied()
    if wanted:
        for rows in blocks.map(partial(_find_candidates, wanted, sample.rows), executor):
            found = _select_rows_showing(wanted, Table.joined([found, rows]))
    ids = _drop_sampled(np.concatenate([sample.rows, found.rows]), full_counts.highest_ids)
    return Table.joined([found, ids])
