"""The nearest patients who obey the masks, once one column has been given another code."""

from collections.abc import Collection, Iterator, Sequence
from math import prod

import numpy as np

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.generate.constraints.masks import Mask, shared_classes

_MOST_WAYS = 8
_MOST_TRIED = 2000


class Repairs:
    """`masks` are those linked to the column `at`, directly or not. Changing a `derived` column costs nothing, so
    that a stage follows a change of T, and N and M stay. If it is to change `alone`, only those may follow."""

    def __init__(self, masks: Sequence[Mask], index: int, derived: Collection[int], codes: Ints, alone: bool) -> None:
        linked = {index}
        for _ in masks:
            linked |= {column for mask in masks if linked & mask.classes.keys() for column in mask.classes}
        self.masks = [mask for mask in masks if linked & mask.classes.keys()]
        self._at = index
        self._derived = derived
        self._codes = codes
        self._shared = shared_classes(self.masks)
        self._fixed = self._shared.keys() - set(derived) if alone else set()
        self._found: dict[int, list[list[dict[int, int]]]] = {}
        if self.masks:
            classes = np.array([classes[codes[column]] for column, (_, classes) in self._shared.items()])
            self._patterns, pattern = np.unique(classes, axis=1, return_inverse=True)
            self._pattern = pattern.ravel()
            free = [classes for column, (_, classes) in self._shared.items() if column not in {index, *self._fixed}]
            self._ways = min(_MOST_WAYS, prod(len(classes) - 1 or 1 for classes in free))

    def _broken(self, state: dict[int, int], changed: Collection[int]) -> Mask | None:
        """What a real patient broke already, in columns that stay, is not for this change to mend."""
        touched = (mask for mask in self.masks if not mask.classes.keys().isdisjoint(changed))
        codes = {column: self._shared[column][0][column_class] for column, column_class in state.items()}
        return next(
            (m for m in touched if m.barred[tuple(classes[codes[c]] for c, classes in m.classes.items())]), None
        )

    def _nearest(self, state: dict[int, int]) -> list[dict[int, int]]:
        """The changes of class that touch the fewest columns. A wide search goes on with its first few."""
        found: dict[frozenset[tuple[int, int]], int] = {}
        front: list[dict[int, int]] = [{}]
        while front:
            following = {}
            for change in front:
                cost = sum(column not in self._derived for column in change)
                if cost > min(found.values(), default=cost):
                    continue
                if not (mask := self._broken(state | change, {self._at, *change})):
                    found[frozenset(change.items())] = cost
                    continue
                for column in sorted(mask.classes.keys() - {self._at, *change, *self._fixed}):
                    for other in set(range(len(self._shared[column][0]))) - {state[column]}:
                        following[frozenset((change | {column: other}).items())] = change | {column: other}
            front = [*following.values()][:_MOST_TRIED]
        return [dict(sorted(change)) for change, cost in found.items() if cost == min(found.values())]

    def ways(self, code: int) -> Iterator[tuple[Bools, Ints]]:
        """Always as many: who has such a way, and everyone's codes. The ways run from the first code of a class to
        its last, since the extremes give most away."""
        own_class = int(self._shared[self._at][1][code])
        if own_class not in self._found:
            states = (dict(zip(self._shared, pattern.tolist(), strict=True)) for pattern in self._patterns.T)
            self._found[own_class] = [self._nearest(state | {self._at: own_class}) for state in states]
        spelled = [self._spelled(changes) for changes in self._found[own_class]]
        for way in range(self._ways):
            codes = self._codes.copy()
            possible = np.array([way < len(ways) for ways in spelled])[self._pattern]
            for column in self._shared:
                changed = np.array([ways[way].get(column, -1) if way < len(ways) else -1 for ways in spelled])
                codes[column] = np.where(changed[self._pattern] < 0, codes[column], changed[self._pattern])
            codes[self._at, possible] = code
            yield possible, codes

    def _spelled(self, changes: list[dict[int, int]]) -> list[dict[int, int]]:
        """From classes to codes."""
        ways = []
        for change in changes:
            members = {
                column: np.flatnonzero(self._shared[column][1] == column_class)
                for column, column_class in change.items()
            }
            steps = min(max(map(len, members.values()), default=1), max(self._ways // len(changes), 1))
            for share in np.linspace(0, 1, steps):
                ways.append(
                    {column: int(member[round(share * (len(member) - 1))]) for column, member in members.items()}
                )
        return [
            ways[index] for index in np.unique(np.linspace(0, len(ways) - 1, self._ways).round().astype(int)) if ways
        ]
