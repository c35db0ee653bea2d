"""Grades by the published thresholds, and the verdict by the policy."""

from collections.abc import Callable, Collection, Sequence

from cohortsynth.audit.result import Loss, loss_text
from cohortsynth.core.finding import GRADES, Finding, Grade
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.records import NOT_SHOWN, REFUSE, RELEASE, Grades, Verdict
from cohortsynth.panel.result import Panel

_CONDITIONAL = ("conditional_mean", "conditional_covariance")
_WITHIN_5_PERCENT = ("mean", "sd", "missing", "ks", "total_variation", "wasserstein", "jensen_shannon", *_CONDITIONAL)
_DISTANCES = {"euclidean": (1, 0.5), "manhattan": (1, 0.5), "cosine": (0.3, 0.2)}
REPRESENTATIVENESS = (*_WITHIN_5_PERCENT, "frobenius")
CONFIDENTIALITY = (*_DISTANCES, "nndr")
_RANKS = {"very good": 0, "good": 1, "average": 1, "poor": 2}

CHECKS = {
    "copies": "Copied patients",
    "copies_beyond_chance": "Copies that chance cannot explain",
    "near_copies": "Nearly copied patients",
    "identifiers": "Copied identifiers",
    "membership": "Membership",
    "members_found": "Members found at 1% false alarms",
    "membership_precision": "Membership, most confident guesses",
    "attribute_inference": "Attribute inference",
    "singling_out": "Singling out",
    "linkability": "Linkability",
    "gain": "The intruder's gain",
}
_LEAKS = {
    "copies": "The synthetic table holds exact copies of real patients.",
    "copies_beyond_chance": "Real patients, or their identifiers, recur in the synthetic table far beyond chance.",
    "near_copies": "Synthetic patients lie so close to real ones that they amount to copies.",
    "identifiers": "Real values of the identifier {subject!r} appear in the synthetic table.",
    "membership": "An intruder can tell who was in the real data (right {value:.0%} of the time; 50% is guessing).",
    "members_found": "An intruder can pick out members of the real data, while hardly ever accusing anyone else.",
    "membership_precision": "An intruder can be nearly sure that certain patients were in the real data.",
    "attribute_inference": "An intruder who knows a patient's other values can work out {subject!r}.",
    "singling_out": "Descriptions taken from the synthetic table single out real patients.",
    "linkability": "The synthetic table links two separate records of the same real patient.",
    "gain": "An intruder who knows everything else gains more than the limit on one patient's {subject!r}.",
}
_TITLES = CHECKS | {"privacy_loss": "The privacy loss"}
_STANDS_IN = {"gain": "attribute_inference"}


def grade_finding(finding: Finding) -> Finding:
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


def summarise_grades(findings: Sequence[Finding], panel: Panel | None = None) -> Grades:
    return Grades(
        reliability=panel.grade if panel else None,
        representativeness=worst_grade(findings, REPRESENTATIVENESS),
        confidentiality=worst_grade(findings, CONFIDENTIALITY),
    )


def find_unmeasured(findings: Sequence[Finding]) -> dict[str, str]:
    """The checks that apply to the table and have no result, each with the reason."""
    absent = {}
    for check in CHECKS:
        own = [finding for finding in findings if finding.measure == check]
        own = [finding for finding in own if not finding.subject] or own
        if own and all(finding.value is None for finding in own):
            absent[check] = own[0].note
    return absent


def describe_leaks(findings: Sequence[Finding], fails: Callable[[Finding], bool]) -> dict[str, str]:
    """For each check, a sentence on the worst of its findings that fail."""
    failing = sorted(filter(fails, findings), key=lambda finding: finding.value or 0)
    worst = {check: finding for check in CHECKS for finding in failing if finding.measure == check}
    return {check: _LEAKS[check].format(value=f.value, subject=f.subject) for check, f in worst.items()}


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
    return objections


