"""What the audit holds against a release."""

from collections.abc import Sequence

from cohortsynth.auditing.result import Loss
from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.verdict import Objection, describe_leak, describe_missing_checks, find_worst

_REMEDY = "Make the table with 'cohortsynth run --max-loss', which fits the model to a budget and measures the loss."


def _describe_excess_loss(loss: Loss | None, policy: Policy) -> list[str]:
    """The privacy loss fails a release only against a budget or a limit that the user set."""
    measured = loss.measured if loss else []
    budget = loss.budget if loss else None
    limit = policy.limits.privacy_loss
    objections = []
    for secret_loss in measured:
        bounds = {
            "the policy's limit": limit,
            "the budget": budget and secret_loss.secret in budget.secrets and budget.max_loss,
        }
        objections += [
            f"The privacy loss for {secret_loss.secret!r} is {secret_loss.stated}, above {name} of {bound:g}."
            for name, bound in bounds.items()
            if bound and (secret_loss.maximum or 0) > bound
        ]
    return objections


def _describe_missing_loss(loss: Loss | None, policy: Policy) -> list[str]:
    """A limit or a budget is not met where the loss was not measured."""
    if "privacy_loss" not in policy.required() and not (loss and loss.budget):
        return []
    if not loss:
        why = "that needs the model which made the table"
    elif not loss.measured:
        why = loss.why_unmeasured
    elif loss.note:  # of a run under another policy
        why = "some categories were past the cap on work"
    else:
        return []
    return [f"The privacy loss was not measured: {why}."]


def loss_objections(loss: Loss | None, policy: Policy) -> list[Objection]:
    return [
        *(Objection("policy", "unmet", sentence, _REMEDY) for sentence in _describe_excess_loss(loss, policy)),
        *(Objection("policy", "unknown", sentence, _REMEDY) for sentence in _describe_missing_loss(loss, policy)),
    ]


def audit_objections(copies: Sequence[Finding], gains: Sequence[Finding], loss: Loss, policy: Policy) -> list[str]:
    """The loss presumes that the model drew every row, and would look harmless for a table of real patients."""
    copied = [describe_leak(finding) for finding in find_worst(copies, policy.exceeded_by).values()][:1]
    return [
        *(f"{leak} The model did not draw those, so the loss does not hold for them." for leak in copied),
        *map(describe_leak, find_worst(gains, policy.exceeded_by).values()),
        *_describe_excess_loss(loss, policy),
        *describe_missing_checks(gains, policy.required()),
        *_describe_missing_loss(loss, policy),
    ]
