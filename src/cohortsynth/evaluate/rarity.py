"""How likely a new patient is to have a real one's very row, and which matches that chance cannot explain."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints

_RARITIES = (np.inf, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-10)  # rows up to each chance of a match are tested apart
_ALLOWANCE = 2.0  # on every chance, for dependence that the estimate misses
_TEMPERING = 0.88  # the smaller a chance, the more factors it has and the further it may be out
_MOST_DEPENDENCE = 100.0  # rows that repeat further beyond their estimate than this are duplicates, not chance


class Excess(NamedTuple):
    """Patients who were matched, and a lower confidence bound on those of them whom chance does not explain."""

    at_least: float = 0.0
    matched: float = 0.0


def _sharing(codes: Ints, patients: Floats) -> Floats:
    """For each row, the patients of other rows who have its code."""
    return np.asarray(np.bincount(codes, patients)[codes] - patients)


def _paired(first: Ints, second: Ints) -> Ints:
    codes = first * (second.max() + 1) + second
    return codes if codes.max() < len(codes) else np.unique(codes, return_inverse=True)[1]


def chances(codes: Ints, evidence: Floats, patients: Floats) -> Floats:
    """For each distinct row, a generous estimate of the share of all patients who have it, from the other rows alone.

    `codes` and `evidence` are columns x rows. Column by column, a value gets the highest chance that it has given
    any one earlier column, or given all of them. That chance is raised to the power of its `evidence`.
    """
    total = patients.sum()
    found = np.zeros(len(patients))
    so_far = np.zeros(len(patients), dtype=np.int64)
    sharing = [_sharing(column, patients) for column in codes]
    for index, column in enumerate(codes):
        overall = (sharing[index] + 1) / (total + 1)
        telling = patients * (evidence[index] > 0)
        agreeing = telling @ overall / max(telling.sum(), 1)
        highest = overall
        for given, alike in [*zip(codes[:index], sharing, strict=False), (so_far, _sharing(so_far, patients))]:
            both = _sharing(_paired(given, column), patients)
            # Where few others share the given value, it counts how far agreeing on one column brings the other.
            tie = max((telling @ both / (telling @ alike + 1) - agreeing) / max(1 - agreeing, 1e-9), 0)
            highest = np.maximum(highest, (both + tie + (1 - tie) * overall) / (alike + 1))
        found += evidence[index] * np.log(highest)
        so_far = _paired(so_far, column)
    return np.exp(found)


@dataclass(frozen=True)
class Rarity:
    """Distinct real rows. `patients` is how many of a sample have each, and `groups` sort them, a category a row."""

    chance: Floats
    patients: Floats
    groups: Ints

    def _matching(self, rows: float) -> Floats:
        """The chance that one of so many new rows is equal."""
        return np.asarray(-np.expm1(-_ALLOWANCE * np.maximum(rows * self.chance, (rows * self.chance) ** _TEMPERING)))

    def _strata(self, rows: int, level: float) -> Iterator[tuple[Bools, Ints, float]]:
        """The rows that are tested, their groups, and the level for each test. Half goes to all groups as one."""
        level /= 2 * len(_RARITIES)
        for rarity in _RARITIES:
            rare = rows * self.chance <= rarity
            yield rare, np.zeros(len(rare), dtype=np.int64), level
            for group in self.groups:
                yield rare, group, level / len(self.groups) / (group.max() + 1)

    def excess(self, matched: Bools, rows: int, scale: float, level: float) -> Excess:
        """The largest, of any group and rarity, among `rows` new rows. Each of ours stands for `scale` real ones."""
        from scipy.special import gammaincinv

        by_chance = scale * self._matching(rows)
        repeating = (self.patients > 1) * self.patients
        repeating_by_chance = self._matching(self.patients.sum())
        found = Excess()
        for rare, group, strictness in self._strata(rows, level):
            if not (rare & matched).any():
                continue
            seen, expected, repeats, expected_repeats = (
                np.bincount(group, rare * each) for each in (matched, by_chance, repeating, repeating_by_chance)
            )
            # Where the real rows equal each other more often than estimated, so will new ones.
            dependence = np.clip(repeats / np.maximum(expected_repeats, 1e-300), 1, _MOST_DEPENDENCE)
            bounds = np.where(seen > 0, gammaincinv(np.maximum(seen, 1), strictness), 0) - dependence * expected
            found = max(found, Excess(float(bounds.max()), float(seen[bounds.argmax()])))
        return found
