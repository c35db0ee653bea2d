"""Candidates for an empty region: two or three conditions, each on one column."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohortsynth.core.arrays import Bools, Floats
from cohortsynth.data.rules.evidence import RuleEvidence
from cohortsynth.data.rules.expression import Expr, call, column, joined, levels, number
from cohortsynth.data.rules.two_tables import Candidate, TwoTables
from cohortsynth.stats import cuts

_COARSE = np.array([0.15, 0.33, 0.5, 0.67, 0.85])  # shares of the patients below each cut
_FINE = np.array([0.03, 0.08, 0.24, 0.41, 0.59, 0.76, 0.92, 0.97])
_FINEST = np.arange(1, 100) / 100
_MOST_LEVELS = 30
_MOST_PAIRED = 2000  # conditions
_MOST_WORK = 3e10  # conditions cubed times rows, for the triples
_MOST_KEPT = 60  # of each size

_Indicators = NDArray[np.float32]


class _Tests(NamedTuple):
    """Conditions x rows, of the real patients and of the others."""

    exprs: list[Expr]
    real: _Indicators
    other: _Indicators

    @classmethod
    def of(cls, exprs: list[Expr], tables: TwoTables) -> "_Tests":
        sides = ((tables.real, tables.real_rows), (tables.other, tables.other_rows))
        real, other = (np.array([cells.truth(e)[rows] for e in exprs], np.float32) for cells, rows in sides)
        return cls(exprs, real, other)


def _cut_points(evidence: RuleEvidence, name: str, shares: Floats) -> list[Expr]:
    """Round values among several patients, so that none is any one patient's."""
    values = evidence.numbers[name]
    lattice = evidence.lattice(name)
    ticks = np.sort(lattice.ticks(values[~np.isnan(values)]))
    low, high = cuts.bounds(ticks, evidence.least)
    inner = sorted({cut for cut in cuts.quantile_cuts(ticks, shares, evidence.least) if low < cut <= high})
    points = lattice.values(np.array(inner, dtype=np.int64)).tolist()
    return [Expr(op="date", number=point) if evidence.is_date(name) else number(point) for point in points]


def _conditions(evidence: RuleEvidence, name: str, shares: Floats, with_states: bool) -> Iterator[Expr]:
    category = evidence.categories.get(name)
    if name in evidence.numbers and (category is None or category.size > 3):
        yield from (call(op, column(name), cut) for cut in _cut_points(evidence, name, shares) for op in ("<", ">="))
    if not with_states:
        return
    if evidence.table.columns[name].values.null_count() >= evidence.least:
        yield from (absent := call("missing", levels(name)), call("not", absent))
    for constant in category.constants[:_MOST_LEVELS] if category else ():
        yield call("=", levels(name), constant)
        if category and len(category.constants) > 2:
            yield call("<>", levels(name), constant)


def _emptiest(tables: TwoTables, real: _Indicators, other: _Indicators) -> Iterator[tuple[float, int, int]]:
    """Of the pairs of these conditions, those that hold most of the others and next to no real patient."""
    theirs = np.triu(other @ other.T, 1)
    is_empty = tables.may_be_empty(real @ real.T, theirs)
    first, second = np.nonzero(is_empty)
    for index in np.argsort(-theirs[is_empty], kind="stable")[:_MOST_KEPT]:
        yield float(theirs[first[index], second[index]]), int(first[index]), int(second[index])


def _triples(tables: TwoTables, tests: _Tests) -> list[Candidate]:
    found = []
    for start, expr in enumerate(tests.exprs[:-2], 1):
        real, other = (side[start:].compress(side[start - 1] > 0, axis=1) for side in (tests.real, tests.other))
        later = tests.exprs[start:]
        found += [(rows, [expr, later[i], later[j]]) for rows, i, j in _emptiest(tables, real, other)]
    found.sort(key=lambda triple: -triple[0])
    return [Candidate(joined("and", parts), len(tests.exprs) ** 3 / 6) for _, parts in found[: 5 * _MOST_KEPT]]


def find_boxes(evidence: RuleEvidence, tables: TwoTables, names: Sequence[str]) -> list[Candidate]:
    """In a wide table the triples have coarser cuts, and then only the first columns, with the categories first."""
    names = sorted(names, key=lambda name: name not in evidence.categories)
    coarse = [expr for name in names for expr in _conditions(evidence, name, _COARSE, with_states=True)]
    fine = [expr for name in names for expr in _conditions(evidence, name, _FINE, with_states=False)]
    exprs = list(dict.fromkeys([*coarse, *fine]))[:_MOST_PAIRED]
    if len(exprs) < 2:
        return []
    tests = _Tests.of(exprs, tables)
    pairs = [
        Candidate(call("and", exprs[i], exprs[j]), len(exprs) ** 2 / 2)
        for _, i, j in _emptiest(tables, tests.real, tests.other)
    ]
    most = int((_MOST_WORK / (len(tables.real_rows) + len(tables.other_rows))) ** (1 / 3))
    return pairs + _triples(tables, _Tests(exprs[:most], tests.real[:most], tests.other[:most]))


def widen_box(evidence: RuleEvidence, box: Expr) -> Expr:
    """With each cut moved outwards as far as no more real patients come in."""
    parts = list(box.args)
    for index, part in enumerate(parts):
        if part.op not in ("<", ">="):
            continue
        name = part.args[0].text
        in_others: Bools = evidence.cells.truth(joined("and", parts[:index] + parts[index + 1 :]))
        outside = evidence.numbers[name][in_others & evidence.cells.truth(call("not", part))]
        points = _cut_points(evidence, name, _FINEST)
        if part.op == "<":
            wider = [cut for cut in points[::-1] if part.args[1].number < cut.number <= outside.min(initial=np.inf)]
        else:
            wider = [cut for cut in points if outside.max(initial=-np.inf) < cut.number < part.args[1].number]
        parts[index] = call(part.op, part.args[0], wider[0]) if wider else part
    return joined("and", parts)
