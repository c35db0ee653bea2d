"""Columns that follow from others by a formula, and a source that is solved for, such as a birth date from an age."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats
from cohortsynth.core.record import Record
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.rules.expression import Expr, call, levels
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.value_grid import ValueGrid

DERIVED = "(derived)"
_DAYS = (-719_162, 2_932_896)  # the years 1 to 9999


class Derived(Record):
    """A `whole` column is missing just where its formula is unknown. The core may hold nothing of the column, or a
    mark where the formula gives it, or the column itself: then it can predict others, and the formula has the last
    word. `allowed` are the only levels that the column's type can hold, if it is such a type. `absent_as` is the
    mark that a whole column has in place of being missing."""

    kind: Literal["derived"] = "derived"
    name: str
    rule: Rule
    whole: bool
    in_core: Literal["nothing", "mark", "itself"]
    allowed: tuple[str, ...] | None = None
    absent_as: str | None = None

    def format_of(self, column_format: ColumnFormat) -> ColumnFormat:
        marked = self.in_core == "mark" and column_format.holds != "text"
        return column_format._replace(marks=(*column_format.marks, DERIVED)) if marked else column_format

    def reduce(self, table: Table) -> Column | None:
        real_column = table.columns[self.name]
        cells = Cells(table.columns)
        if self.in_core != "mark":
            return real_column if self.in_core == "itself" else None
        given = real_column.values.is_not_null() & cells.series(self.rule.expr).is_not_null()
        if real_column.values.dtype == pl.String:
            return Column(real_column.values.set(given, DERIVED))
        marks = nulls(len(table)) if real_column.marks is None else real_column.marks
        return Column(
            real_column.values.zip_with(~given, nulls(len(table)).cast(real_column.values.dtype)),
            marks.set(given, DERIVED),
        )

    def computed(self, columns: Mapping[str, Column], column_format: ColumnFormat) -> Column:
        cells = Cells(columns)
        lattice = self.rule.lattice
        if lattice is None:
            derived = Column.of_levels(cells.series(self.rule.expr).cast(pl.String), column_format)
        else:
            values = cells.numbers(self.rule.expr)
            values = np.where(
                (column_format.holds == "date") & ((values < _DAYS[0]) | (values > _DAYS[1])), np.nan, values
            )
            rounded = lattice.values(lattice.ticks(np.nan_to_num(values) + 1e-9 * lattice.spacing)) + 0 * values
            marks = nulls(len(values)).set(pl.Series(np.isnan(values)), self.absent_as)
            derived = Column.of_numbers(rounded, column_format, marks if column_format.marks else None)
        if self.allowed is None:
            return derived
        return Column.of_levels(
            derived.levels().set(~derived.levels().is_in(self.allowed).fill_null(False), None), column_format
        )

    def restore(self, columns: Mapping[str, Column], column_format: ColumnFormat, rng: np.random.Generator) -> Column:
        derived = self.computed(columns, column_format)
        if self.whole:
            return derived
        modelled = columns[self.name]
        drawn = columns[self.name].levels()
        marked = (drawn == DERIVED).fill_null(False)
        replaced = marked | (modelled.values.is_not_null() & derived.levels().is_not_null())
        values = derived.values.zip_with(replaced, modelled.values)
        if derived.marks is None or modelled.marks is None:
            return Column(values)
        return Column(values, derived.marks.zip_with(replaced, modelled.marks))


class Solved(Record):
    """The core models the formula's column. This source of it is drawn evenly from the values that give it back.
    They are sought among the ranks from `first` to `last`, over which the formula rises, or else falls."""

    kind: Literal["solved"] = "solved"
    name: str
    rule: Rule
    value_grid: ValueGrid
    rises: bool
    first: float
    last: float

    def format_of(self, column_format: ColumnFormat) -> ColumnFormat:
        return column_format

    def reduce(self, table: Table) -> None:
        return None

    def _first_past(self, columns: Mapping[str, Column], goal: Floats) -> Floats:
        """By bisection."""
        low = np.full(len(goal), self.first)
        high = np.full(len(goal), self.last)
        for _ in range(int(np.log2(self.last - self.first + 1)) + 1):
            middle = np.floor((low + high) / 2)
            values = _with(columns, self.name, self.value_grid.values(middle)).numbers(self.rule.expr)
            past = values >= goal if self.rises else values < goal
            low = np.where(past, low, np.minimum(middle + 1, high))
            high = np.where(past, middle, high)
        return np.asarray(low + 0 * (values + goal))

    def restore(self, columns: Mapping[str, Column], column_format: ColumnFormat, rng: np.random.Generator) -> Column:
        assert self.rule.target and self.rule.lattice
        goal = columns[self.rule.target].numbers()
        half = self.rule.lattice.spacing / 2
        start, stop = np.sort([self._first_past(columns, goal + side * half) for side in (-1, 1)], axis=0)
        ranks = start + np.floor(rng.random(len(goal)) * (stop - start))
        return Column.of_numbers(
            self.value_grid.values(ranks), column_format, nulls(len(goal)) if column_format.marks else None
        )


def _with(columns: Mapping[str, Column], name: str, values: Floats) -> Cells:
    return Cells({**columns, name: Column(pl.Series(values, nan_to_null=True))})


def _monotone(expr: Expr, name: str) -> bool:
    """Whether the column enters once, and only through steps that keep or reverse its order."""
    holding = [arg for arg in expr.args if name in arg.columns()]
    if expr.op in ("*", "/"):
        return expr.args[1].op == "number" and _monotone(expr.args[0], name)
    plain = expr.op in ("+", "-", "floor", "ceil", "round", "year", "years_between")
    return expr.op == "column" or (plain and len(holding) == 1 and _monotone(holding[0], name))


def missing_unlike(table: Table, first: Expr, second: Expr) -> int:
    cells = Cells(table.columns)
    return int(np.count_nonzero(cells.truth(call("missing", first)) != cells.truth(call("missing", second))))


def fit_solved(table: Table, rule: Rule, name: str) -> Solved | None:
    """None unless the formula can be solved for this source."""
    least = table.thresholds.min_count
    values = table.columns[name].numbers()
    if not rule.target or not rule.lattice or not _monotone(rule.expr, name) or np.isnan(values).all():
        return None
    if max(missing_unlike(table, levels(rule.target), other) for other in (levels(name), rule.expr)) >= least:
        return None
    value_grid = ValueGrid.of(table, name)
    if table.format_of(name).holds == "date":
        first, last = value_grid.at_most(np.array([-200_000.0, 200_000.0])).tolist()
    else:  # far wider than the data, and round, so that it tells nothing of them
        last = float(10 ** np.ceil(np.log10(np.nanmedian(np.abs(value_grid.at_most(values))) + 1) + 2))
        first = -last
    ends = [
        _with(table.columns, name, value_grid.values(np.full(len(table), end))).numbers(rule.expr)
        for end in (first, last)
    ]
    rises = bool((ends[1] > ends[0]).sum() > (ends[1] < ends[0]).sum())
    return Solved(name=name, rule=rule, value_grid=value_grid, rises=rises, first=first, last=last)
