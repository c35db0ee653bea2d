"""The two likelihoods. Each turns a linear predictor (outcomes x patterns) into row-wise derivatives."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cohortsynth.core.blocks import slices
from cohortsynth.core.record import Floats, Ints

_ROWS_PER_CHUNK = 2**18
_PATTERNS_PER_BLOCK = 2048


@dataclass(frozen=True)
class Block:
    """Patients, grouped by their pattern of covariates."""

    patterns: Ints  # columns x patterns: the codes
    cell: Ints  # for each patient: outcome * number of patterns + pattern
    count: Floats  # for each patient: 1, or 0 if follow-up ended otherwise
    exposure: Floats  # for each patient: time at risk in the last interval reached
    patients: Floats  # 1, or more where an entry is the sum of several patients

    def tally(self, weights: Floats, outcomes: int) -> Floats:
        cells = outcomes * self.patterns.shape[1]
        return np.asarray(np.bincount(self.cell, weights, cells), dtype=float).reshape(outcomes, -1)


def make_blocks(
    codes: Ints, columns: list[int], outcome: Ints, count: Floats, exposure: Floats, patients: Floats | None = None
) -> list[Block]:
    """Blocks in which patients who agree on these columns share a pattern. `codes` is columns x patients."""
    blocks, patients = [], np.ones(len(outcome)) if patients is None else patients
    for chunk in slices(len(outcome), _ROWS_PER_CHUNK):
        key = np.zeros(chunk.stop - chunk.start, dtype=np.int64)
        for column in columns:
            if key.max() > 2**40:
                key = np.unique(key, return_inverse=True)[1]
            key = key * (int(codes[column, chunk].max()) + 1) + codes[column, chunk]
        _, first, pattern = np.unique(key, return_index=True, return_inverse=True)
        order = np.argsort(pattern, kind="stable")
        pattern, rows = pattern[order], order + chunk.start
        for part in slices(len(first), _PATTERNS_PER_BLOCK):
            here = slice(*np.searchsorted(pattern, [part.start, part.stop]))
            cell = outcome[rows[here]] * (part.stop - part.start) + pattern[here] - part.start
            patterns = codes[:, first[part] + chunk.start]
            blocks.append(Block(patterns, cell, count[rows[here]], exposure[rows[here]], patients[rows[here]]))
    return blocks


class Seen(NamedTuple):
    """What one regression sees of each patient, as in a block. One who takes no part has no count and no exposure."""

    outcome: Ints
    counts: Floats
    exposure: Floats


class RowWise(NamedTuple):
    """For one pattern the score is `residual`, and the information diag(mean) - shared shared'."""

    loglik: float
    residual: Floats
    mean: Floats
    shared: Floats | None


class Family(Protocol):
    def evaluate(self, eta: Floats, block: Block) -> RowWise: ...


def log_softmax(eta: Floats) -> Floats:
    shifted = eta - eta.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))


class Softmax:
    """One of several outcomes."""

    def evaluate(self, eta: Floats, block: Block) -> RowWise:
        counts = block.tally(block.count, len(eta))
        patients = counts.sum(axis=0)
        shifted = eta - eta.max(axis=0)
        mean = np.exp(shifted)
        total = mean.sum(axis=0)
        loglik = np.vdot(counts, shifted) - patients @ np.log(total)
        mean *= patients / total
        return RowWise(float(loglik), counts - mean, mean, mean / np.sqrt(np.maximum(patients, 1e-300)))


@dataclass(frozen=True)
class Hazard:
    """A hazard that is constant within intervals of time: Poisson counts with exposure."""

    widths: Floats

    def exposure(self, block: Block) -> Floats:
        leaving = block.tally(block.patients, len(self.widths))
        passing = leaving.sum(axis=0) - np.cumsum(leaving, axis=0)
        return np.asarray(passing * self.widths[:, None] + block.tally(block.exposure, len(self.widths)))

    def evaluate(self, eta: Floats, block: Block) -> RowWise:
        counts = block.tally(block.count, len(eta))
        mean = self.exposure(block) * np.exp(np.minimum(eta, 200))
        return RowWise(float(np.vdot(counts, eta) - mean.sum()), counts - mean, mean, None)


def draw_outcomes(eta: Floats, uniform: Floats) -> Ints:
    cumulative = np.cumsum(np.exp(eta - eta.max(axis=0)), axis=0)
    return np.asarray((cumulative[:-1] <= uniform * cumulative[-1]).sum(axis=0))


def time_at_risk(starts: Floats, stops: Floats, times: Floats) -> Floats:
    """Intervals x patients. There may be gaps between the intervals, in which the hazard is 0."""
    return np.asarray(np.clip(times - starts[:, None], 0, (stops - starts)[:, None]))


def invert_hazard(eta: Floats, starts: Floats, stops: Floats, target: Floats) -> Floats:
    """The time at which the cumulative hazard reaches the target; infinite if it never does."""
    rate = np.exp(eta.clip(-200, 200))
    reached = np.cumsum(rate * (stops - starts)[:, None], axis=0)
    interval, rows = (reached[:-1] <= target).sum(axis=0), np.arange(len(target))
    before = np.where(interval > 0, reached[interval - 1, rows], 0)
    return np.where(target < reached[-1], starts[interval] + (target - before) / rate[interval, rows], np.inf)
