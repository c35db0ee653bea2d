"""The values that a column can take, numbered: its lattice or, for dates, such as every 15th of the month."""

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.record import Record
from cohortsynth.data.rules.evidence import lattice_of, spread_out
from cohortsynth.data.table import Table
from cohortsynth.stats.heaping import Grid, calendar_grids
from cohortsynth.stats.lattice import Lattice


class ValueGrid(Record):
    """Ranks are whole numbers held as floats, so that NaN can pass through."""

    lattice: Lattice
    grid: Grid = Grid()

    @classmethod
    def of(cls, table: Table, name: str) -> "ValueGrid":
        values = table.columns[name].numbers()
        days = spread_out(values[~np.isnan(values) & (table.format_of(name).holds == "date")].astype(np.int64), 5000)
        grids = [grid for grid in calendar_grids() if len(days) >= 40 and grid.holds(days).mean() >= 0.97]
        coarsest = min(grids, key=lambda grid: int(grid.count(np.array([0]), np.array([1461]))[0]), default=Grid())
        return cls(lattice=lattice_of(table, name), grid=coarsest)

    def at_most(self, values: Floats) -> Floats:
        return self._rank(np.floor(self.lattice.position(values) + 1e-3))

    def at_least(self, values: Floats) -> Floats:
        return self._rank(np.ceil(self.lattice.position(values) - 1e-3) - 1) + 1

    def values(self, ranks: Floats) -> Floats:
        return self.lattice.values(self.grid.point(np.nan_to_num(ranks).astype(np.int64))) + 0 * ranks

    def _rank(self, ticks: Floats) -> Floats:
        return self.grid.rank(np.nan_to_num(ticks).astype(np.int64)) + 0 * ticks
