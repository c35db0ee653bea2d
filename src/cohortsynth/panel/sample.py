"""How many cards are needed, and which patients get one."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Ints
from cohortsynth.panel.crossed import clopper_pearson

CONFIDENCE = 0.95
PLANNED_SHARE = 0.9
_LEAST_IN_A_STRATUM = 2
_CARDS_FOR_A_STRATUM = 5


def margin(cards: float, share: float = PLANNED_SHARE) -> float:
    """Half the width of the interval, when the reviewers are equally strict."""
    interval = clopper_pearson(share, cards, CONFIDENCE)
    return (interval.high - interval.low) / 2


def cards_needed(precision: float) -> int:
    return bisect_left(range(10**7), True, lo=1, key=lambda cards: margin(cards) <= precision)


class CardSample(NamedTuple):
    rows: Ints
    strata: Ints  # of each card
    sizes: Ints  # patients in each stratum
    used: list[int]  # which of the groupings made the strata


def _allocation(sizes: Ints, cards: int) -> Ints:
    """In proportion, by Webster's method, after two cards for each stratum so that the rare ones are seen."""
    taken = np.minimum(sizes, min(_LEAST_IN_A_STRATUM, cards))
    for _ in range(cards - int(taken.sum())):
        taken[np.argmax(np.where(taken < sizes, sizes / (taken + 0.5), 0))] += 1
    return taken


def sample_stratified(groupings: Sequence[Ints], patients: int, cards: int, rng: np.random.Generator) -> CardSample:
    """The groupings are crossed in turn, as long as there are cards enough for the strata."""
    strata = np.zeros(patients, dtype=np.int64)
    used: list[int] = []
    for index, codes in enumerate(groupings):
        finer = np.unique(strata * (codes.max() + 1) + codes, return_inverse=True)[1]
        if strata.max() < finer.max() < cards // _CARDS_FOR_A_STRATUM:
            strata = finer
            used = [*used, index]
    sizes = np.bincount(strata)
    chosen = [
        rng.choice(np.flatnonzero(strata == stratum), count, replace=False)
        for stratum, count in enumerate(_allocation(sizes, cards))
    ]
    rows = np.concatenate(chosen)
    return CardSample(rows, strata[rows], sizes, used)
