"""Tails that keep the pooled mean of their patients, and say little of any one of them.

A tail never reaches further than a real value does, so it keeps a column's natural bounds without knowing them.
"""

from math import floor, log2

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.stats import cuts

PIECES = 6  # of even density, that a tail is made of
_FAR = 2  # times the range of the others: a gap that no tail has
_APART = 0.5  # the same, for a value that also outweighs two or more nearer ones
_OUTWEIGHS = 2.5  # times their sum
_STEEPEST = 60.0  # change in the log density over a tail
_HALVINGS = 40


def limit_excess(excess: Ints, width: int) -> Ints:
    """The dominance rule, for sorted distances beyond a cap, in a column of this `width`. Values beyond a wide gap
    count as the last before it, and the farthest counts for no more than all the others together."""
    gaps = np.diff(excess, prepend=0) / max(width, 1)
    nearer = np.cumsum(excess) - excess
    stands_apart = (gaps > _APART) & (excess > _OUTWEIGHS * nearer) & (np.arange(len(excess)) > 1)
    is_far = np.maximum.accumulate((gaps > _FAR) | stands_apart)
    limited = np.where(is_far, excess[~is_far].max(initial=0), excess)
    limited[-1:] = np.minimum(limited[-1:], limited[:-1].sum())
    return limited


def limit_extremes(ticks: Ints, min_count: int, width: int = 0) -> Ints:
    """Sorted ticks, with the dominance rule applied at both ends. The column is taken to be at least `width` wide."""
    low, high = cuts.bounds(ticks, min_count)
    width = max(high - low, width)
    limited = ticks.copy()
    limited[ticks > high] = high + limit_excess(ticks[ticks > high] - high, width)
    limited[ticks < low] = low - limit_excess(low - ticks[ticks < low][::-1], width)[::-1]
    return limited


def _round_down(excess: int) -> int:
    """To a power of the square root of 2, so that the end of a tail is no patient's value."""
    return floor(2 ** (floor(2 * log2(excess)) / 2)) if excess > 0 else 0


def find_reach(ticks: Ints, min_count: int, width: int = 0) -> tuple[int, int]:
    """The lowest and the highest tick that the tails of these sorted ticks may draw."""
    low, high = cuts.bounds(ticks, min_count)
    limited = limit_extremes(ticks, min_count, width)
    return low - _round_down(low - int(limited[0])), high + _round_down(int(limited[-1]) - high)


def tilt_to_mean(weights: Floats, centres: Floats, pooled: Ints) -> Floats:
    """The weights of the pieces with these centres, times the exponential that gives them the mean of the pooled
    ticks. Their sum is first rounded to half the span of the pieces, which hides where any one of them lies."""
    span = float(np.ptp(centres))
    if not span:
        return weights
    places = (centres - centres.min()) / span
    wanted = round(2 * float((pooled - centres.min()).sum()) / span) / 2 / len(pooled)
    low, high = -_STEEPEST, _STEEPEST
    for _ in range(_HALVINGS):
        slope = (low + high) / 2
        tilted = weights * np.exp(slope * places)
        low, high = (slope, high) if tilted @ places < wanted * tilted.sum() else (low, slope)
    return np.asarray(tilted * weights.sum() / tilted.sum())


def split_evenly(start: int, stop: int) -> Ints:
    """The edges of a tail's pieces."""
    return np.unique([start + (stop - start) * piece // PIECES for piece in range(PIECES + 1)])
