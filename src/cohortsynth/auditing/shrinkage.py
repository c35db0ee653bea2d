"""One prior variance a term, set by maximising the evidence (MacKay's fixed point)."""

from collections.abc import Sequence

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.newton import add_penalty

_UPDATES = 16
_LOOSEST = 1e-3
_TIGHTEST = 1e6


def maximise_evidence(here: Derivatives, point: Floats, prior: Floats, sizes: Sequence[int]) -> Floats:
    """The precisions, never below those given, for the likelihood that is quadratic through `here`, the derivatives
    `at` the estimate. The terms to shrink have these sizes, and come last."""
    if not sizes:
        return prior
    first = len(prior) - sum(sizes)
    starts = np.cumsum([0, *sizes[:-1]])
    floor = np.maximum(prior[first:], _LOOSEST)
    prior = np.concatenate([prior[:first], floor])
    pull = here.gradient + here.information @ point
    live = np.arange(len(prior))
    for _ in range(_UPDATES):
        covariance = np.linalg.inv(add_penalty(here.information[np.ix_(live, live)], prior[live]))
        mean, determined = np.zeros((2, len(prior)))
        mean[live] = covariance @ pull[live]
        determined[live] = 1 - prior[live] * np.diag(covariance)
        by_term = np.add.reduceat(determined[first:], starts)
        precision = by_term.clip(1e-9) / np.add.reduceat(mean[first:] ** 2, starts).clip(1e-18)
        prior[first:] = np.maximum(np.repeat(precision.clip(max=_TIGHTEST), sizes), floor)
        live = np.flatnonzero(prior < _TIGHTEST)
    return prior
