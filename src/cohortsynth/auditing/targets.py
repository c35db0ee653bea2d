"""Whose gain is worked out: every patient, or in a large table those with the most leverage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from cohortsynth.auditing.alternatives import list_alternatives
from cohortsynth.auditing.beliefs import MOST_ALTERNATIVES, Targets
from cohortsynth.auditing.changes import find_touched
from cohortsynth.auditing.estimators import distinct_rows
from cohortsynth.auditing.fits import columns_of, rows_of
from cohortsynth.auditing.influence import Fit
from cohortsynth.auditing.weighing import spread
from cohortsynth.core.arrays import Floats
from cohortsynth.core.executor import Executor, slices
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.table import Table
from cohortsynth.generate.generator import Generator

_MOST_WORK = 600_000  # patients x alternatives x the regressions that each touches, a large one counting more
_FEWEST_TARGETS = 400
_MOST_TARGETS = 2500
_TRIAL_ROWS = 64
_ROWS_AT_ONCE = 8192


def regression_work(generator: Generator) -> list[float]:
    return [1 + (regression.predictor.size / 100) ** 2 for regression in generator.likelihood.regressions()]


def work_per_patient(generator: Generator, table: Table, secret: str, most: int, alone: bool = False) -> float:
    """Of screening the first `most` alternatives of this secret."""
    few = table.slice(slice(0, _TRIAL_ROWS))
    observed = generator.observe(few)
    columns = columns_of(generator)
    weights = regression_work(generator)
    others = islice(list_alternatives(generator, secret, few, observed, alone), most)
    return sum(
        max(sum(weights[index] for index, _, _ in find_touched(observed, other.observed, columns)), 1)
        for other in others
    )


def _heaviest(most: int, table: Table, influence: Floats) -> tuple[Table, Floats]:
    keep = np.zeros(len(table), dtype=bool)
    keep[np.argsort(-influence, kind="stable")[:most]] = True
    return table.filter(keep), influence[keep]


def _heaviest_of_part(generator: Generator, fits: Sequence[Fit], most: int, table: Table) -> tuple[Table, Floats]:
    """A patient's influence is how far their own score moves the estimates, in squared standard errors."""
    influence = np.zeros(len(table))
    if not len(table):
        return table, influence
    observed = generator.observe(table)
    columns = columns_of(generator)
    for index, fit in enumerate(fits):
        rows = rows_of(observed, columns, index)
        metric = fit.covariance @ fit.here.information @ fit.covariance
        first, whose = distinct_rows(fit, rows)
        parts = [spread(metric, fit.scores(rows.take(first[some]))) for some in slices(len(first), _ROWS_AT_ONCE)]
        influence += np.concatenate(parts)[whose]
    return _heaviest(most, table, influence)


def choose_targets(
    generator: Generator, fits: Sequence[Fit], real: Dataset, secrets: Sequence[str], executor: Executor
) -> Targets:
    work = sum(work_per_patient(generator, real.table, secret, MOST_ALTERNATIVES, alone=True) for secret in secrets)
    most = int(np.clip(_MOST_WORK / max(work, 1), _FEWEST_TARGETS, _MOST_TARGETS))
    if real.blocks.rows <= most and not real.is_sample:
        return Targets.of(generator, real.table)
    light = [replace(fit, real=replace(fit.real, blocks=(), ready=())) for fit in fits]  # to send with each block
    table = real.table.emptied()
    influence = np.zeros(0)
    for more, theirs in real.blocks.map(partial(_heaviest_of_part, generator, light, most), executor):
        table, influence = _heaviest(most, Table.joined([table, more]), np.concatenate([influence, theirs]))
    return Targets.of(generator, table)
