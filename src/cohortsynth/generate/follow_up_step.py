"""The last step: each way to leave follow-up draws a time, the earliest wins, and the end closes the rest."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from cohortsynth.core.arrays import Bools, Floats, Ints, IntVector, Vector
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Serial
from cohortsynth.core.notes import Note
from cohortsynth.core.record import Record, expect
from cohortsynth.core.wording import format_count, option
from cohortsynth.data.column import Column, day_of
from cohortsynth.data.domain import Roles
from cohortsynth.data.event_history import INITIAL_STATE, EventHistory
from cohortsynth.data.layout import ColumnFormat
from cohortsynth.data.table import Table
from cohortsynth.generate.discretiser import Discretiser
from cohortsynth.generate.hazards import Transition, fit_transition, share_lived, time_within_tick
from cohortsynth.generate.regression import Fitting, Regression
from cohortsynth.generate.time_scale import TimeScale, fit_time_scale
from cohortsynth.stats.families import Response, draw_outcomes, invert_hazard

_REDRAWS = 20
_NARROW = 10  # columns: a block is then too little work to share out, so the causes are fitted side by side

Lived = tuple[IntVector, Vector] | None
"""Ticks, and the share of each that those who leave in it live through."""


class Outcome(NamedTuple):
    status: Ints  # positions in `statuses`
    entry: Floats
    time: Floats | None
    exit: Floats | None


class CensoringLimits(NamedTuple):
    """How far each patient's follow-up went, in ticks, beside how far it could have gone."""

    recorded: Ints
    limit: Floats
    beyond: Bools
    at_limit: Bools
    capped: Bools  # by the longest follow-up, before the end of the study

    @classmethod
    def of(cls, time_scale: TimeScale, history: EventHistory) -> "CensoringLimits":
        entry = np.zeros(len(history.stop)) if history.entry is None else history.entry
        recorded, end_tick = time_scale.span.lattice.ticks(history.stop), np.floor(time_scale.until_end(entry))
        slack = 0 if time_scale.exits else time_scale.span.slack(dated=True)
        beyond = (recorded > time_scale.last) | (recorded > end_tick + slack)
        at_limit = (recorded >= time_scale.last) | (recorded >= end_tick - slack)
        capped = (recorded == time_scale.last) & (end_tick - slack > time_scale.last)
        return cls(recorded, time_scale.limit(entry), beyond, at_limit, capped)

    def at_risk(
        self, time_scale: TimeScale, history: EventHistory, closing: Collection[str], lived: Lived = None
    ) -> tuple[Floats, Bools]:
        """Each patient's time at risk, and who was still followed when follow-up stopped."""
        stays = (self.beyond & bool(closing)) | (self.at_limit & history.to_state.is_in(list(closing)).to_numpy())
        ticks = self.recorded.clip(time_scale.first, time_scale.last)
        share = time_within_tick(ticks, ~stays) if lived is None else np.interp(ticks, *lived)
        return np.where(stays, self.limit, np.minimum(ticks + share, self.limit)), stays


