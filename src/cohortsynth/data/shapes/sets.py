"""A set of answers or codes, as a list in one cell or in numbered slots. Each common member is a flag."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.data.cells.categories import spelling_keys
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.shapes.shape import BaseShape, Cells, where
from cohortsynth.stats.hashing import mix_hashes

_SEPARATORS = (";", "|", ",", "+", "/", " ")
_MOST_FLAGS = 40
_MOST_OTHERS = 5
_FEWEST_MEMBERS = 3
_LEAST_SHARED = 0.8  # of the mentions, by members that enough patients have
_SLIPS = 0.02
_Sets = Sequence[tuple[Sequence[str], int]]  # the members as they are written, and the patients who have them so


def _keys(members: pl.Series) -> pl.Series:
    return spelling_keys(members, keep_case=False)


class _Set(BaseShape):
    """`members` are in the order that cells have them in, if `is_sorted`. A patient's members beyond those are
    the levels of some `others`, so that a wide vocabulary does not make a wide table."""

    members: tuple[str, ...]
    others: int
    is_sorted: bool

    @property
    def flags(self) -> dict[str, str]:
        return {self.part_name(member): member for member in self.members}

    @property
    def other_parts(self) -> list[str]:
        return [self.part_name(f"other {place}") for place in range(1, self.others + 1)]

    def _split_sets(self, sets: pl.Series) -> Cells:
        """A null set has null flags."""
        keys = _keys(pl.Series(self.members, dtype=pl.String))
        mentions = pl.DataFrame({"member": sets}).with_row_index().explode("member").drop_nulls()
        mentions = mentions.with_columns(key=_keys(mentions["member"])).unique(["index", "key"], maintain_order=True)
        everyone = pl.Series(np.arange(len(sets)))
        parts = {}
        for flag, key in zip(self.flags, keys, strict=True):
            having = mentions.filter(pl.col("key") == key)["index"].cast(pl.Int64)
            parts[flag] = where(sets.is_not_null(), everyone.is_in(having.implode()).cast(pl.Int8).cast(pl.String))
        rest = mentions.filter(~pl.col("key").is_in(keys.implode()))
        rest = rest.with_columns(place=pl.int_range(pl.len()).over("index"))
        for place, part in enumerate(self.other_parts):
            here = rest.filter(pl.col("place") == place)
            parts[part] = pl.Series([None] * len(sets), dtype=pl.String).scatter(here["index"], here["member"])
        return parts

    def _join_sets(self, columns: Mapping[str, Column], rows: Ints) -> pl.Series:
        """Where the real order is no fixed one, each patient's is mixed by their row."""
        cells = [
            where(columns[flag].levels() == "1", pl.repeat(member, len(rows), eager=True))
            for flag, member in self.flags.items()
        ]
        cells += [columns[part].levels() for part in self.other_parts]
        places = np.tile(np.arange(len(cells), dtype=np.uint64), (len(rows), 1))
        if not self.is_sorted:
            places = mix_hashes(places, rows[:, None] * len(cells))
        picks = np.argsort(places, axis=1) * len(rows) + np.arange(len(rows))[:, None]
        mixed = pl.concat(cells).gather(picks.ravel()).reshape((len(rows), len(cells))).arr.to_list()
        return mixed.list.drop_nulls().list.unique(maintain_order=True).alias("")


class CellList(_Set):
    """An empty cell is the empty set."""

    kind: Literal["list"] = "list"
    separator: str

    @property
    def parts(self) -> list[str]:
        return [*self.flags, *self.other_parts]

    def split(self, cells: Cells) -> Cells:
        return self._split_sets(_split_cells(cells[self.name].fill_null(""), self.separator))

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        text = self._join_sets(columns, rows).list.join(self.separator)
        return {self.name: where(text != "", text)}


class Slots(_Set):
    """The first slot stays a category, since it often has a meaning of its own, such as the main diagnosis."""

    kind: Literal["slots"] = "slots"

    def part_name(self, part: object) -> str:
        _, second, *_ = self.sources
        return f"{second} to {[*self.sources][-1]} ({part})"

    @property
    def parts(self) -> list[str]:
        return [self.name, *self.flags, *self.other_parts]

    def split(self, cells: Cells) -> Cells:
        first, *later = (cells[name] for name in self.sources)
        sets = pl.select(pl.concat_list([pl.lit(slot) for slot in later])).to_series().list.drop_nulls()
        return {self.name: first} | self._split_sets(sets)

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        both = pl.concat_list(pl.lit(columns[self.name].levels()), pl.lit(self._join_sets(columns, rows)))
        sets = pl.select(both).to_series().alias("").list.drop_nulls().list.unique(maintain_order=True)
        return {name: sets.list.get(place, null_on_oob=True) for place, name in enumerate(self.sources)}


def _split_cells(cells: pl.Series, separator: str) -> pl.Series:
    member = pl.element().str.strip_chars()
    return cells.str.split(separator.strip() or separator).list.eval(member.filter(member != ""))


def _in_usual_spelling(sets: _Sets) -> _Sets:
    mentions = _count_mentions(sets)
    spellings = [member for member, _ in mentions.most_common()]
    keys = dict(zip(spellings, _keys(pl.Series(spellings, dtype=pl.String)), strict=True))
    usual = {key: member for member, key in reversed(keys.items())}
    return [([usual[keys[member]] for member in members], patients) for members, patients in sets]


