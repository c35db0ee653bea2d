"""Whether a found formula predicts its column, or only agrees with it where nearly everyone has one value."""

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.data.rules.evidence import RuleEvidence
from cohortsynth.data.rules.rule import Rule

_FEWEST_TO_SPLIT = 45  # patients without the typical value. With fewer, all serve both to find and to check.
_HELD_OUT = slice(2, None, 3)
_MOST_ERROR = 0.25  # of the typical value's
_LEAST_RIGHT = 0.7  # of each level's patients


def split_patients(values: Floats, rows: Ints) -> tuple[Ints, Ints]:
    """The rows to find a formula on, and those to check it on. None of the latter has the commonest value, which any
    formula would get right: a 0, or a code for missing."""
    distinct, counts = np.unique(values[rows], return_counts=True)
    telling = rows[values[rows] != distinct[counts.argmax()]]
    if len(telling) < _FEWEST_TO_SPLIT:
        return rows, telling
    return np.setdiff1d(rows, telling[_HELD_OUT]), telling[_HELD_OUT]


def beats_typical_value(evidence: RuleEvidence, rule: Rule, held_out: Ints) -> bool:
    assert rule.target and rule.lattice
    values = evidence.numbers[rule.target][held_out]
    errors = np.nan_to_num(np.abs(values - evidence.cells.numbers(rule.expr)[held_out]), nan=np.inf)
    errors = (errors - 0.5001 * rule.lattice.spacing - 1e-6 * np.abs(values)).clip(0)  # beyond the rounding
    return bool(np.median(errors) <= _MOST_ERROR * np.median(np.abs(values - np.median(values))))


def gives_every_level(evidence: RuleEvidence, rule: Rule) -> bool:
    """Of a category, and exactly. A rare flag is nearly always equal to another, but not where it is raised."""
    facet = evidence.categories.get(rule.target or "")
    if facet is None:
        return True
    breach = evidence.cells.series(rule._replace(within=0.0).breach)
    known = breach.is_not_null().to_numpy()
    tried = np.bincount(facet.codes[known], minlength=facet.size + 1)[: len(facet.constants)]
    wrong = np.bincount(facet.codes[known], breach.drop_nulls().to_numpy(), facet.size + 1)[: len(facet.constants)]
    return not rule.within and not ((tried >= evidence.least) & (wrong > (1 - _LEAST_RIGHT) * tried)).any()
