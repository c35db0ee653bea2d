"""The time scale of follow-up: its ticks, where it must stop, and the columns that it is written to.

Follow-up is modelled in continuous time, on a scale where tick t covers the times from t up to t + 1.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import day_number
from cohortsynth.data.event_history import EventHistory
from cohortsynth.data.study_end import Conversion, fit_conversion, lengths_of
from cohortsynth.data.table import Table
from cohortsynth.generate.discretiser import Discretiser
from cohortsynth.stats import cuts
from cohortsynth.stats.heaping import Grid, calendar_grids
from cohortsynth.stats.lattice import Lattice, find_lattice
from cohortsynth.stats.margin import Margin, fit_tail
from cohortsynth.stats.tails import find_reach, limit_extremes

Tick = Annotated[int, Field(ge=-(10**17), le=10**17)]


class DrawnSpells(NamedTuple):
    """Each runs from entry to the tick `stop`. `at_end` marks those that the end of the study closed."""

    to_state: pl.Series
    stop: Ints
    entry: Floats
    at_end: Bools


class Exits(Record):
    """The exit column. A share of exits falls on a grid, such as the 15th of the month."""

    lattice: Lattice
    earliest: float
    grid: Grid = Grid()
    share: float = 0.0
    open_ended: bool = False
    time: Conversion | None = None  # where a column repeats exit minus entry

    def place(self, wanted: Floats, low: Floats, high: Floats, uniform: Floats) -> Floats:
        """Exits near the wanted ones and, where the grid allows, between the bounds."""
        lowest = np.ceil(self.lattice.position(np.maximum(low, self.earliest)) - 1e-3).astype(np.int64)
        highest = np.floor(self.lattice.position(high) + 1e-3).astype(np.int64)
        ticks = np.maximum(np.minimum(self.lattice.ticks(wanted), highest), lowest)
        first = self.grid.point(self.grid.rank(lowest - 1) + 1)
        last = self.grid.point(self.grid.rank(highest))
        heaped = (uniform < self.share) & (first <= last)
        return self.lattice.values(np.where(heaped, self.grid.nearest(ticks).clip(first, last), ticks))


class TimeScale(Record):
    """The hazards run from the tick `first` to `last`, and whoever outlasts them gets a time from any `tail`.
    `end` closes the study, on the scale of the entry, and `span` turns the time left until then into ticks."""

    span: Conversion
    first: Tick
    last: Tick
    end: float | None = None
    exits: Exits | None = None
    tail: Margin | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(self.first <= self.last and (self.end is not None or not self.exits), "the bounds of follow-up")
        return self

    @property
    def longest(self) -> int:
        return int(self.tail.ends()[1].max()) if self.tail else self.last

    def until_end(self, entry: Floats) -> Floats:
        if self.end is None:
            return np.full(len(entry), np.inf)
        zero = np.ceil(self.span.lattice.position(np.zeros(1)) - 1e-6)
        return np.asarray(np.maximum(self.span.position(self.end - entry), zero + 1e-6))

    def limit(self, entry: Floats) -> Floats:
        return np.minimum(self.until_end(entry), self.last + 1 - 1e-3)

    def earliest_entry_to_reach_the_end(self, discretiser: Discretiser) -> float | None:
        """The first entry from which the end of the study lies within the longest follow-up."""
        if self.end is None or not discretiser.margin:
            return None
        longest = self.span.lattice.values(np.array([self.longest]))[0]
        longest = (longest + (0.5 - self.span.shift - 1e-4) * self.span.lattice.spacing) * self.span.length
        tick = discretiser.margin.next_from(
            int(np.ceil(discretiser.lattice.position(np.array([self.end - longest]))[0]))
        )
        return None if tick is None else float(discretiser.lattice.values(np.array([tick]))[0])

    def columns(
        self, ticks: Ints, entry: Floats, at_end: Bools, rng: np.random.Generator
    ) -> tuple[Floats | None, Floats | None]:
        """The time and the exit, as far as the table has them."""
        time = self.span.lattice.values(ticks)
        if not self.exits or self.end is None:
            return time, None
        shortest, longest = self.span.lattice.values(np.array([self.first, self.longest]))
        low = np.minimum(entry + shortest, self.end)
        high = np.minimum(entry + longest, self.end)
        leaving = np.where(at_end, self.end, self.exits.place(entry + time, low, high, rng.random(len(time))))
        repeated = self.exits.time
        recorded = repeated.lattice.values(repeated.ticks(leaving - entry)).clip(0) if repeated else None
        return recorded, np.where(at_end & self.exits.open_ended, np.nan, leaving)


def _latest(values: Floats, lattice: Lattice, entry: Discretiser, min_count: int) -> float:
    """The end of the values' tail, and no earlier than the last entry that can be drawn."""
    assert entry.margin
    last_entry = entry.lattice.values(entry.margin.ends()[1]).max(keepdims=True)
    floor = int(np.ceil(lattice.position(last_entry)[0] - 1e-3))
    tick = max(find_reach(np.sort(lattice.ticks(values)), min_count)[1], floor)
    return float(lattice.values(np.array([tick]))[0])


