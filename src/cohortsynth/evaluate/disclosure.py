"""The copy of both tables on which fidelity is measured.

Nothing in it depends on how far the real extremes lie, or on a count of fewer than `min_shown` real patients, so no
figure that is worked out from it can. The other table is treated alike, as far as chance explains its difference.
"""

from dataclasses import replace

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.evaluate.patients import Category, Patients, Schema, centre_and_spread, shared_range

_CHANCE = 2  # times `min_shown` patients: as many as chance gives the other table where the real one has that few
_FENCE_RATIO = 4  # between the places where a fence may stand, so that it tells little of the real extreme


def _alike(ours: Bools, theirs: Bools, min_shown: int) -> bool:
    """Whether chance explains their share, for any number of ours from one to too few to be shown."""
    return bool(ours.any() and theirs.sum() * len(ours) < _CHANCE * min_shown * len(theirs))


def _fence(code: float, width: float, extreme: float) -> float:
    """Beyond it a value is wild: at least the real range past the top code, and twice as far as any real value."""
    reach = width
    while 0 < reach < 2 * (extreme - code):
        reach *= _FENCE_RATIO
    return code + reach


def _top_code(ours: Floats, theirs: Floats, min_shown: int) -> tuple[Floats, Floats]:
    """At the value that `min_shown` real patients reach. A much longer tail of theirs is cut at its own value of that
    rank, and a wild value not at all, so that both still count against it."""
    low, code = shared_range(ours, min_shown)
    other = np.sort(theirs[~np.isnan(theirs)])
    expected = min_shown * len(other) / np.count_nonzero(~np.isnan(ours))
    long_tail = (other > code).sum() > _CHANCE * expected
    own_code = other[-max(round(expected), 1)] if long_tail else code
    wild = theirs > _fence(code, code - low, np.nanmax(ours))
    return np.minimum(ours, code), np.where(wild, theirs, np.minimum(theirs, own_code))


def _filled(values: Floats) -> Floats:
    """With evenly spaced quantiles, which leave the distribution as it is."""
    missing = np.isnan(values)
    if missing.all():
        return values
    filled = values.copy()
    filled[missing] = np.quantile(values[~missing], (np.arange(missing.sum()) + 0.5) / missing.sum(), method="nearest")
    return filled


def _number(ours: Floats, theirs: Floats, min_shown: int) -> tuple[Floats, Floats]:
    """A few values among missing ones go missing, and a few missing ones are filled in."""
    present = ~np.isnan(ours)
    others_present = ~np.isnan(theirs)
    if present.sum() < min_shown:
        if _alike(present, others_present, min_shown):
            theirs = np.full_like(theirs, np.nan)
        return np.full_like(ours, np.nan), theirs
    real_lowered, lowered = _top_code(ours, theirs, min_shown)
    real_raised, raised = (-values for values in _top_code(-ours, -theirs, min_shown))
    ours = np.where(real_lowered < ours, real_lowered, real_raised)
    theirs = np.where(lowered < theirs, lowered, raised)
    if (~present).sum() >= min_shown:
        return ours, theirs
    return _filled(ours), _filled(theirs) if _alike(~present, ~others_present, min_shown) else theirs


def _category(category: Category, ours: Ints, theirs: Ints, min_shown: int) -> tuple[Category, Ints, Ints]:
    """Levels too rare to be named are pooled. If the pool is too small as well, it joins the commonest level."""
    pool = len(category.labels)
    ours = np.minimum(ours, pool)
    theirs = np.minimum(theirs, pool)
    if (ours == pool).sum() < min_shown:
        if _alike(ours == pool, theirs == pool, min_shown):
            theirs = np.where(theirs == pool, 0, theirs)
        ours = np.where(ours == pool, 0, ours)
    pooled = replace(category, levels=category.levels[:pool], counts=np.bincount(ours, minlength=pool + 1))
    return pooled, ours, theirs


def censor_few_events(real: Patients, min_shown: int) -> Patients:
    """Too few events to be shown count as none."""
    return real if real.event.sum() >= min_shown else replace(real, event=np.zeros_like(real.event))


def apply_disclosure_control(schema: Schema, real: Patients, other: Patients) -> tuple[Schema, Patients, Patients]:
    """Follow-up is compared by ranks, on which an extreme time has no more hold than another, so it stays as it is."""
    real, other = (replace(table, numbers=table.numbers.copy(), codes=table.codes.copy()) for table in (real, other))
    for index in range(len(schema.numbers)):
        real.numbers[index], other.numbers[index] = _number(real.numbers[index], other.numbers[index], schema.min_shown)
    categories = []
    for index, category in enumerate(schema.categories):
        pooled, real.codes[index], other.codes[index] = _category(
            category, real.codes[index], other.codes[index], schema.min_shown
        )
        categories.append(pooled)
    centre, spread = centre_and_spread(real.numbers)
    schema = replace(schema, categories=categories, centre=centre, spread=spread)
    return schema, censor_few_events(real, schema.min_shown), other
