"""From a table to a generator that exposes no patient more than it may."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Executor, Progress, nearby
from cohortsynth.core.errors import InputError, counted
from cohortsynth.generate.budget import meet_budget
from cohortsynth.generate.gain_limit import GainLimit, Protected
from cohortsynth.generate.generator import Generator, finished, fit_generator
from cohortsynth.generate.loss.fits import columns_of, core_of, rows_of, unweighted_fits
from cohortsynth.generate.loss.forecast import Forecast
from cohortsynth.generate.loss.secrets import gain_secrets, named_secrets
from cohortsynth.generate.loss.targets import choose_targets
from cohortsynth.generate.penalties import shrunk_by_evidence
from cohortsynth.generate.refit import refitted
from cohortsynth.generate.regression import Regression
from cohortsynth.generate.sequential import Sequential
from cohortsynth.stats.draws import covariance_root
from cohortsynth.stats.influence import Fit
from cohortsynth.stats.newton import Solution
from cohortsynth.tables.parts import Surveyed


class Fitted(NamedTuple):
    """A generator, with what its fit showed of the exposure. The VAE has no `fits` and no forecast."""

    generator: Generator
    fits: Sequence[Fit] = ()
    forecast: Forecast | None = None


def _stored(step: tuple[Regression, Fit]) -> Regression:
    regression, fit = step
    if not fit.weighing and (fit.prior == regression.prior).all():
        return regression
    solution = Solution(fit.estimate.coefficients, fit.estimate.precision, True)
    return regression._replace(
        prior=fit.prior,
        coefficients=solution.coefficients,
        root=None if regression.root is None else covariance_root(fit.real, solution, fit.prior),
        cap=fit.weighing.cap if fit.weighing else None,
    )


def _notes(limit: GainLimit, protected: Protected) -> list[str]:
    columns, lighter = columns_of(limit.generator), np.zeros(len(limit.targets.table), dtype=bool)
    for at, fit in enumerate(protected.fits):
        lighter |= fit.weights(rows_of(limit.targets.observed, columns, at)) < 1
    aim = f"To keep an intruder's gain within {limit.limit:g} in {counted(limit.rows * limit.copies, 'released row')}"
    notes = []
    if lighter.any():
        notes.append(f"{aim}, unusual patients weigh less in some regressions.")
    if protected.tightened:
        notes.append(f"{aim}, some effects were shrunk towards none. Fewer rows or copies would need less of that.")
    return notes


def _check_request(real: Surveyed, rows: int, copies: int) -> None:
    spec = real.table.spec
    named_secrets(real.table, spec.audit.secrets)
    if spec.model.method == "vae" and (spec.model.shrink or spec.audit.max_loss is not None):
        raise InputError("--shrink and --max-loss need a likelihood, which the VAE lacks. Leave them out.")
    if min(rows, copies) < 1:
        raise InputError("--rows and --copies must be at least 1.")


def fit_protected(
    real: Surveyed, rows: int, copies: int, most_gain: float | None, executor: Executor, progress: Progress
) -> Fitted:
    """As the table's spec asks, for a release of `copies` data sets of `rows`. `auto` is shrunk by evidence and made to
    meet the limit on the gain. The ladder stays as published, so its gain is only forecast."""
    _check_request(real, rows, copies)
    table, settings = real.table, real.table.spec.model
    generator = fit_generator(real.with_witnesses(), nearby(executor), progress)
    if real.is_sample:
        generator = refitted(generator, table, real.parts, executor, progress)
    if not isinstance(generator.core, Sequential) or not generator.core.regressions():
        return Fitted(finished(generator, real.with_witnesses()))
    progress("Shrinking", 0, 1)
    timed, is_auto = generator.timed_by(table), settings.name == "auto"
    fits = unweighted_fits(timed, real.parts, executor)
    if settings.shrink or (is_auto and settings.penalty > 0):
        fits = shrunk_by_evidence(timed, fits, executor, every_term=settings.shrink)
    budget, forecast, notes = None, None, []
    if table.spec.audit.max_loss is not None:
        fits, budget = meet_budget(timed, fits, real, rows, copies, executor, progress)
    if most_gain is not None and most_gain < 1:
        secrets = gain_secrets(table)
        targets = choose_targets(timed, fits, real, secrets, executor)
        limit = GainLimit(timed, real, targets, secrets, most_gain, rows, copies, executor)
        if is_auto:
            # Weights could raise the loss of an unlikely alternative, which a budget has just settled.
            protected = limit.met(fits, may_weigh=budget is None, progress=progress)
            fits, forecast, notes = protected.fits, protected.forecast, _notes(limit, protected)
        else:
            forecast = limit.forecast(fits)
    regressions = nearby(executor).map(_stored, list(zip(core_of(generator).regressions(), fits, strict=True)))
    core = core_of(generator).with_regressions(regressions)
    generator = generator._replace(core=core, budget=budget, notes=(*generator.notes, *notes))
    generator = finished(generator, real.with_witnesses())
    if budget and (reason := generator.unauditable()):
        raise InputError(f"--max-loss cannot be used here: {reason}. Leave it out.")
    return Fitted(generator, fits, forecast)
