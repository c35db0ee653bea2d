"""From a generator's blocks to a whole data set."""

from collections import Counter
from functools import partial

import numpy as np

from cohortsynth.core.blocks import Executor, Progress, slices
from cohortsynth.generate.generator import Drawn, Generator, Sampler
from cohortsynth.tables.table import Column, Table, nulls

_ROWS_PER_BLOCK = 8192  # part of what a seed means: changing it changes every sample


def _block(sampler: Sampler, rows: slice) -> Drawn:
    return sampler.block(rows.start // _ROWS_PER_BLOCK, rows.stop - rows.start)


def sample_table(
    generator: Generator,
    rows: int,
    seed: int,
    copy: int,
    executor: Executor,
    progress: Progress,
    given: str | None = None,
) -> Table:
    sampler, parts, blocks = generator.sampler(seed, copy, given), slices(rows, _ROWS_PER_BLOCK), []
    for block in executor.map(partial(_block, sampler), parts):
        blocks.append(block)
        progress("Sampling", len(blocks), len(parts))
    columns = {}
    for name, style in generator.layout.styles.items():
        if name in generator.ids:
            columns[name] = generator.ids[name].make(rows)
        elif name in blocks[0].columns:
            columns[name] = Column.joined([block.columns[name] for block in blocks])
        else:
            columns[name] = Column.of_levels(nulls(rows), style)
    notes = sampler.notes(sum((block.counts for block in blocks), Counter()), rows)
    return Table(columns, generator.layout, generator.spec, np.arange(rows), tuple(notes))