def describe_missing_checks(findings: Sequence[Finding], loss: Loss | None, required: Collection[str]) -> list[str]:
    """A sentence for each required check that was not measured, and for which no other stands in."""
    absent = find_unmeasured(findings)
    for check, other in _STANDS_IN.items():
        if other not in absent and any(finding.measure == other for finding in findings):
            absent.pop(check, None)
    if not loss or not loss.measured:
        absent["privacy_loss"] = loss.why_unmeasured if loss else "that needs the model which made the table"
    elif loss.note:  # of a run under another policy
        absent["privacy_loss"] = "some categories were past the cap on work"
    required = [*required, "privacy_loss"] if loss and loss.budget else required
    return [f"{_TITLES[check]} was not measured: {why}." for check, why in absent.items() if check in required]


def audit_objections(copies: Sequence[Finding], gains: Sequence[Finding], loss: Loss, policy: Policy) -> list[str]:
    """The loss presumes that the model drew every row, and would look harmless for a table of real patients."""
    copied = list(describe_leaks(copies, policy.exceeded_by).values())[:1]
    objections = [f"{leak} The model did not draw those, so the loss does not hold for them." for leak in copied]
    objections += [*describe_leaks(gains, policy.exceeded_by).values(), *loss_objections(loss, policy)]
    return objections + describe_missing_checks(gains, loss, policy.required())


def _grade_objections(grades: Grades, policy: Policy, panel: Panel | None) -> tuple[list[str], list[str]]:
    """The grades that are too low, and those that are not there."""
    low, absent = [], []
    if policy.grades.reliability and panel and panel.scripted:
        absent.append("The policy asks for a reliability grade, and scripted reviewers had a part in this one.")
    for score, lowest in policy.grades:
        grade = getattr(grades, score)
        sentence = f"The policy asks for {score} of at least {lowest!r}, and it is {grade or 'not measured'}."
        if lowest and grade is None:
            absent.append(sentence)
        elif lowest and _RANKS[grade] > _RANKS[lowest]:
            low.append(sentence)
    return low, absent


def _reservations(findings: Sequence[Finding], policy: Policy) -> list[str]:
    """What a reader should know of a release that passed."""
    absent, lines = find_unmeasured(findings), []
    if accepted := [CHECKS[check].lower() for check in absent if check in policy.accept_unmeasured]:
        lines.append(f"Not measured, which the policy accepts: {'; '.join(accepted)}.")
    if "gain" in absent and "attribute_inference" not in absent:
        lines.append(f"The attack on attributes stands in for the intruder's gain, since {absent.pop('gain')}.")
    if others := [CHECKS[check].lower() for check in absent if check not in policy.accept_unmeasured]:
        lines.append(f"Not measured: {'; '.join(others)}.")
    return lines


def decide(
    findings: Sequence[Finding], grades: Grades, policy: Policy, loss: Loss | None = None, panel: Panel | None = None
) -> Verdict:
    """Rows may be released only when the checks that the policy needs were made, and passed."""
    shown = describe_leaks(findings, policy.exceeded_by)
    doubts = [
        f"{sentence} That is beyond chance and estimated past the limit, though within error of it."
        for check, sentence in describe_leaks(findings, policy.doubts).items()
        if check not in shown
    ]
    low_grades, no_grades = _grade_objections(grades, policy, panel)
    unmet = [*loss_objections(loss, policy), *low_grades]
    unknown = [*describe_missing_checks(findings, loss, policy.required()), *no_grades]
    reasons = (*shown.values(), *unmet, *doubts, *unknown)
    if shown:
        return Verdict(outcome="leakage", title=REFUSE, reasons=reasons)
    if reasons:
        return Verdict(outcome="policy not met", title=REFUSE if unmet else NOT_SHOWN, reasons=reasons)
    clear = "membership" not in find_unmeasured(findings)
    return Verdict(outcome="passed", clear=clear, title=RELEASE, reasons=tuple(_reservations(findings, policy)))
