"""How a column's cells are read, once that is settled. The same reading serves every block of a large file."""

from dataclasses import dataclass, field, replace

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import CountingNote, Note
from cohortsynth.core.wording import option
from cohortsynth.data.cells.categories import spelling_keys, tidied
from cohortsynth.data.cells.clock import read_minutes
from cohortsynth.data.cells.dates import TIME_OF_DAY, DateCells, DateHints, date_candidates
from cohortsynth.data.cells.numbers import Mark, NumberAffixes, NumberCells
from cohortsynth.data.cells.sentinels import codes_as_marks
from cohortsynth.data.cells.spell import unguard_formulas
from cohortsynth.data.column import Column, nulls

MISSING_WORDS = frozenset(["na", "n/a", "nan", "null", ".", "#n/a", "<na>", "nat", "\\n", "#null!"])


def without(cells: pl.Series, missing: tuple[str, ...] | None) -> pl.Series:
    return cells.set(cells.is_in(list(missing)).fill_null(False), None) if missing else cells


def spelled_like_missing(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(list(MISSING_WORDS)).fill_null(False)


def _looked_up(text: pl.Series, distinct: pl.Series, meanings: pl.Series) -> pl.Series:
    if not len(distinct):
        return nulls(len(text)).cast(meanings.dtype)
    return text.replace_strict(distinct, meanings, default=None, return_dtype=meanings.dtype)


@dataclass(frozen=True)
class TextReading:
    name: str
    missing: tuple[str, ...] | None  # as the spec states it
    blanks: tuple[str, ...]  # further spellings of missing
    keep_case: bool
    usual: dict[str, str]  # the commonest spelling of each level, by its key

    def read(self, raw: Column, notes: list[Note]) -> Column:
        text = raw.levels()
        distinct = text.drop_nulls().unique()
        cells = without(tidied(distinct), (*(self.missing or ()), *self.blanks))
        levels = cells
        if self.usual:
            keys = spelling_keys(cells, self.keep_case)
            levels = keys.replace_strict(self.usual, default=None, return_dtype=pl.String).fill_null(cells)

        def rows(which: pl.Series) -> int:
            return int(text.is_in(distinct.filter(which).implode()).sum()) if which.any() else 0

        if self.missing is None and (kept := rows(spelled_like_missing(cells))):
            after = (
                " spelled like a missing value kept as an answer. If they are missing, list the spelling under "
                "the column's missing."
            )
            notes.append(CountingNote("missing_kept", f"{self.name!r}: ", kept, "cell", after, column=self.name))
        if merged := rows((levels != cells).fill_null(False)):
            notes.append(self.merged(merged))
        return Column(text if levels.equals(distinct) else _looked_up(text, distinct, levels))

    def merged(self, cells: int) -> CountingNote:
        after = (
            " differed from a level only in letter case or spaces, and joined it. Set the column's keep_case = "
            "true if case matters."
        )
        return CountingNote("spellings_merged", f"{self.name!r}: ", cells, "cell", after, column=self.name)

    def unmerged(self) -> "TextReading":
        """For identifiers, whose spellings are as many as the patients."""
        return replace(self, usual={})


@dataclass(frozen=True)
class _ValueReading:
    name: str
    missing: tuple[str, ...] | None
    codes: tuple[str, ...] = field(default=(), kw_only=True)

    def read(self, raw: Column, notes: list[Note]) -> Column:
        return codes_as_marks(self._read(raw, notes), self.codes)

    def _read(self, raw: Column, notes: list[Note]) -> Column:
        raise NotImplementedError

    def _typed(self, raw: Column) -> Column:
        """A column that the file itself holds as numbers or dates. Codes that the spec calls missing become marks."""
        if not self.missing:
            return raw
        coded = without(tidied(raw.levels()), self.missing).is_null() & raw.values.is_not_null()
        return Column(raw.values.set(coded, None), raw.levels().set(~coded & raw.values.is_not_null(), None))

    def _values(self, cells: pl.Series) -> pl.Series:
        raise NotImplementedError

    def _parsed(self, text: pl.Series, holds: str, notes: list[Note]) -> Column:
        distinct = text.drop_nulls().unique(maintain_order=True)
        cells = without(unguard_formulas(tidied(distinct)), self.missing)
        if self.missing is None:
            cells = cells.set(spelled_like_missing(cells), None)
        distinct = distinct.filter(cells.is_not_null())
        cells = cells.drop_nulls()
        values = self._values(cells)
        if not values.has_nulls():
            return Column(_looked_up(text, distinct, values))
        marks = _looked_up(text, distinct.filter(values.is_null()), cells.filter(values.is_null()))
        after = f" with a limit or a remark in place of a {holds}. Each such text is modelled as an outcome of its own."
        notes.append(CountingNote("marks_kept", f"{self.name!r}: ", marks.count(), "cell", after, column=self.name))
        return Column(_looked_up(text, distinct, values), marks)


@dataclass(frozen=True)
class NumberReading(_ValueReading):
    mark: Mark = "."
    stated: bool = False  # the mark, so that cells which show the other are a fault
    affixes: NumberAffixes = field(default_factory=NumberAffixes)
    clock: str | None = None

    def _values(self, cells: pl.Series) -> pl.Series:
        if self.clock:
            return read_minutes(cells, self.clock)
        plain = cells.cast(pl.Float64, strict=False)
        if self.mark == "." and not plain.has_nulls() and plain.is_finite().all():
            return plain
        numbers = NumberCells.scan(cells, self.affixes)
        if self.stated and numbers.evident_mark() not in (None, self.mark):
            raise wrong_mark(self.name)
        return numbers.values(self.mark)

    def _read(self, raw: Column, notes: list[Note]) -> Column:
        if raw.values.dtype == pl.Float64 and not self.clock:
            return self._typed(raw)
        text = raw.levels()
        if self.mark != "." or self.missing or self.clock:
            return self._parsed(text, "number", notes)
        plain = text.cast(pl.Float64, strict=False)
        done = plain.is_finite().fill_null(False)
        rest = self._parsed(text.set(done, None), "number", notes)
        return Column(plain.zip_with(done, rest.values), rest.marks)


def wrong_mark(name: str) -> InputError:
    return InputError(
        "wrong_type",
        f"The numbers in column {name!r} do not use the stated decimal mark. Correct {option('decimal')}, or "
        f"decimal under "
        "[file] in the spec.",
    )


@dataclass(frozen=True)
class DateReading(_ValueReading):
    """`known` pairs the days that were read while settling with their dates, which saves reading them again."""

    known: tuple[pl.Series, pl.Series] | None = None
    orders: dict[str, str] = field(default_factory=dict)  # of each shape of cell
    hints: DateHints = field(default_factory=DateHints)
    stated: str | None = None
    elsewhere: str | None = None

    def _values(self, cells: pl.Series) -> pl.Series:
        days = cells.str.replace(TIME_OF_DAY, "") if cells.str.contains(":", literal=True).any() else cells
        values = _looked_up(days, *self.known) if self.known else nulls(len(days), pl.Date)
        if not values.has_nulls():
            return values
        new = DateCells(date_candidates(days.filter(values.is_null())).to_list(), self.hints)
        dates = new.dates(new.settle(self.name, self.stated, self.elsewhere, self.orders))
        found = pl.Series(list(dates), dtype=pl.String), pl.Series(list(dates.values()), dtype=pl.Date)
        return values.fill_null(_looked_up(days, *found))

    def _read(self, raw: Column, notes: list[Note]) -> Column:
        return self._typed(raw) if raw.values.dtype == pl.Date else self._parsed(raw.levels(), "date", notes)


Reading = TextReading | NumberReading | DateReading
