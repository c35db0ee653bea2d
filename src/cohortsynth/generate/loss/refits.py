"""Refitting the most pressing changes until the worst patients are settled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Executor
from cohortsynth.core.record import Bools, Floats, Ints
from cohortsynth.generate.loss.changes import Changes, touched
from cohortsynth.generate.loss.estimators import DOUBT
from cohortsynth.stats.influence import Exposure
from cohortsynth.stats.sums import Rows
from cohortsynth.stats.tallies import distinct

_BATCH = 2  # at first. It does not follow the number of threads, so that the result does not either.
_TIE = 1.003
_ALIKE = 0.1


class Refitted(NamedTuple):
    """By the key of the change. `corrected` are screened values, less the error found in a change just like them."""

    ratios: dict[float, float]
    corrected: dict[float, float]
    settled: bool


def _refit(task: tuple[Exposure, Rows, Rows]) -> float:
    return task[0].log_ratio(*task[1:])


class _Ledger:
    """What is known of each change: its best value, and how far off that may be for each unit of its variance."""

    def __init__(self, changes: Changes, width: int, drawn: bool) -> None:
        before, after = changes.sides(width)
        statuses = [seen.counts.astype(np.int64) for side in (before, after) for seen in side.seen]
        self.kin = distinct([*before.codes, *after.codes, *statuses], len(changes.key))[1]  # alike but for the time
        self.screened, self.value = changes.screened, changes.screened.copy()
        self.variance = (changes.priority - np.abs(changes.screened)) / DOUBT
        # With drawn parameters the screen also leaves out how the patient changes their covariance.
        self.variance *= 1 + drawn * np.minimum(self.variance, 2)
        self.unsure: Floats = self.variance.copy()
        self.exact: Bools = np.zeros(len(changes.key), dtype=bool)
        self.doubt = DOUBT

    def enter(self, at: int, ratio: float) -> None:
        screened, variance = self.screened[at], self.variance[at]
        self.value[at], self.exact[at] = ratio, True
        if not np.isfinite(ratio):
            return
        self.doubt = max(self.doubt, 1.5 * (abs(ratio) - abs(screened)) / max(variance, 1e-3))
        apart = np.abs(self.screened - screened) / max(abs(screened), 1e-9) + np.abs(self.variance - variance) / max(
            variance, 1e-9
        )
        alike = (self.kin == self.kin[at]) & ~self.exact & (apart < _ALIKE) & (2 * apart * self.variance < self.unsure)
        self.value[alike] = self.screened[alike] + ratio - screened
        self.unsure[alike] = 2 * apart[alike] * self.variance[alike]

    def reach(self) -> Floats:
        """The loss that each change which is not yet refitted might come to."""
        return np.where(self.exact, -1, np.abs(self.value) + self.doubt * self.unsure)


@dataclass(frozen=True)
class Refitter:
    exposures: Sequence[Exposure]
    columns: Sequence[list[int]]
    width: int  # the model's columns
    known: dict[bytes, float] = field(default_factory=dict)  # many changes are the same to one regression

    def _log_ratios(self, changes: Changes, batch: Ints, executor: Executor) -> list[float]:
        tasks, wanted = {}, []
        for at in batch:
            wanted.append(keys := list[bytes]())
            for step, before, after in touched(*changes.take(slice(at, at + 1)).sides(self.width), self.columns):
                parts = (part.ravel() for side in (before, after) for part in (side.codes, *side.seen))
                keys.append(np.concatenate([[step], *parts]).tobytes())
                if keys[-1] not in self.known:
                    tasks[keys[-1]] = self.exposures[step], before, after
        self.known.update(zip(tasks, executor.map(_refit, list(tasks.values())), strict=True))
        return [sum(self.known[key] for key in keys) for keys in wanted]

    def settle(self, changes: Changes, worst: int | None, cap: int, executor: Executor, tie: float = _TIE) -> Refitted:
        """Stops when no change that is left could pass the `worst` patients, even if the screen understated it by
        more than any so far. With None, it goes on to the cap. A factor of `tie` counts as a tie."""
        ledger = _Ledger(changes, self.width, self.exposures[0].fit.narrowing is not None)
        while True:
            done, reach = np.flatnonzero(ledger.exact), ledger.reach()
            done = done[np.argsort(-np.abs(ledger.value[done]), kind="stable")]
            losses = np.abs(ledger.value[done[np.sort(np.unique(changes.patient[done], return_index=True)[1])]])
            bar = losses[worst - 1] if worst and len(losses) >= worst else -0.5
            open_ = np.flatnonzero(reach > tie * bar)
            if not len(open_) or len(done) >= cap:
                break
            open_ = open_[np.argsort(-reach[open_], kind="stable")]
            # One of a kind at a time, while there are other kinds: it may settle the rest of its own.
            repeat = ~np.isin(np.arange(len(open_)), np.unique(ledger.kin[open_[: 8 * _BATCH]], return_index=True)[1])
            batch = open_[np.argsort(repeat, kind="stable")][: min(max(_BATCH, len(done) // 4), cap - len(done))]
            for at, ratio in zip(batch, self._log_ratios(changes, batch, executor), strict=True):
                ledger.enter(at, ratio)
        ratios, corrected = (
            dict(zip(changes.key[own], ledger.value[own], strict=True))
            for own in (ledger.exact, ~ledger.exact & (ledger.value != ledger.screened))
        )
        return Refitted(ratios, corrected, bool(len(losses) and reach.max() <= tie * losses[0]))
