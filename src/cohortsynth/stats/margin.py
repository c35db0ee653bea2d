"""The smoothed margin of a number or a date: a mixture of runs of evenly spaced ticks."""

from typing import Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, IntVector, Vector
from cohortsynth.core.record import Record, expect
from cohortsynth.stats import cuts
from cohortsynth.stats.heaping import Grid, calendar_grids, fit_heaping, round_grids

_MOST_CELLS = 150
_PATIENTS_PER_REGION = 100
_MASS_SHARE = 0.04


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
    ticks: Ints, min_count: int, *, dates: bool = False, bin_cuts: list[int] | None = None
) -> tuple[Margin, int]:
    """The margin, and how many patients were moved in from extremes. Needs `min_count` ticks or more."""
    ticks = recorded = np.sort(ticks)
    spikes = cuts.spikes(ticks, min_count)
    at_spike = np.isin(ticks, spikes)
    rest = _pulled_in(ticks[~at_spike], spikes, min_count)
    moved = int(np.count_nonzero(rest != ticks[~at_spike]))
    ticks = np.sort(np.concatenate([ticks[at_spike], rest]))
    rest = np.sort(rest[~np.isin(rest, spikes)])
    shared = cuts.count_at(ticks, spikes)

    heavy = spikes[shared >= _MASS_SHARE * len(ticks)][:10]
    if bin_cuts is None:
        parts = int(np.clip(np.sqrt(len(ticks)) * 1.6, 12, 40))
        bin_cuts = [int(tick) + side for tick in heavy for side in (0, 1)]
        bin_cuts += cuts.quantile_cuts(ticks, cuts.tail_heavy_shares(parts), min_count)
    starts = cuts.group_starts(ticks, int(ticks[0]), bin_cuts, min_count)
    starts = cuts.group_starts(recorded, int(ticks[0]), starts.tolist(), min_count)  # patients are coded as recorded

    grids, runs = _smooth_runs(rest, spikes, starts, min_count, dates) if len(rest) else ([Grid()], [])
    runs += [(int(tick), 0, int(tick), 1, float(count)) for tick, count in zip(spikes, shared, strict=True)]
    low, grid, first, length, weight = (np.array(part) for part in zip(*sorted(runs), strict=True))
    bins = np.searchsorted(starts, low, side="right") - 1
    weight = weight / np.bincount(bins, weight)[bins]
    keep = weight > 1e-9
    masses = np.unique(np.searchsorted(starts, heavy, side="right") - 1)
    margin = Margin(
        starts=starts,
        masses=tuple(masses.tolist()),
        grids=tuple(grids),
        bin=bins[keep],
        grid=grid[keep],
        first=first[keep],
        length=length[keep],
        weight=weight[keep],
    )
    return margin, moved


def _pulled_in(rest: Ints, spikes: Ints, min_count: int) -> Ints:
    """The ticks that are not spikes, clipped to bounds of their own: a code of 999 hides no outlier."""
    if not len(rest):
        return rest
    if len(spikes) and len(rest) < 2 * min_count:
        return cuts.nearest_spike(rest, spikes)
    return rest.clip(*cuts.bounds(rest, min_count))


def _smooth_runs(
    ticks: Ints, spikes: Ints, bin_starts: Ints, min_count: int, dates: bool
) -> tuple[list[Grid], list[tuple[int, int, int, int, float]]]:
    """A histogram of cells with heaping, as (lowest tick, grid, first point, points, patients) a run."""
    lowest = int(ticks[0])
    beyond = int(ticks[-1]) + 1
    parts = int(np.clip(np.sqrt(len(ticks)) * 2.5, 1, _MOST_CELLS))
    wanted = bin_starts.tolist() + cuts.quantile_cuts(ticks, cuts.tail_heavy_shares(parts), min_count)
    starts = cuts.group_starts(ticks, lowest, wanted, min_count)
    cell = np.searchsorted(starts, ticks, side="right") - 1
    patients = np.bincount(cell)

    # Pieces are what is left of the cells when they are split at the bins and the spikes are taken out.
    edges = np.unique(np.concatenate([starts, bin_starts, spikes, spikes + 1, [beyond]]).clip(lowest, beyond))
    ordinary = ~np.isin(edges[:-1], spikes)
    low = edges[:-1][ordinary]
    high = edges[1:][ordinary] - 1
    owner = np.searchsorted(starts, low, side="right") - 1

    candidates = [Grid(), *(calendar_grids() if dates else round_grids(beyond - lowest))]
    in_piece = np.column_stack([grid.count(low, high) for grid in candidates])
    in_cell = np.column_stack([np.bincount(owner, column, len(starts)) for column in in_piece.T])
    regions = int(np.clip(len(ticks) // _PATIENTS_PER_REGION, 1, 12))
    region = (np.cumsum(patients) - patients) * regions // len(ticks)
    chosen, weights = fit_heaping(ticks, cell, candidates, in_cell.astype(float), region, min_count)

    weights *= (patients / (weights * in_cell[:, chosen]).sum(axis=1))[:, None]
    runs = []
    for column, index in enumerate(chosen):
        first = candidates[index].rank(low - 1) + 1
        points = in_piece[:, index]
        runs += [
            (
                int(low[index]),
                column,
                int(first[index]),
                int(points[index]),
                weights[owner[index], column] * points[index],
            )
            for index in np.flatnonzero(points)
        ]
    return [candidates[index] for index in chosen], runs
