"""The grades, and the decision under the policy."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from cohortsynth.core.finding import GRADES, RANKS, Finding, Grade, Reliability
from cohortsynth.core.policy import Policy
from cohortsynth.core.wording import only_if
from cohortsynth.evaluate.attacks import ATTACKS
from cohortsynth.evaluate.measures import CHECKS, graded_for
from cohortsynth.evaluate.metric import Score
from cohortsynth.evaluate.records import NOT_SHOWN, REFUSE, RELEASE, Grades, Verdict

Topic = Literal["copies", "attacks", "gain", "policy"]
Gravity = Literal["leak", "unmet", "doubt", "unknown"]
Shown = Callable[[Finding], Finding]

_STANDS_IN = {"gain": "attribute_inference"}
_PROBABLY = " That is more than chance, and probably past the policy's limit."
_REMEDIES = {
    "copies": "Make the table again by a method that reuses no real patient, such as 'cohortsynth run'.",
    "attacks": "Use a simpler model, fewer columns, fewer synthetic rows or more real patients.",
    "gain": "Fit the model again under this policy.",
}
_MEASURE_IT = "Make the checks that are missing, or have the policy accept their absence."
_HOLD_A_PANEL = (
    "Have medical experts judge enough patients ('cohortsynth panel make'), and add their score with --panel."
)
_CHANGE_THE_MODEL = "Change the model, or the grade that the policy asks for."


class Objection(NamedTuple):
    """A leak is past its limit for certain, and a doubt probably. `unmet` and `unknown` are of other demands."""

    topic: Topic
    gravity: Gravity
    sentence: str
    remedy: str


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


def find_worst(findings: Sequence[Finding], fails: Callable[[Finding], bool]) -> dict[str, Finding]:
    """For each check, the worst of its findings that fail."""
    failing = sorted(filter(fails, findings), key=lambda finding: finding.value or 0)
    return {check: finding for check in CHECKS for finding in failing if finding.measure == check}


def describe_leak(finding: Finding) -> str:
    return (CHECKS[finding.measure].leak or "").format(value=finding.value, subject=finding.subject)


def describe_missing_checks(findings: Sequence[Finding], required: Collection[str]) -> list[str]:
    """A sentence for each required check that was not measured, and for which no other stands in."""
    absent = find_unmeasured(findings)
    for check, other in _STANDS_IN.items():
        if other not in absent and any(finding.measure == other for finding in findings):
            absent.pop(check, None)
    return [f"{CHECKS[check].title} was not measured: {why}." for check, why in absent.items() if check in required]


def _grade_objections(grades: Grades, policy: Policy) -> Iterator[Objection]:
    for score, lowest in policy.grades:
        grade = getattr(grades, score)
        sentence = f"The policy asks for {score} of at least {lowest!r}, and it is {grade or 'not established'}."
        if lowest and (grade is None or RANKS[grade] > RANKS[lowest]):
            remedy = _HOLD_A_PANEL if score == "reliability" and not grade else _CHANGE_THE_MODEL
            yield Objection("policy", "unmet" if grade else "unknown", sentence, remedy)


def _leak_objections(findings: Sequence[Finding], policy: Policy, shown: Shown) -> Iterator[Objection]:
    past = find_worst(findings, policy.exceeded_by)
    for check, finding in (find_worst(findings, policy.doubts) | past).items():
        topic: Topic = "gain" if check == "gain" else "attacks" if check in ATTACKS else "copies"
        sentence = describe_leak(shown(finding)) + only_if(check not in past, _PROBABLY)
        yield Objection(topic, "leak" if check in past else "doubt", sentence, _REMEDIES[topic])


def find_objections(
    findings: Sequence[Finding], grades: Grades, policy: Policy, shown: Shown, others: Sequence[Objection] = ()
) -> list[Objection]:
    """The gravest first. The audit and the panel have `others`. Figures are quoted as they are `shown`."""
    missing = describe_missing_checks(findings, policy.required())
    objections = [
        *_leak_objections(findings, policy, shown),
        *(Objection("policy", "unknown", sentence, _MEASURE_IT) for sentence in missing),
        *others,
        *_grade_objections(grades, policy),
    ]
    return sorted(objections, key=lambda objection: get_args(Gravity).index(objection.gravity))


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


def decide(findings: Sequence[Finding], policy: Policy, objections: Sequence[Objection]) -> Verdict:
    """Rows may be released only when the checks that the policy needs were made, and passed."""
    if not objections:
        clear = "membership" not in find_unmeasured(findings)
        return Verdict(outcome="passed", clear=clear, title=RELEASE, reasons=tuple(_reservations(findings, policy)))
    gravest = objections[0].gravity
    return Verdict(
        outcome="leakage" if gravest == "leak" else "policy not met",
        title=REFUSE if gravest in ("leak", "unmet") else NOT_SHOWN,
        reasons=tuple(objection.sentence for objection in objections),
        advice=tuple(dict.fromkeys(objection.remedy for objection in objections)),
    )
