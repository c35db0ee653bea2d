"""The privacy loss in plain sentences."""

from cohortsynth.auditing.result import Loss
from cohortsynth.core.wording import format_count


def loss_headline(loss: Loss) -> str:
    if not loss.measured:
        return f"The privacy loss was not measured: {loss.why_unmeasured}."
    worst = loss.measured[0]
    return f"The most exposed patient's privacy loss is {worst.stated}, for {worst.secret!r}."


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
