"""A table as the search for rules sees it, and the standard of evidence that every kind of rule shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.data.rules.bind import level_of
from cohortsynth.data.rules.expression import Expr, call, column, joined, levels
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.table import Table
from cohortsynth.stats.lattice import Lattice, find_lattice

_FRIDAY = 5
_CHANCE = 0.002  # of finding any rule of one kind among independent columns


def bar(tests: float) -> float:
    """The evidence needed, as minus the log of a probability, when so many rules were tried."""
    return log(max(tests, 1) / _CHANCE)


def surprise(seen: float, expected: float) -> float:
    """A lower bound on minus the log of the chance that a Poisson count is as low."""
    return 0.0 if seen >= expected else expected - seen - seen * log(expected / max(seen, 1e-9))


def spread_out(rows: Ints, most: int) -> Ints:
    return rows[:: -(-len(rows) // most) or 1]


def entropy(counts: Ints | Floats) -> float:
    """Of all these patients together."""
    counts = counts[counts > 0]
    return float(-counts @ np.log(counts / max(counts.sum(), 1)))


@dataclass(frozen=True)
class Facet:
    """A way to sort patients into states, each a condition that enough of them meet. The code after the last state
    is for all others, whom no rule may name. Where the first states are a category's levels, `constants` has them."""

    columns: tuple[str, ...]
    codes: Ints
    states: Sequence[Expr]
    constants: Sequence[Expr] = ()
    unnamed: int = 0  # patients of levels that are too rare
    of_marks: bool = False  # its states are a number's marks, and having a value

    @property
    def size(self) -> int:
        return len(self.states)

    @property
    def of_presence(self) -> bool:
        return self.of_marks or (any(state.op == "missing" for state in self.states) and not self.constants)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=self.size + 1)

    def _listing(self, chosen: Sequence[int], negated: bool) -> Expr:
        subject = levels(self.columns[0])
        listed = sorted((self.constants[index] for index in chosen), key=str)
        if len(listed) == 1:
            return call("<>" if negated else "=", subject, *listed)
        return call("not", call("in", subject, *listed)) if negated else call("in", subject, *listed)

    def among(self, chosen: Sequence[int], others_too: bool = False) -> Expr:
        """True in these states. With `others_too` it may also be true of those in no state, if that is shorter."""
        named = [index for index in chosen if index < len(self.constants)]
        rest = [index for index in range(len(self.constants)) if index not in named]
        parts = [self.states[index] for index in chosen if index not in named]
        if named:
            by_the_rest = 0 < len(rest) < len(named) and (others_too or not self.unnamed)
            parts.insert(0, self._listing(rest if by_the_rest else named, by_the_rest))
        return joined("or", parts)


def crossed(first: Facet, second: Facet, rows: Ints | slice = slice(None)) -> Ints:
    cells = first.codes[rows] * (second.size + 1) + second.codes[rows]
    return np.bincount(cells, minlength=(first.size + 1) * (second.size + 1)).reshape(first.size + 1, -1)


