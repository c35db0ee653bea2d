"""A column that is empty when follow-up was too short for it, such as a score at 90 days.

Follow-up is drawn last, so the core gives every patient a value, and those without the time for it then lose theirs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cohortsynth.core.record import Record
from cohortsynth.data.column import Column
from cohortsynth.data.rules.expression import Expr, call, levels
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.shapes.partial_date import PartialDate
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.masks import probes
from cohortsynth.generate.discretiser import Discretiser, fit_discretiser
from cohortsynth.stats.hashing import spread_evenly


def _choose(chosen: pl.Series, first: Column, second: Column) -> Column:
    marks = None if first.marks is None or second.marks is None else first.marks.zip_with(chosen, second.marks)
    return Column(first.values.zip_with(chosen, second.values), marks)


class Blank(Record):
    """`others` is the column among the patients who may have it."""

    name: str
    when: Expr
    others: Discretiser

    def fill(self, table: Table) -> Column:
        """Each such patient has a fixed place among the values of the others."""
        shares = np.cumsum(self.others.shares) / self.others.shares.sum()
        codes = np.searchsorted(shares[:-1], spread_evenly(table.rows))
        low, high = probes(self.others)[[0, -1]][:, codes]
        ticks = self.others.lattice.ticks(np.nan_to_num(low + spread_evenly(table.rows, 2**0.5) * (high - low)))
        filling = self.others.column(codes, self.others.lattice.values(ticks) + 0 * low, table.format_of(self.name))
        column = table.columns[self.name]
        if column.values.dtype == pl.String:  # a table that is aligned with another holds its categories as text
            filling = Column(filling.levels())
        return _choose(pl.Series(Cells(table.columns).truth(self.when)), filling, column)

    def restore(self, columns: Mapping[str, Column]) -> Column:
        drawn = columns[self.name]
        emptied = pl.Series(Cells(columns).truth(self.when))
        return Column(drawn.values.set(emptied, None), None if drawn.marks is None else drawn.marks.set(emptied, None))


def find_blanks(table: Table, rules: Sequence[Rule]) -> Iterator[Blank]:
    derived = {rule.target for rule in rules}
    for rule in (rule for rule in rules if not rule.target and rule.expr.op == "and" and len(rule.expr.args) == 2):
        for when, filled in (rule.expr.args, rule.expr.args[::-1]):
            name = filled.columns()[0] if filled.columns() else ""
            kind = table.type_of(name)
            is_free = name not in (*derived, *table.roles.follow_up.values())
            is_on_time = when.columns() == [table.roles.time]
            if is_on_time and is_free and filled == call("not", call("missing", levels(name))):
                assert kind not in ("id", "omit")
                others = table.columns[name].filter(~Cells(table.columns).truth(when))
                if len(others.values) >= table.thresholds.min_fitted:
                    discretiser, _ = fit_discretiser(name, kind, others, table.thresholds.min_count)
                    yield Blank(name=name, when=when, others=discretiser)


def fill_gaps(table: Table, blanks: Sequence[Blank]) -> Table:
    """With the blanks filled, and with a day for each covariate that is known only to its month or year."""
    partial = [shape for shape in table.layout.shapes_of(PartialDate) if table.type_of(shape.name) == "date"]
    covariates = [shape for shape in partial if shape.name not in table.roles.follow_up.values()]
    filled = {shape.name: shape.spread(table.columns, table.rows) for shape in covariates}
    filled |= {blank.name: blank.fill(table) for blank in blanks}
    return replace(table, columns=table.columns | filled) if filled else table
