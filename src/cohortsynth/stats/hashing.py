"""64-bit hashes of rows, the same on every machine. Two of a billion rows collide with a chance of 3%, which moves
no share that is reported."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohortsynth.core.arrays import Floats, Ints

Hashes = NDArray[np.uint64]


def mix_hashes(keys: Hashes, more: NDArray[Any]) -> Hashes:
    """The keys with one more column of whole numbers worked in, by the finaliser of SplitMix64."""
    x = keys + more.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def hash_columns(columns: Iterable[NDArray[Any]], rows: int) -> Hashes:
    """One for each row, from columns of whole numbers."""
    return reduce(mix_hashes, columns, np.zeros(rows, dtype=np.uint64))


def number_bits(values: Floats) -> NDArray[np.uint32]:
    """In single precision, so that a copy stays one after passing through another program's file."""
    single = values.clip(-1e38, 1e38).astype(np.float32) + np.float32(0)  # the sum turns -0 into 0
    return np.where(np.isnan(single), np.uint32(2**32 - 1), single.view(np.uint32))


def find(ordered: Hashes, keys: Hashes) -> NDArray[np.intp]:
    """The positions in `ordered` of those keys that occur in it."""
    if not len(ordered):
        return np.empty(0, dtype=np.intp)
    positions = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.asarray(positions[ordered[positions] == keys])


def spread_evenly(rows: Ints, step: float = (5**0.5 - 1) / 2) -> Floats:
    """A fixed place from 0 to 1 for each row, such that any many of them cover that range evenly."""
    return np.asarray((rows + 1) * step % 1)