class RuleEvidence:
    """`numbers` has the numbers, the dates, and the categories that are numbers."""

    def __init__(self, table: Table) -> None:
        self.cells = Cells(table.true_columns)
        self.least = table.thresholds.min_shown
        self.table = table
        self.roles = set(table.roles.follow_up.values())
        names = table.modelled()
        self.categories = {name: self._category(name) for name in names if table.type_of(name) == "category"}
        self.numbers = {
            name: values
            for name in names
            if table.format_of(name).holds != "text" and name != table.roles.event
            if np.count_nonzero(~np.isnan(values := table.true_columns[name].numbers())) >= 4 * self.least
            if np.nanmin(values) < np.nanmax(values)
        }
        self._lattices: dict[str, Lattice] = {}

    def tolerated(self, expected: float, share: float = 0.005) -> int:
        """Patients who may break a rule, where so many would by chance: a few slips, or too few to be shown."""
        return int(max(min(self.least - 1, expected / 15), share * expected))

    def is_date(self, name: str) -> bool:
        return self.table.format_of(name).holds == "date"

    def lattice(self, name: str) -> Lattice:
        if name not in self._lattices:
            self._lattices[name] = lattice_of(self.table, name)
        return self._lattices[name]

    def _category(self, name: str) -> Facet:
        texts = self.cells.series(levels(name))
        common = self.table.control.levels_shown(texts)
        constants = [level_of(self.table, name, level) for level in common]
        states = [call("=", levels(name), constant) for constant in constants]
        if texts.null_count() >= self.least:
            states.append(call("missing", levels(name)))
        places = {level: index for index, level in enumerate(common)}
        codes = texts.replace_strict(places, default=len(states), return_dtype=pl.Int64).to_numpy(writable=True)
        codes[texts.is_null().to_numpy()] = len(common)
        unnamed = np.count_nonzero((codes == len(states)) & texts.is_not_null().to_numpy())
        return Facet((name,), codes, states, constants, int(unnamed))

    def facet(self, columns: tuple[str, ...], states: Sequence[Expr]) -> Facet:
        """Of the states that enough patients are in. They may not overlap."""
        held = [(state, rows) for state in states if (rows := self.cells.truth(state)).sum() >= self.least]
        codes = np.full(len(self.table), len(held))
        for index, (_, rows) in enumerate(held):
            codes[rows] = index
        return Facet(columns, codes, [state for state, _ in held])

    def levels(self, name: str) -> Facet:
        """Of a category, with no state for being missing."""
        category = self.categories[name]
        return replace(
            category,
            codes=np.minimum(category.codes, len(category.constants)),
            states=category.states[: len(category.constants)],
        )

    def _presence(self, name: str) -> Facet:
        """Rare levels are made missing, so where there are enough of them, no rule may count on their being there."""
        absent = call("missing", levels(name))
        facet = self.facet((name,), [absent, call("not", absent)])
        category = self.categories.get(name)
        if category is None or category.unnamed < self.least or facet.size < 2:
            return facet
        return replace(facet, codes=(category.codes < len(category.constants)).astype(np.int64))

    def marks(self, name: str) -> list[Expr]:
        """Those of a number or a date that a rule may name."""
        marks = self.table.columns[name].marks
        shared = [] if marks is None or name in self.categories else self.table.control.levels_shown(marks)
        return [level_of(self.table, name, mark) for mark in sorted(shared)]

    def has_value(self, name: str) -> Expr:
        """Neither missing nor such a mark. It is never unknown."""
        present = call("not", call("missing", levels(name)))
        marks = self.marks(name)
        return call("and", present, call("not", call("in", levels(name), *marks))) if marks else present

    def lacks_value(self, name: str) -> Expr:
        absent = call("missing", levels(name))
        marks = self.marks(name)
        return call("or", absent, call("in", levels(name), *marks)) if marks else absent

    def _of_marks(self, name: str, marks: Sequence[Expr]) -> Facet:
        subject = levels(name)
        states = [*(call("=", subject, mark) for mark in marks), call("missing", subject)]
        return replace(self.facet((name,), [*states, call("not", call("in", subject, *marks))]), of_marks=True)

    def facets(self, name: str) -> Iterator[Facet]:
        """Missing, a mark or neither; for a date, weekend or not; the levels; and in a count, zero or not."""
        values = self.numbers.get(name, np.ones(1))
        if marks := self.marks(name):
            yield self._of_marks(name, marks)
        elif self.table.columns[name].values.has_nulls():
            yield self._presence(name)
        if self.table.type_of(name) == "date" and name in self.numbers and name != self.table.roles.exit:
            weekday = call("weekday", column(name))
            yield self.facet((name,), [call(">", weekday, _FRIDAY), call("<=", weekday, _FRIDAY)])
        if name in self.categories:
            yield self.levels(name)
        elif np.count_nonzero(values == 0) >= 0.05 * len(values) and np.nanmin(values) == 0 and name not in self.roles:
            yield self.facet((name,), [call("=", column(name), 0), call(">", column(name), 0)])


def lattice_of(table: Table, name: str) -> Lattice:
    values = table.columns[name].numbers()
    values = values[~np.isnan(values)]
    if table.format_of(name).holds == "date" or not len(values):
        return Lattice()
    return find_lattice(values, table.thresholds.min_count)
