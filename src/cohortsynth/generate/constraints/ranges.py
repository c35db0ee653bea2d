"""The range of a number that a formula or a limit gives. Its sources are drawn apart, and could take it anywhere."""

from collections.abc import Iterator, Sequence

import numpy as np

from cohortsynth.core.arrays import Ints
from cohortsynth.data.rules.expression import call, column
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.bounded import Bounded, is_never_negative
from cohortsynth.generate.constraints.reduction import Step
from cohortsynth.generate.constraints.residual import Residual
from cohortsynth.stats import cuts
from cohortsynth.stats.tails import find_reach

_NATURAL_BOUNDS = (0.0, 1.0, 100.0)
_LEEWAY = 4  # a new patient may lie this many times less than the range beyond it


def _upper_limit(ticks: Ints, natural: Sequence[int], min_count: int) -> int:
    """A value that enough patients share and none passes is a bound, and so is a natural one close by."""
    if ticks[-min_count] == ticks[-1]:
        return int(ticks[-1])
    low, high = find_reach(ticks, min_count)
    leeway = (high - low) // _LEEWAY + 1
    return min([cuts.roundest(high + leeway, high + 2 * leeway), *(bound for bound in natural if bound >= ticks[-1])])


def find_ranges(table: Table, rules: Sequence[Rule]) -> Iterator[Rule]:
    min_count = table.thresholds.min_count
    for rule in rules:
        if not rule.target or not rule.lattice or table.format_of(rule.target).holds != "number":
            continue
        if all(table.type_of(name) == "category" for name in rule.columns()):  # the masks hold those
            continue
        values = table.columns[rule.target].numbers()
        ticks = np.sort(rule.lattice.ticks(values[~np.isnan(values)]))
        if len(ticks) >= table.thresholds.min_fitted:
            natural = rule.lattice.ticks(np.array(_NATURAL_BOUNDS)).tolist()
            ends = -_upper_limit(-ticks[::-1], [-natural[0]], min_count), _upper_limit(ticks, natural, min_count)
            low, high = rule.lattice.values(np.array(ends)).tolist()
            target = column(rule.target)
            yield Rule(expr=call("or", call("<", target, low), call(">", target, high)))


def keep_positive(table: Table, steps: Sequence[Step]) -> Iterator[Rule]:
    """A number that is never negative, under a limit that could push it there."""
    for step in steps:
        limits = [limit.expr for limit in step.limits if limit.upper] if isinstance(step, Bounded | Residual) else []
        if is_never_negative(table, column(step.name)) and not all(is_never_negative(table, x) for x in limits):
            yield Rule(expr=call("<", column(step.name), 0))
