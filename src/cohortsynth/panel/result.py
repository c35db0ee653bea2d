"""What a panel found, as it goes into assessment.json: aggregates only, and no reviewer's words or name."""

from typing import Literal

from cohortsynth.core.finding import RANKS, Estimate, Reliability
from cohortsynth.core.policy import Policy
from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if
from cohortsynth.evaluate.verdict import Objection

FileState = Literal["complete", "partial", "duplicated", "from another panel", "damaged"]


def grade_of(share: float) -> Reliability:
    return "very good" if share > 0.95 else "average" if share >= 0.75 else "poor"


class Share(Record):
    """The counts are of judgements, one for each card and reviewer. `note` says why there is no estimate."""

    estimate: Estimate | None
    yes: int
    no: int
    cannot_say: int
    note: str = ""

    @property
    def span(self) -> tuple[Reliability, Reliability] | None:
        """The grades at the two ends of the interval."""
        if not self.estimate or not self.estimate.interval:
            return None
        return grade_of(self.estimate.interval[0]), grade_of(self.estimate.interval[1])

    @property
    def grade(self) -> Reliability | None:
        """None while the interval spans grades."""
        return self.span[0] if self.span and self.span[0] == self.span[1] else None

    def __str__(self) -> str:
        if not self.estimate or not self.estimate.interval:
            return f"not measured: {self.note}"
        low, high = self.estimate.interval
        return f"{self.estimate.value:.1%} (95% interval {low:.1%} to {high:.1%})"


class Consistency(Record):
    """Of the synthetic cards, or of the real ones. The first release stored the `grade` of the estimate alone."""

    cards: int
    grade: Reliability | None
    overall: Share
    diagnosis: Share
    treatment: Share
    outcome: Share

    @property
    def stated_grade(self) -> str:
        return self.overall.grade or ("no grade yet" if self.overall.span else "not measured")


class Agreement(Record):
    cards: int
    observed: float
    kappa: float | None
    ac1: float

    def __str__(self) -> str:
        kappa = "undefined, since every answer is the same" if self.kappa is None else f"{self.kappa:z.2f}"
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
        return self.synthetic.overall.grade

    @property
    def stated_grade(self) -> str:
        """For people to read: it says so when a script had a part in it."""
        return self.synthetic.stated_grade + only_if(
            self.synthetic.overall.span and self.scripted, " (scripted reviewers)"
        )

    def grade_against(self, policy: Policy) -> Reliability | None:
        """The end of the interval that settles the policy's demand, if one does."""
        if not (span := self.synthetic.overall.span):
            return None
        demanded = RANKS[policy.grades.reliability or "poor"]
        return span[0] if RANKS[span[0]] <= demanded else span[1] if RANKS[span[1]] > demanded else None

    @property
    def rejections(self) -> str:
        text = f"{self.rejected:,} of {self.judged:,} synthetic cards were failed by at least half of their reviewers."
        common = " What they have in common:" if self.patterns else " No common trait stands out from chance."
        return text + common * bool(self.rejected)

    def objections(self, policy: Policy) -> list[Objection]:
        if not (policy.grades.reliability and self.scripted):
            return []
        sentence = "The policy asks for a reliability grade, and scripted reviewers had a part in this one."
        return [Objection("policy", "unknown", sentence, "Have medical experts answer every page.")]

    def sentence(self) -> str:
        """For the methods paragraph."""
        text = (
            f"Diagnosis, treatment and outcome were judged by {self.who} in a "
            f"{'stratified' if self.stratified_by else 'random'} sample of {self.synthetic.cards:,} synthetic "
            f"patients. The share found consistent was {self.synthetic.overall}"
        )
        spanning = only_if(self.synthetic.overall.span, ", which spans more than one grade of reliability")
        text += f", which grades reliability as {self.grade}." if self.grade else f"{spanning}."
        if self.real:
            text += f" For {self.real.cards:,} real patients mixed in blind it was {self.real.overall}."
        return text + only_if(self.scripted, " Scripted answers are not a judgement by medical experts.")
