"""Columns that come back much emptier, or with values of a kind that they never had."""

from collections.abc import Iterator

import numpy as np

from cohortsynth.core.arrays import Bools
from cohortsynth.core.finding import Finding
from cohortsynth.data.column import Column, count_levels
from cohortsynth.data.rules.two_tables import weigh_absence
from cohortsynth.data.rules.values import numbers_of
from cohortsynth.data.table import Table
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import DAMAGE_LIST, Metric
from cohortsynth.evaluate.patients import shared_range
from cohortsynth.evaluate.round_steps import to_multiple
from cohortsynth.stats.intervals import difference, wilson

METRICS = (
    Metric("emptier", "Rise in the share missing", (DAMAGE_LIST,)),
    Metric("new_kind", "Share with values of a new kind", (DAMAGE_LIST,)),
)
_MUCH_EMPTIER = 0.05
_CONFIDENCE = 0.9999
_EVIDENCE = 6.0  # minus the log of a chance
_WILD = 2  # times the real range, beyond it


def _emptier(name: str, real: Column, other: Column, min_shown: int) -> Iterator[Finding]:
    ours = wilson(
        min(to_multiple(real.levels().null_count(), min_shown), len(real.values)), len(real.values), _CONFIDENCE
    )
    rise = difference(wilson(other.levels().null_count(), len(other.values), _CONFIDENCE), ours)
    if rise.value >= _MUCH_EMPTIER and rise.low > 0:
        yield Finding(measure="emptier", subject=name, value=rise.value, reference=0)


def _kinds_of_number(real: Column, other: Column, min_shown: int) -> Iterator[tuple[str, int, Bools]]:
    """Each kind, the real patients who have it, and the others who do."""
    ours, theirs = real.numbers(), other.numbers()
    low, high = shared_range(ours, min_shown)
    reach = _WILD * (high - low) or np.inf
    yield "negative values", int((ours < 0).sum()), theirs < 0
    yield "fractions", int((ours % 1 > 0).sum()), theirs % 1 > 0
    real_wild, wild = ((values < low - reach) | (values > high + reach) for values in (ours, theirs))
    yield "values far outside the real range", int(real_wild.sum()), wild
    if other.marks is not None:
        known = [] if real.marks is None else list(count_levels(real.marks))
        yield "texts in place of a value", 0, (~other.marks.is_in(known)).fill_null(False).to_numpy()


def _new_levels(table: Table, name: str, other: Column) -> tuple[str, int, Bools]:
    """New patients bring new levels as often as a real patient is alone in theirs. A whole number between two real
    ones is no new kind, and nor is the status that rare events were pooled under."""
    counts = table.control.count_levels(table.columns[name].levels())
    known = [*counts, *(table.roles.events if name == table.roles.event else ())]
    is_new = (~other.levels().is_in(known)).fill_null(False).to_numpy()
    if table.format_of(name).holds == "number":
        low, high = shared_range(table.columns[name].numbers(), 1)
        values = numbers_of(other)
        is_new = is_new & ~((values % 1 == 0) & (values > low) & (values < high))
    return "levels that no real patient has", sum(count == 1 for count in counts.values()), is_new


def measure(inputs: AssessmentInputs) -> Iterator[Finding]:
    real = inputs.real.sample_with_coverage_rows()
    other = inputs.synthetic.table
    min_shown = real.thresholds.min_shown
    for name in real.modelled():
        columns = real.columns[name], other.columns[name]
        yield from _emptier(name, *columns, min_shown)
        is_category = real.type_of(name) == "category"
        for kind, ours, theirs in (
            [_new_levels(real, name, columns[1])] if is_category else _kinds_of_number(*columns, min_shown)
        ):
            evidence = weigh_absence(ours, int(theirs.sum()), len(real) / (len(real) + len(other)))
            if evidence >= _EVIDENCE * (1 + (ours > 0)) and (is_category or ours < min_shown):
                yield Finding(measure="new_kind", subject=f"{kind} in {name}", value=float(theirs.mean()), reference=0)
                break
