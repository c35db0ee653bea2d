"""An assessment, with the part of each feature. This is the format of assessment.json: aggregates only."""

from typing import Literal

from cohortsynth.auditing.result import Loss
from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Policy
from cohortsynth.core.record import Record
from cohortsynth.evaluate.omissions import Omission
from cohortsynth.evaluate.records import Charts, Grades, Input, Verdict
from cohortsynth.evaluate.rounding import Rounding
from cohortsynth.evaluate.rule_screen import RuleScreen
from cohortsynth.panel.result import Panel
from cohortsynth.vae.result import Latent


class Result(Record):
    format: Literal[2] = 2
    cohortsynth: str
    inputs: tuple[Input, ...]
    simulated: bool
    generator: str | None
    control: Literal["holdout", "rehearsal"] | None
    min_count: int  # the fewest patients behind anything that may be generated
    min_shown: int  # and behind anything that may be shown
    policy: Policy
    verdict: Verdict
    grades: Grades
    headlines: tuple[str, ...]
    other_damage: tuple[str, ...] = ()
    findings: tuple[Finding, ...]
    charts: Charts
    omissions: tuple[Omission, ...] | None = None  # None in a file of format 1, which did not list them
    rules: RuleScreen | None = None
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None
    notes: tuple[str, ...]

    def rounded(self) -> "Result":
        """What may be shown outside restricted/."""
        rounding = Rounding.of(self.inputs, self.min_shown, self.policy)
        return self._replace(findings=tuple(map(rounding, self.findings)))
