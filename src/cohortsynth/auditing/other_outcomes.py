"""Patients as the regressions would have seen them with another value, or with another end to follow-up."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.column import day_of
from cohortsynth.data.table import Table
from cohortsynth.generate.discretiser import Discretiser
from cohortsynth.generate.follow_up_step import CensoringLimits, FollowUpStep
from cohortsynth.generate.synthesizer import HasLikelihood, Observed
from cohortsynth.stats.design import Design
from cohortsynth.stats.families import time_at_risk

_TIME_BINS = 12
_SURELY_CENSORED = 6.9  # a cumulative hazard, which one patient in a thousand outlasts


def bin_label(discretiser: Discretiser, code: int) -> str:
    """A level, or the range that a bin is drawn from."""
    if not discretiser.margin or code >= discretiser.bins:
        level = discretiser.levels[code - discretiser.bins]
        return "(missing)" if level is None else level
    low, high = (ends[discretiser.margin.bin == code] for ends in discretiser.margin.ends())
    values = discretiser.lattice.values(np.array([low.min(), high.max()]))
    return " to ".join(dict.fromkeys(str(day_of(v)) if discretiser.type == "date" else f"{v:.10g}" for v in values))


def with_codes(core: HasLikelihood, table: Table, observed: Observed, changes: Mapping[int, Ints]) -> Observed:
    """With other codes in the columns at these positions. Time at risk stays as it was."""
    codes = observed.codes.copy()
    response = list(observed.responses)
    first = 0
    for index, step in enumerate(core.steps):
        last = first + len(step.regressions())
        if index in changes:
            codes[index] = changes[index]
            response[first:last] = step.observe(codes[index])
        first = last
    return Observed(codes, response)


def _time_edges(step: FollowUpStep, index: int) -> Floats:
    """Bins of a cause's intervals. The first and the last stand alone, since the extremes give most away."""
    transition = step.transitions[index]
    inner = np.linspace(1, len(transition.starts) - 1, _TIME_BINS - 1).astype(int).clip(0, len(transition.starts) - 1)
    return np.append(transition.starts[np.unique([0, *inner])], transition.stops[-1])


