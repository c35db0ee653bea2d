"""What a found rule may not tell: that a small group of patients has a value which most others lack.

From the data alone, a small town where everyone has one infection looks just like a rule. A value that many others
share, as with a rare cancer of one sex, tells little. Nor does a column that another fixes in every level, as a
town fixes its region: that is how the column is defined.
"""

from itertools import permutations

import numpy as np

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, crossed
from cohortsynth.data.rules.expression import Expr, joined, levels
from cohortsynth.data.rules.rule import Rule

SMALL_GROUP = 20  # patients
_UNCOMMON = 0.25  # of the other patients
_SLIPS = 0.01


def _every_level(evidence: RuleEvidence, category: Facet) -> Ints:
    """A code for each patient's level, however rare, and 0 where it is missing."""
    return evidence.cells.series(levels(category.columns[0])).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _fixes(evidence: RuleEvidence, source: Facet, target: Facet) -> bool:
    """In every level of the source, also in those that are too rare to be named."""
    codes = source.codes
    known = source.codes < source.size
    if source.unnamed:
        codes = _every_level(evidence, source)
        known |= codes > 0
    known &= target.codes < target.size
    pairs, patients = np.unique(codes[known] * target.size + target.codes[known], return_counts=True)
    commonest = np.zeros(codes.max() + 1, dtype=np.int64)
    np.maximum.at(commonest, pairs // target.size, patients)
    by_chance = known.sum() - np.bincount(target.codes[known], minlength=1).max()
    return bool(known.sum() - commonest.sum() <= evidence.tolerated(by_chance, _SLIPS))


def _defined(evidence: RuleEvidence, first: Facet, second: Facet) -> bool:
    return _fixes(evidence, first, second) or _fixes(evidence, second, first)


def _stand_out(groups: Ints, values: Facet) -> Bools:
    """Whether at least half of a group have uncommon values. `groups` counts each group's patients by value."""
    known = groups[:, :-1]
    others = len(values.codes) - groups.sum(axis=1, keepdims=True)
    uncommon = values.counts[:-1] - known < _UNCOMMON * others
    return np.asarray(2 * (known * uncommon).sum(axis=1) >= np.maximum(known.sum(axis=1), 1))


def _exposed(groups: Ints, values: Facet) -> Bools:
    return np.asarray((groups[:, :-1].sum(axis=1) < SMALL_GROUP) & _stand_out(groups, values))


def exposed_states(evidence: RuleEvidence, groups: Facet, values: Facet) -> Bools:
    """The states of `groups` that no rule with `values` may cover. The last is for the levels too rare to be named.

    A group is judged by the values that it has, not by those that one rule leaves it, since rules add up.
    """
    counts = crossed(groups, values)
    exposed = _exposed(counts, values)
    exposed[-1] = False
    if groups.unnamed:  # each of these is a small group, however many there are
        codes = _every_level(evidence, groups)
        chosen = (groups.codes == groups.size) & (codes > 0)
        rare, level = np.unique(codes[chosen], return_inverse=True)
        by_level = np.zeros((len(rare), values.size + 1), dtype=np.int64)
        np.add.at(by_level, (level, values.codes[chosen]), 1)
        exposed[-1] = _stand_out(by_level, values).any()
    if exposed.any() and _defined(evidence, groups, values):
        exposed[:] = False
    return exposed


def box_exposes(evidence: RuleEvidence, box: Expr) -> bool:
    """Whether ruling out these conditions together tells that a small group lacks one which most others meet."""
    for index, condition in enumerate(box.args):
        group = evidence.cells.truth(joined("and", box.args[:index] + box.args[index + 1 :]))
        lacking = ~evidence.cells.truth(condition)
        if evidence.table.control.count(group) < SMALL_GROUP and lacking[~group].mean() < _UNCOMMON:
            return True
    return False


def lookup_exposes(evidence: RuleEvidence, rule: Rule) -> bool:
    """Whether a category's formula singles out a small group: by a level of one of its columns, or by a branch."""
    assert rule.target
    target = evidence.levels(rule.target)
    sources = [evidence.categories[name] for name in rule.expr.columns()]
    if any(exposed_states(evidence, *pair)[:-1].any() for pair in permutations([target, *sources], 2)):
        return True
    free = {source.columns[0] for source in sources if not _defined(evidence, source, target)}
    waiting = ~evidence.cells.series(rule.expr).is_null().to_numpy()
    for condition in [*rule.expr.args[:-1:2], None]:
        taken = waiting & evidence.cells.truth(condition) if condition else waiting
        group = np.bincount(target.codes[taken], minlength=target.size + 1)
        if free & {*(condition or rule.expr).columns()} and _exposed(group[None], target)[0]:
            return True
        waiting = waiting & ~taken
    return False
