"""A column as codes: its levels, or its bins and marks. Nothing of fewer than `min_count` patients stays."""

from collections.abc import Sequence
from datetime import date
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, Vector
from cohortsynth.core.notes import Note
from cohortsynth.core.record import Record, expect
from cohortsynth.core.wording import format_count
from cohortsynth.data.column import Column, count_levels, day_number, day_of, nulls
from cohortsynth.data.layout import ColumnFormat
from cohortsynth.stats import cuts
from cohortsynth.stats.lattice import Lattice, find_lattice
from cohortsynth.stats.margin import Margin, fit_margin


class Discretiser(Record):
    """Codes run over the bins of the margin, if there is one, and then over the levels.

    A category has only levels. For a number or a date the levels are its marks. None is the missing level.
    """

    type: Literal["category", "number", "date"]
    levels: tuple[str | None, ...]
    margin: Margin | None = None
    lattice: Lattice = Lattice()
    shares: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(len(self.shares) == self.bins + len(self.levels) > 0, "codes and shares")
        expect((self.shares > 0).all(), "the shares")
        return self

    @property
    def bins(self) -> int:
        return len(self.margin.starts) if self.margin else 0

    @property
    def size(self) -> int:
        return len(self.shares)

    def encode(self, column: Column) -> Ints:
        """A level that the scale lacks counts as missing or, where nothing is, as the typical value."""
        fallback = _fallback(self.levels, self.bins, self.shares)
        return _codes(self.type, column, self.levels, self.margin, self.lattice, fallback)

    def draw_numbers(self, codes: Ints, rng: np.random.Generator) -> Floats:
        numbers = np.full(len(codes), np.nan)
        binned = codes < self.bins
        if self.margin:
            numbers[binned] = self.lattice.values(self.margin.draw(codes[binned], rng))
        return numbers

    def column(self, codes: Ints, numbers: Floats, column_format: ColumnFormat) -> Column:
        levels = pl.Series([None] * self.bins + list(self.levels), dtype=pl.String).gather(codes)
        if self.type == "category":
            return Column.of_levels(levels, column_format)
        return Column.of_numbers(numbers, column_format, levels if column_format.marks else None)


def _fallback(levels: tuple[str | None, ...], bins: int, shares: Floats) -> int:
    if None in levels:
        return bins + levels.index(None)
    return int(np.searchsorted(np.cumsum(shares[:bins]), shares[:bins].sum() / 2) if bins else shares.argmax())


def _texts(kind: str, column: Column) -> pl.Series:
    if kind == "category":
        return column.levels()
    return nulls(len(column.values)) if column.marks is None else column.marks


def _codes(
    kind: str,
    column: Column,
    levels: tuple[str | None, ...],
    margin: Margin | None,
    lattice: Lattice,
    fallback: int,
) -> Ints:
    bins = len(margin.starts) if margin else 0
    known = {level: bins + index for index, level in enumerate(levels) if level is not None}
    codes = np.full(len(column.values), fallback, dtype=np.int64)
    if known:
        mapped = _texts(kind, column).replace_strict(known, default=fallback, return_dtype=pl.Int64)
        codes = mapped.to_numpy(writable=True)
    if margin:
        numbers = column.numbers()
        present = ~np.isnan(numbers)
        codes[present] = margin.bin_of(lattice.ticks(numbers[present]))
    return codes


def _period_cuts(ticks: Ints, lattice: Lattice, dates: bool, min_count: int) -> list[int]:
    """Where each two-year period starts."""
    low, high = lattice.values(np.array(cuts.bounds(np.sort(ticks), min_count)))
    if dates:
        return [day_number(date(year, 1, 1)) for year in range(day_of(low).year, day_of(high).year + 1, 2)][-60:]
    years = np.floor(low) + 2 * np.arange(1, min((high - low) // 2 + 2, 60))
    return [int(tick) for tick in np.ceil(lattice.position(years) - 1e-6)]


def fit_discretiser(
    name: str,
    kind: Literal["category", "number", "date"],
    column: Column,
    min_count: int,
    periods: bool,
    edges: Sequence[tuple[float, bool]] = (),
) -> tuple[Discretiser, list[Note]]:
    """The scale, and what was done to rare values. `edges` are values that a bin should start at, or just above."""
    notes = []
    counts = count_levels(_texts(kind, column))
    levels: list[str | None] = [level for level, count in counts.items() if count >= min_count]
    rare = sum(count for count in counts.values() if count < min_count)
    margin = None
    lattice = Lattice()
    numbers = np.empty(0) if kind == "category" else column.numbers()
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) >= 2 * min_count:
        lattice = lattice if kind == "date" else find_lattice(numbers, min_count)
        ticks = lattice.ticks(numbers)
        bin_cuts = _period_cuts(ticks, lattice, kind == "date", min_count) if periods else None
        margin, moved = fit_margin(ticks, min_count, dates=kind == "date", bin_cuts=bin_cuts)
        places = ((lattice.position(np.array([value]))[0], above) for value, above in edges)
        if wanted := [
            int(np.floor(position + 1e-6) + 1 if above else np.ceil(position - 1e-6)) for position, above in places
        ]:
            margin, _ = fit_margin(ticks, min_count, dates=kind == "date", bin_cuts=wanted + margin.starts.tolist())
        if moved:
            notes.append(
                Note(
                    "extremes_pulled_in",
                    f"{name!r}: extreme values of {format_count(moved, 'patient')} pulled in.",
                    name,
                    count=moved,
                )
            )
    else:
        rare += len(numbers)
    absent = len(column.values) - sum(counts.values()) - len(numbers)
    if absent + rare >= min_count:
        levels.append(None)
        if rare:
            notes.append(
                Note(
                    "rare_values",
                    f"{name!r}: rare values of {format_count(rare, 'patient')} made missing.",
                    name,
                    count=rare,
                )
            )
    elif absent + rare:
        notes.append(
            Note(
                "rare_values",
                f"{name!r}: rare or missing values of {format_count(absent + rare, 'patient')} taken as typical.",
                name,
                count=absent + rare,
            )
        )
    bins = len(margin.starts) if margin else 0
    size = bins + len(levels)
    codes = _codes(kind, column, tuple(levels), margin, lattice, size - 1 if None in levels else size)
    shares = np.bincount(codes, minlength=size)[:size] / len(codes)
    return Discretiser(type=kind, levels=tuple(levels), margin=margin, lattice=lattice, shares=shares), notes
