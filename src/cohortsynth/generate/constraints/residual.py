"""A number that others nearly determine. Bins cannot hold so tight a relation, so the core models what is left."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.record import Record
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.rules.evidence import lattice_of, spread_out
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.bounded import Limit, find_room
from cohortsynth.generate.constraints.value_grid import ValueGrid
from cohortsynth.stats.smooth_fit import SmoothFit, SmoothSearch
from cohortsynth.stats.tails import find_reach

_NEARLY = 0.15  # the SD of the residuals over that of the number
_MOST_SOURCES = 4
_MOST_ROWS = 2000
_FEWEST_DISTINCT = 20
_MOST_SHARED = 0.1  # of the patients at one value, which a residual would blur
_DECIMALS = 2


class Residual(Record):
    """Values stay within `reach`, which is in ranks of the grid, and within each patient's `limits`."""

    kind: Literal["residual"] = "residual"
    name: str
    sources: tuple[str, ...]
    fit: SmoothFit
    value_grid: ValueGrid
    reach: tuple[float, float]
    limits: tuple[Limit, ...] = ()

    def format_of(self, column_format: ColumnFormat) -> ColumnFormat:
        return column_format

    def _sources(self, columns: Mapping[str, Column]) -> Floats:
        return np.array([columns[name].numbers() for name in self.sources])

    def reduce(self, table: Table) -> Column:
        column = table.columns[self.name]
        residuals = self.fit.residuals(self._sources(table.columns), column.numbers())
        return Column.of_numbers(residuals.round(_DECIMALS), table.format_of(self.name), column.marks)

    def restore(self, columns: Mapping[str, Column], column_format: ColumnFormat, rng: np.random.Generator) -> Column:
        drawn = columns[self.name]
        values = self.fit.values(self._sources(columns), drawn.numbers())
        ranks = np.rint(self.value_grid.lattice.position(values)).clip(*self.reach)
        lower, upper = find_room(self.limits, self.value_grid, columns)
        ranks = np.where(np.isnan(ranks), ranks, np.fmin(np.fmax(ranks, lower), upper))
        return Column.of_numbers(self.value_grid.values(ranks), column_format, drawn.marks)


def _is_smooth(values: Floats) -> bool:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return len(counts) >= _FEWEST_DISTINCT and bool(counts.max() <= _MOST_SHARED * counts.sum())


def find_residuals(table: Table, usable: Collection[str], fixed: Collection[str]) -> Iterator[Residual]:
    """Among the `usable` columns. Each is fitted on those before it and on the `fixed` ones, which are no targets."""
    rows = spread_out(np.arange(len(table)), _MOST_ROWS)
    numbers = {
        name: table.columns[name].numbers()[rows].clip(-1e30, 1e30)
        for name in usable
        if table.type_of(name) == "number"
    }
    names = [name for name, values in numbers.items() if (~np.isnan(values)).sum() >= table.thresholds.min_fitted]
    names.sort(key=lambda name: name not in fixed)
    if len(names) < 2:
        return
    search = SmoothSearch(np.array([numbers[name] for name in names]))
    for target, name in enumerate(names):
        if not target or name in fixed or not _is_smooth(numbers[name]):
            continue
        found = search.best_fit(target, list(range(target)), _MOST_SOURCES)
        if found and found[1].error < _NEARLY:
            lattice = lattice_of(table, name)
            values = table.columns[name].numbers()
            reach = find_reach(np.sort(lattice.ticks(values[~np.isnan(values)])), table.thresholds.min_count)
            sources = tuple(names[index] for index in found[0])
            yield Residual(name=name, sources=sources, fit=found[1], value_grid=ValueGrid(lattice=lattice), reach=reach)
