"""Whether numbers heap as codes do, on values that have no order, or spread as measurements do."""

import numpy as np

from cohortsynth.core.arrays import Floats, Ints

_SHARED = 5  # patients at one value
_FEWEST_HEAPS = 8
_FAR_APART = 15  # steps of the heaps' own lattice
_SAME_GAP = 0.03
_MOST_DIGITS = 7
_DECIMALS = 3
_THIN = 0.08  # of the patients, in the first or the last fifth of the range
_USUAL_UNITS = (5, 6, 7)  # whose multiples people round to


def has_thin_tail(values: Floats, counts: Ints, share: float = _THIN) -> bool:
    """`values` are distinct and in order, as everywhere here."""
    fifth = (values[-1] - values[0]) / 5
    ends = counts[values <= values[0] + fifth].sum(), counts[values >= values[-1] - fifth].sum()
    return bool(min(ends) < share * counts.sum())


def _roughness(sizes: Floats | Ints) -> float:
    """Near 0 for sizes that change smoothly, however fast, and over 1 for unrelated ones."""
    return float(np.median(np.abs(np.diff(np.log(sizes), 2))))


def _is_scattered(values: Floats, counts: Ints) -> bool:
    """Most patients share values that lie far apart, at uneven gaps and with no tail. A converted unit, a dose or a
    score of a district does not."""
    shared = counts >= _SHARED
    scaled = values[shared] * 10**_DECIMALS
    if shared.sum() < _FEWEST_HEAPS or counts[shared].sum() < counts.sum() / 2:
        return False
    if np.abs(scaled).max() >= 10 ** (_MOST_DIGITS + _DECIMALS) or not np.allclose(scaled, scaled.round(), 0, 1e-4):
        return False
    is_round = [float(f"{value:.2g}") == value for value in values[shared]]
    gaps = np.diff(scaled.round().astype(np.int64))
    is_sparse = np.median(gaps) >= _FAR_APART * np.gcd.reduce(gaps)
    alike = np.isclose(gaps[:, None], gaps, rtol=_SAME_GAP).sum(axis=1).max()
    is_uneven = _roughness(gaps) > 0.7 and alike < max(len(gaps) / 3, 3)
    return bool(is_sparse and is_uneven and np.mean(is_round) < 0.5 and not has_thin_tail(values, counts, _THIN / 2))


def _is_jagged(values: Floats, counts: Ints) -> bool:
    """Whole numbers whose counts have nothing to do with their neighbours', and no tail."""
    if (values % 1).any() or has_thin_tail(values, counts):
        return False
    unrounded = np.all([values % unit != 0 for unit in _USUAL_UNITS], axis=0)
    sizes = counts[unrounded]
    if len(sizes) < 2 * _FEWEST_HEAPS or np.median(sizes) < _SHARED:
        return False
    by_chance = 1.65 / np.sqrt(np.median(sizes))
    has_holes = np.count_nonzero(np.diff(values) > 1) >= 2
    return bool(has_holes and _roughness(sizes) > max(1.0, 2 * by_chance))


def heaps_without_order(values: Floats, counts: Ints) -> bool:
    return _is_scattered(values, counts) or _is_jagged(values, counts)
