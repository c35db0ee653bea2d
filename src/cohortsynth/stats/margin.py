"""The smoothed margin of a number or a date: a mixture of runs of evenly spaced ticks."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Bools, Floats, Ints, IntVector, Vector
from cohortsynth.core.record import Record, expect
from cohortsynth.stats import cuts, tails
from cohortsynth.stats.heaping import Grid, calendar_grids, fit_heaping, round_grids

_MOST_CELLS = 150
_PATIENTS_PER_REGION = 100
_MASS_SHARE = 0.04
_LEANS = (1.0, 0.9, 1.1, 0.8, 1.25, 0.65, 1.5, 0.5, 2.0)


class Margin(Record):
    """Bins, and within each the runs that it is drawn from.

    A run is `length` consecutive points of one grid, from point number `first`. Runs are sorted by bin, and
    their weights add up to 1 in each. `masses` are the bins that hold one much-shared value.
    """

    starts: IntVector
    masses: tuple[int, ...]
    grids: tuple[Grid, ...]
    bin: IntVector
    grid: IntVector
    first: IntVector
    length: IntVector
    weight: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parts = (self.bin, self.grid, self.first, self.length, self.weight)
        expect(len({len(part) for part in parts}) == 1 and len(self.bin), "the runs")
        expect(np.array_equal(np.unique(self.bin), np.arange(len(self.starts))), "runs and bins")
        expect((np.diff(self.bin) >= 0).all() and (self.weight > 0).all(), "the weights")
        expect(set(self.grid) <= set(range(len(self.grids))) and (self.length > 0).all(), "runs and grids")
        return self

    def bin_of(self, ticks: Ints) -> Ints:
        return np.maximum(np.searchsorted(self.starts, ticks, side="right") - 1, 0)

    def _points(self, runs: Ints, steps: Ints) -> Ints:
        ticks = np.zeros(len(runs), dtype=np.int64)
        for index, grid in enumerate(self.grids):
            here = self.grid[runs] == index
            ticks[here] = grid.point(self.first[runs[here]] + steps[here])
        return ticks

    def draw(self, bins: Ints, rng: np.random.Generator) -> Ints:
        runs = np.searchsorted(np.cumsum(self.weight), bins + rng.random(len(bins)), side="right")
        runs = runs.clip(np.searchsorted(self.bin, bins), np.searchsorted(self.bin, bins, side="right") - 1)
        return self._points(runs, rng.integers(self.length[runs]))

    def ends(self) -> tuple[Ints, Ints]:
        """The lowest and the highest tick of each run."""
        runs = np.arange(len(self.bin))
        return self._points(runs, 0 * runs), self._points(runs, self.length - 1)

    def centres(self) -> Floats:
        low, high = self.ends()
        return np.bincount(self.bin, self.weight * (low + high) / 2).astype(float)

    def next_from(self, tick: int) -> int | None:
        """The lowest tick at or after this one that can be drawn."""
        skipped = np.array([grid.rank(np.array([tick - 1]))[0] + 1 for grid in self.grids])[self.grid]
        steps = np.maximum(skipped - self.first, 0)
        runs = np.flatnonzero(steps < self.length)
        return int(self._points(runs, steps[runs]).min()) if len(runs) else None


def fit_margin(
    ticks: Ints, min_count: int, *, dates: bool = False, bin_cuts: list[int] | None = None, masses: Sequence[int] = ()
) -> tuple[Margin, Ints]:
    """The margin, and how far each of the sorted ticks had to be moved for it. Needs `min_count` ticks or more.
    `masses` are shared ticks that get a bin each."""
    recorded = np.sort(ticks)
    spikes = cuts.spikes(recorded, min_count)
    spikes = np.array([*dict.fromkeys([*masses, *spikes.tolist()])], dtype=np.int64)
    at_spike = np.isin(recorded, spikes)
    limited = recorded.copy()
    limited[~at_spike], reach = _limit_ordinary(recorded[~at_spike], spikes, min_count)
    ticks = np.sort(np.where(at_spike, recorded, limited.clip(*reach)))
    rest = np.sort(limited[~np.isin(limited, spikes) & ~np.isin(limited.clip(*reach), spikes)])
    shared = np.maximum(cuts.count_at(ticks, spikes), 1)

    heavy = np.array([*dict.fromkeys([*masses, *spikes[shared >= _MASS_SHARE * len(ticks)][:10].tolist()])], np.int64)
    if bin_cuts is None:
        parts = int(np.clip(np.sqrt(len(ticks)) * 1.6, 12, 40))
        bin_cuts = [int(tick) + side for tick in heavy for side in (0, 1)]
        bin_cuts += [after for _, after in cuts.gaps(ticks, min_count)]
        bin_cuts += cuts.quantile_cuts(ticks, cuts.tail_heavy_shares(parts), min_count)
    starts = cuts.group_starts(ticks, int(ticks[0]), bin_cuts, min_count)
    starts = cuts.group_starts(recorded, int(ticks[0]), starts.tolist(), min_count)  # patients are coded as recorded

    grids, runs = _smooth_runs(rest, reach, spikes, starts, min_count, dates) if len(rest) else ([Grid()], [])
    runs += [(int(tick), 0, int(tick), 1, float(count)) for tick, count in zip(spikes, shared, strict=True)]
    low, grid, first, length, weight = (np.array(part) for part in zip(*sorted(runs), strict=True))
    bins = np.searchsorted(starts, low, side="right") - 1
    weight = weight / np.bincount(bins, weight)[bins]
    keep = weight > 1e-9
    margin = Margin(
        starts=starts,
        masses=tuple(np.unique(np.searchsorted(starts, heavy, side="right") - 1).tolist()),
        grids=tuple(grids),
        bin=bins[keep],
        grid=grid[keep],
        first=first[keep],
        length=length[keep],
        weight=weight[keep],
    )
    return margin, limited - recorded


def fit_tail(pooled: Ints, first: int, last: int) -> Margin:
    """One bin from `first` to `last`, with the mean of the pooled ticks."""
    edges = tails.split_evenly(first, last + 1)
    lengths = np.diff(edges)
    weights = tails.tilt_to_mean(lengths / lengths.sum(), (edges[:-1] + edges[1:] - 1) / 2, pooled)
    zeros = np.zeros(len(lengths), dtype=np.int64)
    return Margin(
        starts=edges[:1],
        masses=(),
        grids=(Grid(),),
        bin=zeros,
        grid=zeros,
        first=edges[:-1],
        length=lengths,
        weight=weights,
    )


def _limit_ordinary(rest: Ints, spikes: Ints, min_count: int) -> tuple[Ints, tuple[int, int]]:
    """The ticks that are not spikes, with limits and a reach of their own: a code of 999 hides no outlier."""
    if len(spikes) and len(rest) < min_count:
        return cuts.nearest_spike(rest, spikes), (int(spikes.min()), int(spikes.max()))
    # A few patients have no range among themselves, so their distance from the spikes stands in for it.
    width = int(np.abs(np.median(rest) - spikes).min()) if len(spikes) and len(rest) < 3 * min_count else 0
    return tails.limit_extremes(rest, min_count, width), tails.find_reach(rest, min_count, width)


def _lean(masses: Floats, centres: Floats, upper: Bools, owner: Ints, total: float) -> Floats:
    """With the upper halves of the inner cells weighted so that these cells come nearest to their total."""
    is_inner = (owner > 0) & (owner < owner[-1])
    patients = np.bincount(owner, masses.sum(axis=1))

    def leaning(factor: float) -> Floats:
        leaned = np.where(upper & is_inner[:, None], masses * factor, masses)
        return np.asarray(leaned * (patients / np.bincount(owner, leaned.sum(axis=1)))[owner, None])

    return min(map(leaning, _LEANS), key=lambda leaned: abs((leaned * centres)[is_inner].sum() - total))


def _smooth_runs(
    limited: Ints, reach: tuple[int, int], spikes: Ints, bin_starts: Ints, min_count: int, dates: bool
) -> tuple[list[Grid], list[tuple[int, int, int, int, float]]]:
    """A histogram of cells with heaping, as (lowest tick, grid, first point, points, patients) a run. The two outer
    cells are the tails."""
    ticks = limited.clip(*reach)
    lowest = reach[0]
    beyond = reach[1] + 1
    parts = int(np.clip(np.sqrt(len(ticks)) * 2.5, 1, _MOST_CELLS))
    gaps = cuts.gaps(ticks, min_count) if len(ticks) >= min_count else []
    wanted = bin_starts.tolist() + cuts.quantile_cuts(ticks, cuts.tail_heavy_shares(parts), min_count)
    starts = cuts.group_starts(ticks, lowest, wanted, min_count)
    cell = np.searchsorted(starts, ticks, side="right") - 1
    patients = np.bincount(cell)

    # Pieces are what is left of the cells when they are split at the bins, and the spikes and gaps are taken out.
    outer = [tails.split_evenly(lowest, int(np.append(starts, beyond)[1])), tails.split_evenly(int(starts[-1]), beyond)]
    middles = (starts[:-1] + starts[1:]) // 2
    edges = np.concatenate([starts, middles, bin_starts, spikes, spikes + 1, *outer, *map(np.array, gaps)])
    edges = np.unique(edges.clip(lowest, beyond))
    ordinary = ~np.isin(edges[:-1], spikes)
    for first_empty, after in gaps:
        ordinary &= (edges[:-1] < first_empty) | (edges[:-1] >= after)
    low = edges[:-1][ordinary]
    high = edges[1:][ordinary] - 1
    owner = np.searchsorted(starts, low, side="right") - 1

    candidates = [Grid(), *(calendar_grids() if dates else round_grids(beyond - lowest))]
    in_piece = np.column_stack([grid.count(low, high) for grid in candidates])
    in_cell = np.column_stack([np.bincount(owner, column, len(starts)) for column in in_piece.T])
    regions = int(np.clip(len(ticks) // _PATIENTS_PER_REGION, 1, 12))
    region = (np.cumsum(patients) - patients) * regions // len(ticks)
    moved = min_count if len(ticks) > 4 * min_count else 0  # at most, at each end. They may then lie on no grid.
    kept = slice(moved, len(ticks) - moved)
    chosen, weights = fit_heaping(ticks[kept], cell[kept], candidates, in_cell.astype(float), region, min_count)

    weights *= (patients / (weights * in_cell[:, chosen]).sum(axis=1))[:, None]
    grids = [candidates[index] for index in chosen]
    points = in_piece[:, chosen]
    firsts = np.column_stack([grid.rank(low - 1) + 1 for grid in grids])
    centres = np.column_stack([(g.point(g.rank(low - 1) + 1) + g.point(g.rank(high))) / 2 for g in grids])
    masses = weights[owner] * points
    for tail in {0, len(starts) - 1}:
        here = (owner == tail)[:, None] & (points > 0)
        masses[here] = tails.tilt_to_mean(masses[here], centres[here], limited[cell == tail])
    # One lean for all other cells keeps their mean too, which even cells would move towards a long tail.
    upper = (low >= np.append(middles, beyond)[owner])[:, None]
    masses = _lean(masses, centres, upper, owner, float(limited[(cell > 0) & (cell < len(starts) - 1)].sum()))
    runs = [
        (int(low[piece]), grid, int(firsts[piece, grid]), int(points[piece, grid]), float(masses[piece, grid]))
        for piece, grid in np.argwhere(points).tolist()
    ]
    return grids, runs
