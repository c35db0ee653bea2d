"""A date or a number that must lie between others, such as a treatment between diagnosis and exit.

The core models its gap to one of its limits or, if that varies more, the value itself. Limits cut that
distribution short, so the core is given the value of the same rank in the uncut distribution, and sampling takes the
rank back into each patient's own interval. Where no limit bites, nothing changes.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import model_validator

from cohortsynth.core.arrays import Bools, Floats, Vector
from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.rules.expression import Expr, column, number
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.value_grid import ValueGrid
from cohortsynth.stats import cuts
from cohortsynth.stats.hashing import spread_evenly
from cohortsynth.stats.tails import find_reach

TIES = ("(at its lower limit)", "(at its upper limit)")
_TIED_SHARE = 0.05


class Limit(Record):
    expr: Expr
    upper: bool
    strict: bool = False


def find_room(limits: Sequence[Limit], value_grid: ValueGrid, columns: Mapping[str, Column]) -> tuple[Floats, Floats]:
    """Each patient's lowest and highest rank on the grid, or NaN where there is no limit."""
    cells = Cells(columns)
    sides = (list[Floats](), list[Floats]())
    for limit in limits:
        values = cells.numbers(limit.expr)
        inner = value_grid.at_most(values) if limit.upper != limit.strict else value_grid.at_least(values)
        sides[limit.upper].append(inner + limit.strict * (-1 if limit.upper else 1))
    none = np.full(len(next(iter(columns.values())).values), np.nan)
    return reduce(np.fmax, sides[0], none), reduce(np.fmin, sides[1], none)


class _Room(NamedTuple):
    """In ranks of the grid. The limits are NaN where there is none."""

    lower: Floats
    upper: Floats
    origin: Floats


class Bounded(Record):
    """`origin` is the limit that gaps are measured from, and `centre` stands in where that is missing. `farthest`
    bounds the value on the other side. `knots` and `shares` are the uncut distribution. `tied` says for each side
    whether being at the limit is a mark of its own."""

    kind: Literal["bounded"] = "bounded"
    name: str
    limits: tuple[Limit, ...]
    value_grid: ValueGrid
    origin: Literal["lower", "upper"] | None = None
    centre: float = 0.0
    farthest: float | None = None
    tied: tuple[bool, bool] = (False, False)
    knots: Vector
    shares: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(len(self.knots) == len(self.shares) > 1 and (np.diff(self.shares) > 0).all(), "knots and shares")
        return self

    def format_of(self, column_format: ColumnFormat) -> ColumnFormat:
        marks = (*column_format.marks, *(mark for mark, tied in zip(TIES, self.tied, strict=True) if tied))
        return column_format._replace(marks=marks, holds="number" if self.origin else column_format.holds)

    def _room(self, columns: Mapping[str, Column]) -> _Room:
        lower, upper = find_room(self.limits, self.value_grid, columns)
        none = np.full(len(lower), np.nan)
        origin = {"lower": lower, "upper": upper, None: none}[self.origin]
        return _Room(lower, upper, np.nan_to_num(origin, nan=self.centre))

    def _interval(self, room: _Room, ranks: Floats | None = None) -> tuple[Floats, Floats]:
        """From the origin, for those who are not tied. A real patient beyond `farthest` is not held to it."""
        low = np.nan_to_num(room.lower + self.tied[0], nan=-1e18)
        high = room.upper - self.tied[1]
        high = np.nan_to_num(high, nan=1e18)
        if self.farthest is not None and self.origin == "lower":
            inside = np.isnan(room.upper) & (True if ranks is None else ranks <= self.farthest)
            high = np.where(inside, np.maximum(low, self.farthest), high)
        elif self.farthest is not None:
            inside = np.isnan(room.lower) & (True if ranks is None else ranks >= self.farthest)
            low = np.where(inside, np.minimum(high, self.farthest), low)
        return low - room.origin, np.maximum(low, high) - room.origin

    def _share(self, gaps: Floats) -> Floats:
        """Rank r covers the span from r up to r + 1."""
        return np.asarray(np.interp(gaps, self.knots, self.shares))

    def _at(self, shares: Floats) -> Floats:
        return np.asarray(np.floor(np.interp(shares, self.shares, self.knots)).clip(max=self.knots[-1] - 1))

    def _ties(self, ranks: Floats, room: _Room) -> tuple[Bools, Bools]:
        at_upper = self.tied[1] & (ranks >= room.upper)
        return self.tied[0] & (ranks <= room.lower) & ~at_upper, at_upper

    def reduce(self, table: Table) -> Column:
        real_column = table.columns[self.name]
        room = self._room(table.columns)
        ranks = self.value_grid.at_most(real_column.numbers() + self.value_grid.lattice.spacing * 0.49)
        low, high = self._interval(room, ranks)
        gaps = (ranks - room.origin).clip(low, high)
        below = self._share(low)
        above = self._share(high + 1)
        # Each patient has a fixed place within their rank, spread evenly over the patients.
        within = (self._share(gaps + spread_evenly(table.rows)) - below) / np.maximum(above - below, 1e-12)
        gaps = np.where((above > below) & (above - below < 1), self._at(within), gaps)
        marks = nulls(len(table)) if real_column.marks is None else real_column.marks
        for mark, tied in zip(TIES, self._ties(ranks, room), strict=True):
            marks = marks.set(pl.Series(tied), mark)
            gaps = np.where(tied, np.nan, gaps)
        column_format = self.format_of(table.format_of(self.name))
        values = gaps * self.value_grid.lattice.spacing if self.origin else self.value_grid.values(gaps)
        decimals = max(self.value_grid.lattice.decimals, 0)
        return Column.of_numbers(
            values.round(decimals) if decimals < 15 else values, column_format, marks if column_format.marks else None
        )

    def restore(self, columns: Mapping[str, Column], column_format: ColumnFormat, rng: np.random.Generator) -> Column:
        drawn = columns[self.name]
        room = self._room(columns)
        low, high = self._interval(room)
        gaps = (
            np.rint(drawn.numbers() / self.value_grid.lattice.spacing)
            if self.origin
            else self.value_grid.at_most(drawn.numbers())
        )
        below = self._share(low)
        above = self._share(high + 1)
        within = self._share(gaps + rng.random(len(gaps)))
        gaps = np.where((above > below) & (above - below < 1), self._at(below + within * (above - below)), gaps)
        ranks = gaps.clip(low, high) + room.origin
        marks = drawn.marks
        for mark, limit in zip(TIES, room[:2], strict=True) if marks is not None else ():
            assert marks is not None
            tied = (marks == mark).fill_null(False)
            ranks = np.where(tied.to_numpy(), limit, ranks)
            marks = marks.set(tied, None)
        ranks = np.where(np.isnan(ranks), ranks, np.fmin(np.fmax(ranks, room.lower), room.upper))
        return Column.of_numbers(self.value_grid.values(ranks), column_format, marks if column_format.marks else None)


