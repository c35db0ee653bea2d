"""Cells that a condition on one or two columns leaves empty, as a form's branching does."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import log
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.rules.evidence import RuleEvidence, bar, entropy, spread_out
from cohortsynth.data.rules.expression import Expr, joined
from cohortsynth.data.rules.lookups import find_threshold
from cohortsynth.data.rules.rule import Rule, orderings
from cohortsynth.data.rules.small_groups import SMALL_GROUP

_GLANCE = 1000
_MOST_STATES = 12
_SLIPS = 0.01
_NEAR_THE_EDGE = 15  # patients
_MOSTLY = 0.7
_OPPOSITE = {"<": ">=", "<=": ">"}


class _Side(NamedTuple):
    """A number's low or high values, or with no sign some states of a category."""

    name: str
    sign: int


class _Condition(NamedTuple):
    shuts_out: Expr
    lets_in: Expr


def _negated(test: Expr) -> Expr:
    return test._replace(op=_OPPOSITE[test.op])


class _Search:
    """The columns that a condition may be on. A derived or an ordered one is not drawn as it is, so none can."""

    def __init__(self, evidence: RuleEvidence, unusable: Collection[str | None]) -> None:
        self.evidence = evidence
        self.rows = spread_out(np.arange(len(evidence.table)), _GLANCE)
        numbers = [name for name in evidence.numbers if name not in (*unusable, *evidence.categories)]
        self.categories = [n for n, f in evidence.categories.items() if n not in unusable and f.size <= _MOST_STATES]
        self.sides = [*map(_Side._make, product(numbers, (1, -1))), *(_Side(name, 0) for name in self.categories)]
        signed = [side.sign * evidence.numbers[side.name][self.rows] for side in self.sides if side.sign]
        self.signed = np.array(signed).reshape(-1, len(self.rows))

    def _unseen_states(self, name: str, inside: Bools, rows: Ints | slice) -> Bools:
        facet = self.evidence.categories[name]
        counts = np.bincount(facet.codes[rows][inside[rows]], minlength=facet.size + 1)
        return np.append(counts[:-1] <= _SLIPS * counts.sum() / 2, False)

    def best_sides(self, target: str, inside: Bools) -> list[_Side]:
        """The side that shuts out most of the other patients, and then the one that adds most to it."""
        glanced = inside[self.rows]
        if not glanced.any():
            return []
        slips = int(_SLIPS * glanced.sum() / 2)
        edges = np.partition(np.nan_to_num(self.signed[:, glanced], nan=np.inf), slips, axis=1)[:, slips]
        by_state = [
            self._unseen_states(name, inside, self.rows)[self.evidence.categories[name].codes[self.rows]]
            for name in self.categories
        ]
        shut_out = np.vstack([self.signed < np.where(edges < np.inf, edges, -np.inf)[:, None], *by_state]) & ~glanced
        shut_out[[side.name == target for side in self.sides]] = False
        chosen = []
        for _ in range(2):
            best = int(shut_out.sum(axis=1).argmax())
            if shut_out[best].sum() * len(inside) / len(glanced) >= SMALL_GROUP:
                chosen.append(self.sides[best])
                shut_out &= ~shut_out[best]
        return chosen

    def condition(self, side: _Side, inside: Bools, outside: Bools) -> _Condition | None:
        """`outside` are the patients whom it is to shut out."""
        if not side.sign:
            facet = self.evidence.categories[side.name]
            unseen = self._unseen_states(side.name, inside, slice(None))[:-1]
            if unseen.all() or not unseen.any():
                return None
            return _Condition(*(facet.among(np.flatnonzero(states).tolist()) for states in (unseen, ~unseen)))
        values = self.evidence.numbers[side.name]
        low, high = (values[group & ~np.isnan(values)] for group in (outside, inside)[:: side.sign])
        if min(len(low), len(high)) < SMALL_GROUP or low.min() >= high.max():
            return None
        is_low = find_threshold(self.evidence, side.name, low, high)
        return _Condition(*(is_low, _negated(is_low))[:: side.sign])


