"""Maximising from gradients alone, which cost far less than the information."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats

LONGEST_STEP = 10  # in any coefficient
LONGEST_LAST_STEP = 0.5  # which is taken unchecked
_MOST_TRIES = 3  # of one step, halved each time


class Climbed(NamedTuple):
    point: Floats
    converged: bool


def _apply_inverse_curvature(gradient: Floats, covariance: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """By the two-loop recursion, over each step so far and the fall in the gradient that it brought."""
    shares = []
    for moved, fell in reversed(history):
        shares.append(moved @ gradient / (moved @ fell))
        gradient = gradient - shares[-1] * fell
    step = covariance @ gradient
    for (moved, fell), share in zip(history, reversed(shares), strict=True):
        step = step + (share - fell @ step / (moved @ fell)) * moved
    return step


def climb(
    function: Callable[[Floats], tuple[float, Floats]],
    point: Floats,
    covariance: Floats,
    tolerance: float,
    most_steps: int = 12,
    known: tuple[float, Floats] | None = None,
) -> Climbed:
    """BFGS from this inverse curvature. `function` gives the height and the gradient, which may be `known` at the
    start. Where that does not serve, it stops short at the best point so far."""
    height, gradient = known or function(point)
    history: list[tuple[Floats, Floats]] = []
    for _ in range(most_steps):
        step = _apply_inverse_curvature(gradient, covariance, history)
        if abs(step @ gradient) / 2 < tolerance:
            return Climbed(point + step if np.abs(step).max() < LONGEST_LAST_STEP else point, True)
        step = step * min(1, LONGEST_STEP / np.abs(step).max())
        for _ in range(_MOST_TRIES):
            new_height, new_gradient = function(point + step)
            if new_height >= height:
                break
            step = step / 2
        else:
            break
        if step @ (gradient - new_gradient) > 0:
            history.append((step, gradient - new_gradient))
        point = point + step
        height = new_height
        gradient = new_gradient
    return Climbed(point, False)
