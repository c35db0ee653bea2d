"""Follow-up given the covariates: the same hazards and end of study as the regressions', which may also see z."""

from dataclasses import replace

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.record import Record
from cohortsynth.data.column import Column
from cohortsynth.generate.discretiser import Discretiser, fit_discretiser
from cohortsynth.generate.follow_up_step import FollowUpStep, fit_follow_up
from cohortsynth.generate.regression import Fitting
from cohortsynth.vae.covariates import Covariates

_EVENTS_PER_COLUMN = 5


def _coordinates(points: Floats) -> list[Column]:
    return [Column(pl.Series(coordinate.round(2))) for coordinate in points.T]


def _with_latent(codes: Ints, latent: tuple[Discretiser, ...], covariates: Covariates) -> Ints:
    if not latent:
        return codes
    columns = _coordinates(covariates.encode(codes))
    return np.vstack(
        [codes, *(discretiser.encode(column) for discretiser, column in zip(latent, columns, strict=True))]
    )


class Outcomes(Record):
    """Where events are too few for an effect of every column, the hazards may use the coordinates of a patient's
    encoding instead, which pool the columns. `latent` has their scales."""

    step: FollowUpStep
    latent: tuple[Discretiser, ...]

    def predictors(self, codes: Ints, covariates: Covariates) -> Ints:
        return _with_latent(codes, self.latent, covariates)

    def drawn(self, rng: np.random.Generator) -> "Outcomes":
        regressions = (transition.regression.drawn(rng) for transition in self.step.transitions)
        return self._replace(step=self.step.with_regressions(regressions))


def fit_outcomes(fitting: Fitting, covariates: Covariates) -> Outcomes:
    assert fitting.history
    plan = fitting.plan
    latent: tuple[Discretiser, ...] = ()
    if fitting.history.event.sum() < _EVENTS_PER_COLUMN * len(plan.order):
        columns = _coordinates(covariates.encode(fitting.codes))
        latent = tuple(fit_discretiser("", "number", column, plan.settings.min_count)[0] for column in columns)
    unused = "_" * max(map(len, fitting.encoding.formats))
    fitting = replace(
        fitting,
        plan=replace(plan, order=(*plan.order, *(f"{unused}{index}" for index in range(len(latent))))),
        discretisers=[*fitting.discretisers, *latent],
        codes=_with_latent(fitting.codes, latent, covariates),
    )
    return Outcomes(step=fit_follow_up(fitting), latent=latent)
