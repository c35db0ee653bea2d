"""A number that a category fixes, as a district fixes its deprivation score."""

from collections.abc import Iterator

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, entropy
from cohortsynth.data.rules.expression import Expr, call, number
from cohortsynth.data.rules.rule import Rule

_FEWEST_LEVELS = 3
_MOST_LEVELS = 1000
_SLIPS = 0.01


def _look_up(evidence: RuleEvidence, source: Facet, values: Floats) -> Expr | None:
    """Each value that it names is that of enough patients."""
    rows = (source.codes < len(source.constants)) & ~np.isnan(values)
    distinct, place, patients = np.unique(values[rows], return_inverse=True, return_counts=True)
    tolerated = evidence.tolerated(rows.sum() - patients.max(initial=0), _SLIPS)
    if not _FEWEST_LEVELS <= len(distinct) <= len(source.constants) + tolerated:
        return None
    counts = np.zeros((len(source.constants), len(distinct)), dtype=np.int64)
    np.add.at(counts, (source.codes[rows], place), 1)
    cost = len(source.constants) * np.log(len(distinct)) + bar(len(evidence.numbers) * len(evidence.categories))
    if rows.sum() - counts.max(axis=1).sum() > tolerated or entropy(patients) < cost:
        return None
    usual = np.where(counts.max(axis=1) >= evidence.least, counts.argmax(axis=1), -1)
    branches = [
        (source.among(np.flatnonzero(usual == index).tolist()), number(float(distinct[index])))
        for index in np.unique(usual[usual >= 0])
    ]
    return call("case", *(part for branch in branches for part in branch)) if len(branches) > 1 else None


def find_fixed_numbers(evidence: RuleEvidence) -> Iterator[Rule]:
    sources = sorted(evidence.categories.values(), key=lambda facet: facet.size)
    sources = [facet for facet in sources if _FEWEST_LEVELS <= len(facet.constants) <= _MOST_LEVELS]
    for name, values in evidence.numbers.items():
        if name in evidence.roles or evidence.table.type_of(name) != "number":
            continue
        glanced = len(np.unique(values[:200]))
        able = (source for source in sources if glanced <= source.size + source.unnamed + evidence.least)
        if expr := next(filter(None, (_look_up(evidence, source, values) for source in able)), None):
            yield Rule(expr=expr, target=name, lattice=evidence.lattice(name))
