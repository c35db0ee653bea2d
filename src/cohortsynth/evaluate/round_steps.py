"""Round steps, and rounding to them."""

from collections.abc import Callable
from math import ceil, floor, log10

Direction = Callable[[float], int]  # ceil, floor or round


def round_step(span: float, parts: int = 1) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that cuts the span into no more than so many parts."""
    power = 10.0 ** floor(log10(span / parts))
    return float(next(power * factor for factor in (1, 2, 5, 10) if power * factor * parts >= span))


def to_step(value: float, step: float, direction: Direction = round) -> float:
    """A multiple of the step, free of the error of binary fractions."""
    return float(f"{direction(round(value / step, 9)) * step:.12g}")


def to_multiple(count: int, min_shown: int) -> int:
    """A count as it may be shown: sums and differences of such counts leave no small remainder."""
    return min_shown * ceil(count / min_shown - 0.5)
