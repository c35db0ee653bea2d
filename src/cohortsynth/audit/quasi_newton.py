"""Maximising close to a known maximum, from gradients alone."""

from collections.abc import Callable

import numpy as np

from cohortsynth.core.arrays import Floats

_MOST_STEPS = 12


def climb(
    function: Callable[[Floats], tuple[float, Floats]], at: Floats, covariance: Floats, tolerance: float
) -> Floats | None:
    """BFGS from this inverse curvature, with full steps. None if that does not go smoothly."""
    height, gradient = function(at)
    history: list[tuple[Floats, Floats]] = []
    for _ in range(_MOST_STEPS):
        step, shares = gradient, []
        for moved, turned in reversed(history):
            shares.append(moved @ step / (moved @ turned))
            step = step - shares[-1] * turned
        step = covariance @ step
        for (moved, turned), share in zip(history, reversed(shares), strict=True):
            step = step + (share - turned @ step / (moved @ turned)) * moved
        if step @ gradient / 2 < tolerance:
            return np.asarray(at + step)
        if np.abs(step).max() > 10:
            return None
        higher, further = function(at + step)
        if not higher > height or step @ (gradient - further) <= 0:
            return None
        history.append((step, gradient - further))
        at, height, gradient = at + step, higher, further
    return None
