"""Copied rows and copied identifiers. These checks need no control group, and see every row, by its hash."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.blocks import Executor, Progress, silent
from cohortsynth.core.finding import Finding
from cohortsynth.evaluate.reference import beyond_chance
from cohortsynth.stats.hashing import Hashes, find, mixed, number_bits
from cohortsynth.stats.intervals import Interval, critical, wilson
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Table

_DEPENDENCE = 1000
_HASHES_AT_ONCE = 16_000_000  # with more, the hashes are taken in shares, one to a pass
_ROWS = ""  # stands for whole rows among the names of the identifiers, since no column's name is empty


def _text_hashes(cells: pl.Series) -> Hashes:
    return np.asarray(cells.fill_null("").hash(0).to_numpy())


def _column_hashes(table: Table) -> Iterator[Hashes]:
    for name in sorted(table.spec.columns):
        if table.type_of(name) == "category":
            yield _text_hashes(table.columns[name].levels())
        elif table.type_of(name) in ("number", "date"):
            yield number_bits(table.columns[name].numbers()).astype(np.uint64)


def _identifiers(table: Table, name: str) -> pl.Series:
    return table.columns[name].levels().drop_nulls().str.to_lowercase()


def _hashes(subjects: list[str], share: int, shares: int, table: Table) -> dict[str, Hashes]:
    """Sorted, of the whole rows and of each identifier that the table has."""
    found = {name: _text_hashes(_identifiers(table, name)) for name in subjects if name in table.columns}
    found[_ROWS] = np.zeros(len(table), dtype=np.uint64)
    for column in _column_hashes(table):
        found[_ROWS] = mixed(found[_ROWS], column)
    return {name: np.sort(keys[keys % np.uint64(shares) == share]) for name, keys in found.items()}


@dataclass
class _Count:
    """Of the real keys: all, those that occur once, and those that occur twice. Of each other table: its keys, and
    how many of the unique real ones it has."""

    real: int = 0
    unique: int = 0
    pairs: int = 0
    made: Counter[str] = field(default_factory=Counter)
    matched: Counter[str] = field(default_factory=Counter)
    any_shared: Counter[str] = field(default_factory=Counter)

    def add_real(self, keys: Hashes) -> tuple[Hashes, Hashes]:
        """Returns the keys that occur once, and the others."""
        keys.sort()
        starts = np.ones(len(keys) + 2, dtype=bool)
        starts[1 : len(keys)] = keys[1:] != keys[:-1]
        once = starts[:-2] & starts[1:-1]
        self.real += len(keys)
        self.unique += int(once.sum())
        self.pairs += int((starts[:-2] & ~starts[1:-1] & starts[2:]).sum())
        return keys[once], keys[starts[:-2] & ~once]

    def finding(self, measure: str, subject: str, table: str, collision: float, confidence: float) -> Finding:
        """The share of the unique real keys that recur among the made ones, less the share that chance explains.

        By Good and Turing, a new row equals a given unique one with probability 2 pairs / (rows * uniques). Seeing
        no pair leaves a wide bound, so it is also capped by `collision`, the chance that two rows agree if the
        columns were independent, times a generous allowance for dependence.
        """
        pairs, z = self.pairs, critical(confidence)
        if self.unique < 10 or not self.made[table]:
            return Finding(measure=measure, subject=subject, note="fewer than 10 real patients are unique")
        half = z * (pairs + z**2 / 4) ** 0.5  # the score interval of a Poisson count
        rates = (
            2 * np.array([pairs, max(pairs + z**2 / 2 - half, 0), pairs + z**2 / 2 + half]) / self.real / self.unique
        )
        if not pairs:
            rates[2] = min(rates[2], _DEPENDENCE * collision)
        chance = Interval(*(-np.expm1(-self.made[table] * rates)).tolist())
        return beyond_chance(measure, subject, wilson(self.matched[table], self.unique, confidence), chance)


def _count(
    real: Parts, copies: Mapping[str, Parts], names: list[str], executor: Executor, progress: Progress
) -> dict[str, _Count]:
    counts = {subject: _Count() for subject in (_ROWS, *names)}
    shares = 1 + real.rows * len(counts) // _HASHES_AT_ONCE
    for share in range(shares):
        hashes = partial(_hashes, names, share, shares)
        blocks = list(real.map(hashes, executor, progress, "Checking for copies"))
        keys = {name: count.add_real(np.concatenate([b.pop(name) for b in blocks])) for name, count in counts.items()}
        for title, parts in copies.items():
            met = {subject: np.zeros(len(unique), dtype=bool) for subject, (unique, _) in keys.items()}
            for block in parts.map(hashes, executor, progress, "Checking for copies"):
                for subject, theirs in block.items():
                    met[subject][find(keys[subject][0], theirs)] = True
                    counts[subject].made[title] += len(theirs)
                    counts[subject].any_shared[title] += len(find(keys[subject][1], theirs))
            for subject, found in met.items():
                counts[subject].matched[title] += int(found.sum())
    return counts


def _is_running(real: Surveyed, name: str) -> bool:
    """Ids that fill their range are met by anyone who counts, whether or not they saw the real ones."""
    ours = _identifiers(real.table, name)
    digits = ours.str.extract(r"([0-9]+)$").cast(float, strict=False).drop_nulls().to_numpy()
    filled = len(ours) / (np.ptp(digits) + 1) * real.parts.rows / len(real.table) if len(digits) == len(ours) > 0 else 0
    return real.table.type_of(name) == "id" and filled > 0.001 and ours.str.replace(r"[0-9]+$", "").n_unique() == 1


def copies_among(
    real: Surveyed,
    synthetic: Surveyed,
    further: Mapping[str, Parts],
    confidence: float,
    executor: Executor,
    progress: Progress = silent,
) -> tuple[list[Finding], list[Finding]]:
    """Copied rows in the synthetic table and in each further one, by its title; and copied identifiers in the first."""
    table, copies = real.table, {"": synthetic.parts, **further}
    names = [name for name in table.columns if name not in table.modelled() and name in synthetic.table.columns]
    counts = _count(real.parts, copies, names, executor, progress)
    shares = (np.unique(column, return_counts=True)[1] / len(table) for column in _column_hashes(table))
    collision = float(np.exp(sum(np.log(share @ share) for share in shares)))
    identifiers = []
    for name in names:
        if not counts[name].matched[""] + counts[name].any_shared[""]:
            identifiers.append(Finding(measure="identifiers", subject=name, value=0, interval=(0, 0), reference=0))
        elif _is_running(real, name):
            note = "running numbers match whether copied or not"
            identifiers.append(Finding(measure="identifiers", subject=name, note=note))
        else:
            identifiers.append(counts[name].finding("identifiers", name, "", 1, confidence))
    return [counts[_ROWS].finding("copies", title, title, collision, confidence) for title in copies], identifiers