class FollowUpStep(Record):
    """`closing` are the statuses of those still followed when follow-up stops.

    Where survivors always reach the end of the study, one who entered too early to do so within the longest
    follow-up is moved to `earliest_survivor`.
    """

    time_scale: TimeScale
    transitions: tuple[Transition, ...]
    closing: tuple[str, ...]
    closing_shares: Vector
    earliest_survivor: float | None = None
    lived: Lived = Field(default=None, exclude=True, repr=False)  # real times, so never stored

    @property
    def statuses(self) -> list[str]:
        return [*(transition.to_state for transition in self.transitions), *self.closing]

    def check(self, earlier: Sequence[Discretiser]) -> None:
        expect(self.statuses and len(self.closing) == len(self.closing_shares), "the statuses")
        expect((self.closing_shares > 0).all(), "the closing shares")
        for transition in self.transitions:
            transition.regression.check(len(transition.starts), earlier)

    def with_regressions(self, others: Iterator[Regression]) -> "FollowUpStep":
        return self._replace(
            transitions=tuple(transition._replace(regression=next(others)) for transition in self.transitions)
        )

    def timed_by(self, history: EventHistory) -> "FollowUpStep":
        """Ready to observe blocks. The share of a tick that is lived depends on the hazard, of which one block of a
        sorted file says little, so it is taken from these patients."""
        reach = CensoringLimits.of(self.time_scale, history)
        ticks, stays = (
            reach.recorded.clip(self.time_scale.first, self.time_scale.last),
            reach.at_risk(self.time_scale, history, self.closing)[1],
        )
        distinct, first = np.unique(ticks, return_index=True)
        return self._replace(lived=(distinct, time_within_tick(ticks, ~stays)[first]))

    def observe(self, history: EventHistory) -> list[Response]:
        """What each hazard sees of these patients."""
        time, stays = CensoringLimits.of(self.time_scale, history).at_risk(
            self.time_scale, history, self.closing, self.lived
        )
        return [
            transition.observe(time, history.moves(transition.from_state, transition.to_state) & ~stays)
            for transition in self.transitions
        ]

    def observe_drawn(self, history: EventHistory, codes: Ints) -> list[Response]:
        """The same of patients whom these hazards generated. Only the tick in which each left is recorded, so they are
        given the time within it that their own hazard expects, which makes the score that of the tick.

        A status that both has a hazard and closes follow-up says nothing of that hazard in the closing tick.
        """
        reach = CensoringLimits.of(self.time_scale, history)
        time, stays = reach.at_risk(self.time_scale, history, self.closing, self.lived)
        tick = np.minimum(np.floor(time), reach.recorded.clip(self.time_scale.first))
        width = np.minimum(reach.limit - tick, 1)
        rate = sum((transition.rate_at(tick, codes) for transition in self.transitions), np.zeros(len(time)))
        time = np.where(stays, time, tick + width * share_lived(rate * width))
        response = []
        for transition in self.transitions:
            own_time = np.where(stays, tick, time) if transition.to_state in self.closing else time
            response.append(
                transition.observe(own_time, history.moves(transition.from_state, transition.to_state) & ~stays)
            )
        return response

    def draw(self, codes: Ints, entry: Floats, rng: np.random.Generator) -> Outcome:
        rows, limit = len(entry), self.time_scale.limit(entry)
        etas = [transition.regression.eta(codes) for transition in self.transitions]
        times = np.full((len(etas) + 1, rows), np.inf)
        open_: Bools = np.ones(rows, dtype=bool)
        # With no status for survivors, everyone must leave before the end: draw again until they do.
        for _ in range(1 if self.closing else _REDRAWS):
            for at, (transition, eta) in enumerate(zip(self.transitions, etas, strict=True)):
                times[at, open_] = invert_hazard(
                    eta if open_.all() else eta.compress(open_, axis=1),
                    transition.starts,
                    transition.stops,
                    rng.exponential(size=open_.sum()),
                )
            open_ = (times.min(axis=0) >= limit) & (limit < self.time_scale.last)
        stays = times.min(axis=0) >= limit
        if self.closing:
            last = len(etas) + draw_outcomes(np.log(self.closing_shares)[:, None], rng.random(rows))
        else:
            last = draw_outcomes(np.array([eta[-1] for eta in etas]), rng.random(rows))
        if self.earliest_survivor is not None:
            entry = np.where(stays, np.maximum(entry, self.earliest_survivor), entry)
            limit = self.time_scale.limit(entry)
        ticks = np.floor(np.where(stays, limit, times.min(axis=0))).astype(np.int64)
        at_end = stays & (self.time_scale.until_end(entry) < self.time_scale.last + 1) & bool(self.closing)
        status = np.where(stays, last, times.argmin(axis=0))
        return Outcome(status, entry, *self.time_scale.columns(ticks, entry, at_end, rng))

    def completed(
        self, columns: dict[str, Column], outcome: Outcome, formats: Mapping[str, ColumnFormat], roles: Roles
    ) -> dict[str, Column]:
        """The patients' other columns, with those of their follow-up."""
        assert roles.event
        own = {roles.event: Column.of_levels(pl.Series(self.statuses).gather(outcome.status), formats[roles.event])}
        for name, values in ((roles.entry, outcome.entry), (roles.time, outcome.time), (roles.exit, outcome.exit)):
            if name and values is not None:
                own[name] = Column.of_numbers(values, formats[name], columns[name].marks if name in columns else None)
        return columns | own

    def summary(self, roles: Roles) -> list[str]:
        kinds = dict.fromkeys(roles.event_values, "event")
        named = [
            f"{transition.to_state!r} ({kinds.get(transition.to_state, 'censoring')})"
            for transition in self.transitions
        ]
        return [f"hazards: {', '.join(named)}"] if named else []


