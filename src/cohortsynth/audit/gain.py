"""The intruder's gain from a release: the largest rise in the probability of any patient's true secret."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from cohortsynth.audit.beliefs import Beliefs, Intruder, Pairs, Targets, odds_of
from cohortsynth.audit.changes import find_touched, take_patients
from cohortsynth.audit.fits import columns_of
from cohortsynth.audit.influence import LogRatioExpansion
from cohortsynth.audit.sums import RegressionRows
from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.executor import Executor, Progress, local_executor
from cohortsynth.generate.generator import Generator

_DOUBT = 0.3  # how far the screen may be off in the log odds, for each unit of variance over releases
_REFITS_FOR_THE_FIGURE, _REFITS_FOR_THE_LIMIT = 6, 60  # patients
_NEGLIGIBLE = 0.02  # of the odds on wrong values: a less likely alternative keeps its screened figures


class Gains(NamedTuple):
    """Of one secret, for each target: the probability of the true value."""

    secret: str
    prior: Floats
    posterior: Floats

    @property
    def gain(self) -> Floats:
        return self.posterior - self.prior


def _highest_possible(beliefs: Beliefs) -> Floats:
    """Each patient's gain, if the screen understates it as far as it may."""
    error = _DOUBT * beliefs.variance
    shifts = (-error, 0 * error, error)  # of the prior, which may be off either way
    gains = [
        beliefs.truth(beliefs.log_odds + shift + beliefs.log_ratio - error) - beliefs.truth(beliefs.log_odds + shift)
        for shift in shifts
    ]
    return np.asarray(np.max(gains, axis=0))


def _weighty(beliefs: Beliefs, patient: int) -> Ints:
    """The patient's pairs that count for something, before the release or after it."""
    own = np.flatnonzero(beliefs.patient == patient)
    odds = odds_of(np.array([beliefs.log_odds[own], (beliefs.log_odds + beliefs.log_ratio)[own]]))
    return np.compress((odds > _NEGLIGIBLE * odds.sum(axis=1, keepdims=True)).any(axis=0), own)


@dataclass(frozen=True)
class _Refitter:
    generator: Generator
    targets: Targets
    exposures: Sequence[LogRatioExpansion]
    executor: Executor
    _without: dict[tuple[int, int], Floats] = field(default_factory=dict)  # by patient and regression

    def _exact(self, pair: Pairs) -> tuple[float, float]:
        """What leaving the patient out adds to the pair's log odds, and its log ratio."""
        patient, before = int(pair.patient[0]), take_patients(self.targets.observed, pair.patient)

        def in_one_regression(change: tuple[int, RegressionRows, RegressionRows]) -> tuple[float, float]:
            at, old, new = change
            fit = self.exposures[at].fit
            if (patient, at) not in self._without:
                self._without[patient, at] = fit.refitted(old).coefficients
            both = np.array([self._without[patient, at], fit.estimate.coefficients])
            left_out, fitted = (fit.real.each(both, new) - fit.real.each(both, old))[:, 0]
            return left_out - fitted, self.exposures[at].log_ratio(old, new)

        changes = list(find_touched(before, pair.observed, columns_of(self.generator)))
        left_out, log_ratio = np.sum([(0, 0), *local_executor(self.executor).map(in_one_regression, changes)], axis=0)
        return left_out, log_ratio

    def refit(self, pairs: Pairs, beliefs: Beliefs, patient: int) -> None:
        """Puts the patient's refitted figures in place of the screened ones."""
        for at in _weighty(beliefs, patient):
            left_out, beliefs.log_ratio[at] = self._exact(pairs.take(beliefs.pair[at : at + 1]))
            beliefs.log_odds[at] += left_out - beliefs.left_out[at]


def measure_gains(
    generator: Generator,
    targets: Targets,
    exposures: Sequence[LogRatioExpansion],
    secrets: Sequence[str],
    limit: float,
    executor: Executor,
    progress: Progress,
) -> list[Gains]:
    """For each secret that has an alternative. Patients are refitted in order of the gain that they might have: a few
    while that is above the highest so far, and more while it is also above the limit."""
    slopes, curvatures = [one.slope for one in exposures], [one.curvature for one in exposures]
    intruder = Intruder(generator, targets, [one.fit for one in exposures], slopes, curvatures)
    beliefs = intruder.about(secrets, executor, progress)
    if not beliefs:
        return []
    names, reach = list(beliefs), np.array([_highest_possible(own) for own in beliefs.values()])
    refitter, highest = _Refitter(generator, targets, exposures, executor), -np.inf
    pairs_of = cache(partial(targets.pairs, generator))
    for done, place in enumerate(np.argsort(-reach, axis=None, kind="stable")[:_REFITS_FOR_THE_LIMIT]):
        at, patient = divmod(int(place), reach.shape[1])
        undecided = highest <= limit < reach[at, patient]
        if reach[at, patient] <= highest or (done >= _REFITS_FOR_THE_FIGURE and not undecided):
            break
        own, pairs = beliefs[names[at]], pairs_of(names[at])
        assert pairs
        refitter.refit(pairs, own, patient)
        highest = max(highest, (own.posterior - own.prior)[patient])
    return [Gains(secret, own.prior, own.posterior) for secret, own in beliefs.items()]