def _fit_exits(table: Table, history: EventHistory, lattice: Lattice, end: float, dated: bool) -> Exits:
    roles = table.roles
    min_count = table.thresholds.min_count
    assert history.exit is not None
    ticks = lattice.ticks(history.exit)
    earliest = float(lattice.values(np.array(find_reach(np.sort(ticks), min_count)))[0])
    exits = Exits(lattice=lattice, earliest=min(earliest, end), open_ended=bool(history.open_ended.any()))
    free = ticks[history.exit < end]
    if dated and len(free) >= 4 * min_count:
        grids = calendar_grids()
        observed = np.array([grid.holds(free).mean() for grid in grids])
        chance = np.array([grid.holds(np.arange(1461)).mean() for grid in grids])
        surprise = (observed - chance) * np.sqrt(len(free) / (chance * (1 - chance)))
        share = (observed - chance) / (1 - chance)
        best = int(np.argmax(np.where((surprise > 4) & (observed * len(free) >= min_count), surprise, -1)))
        if surprise[best] > 4 and share[best] > 0.1:
            exits = exits._replace(grid=grids[best], share=float(share[best]))
    if roles.time and roles.time_unit:
        recorded = table.columns[roles.time].numbers()
        known = ~np.isnan(recorded)
        time_lattice = find_lattice(recorded[known], min_count)
        lengths = lengths_of(table, roles.time_unit)
        exits = exits._replace(time=fit_conversion(history.stop[known], recorded[known], time_lattice, lengths))
    return exits


def _fit_ticks(ticks: Ints, lattice: Lattice, min_count: int) -> TimeScale:
    """If any time passes the one that enough patients reached, all who reached it are pooled in a tail."""
    first, longest = find_reach(ticks, min_count)
    cap = cuts.bounds(ticks, min_count)[1]
    if ticks[-1] <= cap or cap <= first:
        return TimeScale(span=Conversion(lattice=lattice), first=first, last=cap)
    tail = fit_tail(limit_extremes(ticks, min_count)[ticks >= cap], cap, longest)
    return TimeScale(span=Conversion(lattice=lattice), first=first, last=cap - 1, tail=tail)


def fit_time_scale(table: Table, history: EventHistory, entry: Discretiser | None) -> TimeScale:
    roles = table.roles
    min_count = table.thresholds.min_count
    dated = entry is not None and entry.type == "date"
    lattice = Lattice() if dated and roles.exit else find_lattice(history.stop, min_count)
    time_scale = _fit_ticks(np.sort(lattice.ticks(history.stop)), lattice, min_count)
    if entry is None or history.entry is None:
        return time_scale
    end = float(day_number(roles.end_of_study)) if roles.end_of_study else None
    if history.exit is not None:
        exit_lattice = Lattice() if dated else find_lattice(history.exit, min_count)
        end = _latest(history.exit, exit_lattice, entry, min_count) if end is None else end
        return time_scale._replace(end=end, exits=_fit_exits(table, history, exit_lattice, end, dated))
    if not dated or not roles.time_unit:
        return time_scale
    lengths = lengths_of(table, roles.time_unit)
    alive = ~history.event
    if end is None:
        end = _latest(history.entry + history.stop * lengths[0], Lattice(), entry, min_count)
    span = fit_conversion(end - history.entry[alive], history.stop[alive], lattice, lengths)
    return time_scale._replace(end=end, span=span)