def _find_closing_statuses(censored: dict[str, Bools], at_limit: Bools, min_count: int) -> dict[str, int]:
    """The kinds of censoring that the end of follow-up brings about, with the patients of each."""
    closed = {status: int((rows & at_limit).sum()) for status, rows in censored.items()}
    tied = {s: count for s, count in closed.items() if count >= max(min_count, censored[s].sum() / 2)}
    return tied or {max(closed, key=lambda status: closed[status]): 1} if closed else {}


def fit_follow_up(fitting: Fitting, table: Table) -> FollowUpStep:
    roles, min_count, history = table.roles, table.thresholds.min_count, table.history
    assert roles.event
    entry_scale = fitting.discretisers[fitting.plan.order.index(roles.entry)] if roles.entry else None
    time_scale = fit_time_scale(table, history, entry_scale)
    reach = CensoringLimits.of(time_scale, history)

    common = table.control.levels_generated(history.to_state)
    rows = {status: history.moves(INITIAL_STATE, status) for status in common}
    closing = _find_closing_statuses(
        {s: rows[s] for s in common if s not in roles.event_values}, reach.at_limit, min_count
    )
    time, stays = reach.at_risk(time_scale, history, closing)
    leaving = {status: gone for status in common if table.control.count(gone := rows[status] & ~stays) >= min_count}
    if not leaving and not closing:
        raise InputError(
            "too_few_patients",
            f"No value of {roles.event!r} is shared by {min_count} patients. Check {option('event')}.",
        )

    def fit_one(status: str) -> tuple[Transition, list[Note]]:
        own, formula = fitting.noting([]), fitting.plan.formula(roles.event or "")
        return fit_transition(
            own, formula, time_scale, status, time, leaving[status], status in roles.event_values
        ), own.notes

    transitions = []
    for transition, said in (fitting.executor if len(fitting.discretisers) <= _NARROW else Serial()).map(
        fit_one, [*leaving]
    ):
        transitions.append(transition)
        fitting.notes.extend(said)
    capped = np.count_nonzero(stays & reach.capped) >= min_count
    tied_to_end = entry_scale and closing and not capped and not closing.keys() & leaving.keys()
    step = FollowUpStep(
        time_scale=time_scale,
        transitions=tuple(transitions),
        closing=tuple(closing),
        closing_shares=np.array(list(closing.values())) / max(sum(closing.values()), 1),
        earliest_survivor=time_scale.earliest_entry_to_reach_the_end(entry_scale)
        if tied_to_end and entry_scale
        else None,
    )
    moved = (reach.beyond & bool(closing)) | (reach.recorded < time_scale.first) | (reach.recorded > time_scale.last)
    fitting.notes.extend(_notes(step, table, history, int(moved.sum())))
    return step


def _notes(step: FollowUpStep, table: Table, history: EventHistory, moved: int) -> list[Note]:
    roles, notes = table.roles, []
    if moved:
        notes.append(
            Note(
                "extremes_pulled_in",
                f"{roles.exit or roles.time!r}: extreme values of {format_count(moved, 'patient')} pulled in.",
                roles.exit or roles.time,
                count=moved,
            )
        )
    if rare := int((~history.to_state.is_in(step.statuses)).sum()):
        notes.append(
            Note(
                "rare_values",
                f"{roles.event!r}: a rare status of {format_count(rare, 'patient')} counted as censored.",
                roles.event,
                count=rare,
            )
        )
    if not set(step.statuses) & set(roles.event_values):
        notes.append(
            Note(
                "no_events",
                f"{roles.event!r} has no events, or too few to model, so no synthetic patient has one.",
                roles.event,
            )
        )
    if roles.entry and table.type_of(roles.entry) == "date" and not roles.end_of_study:
        if step.time_scale.end is None:
            remedy = f"Give {option('time_unit')} to keep follow-up within the dates of the data, or {option('end_of_study')}."
        else:
            remedy = f"Follow-up stops by {day_of(step.time_scale.end)}, which several patients reached."
        notes.append(
            Note(
                "no_end_of_study", f"No end of study was given or found, so censoring has a hazard of its own. {remedy}"
            )
        )
    return notes
