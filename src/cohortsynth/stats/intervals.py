"""Confidence intervals for shares, their differences, and the area under a ROC curve."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def critical(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def wilson(hits: float, trials: float, confidence: float) -> Interval:
    z = critical(confidence)
    share = hits / trials
    centre = (hits + z**2 / 2) / (trials + z**2)
    half = z * (trials * share * (1 - share) + z**2 / 4) ** 0.5 / (trials + z**2)
    return Interval(share, max(centre - half, 0.0), min(centre + half, 1.0))


def share_of(hits: Bools, confidence: float) -> Interval:
    return wilson(float(hits.sum()), len(hits), confidence)


def difference(a: Interval, b: Interval) -> Interval:
    """Newcombe's interval for a - b."""
    gap = a.value - b.value
    below = np.hypot(a.value - a.low, b.high - b.value)
    above = np.hypot(a.high - a.value, b.value - b.low)
    return Interval(gap, float(gap - below), float(gap + above))


def excess_risk(members: Bools, controls: Bools, confidence: float) -> Interval:
    """(members' success - controls') / (1 - controls'), which is 1 minus the ratio of the failure rates.
    The interval is Katz's, with a half added to each count. Some control must have failed."""
    failed = np.array([(~members).sum(), (~controls).sum()]) + 0.5
    tried = np.array([len(members), len(controls)]) + 0.5
    centre = np.log(failed[0] / tried[0]) - np.log(failed[1] / tried[1])
    half = critical(confidence) * np.sqrt(np.sum(1 / failed - 1 / (tried + 0.5)))
    value = float(1 - (~members).mean() / (~controls).mean())
    return Interval(value, min(float(1 - np.exp(centre + half)), value), max(float(1 - np.exp(centre - half)), value))


def auc(higher: Floats, lower: Floats, confidence: float) -> Interval:
    """The chance that one of `higher` exceeds one of `lower`, ties counting half, with DeLong's interval."""

    def placements(scores: Floats, others: Floats) -> Floats:
        others = np.sort(others)
        return (np.searchsorted(others, scores) + np.searchsorted(others, scores, side="right")) / (2 * len(others))

    a = placements(higher, lower)
    b = placements(lower, higher)
    half = critical(confidence) * np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    return Interval(float(a.mean()), max(float(a.mean() - half), 0.0), min(float(a.mean() + half), 1.0))


def median(values: Floats, confidence: float) -> Interval:
    half = min(critical(confidence) / (2 * len(values) ** 0.5), 0.5)
    return Interval(*np.quantile(values, [0.5, 0.5 - half, 0.5 + half]).tolist())
