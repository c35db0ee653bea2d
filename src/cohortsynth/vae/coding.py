"""The covariates as the networks see them: a kind for each column, and a normal score for each number.

A category's kind is its level. A number's kind says whether it has a value, a mark, or is missing. A value is known
only by its bin, that is by an interval of normal scores, so ties and point masses need no special care.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, Matrix
from cohortsynth.core.record import Record, expect
from cohortsynth.generate.discretiser import Discretiser

FAR = 30.0  # the normal score that stands for infinity
MOST_PARENT_KINDS = 24


def kind_shares(discretiser: Discretiser) -> Floats:
    """All bins are one kind, the first."""
    return (
        np.append(discretiser.shares[: discretiser.bins].sum(), discretiser.shares[discretiser.bins :])
        if discretiser.bins
        else discretiser.shares
    )


def bin_edges(discretiser: Discretiser) -> Floats:
    """The share of the values that lies below each bin, and then 1."""
    below = np.append(0, np.cumsum(discretiser.shares[: discretiser.bins]))
    return np.asarray(below / below[-1])


class NetworkRows(NamedTuple):
    """Patients x columns. A number without a value has the score 0, in an interval from -FAR to FAR."""

    kinds: Ints
    scores: Floats
    low: Floats
    high: Floats


class Coding:
    """Which columns have kinds and which have scores. Kinds are drawn in order, those with few first."""

    def __init__(self, discretisers: Sequence[Discretiser]) -> None:
        self.discretisers = discretisers
        shares = [kind_shares(discretiser) for discretiser in discretisers]
        self.kinded = sorted(
            (index for index in range(len(discretisers)) if len(shares[index]) > 1),
            key=lambda index: len(shares[index]),
        )
        self.scored = [index for index, discretiser in enumerate(discretisers) if discretiser.bins > 1]
        self.sizes = np.array([len(shares[index]) for index in self.kinded], dtype=np.int64)
        # The kinds of all columns side by side: the column that owns each slot, its kind, and its share.
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.kind = np.arange(len(self.owner)) - self.firsts[self.owner]
        self.shares = np.concatenate([np.empty(0), *(shares[index] for index in self.kinded)])

    def slots(self, column: int) -> slice:
        return slice(self.firsts[column], self.firsts[column] + self.sizes[column])

    def kinds(self, codes: Ints) -> Ints:
        """From the scales' codes, which are columns x patients."""
        kinds = np.zeros((len(self.kinded), codes.shape[1]), dtype=np.int64)
        for to, index in enumerate(self.kinded):
            kinds[to] = np.maximum(codes[index] - max(self.discretisers[index].bins - 1, 0), 0)
        return kinds.T

    def rows(self, codes: Ints) -> NetworkRows:
        parts = np.zeros((3, len(self.scored), codes.shape[1]))
        for to, index in enumerate(self.scored):
            shares = bin_edges(self.discretisers[index])
            edges = np.array([-FAR, *map(NormalDist().inv_cdf, shares[1:-1]), FAR])
            means = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) / np.diff(shares)
            table = np.column_stack([[means, edges[:-1], edges[1:]], [0, -FAR, FAR]])
            parts[:, to] = table[:, np.minimum(codes[index], len(means))]
        return NetworkRows(self.kinds(codes), *(part.T for part in parts))

    def codes(self, kinds: Ints, bins: Ints) -> Ints:
        """Back to the scales' codes, from patients x columns."""
        codes = np.zeros((len(self.discretisers), len(kinds)), dtype=np.int64)
        codes[self.scored] = bins.T
        for column_kinds, index in zip(kinds.T, self.kinded, strict=True):
            codes[index] = np.where(
                column_kinds > 0, column_kinds + max(self.discretisers[index].bins - 1, 0), codes[index]
            )
        return codes


class Links(Record):
    """Each column's kinds start from their log shares, given the kind of one earlier column, its parent.

    A smooth decoder cannot say "never". The links can, and so keep columns missing together, and a site to its sex.
    `offsets` is the parent's kinds x all slots. A column that is its own parent has none, and uses the first row.
    """

    parents: tuple[int, ...]
    offsets: Matrix

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(all(0 <= parent <= index for index, parent in enumerate(self.parents)), "the order of the links")
        return self

    def check(self, coding: Coding) -> None:
        expect(len(self.parents) == len(coding.sizes), "links and columns")
        expect(self.offsets.shape == (MOST_PARENT_KINDS, len(coding.owner)), "links and kinds")


def _link(kinds: Ints, parent: Ints, shares: Floats, min_count: int) -> tuple[float, Floats]:
    """What the link gains in deviance beyond its charge, and its log shares. No small cell's count is kept."""
    cells = (int(parent.max()) + 1, len(shares))
    counts = np.bincount(parent * len(shares) + kinds, minlength=cells[0] * cells[1]).reshape(cells)
    expected = np.maximum(counts.sum(axis=1, keepdims=True), 1) * shares
    never = (counts == 0) & (expected >= min_count)
    kept = np.where(counts >= min_count, counts, np.where(never, 1e-6, np.minimum(expected, min_count / 2)))
    log = np.log(kept / kept.sum(axis=1, keepdims=True))
    charge = (cells[0] - 1) * (cells[1] - 1) * np.log(len(kinds)) + 4
    return float(2 * np.vdot(counts, log - np.log(shares)) - charge), log


def fit_links(coding: Coding, kinds: Ints, min_count: int) -> Links:
    offsets = np.tile(np.log(coding.shares), (MOST_PARENT_KINDS, 1))
    parents = []
    columns = np.ascontiguousarray(kinds.T)
    for index, column in enumerate(columns):
        shares = coding.shares[coding.slots(index)]
        parent = index
        best = 0.0
        for earlier in np.flatnonzero(coding.sizes[:index] <= MOST_PARENT_KINDS):
            gain, log = _link(column, columns[earlier], shares, min_count)
            if gain > best:
                parent = int(earlier)
                best = gain
                offsets[:, coding.slots(index)] = np.log(shares)
                offsets[: len(log), coding.slots(index)] = log
        parents.append(parent)
    return Links(parents=tuple(parents), offsets=offsets)
