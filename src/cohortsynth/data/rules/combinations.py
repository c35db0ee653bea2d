"""Combinations that never occur though they should have by chance. Being missing counts as a level."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, crossed, entropy
from cohortsynth.data.rules.expression import joined
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.small_groups import exposed_states

_MOST_CELLS = 250_000
_EACH_CELL = log(100)


class _Block(NamedTuple):
    """One state of a facet, and the states of another that it never meets."""

    evidence: float
    first: int
    state: int
    second: int
    others: Ints
    unnamed_too: bool


def _empty(evidence: RuleEvidence, counts: Ints, state: int) -> tuple[Ints, float]:
    """The columns of the table that this row shuns, and the evidence for that, less the cost of choosing them."""
    seen = counts[state]
    totals = counts.sum(axis=0)
    expected = totals * seen.sum() / max(totals.sum(), 1)
    empty = seen <= np.maximum(np.minimum(evidence.least - 1, expected / 15), 0.005 * expected)
    if seen[empty].sum() > evidence.tolerated(expected[empty].sum()):
        empty = seen == 0
    # A small level joins only if it would hardly be empty at the rate of the levels that are not.
    rate = (seen[~empty].sum() + 0.5) / (totals[~empty].sum() + 1)
    empty &= -totals * np.log1p(-rate) >= _EACH_CELL
    if not empty.any() or empty.all() or not seen.any():
        return np.flatnonzero(empty), 0.0
    inside, outside = (np.array([seen[part].sum(), (totals - seen)[part].sum()]) for part in (empty, ~empty))
    choices = lgamma(len(empty) + 1) - lgamma(empty.sum() + 1) - lgamma((~empty).sum() + 1)
    return np.flatnonzero(empty), entropy(inside + outside) - entropy(inside) - entropy(outside) - choices


def _blocks(evidence: RuleEvidence, facets: Sequence[Facet], pair: tuple[int, int], needed: float) -> Iterator[_Block]:
    first, second = sorted(pair, key=lambda index: facets[index].size)
    whole = crossed(facets[first], facets[second])
    counts = whole[:-1, :-1]
    if counts.min() > max(evidence.least, 0.005 * counts.sum()):
        return
    if entropy(counts.sum(axis=0)) + entropy(counts.sum(axis=1)) - entropy(counts.ravel()) < needed:
        return
    rows = exposed_states(evidence, facets[first], facets[second])
    columns = exposed_states(evidence, facets[second], facets[first])
    counts = np.where(rows[:-1, None] | columns[:-1], 0, counts)  # so they are neither in a rule nor evidence for one
    found = [_empty(evidence, counts, state) for state in range(len(counts))]
    # Where two columns are known to exclude each other, less is asked of their other states.
    if max(evidence for _, evidence in found) >= needed:
        for state, (others, strength) in enumerate(found):
            if strength >= _EACH_CELL / 2:
                yield _Block(strength, first, state, second, others, not whole[state, -1] and not columns[-1])


def _of_status(evidence: RuleEvidence, facets: Sequence[Facet], blocks: list[_Block]) -> list[_Block]:
    """That nobody at some stage survived is a prognosis, not a rule. What counts for the status is a value that
    is recorded only with it, such as a cause of death, or a column that tells it."""
    roles = evidence.table.roles
    pair = [facets[index] for b in blocks[:1] for index in (b.first, b.second)]
    if all(facet.columns != (roles.event,) for facet in pair):
        return blocks
    other, status = sorted(pair, key=lambda facet: facet.columns == (roles.event,))
    counts = crossed(other, status)[:-1, :-1]
    died = counts[:, [constant.text in roles.events for constant in status.constants]].sum(axis=1)
    tells = np.minimum(died, counts.sum(axis=1) - died).sum() <= evidence.tolerated(died.sum())
    return blocks if tells or other.of_presence else []


def _rule(facets: Sequence[Facet], first: int, states: list[int], block: _Block) -> Rule:
    other = facets[block.second].among(block.others.tolist(), block.unnamed_too)
    parts = [facets[first].among(states), other][:: 1 if len(facets[first].constants) else -1]
    return Rule(expr=joined("and", parts))


def find_combinations(
    evidence: RuleEvidence, facets: Sequence[Facet], settled: Mapping[frozenset[str], bool]
) -> list[Rule]:
    """`settled` are pairs of columns that a formula ties already, and whether it also tells when they are missing."""
    facets = [facet for facet in facets if facet.size > 1]
    pairs = [
        (i, j)
        for (i, a), (j, b) in combinations(enumerate(facets), 2)
        if a.size * b.size <= _MOST_CELLS and not {*a.columns} & {*b.columns}
        if (whole := settled.get(frozenset(a.columns + b.columns))) is None
        or (not whole and (a.of_presence or b.of_presence))
    ]
    needed = bar(sum(min(facets[i].size, facets[j].size) for i, j in pairs))
    found = [b for pair in pairs for b in _of_status(evidence, facets, list(_blocks(evidence, facets, pair, needed)))]
    allowed: dict[int, dict[int, Bools]] = defaultdict(dict)
    kept: dict[tuple[object, ...], list[_Block]] = defaultdict(list)

    def rank(block: _Block) -> tuple[int, float]:
        return -sum(bool(facets[index].constants) for index in (block.first, block.second)), -block.evidence

    # Categories first, so that a score is tied to its site, and to a sex only through that.
    for block in sorted(found, key=rank):
        first = allowed[block.first]
        second = allowed[block.second]
        through = (index for index in first.keys() & second.keys() if not facets[index].counts[-1])
        if any(not (second[index][block.others] & first[index][block.state]).any() for index in through):
            continue
        if block.second not in first:
            first[block.second] = np.ones((facets[block.first].size, facets[block.second].size), dtype=bool)
            second[block.first] = first[block.second].T
        first[block.second][block.state, block.others] = False
        kept[block.first, block.second, block.unnamed_too, *block.others].append(block)
    groups = sorted(kept.values(), key=lambda blocks: sorted((blocks[0].first, blocks[0].second)))
    return [_rule(facets, blocks[0].first, [block.state for block in blocks], blocks[0]) for blocks in groups]