def spread(values: Floats) -> float:
    values = values[~np.isnan(values)]
    return float(np.abs(values - np.median(values)).mean()) if len(values) else np.inf


def _uncut(gaps: Floats, low: Floats, high: Floats, min_count: int) -> tuple[Floats, Floats]:
    """Knots, and the share below each, by maximum likelihood for values seen only within their own intervals."""
    ticks = np.sort(gaps.astype(np.int64))
    first, last = find_reach(ticks, min_count)
    spikes = cuts.spikes(ticks, min_count)
    wanted = [int(tick) + side for tick in spikes for side in (0, 1)]
    wanted += cuts.quantile_cuts(ticks, cuts.tail_heavy_shares(int(np.clip(len(ticks) ** 0.5, 2, 40))), min_count)
    knots = np.append(cuts.group_starts(ticks.clip(first, last), first, wanted, min_count), last + 1).astype(float)
    counts = np.histogram(ticks.clip(first, last), knots)[0] + 1e-3
    some = slice(None, None, -(-len(ticks) // 5000))
    covered = (
        np.clip(high[some, None] + 1, knots[:-1], knots[1:]) - np.clip(low[some, None], knots[:-1], knots[1:])
    ) / np.diff(knots)
    weights = counts / counts.sum()
    for _ in range(50):
        # Patients with very little room say nothing of the rest, and would only add noise.
        exposure = covered.T @ (1 / np.maximum(covered @ weights, 0.02))
        weights = counts / np.maximum(exposure, 0.02 * len(covered))
        weights /= weights.sum()
    shares = np.cumsum(np.r_[0, weights])
    return knots, shares / shares[-1]


def is_never_negative(table: Table, expr: Expr) -> bool:
    """Whether it is a column of numbers, none of them below 0."""
    is_number = expr.op == "column" and table.type_of(expr.text) == "number"
    return is_number and not (table.columns[expr.text].numbers() < 0).any()


def _with_zero(table: Table, name: str, limits: Sequence[Limit]) -> tuple[Limit, ...]:
    """A number that is never negative stays so, though a limit that it is measured from may be."""
    cells = Cells(table.columns)
    may_be_negative = any((cells.numbers(limit.expr) < 0).any() for limit in limits if not limit.upper)
    if may_be_negative and is_never_negative(table, column(name)):
        return *limits, Limit(expr=number(0), upper=False)
    return tuple(limits)


def fit_bounded(table: Table, name: str, limits: Sequence[Limit]) -> Bounded | None:
    """None if too few patients have a value."""
    min_count = table.thresholds.min_count
    value_grid = ValueGrid.of(table, name)
    unit = np.arange(2.0)
    ranks = value_grid.at_most(table.columns[name].numbers() + value_grid.lattice.spacing * 0.49)
    known = np.sort(ranks[~np.isnan(ranks)].astype(np.int64))
    if len(known) < 4 * min_count:
        return None
    bounded = Bounded(name=name, limits=_with_zero(table, name, limits), value_grid=value_grid, knots=unit, shares=unit)
    room = bounded._room(table.columns)
    middle = float(cuts.quantile_cuts(known, np.array([0.5]), min_count)[0])
    tied = [np.count_nonzero(ranks == limit) >= max(min_count, _TIED_SHARE * len(known)) for limit in room[:2]]
    bounded = bounded._replace(tied=tuple(map(bool, tied)))
    free = ~np.isnan(ranks) & ~np.logical_or(*bounded._ties(ranks, room))
    if free.sum() < 2 * min_count:
        return bounded
    lower, upper, plain = (spread((ranks - np.nan_to_num(o, nan=middle))[free]) for o in (*room[:2], room.origin))
    if min(lower, upper) < plain * (1.25 if table.type_of(name) == "date" else 0.8):  # a gap in time means something
        farthest = float(find_reach(known, min_count)[lower <= upper])
        bounded = bounded._replace(origin="lower" if lower <= upper else "upper", centre=middle, farthest=farthest)
    room = bounded._room(table.columns)
    low, high = bounded._interval(room, ranks)
    knots, shares = _uncut((ranks - room.origin).clip(low, high)[free], low[free], high[free], min_count)
    return bounded._replace(knots=knots, shares=shares)
