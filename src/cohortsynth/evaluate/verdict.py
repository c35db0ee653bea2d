"""Grades by the published thresholds, and the verdict by the policy."""

from collections.abc import Sequence

from cohortsynth.core.finding import GRADES, Finding, Grade
from cohortsynth.core.loss_result import Loss, loss_text
from cohortsynth.core.panel_result import Panel
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.assessment import Grades, Verdict
from cohortsynth.evaluate.attacks import ATTACKS, exceeds

_CONDITIONAL = ("conditional_mean", "conditional_covariance")
_WITHIN_5_PERCENT = ("mean", "sd", "missing", "ks", "total_variation", "wasserstein", "jensen_shannon", *_CONDITIONAL)
_DISTANCES = {"euclidean": (1, 0.5), "manhattan": (1, 0.5), "cosine": (0.3, 0.2)}
REPRESENTATIVENESS = (*_WITHIN_5_PERCENT, "frobenius")
CONFIDENTIALITY = (*_DISTANCES, "nndr")
_RANKS = {"very good": 0, "good": 1, "average": 1, "poor": 2}

CHECKS = {
    "copies": "Copied patients",
    "near_copies": "Nearly copied patients",
    "identifiers": "Copied identifiers",
    "membership": "Membership",
    "membership_precision": "Membership, most confident guesses",
    "attribute_inference": "Attribute inference",
    "singling_out": "Singling out",
    "linkability": "Linkability",
}
_LEAKS = {
    "copies": "The synthetic table holds exact copies of real patients: {value:.1%} of the unique ones, beyond chance.",
    "near_copies": "Synthetic patients lie so close to real ones that they amount to copies.",
    "identifiers": "Real values of the identifier {subject!r} appear in the synthetic table.",
    "membership": "An intruder can tell who was in the real data (right {value:.0%} of the time; 50% is guessing).",
    "membership_precision": "An intruder can be nearly sure that certain patients were in the real data.",
    "attribute_inference": "An intruder who knows a patient's other values can work out {subject!r}.",
    "singling_out": "Descriptions taken from the synthetic table single out real patients.",
    "linkability": "The synthetic table links two separate records of the same real patient.",
}


def graded(finding: Finding) -> Finding:
    measure, value = finding.measure, finding.value
    if value is None:
        return finding
    if measure in _CONDITIONAL and (finding.reference is None or finding.reference > 0.05):
        return finding._replace(note="not graded where real patients miss 0.05 too")
    if measure in _WITHIN_5_PERCENT:
        rank = (value > 0.05) + (value > 0.1)
    elif measure == "frobenius":
        rank = 2 * (value >= 1)
    elif measure in _DISTANCES:
        rank = (value <= _DISTANCES[measure][0]) + (value < _DISTANCES[measure][1])
    elif measure == "nndr":
        rank = (value >= 0.01) + (value > 0.05)
    else:
        return finding
    return finding._replace(grade=GRADES[rank])


def worst_grade(findings: Sequence[Finding], measures: Sequence[str]) -> Grade | None:
    return max((f.grade for f in findings if f.grade and f.measure in measures), key=GRADES.index, default=None)


def grades_of(findings: Sequence[Finding], panel: Panel | None = None) -> Grades:
    return Grades(
        reliability=panel.grade if panel else None,
        representativeness=worst_grade(findings, REPRESENTATIVENESS),
        confidentiality=worst_grade(findings, CONFIDENTIALITY),
    )


def unmeasured(findings: Sequence[Finding], checks: Sequence[str]) -> list[str]:
    """The checks that apply but have no value at all."""
    return [c for c in checks if (own := [f for f in findings if f.measure == c]) and all(f.value is None for f in own)]


def _doubtful(finding: Finding, check: str, policy: Policy) -> bool:
    if finding.measure != check or finding.value is None or not finding.interval:
        return False
    return bool(finding.value > getattr(policy.limits, check) and finding.interval[0] > (finding.reference or 0))


def _leak(finding: Finding) -> str:
    return _LEAKS[finding.measure].format(value=finding.value, subject=finding.subject)


def copy_objections(copies: Sequence[Finding], policy: Policy) -> list[str]:
    """The loss presumes that the model drew every row, and would look harmless for a table of real patients."""
    leaked = [_leak(finding) for finding in copies if exceeds(finding, policy)][:1]
    return [f"{leak} The model did not draw those, so the loss does not hold for them." for leak in leaked]


def loss_objections(loss: Loss | None, policy: Policy) -> list[str]:
    """The privacy loss fails a release only against a budget or a limit that the user set."""
    measured, budget, limit = loss.measured if loss else [], loss.budget if loss else None, policy.limits.privacy_loss
    objections = []
    for one in measured:
        bounds = {
            "the policy's limit": limit,
            "the budget": budget and one.secret in budget.secrets and budget.max_loss,
        }
        objections += [
            f"The privacy loss for {one.secret!r} is {loss_text(one.maximum)}, above {name} of {bound:g}."
            for name, bound in bounds.items()
            if bound and (one.maximum or 0) > bound
        ]
    if "privacy_loss" in policy.require and not measured:
        objections.append("The policy requires the privacy loss, which was not measured.")
    if loss and budget and not measured:
        objections.append("The model has a budget for the privacy loss, which was not measured.")
    return objections


def verdict_of(
    findings: Sequence[Finding], grades: Grades, policy: Policy, loss: Loss | None = None, panel: Panel | None = None
) -> Verdict:
    leaks = {check: f for check in CHECKS for f in reversed(findings) if f.measure == check and exceeds(f, policy)}
    unmet = [
        f"The policy requires the check {CHECKS[check].lower()!r}, which was not measured."
        for check in unmeasured(findings, policy.require)
    ]
    unmet += loss_objections(loss, policy)
    if policy.grades.reliability and panel and panel.scripted:
        unmet.append("The policy asks for a reliability grade, and scripted reviewers had a part in this one.")
    for score, lowest in policy.grades:
        grade = getattr(grades, score)
        if lowest and (grade is None or _RANKS[grade] > _RANKS[lowest]):
            unmet.append(f"The policy asks for {score} of at least {lowest!r}, and it is {grade or 'not measured'}.")
    if leaks:
        reasons = [_leak(finding) for finding in leaks.values()]
        return Verdict(outcome="leakage", title="Do not release: evidence of leakage", reasons=(*reasons, *unmet))
    if unmet:
        return Verdict(outcome="policy not met", title="Do not release: the policy is not met", reasons=tuple(unmet))
    absent = unmeasured(findings, list(CHECKS))
    if not (attacked := not set(ATTACKS) <= set(absent)):
        title = "Not measured: no check could run" if "copies" in absent else "No copies found; attacks not measured"
    else:
        title = "No evidence of leakage"
    reasons = [f"Not measured: {'; '.join(CHECKS[check].lower() for check in absent)}."] if absent else []
    if doubtful := [
        title.lower() for check, title in CHECKS.items() if any(_doubtful(f, check, policy) for f in findings)
    ]:
        title = "Some leakage, not shown to pass the limit"
        reasons.insert(
            0, f"Better than chance, and estimated above the limit, though within error of it: {'; '.join(doubtful)}."
        )
    return Verdict(outcome="passed", clear=attacked and not doubtful, title=title, reasons=tuple(reasons))
