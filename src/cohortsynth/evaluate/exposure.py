"""What the checks and the attacks found, in plain sentences. The findings are as the report shows them."""

from collections.abc import Sequence

from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Policy
from cohortsynth.core.wording import format_belief, format_count, format_some, only_if
from cohortsynth.evaluate.measures import CHECKS
from cohortsynth.evaluate.verdict import Objection, Topic, find_worst


def percent(share: float) -> str:
    return f"{round(100 * share, 1):g}"


def describe_gain(findings: Sequence[Finding], policy: Policy) -> list[str]:
    """The largest, or nothing where none was measured."""
    gains = [finding for finding in findings if finding.measure == "gain" and finding.value is not None]
    worst = max(gains, key=lambda finding: finding.value or 0, default=None)
    if not worst or not worst.real or not worst.synthetic:
        return []
    limit = "allows only" if policy.is_past_limit(worst) else "allows"
    return [
        f"At worst, an intruder who already knew everything else in the real data would go from "
        f"{format_belief(worst.real.value)} to {format_belief(worst.synthetic.value)} sure of one patient's "
        f"{worst.subject!r}. That is a gain of {percent(worst.value or 0)} points, and the policy {limit} "
        f"{percent(policy.limits.gain)}."
    ]


def _describe_copies(findings: Sequence[Finding]) -> list[str]:
    copies = [finding for finding in findings if finding.measure == "copies" and finding.value is not None]
    worst = max(copies, key=lambda finding: finding.synthetic.value if finding.synthetic else 0, default=None)
    if not worst or not worst.real or not worst.synthetic:
        return []
    if not worst.synthetic.value:
        return ["Next to no unique real patient has an exact synthetic match."]
    return [
        f"About {percent(worst.synthetic.value)}% of the unique real patients have an exact synthetic match, where "
        f"chance alone gives about {percent(worst.real.value)}%."
    ]


def _describe_passed_checks(findings: Sequence[Finding], policy: Policy) -> list[str]:
    made = {f.measure for f in findings if f.measure in CHECKS and f.measure != "gain" and f.value is not None}
    past = [CHECKS[check].title.lower() for check in find_worst(findings, policy.is_past_limit)]
    if not made:
        return []
    checks = f"{format_count(len(made), 'check')} for copied or recognisable patients"
    if not past:
        return [f"Of {checks}, none is past the policy's limit."]
    return [
        f"Of {checks}, {len(past)} came out past the policy's limit ({format_some(past, 3)}), but by no more than "
        "chance gives with so few patients."
    ]


def _describe_topic(topic: Topic, objections: Sequence[Objection], findings: Sequence[Finding], policy: Policy) -> str:
    sentences = [objection.sentence for objection in objections if objection.topic == topic]
    if topic == "policy":
        return " ".join(sentences)
    if topic == "gain":
        return " ".join(describe_gain(findings, policy) or sentences)
    if any(finding.measure == "copies" and policy.doubts(finding) for finding in findings) and topic == "copies":
        sentences[0] = " ".join([sentences[0], *_describe_copies(findings)])
    others = len(sentences) - 1
    more = f"{format_count(others, 'more check')} of this kind {'fails' if others == 1 else 'fail'} too."
    return sentences[0] + only_if(others, f" {more}")


def describe_exposure(findings: Sequence[Finding], policy: Policy, objections: Sequence[Objection]) -> list[str]:
    """A reason for each topic that is objected to, and the gain. Without objections, the gain and the checks."""
    topics = dict.fromkeys(objection.topic for objection in objections)
    reasons = [_describe_topic(topic, objections, findings, policy) for topic in topics]
    if "gain" not in topics:
        reasons += describe_gain(findings, policy)
    if not objections and (checks := [*_describe_copies(findings), *_describe_passed_checks(findings, policy)]):
        reasons.append(" ".join(checks))
    return reasons
