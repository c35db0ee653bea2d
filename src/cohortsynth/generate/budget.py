"""Shrinking a fitted model by evidence, and further until it meets a budget for the privacy loss.

The loss is predicted before anything is sampled. Drawing releases until one passed would itself leak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cohortsynth.core.blocks import Executor, Progress, nearby
from cohortsynth.core.errors import InputError, counted, listed
from cohortsynth.core.loss_result import Budget
from cohortsynth.core.record import Bools, Floats
from cohortsynth.core.streams import stream
from cohortsynth.generate.alternatives import alternatives
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.loss.changes import Changes
from cohortsynth.generate.loss.estimators import DOUBT, Influences, spread
from cohortsynth.generate.loss.fits import Unmeasurable, columns_of, core_of, fits_of, observe
from cohortsynth.generate.loss.secrets import categories_within_reach, named_secrets
from cohortsynth.generate.loss.shortlist import expected_curvature, most_variable
from cohortsynth.generate.regression import Regression
from cohortsynth.generate.sequential import calibrated
from cohortsynth.stats.draws import covariance_root
from cohortsynth.stats.influence import Fit
from cohortsynth.stats.newton import Solution
from cohortsynth.stats.shrinkage import by_evidence
from cohortsynth.tables.parts import Parts
from cohortsynth.tables.table import Table

_RELEASES, _SURE = 1000, 0.99  # simulated, and the share of them that must meet the budget
_WATCHED = 2000  # changes of the largest variance
_MOST_DOUBLINGS, _HALVINGS = 24, 7


def _with_prior(step: tuple[Fit, Floats]) -> Fit:
    """A model that draws keeps doing so; the narrowing of its draws is worked out at the end."""
    fit, prior = step
    if np.array_equal(prior, fit.prior):
        return fit
    refitted = Fit.of(fit.real, prior, fit.estimate.coefficients, None)
    return refitted if fit.narrowing is None else refitted.drawing()


def _shrunk(fit: Fit) -> Fit:
    sizes = [term.size for term in fit.real.design.predictor.terms]
    return _with_prior((fit, by_evidence(fit.real, fit.estimate.coefficients, fit.prior, sizes)))


def _involved(generator: Generator, table: Table, secrets: Sequence[str]) -> list[Bools]:
    """For each regression, the slopes that involve a secret: all of them, where it is the outcome."""
    some = table.filter(np.arange(len(table)) % (len(table) // _WATCHED + 1) == 0)
    own = observe(generator, some)
    moved, outcomes = np.zeros(len(own.codes), dtype=bool), np.zeros(len(own.seen), dtype=bool)
    for secret in secrets:
        for _, _, other in alternatives(generator, secret, some, own):
            moved |= (own.codes != other.codes).any(axis=1)
            outcomes |= [not all(map(np.array_equal, *pair)) for pair in zip(own.seen, other.seen, strict=True)]
    involved = []
    for regression, is_outcome in zip(core_of(generator).regressions(), outcomes, strict=True):
        terms = regression.predictor.terms
        flags = [is_outcome or any(moved[factor.column] for factor in term.factors) for term in terms]
        involved.append(np.repeat([False, *flags], [regression.predictor.intercepts, *(term.size for term in terms)]))
    return involved


def _tightened(fits: Sequence[Fit], involved: Sequence[Bools], executor: Executor, doublings: float) -> list[Fit]:
    priors = (np.minimum(fit.prior * 2 ** (doublings * own), 1e9) for fit, own in zip(fits, involved, strict=True))
    return list(nearby(executor).map(_with_prior, list(zip(fits, priors, strict=True))))


def _stored(step: tuple[Regression, Fit]) -> Regression:
    regression, fit = step
    solution = Solution(*fit.estimate[:2], True)
    root = None if regression.root is None else covariance_root(fit.real, solution, fit.prior)
    return Regression(predictor=regression.predictor, prior=fit.prior, coefficients=solution.coefficients, root=root)


@dataclass(frozen=True)
class _Forecast:
    """The highest loss over releases, simulated from the joint normal of the log ratios."""

    generator: Generator
    real: Parts
    secrets: Sequence[str]
    rows: int
    copies: int
    executor: Executor

    def _curvature(self, fit: Fit) -> Floats:
        return expected_curvature(fit, self.rows / self.real.rows, self.copies)

    def watched(self, fits: Sequence[Fit]) -> Changes | None:
        curvatures = list(map(self._curvature, fits))
        return most_variable(self.generator, fits, curvatures, self.real, self.secrets, _WATCHED, self.executor)

    def loss(self, fits: Sequence[Fit], watched: Changes | None) -> float:
        if watched is None:
            return 0.0
        before, after = watched.sides(len(core_of(self.generator).steps))
        ratios, variance = np.zeros((_RELEASES, len(watched.key))), np.zeros(len(watched.key))
        for at, change, whose in Influences(fits, columns_of(self.generator)).around(before)(after):
            curvature = self._curvature(fits[at])
            values, axes = np.linalg.eigh(curvature)
            root = (axes * np.sqrt(values.clip(0))) @ axes.T
            slopes = stream(0, at).standard_normal((_RELEASES, len(root))) @ root
            ratios += (slopes @ change)[:, whose]
            variance += spread(curvature, change)[whose]
        doubt = DOUBT * (1 if fits[0].narrowing is None else 2)  # a refit may find more than the screen does
        return float(np.quantile((np.abs(ratios - variance / 2) + doubt * variance).max(axis=1), _SURE))


def _meeting(
    forecast: _Forecast, fits: list[Fit], involved: Sequence[Bools], limit: float, progress: Progress
) -> tuple[list[Fit], float, float]:
    """The fits, tightened no more than they must be, with the factor and the predicted loss."""
    tighten = partial(_tightened, fits, involved, forecast.executor)
    low, tight = 0.0, fits
    # Tightening moves other patients to the top, so whom to watch is settled again after each search.
    while (predicted := forecast.loss(tight, watched := forecast.watched(tight))) > limit:
        high = float(_MOST_DOUBLINGS)
        if (least := forecast.loss(tight := tighten(high), watched)) > limit:
            raise InputError(
                f"No shrinkage meets a budget of {limit:g} for {listed(forecast.secrets)}: with every link to other "
                f"columns gone, the loss from {counted(forecast.rows * forecast.copies, 'released row')} would still "
                f"reach {least:.2f}. Raise --max-loss, release fewer rows or copies, or merge rare levels."
            )
        for done in range(_HALVINGS):
            progress("Meeting the budget", done, _HALVINGS)
            middle = low + (high - low) * (0.5 if done else 0.25)
            if forecast.loss(trial := tighten(middle), watched) > 0.99 * limit:
                low = middle
            else:
                high, tight = middle, trial
        low = high
    return tight, 2**low, predicted


def _protected(
    generator: Generator, table: Table, parts: Parts, rows: int, copies: int, executor: Executor, progress: Progress
) -> Generator:
    (named, limit), core = (table.spec.audit.secrets, table.spec.audit.max_loss), core_of(generator)
    progress("Shrinking", 0, 1)
    timed = generator.timed_by(table)
    fits, budget = fits_of(timed, parts, executor), None
    if limit is not None:
        if not (secrets := named_secrets(table, named) or categories_within_reach(generator, table)[0]):
            raise InputError("--max-loss needs --secret here: the table has no category, or is too large to take each.")
        forecast = _Forecast(timed, parts, secrets, rows, copies, executor)
        budget = Budget(secrets=tuple(secrets), max_loss=limit, rows=rows, copies=copies, tightening=None, predicted=0)
        if not table.spec.model.shrink and (predicted := forecast.loss(fits, forecast.watched(fits))) <= limit:
            return generator._replace(budget=budget._replace(predicted=predicted))
    fits = list(nearby(executor).map(_shrunk, fits))
    if budget:
        fits, tightening, predicted = _meeting(
            forecast, fits, _involved(generator, table, budget.secrets), budget.max_loss, progress
        )
        budget = budget._replace(tightening=tightening, predicted=predicted)
    core = core.with_regressions(nearby(executor).map(_stored, list(zip(core.regressions(), fits, strict=True))))
    return generator._replace(core=calibrated(core, generator.reduced(table)), budget=budget)


def protected(
    generator: Generator, table: Table, parts: Parts, rows: int, copies: int, executor: Executor, progress: Progress
) -> Generator:
    """As the table's spec asks. `parts` are all the patients, and a budget covers `copies` data sets of `rows`."""
    named_secrets(table, table.spec.audit.secrets)
    if not table.spec.model.shrink and table.spec.audit.max_loss is None:
        return generator
    if min(rows, copies) < 1:
        raise InputError("--rows and --copies must be at least 1.")
    try:
        return _protected(generator, table, parts, rows, copies, executor, progress)
    except Unmeasurable as why:
        raise InputError(f"--shrink and --max-loss cannot be used here: {why}. Leave them out.") from None
