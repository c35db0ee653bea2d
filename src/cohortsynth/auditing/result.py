"""The privacy loss as the report shows it, and the budget for it. Aggregates only."""

from math import inf
from typing import Literal

from pydantic import Field

from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Limits, Policy
from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if
from cohortsynth.data.codebook import Codebook
from cohortsynth.evaluate.records import Input
from cohortsynth.evaluate.rounding import Rounding
from cohortsynth.generate.budget import Budget

EstimatorName = Literal["refit", "importance"]
LOSS_EDGES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)  # of the bins; the outer two are open


class Cost(Record):
    """One measure of utility, in which lower is better."""

    measure: str
    without_budget: float
    with_budget: float


class SecretLoss(Record):
    """`highest_finite` is None where nothing was measured, and `note` then says why. `counts` are the patients in the
    bins of LOSS_EDGES. `prior` and `posterior` are of the right answer, for the patient on whom an intruder with a
    flat prior gains most."""

    secret: str
    note: str = ""
    highest_finite: float | None = None
    highest_refitted: float | None = None
    infinite: int = 0
    counts: tuple[int, ...] = ()
    without_alternative: int = 0
    alternatives: int = 0
    refits: int = 0
    settled: bool = False
    prior: float = 0.0
    posterior: float = 0.0

    @property
    def maximum(self) -> float | None:
        return inf if self.infinite else self.highest_finite

    @property
    def stated(self) -> str:
        """Where the refits did not settle it, the screen's value stands, and may be off either way."""
        is_sure = self.settled or self.infinite or self.maximum is None
        return only_if(not is_sure, "about ") + loss_text(self.maximum)


class Loss(Record):
    """With no secrets, `note` says why it was not measured. `log_likelihood` is that of the released codes."""

    note: str = ""
    secrets: tuple[SecretLoss, ...] = ()
    estimator: EstimatorName = "refit"
    drawn: bool = False
    copies: int = 0
    cap: int = 0
    log_likelihood: float | None = None
    effective_draws: float | None = None
    budget: Budget | None = None
    costs: tuple[Cost, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def why_unmeasured(self) -> str:
        return self.secrets[0].note if self.secrets else self.note

    @property
    def measured(self) -> list[SecretLoss]:
        """The worst first."""
        return sorted(
            (secret for secret in self.secrets if secret.maximum is not None),
            key=lambda secret_loss: -(secret_loss.maximum or 0),
        )


def loss_text(loss: float | None) -> str:
    return "not measured" if loss is None else "infinite" if loss == inf else f"{loss:.3g}"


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
    codebook: Codebook = Field(default_factory=Codebook)

    @property
    def policy(self) -> Policy:
        """As far as it is stored."""
        return Policy(limits=Limits(gain=self.gain_limit or 1, privacy_loss=self.limit))

    @property
    def shown_gains(self) -> list[Finding]:
        rounding = Rounding.of(self.inputs, self.min_shown, self.policy)
        label = self.codebook.labeller()
        return [rounding(gain)._replace(subject=label(gain.subject)) for gain in self.gains]
