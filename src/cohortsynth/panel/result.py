"""What a panel found, as it goes into assessment.json: aggregates only, and no reviewer's words or name."""

from typing import Literal

from cohortsynth.core.finding import Estimate, Reliability
from cohortsynth.core.policy import Policy
from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if

FileState = Literal["complete", "partial", "duplicated", "from another panel", "damaged"]


class Share(Record):
    """The counts are of judgements, one for each card and reviewer. `note` says why there is no estimate."""

    estimate: Estimate | None
    yes: int
    no: int
    cannot_say: int
    note: str = ""

    def __str__(self) -> str:
        if not self.estimate or not self.estimate.interval:
            return f"not measured: {self.note}"
        low, high = self.estimate.interval
        return f"{self.estimate.value:.1%} (95% interval {low:.1%} to {high:.1%})"


class Consistency(Record):
    """Of the synthetic cards, or of the real ones."""

    cards: int
    grade: Reliability | None
    overall: Share
    diagnosis: Share
    treatment: Share
    outcome: Share


class Agreement(Record):
    cards: int
    observed: float
    kappa: float | None
    ac1: float

    def __str__(self) -> str:
        kappa = "undefined, since every answer is the same" if self.kappa is None else f"{self.kappa:.2f}"
        return f"{self.observed:.1%} on {self.cards:,} cards; Gwet's AC1 {self.ac1:.2f}; Fleiss's kappa {kappa}"


class TrendVotes(Record):
    title: str
    consistent: int
    inconsistent: int
    cannot_say: int


class Pattern(Record):
    """The synthetic cards that have all of these traits, and how many of them were rejected."""

    traits: tuple[str, ...]
    cards: int
    rejected: int


class Panel(Record):
    reviewers: int
    scripted: int  # of those reviewers
    stratified_by: tuple[str, ...]
    synthetic: Consistency
    real: Consistency | None
    agreement: Agreement | None
    told_apart: Share | None
    trends: tuple[TrendVotes, ...]
    judged: int  # synthetic cards that some reviewer passed or failed
    rejected: int
    patterns: tuple[Pattern, ...]
    files: dict[FileState, int]
    notes: tuple[str, ...]

    @property
    def who(self) -> str:
        """'3 reviewers', '3 scripted reviewers', '3 reviewers, 1 of them scripted'."""
        everyone = self.scripted == self.reviewers
        text = f"{self.reviewers} {only_if(everyone, 'scripted ')}reviewer{only_if(self.reviewers != 1, 's')}"
        return text if everyone or not self.scripted else f"{text}, {self.scripted} of them scripted"

    @property
    def grade(self) -> Reliability | None:
        return self.synthetic.grade

    @property
    def stated_grade(self) -> str:
        """For people to read: it says so when a script had a part in it."""
        return f"{self.grade} (scripted reviewers)" if self.grade and self.scripted else self.grade or "not measured"

    @property
    def rejections(self) -> str:
        text = f"{self.rejected:,} of {self.judged:,} synthetic cards were failed by at least half of their reviewers."
        common = " What they have in common:" if self.patterns else " No common trait stands out from chance."
        return text + common * bool(self.rejected)

    def objections(self, policy: Policy) -> list[str]:
        if policy.grades.reliability and self.scripted:
            return ["The policy asks for a reliability grade, and scripted reviewers had a part in this one."]
        return []

    def sentence(self) -> str:
        """For the methods paragraph."""
        text = (
            f"Diagnosis, treatment and outcome were judged by {self.who} in a "
            f"{'stratified' if self.stratified_by else 'random'} sample of {self.synthetic.cards:,} synthetic "
            f"patients. The share found consistent was {self.synthetic.overall}"
        )
        text += f", which grades reliability as {self.grade}." if self.grade else "."
        if self.real:
            text += f" For {self.real.cards:,} real patients mixed in blind it was {self.real.overall}."
        return text + only_if(self.scripted, " Scripted answers are not a judgement by medical experts.")
