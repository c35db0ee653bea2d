"""Reading a long table in blocks. Its settings are settled on a random sample, the survey, and then hold for all."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress
from cohortsynth.core.notes import CountingNote, Note, merge_notes
from cohortsynth.core.spec import Spec
from cohortsynth.data import limits
from cohortsynth.data.cells.categories import spelling_keys
from cohortsynth.data.cells.readings import Reading, TextReading
from cohortsynth.data.column_types import check_levels, least_shown
from cohortsynth.data.dataset import Dataset, RowBlocks, choose_sample_rows
from cohortsynth.data.follow_up import FollowUp, drop_unusable_rows
from cohortsynth.data.full_counts import A_VALUE, FullCounts, find_coverage_rows
from cohortsynth.data.inference import (
    check_cell_lengths,
    check_names,
    infer_domain,
    interpret_source,
    make_unique_names,
)
from cohortsynth.data.repeats import RepeatSearch, drop_rows, find_repeated_rows
from cohortsynth.data.study_end import conversion_to_end
from cohortsynth.data.table import Column, Source, Stream, Table, nulls

_MOST_STATUSES = 1000


@dataclass(frozen=True)
class Sample:
    source: Source
    starts: list[int]  # of each block, the position of its first row; and lastly the number of rows
    statuses: Column | None  # the distinct cells of the status column, in the whole file


def _sample_block(
    share: float, status_at: int | None, job: tuple[int, Callable[[], Source]]
) -> tuple[Source, int, Column | None]:
    source = job[1]()
    statuses = None
    if status_at is not None:
        column = source.columns[status_at]
        first = column.values.is_first_distinct().to_numpy()
        statuses = _detached(column.filter(first).slice(slice(_MOST_STATUSES)))
    chosen = source.filter(choose_sample_rows(len(source), share, job[0]))
    return replace(chosen, columns=[_detached(column) for column in chosen.columns]), len(source), statuses


def _detached(column: Column) -> Column:
    """A few cells of text would otherwise keep the memory of their whole block."""
    if column.values.dtype != pl.String:
        return column
    return Column(pl.Series(column.values.to_list(), dtype=pl.String), column.marks)


def sample_of(stream: Stream, executor: Executor, progress: Progress, status_at: int | None = None) -> Sample:
    share, starts = limits.sample_rows(len(stream.formats)) / stream.rows, [0]
    sources, positions, statuses = [], [], []
    for source, rows, found in executor.map(partial(_sample_block, share, status_at), list(enumerate(stream.loaders))):
        sources.append(source)
        positions.append(source.positions() + starts[-1])
        statuses += [found] if found else []
        starts.append(starts[-1] + rows)
        progress("Surveying", len(sources), len(stream.loaders))
    source = replace(Source.joined(sources), layout=stream.layout, rows=np.concatenate(positions))
    return Sample(source, starts, Column.joined(statuses) if statuses else None)


@dataclass(frozen=True)
class Block:
    """Loads one block under the settings of `like`. Its notes count what was found in it."""

    source: Callable[[], Source]
    start: int
    like: Table = field(repr=False)
    readings: dict[str, Reading] = field(repr=False)
    validate: bool = True
    surplus: Ints | None = field(default=None, repr=False)  # the rows that repeat a patient

    def __call__(self) -> Table:
        source, notes, columns = self.source(), list[Note](), {}
        raw = dict(
            zip(
                make_unique_names([column_format.header for column_format in source.formats]),
                source.columns,
                strict=True,
            )
        )
        check_cell_lengths(raw)
        for name, reading in self.readings.items():
            columns[name] = _with_marks(reading.read(raw[name], notes), bool(self.like.format_of(name).marks))
        table = replace(self.like, columns=columns, rows=self.start + np.arange(len(source)), notes=tuple(notes))
        if self.validate and table.spec.follow_up.event:
            table = drop_unusable_rows(table, source.lines)
        return table if self.surplus is None else drop_rows(self.surplus, table)


def _with_marks(column: Column, marked: bool) -> Column:
    """All blocks of a column have marks, or none has."""
    return Column(column.values, nulls(len(column.values))) if marked and column.marks is None else column


def blocks_of(
    stream: Stream, sample: Sample, like: Table, readings: dict[str, Reading], validate: bool = True
) -> list[Block]:
    like, readings = like.emptied(), dict(readings)
    for name, reading in readings.items():
        if isinstance(reading, TextReading) and like.spec.columns[name].type in ("id", "omit"):
            readings[name] = reading.unmerged()
    return [
        Block(load, start, like, readings, validate)
        for load, start in zip(stream.loaders, sample.starts[:-1], strict=True)
    ]


def _join_late_spellings(full_counts: FullCounts, readings: dict[str, Reading]) -> None:
    """Levels that the survey lacked may be spelled in several ways too. Changes both arguments."""
    for name, counts in full_counts.counts.items():
        if not isinstance(reading := readings[name], TextReading):
            continue
        usual, merged = dict(reading.usual), 0
        levels = [level for level, _ in counts.most_common() if level is not None]
        for level, key in zip(
            levels, spelling_keys(pl.Series(levels, dtype=pl.String), reading.keep_case), strict=True
        ):
            if usual.setdefault(key, level) != level:
                merged += counts[level]
                counts[usual[key]] += counts.pop(level)
        if merged:
            readings[name] = replace(reading, usual=usual)
            full_counts.notes = merge_notes([*full_counts.notes, reading.merged(merged)])


def _as_counted(table: Table, full_counts: FullCounts) -> Table:
    """The survey with the marks, the storage types and the counts of the whole table."""
    formats, notes = dict(table.layout.formats), list(full_counts.notes)
    for name, column_format in formats.items():
        kind, counts = table.type_of(name), full_counts.counts.get(name, Counter())
        if kind in ("number", "date") or (kind == "category" and column_format.holds != "text"):
            texts = pl.Series([level for level in counts if level not in (None, A_VALUE)], dtype=pl.String)
            values = (
                texts.str.to_date("%Y-%m-%d", strict=False)
                if column_format.holds == "date"
                else texts.cast(float, strict=False)
            )
            late = texts.filter(~values.to_physical().cast(float).is_finite().fill_null(False)).to_list()
            column_format = column_format._replace(marks=tuple(dict.fromkeys([*column_format.marks, *late])))
        formats[name] = column_format._replace(storage="Float64") if name in full_counts.fractional else column_format
        if kind == "category":
            check_levels(name, sum(count >= least_shown(table.spec) for count in counts.values()))
    columns = {name: _with_marks(column, bool(formats[name].marks)) for name, column in table.columns.items()}
    return replace(table, columns=columns, layout=table.layout._replace(formats=formats), notes=tuple(notes))


def _without(surplus: Ints, blocks: list[Block], rows: int) -> RowBlocks:
    """Each block is told only of its own surplus rows, which are in order."""
    shares = np.split(surplus, np.searchsorted(surplus, [block.start for block in blocks[1:]]))
    return RowBlocks([replace(block, surplus=own) for block, own in zip(blocks, shares, strict=True)], rows)


def surveyed(stream: Stream, spec: Spec, executor: Executor, progress: Progress) -> Dataset:
    names, event = check_names(stream.formats, spec), spec.follow_up.event
    sample = sample_of(stream, executor, progress, names.index(event) if event else None)
    try:
        table, readings = interpret_source(sample.source, spec)
        statuses = readings[event].read(sample.statuses, []).levels() if event and sample.statuses else None
        table = infer_domain(table, sample.source.lines, statuses)
    except InputError as error:
        if not re.search(r"[0-9] (usable )?(row|level)", str(error)):
            raise
        raise InputError(
            "bad_table", f"{error} That count is of a random sample of {len(sample.source):,} rows."
        ) from None
    if event:
        table = replace(table, open_ended=bool(FollowUp.of(table).open_ended.any()))
    search = RepeatSearch.of(table, stream.rows)
    blocks = blocks_of(stream, sample, table, readings)
    count = partial(FullCounts.of, search, conversion_to_end(table))
    full_counts = FullCounts.total(RowBlocks(blocks, stream.rows).map(count, executor, progress, "Reading"))
    surplus = find_repeated_rows(
        Dataset(table, RowBlocks(blocks, full_counts.rows)), search, executor, full_counts.fingerprints
    )
    if surplus.found:
        table = drop_rows(surplus.rows, table)
        count = partial(FullCounts.of, None, conversion_to_end(table))
        full_counts = FullCounts.total(
            _without(surplus.rows, blocks, stream.rows).map(count, executor, progress, "Reading")
        )
    _join_late_spellings(full_counts, readings)
    # Counts come from the census, but for those of the file's reader, which saw every row already.
    said = [note for note in table.notes if not isinstance(note, CountingNote) or note in sample.source.notes]
    table = _as_counted(table, full_counts)
    table = replace(
        table,
        notes=tuple(dict.fromkeys([*said, *table.notes, *surplus.notes(), _sample_note(table, full_counts.rows)])),
    )
    parts = _without(surplus.rows, blocks_of(stream, sample, table, readings), full_counts.rows)
    return Dataset(table, replace(parts, coverage_rows=find_coverage_rows(table, parts, full_counts, executor)))


def _sample_note(table: Table, rows: int) -> Note:
    return Note(
        "sampled",
        f"All {rows:,} rows are read in blocks. Their dialect, types, roles and rules were settled on a random "
        f"sample of {len(table):,}.",
        count=len(table),
    )


def surveyed_in_memory(table: Table, executor: Executor) -> Dataset:
    """A table that has been validated whole. A long one is then worked on like a long file."""
    sample, parts = whole = Dataset.of(table)
    if not whole.is_sample:
        return whole
    full_counts = FullCounts.total(parts.map(partial(FullCounts.of, None, None), executor))
    sample = sample.noting(
        Note("sampled", f"The rules of these {len(table):,} rows were settled on a random sample of {len(sample):,}.")
    )
    return Dataset(sample, replace(parts, coverage_rows=find_coverage_rows(sample, parts, full_counts, executor)))
