"""The things most worth knowing, in plain sentences: chosen by the exact figures, and quoting rounded ones."""

from collections.abc import Sequence
from math import atanh
from typing import NamedTuple

from cohortsynth.core.finding import Finding
from cohortsynth.core.wording import only_if
from cohortsynth.evaluate.metric import VERY_GOOD_GAP
from cohortsynth.evaluate.records import Pair, Verdict
from cohortsynth.evaluate.rounding import Rounding

_DAMAGE = 4  # standard errors: beyond what chance gives among the many comparisons made
_CLEAR = 3.3  # standard errors: a p-value of 0.001
_NOTABLE_GAP = 0.03  # between survival curves
_NOTABLE_CORRELATION = 0.1
_URGENT = 1e6
_NOTABLE_AUC = 0.05  # lost in predicting a column
_NOTABLE_SCATTER = 0.5
_TOLD_APART = 0.65  # an AUC, at the lower end of its interval
_HEADLINES = 3


class _Item(NamedTuple):
    weight: float
    sentence: str


def _of(findings: Sequence[Finding], *measures: str) -> list[tuple[Finding, float]]:
    return [(f, f.value) for f in findings if f.measure in measures and f.value is not None]


def _quoted(finding: Finding, rounding: Rounding) -> float:
    return rounding(finding).value or 0


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}"


def _privacy(findings: Sequence[Finding], verdict: Verdict, rehearsed: bool, rounding: Rounding) -> str:
    if verdict.outcome != "passed":
        return verdict.reasons[0]
    copies = (
        "No unique real patient has an exact synthetic match"
        if _of(findings, "copies")
        else "Copying could not be measured"
    )
    for f, _ in _of(findings, "copies")[:1]:
        shown = rounding(f)
        if f.synthetic and f.synthetic.value and shown.real and shown.synthetic:
            share = f"About {_percent(shown.synthetic.value)}%" if shown.synthetic.value else "Very few"
            copies = (
                f"{share} of the unique real patients have an exact synthetic match, where chance alone "
                f"gives about {_percent(shown.real.value)}%"
            )
    for f, _ in _of(findings, "membership"):
        area = _quoted(f, rounding)
        low, high = rounding(f).interval or (area, area)
        return (
            f"{copies}. {'In a rehearsal on half the patients, an' if rehearsed else 'An'} intruder guessing who was "
            f"in the real data was right {area:.0%} of the time (between {low:.0%} and {high:.0%}); 50% is chance."
        )
    return f"{copies}. Whether an intruder could tell who was in the real data was not measured."


