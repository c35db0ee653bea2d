"""Models set side by side: their frontier between utility and privacy, and which to choose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median_low

import numpy as np

from cohortsynth.auditing.result import loss_text
from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if
from cohortsynth.evaluate.utility import UTILITY

RESAMPLING = "resampling"
YARDSTICKS = {"survival_mean": "survival gap", "bivariate": "gap in correlations", "univariate": "gap in margins"}
_NEARLY = 1.05


class CopyScore(Record):
    """Of one data set. The loss, where it is finite, is among the figures."""

    model: str
    copy_number: int
    figures: dict[str, float]
    infinite: bool = False
    settled: bool = True

    def of(self, measure: str) -> float | None:
        return inf if measure == "loss" and self.infinite else self.figures.get(measure)


def title_of(model: str) -> str:
    return f"model {model}" if model.isdigit() else model


@dataclass(frozen=True)
class Study:
    scores: Sequence[CopyScore]
    secrets: Sequence[str]
    patients: int
    shrunk: bool
    notes: Sequence[str]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(score.model for score in self.scores))

    @property
    def measures(self) -> list[str]:
        return [m for m in (*UTILITY, "loss") if any(score.of(m) is not None for score in self.scores)]

    @property
    def copies(self) -> int:
        return max(score.copy_number for score in self.scores)

    @property
    def yardstick(self) -> str:
        """The measure of utility that is traded against the loss."""
        return next(m for m in YARDSTICKS if m in self.measures)

    def values(self, model: str, measure: str) -> list[float]:
        return sorted(v for score in self.scores if score.model == model and (v := score.of(measure)) is not None)

    def median(self, model: str, measure: str) -> float | None:
        values = self.values(model, measure)
        return None if not values else median_low(values) if inf in values else float(np.median(values))

    def points(self) -> dict[str, tuple[float, float]]:
        """The median loss and the median of the yardstick, for the models that have both."""
        pairs = {model: (self.median(model, "loss"), self.median(model, self.yardstick)) for model in self.models}
        return {model: (loss, gap) for model, (loss, gap) in pairs.items() if loss is not None and gap is not None}

    def frontier(self) -> list[str]:
        """The models that no other beats on both counts, from the least loss to the most."""
        points = self.points()
        front: list[str] = []
        for model in sorted(points, key=lambda model: points[model]):
            if not front or points[model][1] < points[front[-1]][1]:
                front.append(model)
        return front

    def recommended(self) -> str | None:
        """The least loss among those within 5% of the best utility."""
        points = self.points()
        front = self.frontier()
        return next((model for model in front if points[model][1] <= _NEARLY * points[front[-1]][1]), None)

    def describe_medians(self) -> Iterator[str]:
        for model in self.models:
            gap = loss_text(self.median(model, self.yardstick))
            yield (
                f"{title_of(model)}: {YARDSTICKS[self.yardstick]} {gap}, privacy loss "
                f"{loss_text(self.median(model, 'loss'))}"
            )

    def recommendation(self) -> str:
        if (model := self.recommended()) is None:
            return "No model is recommended, since the privacy loss could not be measured."
        (loss, gap) = self.points()[model]
        best = self.frontier()[-1]
        beside = (
            "the best of any audited model" if best == model else f"within 5% of the best, that of {title_of(best)}"
        )
        return (
            f"Use --model {model}{only_if(self.shrunk, ' --shrink')}. Its {YARDSTICKS[self.yardstick]} ({gap:.3g}) is "
            f"{beside}, and no model that comes as close has a lower privacy loss (median {loss_text(loss)})."
        )
