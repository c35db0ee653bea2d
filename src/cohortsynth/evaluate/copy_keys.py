"""What the checks for copies compare: a hash of each row or identifier, and the parts that it is made of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.table import Table
from cohortsynth.evaluate.rarity import Rarity, chances
from cohortsynth.stats.hashing import Hashes, hash_columns, number_bits

ROWS = ""  # stands for whole rows among the names of the identifiers, since no column's name is empty
_MISSING = np.uint64(number_bits(np.array([np.nan]))[0])
_MOST_PARTS = 48  # of a row or an identifier, to estimate its chance. Leaving some out can only raise it.
_LETTER = 1 / 3  # what a character other than a digit tells, since names and words are far from random
_SHARED = 0.05  # of the patients; a number that more have in common with another is not a personal one
_UNEXPLAINED = 0.15  # of the variance of a number's ranks; with less, a formula that was not found may give it
_MOST_FORMULAS = 4  # more such numbers are related measurements, each of which tells something


def _text_hashes(cells: pl.Series) -> Hashes:
    return np.where(cells.is_null().to_numpy(), _MISSING, cells.hash(0).to_numpy())


def _compared(table: Table) -> list[str]:
    return [name for name in sorted(table.domain.types) if table.type_of(name) in ("category", "number", "date")]


def column_hashes(table: Table) -> Iterator[Hashes]:
    for name in _compared(table):
        if table.type_of(name) == "category":
            yield _text_hashes(table.columns[name].levels())
        else:
            yield number_bits(table.columns[name].numbers()).astype(np.uint64)


def identifiers(table: Table, name: str) -> pl.Series:
    return table.columns[name].levels().drop_nulls().str.to_lowercase()


def keys_of(table: Table, subject: str) -> Hashes:
    """Of the whole rows, or of the values of an identifier."""
    if subject != ROWS:
        return _text_hashes(identifiers(table, subject))
    return hash_columns(column_hashes(table), len(table))


class Keyed(NamedTuple):
    """Distinct keys, in order, and what each is made of: columns or characters x keys."""

    keys: Hashes
    parts: Hashes

    @classmethod
    def of(cls, subject: str, wanted: Hashes, table: Table) -> "Keyed":
        """Those of the wanted keys that the table has."""
        keys = keys_of(table, subject)
        chosen = np.isin(keys, wanted)
        if subject == ROWS:
            parts = np.array(list(column_hashes(table.filter(chosen))))
        else:
            texts = np.array(identifiers(table, subject).filter(chosen).to_list(), dtype=f"U{_MOST_PARTS}")
            characters = texts.view(np.uint32).reshape(-1, _MOST_PARTS).T
            parts = np.where(characters == 0, _MISSING, characters)
        distinct, first = np.unique(keys[chosen], return_index=True)
        return cls(distinct, parts[:, first])

    def joined(self, other: "Keyed") -> "Keyed":
        keys, first = np.unique(np.concatenate([self.keys, other.keys]), return_index=True)
        return Keyed(keys, np.hstack([self.parts, other.parts])[:, first])


def _telling_columns(table: Table, codes: Ints) -> Ints:
    """The most varied of those that no formula gives, with the coarsest first."""
    roles = table.roles
    following = {*table.domain.rules.derive, roles.exit if roles.time and roles.entry else None}
    free = np.array([name not in following for name in _compared(table)])
    agreeing = np.array([np.square(np.bincount(column)).sum() for column in codes])
    order = np.argsort(-agreeing, kind="stable")
    return np.asarray(order[free[order]][-_MOST_PARTS:])


def _first_in_row(numbers: Hashes) -> Bools:
    """A number that a row has in several columns tells once, since whole forms are filled with 0 or 999."""
    first = np.ones(numbers.shape, dtype=bool)
    for index, number in enumerate(numbers):
        first[index] = (numbers[:index] != number).all(axis=0)
    return first


def _following(numbers: Hashes) -> Ints:
    """Which of these columns the earlier ones nearly determine."""
    values = numbers.astype(np.uint32).view(np.float32)
    known = ~np.isnan(values)
    ranks = np.zeros(values.shape)
    for index, value in enumerate(values):
        if known[index].any():
            found = np.searchsorted(np.sort(value), value[known[index]])
            ranks[index, known[index]] = (found - found.mean()) / max(np.linalg.norm(found - found.mean()), 1)
    unexplained = np.diag(np.linalg.cholesky(ranks @ ranks.T + 1e-9 * np.eye(len(ranks)))) ** 2
    closest = np.argsort(unexplained, kind="stable")[:_MOST_FORMULAS]
    return np.asarray(closest[unexplained[closest] < _UNEXPLAINED])


def _of_characters(characters: Hashes, patients: Floats) -> Floats:
    """What each tells. Where real patients share a name, a phrase or their doctor's number, new ones will too."""
    sharing = patients[patients > 1].sum() / max(patients.sum(), 1)
    digit = 1.0 if sharing < _SHARED else 0.0
    letter = 0.0 if sharing else _LETTER
    return np.where((characters >= ord("0")) & (characters <= ord("9")), digit, letter)


def rarity_of(table: Table, subject: str, keyed: Keyed, patients: Floats) -> Rarity:
    """A missing value tells nothing, since whole forms go missing at once."""
    codes = np.array([np.unique(part, return_inverse=True)[1] for part in keyed.parts])
    evidence = (keyed.parts != _MISSING).astype(float)
    if subject == ROWS:
        used = _telling_columns(table, codes)
        is_category = np.array([table.type_of(name) == "category" for name in _compared(table)])
        numbers = used[~is_category[used]]
        evidence[numbers] *= _first_in_row(keyed.parts[numbers])
        evidence[numbers[_following(keyed.parts[numbers])]] = 0
        groups = codes[is_category]
    else:
        evidence *= _of_characters(keyed.parts, patients)
        used = np.flatnonzero(codes.any(axis=1))
        groups = codes[:0]
    return Rarity(chances(codes[used], evidence[used], patients), patients, groups)
