"""The three things most worth knowing, in plain sentences."""

from collections.abc import Sequence
from math import atanh
from typing import NamedTuple

from cohortsynth.core.finding import Finding
from cohortsynth.evaluate.assessment import Pair, Verdict

_DAMAGE = 4  # standard errors: beyond what chance gives among the many comparisons made
_URGENT = 1e6


class _Item(NamedTuple):
    weight: float
    sentence: str


def _of(findings: Sequence[Finding], *measures: str) -> list[tuple[Finding, float]]:
    return [(f, f.value) for f in findings if f.measure in measures and f.value is not None]


def _privacy(findings: Sequence[Finding], verdict: Verdict, rehearsed: bool) -> str:
    if verdict.outcome != "passed":
        return verdict.reasons[0]
    copies = (
        "No unique real patient has an exact synthetic match"
        if _of(findings, "copies")
        else "Copying could not be measured"
    )
    for f, _ in _of(findings, "copies")[:1]:
        if f.real and f.synthetic and f.synthetic.value:
            copies = (
                f"{f.synthetic.value:.1%} of unique real patients have an exact synthetic match, where chance alone "
                f"gives about {f.real.value:.1%}"
            )
    for f, area in _of(findings, "membership"):
        low, high = f.interval or (area, area)
        return (
            f"{copies}. {'In a rehearsal on half the patients, an' if rehearsed else 'An'} intruder guessing who was "
            f"in the real data was right {area:.0%} of the time (between {low:.0%} and {high:.0%}); 50% is chance."
        )
    return f"{copies}. Whether an intruder could tell who was in the real data was not measured."


def _lost(findings: Sequence[Finding]) -> list[_Item]:
    items = [
        _Item(
            _URGENT + share,
            f"A category is lost: no synthetic patient has {f.subject}, though {share:.0%} of real ones do.",
        )
        for f, share in _of(findings, "lost_level")
    ]
    return [max(items)] if items else []


def _impossible(findings: Sequence[Finding]) -> list[_Item]:
    sentence = "{:.1%} of synthetic patients have impossible follow-up: missing, negative or past the end of the study."
    return [
        _Item(_DAMAGE + 100 * share, sentence.format(share))
        for f, share in _of(findings, "impossible")
        if share > 0.001 + 2 * (f.reference or 0)
    ]


def _survival(findings: Sequence[Finding]) -> list[_Item]:
    gaps, times = ({f.subject: value for f, value in _of(findings, measure)} for measure in ("km_gap", "time_ks"))
    if "" not in gaps:
        return []
    # Both tests in standard errors. That of the times also sees a shift that moves the censored with the dead.
    tests = [(max(chi**0.5, 2 * times[f.subject] - 1), chi**0.5, f) for f, chi in _of(findings, "log_rank")]
    clear = [test for test in tests if test[0] > 3.3 and (gaps[test[2].subject] >= 0.03 or test[0] > 2 * _DAMAGE)]
    if not clear:
        sentence = f"Survival is kept: the overall curves differ by at most {100 * gaps['']:.1f} percentage points"
        return [_Item(_DAMAGE - 0.5, f"{sentence}, and no group stands out from chance.")]
    surprise, log_rank, worst = max(clear, key=lambda test: test[0])
    who = f"patients with {worst.subject}" if worst.subject else "all patients"
    how = worst.remark if log_rank > 2 else "follow-up times are shifted"
    gap = f"the curves are up to {100 * gaps[worst.subject]:.0f} percentage points apart"
    return [_Item(_DAMAGE + surprise, f"Survival differs among {who}: {how}, and {gap}.")]


def _links(pairs: Sequence[Pair], error: float) -> list[_Item]:
    def surprise(pair: Pair) -> float:
        return min(abs(atanh(0.99 * pair.real) - atanh(0.99 * pair.synthetic)) / error, _URGENT / 2)

    clear = [pair for pair in pairs if abs(pair.real - pair.synthetic) > 0.1 and surprise(pair) > _DAMAGE]
    if not clear:
        gap = max((abs(pair.real - pair.synthetic) for pair in pairs), default=None)
        sentence = f"Links between columns are kept: no correlation differs by more than {gap or 0:.2f}."
        chance = f"Correlations differ by up to {gap or 0:.2f}, which chance can explain in tables of this size."
        return [] if gap is None else [_Item(_DAMAGE - 1, sentence if gap <= 0.1 else chance)]
    worst = max(clear, key=surprise)
    fate = "broken" if abs(worst.synthetic) < abs(worst.real) / 2 else "distorted"
    more = f", as are those of {len(clear) - 1} more pairs" if len(clear) > 2 else ""
    sentence = (
        f"The link between {worst.first} and {worst.second} is {fate} (correlation {worst.real:.2f} in real patients, "
        f"{worst.synthetic:.2f} in synthetic ones){more}."
    )
    return [_Item(_DAMAGE + surprise(worst), sentence)]


def _margins(findings: Sequence[Finding], error: float) -> list[_Item]:
    gaps = _of(findings, "ks", "total_variation", "missing")
    if not gaps:
        return []
    clear = [(f, gap) for f, gap in gaps if gap > max(0.05, 3 * (f.reference or 0))]
    worst, gap = max(clear or gaps, key=lambda item: item[1])
    if not clear:
        return [_Item(1, f"Each column's distribution is kept: the largest gap is {gap:.1%}, in {worst.subject}.")]
    what = "share of missing values" if worst.measure == "missing" else "distribution"
    return [_Item(_DAMAGE + gap / error, f"The {what} of {worst.subject} differs from the real one by {gap:.0%}.")]


def _hazard_ratios(findings: Sequence[Finding]) -> list[_Item]:
    terms = _of(findings, "cox_overlap")
    apart = [(f, overlap) for f, overlap in terms if overlap < 0]
    if not apart:
        sentence = f"Hazard ratios are kept: all {len(terms)} real and synthetic confidence intervals overlap."
        return [_Item(_DAMAGE - 0.8, sentence)] if terms else []
    worst, overlap = min(apart, key=lambda item: item[1])
    assert worst.real and worst.synthetic
    sentence = (
        f"The hazard ratio for {worst.subject} is {worst.synthetic.value:.2f} in synthetic patients but "
        f"{worst.real.value:.2f} in real ones."
    )
    return [_Item(_DAMAGE - overlap, sentence)]


def headlines(
    findings: Sequence[Finding], pairs: Sequence[Pair], verdict: Verdict, error: float, rehearsed: bool
) -> tuple[str, ...]:
    """`error` is the standard error of a difference between the tables, in SDs."""
    items = [*_lost(findings), *_impossible(findings), *_survival(findings), *_links(pairs, error)]
    items += [*_margins(findings, error), *_hazard_ratios(findings)]
    items.sort(reverse=True)
    privacy, sentences = _privacy(findings, verdict, rehearsed), [item.sentence for item in items]
    # The verdict stands above these sentences, so a clean one gives way to a third kind of damage.
    if verdict.outcome == "passed" and len(items) > 2 and items[2].weight > _DAMAGE:
        return tuple(sentences[:3])
    return (privacy, *sentences[:2])
