"""Columns that are worked out from follow-up: a time that is cut short, and the state at a landmark."""

from collections import defaultdict
from collections.abc import Iterator
from math import log

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, spread_out
from cohortsynth.data.rules.expression import NULL, Expr, call, column, joined
from cohortsynth.data.rules.formulas import choose_formula, scale_by
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.stats.cuts import roundest

_FEWEST_UNCUT = 20
_GLANCE = 600
_MOST_STATES = 4
_MOST_STATUSES = 12
_SLIPS = 0.01
_MOST_SORTED = 20_000
_USUAL_LANDMARKS = (*(365.25 * years for years in range(1, 31)), 30, 90, 180, 28, *range(12, 121, 12), 6, 3)


def time_followed(evidence: RuleEvidence) -> Expr | None:
    roles = evidence.table.roles
    has_every_exit = roles.exit and not evidence.table.history.open_ended.any()
    if roles.entry and roles.exit and has_every_exit and not (roles.time and roles.time_unit == "days"):
        return call("-", column(roles.exit), column(roles.entry))
    return column(roles.time) if roles.time else None


def find_cut_follow_up(evidence: RuleEvidence) -> Iterator[Rule]:
    """Such as Stata's _t, where follow-up stops at five years."""
    if (time := time_followed(evidence)) is None:
        return
    times = evidence.cells.numbers(time)
    for name, values in evidence.numbers.items():
        longest = float(np.nanmax(values))
        uncut = (values < longest) & (values > 0) & (times > 0)
        is_cut = np.count_nonzero(values == longest) >= evidence.least and uncut.sum() >= _FEWEST_UNCUT
        if name in evidence.roles or evidence.is_date(name) or not is_cut:
            continue
        ratio = values[uncut].sum() / times[uncut].sum()
        if np.median(np.abs(values - ratio * times)[uncut]) > max(evidence.lattice(name).spacing, 0.01 * longest):
            continue
        if_floored = ratio + evidence.lattice(name).spacing / 2 / times[uncut].mean()
        dated = evidence.is_date(time.columns()[0])
        scaled = dict.fromkeys([*scale_by(time, ratio, dated), *scale_by(time, if_floored, dated)])
        rows = spread_out(np.flatnonzero(~np.isnan(values + times)), _GLANCE)
        cells = Cells({source: evidence.table.columns[source].take(rows) for source in time.columns()})
        if found := choose_formula(evidence, name, [call("least", expr, longest) for expr in scaled], cells, rows):
            yield found.rule


def _choose_landmark(last_before: float, first_after: float, time: Expr) -> Expr:
    usual = [mark for mark in _USUAL_LANDMARKS if last_before <= mark <= first_after]
    scale = 10**4
    mark = usual[0] if usual else roundest(round(last_before * scale), round(first_after * scale)) / scale
    return call("<=" if mark < first_after else "<", time, mark)


def _count_running(target: Facet, status: Facet, order: Ints) -> Ints:
    """Patients x statuses x states: those up to and with each patient."""
    counts = np.zeros((len(order), status.size, target.size), dtype=np.int32)
    counts[np.arange(len(order)), status.codes[order], target.codes[order]] = 1
    return counts.cumsum(axis=0, dtype=np.int32).astype(np.int64)


def _landmark_formula(evidence: RuleEvidence, target: Facet, time: Expr, times: Floats, order: Ints) -> Expr | None:
    status = evidence.levels(evidence.table.roles.event or "")
    order = order[(target.codes[order] < target.size) & (status.codes[order] < status.size)]
    if len(order) < _FEWEST_UNCUT:
        return None
    before = _count_running(target, status, order)
    after = before[-1] - before
    misfits = len(order) - before.max(axis=2).sum(axis=1) - after.max(axis=2).sum(axis=1)
    cuts = np.flatnonzero(np.diff(times[order]) > 0)
    if not len(cuts):
        return None
    best = cuts[misfits[cuts] == misfits[cuts].min()]
    explained = misfits[-1] - misfits[best[0]]
    tolerated = evidence.tolerated(misfits[-1], _SLIPS)
    if misfits[best[0]] > tolerated or explained < evidence.least or explained * log(len(order)) < bar(len(order) ** 2):
        return None
    is_early = _choose_landmark(float(times[order[best[0]]]), float(times[order[best[-1] + 1]]), time)
    results = [*target.constants, NULL]
    statuses = defaultdict(list)
    for index, sides in enumerate(zip(before[best[0]], after[best[0]], strict=True)):
        early, late = (int((side if side.any() else sides[0] + sides[1]).argmax()) for side in sides)
        statuses[early, late].append(index)
    events = [index for index, level in enumerate(status.constants) if level.text in evidence.table.roles.events]
    parts: list[Expr] = []
    for (early, late), group in sorted(statuses.items(), key=lambda item: bool({*events[:1]} & {*item[1]})):
        among = [] if {*events[:1]} & {*group} else [status.among(group)]  # the last also takes rare events
        parts += [joined("and", [*among, is_early]), results[early]] if early != late else []
        parts += [*among, results[late]]
    return call("case", *parts)


def find_landmarks(evidence: RuleEvidence) -> Iterator[Rule]:
    """A category that the status and the side of one time give, such as 'alive at one year', or Stata's _d."""
    time = time_followed(evidence)
    event = evidence.table.roles.event
    if time is None or not event or evidence.categories[event].size > _MOST_STATUSES:
        return
    times = evidence.cells.numbers(time)
    rows = spread_out(np.flatnonzero(~np.isnan(times)), _MOST_SORTED)
    order = rows[np.argsort(times[rows], kind="stable")]
    for name, facet in evidence.categories.items():
        if name in evidence.roles or not 1 < facet.size <= _MOST_STATES:
            continue
        # Being empty may be a state, or have nothing to do with follow-up.
        for target in [facet, evidence.levels(name)][: 1 + facet.size - len(facet.constants)]:
            if expr := _landmark_formula(evidence, target, time, times, order):
                yield Rule(expr=expr, target=name)
                break
