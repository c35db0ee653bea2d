"""Regions that hold many patients of another table, where real ones would be expected and are absent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools
from cohortsynth.core.native_threads import hold_to_one_thread
from cohortsynth.data.rules.boxes import find_boxes, widen_box
from cohortsynth.data.rules.comparisons import find_comparisons
from cohortsynth.data.rules.evidence import RuleEvidence, bar
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.small_groups import box_exposes
from cohortsynth.data.rules.two_tables import Candidate, TwoTables, weigh_absence
from cohortsynth.data.table import Table

_MOST_REGIONS = 10
_LEAST_SHARE = 0.002  # of the other table
_COST_A_PART = 0.97  # of the evidence, for each node of a region's wording: a simpler one may hold a few fewer


class Region(NamedTuple):
    expr: Expr
    share: float  # of the other table's patients, without those in earlier regions


class _Counted(NamedTuple):
    candidate: Candidate
    real: int
    other: Bools


def find_regions(
    real: Table,
    other: Table,
    names: Sequence[str],
    wanted: Callable[[Expr], bool] = lambda _: True,
    most: int = _MOST_REGIONS,
) -> list[Region]:
    """In these columns, the clearest first. Each is beyond chance without the patients of those before it, after
    allowing for all the regions that were tried. None gives a small group of real patients away."""
    evidence = RuleEvidence(real)
    tables = TwoTables.of(evidence, other)
    real_share = len(real) / (len(real) + len(other))
    with hold_to_one_thread():
        candidates = [*find_comparisons(evidence, tables, names), *find_boxes(evidence, tables, names)]
    counted = [
        _Counted(candidate, int(tables.real.truth(candidate.expr).sum()), tables.other.truth(candidate.expr))
        for candidate in candidates
        if wanted(candidate.expr)
    ]
    unexplained = np.ones(len(other), dtype=bool)

    def merit(region: _Counted) -> float:
        """Above 0 if it is beyond chance."""
        held = int(np.count_nonzero(region.other & unexplained))
        if held < _LEAST_SHARE * len(other) or region.real > evidence.tolerated(held * len(real) / len(other)):
            return 0.0
        excess = weigh_absence(region.real, held, real_share) - bar(region.candidate.searched)
        return float(excess * _COST_A_PART ** len(list(region.candidate.expr.nodes())))

    regions: list[Region] = []
    while len(regions) < most and (counted := [region for region in counted if merit(region) > 0]):
        expr = counted.pop(int(np.argmax([merit(region) for region in counted]))).candidate.expr
        if expr.op == "and" and box_exposes(evidence, expr := widen_box(evidence, expr)):
            continue
        inside = tables.other.truth(expr)
        regions.append(Region(expr, float((inside & unexplained).mean())))
        unexplained &= ~inside
    return regions