def _lost(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    sentence = "A category is lost: no synthetic patient has {}, though up to {}% of real ones do."
    items = [
        _Item(_URGENT + share, sentence.format(f.subject, _percent(_quoted(f, rounding))))
        for f, share in _of(findings, "lost_level")
    ]
    return [max(items)] if items else []


def _changed_columns(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    sentences = {
        "emptier": "{} comes back much emptier: it is missing for up to {}% more of the patients{}.",
        "new_kind": "The synthetic table has {}, for up to {}% of its patients, and the real one next to none{}.",
    }
    items = []
    for measure, sentence in sentences.items():
        if found := sorted(_of(findings, measure), key=lambda item: -item[1]):
            worst, share = found[0]
            others = only_if(len(found) > 1, f". So it is with {'; '.join(f.subject for f, _ in found[1:4])}")
            others += only_if(len(found) > 4, f" and {len(found) - 4} more")
            items.append(
                _Item(_URGENT + share, sentence.format(worst.subject, _percent(_quoted(worst, rounding)), others))
            )
    return items


def _subgroups(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    def notable(*measures: str) -> Finding | None:
        graded = [f for f, _ in _of(findings, *measures) if f.grade in ("good", "poor")]
        return max(graded, key=lambda f: (f.measure == "subgroup_outcome", f.interval or (0, 0)), default=None)

    items = []
    if worst := notable("subgroup_outcome", "subgroup_share"):
        shown = rounding(worst)
        what = f"{worst.note} among {worst.subject}" if worst.note else f"the share with {worst.subject}"
        weight = _URGENT / 2 if worst.measure == "subgroup_outcome" else _DAMAGE + 3
        how = "differs far beyond chance"
        if shown.real and shown.synthetic:
            how = f"is about {shown.synthetic.value:.0%} in synthetic patients, but {shown.real.value:.0%} in real ones"
        items.append(_Item(weight, f"A subgroup is wrong: {what} {how}."))
    if worst := notable("subgroup_copies", "subgroup_exposure"):
        items.append(
            _Item(_DAMAGE + 3, f"Synthetic patients lie far nearer than chance to those with {worst.subject}.")
        )
    return items


def _relations(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    """The damage between columns that correlations do not show."""
    items = []
    for worst, _ in (regions := _of(findings, "empty_region"))[:1]:
        more = only_if(len(regions) > 1, f" The report lists {len(regions) - 1} more.")
        sentence = (
            f"A relation is broken: {worst.subject} for up to {_percent(_quoted(worst, rounding))}% of synthetic "
            f"patients, and for next to no real one.{more}"
        )
        items.append(_Item(_DAMAGE + 4, sentence))
    for finding, lost in _of(findings, "lost_prediction"):
        shown = rounding(finding)
        if lost > _NOTABLE_AUC and finding.interval and finding.interval[0] > 0 and shown.real and shown.synthetic:
            sentence = (
                f"What predicts {finding.subject} is partly lost: a tree grown on real patients has an AUC of "
                f"{shown.real.value:.2f} on other real ones, and {shown.synthetic.value:.2f} on synthetic ones."
            )
            items.append(_Item(_DAMAGE + 2.5, sentence))
    scattered = [
        (f, gap) for f, gap in _of(findings, "scatter") if gap > max(_NOTABLE_SCATTER, _DAMAGE * (f.reference or 1))
    ]
    for worst, _ in sorted(scattered, key=lambda item: -item[1])[:1]:
        change = _percent(_quoted(worst, rounding))
        items.append(
            _Item(_DAMAGE + 2, f"The scatter around the curve of {worst.subject} is up to {change}% {worst.remark}.")
        )
    for finding, _ in _of(findings, "quadratic_detection"):
        if not items and finding.interval and finding.interval[0] > _TOLD_APART:
            sentence = (
                "The numbers go together differently: discriminant analysis tells the tables apart with an AUC of"
            )
            items.append(_Item(_DAMAGE + 1, f"{sentence} {_quoted(finding, rounding):.2f}."))
    return items


def _impossible(findings: Sequence[Finding]) -> list[_Item]:
    sentence = "{:.1%} of synthetic patients have impossible follow-up: missing, negative or past the end of the study."
    return [
        _Item(_DAMAGE + 100 * share, sentence.format(share))
        for f, share in _of(findings, "impossible")
        if share > 0.001 + 2 * (f.reference or 0)
    ]


def _survival(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    gaps, times = ({f.subject: value for f, value in _of(findings, measure)} for measure in ("km_gap", "time_ks"))
    if "" not in gaps:
        return []
    points = {f.subject: _percent(_quoted(f, rounding)) for f, _ in _of(findings, "km_gap")}
    # Both tests in standard errors. That of the times also sees a shift that moves the censored with the dead.
    tests = [(max(chi**0.5, 2 * times[f.subject] - 1), chi**0.5, f) for f, chi in _of(findings, "log_rank")]
    clear = [
        test for test in tests if test[0] > _CLEAR and (gaps[test[2].subject] >= _NOTABLE_GAP or test[0] > 2 * _DAMAGE)
    ]
    if not clear:
        sentence = f"Survival is kept: the overall curves differ by at most {points['']} percentage points"
        return [_Item(_DAMAGE - 0.5, f"{sentence}, and no group stands out from chance.")]
    surprise, log_rank, worst = max(clear, key=lambda test: test[0])
    who = f"patients with {worst.subject}" if worst.subject else "all patients"
    how = worst.remark if log_rank > 2 else "follow-up times are shifted"
    gap = f"the curves are up to {points[worst.subject]} percentage points apart"
    return [_Item(_DAMAGE + surprise, f"Survival differs among {who}: {how}, and {gap}.")]


def _links(pairs: Sequence[Pair], error: float) -> list[_Item]:
    def surprise(pair: Pair) -> float:
        return min(abs(atanh(0.99 * pair.real) - atanh(0.99 * pair.synthetic)) / error, _URGENT / 2)

    clear = [
        pair for pair in pairs if abs(pair.real - pair.synthetic) > _NOTABLE_CORRELATION and surprise(pair) > _DAMAGE
    ]
    if not clear:
        gap = max((abs(pair.real - pair.synthetic) for pair in pairs), default=None)
        sentence = f"Links between columns are kept: no correlation differs by more than about {gap or 0:.2f}."
        chance = f"Correlations differ by up to about {gap or 0:.2f}, which chance can explain in tables of this size."
        return [] if gap is None else [_Item(_DAMAGE - 1, sentence if gap <= _NOTABLE_CORRELATION else chance)]
    worst = max(clear, key=surprise)
    fate = "broken" if abs(worst.synthetic) < abs(worst.real) / 2 else "distorted"
    more = f", as are those of {len(clear) - 1} more pairs" if len(clear) > 2 else ""
    sentence = (
        f"The link between {worst.first} and {worst.second} is {fate} (correlation about {worst.real:.2f} in real "
        f"patients, {worst.synthetic:.2f} in synthetic ones){more}."
    )
    return [_Item(_DAMAGE + surprise(worst), sentence)]


def _margins(findings: Sequence[Finding], error: float, rounding: Rounding) -> list[_Item]:
    gaps = _of(findings, "ks", "total_variation", "missing")
    if not gaps:
        return []
    clear = [
        (f, gap) for f, gap in gaps if gap > max(VERY_GOOD_GAP, 3 * (error if f.reference is None else f.reference))
    ]
    emptier = {f.subject for f, _ in _of(findings, "emptier")}
    if clear and not (clear := [(f, gap) for f, gap in clear if f.subject not in emptier]):
        return []
    worst, gap = max(clear or gaps, key=lambda item: item[1])
    size = f"up to {_percent(_quoted(worst, rounding))}%"
    if not clear:
        return [_Item(1, f"Each column's distribution is kept: the largest gap is {size}, in {worst.subject}.")]
    what = "share of missing values" if worst.measure == "missing" else "distribution"
    return [_Item(_DAMAGE + gap / error, f"The {what} of {worst.subject} differs from the real one by {size}.")]


def _hazard_ratios(findings: Sequence[Finding], rounding: Rounding) -> list[_Item]:
    terms = _of(findings, "cox_overlap")
    apart = [(f, overlap) for f, overlap in terms if overlap < 0]
    if not apart:
        sentence = f"Hazard ratios are kept: all {len(terms)} real and synthetic confidence intervals overlap."
        return [_Item(_DAMAGE - 0.8, sentence)] if terms else []
    worst, overlap = min(apart, key=lambda item: item[1])
    worst = rounding(worst)
    assert worst.real and worst.synthetic
    sentence = (
        f"The hazard ratio for {worst.subject} is {worst.synthetic.value:.2f} in synthetic patients but "
        f"{worst.real.value:.2f} in real ones."
    )
    return [_Item(_DAMAGE - overlap, sentence)]


def write_headlines(
    findings: Sequence[Finding],
    pairs: Sequence[Pair],
    verdict: Verdict,
    error: float,
    rehearsed: bool,
    rounding: Rounding,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The headlines, and the other damage that they have no room for.

    `error` is the standard error of a difference between the tables, in SDs.
    """
    between = [*_relations(findings, rounding), *_subgroups(findings, rounding)]
    changed = _changed_columns(findings, rounding)
    items = [*_lost(findings, rounding), *_impossible(findings), *_survival(findings, rounding), *_links(pairs, error)]
    items += [*_margins(findings, error, rounding), *_hazard_ratios(findings, rounding), *between, *changed]
    items.sort(reverse=True)
    damage = [item.sentence for item in items if item.weight > _DAMAGE]
    # Nothing is called kept beside damage that the measure behind that sentence cannot see.
    kept = [] if between or changed else [item.sentence for item in items if item.weight <= _DAMAGE]
    # The verdict stands above these sentences, so a clean one gives way to a third kind of damage.
    gives_way = verdict.outcome == "passed" and len(damage) >= _HEADLINES
    privacy = [] if gives_way else [_privacy(findings, verdict, rehearsed, rounding)]
    headlines = (*privacy, *damage, *kept)[:_HEADLINES]
    return headlines, tuple(item.sentence for item in (*changed, *between) if item.sentence not in headlines)