def _has_sharp_edge(values: Floats, let_in: Bools, inside: Bools) -> bool:
    """The patients just inside are filled in as often as the rest. A chance that merely fades is no condition."""
    nearest = np.flatnonzero(let_in)[np.argsort(values[let_in], kind="stable")[:_NEAR_THE_EDGE]]
    return bool(min(inside[nearest].mean(), inside[let_in].mean()) >= _MOSTLY)


def _find_conditions(search: _Search, sides: Sequence[_Side], inside: Bools) -> list[_Condition]:
    """Each is set again on the patients whom the other lets in."""
    conditions: dict[_Side, _Condition] = {}
    for side in (*sides[::-1], *sides[::-1]) if len(sides) > 1 else sides:
        others = [search.evidence.cells.truth(found.lets_in) for other, found in conditions.items() if other != side]
        if found := search.condition(side, inside, ~inside & np.all([np.ones_like(inside), *others], axis=0)):
            conditions[side] = found
    return [conditions[side] for side in sides] if len(conditions) == len(sides) else []


def _rules_for(search: _Search, sides: Sequence[_Side], state: Expr, opposite: Expr, one_way: bool) -> list[Rule]:
    """That patients are in the `state` only if they meet the conditions and, if it is so, always then."""
    evidence = search.evidence
    inside = evidence.cells.truth(state)
    if not (conditions := _find_conditions(search, sides, inside)):
        return []
    shuts_out = joined("or", [condition.shuts_out for condition in conditions])
    lets_in = joined("and", [condition.lets_in for condition in conditions])
    shut_out, let_in = evidence.cells.truth(shuts_out), evidence.cells.truth(lets_in)
    tolerated = evidence.tolerated(min(inside.sum(), (~inside).sum()), _SLIPS)
    slips = np.count_nonzero(inside & shut_out)
    if slips > tolerated or min(shut_out.sum(), let_in.sum()) < SMALL_GROUP:
        return []
    within = np.bincount(inside[let_in], minlength=2)
    evident = entropy(within + np.array([shut_out.sum(), 0])) - entropy(within) - slips * log(len(inside))
    if evident < bar(len(evidence.table.columns) * (len(search.sides) * len(inside)) ** len(sides)):
        return []
    only_if_let_in = Rule(expr=joined("and", [shuts_out, state]))
    if within[0] <= tolerated:
        return [only_if_let_in, Rule(expr=joined("and", [lets_in, opposite]))]
    edges = [side.sign * evidence.numbers[side.name] for side in sides if side.sign]
    return [only_if_let_in] if one_way and edges and all(_has_sharp_edge(x, let_in, inside) for x in edges) else []


def find_branching(evidence: RuleEvidence, derived: Collection[str | None], rules: Sequence[Rule]) -> Iterator[Rule]:
    """Beyond what one category tells, which is a combination. Of follow-up, a condition may be on the time alone."""
    table = evidence.table
    ordered = {name for rule in rules if orderings(rule) for name in rule.columns()} - evidence.roles
    search = _Search(evidence, {*derived, *ordered, table.roles.event, table.roles.exit})
    implied = {part for shape in table.layout.shapes for part in shape.parts if part != shape.name}
    for name in (name for name in table.modelled() if name not in (*derived, *evidence.roles, *implied)):
        if not search.sides or table.columns[name].values.null_count() < SMALL_GROUP:
            continue
        filled, empty = evidence.has_value(name), evidence.lacks_value(name)
        options = []
        for state, opposite in ((filled, empty), (empty, filled)):
            sides = search.best_sides(name, evidence.cells.truth(state))
            for chosen in (sides[:1], sides)[: len(sides)]:
                on_time = any(side.name == table.roles.time for side in chosen)
                is_usable = not on_time or (len(chosen) == 1 and name not in ordered and not evidence.marks(name))
                if is_usable and (len(chosen) > 1 or chosen[0].sign):
                    options.append(_rules_for(search, chosen, state, opposite, one_way=state is filled))
        yield from max(options, key=len, default=[])
