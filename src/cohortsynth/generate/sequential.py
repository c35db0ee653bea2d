"""The sequential core: columns drawn one after another, each from a regression on those before it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Ints
from cohortsynth.core.executor import Executor, Progress, Serial
from cohortsynth.core.notes import Note
from cohortsynth.core.record import Record
from cohortsynth.core.spec import Spec
from cohortsynth.core.streams import Streams
from cohortsynth.core.wording import format_count, format_names
from cohortsynth.data.column import Column
from cohortsynth.data.domain import Roles
from cohortsynth.data.layout import ColumnFormat
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.table import Table
from cohortsynth.generate.calibration import MOST_PATIENTS, calibrate
from cohortsynth.generate.column_step import ColumnStep, fit_column
from cohortsynth.generate.constraints.masks import build_boxes, build_masks, find_edges
from cohortsynth.generate.discretiser import fit_discretiser
from cohortsynth.generate.follow_up_step import FollowUpStep, fit_follow_up
from cohortsynth.generate.plan import make_plan
from cohortsynth.generate.regression import Fitting, Regression
from cohortsynth.stats.families import Family, Hazard, Response, Softmax

_SIDE_BY_SIDE = 12  # from so many columns on, their steps are fitted in parallel


class Observed(NamedTuple):
    """Patients as the likelihood sees them."""

    codes: Ints  # columns x patients
    response: list[Response]  # by each regression


class Sequential(Record):
    method: Literal["sequential"] = "sequential"
    steps: tuple[ColumnStep, ...]
    follow_up: FollowUpStep | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        discretisers = [step.discretiser for step in self.steps]
        for at, step in enumerate(self.steps):
            step.check(discretisers[:at])
        if self.follow_up:
            self.follow_up.check(discretisers)
        return self

    def regressions(self) -> list[Regression]:
        hazards = [transition.regression for transition in self.follow_up.transitions] if self.follow_up else []
        return [regression for step in self.steps for regression in step.regressions()] + hazards

    def families(self) -> list[Family]:
        """Of each regression."""
        hazards = (
            [Hazard(transition.stops - transition.starts) for transition in self.follow_up.transitions]
            if self.follow_up
            else []
        )
        return [*(Softmax() for step in self.steps for _ in step.regressions()), *hazards]

    def with_regressions(self, regressions: Iterable[Regression]) -> "Sequential":
        others = iter(regressions)
        steps = tuple(step.with_regressions(others) for step in self.steps)
        return self._replace(steps=steps, follow_up=self.follow_up and self.follow_up.with_regressions(others))

    def observe(self, table: Table, drawn: bool = False) -> Observed:
        """The patients that it was fitted to, or else those `drawn` from it."""
        codes = np.zeros((len(self.steps), len(table)), dtype=np.int64)
        for at, column in enumerate(self.steps):
            codes[at] = column.discretiser.encode(table.columns[column.name])
        hazards = []
        if step := self.follow_up:
            hazards = step.observe_drawn(table.history, codes) if drawn else step.observe(table.history)
        return Observed(codes, self.seen_in_columns(codes) + hazards)

    def seen_in_columns(self, codes: Ints) -> list[Response]:
        """By every regression but the hazards."""
        steps = zip(self.steps, codes, strict=True)
        return [one for step, own in steps for one in step.without_barred(step.observe(own), codes)]

    def drawn(self, rng: np.random.Generator) -> "Sequential":
        """At one data set's own parameters, if the model draws them."""
        return self.with_regressions([regression.drawn(rng) for regression in self.regressions()])

    def draw(self, size: int, streams: Streams, formats: Mapping[str, ColumnFormat], roles: Roles) -> dict[str, Column]:
        codes = np.zeros((len(self.steps), size), dtype=np.int64)
        columns, entry = {}, np.zeros(size)
        for at, step in enumerate(self.steps):
            rng = streams(at)
            codes[at] = step.draw_codes(codes[:at], rng)
            numbers = step.discretiser.draw_numbers(codes[at], rng)
            columns[step.name] = step.discretiser.column(codes[at], numbers, formats[step.name])
            entry = numbers if step.name == roles.entry else entry
        if not self.follow_up:
            return columns
        outcome = self.follow_up.draw(codes, entry, streams(len(self.steps)))
        return self.follow_up.completed(columns, outcome, formats, roles)

    def levels(self, roles: Roles) -> dict[str, set[str]]:
        """The levels and marks that can be generated, by column."""
        levels = {step.name: {level for level in step.discretiser.levels if level is not None} for step in self.steps}
        return levels | ({roles.event: set(self.follow_up.statuses)} if self.follow_up and roles.event else {})

    def description(self, spec: Spec) -> str:
        """To follow 'generated by'."""
        return f"sequential regressions (model {spec.model.name}{', shrunk' * spec.model.shrink}, {self._sampled()})"

    def _sampled(self) -> str:
        drawn = any(regression.root is not None for regression in self.regressions())
        return f"sampled at {'drawn' if drawn else 'the fitted'} parameters"

    def summary(self, spec: Spec, roles: Roles) -> list[str]:
        regressions = self.regressions()
        parameters = sum(regression.predictor.size for regression in regressions)
        lines = [
            f"model {spec.model.name}: {format_count(len(regressions), 'regression')}, "
            f"{format_count(parameters, 'parameter')}, {self._sampled()}"
        ]
        if self.steps:
            lines.append(f"order: {format_names((step.name for step in self.steps), 16)}")
        return lines + (self.follow_up.summary(roles) if self.follow_up else [])


