"""Outcome rates, copies and exposure within each level. What is far beyond chance is graded, however small the group.

The levels of the spec's subgroups are all listed. Of other columns, only those that stand out are.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools
from cohortsynth.core.finding import Estimate, Finding, Key
from cohortsynth.data.rules.small_groups import SMALL_GROUP
from cohortsynth.evaluate.associations import Subset, of_level
from cohortsynth.evaluate.closeness import INDEPENDENT, TOO_CLOSE, Neighbours, find_closeness
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import RELATIVE_GAP, Grading, Metric, Placement
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.round_steps import to_multiple
from cohortsynth.stats.intervals import Interval, difference, wilson

_FALSE_ALARMS = 0.001  # of each kind of comparison, over all the levels
_MOST_OUTCOMES = 30
_LEAST_SD = 0.1
_SIDE_BY_SIDE = (Placement("subgroups", "Subgroup"),)
_RATE = RELATIVE_GAP._replace(needs_evidence=True)
_EXPOSED = Grading("confidentiality", lambda excess: False, lambda excess: excess > 0.05, needs_evidence=True)
METRICS = (
    Metric("subgroup_outcome", "Gap in the outcome's rate, in SDs", _SIDE_BY_SIDE, _RATE),
    Metric("subgroup_copies", "Copied or nearly, beyond chance", _SIDE_BY_SIDE, _EXPOSED),
    Metric("subgroup_exposure", "Nearest to a synthetic patient, beyond chance", _SIDE_BY_SIDE, _EXPOSED),
    Metric("subgroup_share", "Gap in a level's share, in SDs", (Placement("subgroups"),), _RATE),
)


class _Level(NamedTuple):
    column: str
    title: str
    rows: Subset
    is_small: bool  # so that naming it could tell what its patients have


def _list_levels(schema: Schema) -> Iterator[_Level]:
    for index, category in enumerate(schema.categories):
        for code in range(len(category.labels) if np.count_nonzero(category.counts) > 1 else 0):
            is_small = category.counts[code] < SMALL_GROUP
            title = f"a level of under {SMALL_GROUP} patients" if is_small else category.title(code)

            if category.counts[code] >= schema.min_compared:
                yield _Level(category.name, title, of_level(index, code), is_small)


def _list_outcomes(schema: Schema) -> list[_Level]:
    """The event, and the rarer level of each column that has two, from the last. The first of these is the outcome."""
    outcomes = [
        _Level(category.name, category.title(1), of_level(index, 1), False)
        for index, category in enumerate(schema.categories)
        if len(category.labels) == 2 and category.counts[1] >= SMALL_GROUP and category.name != schema.roles.event
    ]
    if event := schema.roles.event:
        outcomes.append(_Level(event, "an event", lambda patients: patients.event, False))
    return outcomes[::-1][:_MOST_OUTCOMES]


def _rounded_share(hits: Bools, min_shown: int, confidence: float, worth: float = 1.0) -> Interval:
    """From counts as they may be shown. Each patient is `worth` so many independent ones."""
    patients = max(to_multiple(len(hits), min_shown), 1)
    return wilson(worth * min(to_multiple(int(hits.sum()), min_shown), patients), worth * patients, confidence)


def _rate_gap(measure: str, subject: str, ours: Bools, theirs: Bools, min_shown: int, confidence: float) -> Finding:
    if not len(theirs):
        return Finding(measure=measure, subject=subject, note="no synthetic patient is in it")
    real = _rounded_share(ours, min_shown, confidence)
    synthetic = wilson(int(theirs.sum()), len(theirs), confidence)
    gap = difference(*sorted((real, synthetic), reverse=True))
    value, low, high = np.array(gap) / max((real.value * (1 - real.value)) ** 0.5, _LEAST_SD)
    both = Estimate(value=real.value), Estimate(value=synthetic.value)
    return Finding(measure=measure, subject=subject, value=value, interval=(low, high), real=both[0], synthetic=both[1])


def _exposure(level: _Level, neighbours: Neighbours, min_shown: int, confidence: float) -> Iterator[Finding]:
    """A copy is far nearer than a patient's nearest real neighbour. By chance, that neighbour is as often far nearer
    than the next one, and is the nearest of all for half of the patients."""
    rows = level.rows(neighbours.targets)
    if rows.sum() < 2 * min_shown or neighbours.to_others.shape[1] < 2:
        note = "too few of its patients were searched for"
        yield from (
            Finding(measure=name, subject=level.title, note=note) for name in ("subgroup_copies", "subgroup_exposure")
        )
        return
    to_release = neighbours.to_release[rows]
    first, second = neighbours.to_others[rows].T
    copied, by_chance = (
        _rounded_share(a < TOO_CLOSE * b, min_shown, confidence) for a, b in ((to_release, first), (first, second))
    )
    nearer = _rounded_share(to_release < first, min_shown, confidence, INDEPENDENT)
    excesses = {
        "subgroup_copies": difference(copied, by_chance),
        "subgroup_exposure": difference(nearer, Interval(0.5, 0.5, 0.5)),
    }
    for name, excess in excesses.items():
        yield Finding(measure=name, subject=level.title, value=excess.value, interval=excess[1:], reference=0)


def _stands_out(finding: Finding) -> bool:
    return bool(finding.interval and finding.interval[0] > 0)


def _compare_level(
    level: _Level, outcomes: list[_Level], inputs: AssessmentInputs, confidence: Callable[[int], float]
) -> Iterator[Finding]:
    members, release, _ = inputs.coded
    min_shown = members.schema.min_shown
    both: list[Patients] = [search.sample.patients for search in (members, release)]
    rows = [level.rows(patients) for patients in both]
    rates = [Finding(measure="subgroup_outcome", subject=level.title, note="there is no other outcome of two levels")]
    for outcome in (outcome for outcome in outcomes if outcome.column != level.column):
        ours, theirs = (outcome.rows(patients)[inside] for patients, inside in zip(both, rows, strict=True))
        if outcome is outcomes[0]:
            gap = _rate_gap("subgroup_outcome", level.title, ours, theirs, min_shown, confidence(1))
            rates[0] = gap._replace(note=f"the share with {outcome.title}") if len(theirs) else gap
        else:
            subject = f"{outcome.title} among {level.title}"
            rates.append(_rate_gap("subgroup_share", subject, ours, theirs, min_shown, confidence(len(outcomes))))
    side_by_side = [rates[0], *_exposure(level, inputs.shared(find_closeness).neighbours, min_shown, confidence(1))]
    is_named = level.column in members.schema.spec.analysis.subgroups and not level.is_small
    if is_named or any(map(_stands_out, side_by_side)):
        yield from side_by_side
    if _stands_out(copies := side_by_side[1]):
        yield copies._replace(measure="near_copies")
    yield from filter(_stands_out, rates[1:])


def measure(inputs: AssessmentInputs) -> list[Finding]:
    schema = inputs.coded.members.schema
    levels = list(_list_levels(schema))
    outcomes = _list_outcomes(schema)
    findings: dict[Key, Finding] = {}
    for level in levels:
        for finding in _compare_level(level, outcomes, inputs, lambda tests: 1 - _FALSE_ALARMS / len(levels) / tests):
            shown = finding._replace(real=None, synthetic=None) if level.is_small else finding
            if finding.key not in findings or _stands_out(finding):
                findings[finding.key] = shown
    return list(findings.values())
