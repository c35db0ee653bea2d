"""Combining an analysis that was repeated on each released copy (Raab, Nowok and Dibben 2016)."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from cohortsynth.api.model import Model, load, resolve_rows
from cohortsynth.core.errors import InputError
from cohortsynth.core.options import PathLike


@dataclass(frozen=True)
class Pooled:
    """What `pool` returns. Each attribute is a float for one quantity, and an array for several.

    Example:
        >>> pooled = cs.pool([1.0, 3.0], [1.0, 1.0], model=model)
        >>> pooled.lower < pooled.estimate < pooled.upper
        True
    """

    estimate: Any
    standard_error: Any
    lower: Any
    upper: Any


def _describe_sampling(
    model: Model | PathLike | None, rows: int | None, drawn: object, size_ratio: object
) -> tuple[bool, float]:
    """Whether the parameters were drawn, and the rows of a copy over the real patients."""
    if model is not None and drawn is None and size_ratio is None:
        generator = (model if isinstance(model, Model) else load(model))._generator
        return generator.spec.model.draws, resolve_rows(rows, 1, generator.rows) / generator.rows
    if model is not None or rows is not None or drawn is None or size_ratio is None:
        raise InputError(
            "bad_option",
            "The interval depends on how the copies were sampled. Give `model`, and `rows` if you set them; "
            "or else give both `drawn` and `size_ratio`.",
        )
    if not isinstance(drawn, bool | np.bool_):
        raise InputError("bad_option", "`drawn` must be True or False, and not text or a number.")
    if not isinstance(size_ratio, Real) or not 0 < float(size_ratio) < np.inf:
        raise InputError("bad_option", "`size_ratio` must be a number above 0.")
    return bool(drawn), float(size_ratio)


def pool(
    estimates: Any,
    standard_errors: Any,
    *,
    model: Model | PathLike | None = None,
    rows: int | None = None,
    drawn: bool | None = None,
    size_ratio: float | None = None,
    confidence: float = 0.95,
) -> Pooled:
    """An estimate and an interval for the population that the real patients came from.

    Args:
        estimates: One for each copy, or one row of them. Give ratios as their logs.
        standard_errors: In the same shape.
        model: The `Model` that the copies were sampled from, or its file.
        rows: Of one copy, with `model`. Default: as many as were fitted.
        drawn: Without `model`: whether each copy was sampled at its own draw of the parameters, as the report states.
        size_ratio: Without `model`: the rows of one copy over the real patients.
        confidence: Of the interval.

    Example:
        >>> pooled = cs.pool([0.30, 0.42, 0.36], [0.12, 0.12, 0.12], drawn=False, size_ratio=1)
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
    if not 0 < confidence < 1:
        raise InputError("bad_option", "`confidence` must lie between 0 and 1.")
    drawn, size_ratio = _describe_sampling(model, rows, drawn, size_ratio)
    estimate = values.mean(axis=0)
    copies = len(values)
    error = np.sqrt((errors**2).mean(axis=0) * (size_ratio + (1 + size_ratio * drawn) / copies))
    half = NormalDist().inv_cdf((1 + confidence) / 2) * error
    figures = estimate, error, estimate - half, estimate + half
    return Pooled(*(map(float, figures) if values.ndim == 1 else figures))
