"""Tightening a model's penalties until it meets a budget for the privacy loss.

The loss is predicted before anything is sampled. Drawing releases until one passed would itself leak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.errors import InputError, counted, listed
from cohortsynth.core.loss_result import Budget
from cohortsynth.core.record import Bools, Floats
from cohortsynth.core.streams import stream
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.loss.changes import Changes
from cohortsynth.generate.loss.estimators import DOUBT, Influences
from cohortsynth.generate.loss.fits import columns_of, core_of
from cohortsynth.generate.loss.secrets import categories_within_reach, named_secrets
from cohortsynth.generate.loss.shortlist import expected_curvature, most_variable
from cohortsynth.generate.penalties import involved_slopes, shrunk_by_evidence, with_priors
from cohortsynth.stats.influence import Fit
from cohortsynth.stats.weighing import spread
from cohortsynth.tables.parts import Parts, Surveyed

_RELEASES, _SURE = 1000, 0.99  # simulated, and the share of them that must meet the budget
_WATCHED = 2000  # changes of the largest variance
_MOST_DOUBLINGS, _HALVINGS = 24, 7


def _tightened(fits: Sequence[Fit], involved: Sequence[Bools], executor: Executor, doublings: float) -> list[Fit]:
    priors = [fit.prior * 2 ** (doublings * own) for fit, own in zip(fits, involved, strict=True)]
    return with_priors(fits, priors, executor)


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


def meet_budget(
    generator: Generator,
    fits: list[Fit],
    real: Surveyed,
    rows: int,
    copies: int,
    executor: Executor,
    progress: Progress,
) -> tuple[list[Fit], Budget]:
    """The budget is the one in the table's spec, for `copies` data sets of `rows`."""
    table, limit = real.table, real.table.spec.audit.max_loss
    assert limit is not None
    secrets = named_secrets(table, table.spec.audit.secrets) or categories_within_reach(generator, table)[0]
    if not secrets:
        raise InputError("--max-loss needs --secret here: the table has no category, or is too large to take each.")
    forecast = _Forecast(generator, real.parts, secrets, rows, copies, executor)
    tightening, predicted = None, forecast.loss(fits, forecast.watched(fits))
    if predicted > limit:
        fits = shrunk_by_evidence(generator, fits, executor, every_term=True)
        involved = involved_slopes(generator, table, secrets)
        fits, tightening, predicted = _meeting(forecast, fits, involved, limit, progress)
    budget = Budget(
        secrets=tuple(secrets), max_loss=limit, rows=rows, copies=copies, tightening=tightening, predicted=predicted
    )
    return fits, budget
