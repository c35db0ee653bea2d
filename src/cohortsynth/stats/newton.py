"""The one solver: Newton's method with step halving, under a normal prior. It knows no family."""

from collections.abc import Callable, Generator
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.quasi_newton import LONGEST_LAST_STEP, LONGEST_STEP, climb

_MOST_STEPS = 100
_MOST_HALVINGS = 40
_MOST_CHEAP_STEPS = 8
_STRIDE = 0.2
_Found = TypeVar("_Found")

Search = Generator[list[Floats], Derivatives, _Found]
"""Yields points, and is sent the sum of the derivatives at them. Many searches can so share a pass over the data."""


class Solution(NamedTuple):
    coefficients: Floats
    precision: Floats  # minus the Hessian of the log posterior
    converged: bool


def add_penalty(information: Floats, prior: Floats) -> Floats:
    """The posterior precision, nudged so that aliased terms still solve when the penalty is 0."""
    return information + np.diag(prior + 1e-10 * np.abs(np.diag(information)) + 1e-8)


def run_search(search: Search[_Found], derivatives: Callable[[Floats], Derivatives]) -> _Found:
    points = next(search)
    while True:
        here = reduce(Derivatives.plus, map(derivatives, points))
        try:
            points = search.send(here)
        except StopIteration as done:
            found: _Found = done.value
            return found


def newton_search(
    start: Floats, prior: Floats, tolerance: float, here: Derivatives | None = None, in_strides: float | None = None
) -> Search[Solution]:
    """`here` are the derivatives at the start, if they are known. A last step is taken only if it is short, so a
    loose tolerance needs a stricter one, `in_strides`, for as long as some coefficient still moves far."""
    point = start
    here = here or (yield [start])
    for _ in range(_MOST_STEPS):
        precision = add_penalty(here.information, prior)
        gradient = here.gradient - prior * point
        step = np.linalg.solve(precision, gradient)
        if abs(step @ gradient) / 2 < (in_strides if in_strides and np.abs(step).max() > _STRIDE else tolerance):
            return Solution(point + step if np.abs(step).max() < LONGEST_LAST_STEP else point, precision, True)
        height = here.loglik - prior @ point**2 / 2
        step *= min(1, LONGEST_STEP / np.abs(step).max())
        for _ in range(_MOST_HALVINGS):
            there = yield [point + step]
            if there.loglik - prior @ (point + step) ** 2 / 2 >= height - 1e-12 * abs(height):
                break
            step /= 2
        else:
            break
        point = point + step
        here = there
    return Solution(point, add_penalty(here.information, prior), False)


def newton(
    derivatives: Callable[[Floats], Derivatives], start: Floats, prior: Floats, tolerance: float = 1e-6
) -> Solution:
    """Maximise loglik(b) - sum(prior * b^2) / 2. Stops after a step that gains less than the tolerance."""
    return run_search(newton_search(start, prior, tolerance), derivatives)


def approach(
    slope: Callable[[Floats], tuple[float, Floats]], start: Floats, here: Derivatives, prior: Floats, tolerance: float
) -> Solution:
    """Towards the same maximum by gradients alone. The solution's precision is that of the start."""

    def penalise(point: Floats, loglik: float, gradient: Floats) -> tuple[float, Floats]:
        return loglik - float(prior @ point**2) / 2, gradient - prior * point

    precision = add_penalty(here.information, prior)
    known = penalise(start, here.loglik, here.gradient)
    point, converged = climb(
        lambda point: penalise(point, *slope(point)),
        start,
        np.asarray(np.linalg.inv(precision)),
        tolerance,
        _MOST_CHEAP_STEPS,
        known,
    )
    return Solution(point, precision, converged)
