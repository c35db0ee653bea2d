"""The grades, and the decision under the policy."""

from collections.abc import Callable, Collection, Sequence

from cohortsynth.core.finding import GRADES, Finding, Grade, Reliability
from cohortsynth.core.policy import Policy
from cohortsynth.evaluate.measures import CHECKS, graded_for
from cohortsynth.evaluate.metric import Score
from cohortsynth.evaluate.records import NOT_SHOWN, REFUSE, RELEASE, Grades, Verdict

_RANKS = {"very good": 0, "good": 1, "average": 1, "poor": 2}

_STANDS_IN = {"gain": "attribute_inference"}


def summarise_grades(findings: Sequence[Finding], reliability: Reliability | None = None) -> Grades:
    """The worst graded figure sets each grade."""

    def worst(score: Score) -> Grade | None:
        return max((f.grade for f in graded_for(score, findings) if f.grade), key=GRADES.index, default=None)

    return Grades(
        reliability=reliability,
        representativeness=worst("representativeness"),
        confidentiality=worst("confidentiality"),
    )


def find_unmeasured(findings: Sequence[Finding]) -> dict[str, str]:
    """The checks that apply to the table and have no result, each with the reason."""
    absent = {}
    for check in CHECKS:
        of_check = [finding for finding in findings if finding.measure == check]
        of_check = [finding for finding in of_check if not finding.subject] or of_check
        if of_check and all(finding.value is None for finding in of_check):
            absent[check] = of_check[0].note
    return absent


def describe_leaks(findings: Sequence[Finding], fails: Callable[[Finding], bool]) -> dict[str, str]:
    """For each check, a sentence on the worst of its findings that fail."""
    failing = sorted(filter(fails, findings), key=lambda finding: finding.value or 0)
    worst = {check: finding for check in CHECKS for finding in failing if finding.measure == check}
    return {check: (CHECKS[check].leak or "").format(value=f.value, subject=f.subject) for check, f in worst.items()}


def describe_missing_checks(findings: Sequence[Finding], required: Collection[str]) -> list[str]:
    """A sentence for each required check that was not measured, and for which no other stands in."""
    absent = find_unmeasured(findings)
    for check, other in _STANDS_IN.items():
        if other not in absent and any(finding.measure == other for finding in findings):
            absent.pop(check, None)
    return [f"{CHECKS[check].title} was not measured: {why}." for check, why in absent.items() if check in required]


def _grade_objections(grades: Grades, policy: Policy) -> tuple[list[str], list[str]]:
    """The grades that are too low, and those that are not there."""
    low = []
    absent = []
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
    absent = find_unmeasured(findings)
    lines = []
    if accepted := [CHECKS[check].title.lower() for check in absent if check in policy.accept_unmeasured]:
        lines.append(f"Not measured, which the policy accepts: {'; '.join(accepted)}.")
    if "gain" in absent and "attribute_inference" not in absent:
        lines.append(f"The attack on attributes stands in for the intruder's gain, since {absent.pop('gain')}.")
    if others := [CHECKS[check].title.lower() for check in absent if check not in policy.accept_unmeasured]:
        lines.append(f"Not measured: {'; '.join(others)}.")
    return lines


def decide(
    findings: Sequence[Finding], grades: Grades, policy: Policy, unmet: Sequence[str] = (), unknown: Sequence[str] = ()
) -> Verdict:
    """Rows may be released only when the checks that the policy needs were made, and passed. The audit and the panel
    add sentences of their own: on limits that are `unmet`, and on those for which it is `unknown`."""
    shown = describe_leaks(findings, policy.exceeded_by)
    doubts = [
        f"{sentence} That is beyond chance and estimated past the limit, though within error of it."
        for check, sentence in describe_leaks(findings, policy.doubts).items()
        if check not in shown
    ]
    low_grades, no_grades = _grade_objections(grades, policy)
    unmet = [*unmet, *low_grades]
    unknown = [*describe_missing_checks(findings, policy.required()), *unknown, *no_grades]
    reasons = (*shown.values(), *unmet, *doubts, *unknown)
    if shown:
        return Verdict(outcome="leakage", title=REFUSE, reasons=reasons)
    if reasons:
        return Verdict(outcome="policy not met", title=REFUSE if unmet else NOT_SHOWN, reasons=reasons)
    clear = "membership" not in find_unmeasured(findings)
    return Verdict(outcome="passed", clear=clear, title=RELEASE, reasons=tuple(_reservations(findings, policy)))
