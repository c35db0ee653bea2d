"""What the rejected cards have in common."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.table import Table
from cohortsynth.panel.columns import CardColumns
from cohortsynth.panel.groups import make_grouping
from cohortsynth.panel.result import Pattern
from cohortsynth.panel.wording import title_of

_BY_CHANCE = 0.05
_MOST_PATTERNS = 5
_MOST_DATES = 12


def traits(real: Table, synthetic: Table, parts: CardColumns, rows: Ints) -> Iterator[tuple[str, Bools]]:
    """What can be said of these synthetic patients: a level or a band, a negative value, the order of two dates."""
    for name in real.modelled():
        groups = make_grouping(real, synthetic, name, most=1000, is_age=name == parts.age)
        for code in np.unique(groups.synthetic[rows]):
            yield f"{groups.title}: {groups.labels[code]}", groups.synthetic[rows] == code
        if real.type_of(name) == "number":
            yield f"{groups.title}: negative", synthetic.columns[name].numbers()[rows] < 0
    dates = [name for name in real.modelled() if real.type_of(name) == "date"][:_MOST_DATES]
    for pair in combinations(dates, 2):
        for first, second in (pair, pair[::-1]):
            before = synthetic.columns[first].numbers()[rows] < synthetic.columns[second].numbers()[rows]
            yield f"{title_of(real, first)} before {title_of(real, second)}", before


def _strongest(has: Bools, rejected: Bools, least: int) -> tuple[int, int] | None:
    """The trait, or the pair, with the smallest p-value by Fisher's test, if it stays small when multiplied by
    the number tried. Single traits and pairs each get half of the chance of a false finding."""
    from scipy.stats import hypergeom

    ones = has.astype(np.float32)
    cards = ones.T @ ones
    hits = ones[rejected].T @ ones[rejected]
    of_trait = np.diag(cards)
    single = np.eye(len(of_trait), dtype=bool)
    narrower = np.triu(cards < np.minimum.outer(of_trait, of_trait))
    first, second = np.nonzero((single | narrower) & (cards >= least))
    if not len(first):
        return None
    counts = np.stack([hits[first, second], cards[first, second]]).astype(np.int64)
    tables, back = np.unique(counts, axis=1, return_inverse=True)
    chance: Floats = hypergeom.sf(tables[0] - 1, len(rejected), int(rejected.sum()), tables[1])[back.ravel()]
    alone = first == second
    chance = chance * 2 * np.where(alone, alone.sum(), (~alone).sum())
    best = int(chance.argmin())
    return (int(first[best]), int(second[best])) if chance[best] < _BY_CHANCE else None


def find_patterns(names: Sequence[str], has: Bools, rejected: Bools, least: int) -> Iterator[Pattern]:
    """`has` is cards x traits. The cards that a pattern explains are set aside before the next is sought."""
    left = np.ones(len(rejected), dtype=bool)
    common = np.flatnonzero(has.sum(axis=0) >= least)
    for _ in range(_MOST_PATTERNS):
        if not rejected[left].any() or not (found := _strongest(has[left][:, common], rejected[left], least)):
            return
        chosen = np.unique(common[list(found)])
        matching = has[:, chosen].all(axis=1)
        yield Pattern(
            traits=tuple(names[index] for index in chosen),
            cards=int(matching.sum()),
            rejected=int(rejected[matching].sum()),
        )
        left &= ~matching
