"""The rows that a file's domain is inferred from, and the loading of each block under that domain."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.executor import Executor, Progress
from cohortsynth.core.notes import Note
from cohortsynth.data import limits
from cohortsynth.data.cells.centuries import put_births_first
from cohortsynth.data.cells.readings import Reading, TextReading
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.dataset import RowBlocks, choose_sample_rows
from cohortsynth.data.follow_up import drop_unusable_rows
from cohortsynth.data.inference import check_cell_lengths
from cohortsynth.data.repeats import drop_rows
from cohortsynth.data.shapes.splitting import split_columns
from cohortsynth.data.source import Source, SourceBlocks, make_unique_names
from cohortsynth.data.table import Table

_MOST_STATUSES = 1000


@dataclass(frozen=True)
class SourceSample:
    """Every row of a short table, or a random sample of a long one."""

    source: Source
    is_whole: bool
    starts: list[int]  # of each block, the position of its first row; and lastly the number of rows
    statuses: Column | None = None  # the distinct cells of the status column, in all of a long file


def _detach(column: Column) -> Column:
    """A few cells of text would otherwise keep the memory of their whole block."""
    if column.values.dtype != pl.String:
        return column
    return Column(pl.Series(column.values.to_list(), dtype=pl.String), column.marks)


def _sample_block(
    share: float, status_index: int | None, job: tuple[int, Callable[[], Source]]
) -> tuple[Source, int, Column | None]:
    """The chosen rows, the number of all, and the distinct statuses."""
    block, load = job
    source = load()
    statuses = None
    if status_index is not None:
        column = source.columns[status_index]
        first = column.values.is_first_distinct().to_numpy()
        statuses = _detach(column.filter(first).slice(slice(_MOST_STATUSES)))
    chosen = source.filter(choose_sample_rows(len(source), share, block))
    return replace(chosen, columns=[_detach(column) for column in chosen.columns]), len(source), statuses


def draw_sample(file: SourceBlocks, executor: Executor, progress: Progress, status: str | None = None) -> SourceSample:
    if not file.is_long:
        source = replace(Source.joined([load() for load in file.loaders]), layout=file.layout)
        return SourceSample(source, True, [0, len(source)])
    share = limits.sample_rows(len(file.formats)) / file.rows
    sample_block = partial(_sample_block, share, file.names.index(status) if status in file.names else None)
    starts = [0]
    sources = []
    positions = []
    statuses = []
    for chosen, rows, found in executor.map(sample_block, list(enumerate(file.loaders))):
        sources.append(chosen)
        positions.append(chosen.positions() + starts[-1])
        starts.append(starts[-1] + rows)
        if found:
            statuses.append(found)
        progress("Sampling the file", len(sources), len(file.loaders))
    source = replace(Source.joined(sources), layout=file.layout, rows=np.concatenate(positions))
    return SourceSample(source, False, starts, Column.joined(statuses) if statuses else None)


def with_marks(column: Column, marked: bool) -> Column:
    """All blocks of a column have marks, or none has."""
    return Column(column.values, nulls(len(column.values))) if marked and column.marks is None else column


@dataclass(frozen=True)
class _BlockLoader:
    """Loads one block under the domain of `like`. Its notes count what was found in it."""

    load: Callable[[], Source]
    start: int
    like: Table = field(repr=False)
    readings: dict[str, Reading] = field(repr=False)
    repeated: Ints | None = field(repr=False)

    def __call__(self) -> Table:
        source = self.load()
        raw = dict(zip(make_unique_names(source.formats), source.columns, strict=True))
        check_cell_lengths(raw)
        raw = split_columns(raw, self.like.layout.shapes, self.like.spec)
        notes: list[Note] = []
        columns = {
            name: with_marks(reading.read(raw[name], notes), bool(self.like.format_of(name).marks))
            for name, reading in self.readings.items()
        }
        columns = put_births_first(columns, self.like.layout.formats)
        table = replace(self.like, columns=columns, rows=self.start + np.arange(len(source)), notes=tuple(notes))
        if self.repeated is None:
            return table
        if table.roles.event:
            table = drop_unusable_rows(table, source.lines)
        return drop_rows(self.repeated, table)


def load_blocks(
    file: SourceBlocks, sample: SourceSample, like: Table, readings: Mapping[str, Reading], repeated: Ints | None
) -> RowBlocks:
    """The `repeated` rows are left out, and so are those with unusable follow-up. With None, every row stays."""
    like = like.emptied()
    readings = {
        name: reading.unmerged() if isinstance(reading, TextReading) and name not in like.modelled() else reading
        for name, reading in readings.items()
    }
    loaders = []
    for load, (start, stop) in zip(file.loaders, pairwise(sample.starts), strict=True):
        in_block = None if repeated is None else repeated[slice(*np.searchsorted(repeated, [start, stop]))]
        loaders.append(_BlockLoader(load, start, like, readings, in_block))
    return RowBlocks(loaders, sample.starts[-1])