def calibrate_core(core: Sequential, table: Table) -> Sequential:
    """With its intercepts corrected, if it is a model that gets that. `table` is what it was fitted to."""
    plan = make_plan(table)
    if plan.on_ladder or len(table) > MOST_PATIENTS:
        return core
    steps, follow_up = calibrate(plan, core.steps, core.follow_up, table.roles.entry)
    return core._replace(steps=tuple(steps), follow_up=follow_up)


def fit_sequential(
    table: Table, executor: Executor, progress: Progress, forbidden: Sequence[Expr] = ()
) -> tuple[Sequential, list[Note]]:
    """The core, and what was done to rare values. What is `forbidden` gets no chance, as far as codes can tell it."""
    plan = make_plan(table)
    notes, discretisers, total = plan.notes(), [], len(plan.order) + bool(plan.event)
    codes = np.zeros((len(plan.order), len(table)), dtype=np.int64)
    for at, name in enumerate(plan.order):
        progress("Binning", at, len(plan.order))
        kind, column = table.type_of(name), table.columns[name]
        assert kind not in ("id", "omit")
        discretiser, said = fit_discretiser(
            name, kind, column, plan.settings.min_count, plan.by_periods(name), find_edges(name, forbidden)
        )
        discretisers.append(discretiser)
        notes += said
        codes[at] = discretiser.encode(column)
    boxes = build_boxes(build_masks(forbidden, plan.order, discretisers, table.layout.formats), len(discretisers))
    fitting, steps, follow_up = Fitting(plan, discretisers, codes, executor, notes), list[ColumnStep](), None

    def own_step(at: int) -> tuple[ColumnStep, list[Note]]:
        own: list[Note] = []
        return fit_column(fitting.noting(own), at, boxes[at]), own

    for step, said in (executor if len(plan.order) >= _SIDE_BY_SIDE else Serial()).map(
        own_step, range(len(discretisers))
    ):
        progress("Fitting", len(steps), total)
        steps.append(step)
        notes += said
    if plan.event:
        progress("Fitting", total - 1, total)
        follow_up = fit_follow_up(fitting, table)
    progress("Fitting", total, total)
    return Sequential(steps=tuple(steps), follow_up=follow_up), notes