class _Hazards:
    """The fitted cumulative hazards of some patients, which are straight between the edges of all causes' intervals."""

    def __init__(self, step: FollowUpStep, codes: Ints) -> None:
        self._edges = np.unique(
            np.concatenate([[0.0], *(ends for c in step.transitions for ends in (c.starts, c.stops))])
        )
        self._edges = np.append(self._edges, self._edges[-1] + 1)
        self._heights = np.zeros((len(step.transitions), len(self._edges), codes.shape[1]))
        for height, transition in zip(self._heights, step.transitions, strict=True):
            rates = np.exp(
                Design(transition.regression.predictor).at(transition.regression.coefficients, codes).clip(-50, 50)
            )
            height += time_at_risk(transition.starts, transition.stops, self._edges).T @ rates
        self._total = self._heights.sum(axis=0)
        self._patients = np.arange(codes.shape[1])

    def cumulative(self, time: Floats) -> Floats:
        """Causes x patients."""
        index = (np.searchsorted(self._edges, time, side="right") - 1).clip(0, len(self._edges) - 2)
        share = ((time - self._edges[index]) / (self._edges[index + 1] - self._edges[index])).clip(0, 1)
        low = self._heights[:, index, self._patients]
        high = self._heights[:, index + 1, self._patients]
        return np.asarray(low + share * (high - low))

    def median_time(self, before: Floats, after: Floats) -> Floats:
        """Of those who leave between two times, from the cumulative hazards then."""
        start = before.sum(axis=0)
        stop = after.sum(axis=0)
        middle = start - np.log1p(np.expm1(start - stop) / 2)
        index = ((self._total <= middle).sum(axis=0) - 1).clip(0, len(self._edges) - 2)
        low = self._total[index, self._patients]
        high = self._total[index + 1, self._patients]
        share = ((middle - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        return np.asarray(self._edges[index] + share * (self._edges[index + 1] - self._edges[index]))


def _log_probability(way: int, before: Floats, after: Floats) -> Floats:
    """Of leaving in this way within a span, from the cumulative hazards at its ends."""
    within = np.maximum(after - before, 1e-300)
    total = within.sum(axis=0)
    return np.asarray(np.log(within[way] / total) + np.log(-np.expm1(-total)) - before.sum(axis=0))


class _Span(NamedTuple):
    label: str
    status: str
    way: int | None
    time: Floats
    reachable: Bools
    own: Bools
    log_probability: Floats


def _spans(step: FollowUpStep, table: Table, observed: Observed) -> Iterator[_Span]:
    """A time is within reach if the study lasted that long for the patient, and if others like them were still under
    observation then: nobody who entered a registry last year has ten years of follow-up."""
    history = table.history
    hazards = _Hazards(step, observed.codes)
    limits = CensoringLimits.of(step.time_scale, history)
    own_time, stays = limits.at_risk(step.time_scale, history, step.closing)
    censoring = [transition.to_state not in table.roles.events for transition in step.transitions]

    def observed_until(time: Floats, cumulative: Floats) -> Bools:
        return np.asarray((time <= own_time) | (cumulative[censoring].sum(axis=0) < _SURELY_CENSORED))

    for way, (transition, response) in enumerate(
        zip(step.transitions, observed.responses[-len(step.transitions) :], strict=False)
    ):
        left = np.where(response.counts > 0, transition.starts[response.outcome], np.nan)
        edges = _time_edges(step, way)
        before = hazards.cumulative(np.minimum(edges[0], limits.limit))
        for start, stop in pairwise(edges):
            low, high = step.time_scale.span.lattice.values(np.array([start, stop - 1], dtype=np.int64))
            label = f"{transition.to_state} after {' to '.join(dict.fromkeys((f'{low:.10g}', f'{high:.10g}')))}"
            end = np.minimum(stop, limits.limit)
            after = hazards.cumulative(end)
            reachable = (start < limits.limit) & observed_until(np.full(len(end), start), before)
            is_actual = (start <= left) & (left < stop)
            time = hazards.median_time(before, after).clip(np.minimum(start, end), end - 1e-6)
            yield _Span(
                label, transition.to_state, way, time, reachable, is_actual, _log_probability(way, before, after)
            )
            before = after
    if step.closing:
        at_end = hazards.cumulative(limits.limit)
        label = f"{' or '.join(step.closing)} to the end"
        time = np.where(stays, own_time, limits.limit)
        yield _Span(
            label, step.closing[0], None, time, observed_until(limits.limit, at_end), stays, -at_end.sum(axis=0)
        )


def list_other_outcomes(
    core: HasLikelihood, table: Table, observed: Observed
) -> Iterator[tuple[str, Bools, Observed, Floats]]:
    """Each way to leave in each span of time that the patient could have reached, and staying to the end. With it come
    its log odds against the patient's own status, at whatever time; they are minus infinity for that status itself."""
    step = core.follow_up
    assert step
    spans = list(_spans(step, table, observed))
    columns = len(observed.responses) - len(step.transitions)
    # Whoever is in no span had a rare status, which counts as censored.
    own_status = np.select([span.own for span in spans], [np.array(span.status) for span in spans], spans[-1].status)
    logs = [np.where(own_status == span.status, span.log_probability, -np.inf) for span in spans]
    own_log_probability = np.logaddexp.reduce(logs, axis=0)
    for span in spans:
        leaves = [np.full(len(table), way == span.way) for way in range(len(step.transitions))]
        hazards = [
            transition.observe(span.time, left) for transition, left in zip(step.transitions, leaves, strict=True)
        ]
        other = Observed(observed.codes, observed.responses[:columns] + hazards)
        log_odds = np.where(own_status == span.status, -np.inf, span.log_probability - own_log_probability)
        yield span.label, span.reachable & ~span.own, other, log_odds
