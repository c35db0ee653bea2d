"""Dates and numbers that always stand in one order."""

from collections.abc import Collection
from itertools import permutations
from math import ceil

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, spread_out, surprise
from cohortsynth.data.rules.expression import Expr, call, column
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.study_end import DAYS_IN

_FEWEST_DATES = 20
_GLANCE = 300
_MOST_LOOSE = 4
_FEWEST_STEPS = 4  # of a category that may be a count


def end_of_follow_up(evidence: RuleEvidence) -> Expr | None:
    """The latest that the exit can have been, where the table has only the entry and the time."""
    roles = evidence.table.roles
    if roles.exit or not (roles.entry and roles.time and roles.time_unit and evidence.is_date(roles.entry)):
        return None
    if roles.time_unit == "days":
        return call("+", column(roles.entry), column(roles.time))
    length = DAYS_IN[roles.time_unit][0]
    return call("+", column(roles.entry), call("*", column(roles.time), length))


def _holds(evidence: RuleEvidence, low: Floats, high: Floats, dates: bool, needed: float) -> bool:
    known = np.flatnonzero(~np.isnan(low + high))
    broken = int((low > high).sum())
    apart = int((low < high).sum())
    if broken > evidence.tolerated(len(known)) or apart < max(_FEWEST_DATES, 15 * broken):
        return False
    if dates:  # events have an order even where their ranges hardly meet
        return True
    some = spread_out(known, 5000)
    expected = np.searchsorted(np.sort(high[some]), low[some]).mean() / len(some) * len(known)
    return bool(broken <= evidence.tolerated(expected) and surprise(broken, expected) >= needed)


def _pressed(low: Floats, high: Floats) -> bool:
    """Whether patients crowd against the limit, as they do against a real one and not in the tail of a difference."""
    gaps = (high - low)[~np.isnan(high - low)]
    return bool((gaps <= 0.5 * gaps.std()).mean() >= 0.03)


def find_orders(evidence: RuleEvidence, settled: Collection[frozenset[str]]) -> tuple[list[Rule], list[Facet]]:
    """Also the pairs that are often equal, as facets: a time to relapse equals follow-up where there was none."""
    sides = {
        column(name): (values, evidence.is_date(name))
        for name, values in evidence.numbers.items()
        if name not in evidence.categories or evidence.categories[name].size >= _FEWEST_STEPS
    }
    slack = 0
    if end := end_of_follow_up(evidence):
        roles = evidence.table.roles
        assert roles.time and roles.time_unit
        sides[end] = evidence.cells.numbers(end), True
        slack = ceil(evidence.lattice(roles.time).spacing * DAYS_IN[roles.time_unit][0]) * (roles.time_unit != "days")
    exprs = list(sides)
    some = spread_out(np.arange(len(evidence.table)), _GLANCE)
    values = [side for side, _ in sides.values()]
    dated = [dates for _, dates in sides.values()]
    names = [frozenset(expr.columns()) for expr in exprs]
    glance = np.array([value[some] for value in values])
    against = [(glanced > glance).sum(axis=1) for glanced in glance]
    pairs = [
        (low, high)
        for low, high in permutations(range(len(exprs)), 2)
        if dated[low] == dated[high] and not names[low] & names[high] and names[low] | names[high] not in settled
        if not names[low] | names[high] <= evidence.categories.keys()
    ]
    held = {}
    needed = bar(len(pairs))
    for low, high in pairs:
        # A time in months or years is rounded, so a date may lie just past it.
        for extra in dict.fromkeys((0, slack * (exprs[high] is end))):
            if against[low][high] <= 0.05 * len(some) + evidence.least + extra * len(some) and _holds(
                evidence, values[low], values[high] + extra, dated[low], needed
            ):
                held[low, high] = call("+", exprs[high], extra) if extra else exprs[high]
                break
    # Among many related measurements, some pairs are always in order by their levels alone.
    loose = [(low, high) for low, high in held if not dated[low] and not _pressed(values[low], values[high])]
    for pair in loose if len(loose) > _MOST_LOOSE else ():
        del held[pair]
    if end and column(end.columns()[0]) in sides:
        held[exprs.index(column(end.columns()[0])), len(exprs) - 1] = end
    absent = [np.isnan(value) for value in values]
    rules = []
    ties = []
    for (low, high), limit in held.items():
        between = (index for index in range(len(exprs)) if (low, index) in held and (index, high) in held)
        implied = any(not (absent[index] & ~absent[low] & ~absent[high]).any() for index in between)
        if implied or names[low] | names[high] <= evidence.roles:
            continue
        rules.append(Rule(expr=call(">", exprs[low], limit)))
        if (values[low] == values[high]).mean() >= 0.05:
            tied = [call(op, exprs[low], limit) for op in ("=", "<")]
            ties.append(evidence.facet(tuple(sorted(names[low] | names[high])), tied))
    return rules, ties
