"""Columns that sum up flags: a score with points for each, and a flag that says whether any other is raised."""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, entropy, spread_out
from cohortsynth.data.rules.expression import Expr, call, joined, number
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.validation import beats_typical_value, gives_every_level, split_patients

_GLANCE = 2000
_MOST_STATES = 6  # of an item
_MOST_ITEMS = 32
_MOST_TOTALS = 80  # distinct values of a score
_SLIPS = 0.02
_LEAST_EXPLAINED = 0.8


class _Answers(NamedTuple):
    """An indicator for each answer to each item but its commonest, after one for everyone."""

    items: list[Facet]
    item_of: Ints
    state_of: Ints
    indicators: Floats


def _list_items(evidence: RuleEvidence) -> list[Facet]:
    free = (facet for name, facet in evidence.categories.items() if name not in evidence.roles)
    return [facet for facet in free if 0 < len(facet.constants) <= _MOST_STATES]


def _list_answers(evidence: RuleEvidence, rows: Ints) -> _Answers:
    items = _list_items(evidence)
    pairs = [(index, state) for index, item in enumerate(items) for state in np.flatnonzero(item.counts)[1:]]
    indicators = np.array([np.ones(len(rows)), *(items[index].codes[rows] == state for index, state in pairs)])
    item_of, state_of = np.array([(-1, 0), *pairs]).T
    return _Answers(items, item_of, state_of, indicators)


def _fit_points(x: Floats, gram: Floats, y: Floats, keep: Bools) -> Floats:
    """By least squares on the patients who are kept."""
    gram = gram - x[:, ~keep] @ x[:, ~keep].T
    return np.linalg.solve(gram + 1e-6 * np.eye(len(x)), x @ np.where(keep, y, 0)).astype(float)


def _points_of(item: Facet, points: Floats, counts_missing: bool) -> Expr:
    """`points` has those of each state, the lowest being 0."""
    scored = [(value, np.flatnonzero(points == value).tolist()) for value in np.unique(points)[::-1]]
    parts = [part for value, states in scored for part in (item.among(states), number(float(value)))]
    return call("case", *parts[:-2], parts[-1]) if counts_missing else call("case", *parts)


def _score_formula(answers: _Answers, weights: Floats, values: Floats) -> Expr | None:
    constant = weights[0]
    terms = []
    for index, item in enumerate(answers.items):
        points = np.zeros(item.size + 1)
        points[answers.state_of[answers.item_of == index]] = weights[answers.item_of == index]
        is_missing = item.codes == len(item.constants)
        counts_missing = item.size == len(item.constants) or bool((~np.isnan(values[is_missing])).mean() > 0.5)
        points = points[: item.size if counts_missing else len(item.constants)]
        if points.any():
            constant += points.min()
            terms.append(_points_of(item, points - points.min(), counts_missing))
    if not 2 <= len(terms) <= _MOST_ITEMS:
        return None
    total, *rest = [*terms, *([number(float(constant))] if constant else [])]
    for term in rest:
        total = call("+", total, term)
    return total


def find_point_scores(evidence: RuleEvidence) -> Iterator[Rule]:
    """Such as the Charlson index. Points are whole or halves."""
    rows = spread_out(np.arange(len(evidence.table)), _GLANCE)
    answers = _list_answers(evidence, rows)
    if not 2 < len(answers.indicators) < len(rows) / 3:
        return
    gram = answers.indicators @ answers.indicators.T
    for name, values in evidence.numbers.items():
        y = values[rows]
        known = ~np.isnan(y)
        if name in evidence.roles or (2 * y[known] % 1).any() or not 2 < len(np.unique(y[known])) <= _MOST_TOTALS:
            continue
        own = [index for index, item in enumerate(answers.items) if item.columns == (name,)]
        others = ~np.isin(answers.item_of, own)
        x = answers.indicators[others]
        fitted = _fit_points(x, gram[np.ix_(others, others)], y, known)
        misses = np.abs(y - fitted @ x)
        if np.nanmean(misses**2) > (1 - _LEAST_EXPLAINED) * np.nanvar(y):
            continue
        weights = np.zeros(len(others))
        nearest = misses <= max(np.nanquantile(misses, 1 - _SLIPS), 0.5)
        weights[others] = np.rint(2 * _fit_points(x, gram[np.ix_(others, others)], y, nearest)) / 2
        used = np.flatnonzero(weights[1:]) + 1
        are_distinct = np.linalg.matrix_rank(gram[np.ix_(used, used)]) == len(used) if len(used) else False
        if not are_distinct or (expr := _score_formula(answers, weights, values)) is None:
            continue
        rule = Rule(expr=expr, target=name, lattice=evidence.lattice(name))
        _, telling = split_patients(values, np.flatnonzero(~np.isnan(values)))
        is_exact = evidence.cells.truth(rule.breach).sum() <= evidence.tolerated(known.sum(), _SLIPS)
        is_evident = entropy(np.unique(y[known], return_counts=True)[1]) > bar(len(evidence.numbers)) + 3 * len(x)
        predicts = beats_typical_value(evidence, rule, telling) and gives_every_level(evidence, rule)
        if is_exact and is_evident and predicts:
            yield rule


def find_any_of_flags(evidence: RuleEvidence) -> Iterator[Rule]:
    """Such as 'any complication' beside a box for each."""
    flags = [item for item in _list_items(evidence) if len(item.constants) == 2]
    if len(flags) < 3:
        return
    rows = spread_out(np.arange(len(evidence.table)), 10 * _GLANCE)
    raised = np.array([flag.codes[rows] == state for flag in flags for state in (0, 1)], dtype=np.float32)
    together = (raised @ raised.T).astype(np.int64)
    for index, (target, state) in enumerate((flag, state) for flag in flags for state in (0, 1)):
        opposite = index ^ 1
        implying = together[opposite] <= [evidence.tolerated(count, _SLIPS) for count in together.diagonal()]
        implying &= together[index] >= evidence.least
        implying[index] = False
        covers = raised[implying].sum(axis=0)
        uncovered = np.count_nonzero(raised[index] * (covers == 0))
        # One that adds no patient to the others may lie within the target by chance.
        alone = raised[index] * (covers == 1)
        needed = [other for other in np.flatnonzero(implying).tolist() if (raised[other] * alone).any()]
        counts = together.diagonal()[[index, opposite]]
        tolerated = evidence.tolerated(counts.min(), _SLIPS)
        cost = len(needed) * log(len(raised)) + tolerated * log(len(rows))
        if len(needed) < 2 or uncovered > tolerated or entropy(counts) < bar(len(raised)) + cost:
            continue
        any_raised = joined("or", [flags[other // 2].states[other % 2] for other in needed])
        expr = call("case", any_raised, target.constants[state], target.constants[1 - state])
        rule = Rule(expr=expr, target=target.columns[0])
        if evidence.cells.truth(rule.breach)[rows].sum() <= tolerated:
            yield rule
