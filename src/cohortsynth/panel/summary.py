"""A score in words, for the terminal."""

from collections.abc import Iterator

from cohortsynth.core.wording import only_if
from cohortsynth.panel.answers import ASPECTS
from cohortsynth.panel.result import Consistency
from cohortsynth.panel.scoring import PanelScoreFile


def _consistency(kind: str, consistency: Consistency) -> Iterator[str]:
    overall = consistency.overall
    yield (
        f"{kind} cards found consistent: {overall}. Judgements of the {consistency.cards:,} cards: {overall.yes:,} "
        f"passed, "
        f"{overall.no:,} failed, {overall.cannot_say:,} 'cannot say' left out."
    )
    shares = {name: getattr(consistency, name).estimate for name in ASPECTS}
    yield "  " + ", ".join(f"{n} {f'{e.value:.1%}' if e else 'not measured'}" for n, e in shares.items())


def summarise(score: PanelScoreFile) -> Iterator[str]:
    result = score.result
    caveat = only_if(result.scripted, ". A script is not a panel of medical experts")
    yield f"Reliability {result.synthetic.stated_grade}, by {result.who}{caveat}."
    yield from _consistency("Synthetic", result.synthetic)
    if result.real:
        yield from _consistency("Real", result.real)
        yield f"The real cards would grade: {result.real.stated_grade}."
        yield f"Real told from synthetic, where 50% is guessing: {result.told_apart}."
    yield f"Agreement between reviewers: {result.agreement or 'not measured: no card was judged twice'}."
    for trend in result.trends:
        votes = f"{trend.consistent} consistent, {trend.inconsistent} inconsistent, {trend.cannot_say} cannot say"
        yield f"Trend, {trend.title}: {votes}."
    yield result.rejections
    for pattern in result.patterns:
        yield f"  {' and '.join(pattern.traits)}: {pattern.rejected} of {pattern.cards} such cards"
    yield from result.notes
    yield from map(str, score.files)
