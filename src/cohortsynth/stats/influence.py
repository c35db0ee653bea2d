"""One patient's influence on one regression, and through it on the probability of a release."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Serial
from cohortsynth.core.record import Floats, Ints
from cohortsynth.stats.design import BARRED, Derivatives, Design, Likelihood, Predictor, Term, features
from cohortsynth.stats.families import Block, Family, Hazard, Seen, log_softmax
from cohortsynth.stats.newton import newton, penalised

_TOLERANCE = 1e-7
_STILL_FALLING = 0.3  # of a log probability in a Newton step that gains nothing: it is on its way to minus infinity


def seen_of(seen: Seen, rows: Ints | slice) -> Seen:
    return Seen(seen.outcome[rows], seen.counts[rows], seen.exposure[rows])


class Rows(NamedTuple):
    """Single patients, in a regression's own columns."""

    codes: Ints
    seen: Seen

    def take(self, rows: Ints | slice) -> "Rows":
        return Rows(self.codes[:, rows], seen_of(self.seen, rows))

    def block(self) -> Block:
        size = len(self.seen.outcome)
        return Block(self.codes, self.seen.outcome * size + np.arange(size), *self.seen[1:], np.ones(size))


def on_own_columns(predictor: Predictor) -> Predictor:
    """For codes that hold only `predictor.columns`."""
    place = {column: at for at, column in enumerate(predictor.columns)}

    def moved(terms: Sequence[Term]) -> tuple[Term, ...]:
        return tuple(t._replace(factors=tuple(f._replace(column=place[f.column]) for f in t.factors)) for t in terms)

    return predictor._replace(terms=moved(predictor.terms), barriers=moved(predictor.barriers))


@dataclass(frozen=True)
class Sums:
    """A log likelihood of the coefficients."""

    family: Family
    design: Design
    blocks: Sequence[Block]

    def __call__(self, coefficients: Floats) -> Derivatives:
        return Likelihood(self.family, self.blocks, Serial()).derivatives(self.design, coefficients)

    def of(self, rows: Rows) -> "Sums":
        return Sums(self.family, self.design, [rows.block()])

    def scores(self, coefficients: Floats, rows: Rows) -> Floats:
        """Coefficients x patients: the gradient of each one's own log likelihood."""
        design, baseline = self.design, self.design.predictor.baseline
        x = features(design.products, rows.codes)
        residual = self.family.evaluate(design.eta(coefficients, x), rows.block()).residual
        slopes = (design.basis.T @ residual)[design.shape] * x[design.feature]
        return np.vstack([residual if baseline is None else baseline.T @ residual, slopes])

    def each(self, draws: Floats, rows: Rows) -> Floats:
        """Draws x patients: each one's own log likelihood."""
        x, block, seen = features(self.design.products, rows.codes), rows.block(), rows.seen
        exposure = self.family.exposure(block) if isinstance(self.family, Hazard) else None
        values = np.zeros((len(draws), len(seen.outcome)))
        for value, coefficients in zip(values, draws, strict=True):
            logs = self._logs(self.design.eta(coefficients, x))
            value += seen.counts * logs.ravel()[block.cell]
            value -= 0 if exposure is None else (exposure * np.exp(np.minimum(logs, 200))).sum(axis=0)
        return values

    def _logs(self, eta: Floats) -> Floats:
        return eta if isinstance(self.family, Hazard) else log_softmax(eta)

    def is_barred(self) -> bool:
        """Whether an outcome occurred that the predictor rules out."""
        nil = np.zeros(self.design.predictor.size)
        etas = (self.design.at(nil, block.patterns).ravel()[block.cell[block.count > 0]] for block in self.blocks)
        return bool(self.design.predictor.barriers) and any((eta < BARRED / 2).any() for eta in etas)

    def steepest_fall(self, coefficients: Floats, step: Floats) -> float:
        """The most that this step lowers the log probability of an outcome that did occur."""
        falls = [0.0]
        for block in self.blocks:
            here, there = (self._logs(self.design.at(at, block.patterns)) for at in (coefficients, coefficients + step))
            falls.append((here - there).ravel()[block.cell[block.count > 0]].max(initial=0))
        return float(max(falls))


class Estimate(NamedTuple):
    coefficients: Floats
    precision: Floats
    onward: Floats  # the next Newton step, which is nil unless an empty cell has no penalty to hold it


def _estimate(derivatives: "Sums | _Changed", start: Floats, prior: Floats) -> Estimate:
    last: list[tuple[Floats, Derivatives]] = []

    def remembered(at: Floats) -> Derivatives:
        last[:] = [(at, derivatives(at))]
        return last[0][1]

    solution = newton(remembered, start, prior, _TOLERANCE)
    at, here = last[0]
    return Estimate(*solution[:2], np.asarray(np.linalg.solve(solution.precision, here.gradient - prior * at)))


