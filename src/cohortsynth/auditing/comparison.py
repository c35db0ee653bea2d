"""Models set side by side: their frontier between utility and privacy, and which to choose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from statistics import median_low

import numpy as np

from cohortsynth.auditing.result import loss_text
from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if
from cohortsynth.evaluate.utility import UTILITY

RESAMPLING = "resampling"
YARDSTICKS = {"survival_mean": "survival gap", "bivariate": "gap in correlations", "univariate": "gap in margins"}
DESCRIPTIONS = {
    "marginals": "Every column on its own, with no links between them. A reference for the least loss.",
    "1": "Main effects only, with proportional hazards.",
    "2": "As model 1, with stage by age, and effects of age and stage that change with time.",
    "3": "All pairs of age, sex and stage, and effects of all three that change with time.",
    "4": "As model 3, with age by sex by stage.",
    "5": "As model 4, with more flexible curves for age and time.",
    "auto": "Terms chosen from the data, and shrunk as far as the limit on an intruder's gain needs. The default.",
    "vae": "A variational autoencoder, which has no likelihood to audit.",
    RESAMPLING: "Real patients, drawn with replacement. A reference for the best utility, never to be released.",
}
_NEARLY = 1.05
_FEWEST_FOR_QUARTILES = 5  # data sets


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
    lost_terms: Mapping[str, str] = field(default_factory=dict)  # by model, for want of age, sex, stage or period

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

    def twin_of(self, model: str) -> str | None:
        """The first model that gave the very same data sets, if that is another."""
        same = (
            other for other in self.models if self.values(other, self.yardstick) == self.values(model, self.yardstick)
        )
        return first if (first := next(same)) != model else None

    def _is_clearly_better(self, model: str, other: str) -> bool:
        """On either count, the middle halves of their data sets do not overlap."""
        for measure in ("loss", self.yardstick):
            ours, theirs = self.values(model, measure), self.values(other, measure)
            if len(ours) >= _FEWEST_FOR_QUARTILES and ours[3 * len(ours) // 4] < theirs[len(theirs) // 4]:
                return True
        return False

    def rivals(self) -> list[str]:
        """The models that the recommended one does not clearly beat."""
        if (chosen := self.recommended()) is None:
            return []
        others = [model for model in self.points() if model != chosen and not self.twin_of(model)]
        return [model for model in others if not self._is_clearly_better(chosen, model)]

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
        flags = f"--model {model}{only_if(self.shrunk, ' --shrink')}"
        medians = (
            f"Its median {YARDSTICKS[self.yardstick]} ({gap:.3g}) is {beside}, and no model that comes as close has a "
            f"lower median privacy loss ({loss_text(loss)})."
        )
        if not (rivals := ", ".join(map(title_of, self.rivals()))):
            return f"Use {flags}. {medians}"
        why = "The data sets are too few" if self.copies < _FEWEST_FOR_QUARTILES else "The boxes overlap too much"
        return f"{why} to choose between {title_of(model)} and {rivals}. The medians favour {flags}. {medians}"
