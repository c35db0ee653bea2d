"""A category that other categories determine, such as a stage group, or that is the bands of a number."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from math import log

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, crossed, entropy, spread_out
from cohortsynth.data.rules.expression import Expr, call, column, joined, levels, number
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.small_groups import lookup_exposes
from cohortsynth.data.rules.validation import gives_every_level
from cohortsynth.stats.cuts import roundest

_CANDIDATES = 7
_MOST_SOURCES = 4
_MOST_BRANCHES = 300
_MOST_BANDS = 30
_SLIPS = 0.01
_GLANCE = 2000

Branch = tuple[list[Expr], int]  # conditions, and the level that they lead to


def _cells(sources: Sequence[Facet], rows: Ints) -> tuple[Ints, Ints]:
    """A patient of each combination, and each patient's combination."""
    key = np.zeros(len(rows), dtype=np.int64)
    for source in sources:
        key = key * (source.size + 1) + source.codes[rows]
        key = np.unique(key, return_inverse=True)[1] if key.max() > 2**40 else key
    _, first, cell = np.unique(key, return_index=True, return_inverse=True)
    return rows[first], cell


def _misfits(target: Facet, sources: Sequence[Facet], rows: Ints) -> tuple[int, int]:
    """Patients outside the commonest level of their combination, and the number of combinations."""
    rows = rows[np.all([source.codes[rows] < source.size for source in sources], axis=0)]
    if not len(rows):
        return 0, 0
    first, cell = _cells(sources, rows)
    pairs, counts = np.unique(cell * target.size + target.codes[rows], return_counts=True)
    most = np.zeros(len(first), dtype=np.int64)
    np.maximum.at(most, pairs // target.size, counts)
    return int(len(rows) - most.sum()), len(first)


class _Decisions:
    """Turns a table of combinations into a short list of branches, each for enough patients at every level."""

    def __init__(
        self, evidence: RuleEvidence, target: Facet, sources: Sequence[Facet], rows: Ints, slips: float
    ) -> None:
        first, cell = _cells([target, *sources], rows)
        self.least = evidence.least
        self.sources = sources
        self.slips = slips
        self.size = target.size
        self.patients = np.bincount(cell)
        self.level = target.codes[first]
        self.codes = [source.codes[first] for source in sources]

    def _table(self, index: int, here: Bools) -> Floats:
        cells = self.codes[index][here] * self.size + self.level[here]
        rows = self.sources[index].size + 1
        return np.bincount(cells, self.patients[here], rows * self.size).reshape(rows, -1).astype(float)

    def _pure(self, table: Floats) -> Bools:
        totals = table.sum(axis=-1)
        return np.asarray((totals >= self.least) & (totals - table.max(axis=-1) <= self.slips * totals))

    def branches(self, here: Bools, free: list[int]) -> Iterator[Branch]:
        while here.any():
            if self._pure(totals := np.bincount(self.level[here], self.patients[here]).astype(float)):
                yield [], int(totals.argmax())
                return
            options = []
            for index in free:
                table = self._table(index, here)[:-1]
                pure = self._pure(table)
                level = table.argmax(axis=1)
                covered = np.bincount(level, table.max(axis=1) * pure)
                options.append((covered.max(), index, int(covered.argmax()), pure & (level == covered.argmax())))
            if not options or not max(option[0] for option in options):
                break
            _, index, best, chosen = max(options, key=lambda option: option[0])
            yield [self.sources[index].among(np.flatnonzero(chosen).tolist())], best
            here = here & ~np.append(chosen, False)[self.codes[index]]
        if len(free) > 1 and here.any():
            index = min(free, key=lambda index: (len(np.unique(self.codes[index][here])) < 2, self.sources[index].size))
            for state in np.flatnonzero(self._table(index, here)[:-1].sum(axis=1) >= self.least).tolist():
                for conditions, best in self.branches(
                    here & (self.codes[index] == state), [f for f in free if f != index]
                ):
                    yield [self.sources[index].states[state], *conditions], best


def _case(target: Facet, branches: Sequence[Branch]) -> Rule:
    parts = [p for when, level in branches for p in ([joined("and", when)] if when else []) + [target.constants[level]]]
    return Rule(expr=call("case", *parts), target=target.columns[0])


def _fits(evidence: RuleEvidence, rule: Rule, rows: Ints, tolerated: int) -> bool:
    breach = evidence.cells.series(rule.breach).gather(rows)
    return breach.null_count() <= 0.3 * len(rows) and int(breach.sum()) <= tolerated


def _from_categories(evidence: RuleEvidence, target: Facet, rows: Ints, tolerated: int) -> Rule | None:
    some = spread_out(rows, _GLANCE)
    others = [f for f in evidence.categories.values() if f is not target and f.size > 1]
    information = entropy(np.bincount(target.codes[some]))
    gains = []
    for other in others:
        counts = crossed(target, other, some) if target.size * other.size < 10**6 else np.zeros((1, 1), np.int64)
        gain = information + entropy(counts.sum(axis=0)) - entropy(counts.ravel())
        gains.append(gain - min((target.size - 1) * (other.size - 1) / 2, gain / 2))
    best = [others[index] for index in np.argsort(gains)[::-1][:_CANDIDATES] if gains[index] > 1]
    loosely = tolerated * len(some) / len(rows) * 2 + evidence.least
    if not best or sum(sorted(gains)[-_MOST_SOURCES:]) < information / 5 or _misfits(target, best, some)[0] > loosely:
        return None
    information = entropy(np.bincount(target.codes[rows]))
    for size in range(1, _MOST_SOURCES + 1):
        for sources in combinations(best, size):
            if _misfits(target, sources, some)[0] > loosely:
                continue
            misfits, cells = _misfits(target, sources, rows)
            cost = cells * log(target.size) + misfits * log(len(rows) * target.size)
            if misfits > tolerated or information - cost < bar(len(evidence.categories) ** (size + 1)):
                continue
            for slips in (0.0, 0.02, 0.1, 0.2) if misfits else (0.0,):
                decisions = _Decisions(evidence, target, sources, rows, slips)
                branches = list(decisions.branches(np.ones(len(decisions.level), dtype=bool), list(range(size))))
                whole = bool(branches) and (not branches[-1][0] or slips == 0.2 or not misfits)
                short = 1 < len(branches) <= _MOST_BRANCHES
                if whole and short and _fits(evidence, rule := _case(target, branches), rows, tolerated):
                    return None if lookup_exposes(evidence, rule) else rule
    return None


def find_threshold(evidence: RuleEvidence, name: str, below: Floats, above: Floats) -> Expr:
    """The roundest cut that parts two bands best."""
    cuts = np.unique(np.concatenate([below, above]))
    errors = len(below) - np.searchsorted(np.sort(below), cuts, side="right")
    index = min(int((errors + np.searchsorted(np.sort(above), cuts, side="right")).argmin()), len(cuts) - 2)
    lattice = evidence.lattice(name)
    if evidence.is_date(name):
        days = np.arange(cuts[index] + 1, cuts[index + 1] + 1).astype(np.int64).astype("datetime64[D]")
        rank = sum(days.astype(f"datetime64[{unit}]") == days for unit in "YM") - np.linspace(-0.5, 0.5, len(days)) ** 2
        return call("<", column(name), Expr(op="date", number=float(days[np.argmax(rank)].astype(np.int64))))
    power = 10.0 ** max(lattice.decimals, 0)
    cut = roundest(*np.rint(cuts[index : index + 2] * power).astype(np.int64).tolist()) / power
    return call("<=" if cut <= cuts[index] else "<", column(name), number(cut))


def _from_bands(
    evidence: RuleEvidence, target: Facet, rows: Ints, tolerated: int, orders: dict[str, Ints]
) -> Rule | None:
    bands = len(target.constants)
    for name, order in orders.items():
        glance = target.codes[order]
        glance = glance[glance < bands]
        chance = len(glance) - np.bincount(glance, minlength=1).max()
        if np.count_nonzero(np.diff(glance)) > bands + 2 * evidence.tolerated(chance, 2 * _SLIPS) + 2:
            continue
        known = rows[~np.isnan(evidence.numbers[name][rows])]
        groups = [evidence.numbers[name][known][target.codes[known] == level] for level in range(bands)]
        ranked = sorted((np.median(group), level) for level, group in enumerate(groups) if len(group) >= evidence.least)
        needed = bar(len(orders) * len(evidence.categories)) + (bands + tolerated) * log(len(rows))
        if len({middle for middle, _ in ranked}) < max(len(ranked), 2):
            continue
        if entropy(np.bincount(target.codes[known])) < needed:
            continue
        cuts = [([find_threshold(evidence, name, groups[a], groups[b])], a) for (_, a), (_, b) in pairwise(ranked)]
        rule = _case(target, [*cuts, ([call("not", call("missing", levels(name)))], ranked[-1][1])])
        if len(known) == len(rows) == len(evidence.table):
            rule = _case(target, [*cuts, ([], ranked[-1][1])])
        if _fits(evidence, rule, known, tolerated):
            return rule
    return None


def find_lookups(evidence: RuleEvidence) -> list[Rule]:
    """Some may contradict others on which column follows from which."""
    orders = {}
    found = []
    for name in evidence.numbers.keys() - evidence.categories.keys():
        some = spread_out(np.flatnonzero(~np.isnan(evidence.numbers[name])), _GLANCE // 2)
        orders[name] = some[np.argsort(evidence.numbers[name][some], kind="stable")]
    orders = {name: orders[name] for name in evidence.numbers if name in orders}
    for name, target in evidence.categories.items():
        if name in evidence.roles or len(target.constants) < 2:
            continue
        rows = np.flatnonzero(target.codes < len(target.constants))
        tolerated = evidence.tolerated(len(rows) - target.counts[: len(target.constants)].max(), _SLIPS)
        rule = _from_categories(evidence, target, rows, tolerated)
        if not rule and len(target.constants) <= _MOST_BANDS:
            rule = _from_bands(evidence, target, rows, tolerated, orders)
        if rule and gives_every_level(evidence, rule):
            found.append(rule)
    return found
