"""Counting each patient once, since every threshold that protects patients counts rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Executor
from cohortsynth.core.errors import InputError, counted
from cohortsynth.core.record import Ints
from cohortsynth.stats.hashing import Hashes
from cohortsynth.tables import limits
from cohortsynth.tables.cells import names
from cohortsynth.tables.identical_rows import beyond_chance, times_over
from cohortsynth.tables.parts import Surveyed
from cohortsynth.tables.patient_ids import MOST_REPEATING, Key, many_repeat, patient_keys, row_hashes, rows_with_a_key
from cohortsynth.tables.table import Table

_WHOLE_ROW: Key = ()
_HASHES_AT_ONCE = 16_000_000  # with more rows, the hashes are taken in shares, one to a pass
_FEWEST_FETCHED = 5  # identical rows of a long table, from which they are looked into


def several_rows(name: str) -> InputError:
    return InputError(
        f"Column {name!r} shows that {MOST_REPEATING:.0%} or more of the patients have several rows, and histories "
        "cannot be modelled yet. Keep one row a patient, such as the first visit. If the column does not tell "
        'patients apart, set its type in the spec, to "category", "number" or "omit".'
    )


def _vouches(name: str) -> bool:
    """Whether rows under different ids are different people. A row's number says no such thing."""
    return names.suggests_patient(name) or (names.suggests_patient_id(name) and name != "rownames")


class Hashed(NamedTuple):
    hashes: Hashes
    rows: Ints  # positions in the input


Fingerprints = dict[Key, Hashed]


@dataclass(frozen=True)
class Search:
    """What is hashed in each block: the patients' ids, and whole rows unless an id vouches that they are people."""

    keys: list[Key]
    shares: int

    @classmethod
    def of(cls, survey: Table, rows: int) -> "Search":
        keys = patient_keys(survey)
        complete = [key[-1] for key in keys if len(rows_with_a_key(survey, key)) == len(survey)]
        if not any(map(_vouches, complete)):
            keys.append(_WHOLE_ROW)
        return cls(keys, 1 + rows // _HASHES_AT_ONCE)

    def fingerprints(self, table: Table, share: int = 0) -> Fingerprints:
        found = {}
        for key in self.keys:
            at = rows_with_a_key(table, key) if key else np.arange(len(table))
            hashes = row_hashes(table, key or tuple(table.modelled()))[at]
            taken = hashes % np.uint64(self.shares) == share
            found[key] = Hashed(hashes[taken], table.rows[at[taken]])
        return found


@dataclass(frozen=True)
class _Groups:
    """Rows in the order of their hashes, and within a hash in that of the input."""

    rows: Ints
    sizes: Ints

    @classmethod
    def of(cls, blocks: list[Hashed]) -> "_Groups":
        hashes = np.concatenate([block.hashes for block in blocks])
        order = np.argsort(hashes, kind="stable")
        rows = np.concatenate([block.rows for block in blocks])[order]
        return cls(rows, np.unique(hashes, return_counts=True)[1])

    def beyond(self, kept: Ints) -> Ints:
        """The rows after the first so many of each group."""
        ends = np.cumsum(self.sizes) - self.sizes + kept
        return self.rows[np.arange(len(self.rows)) >= np.repeat(ends, self.sizes)]


def _further_rows(key: Key, groups: _Groups) -> Ints:
    if many_repeat(groups.sizes):
        raise several_rows(key[-1])
    return groups.beyond(np.ones_like(groups.sizes))


def without_rows(rows: Ints, table: Table) -> Table:
    return table.filter(~np.isin(table.rows, rows)) if len(rows) else table


def _only_rows(rows: Ints, table: Table) -> Table:
    return table.filter(np.isin(table.rows, rows))


def _identical_rows(groups: _Groups, whole: Surveyed, executor: Executor) -> Ints:
    if not (groups.sizes > 1).any():
        return groups.rows[:0]
    times = times_over(whole.table, groups.sizes)
    pasted = groups.beyond(groups.sizes // times)
    table = without_rows(pasted, whole.table)
    judged = np.ones(len(table), dtype=bool)
    weights = np.ones(len(table))
    if whole.is_sample:
        crowded = np.repeat(groups.sizes >= _FEWEST_FETCHED * times, groups.sizes)
        wanted = np.setdiff1d(groups.rows[crowded], pasted)
        if not 0 < len(wanted) <= limits.survey_rows(len(table.columns)):
            return pasted
        background = without_rows(wanted, table)
        table = Table.joined([*whole.parts.map(partial(_only_rows, wanted), executor), background])
        judged = np.arange(len(table)) < len(wanted)
        weights = np.where(judged, 1, whole.parts.rows / len(whole.table))
    group = np.unique(row_hashes(table, tuple(table.modelled())), return_inverse=True)[1]
    return np.concatenate([pasted, table.rows[beyond_chance(table, group, weights, judged)]])


@dataclass
class Surplus:
    """The rows that repeat a patient, by what shows it."""

    found: dict[Key, Ints] = field(default_factory=dict)

    @property
    def rows(self) -> Ints:
        return np.sort(np.concatenate([np.empty(0, dtype=np.int64), *self.found.values()]))

    def add(self, key: Key, rows: Ints) -> None:
        if len(new := np.setdiff1d(rows, self.rows)):
            self.found[key] = np.concatenate([self.found.get(key, new[:0]), new])

    def notes(self) -> list[str]:
        return [
            f"{key[-1]!r} has a repeated id in {counted(len(rows), 'row')}, left out: each patient's first row is kept."
            if key
            else f"Left out {counted(len(rows), 'row')} identical to an earlier one, far beyond what chance explains."
            for key, rows in self.found.items()
        ]


def surplus_rows(
    whole: Surveyed, search: Search, executor: Executor, first_share: Iterable[Fingerprints] | None = None
) -> Surplus:
    """Refuses a table in which many patients repeat. If the first share of the hashes is clean, it stands for all."""
    surplus = Surplus()
    for share in range(search.shares):
        known = first_share if share == 0 else None
        blocks = list(known or whole.parts.map(partial(search.fingerprints, share=share), executor))
        for key in search.keys:
            groups = _Groups.of([block.pop(key) for block in blocks])
            surplus.add(key, _further_rows(key, groups) if key else _identical_rows(groups, whole, executor))
        if not surplus.found:
            break
    return surplus
