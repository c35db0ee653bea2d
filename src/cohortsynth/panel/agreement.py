"""Agreement between raters who give each item a yes or a no. Items may differ in how many rated them."""

from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats


class RaterAgreement(NamedTuple):
    items: int
    observed: float
    kappa: float | None  # Fleiss's; there is none when every answer is the same
    ac1: float  # Gwet's, which stays meaningful when nearly every answer is the same


def measure_agreement(judgements: Floats) -> RaterAgreement | None:
    """Of a matrix of items x raters with 1, 0 or NaN, over the items that two or more rated. None without any."""
    yes = (judgements == 1).sum(axis=1)
    no = (judgements == 0).sum(axis=1)
    yes, no = yes[yes + no > 1], no[yes + no > 1]
    if not len(yes):
        return None
    raters = yes + no
    observed = float(np.mean(1 - 2 * yes * no / (raters * (raters - 1))))
    share = float(np.mean(yes / raters))
    split = 2 * share * (1 - share)
    return RaterAgreement(
        len(yes), observed, 1 - (1 - observed) / split if split else None, (observed - split) / (1 - split)
    )
