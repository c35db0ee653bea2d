"""A column cut into a few named groups. No name or cut belongs to fewer real patients than may be shown."""

from dataclasses import dataclass
from itertools import pairwise
from math import floor, log10

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.wording import only_if
from cohortsynth.data.codebook import unit_of
from cohortsynth.data.table import Table
from cohortsynth.panel.wording import MISSING, level_text, title_of

OTHER = "another value"
_SPREAD = (("local", "lokal"), ("regional",), ("distant", "fjern"))
_AGES = (50, 60, 70, 80)


@dataclass(frozen=True)
class Grouping:
    title: str
    labels: tuple[str, ...]
    real: Ints  # each patient's group
    synthetic: Ints


def _used(title: str, labels: list[str], codes: list[Ints]) -> Grouping:
    used = np.unique(np.concatenate(codes))
    return Grouping(title, tuple(labels[index] for index in used), *(np.searchsorted(used, code) for code in codes))


def _in_order(real: Table, name: str, levels: list[str]) -> list[str]:
    column_format = real.format_of(name)
    if column_format.holds == "number":
        return sorted(levels, key=lambda level: np.inf if level in column_format.marks else float(level))
    stated = {level: index for index, level in enumerate(column_format.categories)}

    def rank(level: str) -> tuple[int, int, str]:
        spread = next(
            (index for index, stems in enumerate(_SPREAD) if level.casefold().startswith(stems)), len(_SPREAD)
        )
        return stated.get(level, len(stated)), spread, level.casefold()

    return sorted(levels, key=rank)


def _by_level(real: Table, synthetic: Table, name: str, most: int) -> Grouping:
    common = [level for level in real.levels_shown(name) if level_text(real, name, level) != MISSING]
    labels = list(dict.fromkeys(level_text(real, name, level) for level in _in_order(real, name, common[:most])))
    labels += [OTHER, MISSING]
    places = {label: index for index, label in enumerate(labels)}
    codes = []
    for table in (real, synthetic):
        cells = table.columns[name].levels().fill_null("")
        seen = cells.unique()
        groups = pl.Series(
            [places.get(level_text(real, name, level), len(labels) - 2) for level in seen], dtype=pl.Int64
        )
        codes.append(cells.replace_strict(seen, groups).to_numpy())
    return _used(title_of(real, name), labels, codes)


def _cuts(values: Floats, wanted: Floats, least: int) -> list[float]:
    """Those of the wanted cuts that leave enough patients in every band."""
    cuts: list[float] = []
    for cut in wanted:
        if min((values >= cut).sum(), ((values < cut) & (values >= max(cuts, default=-np.inf))).sum()) >= least:
            cuts.append(float(cut))
    return cuts


def _round_thirds(values: Floats) -> Floats:
    low, high = np.quantile(values, [0.1, 0.9])
    digits = -floor(log10((high - low) / 4)) if high > low else 0
    digits = digits if (values % 1).any() else min(digits, 0)
    thirds = np.quantile(values, [1 / 3, 2 / 3]).round(digits)
    # Where a third of the patients share the lowest value, the cut goes just above it.
    return np.where(thirds <= values.min(), np.round(thirds + 10.0**-digits, digits), thirds)


def _by_band(real: Table, synthetic: Table, name: str, is_age: bool) -> Grouping:
    both = [table.columns[name].numbers() for table in (real, synthetic)]
    least = real.thresholds.min_shown
    dated = real.type_of(name) == "date"
    if dated:
        both = [table.columns[name].values.dt.year().cast(pl.Float64).to_numpy() for table in (real, synthetic)]
    known = both[0][np.isfinite(both[0])]
    cuts = _cuts(known, np.array(_AGES, dtype=float), least) if is_age and not dated else []
    if len(cuts) < 2 and len(known):
        cuts = _cuts(known, _round_thirds(known), least)
    whole = not (known % 1).any()
    years = dated or (whole and bool(cuts) and 1800 < cuts[0] <= cuts[-1] < 2200)
    labels = ["recorded"]
    if cuts:
        labels = [f"{'before' if years else 'under'} {cuts[0]:.10g}"]
        for low, high in pairwise(cuts):
            end = f" to under {high:.10g}" if not whole else only_if(high - low > 1, f" to {high - 1:.10g}")
            labels.append(f"{low:.10g}{end}")
        labels.append(f"{cuts[-1]:.10g} or {'later' if years else 'more'}")
    codes = [
        np.where(np.isnan(numbers), len(labels) + 1, np.searchsorted(cuts, numbers, side="right")) for numbers in both
    ]
    for code, table in zip(codes, (real, synthetic), strict=True):
        if (marks := table.columns[name].marks) is not None:  # such as '<0.5'
            stated = [mark for mark in marks.unique() if level_text(real, name, mark) != MISSING]
            code[marks.is_in(stated).fill_null(False).to_numpy()] = len(labels)
    unit = only_if(unit_of(real, name) and not dated, f" ({unit_of(real, name)})")
    return _used(title_of(real, name) + unit, [*labels, OTHER, MISSING], codes)


def make_grouping(real: Table, synthetic: Table, name: str, *, most: int = 6, is_age: bool = False) -> Grouping:
    """A category by its `most` commonest levels, a date by years, and a number by thirds or by ages."""
    if real.type_of(name) == "category":
        return _by_level(real, synthetic, name, most)
    return _by_band(real, synthetic, name, is_age)
