"""Copied rows and copied identifiers. These checks need no control group, and see every row, by its hash."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from math import lgamma, log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohortsynth.core.arrays import Ints
from cohortsynth.core.executor import Executor, Progress, no_progress
from cohortsynth.core.finding import Finding
from cohortsynth.data.dataset import Dataset, RowBlocks, choose_sample_rows
from cohortsynth.data.table import Table
from cohortsynth.evaluate.copy_keys import ROWS, Keyed, column_hashes, identifiers, keys_of, rarity_of
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import check
from cohortsynth.evaluate.rarity import Excess
from cohortsynth.evaluate.reference import beyond_chance
from cohortsynth.stats.cuts import count_at
from cohortsynth.stats.hashing import Hashes, find
from cohortsynth.stats.intervals import Interval, critical, wilson

_DEPENDENCE = 1000
_HASHES_AT_ONCE = 16_000_000  # with more, the hashes are taken in shares, one to a pass
_MOST_ROWS_EACH = 10  # of one patient; a key that has more is a level, such as a hospital
_MOST_REPEATS = 1000  # a key that occurs more often counts as occurring this often
_FEWEST_UNIQUE = 10
_HARDLY = 0.01  # the chance that a sample has the very counts of the real table
_SATURATED = 0.9  # where chance may match this share of the rows, they are too coarse to show a copy
_FALSE_ALARMS = 0.001  # of each of the two tests for copies beyond chance, over all the tables together
_CROWDING = 1.5  # a generator may repeat real rows this much more often than new patients would
_MOST_MATCHES = 5000  # of one table, whose rarity is estimated
_MOST_SAMPLED = 20_000  # real rows that it is estimated from
_MOST_UNSEEN = 5  # times more chance, for the dependence among the columns that a mere sample does not show
_TASK = "Checking for copies"

METRICS = (
    check("copies", "Copied patients", "The synthetic table holds exact copies of real patients."),
    check(
        "copies_beyond_chance",
        "Copies that chance cannot explain",
        "Real patients, or their identifiers, recur in the synthetic table far beyond chance.",
    ),
    check(
        "identifiers", "Copied identifiers", "Real values of the identifier {subject!r} appear in the synthetic table."
    ),
)


def _hashes(subjects: list[str], share: int, shares: int, table: Table) -> dict[str, Hashes]:
    """Sorted, of the whole rows and of each identifier that the table has."""
    found = {name: keys_of(table, name) for name in subjects if name == ROWS or name in table.columns}
    return {name: np.sort(keys[keys % np.uint64(shares) == share]) for name, keys in found.items()}


def _by_repeats(repeats: Ints) -> Ints:
    """How many keys occur once, twice and so on."""
    return np.bincount(repeats, minlength=_MOST_REPEATS + 1)


def _no_keys() -> Ints:
    return np.zeros(_MOST_REPEATS + 1, dtype=np.int64)


@dataclass
class _Matches:
    """Of one other table: its number of keys, and the real keys among them, by how often the real table has each.
    `keys` are the lowest of those, which makes them a random sample, and `repeats` goes with them."""

    made: int = 0
    matched: Ints = field(default_factory=_no_keys)
    keys: Hashes = field(default_factory=lambda: np.empty(0, dtype=np.uint64))
    repeats: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def add(self, keys: Hashes, repeats: Ints) -> None:
        """Sorted real keys that the table has."""
        self.matched += _by_repeats(repeats)
        keys = np.concatenate([self.keys, keys[:_MOST_MATCHES]])
        lowest = np.argsort(keys)[:_MOST_MATCHES]
        self.keys = keys[lowest]
        self.repeats = np.concatenate([self.repeats, repeats[:_MOST_MATCHES]])[lowest]


@dataclass
class _Count:
    """The real keys: their number, and the distinct ones by how often each occurs. Then the other tables, by title."""

    real: int = 0
    distinct: Ints = field(default_factory=_no_keys)
    tables: dict[str, _Matches] = field(default_factory=lambda: defaultdict(_Matches))

    def add_real(self, keys: Hashes) -> tuple[Hashes, Ints]:
        """Returns the distinct keys, and how often each occurs."""
        keys.sort()
        starts = np.ones(len(keys) + 1, dtype=bool)
        starts[1:-1] = keys[1:] != keys[:-1]
        repeats: NDArray[Any] = np.diff(np.flatnonzero(starts)).clip(max=_MOST_REPEATS).astype(np.int16)
        self.real += len(keys)
        self.distinct += _by_repeats(repeats)
        return keys[starts[:-1]], repeats

    @property
    def usual(self) -> int:
        """The number of rows that most keys have, or else 1. It is 2 in a table that has every patient twice."""
        commonest = int(self.distinct[: _MOST_ROWS_EACH + 1].argmax())
        return commonest if 2 * self.distinct[commonest] > self.distinct.sum() else 1

    def unique_and_pairs(self, unit: int) -> tuple[int, int]:
        """The keys of one patient, and of two, if a patient has `unit` rows."""
        return int(self.distinct[: unit + 1].sum()), int(self.distinct[unit + 1 : 2 * unit + 1].sum())

    def chance(self, unit: int, synthetic_rows: int, collision: float, confidence: float) -> Interval:
        """The share of the unique real keys that so many new ones would meet.

        By Good and Turing, a new row equals a given unique one with probability 2 pairs / (rows * uniques). Seeing
        no pair leaves a wide bound, so it is also capped by `collision`, the chance that two rows agree if the
        columns were independent, times a generous allowance for dependence.
        """
        unique, pairs = self.unique_and_pairs(unit)
        z = critical(confidence)
        half = z * (pairs + z**2 / 4) ** 0.5  # the score interval of a Poisson count
        counts = np.array([pairs, max(pairs + z**2 / 2 - half, 0), pairs + z**2 / 2 + half])
        rates = 2 * counts * unit / self.real / unique
        if not pairs:
            rates[2] = min(rates[2], _DEPENDENCE * collision)
        return Interval(*(-np.expm1(-synthetic_rows * rates)).tolist())

    def unit(self, collision: float, confidence: float) -> int:
        """The rows that make one patient. Rows that repeat because the table is coarse are patients of their own."""
        fills_the_grid = collision * self.distinct.sum() >= _SATURATED  # as a balanced design does
        if fills_the_grid or self.unique_and_pairs(self.usual)[0] < _FEWEST_UNIQUE:
            return 1
        chance = self.chance(self.usual, self.real // self.usual, collision, confidence)
        return self.usual if chance.high < _SATURATED else 1

    def beyond_pairs(self, table: str, unit: int, crowding: float, level: float) -> Excess:
        """Matches with the table against matches among the real keys. Without copying, their odds are known."""
        from scipy.special import betaincinv

        theirs = self.tables[table]
        matched = int(theirs.matched[: unit + 1].sum())
        pairs = self.unique_and_pairs(unit)[1]
        if not matched:
            return Excess()
        by_chance = crowding * 2 * theirs.made * unit / self.real
        lowest = float(betaincinv(matched, pairs + 1, level))
        return Excess(matched * (1 - by_chance * (1 - lowest) / lowest), matched)


def _count(
    real: RowBlocks, copies: Mapping[str, RowBlocks], names: list[str], executor: Executor, progress: Progress
) -> dict[str, _Count]:
    counts = {subject: _Count() for subject in (ROWS, *names)}
    shares = 1 + real.rows * len(counts) // _HASHES_AT_ONCE
    for share in range(shares):
        hashes = partial(_hashes, list(counts), share, shares)
        blocks = list(real.map(hashes, executor, progress, _TASK))
        ours = {name: count.add_real(np.concatenate([b.pop(name) for b in blocks])) for name, count in counts.items()}
        for title, parts in copies.items():
            met = {subject: np.zeros(len(keys), dtype=bool) for subject, (keys, _) in ours.items()}
            for block in parts.map(hashes, executor, progress, _TASK):
                for subject, theirs in block.items():
                    met[subject][find(ours[subject][0], theirs)] = True
                    counts[subject].tables[title].made += len(theirs)
            for subject, (keys, repeats) in ours.items():
                counts[subject].tables[title].add(keys[met[subject]], repeats[met[subject]])
    return counts


def _is_running(real: Dataset, name: str) -> bool:
    """Ids that fill their range are met by anyone who counts, whether or not they saw the real ones."""
    ours = identifiers(real.table, name)
    digits = ours.str.extract(r"([0-9]+)$").cast(float, strict=False).drop_nulls().to_numpy()
    filled = (
        len(ours) / (np.ptp(digits) + 1) * real.blocks.rows / len(real.table) if len(digits) == len(ours) > 0 else 0
    )
    return real.table.type_of(name) == "id" and filled > 0.001 and ours.str.replace(r"[0-9]+$", "").n_unique() == 1


@dataclass(frozen=True)
class _Check:
    """Of the rows, or of one identifier. `collision` is the chance that two agree if their parts are unrelated."""

    real: Dataset
    subject: str
    count: _Count
    collision: float
    confidence: float

    @property
    def _least(self) -> int:
        return self.real.table.thresholds.min_shown

    @property
    def _unit(self) -> int:
        return self.count.unit(self.collision, self.confidence) if self.subject == ROWS else self.count.usual

    def share(self, measure: str, subject: str, table: str) -> Finding:
        """The share of the unique real keys that recur among the made ones, less the share that chance explains."""
        unique = self.count.unique_and_pairs(self._unit)[0]
        theirs = self.count.tables[table]
        if unique < _FEWEST_UNIQUE or not theirs.made:
            note = f"fewer than {_FEWEST_UNIQUE} real patients are unique"
            return Finding(measure=measure, subject=subject, note=note)
        matched = int(theirs.matched[: self._unit + 1].sum())
        chance = self.count.chance(self._unit, theirs.made, self.collision, self.confidence)
        if 0 < matched < self._least:
            seen = Interval(0.0, 0.0, wilson(min(self._least - 1, unique), unique, self.confidence).high)
            return beyond_chance(measure, subject, seen, chance)._replace(note=f"fewer than {self._least} match")
        return beyond_chance(measure, subject, wilson(matched, unique, self.confidence), chance)

    def _beyond_rarity(self, level: float, executor: Executor, progress: Progress) -> Iterator[tuple[str, Excess]]:
        """Matches against each real key's own chance. A key that enough patients share is nobody's in particular."""
        shared = self._least * self._unit
        matches = {title: table.keys[table.repeats < shared] for title, table in self.count.tables.items()}
        if not len(wanted := np.unique(np.concatenate(list(matches.values())))):
            return
        table = self.real.table
        sample = table.filter(choose_sample_rows(len(table), min(_MOST_SAMPLED / len(table), 1), 0))
        sampled = np.sort(keys_of(sample, self.subject))
        blocks = self.real.blocks.map(partial(Keyed.of, self.subject, wanted), executor, progress, _TASK)
        keyed = reduce(Keyed.joined, blocks, Keyed.of(self.subject, sampled, sample))
        rarity = rarity_of(table, self.subject, keyed, count_at(sampled, keyed.keys) / self._unit)
        for title, keys in matches.items():
            if len(keys):
                theirs = self.count.tables[title]
                kept = len(theirs.keys) / theirs.matched.sum()
                unsampled = self.real.blocks.rows / len(sample)
                scale = kept * unsampled * min(unsampled, _MOST_UNSEEN)
                found = rarity.excess(np.isin(keyed.keys, keys), theirs.made, scale, level)
                yield title, Excess(found.at_least / kept, found.matched / kept)

    def excesses(self, executor: Executor, progress: Progress) -> dict[str, Excess]:
        """For each table, the larger by two tests."""
        level = _FALSE_ALARMS / len(self.count.tables)
        crowding = _CROWDING if self.subject == ROWS else 1
        found = {title: self.count.beyond_pairs(title, self._unit, crowding, level) for title in self.count.tables}
        for title, excess in self._beyond_rarity(level, executor, progress):
            found[title] = max(found[title], excess)
        return found

    def finding(self, excess: Excess, share: Finding) -> Finding:
        """As a share of the real patients, whose interval starts above 0 just when chance is ruled out."""
        finding = Finding(measure="copies_beyond_chance", subject=share.subject)
        if excess.at_least <= 0 and share.value is None:
            return finding._replace(note=share.note)
        if excess.at_least <= 0:
            return finding._replace(value=0.0, interval=(0.0, 0.0), reference=0.0)
        patients = self.count.real / self._unit
        low = (excess.at_least if excess.at_least >= self._least else 1) / patients
        high = min(max(excess.matched, self._least) / patients, 1.0)
        note = f"fewer than {self._least} patients" if excess.matched < self._least else ""
        return finding._replace(value=high, interval=(min(low, high), high), reference=0.0, note=note)


def _of_identifier(check: _Check, executor: Executor, progress: Progress) -> list[Finding]:
    name = check.subject
    tables = check.count.tables
    share = Finding(measure="identifiers", subject=name, value=0, interval=(0, 0), reference=0)
    if not any(theirs.matched.any() for theirs in tables.values()):
        return [share, check.finding(Excess(), share)]
    if _is_running(check.real, name):
        share = Finding(measure="identifiers", subject=name, note="running numbers match whether copied or not")
        return [share, check.finding(Excess(), share)]
    if tables[""].matched.any():
        share = check.share("identifiers", name, "")
    return [share, check.finding(max(check.excesses(executor, progress).values()), share)]


def _same_rows(real: Table, synthetic: Table) -> bool:
    """Whether both have the same rows in the same proportions, which a sample would hardly have. This sees the copy
    of a table so coarse that no single row of it says anything."""
    (ours, counts), (theirs, their_counts) = (
        np.unique(keys_of(t, ROWS), return_counts=True) for t in (real, synthetic)
    )
    if not np.array_equal(ours, theirs) or (counts * len(synthetic) != their_counts * len(real)).any():
        return False
    log_chance = (
        lgamma(len(synthetic) + 1) - sum(map(lgamma, their_counts + 1)) + their_counts @ np.log(counts / len(real))
    )
    return bool(log_chance < log(_HARDLY))


def find_copies(
    real: Dataset,
    synthetic: Dataset,
    further: Mapping[str, RowBlocks],
    confidence: float,
    executor: Executor,
    progress: Progress = no_progress,
) -> tuple[list[Finding], list[Finding]]:
    """Copied rows in the synthetic table and in each further one, by its title; and copied identifiers.

    Each has its share, and then `copies_beyond_chance`. For an identifier the share is of the first table, and the
    latter of the worst.
    """
    table = real.table
    copies = {"": synthetic.blocks, **further}
    names = [name for name in table.columns if name not in table.modelled() and name in synthetic.table.columns]
    counts = _count(real.blocks, copies, names, executor, progress)
    shares = (np.unique(column, return_counts=True)[1] / len(table) for column in column_hashes(table))
    collision = float(np.exp(sum(np.log(share @ share) for share in shares)))
    rows = _Check(real, ROWS, counts[ROWS], collision, confidence)
    excesses = rows.excesses(executor, progress)
    copied = [rows.share("copies", title, title) for title in copies]
    copied += [rows.finding(excesses[share.subject], share) for share in copied]
    if _same_rows(table, synthetic.table):
        copied.append(
            Finding(measure="copies_beyond_chance", subject="the whole table", value=1, interval=(1, 1), reference=0)
        )
    checks = (_Check(real, name, counts[name], 1, confidence) for name in names)
    return copied, [finding for check in checks for finding in _of_identifier(check, executor, progress)]


def measure(inputs: AssessmentInputs) -> list[Finding]:
    further = {name: copy.blocks for name, copy in inputs.further.items()}
    confidence = inputs.policy.confidence
    rows, identifiers = find_copies(
        inputs.real, inputs.synthetic, further, confidence, inputs.executor, inputs.progress
    )
    return [*rows, *identifiers]