def _count_mentions(sets: _Sets) -> Counter[str]:
    mentions = Counter[str]()
    for members, patients in sets:
        mentions.update(dict.fromkeys(members, patients))
    return mentions


def _is_a_set(sets: _Sets, least: int) -> bool:
    """Members are shared, come once in a cell, and are tied to no place in it, as a town and its county would be."""
    mentions = _count_mentions(sets)
    shared = {member for member, count in mentions.items() if count >= least}
    several = sum(patients for members, patients in sets if len(members) > 1)
    repeating = sum(patients for members, patients in sets if len(set(members)) < len(members))
    firsts = {members[0] for members, _ in sets if members}
    later = _count_mentions([(members[1:], patients) for members, patients in sets])
    lengths = np.bincount([len(members) for members, _ in sets], [patients for _, patients in sets])[1:]
    are_measures = all(member[0].isdigit() for member in shared) and lengths.max(initial=0) > 0.8 * lengths.sum()
    return (
        not are_measures
        and len(shared) >= _FEWEST_MEMBERS
        and several >= max(2 * least, _SLIPS * lengths.sum())
        and repeating <= _SLIPS * several
        and sum(mentions[member] for member in shared) >= _LEAST_SHARED * mentions.total()
        and sum(later[member] for member in firsts) >= later.total() / 4
    )


def _natural_order(member: str) -> list[tuple[int, str]]:
    runs = re.findall(r"[0-9]+|[^0-9]+", member.casefold())
    return [(int(run), "") if run.isdecimal() else (-1, run) for run in runs]


def _describe_sets(sets: _Sets, least: int) -> tuple[tuple[str, ...], int, bool]:
    """The members that get flags, the number of other parts, and whether cells keep the members' order."""
    members = [member for member, count in _count_mentions(sets).most_common(_MOST_FLAGS) if count >= least]
    beyond = Counter[int]()
    precedes = Counter[tuple[str, str]]()
    for written, patients in sets:
        flagged = [member for member in written if member in members]
        beyond.update(dict.fromkeys(range(len(written) - len(flagged)), patients))
        precedes.update({(a, b): patients for index, a in enumerate(flagged) for b in flagged[index + 1 :]})
    others = min(sum(patients >= least for patients in beyond.values()), _MOST_OTHERS)
    by_wins = sorted(members, key=lambda a: sum(np.sign(precedes[b, a] - precedes[a, b]) for b in members))
    for order in (sorted(members, key=_natural_order), sorted(members), by_wins):
        reversals = sum(precedes[b, a] for index, a in enumerate(order) for b in order[index + 1 :])
        if reversals <= 5 * _SLIPS * precedes.total():
            return tuple(order), others, True
    return tuple(members), others, False


def find_list(name: str, column_format: ColumnFormat, counts: Mapping[str, int], least: int) -> CellList | None:
    cells = pl.Series(list(counts), dtype=pl.String)
    for separator in (separator for separator in _SEPARATORS if cells.str.contains(separator, literal=True).any()):
        sets = _in_usual_spelling(list(zip(_split_cells(cells, separator).to_list(), counts.values(), strict=True)))
        # Words make a phrase. Only codes are listed with spaces alone.
        is_phrase = separator == " " and not all(re.search("[0-9]", member) for member in _count_mentions(sets))
        if not is_phrase and _is_a_set(sets, least):
            members, others, is_sorted = _describe_sets(sets, least)
            spelled = Counter(re.findall(rf" ?{re.escape(separator)} ?", "\n".join(counts))).most_common(1)[0][0]
            sources = {name: column_format}
            return CellList(sources=sources, separator=spelled, members=members, others=others, is_sorted=is_sorted)
    return None


def group_numbered(names: Sequence[str]) -> Iterator[list[str]]:
    """Names that differ only in a number which counts up by one."""
    groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        if found := re.fullmatch(r"(.*?)([0-9]{1,3})([^0-9]*)", name):
            groups[found[1], found[3]][int(found[2])] = name
    for group in groups.values():
        if len(group) >= _FEWEST_MEMBERS and max(group) - min(group) == len(group) - 1:
            yield [group[number] for number in sorted(group)]


def find_slots(formats: Mapping[str, ColumnFormat], cells: Cells, least: int) -> Slots | None:
    """Slots fill from the left, and hold no member twice. Answers at several visits repeat."""
    frame = pl.DataFrame({str(index): slot for index, slot in enumerate(cells.values())})
    rows = frame.group_by(pl.all(), maintain_order=True).len().rows()
    gapped = sum(row[-1] for row in rows if None in row[: sum(cell is not None for cell in row[:-1])])
    sets = _in_usual_spelling([([cell for cell in row[:-1] if cell is not None], row[-1]) for row in rows])
    mentions = np.array(list(_count_mentions(sets).values()))
    pairs = sum(len(members) * (len(members) - 1) // 2 * patients for members, patients in sets)
    repeats_by_chance = pairs * ((mentions / max(mentions.sum(), 1)) ** 2).sum()
    repeats = sum((len(members) - len(set(members))) * patients for members, patients in sets)
    if gapped > _SLIPS * sum(row[-1] for row in rows) or repeats > repeats_by_chance / 10 or repeats_by_chance < least:
        return None
    if not _is_a_set(sets, least):
        return None
    members, others, is_sorted = _describe_sets([(members[1:], patients) for members, patients in sets], least)
    return Slots(sources=dict(formats), members=members, others=others, is_sorted=is_sorted) if members else None
