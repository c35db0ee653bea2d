"""Candidates for an empty region: a difference, a sum or a ratio of numbers that passes every real patient's."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Literal, NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.data.rules.evidence import RuleEvidence
from cohortsynth.data.rules.expression import Expr, call, column
from cohortsynth.data.rules.two_tables import Candidate, TwoTables
from cohortsynth.stats.cuts import roundest

_MOST_TRIED = 12_000
_MOST_IN_TOTALS = 12  # numbers, among which one is also compared with the sum of two
_MOST_KEPT = 60
_GIVEN_UP = 0.3  # of the other patients in a region, for a rounder bound
_DIGITS = 6
_OPERATIONS = {"-": np.subtract, "+": np.add, "/": np.divide}


class _Comparison(NamedTuple):
    """The `first` column less, plus or over the sum of the `others`."""

    first: str
    op: Literal["-", "+", "/"]
    others: tuple[str, ...]

    def values(self, numbers: dict[str, Floats]) -> Floats:
        with np.errstate(all="ignore"):
            values = _OPERATIONS[self.op](numbers[self.first], sum(numbers[name] for name in self.others))
            return np.asarray(values[np.isfinite(values)].round(9))

    def beyond(self, sign: int, bound: float) -> Expr:
        """With the first column on its own, so that the rule is an order which a generator can keep."""
        other = call("+", *map(column, self.others)) if len(self.others) > 1 else column(self.others[0])
        if self.op == "/":
            limit = other if bound == 1 else call("*", other, bound)
        elif self.op == "+":
            limit = call("-", bound, other) if bound else call("negative", other)
        else:
            limit = call("+" if bound > 0 else "-", other, abs(bound)) if bound else other
        return call(">" if sign > 0 else "<", column(self.first), limit)


def _list_comparisons(evidence: RuleEvidence, names: Sequence[str]) -> Iterator[_Comparison]:
    numbers = [name for name in names if not evidence.is_date(name)]
    for earlier, later in combinations(names, 2):
        if evidence.is_date(earlier) == evidence.is_date(later):
            yield _Comparison(later, "-", (earlier,))
    for earlier, later in combinations(numbers, 2):
        if min(np.nanmin(evidence.numbers[name]) for name in (earlier, later)) < 0:  # a change, and where it started
            yield _Comparison(later, "+", (earlier,))
        elif np.nanmin(evidence.numbers[earlier]) > 0:
            yield _Comparison(later, "/", (earlier,))
    for parts in combinations(numbers, 2) if len(numbers) <= _MOST_IN_TOTALS else ():
        yield _Comparison(parts[1], "+", (parts[0],))
        yield from (_Comparison(total, "-", parts) for total in numbers if total not in parts)


def _round_between(low: float, high: float) -> float:
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(max(abs(low), abs(high), 1e-9))))
    first = int(np.ceil(low * scale - 1e-6))
    return float(f"{roundest(first, max(int(high * scale) - 1, first)) / scale:.{_DIGITS}g}")


def find_comparisons(evidence: RuleEvidence, tables: TwoTables, names: Sequence[str]) -> list[Candidate]:
    names = [name for name in names if name in evidence.numbers]
    names = [name for name in names if name not in evidence.categories or evidence.categories[name].size > 3]
    real = {name: evidence.numbers[name][tables.real_rows] for name in names}
    other = {name: tables.other.numbers(column(name))[tables.other_rows] for name in names}
    comparisons = list(dict.fromkeys(islice(_list_comparisons(evidence, names), _MOST_TRIED)))
    found = []
    for comparison in comparisons:
        ours = comparison.values(real)
        theirs = comparison.values(other)
        if len(ours) < evidence.table.thresholds.min_fitted:
            continue
        ours.sort()
        for sign, slips in ((sign, slips) for sign in (1, -1) for slips in (0, 1, evidence.least - 1)):
            edge = sign * ours[-1 - slips if sign > 0 else slips]
            passing = sign * theirs > edge
            if tables.may_be_empty(np.array(slips), np.array(np.count_nonzero(passing))):
                bound = sign * _round_between(edge, float(np.quantile(sign * theirs[passing], _GIVEN_UP)))
                if bound and len(comparison.others) > 1:  # only a total and its parts are worth comparing
                    continue
                found.append((np.count_nonzero(passing), comparison.beyond(sign, bound + 0.0)))
    found.sort(key=lambda pair: -pair[0])
    return [
        Candidate(expr, 6 * len(comparisons)) for expr in dict.fromkeys(expr for _, expr in found[: 3 * _MOST_KEPT])
    ]
