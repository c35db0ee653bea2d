"""A share of judgements, where the same raters judge the same items and both are samples.

Judgements come as a matrix of items x raters, each from 0 to 1, and NaN where there is none.
"""

from itertools import combinations

import numpy as np
from scipy.special import betaincinv, stdtrit

from cohortsynth.core.arrays import Floats
from cohortsynth.stats.intervals import Interval, critical


def effective_size(weights: Floats) -> float:
    """Kish's: the number of equal weights that would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def clopper_pearson(share: float, size: float, confidence: float) -> Interval:
    hits = size * share
    misses = size * (1 - share)
    tail = (1 - confidence) / 2
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0
    return Interval(share, float(low), float(high))


def rater_variance(judgements: Floats, weights: Floats) -> float:
    """Of the raters' strictness. Two raters' gaps on two different items share only the gap in strictness, so the
    mean product of such gaps is twice its variance. In a full table this is the analysis-of-variance estimate."""
    products = total = 0.0
    for first, second in combinations(judgements.T, 2):
        shared = ~np.isnan(first - second)
        shared_weights = weights[shared]
        gaps = (weights * (first - second))[shared]
        products += gaps.sum() ** 2 - gaps @ gaps
        total += shared_weights.sum() ** 2 - shared_weights @ shared_weights
    return max(products / total / 2, 0.0) if total > 1e-12 * weights.sum() ** 2 else 0.0


def crossed_share(judgements: Floats, weights: Floats, confidence: float) -> Interval:
    """The weighted mean over items of each item's mean judgement. Some item must have one.

    The interval is Clopper and Pearson's at an effective number of items (Korn and Graubard), which never exceeds
    the items judged. The raters' part of the variance rests on few raters, and so is widened by Student's t.
    """
    judged = ~np.isnan(judgements).all(axis=1)
    judgements = judgements[judged]
    weights = weights[judged] / weights[judged].sum()
    given = ~np.isnan(judgements)
    means = np.nanmean(judgements, axis=1)
    share = float(np.clip(weights @ means, 0, 1).round(12))
    size = effective_size(weights)
    raters = effective_size((weights / given.sum(axis=1)) @ given)
    widening = stdtrit(max(raters - 1, 1), (1 + confidence) / 2) / critical(confidence)
    variance = np.sum((weights * (means - share)) ** 2) + widening**2 * rater_variance(judgements, weights) / raters
    if variance > 0 and 0 < share < 1:
        size = min(size, share * (1 - share) / variance)
    return clopper_pearson(share, size, confidence)
