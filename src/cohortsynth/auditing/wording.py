"""The privacy loss in plain sentences."""

from collections.abc import Sequence

from cohortsynth.auditing.result import Loss, SecretLoss
from cohortsynth.core.finding import Finding
from cohortsynth.core.wording import format_count


def percent(share: float) -> str:
    """Short of certainty is never rounded to it."""
    return "over 99%" if 0.995 <= share < 1 else "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def belief(loss: SecretLoss) -> str:
    return (
        f"An intruder who knew everything but one patient's value of {loss.secret!r}, and thought all values equally "
        f"likely, would at worst go from {percent(loss.prior)} to {percent(loss.posterior)} sure of the right one."
    )


def gain_headline(findings: Sequence[Finding]) -> list[str]:
    """One sentence, or none where the gain was not measured."""
    gains = [f for f in findings if f.measure == "gain" and f.value is not None]
    worst = max(gains, key=lambda finding: finding.value or 0, default=None)
    if not worst or not worst.real or not worst.synthetic:
        return []
    return [
        f"An intruder who knew all other values would at most go from {percent(worst.real.value)} to "
        f"{percent(worst.synthetic.value)} sure of one patient's {worst.subject!r}."
    ]


def loss_headline(loss: Loss) -> str:
    if not loss.measured:
        return f"The privacy loss was not measured: {loss.why_unmeasured}."
    worst = loss.measured[0]
    return f"The most exposed patient's privacy loss is {worst.stated}, for {worst.secret!r}. {belief(worst)}"


def loss_method(loss: Loss) -> str:
    """For a methods section."""
    if not loss.measured:
        return "The privacy loss of single patients was not measured."
    worst = loss.measured[0]
    how = (
        "importance sampling"
        if loss.estimator == "importance"
        else "screening every alternative and refitting the largest"
    )
    budget = (
        f" The model was fitted to a budget of {loss.budget.max_loss:g} for {', '.join(loss.budget.secrets)}."
        if loss.budget
        else ""
    )
    return (
        f"The local privacy loss of {format_count(loss.copies, 'data set')}, sampled at "
        f"{'drawn' if loss.drawn else 'the fitted'} parameters, was measured for "
        f"{format_count(len(loss.measured), 'column')} by {how}; the highest was "
        f"{worst.stated}, for {worst.secret}.{budget}"
    )