@dataclass(frozen=True)
class _Changed:
    """The real patients, with one of them exchanged."""

    fit: "Fit"
    without: Sums
    with_: Sums

    def __call__(self, at: Floats) -> Derivatives:
        whole = self.fit.here if at is self.fit.estimate.coefficients else self.fit.real(at)
        old, new = self.without(at), self.with_(at)
        return Derivatives(whole[0] - old[0] + new[0], whole[1] - old[1] + new[1], whole[2] - old[2] + new[2])


@dataclass(frozen=True)
class Fit:
    """A regression on the real patients. `narrowing` is the precision that its draws have beyond its own, and
    None if it is sampled at the estimate."""

    real: Sums
    prior: Floats
    estimate: Estimate
    here: Derivatives
    covariance: Floats
    narrowing: Floats | None

    @classmethod
    def of(cls, real: Sums, prior: Floats, start: Floats, root: Floats | None) -> "Fit":
        estimate, narrowing = _estimate(real, start, prior), None
        if root is not None:
            kept, axes = np.linalg.eigh(root.T @ estimate.precision @ root)
            added = np.linalg.solve(root.T, axes[:, kept < 0.5]) * np.sqrt(1 - kept[kept < 0.5])
            narrowing = added @ added.T
        covariance = np.asarray(np.linalg.inv(estimate.precision))
        return cls(real, prior, estimate, real(estimate.coefficients), covariance, narrowing)

    def drawing(self) -> "Fit":
        """Sampled at draws from its own covariance."""
        return replace(self, narrowing=np.zeros_like(self.covariance))

    def distance_to(self, coefficients: Floats) -> float:
        """In posterior standard deviations."""
        gap = coefficients - self.estimate.coefficients
        return float(np.sqrt(np.abs(gap @ self.estimate.precision @ gap)))

    def refitted(self, without: Rows, with_: Rows) -> Estimate:
        changed = _Changed(self, self.real.of(without), self.real.of(with_))
        return _estimate(changed, self.estimate.coefficients, self.prior)

    def curvature(self, information: Floats) -> Floats:
        """Q in the screen a'g - g'Qg / 2, for a data set with this information."""
        if self.narrowing is not None:
            drawn = self.estimate.precision + self.narrowing
            information = drawn - drawn @ np.linalg.solve(drawn + information, drawn)
        return self.covariance @ information @ self.covariance


def _posterior(release: Sums, centre: Floats, precision: Floats, at: Floats) -> Derivatives:
    loglik, gradient, information = release(at)
    pull = precision @ (at - centre)
    return Derivatives(loglik - float(pull @ (at - centre)) / 2, gradient - pull, information + precision)


class Evidence(NamedTuple):
    """log p(release | real patients), and the parameters under which the release is likeliest to have been drawn."""

    value: float
    mode: Floats


def log_evidence(release: Sums, estimate: Estimate, narrowing: Floats | None, start: Floats | None = None) -> Evidence:
    """At the estimate or, by Laplace's method, over drawn parameters. An empty cell has a probability of exactly 0."""
    centre = estimate.coefficients
    if narrowing is None:
        empty = np.abs(estimate.onward).max() > 0.01 and release.steepest_fall(centre, estimate.onward) > _STILL_FALLING
        return Evidence(-np.inf if empty else release(centre).loglik, centre)
    precision, flat = estimate.precision + narrowing, np.zeros(len(centre))
    posterior = partial(_posterior, release, centre, precision)
    mode = newton(posterior, centre if start is None else start, flat, 1e-4).coefficients
    height, gradient, joint = posterior(mode)
    joint = penalised(joint, flat)
    volume = np.linalg.slogdet(penalised(precision, flat))[1] - np.linalg.slogdet(joint)[1]
    return Evidence(float(height + (gradient @ np.linalg.solve(joint, gradient) + volume) / 2), mode)


@dataclass(frozen=True)
class Exposure:
    """A regression with what was released from it. For a change g in a patient's score, the log ratio is about
    slope'g - g' curvature g / 2."""

    fit: Fit
    releases: Sequence[Sums]
    evidence: Sequence[Evidence]
    slope: Floats
    curvature: Floats

    @classmethod
    def of(cls, fit: Fit, releases: Sequence[Sums]) -> "Exposure":
        evidence = [log_evidence(release, fit.estimate, fit.narrowing) for release in releases]
        there = [release(found.mode) for release, found in zip(releases, evidence, strict=True)]
        slope = fit.covariance @ np.sum([one.gradient for one in there], axis=0)
        return cls(fit, releases, evidence, slope, np.sum([fit.curvature(one.information) for one in there], axis=0))

    def log_ratio(self, without: Rows, with_: Rows) -> float:
        """log p(release | the changed patients) - log p(release | the real ones), by refitting."""
        changed = self.fit.refitted(without, with_)
        shift = (changed.coefficients - self.fit.estimate.coefficients) / 2
        return sum(
            log_evidence(release, changed, self.fit.narrowing, before.mode + shift).value - before.value
            for release, before in zip(self.releases, self.evidence, strict=True)
        )
