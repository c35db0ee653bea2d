"""Refitting the most pressing changes until the worst patients are settled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Executor
from cohortsynth.generate.loss.changes import Changes, touched
from cohortsynth.stats.influence import Exposure

_BATCH = 2  # at first; it does not follow the threads, so that the result does not either
_MARGIN = 1.005


class Refitted(NamedTuple):
    ratios: dict[float, float]  # by the key of the change
    settled: bool


@dataclass(frozen=True)
class Refitter:
    exposures: Sequence[Exposure]
    columns: Sequence[list[int]]
    width: int  # the model's columns

    def log_ratio(self, change: Changes) -> float:
        steps = touched(*change.sides(self.width), self.columns)
        return sum(self.exposures[at].log_ratio(before, after) for at, before, after in steps)

    def settle(self, changes: Changes, worst: int | None, cap: int, executor: Executor) -> Refitted:
        """Stops when no change that is left could reach the `worst` patients, even if the screen understated it as
        much as any so far. With None, it goes on to the cap."""
        ratios: dict[float, float] = {}
        by_patient: dict[float, float] = {}
        understated, available = 1.0, len(changes.key)
        while (done := len(ratios)) < available:
            losses = sorted(by_patient.values(), reverse=True)
            reach = _MARGIN * understated * changes.priority[done]
            needed = min(worst or 1, len(losses))
            if needed and (reach <= losses[needed - 1] or losses[needed - 1] == np.inf):
                if needed == worst or done >= cap:
                    break
            elif done >= cap:
                return Refitted(ratios, False)
            batch = [
                changes.take(slice(at, at + 1))
                for at in range(done, min(done + max(_BATCH, done // 4), cap, available))
            ]
            for change, ratio in zip(batch, executor.map(self.log_ratio, batch), strict=True):
                ratios[change.key[0]] = ratio
                by_patient[change.patient[0]] = max(abs(ratio), by_patient.get(change.patient[0], 0))
                if np.isfinite(ratio):
                    understated = max(understated, abs(ratio) / max(change.priority[0], 1e-3))
        return Refitted(ratios, True)
