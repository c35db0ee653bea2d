"""Combining an analysis that was repeated on each released copy (Raab, Nowok and Dibben 2016)."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from cohortsynth.core.errors import InputError


@dataclass(frozen=True)
class Pooled:
    """What `pool` returns. Each attribute is a float for one quantity, and an array for several.

    Example:
        >>> pooled = cs.pool([1.0, 3.0], [1.0, 1.0], drawn=False)
        >>> pooled.lower < pooled.estimate < pooled.upper
        True
    """

    estimate: Any
    standard_error: Any
    lower: Any
    upper: Any


def pool(
    estimates: Any, standard_errors: Any, *, drawn: bool, size_ratio: float = 1.0, confidence: float = 0.95
) -> Pooled:
    """An estimate and an interval for the population that the real patients came from.

    Args:
        estimates: One for each copy, or one row of them. Give ratios as their logs.
        standard_errors: In the same shape.
        drawn: Whether each copy was sampled at its own draw of the parameters, as the report states.
        size_ratio: The rows of one copy over the real patients.
        confidence: Of the interval.

    Example:
        >>> pooled = cs.pool([0.30, 0.42, 0.36], [0.12, 0.12, 0.12], drawn=False)
        >>> round(pooled.estimate, 2), round(pooled.standard_error, 3)
        (0.36, 0.139)
    """
    try:
        values = np.array(estimates, dtype=float)
        errors = np.array(standard_errors, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            "bad_option", "The estimates and standard errors must be numbers, as many for every copy."
        ) from None
    if values.shape != errors.shape or values.ndim not in (1, 2) or not values.size:
        raise InputError("bad_option", "Give one estimate and one standard error for each copy, or one row of each.")
    if not np.isfinite(values).all() or not (np.isfinite(errors) & (errors >= 0)).all():
        raise InputError(
            "bad_option", "Every estimate must be finite, and no standard error negative. Check each copy's analysis."
        )
    if not 0 < size_ratio < np.inf or not 0 < confidence < 1:
        raise InputError("bad_option", "size_ratio must be above 0, and confidence between 0 and 1.")
    estimate = values.mean(axis=0)
    copies = len(values)
    error = np.sqrt((errors**2).mean(axis=0) * (size_ratio + (1 + size_ratio * bool(drawn)) / copies))
    half = NormalDist().inv_cdf((1 + confidence) / 2) * error
    figures = estimate, error, estimate - half, estimate + half
    return Pooled(*(map(float, figures) if values.ndim == 1 else figures))
