"""A date or a day number that acts through its season, its weekday, or single days that many patients share.

The month and the weekday are categories of their own in the core, and the drawn day is then moved to one that has them.
A shared day gets a bin of its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.rules.values import month_of, weekday_of
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.bounded import Limit, find_room
from cohortsynth.generate.constraints.value_grid import ValueGrid

Part = Literal["month", "weekday"]
PART_OF: dict[Part, Callable[[Floats], Floats]] = {"month": month_of, "weekday": weekday_of}
LONGEST_SPAN = 200 * 366  # days
_KEYS_A_YEAR = 13 * 8
_PART_FORMAT = ColumnFormat(header="", holds="number")


class Calendar(Record):
    """`starts` has the first day of each year of the data, and then the day after the last; without a month among the
    `parts`, only the two ends. `limits` are those of a date that lies between others."""

    kind: Literal["calendar"] = "calendar"
    name: str
    parts: tuple[Part, ...]
    starts: tuple[int, ...]
    value_grid: ValueGrid
    shared_days: tuple[int, ...] = ()
    limits: tuple[Limit, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(len(self.starts) > 1 and 0 < self.starts[-1] - self.starts[0] <= LONGEST_SPAN, "the years")
        return self

    def name_of(self, part: str) -> str:
        return f"{self.name} ({part})"

    @property
    def formats(self) -> dict[str, ColumnFormat]:
        return {self.name_of(part): _PART_FORMAT for part in self.parts}

    def split(self, table: Table) -> Iterator[tuple[str, Column]]:
        days = table.columns[self.name].numbers()
        for part in self.parts:
            yield self.name_of(part), Column.of_numbers(PART_OF[part](days), _PART_FORMAT)

    def list_days(self) -> Floats:
        """Those that a patient can have."""
        days = np.arange(self.starts[0], self.starts[-1])
        return days[self.value_grid.grid.holds(days)].astype(float)

    def _keys(self, years: Ints, parts: Sequence[Floats]) -> Floats:
        """Equal for days of one year, month and, if it is given, weekday."""
        return np.asarray(_KEYS_A_YEAR * years + 8 * parts[0] + (parts[1] if len(parts) > 1 else 0))

    def _year_of(self, days: Floats) -> Ints:
        return np.searchsorted(self.starts[1:-1], days, side="right")

    def _move_within_year(self, days: Floats, wanted: Sequence[Floats], uniform: Floats) -> Floats:
        """Where the last year lacks the month, the one before has it."""
        every = self.list_days()
        offered = self._keys(self._year_of(every), [PART_OF[part](every) for part in self.parts])
        order = np.argsort(offered, kind="stable")
        moved = days.copy()
        for years_back in (1, 0):
            keys = self._keys(self._year_of(days) - years_back, wanted)
            first, stop = (np.searchsorted(offered[order], keys, side=side) for side in ("left", "right"))
            found = (stop > first) & ~np.isnan(days)
            moved[found] = every[order][(first + uniform * (stop - first)).astype(np.int64)[found]]
        return moved

    def _move_within_week(self, days: Floats, weekdays: Floats, columns: Mapping[str, Column]) -> Floats:
        lower, upper = map(self.value_grid.values, find_room(self.limits, self.value_grid, columns))
        lower = np.fmax(lower, self.starts[0])
        upper = np.fmin(upper, self.starts[-1] - 1)
        moved = days + (weekdays - weekday_of(days) + 3) % 7 - 3
        moved += 7 * (moved < lower) - 7 * (moved > upper)
        return np.where((moved >= lower) & (moved <= upper), moved, days)

    def restore(self, columns: Mapping[str, Column], column_format: ColumnFormat, rng: np.random.Generator) -> Column:
        drawn = columns[self.name]
        days = drawn.numbers()
        wanted = [columns[self.name_of(part)].numbers() for part in self.parts]
        if "month" in self.parts:
            days = self._move_within_year(days, wanted, rng.random(len(days)))
        elif self.parts:
            days = self._move_within_week(days, wanted[0], columns)
        return Column.of_numbers(days, column_format, drawn.marks)
