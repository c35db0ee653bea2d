"""The result of an assessment. These records are the format of assessment.json, and hold aggregates only."""

from typing import Annotated, Literal

from pydantic import Field

from cohortsynth.audit.result import Loss
from cohortsynth.core.finding import Finding, Grade
from cohortsynth.core.policy import Policy
from cohortsynth.core.record import Record
from cohortsynth.evaluate.rule_screen import RuleScreen
from cohortsynth.panel.result import Panel, Reliability
from cohortsynth.vae.result import Latent

Shares = tuple[float | None, ...]  # None is a hidden cell


class Input(Record):
    role: Literal["real", "synthetic", "holdout"]
    name: str
    rows: int
    sha256: str


class Distribution(Record):
    """Bars have a label each; the bins of a histogram have one more edge label than there are bins."""

    title: str
    kind: Literal["bars", "histogram"]
    labels: tuple[str, ...]
    real: Shares
    synthetic: Shares


class Curve(Record):
    label: str
    real: tuple[tuple[float, float], ...]
    synthetic: tuple[tuple[float, float], ...]


class Plot(Record):
    title: str
    x_label: str
    y_label: str
    x_end: Annotated[float, Field(gt=0)]
    curves: tuple[Curve, ...]


class Pair(Record):
    """Of two columns, the correlation that differs most between the tables."""

    first: str
    second: str
    real: float
    synthetic: float


class Charts(Record):
    distributions: tuple[Distribution, ...]
    pairs: tuple[Pair, ...]
    survival: tuple[Plot, ...]
    nndr: Distribution | None


class Grades(Record):
    """None is not measured."""

    reliability: Reliability | None = None
    representativeness: Grade | None
    confidentiality: Grade | None


RELEASE, NOT_SHOWN, REFUSE = "May be released", "Not shown to be safe", "Do not release"


class Verdict(Record):
    """`title` is the decision. `advice` says which columns carry the exposure, and what would pass."""

    outcome: Literal["passed", "leakage", "policy not met"]
    clear: bool = False  # passed, with membership measured
    title: str
    reasons: tuple[str, ...]
    advice: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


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
    findings: tuple[Finding, ...]
    charts: Charts
    rules: RuleScreen | None = None
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None
    notes: tuple[str, ...]


class AuditResult(Record):
    """The format of audit.json. `objections` say what is past a budget or the policy. `limit` is the policy's on
    the loss, and `gain_limit` that on the `gains`."""

    format: Literal[2] = 2
    cohortsynth: str
    inputs: tuple[Input, ...]
    limit: float | None
    objections: tuple[str, ...]
    loss: Loss
    min_shown: int
    gain_limit: float | None = None
    gains: tuple[Finding, ...] = ()
