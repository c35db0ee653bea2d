"""From a generator's blocks to a data set: held whole, or drawn again part by part whenever it is read."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cohortsynth.core.blocks import Executor, Progress, Serial, silent, slices
from cohortsynth.generate.generator import Drawn, Generator, Sampler
from cohortsynth.tables import limits
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Column, Table, nulls

_ROWS_PER_BLOCK = 8192  # part of what a seed means: changing it changes every sample


def _block(sampler: Sampler, rows: slice) -> Drawn:
    return sampler.block(rows.start // _ROWS_PER_BLOCK, rows.stop - rows.start)


@dataclass(frozen=True)
class _Part:
    """Some whole blocks of a data set of `total` rows."""

    sampler: Sampler = field(repr=False)
    total: int
    rows: slice

    def draw(self, executor: Executor, progress: Progress) -> Table:
        generator, start, size = self.sampler.generator, self.rows.start, self.rows.stop - self.rows.start
        wanted, blocks = [slice(start + s.start, start + s.stop) for s in slices(size, _ROWS_PER_BLOCK)], []
        for block in executor.map(partial(_block, self.sampler), wanted):
            blocks.append(block)
            progress("Sampling", len(blocks), len(wanted))
        columns = {}
        for name, style in generator.layout.styles.items():
            if name in generator.ids:
                columns[name] = generator.ids[name].make(self.total, self.rows)
            elif name in blocks[0].columns:
                columns[name] = Column.joined([block.columns[name] for block in blocks])
            else:
                columns[name] = Column.of_levels(nulls(size), style)
        notes = self.sampler.notes(sum((block.counts for block in blocks), Counter()), size)
        return Table(columns, generator.layout, generator.spec, start + np.arange(size), tuple(notes))

    def __call__(self) -> Table:
        return self.draw(Serial(), silent)


def sample_table(
    generator: Generator,
    rows: int,
    seed: int,
    copy: int,
    executor: Executor,
    progress: Progress,
    given: str | None = None,
) -> Table:
    return _Part(generator.sampler(seed, copy, given), rows, slice(0, rows)).draw(executor, progress)


def _in_blocks(rows: int) -> int:
    return max(rows // _ROWS_PER_BLOCK, 1) * _ROWS_PER_BLOCK


def sample_parts(generator: Generator, rows: int, seed: int, copy: int, given: str | None = None) -> Parts:
    """The same rows as `sample_table` gives, none of them drawn yet."""
    sampler, size = generator.sampler(seed, copy, given), _in_blocks(limits.block_rows(len(generator.layout.styles)))
    return Parts([_Part(sampler, rows, part) for part in slices(rows, size)], rows)


def sample_surveyed(
    generator: Generator,
    rows: int,
    seed: int,
    copy: int,
    executor: Executor,
    progress: Progress,
    given: str | None = None,
) -> Surveyed:
    """Patients are drawn independently, so the first rows of a long data set are a random sample of it."""
    columns = len(generator.layout.styles)
    if not limits.is_long(rows, columns) or rows <= (first := _in_blocks(limits.survey_rows(columns))):
        return Surveyed(table := sample_table(generator, rows, seed, copy, executor, progress, given), Parts.of(table))
    table = _Part(generator.sampler(seed, copy, given), rows, slice(0, first)).draw(executor, progress)
    notes = tuple(f"{note} That is among the first {first:,} rows." for note in table.notes)
    return Surveyed(replace(table, notes=notes), sample_parts(generator, rows, seed, copy, given))
