"""Changes to single patients: which regressions they touch, and the few that are kept for a closer look."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cohortsynth.auditing.fits import rows_of
from cohortsynth.auditing.sums import RegressionRows, response_of
from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.streams import stream
from cohortsynth.generate.synthesizer import Observed
from cohortsynth.stats.families import Response


def take_patients(observed: Observed, rows: Ints | slice) -> Observed:
    return Observed(observed.codes[:, rows], [response_of(response, rows) for response in observed.responses])


def find_touched(
    observed: Observed, other: Observed, columns: Sequence[list[int]]
) -> Iterator[tuple[int, RegressionRows, RegressionRows]]:
    """The regressions that see a difference, with what they see before and after."""
    moved = (observed.codes != other.codes).any(axis=1)
    for index, (before, after) in enumerate(zip(observed.responses, other.responses, strict=True)):
        if moved[columns[index]].any() or (before is not after and not all(map(np.array_equal, before, after))):
            yield index, rows_of(observed, columns, index), rows_of(other, columns, index)


def _arrays(observed: Observed) -> list[Floats | Ints]:
    return [*observed.codes, *(part for response in observed.responses for part in response)]


@cache
def _weights(count: int, which: int) -> Floats:
    return 1 + stream(which).random(count)


def _mixed(arrays: Sequence[Floats | Ints], which: int) -> Floats:
    total = np.zeros(len(arrays[0]))
    for weight, array in zip(_weights(len(arrays), which), arrays, strict=True):
        total += weight * array
    return total


def fingerprint(observed: Observed) -> Floats:
    """A number that is equal for patients whom the model cannot tell apart, wherever they stand."""
    return _mixed(_arrays(observed), 0)


def change_keys(observed: Observed, other: Observed, columns: Sequence[list[int]]) -> Floats:
    """Equal for changes that look the same to every regression that they touch."""
    keys = np.zeros(observed.codes.shape[1])
    for index, *sides in find_touched(observed, other, columns):
        before, after = (_mixed([*side.codes, *side.response], index) for side in sides)
        keys += np.where(before == after, 0, _mixed([before, after, np.ones(len(keys))], len(columns) + index))
    return keys


def _unpacked(packed: Floats, columns: int) -> Observed:
    response = [
        Response(part[0].astype(np.int64), *part[1:]) for part in packed[columns:].reshape(-1, 3, packed.shape[1])
    ]
    return Observed(packed[:columns].astype(np.int64), response)


class Changes(NamedTuple):
    """Distinct changes, the most pressing first. The last axis of each array runs over them."""

    priority: Floats
    key: Floats
    patient: Floats  # the fingerprint before the change
    screened: Floats
    before: Floats
    after: Floats

    @classmethod
    def among(cls, figures: Floats, observed: Observed, other: Observed, most: int) -> "Changes":
        """`figures` holds the first four fields for every patient. A priority below 0 rules one out."""
        kept = _foremost(figures[0], figures[1], most)
        before, after = (np.array([array[kept] for array in _arrays(side)], dtype=float) for side in (observed, other))
        priority, key, patient, screened = figures[:, kept]
        return cls(priority, key, patient, screened, before, after)

    def joined(self, others: "Changes | None", most: int) -> "Changes":
        if others is None:
            return self
        both = Changes(*(np.concatenate(pair, axis=-1) for pair in zip(self, others, strict=True)))
        return both.take(_foremost(both.priority, both.key, most))

    def take(self, rows: Ints | slice) -> "Changes":
        return Changes(*(array[..., rows] for array in self))

    def sides(self, columns: int) -> tuple[Observed, Observed]:
        """Before and after. `columns` is how many the model has."""
        return _unpacked(self.before, columns), _unpacked(self.after, columns)


def _foremost(priority: Floats, key: Floats, most: int) -> Ints:
    first = np.unique(key, return_index=True)[1]
    first = first[priority[first] >= 0]
    return first[np.argsort(-priority[first], kind="stable")[:most]]
