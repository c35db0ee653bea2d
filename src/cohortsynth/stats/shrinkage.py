"""One prior variance a term, set by maximising the evidence (MacKay's fixed point)."""

from collections.abc import Callable, Sequence

import numpy as np

from cohortsynth.core.record import Floats
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.newton import newton, penalised

_REFITS, _UPDATES = 4, 12
_LOOSEST, _TIGHTEST = 1e-3, 1e6


def by_evidence(
    derivatives: Callable[[Floats], Derivatives], at: Floats, prior: Floats, sizes: Sequence[int]
) -> Floats:
    """The precisions, never below those given. The terms have these sizes, and come after the intercepts."""
    if not sizes:
        return prior
    first, starts = len(prior) - sum(sizes), np.cumsum([0, *sizes[:-1]])
    floor = np.maximum(prior[first:], _LOOSEST)
    prior = np.concatenate([prior[:first], floor])
    for _ in range(_REFITS):
        at = newton(derivatives, at, prior, 1e-2).coefficients
        _, gradient, information = derivatives(at)
        for _ in range(_UPDATES):  # on the quadratic through this estimate
            covariance = np.linalg.inv(penalised(information, prior))
            mean = covariance @ (gradient + information @ at)
            determined = np.add.reduceat((1 - prior * np.diag(covariance))[first:], starts)
            precision = determined.clip(1e-9) / np.add.reduceat(mean[first:] ** 2, starts).clip(1e-18)
            prior[first:] = np.maximum(np.repeat(precision.clip(max=_TIGHTEST), sizes), floor)
    return prior
