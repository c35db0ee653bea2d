"""From the reviewers' answers to the panel's result."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from cohortsynth.core.arrays import Bools, Floats
from cohortsynth.core.finding import Estimate
from cohortsynth.core.record import Record
from cohortsynth.core.wording import format_count
from cohortsynth.panel.agreement import measure_agreement
from cohortsynth.panel.answers import ASPECTS, AnswerFile, Answers, CardAnswer, Judgement
from cohortsynth.panel.crossed import crossed_share
from cohortsynth.panel.key import PanelKey
from cohortsynth.panel.patterns import find_patterns
from cohortsynth.panel.result import Agreement, Consistency, Panel, Share, TrendVotes
from cohortsynth.panel.sample import CONFIDENCE

_UNSURE = 0.5
_CODES = {"consistent": 1.0, "inconsistent": 0.0, "cannot say": _UNSURE, None: np.nan}
_GUESSES = {"real": 1.0, "synthetic": 0.0, "cannot say": _UNSURE, None: np.nan}


class PanelScoreFile(Record):
    """The format of panel-score.json."""

    format: Literal[1] = 1
    kind: Literal["cohortsynth panel score"] = "cohortsynth panel score"
    panel: str
    synthetic: str  # the table's fingerprint
    files: tuple[AnswerFile, ...]
    result: Panel


def verdict(answer: CardAnswer) -> Judgement | None:
    """A card passes when all three aspects do, and fails when one does. It counts once all three are answered."""
    if None in answer.aspects:
        return None
    return next((word for word in ("inconsistent", "cannot say") if word in answer.aspects), "consistent")


def _decided(codes: Floats) -> Floats:
    return np.where(codes == _UNSURE, np.nan, codes)


def _any(codes: Floats) -> Bools:
    return np.asarray(~np.isnan(codes).all(axis=1))


class _Sheet:
    """The answers as matrices of the key's cards x reviewers."""

    def __init__(self, key: PanelKey, answers: Mapping[int, Answers]) -> None:
        self.key = key
        self.real = np.array([card.real for card in key.cards])
        self._strata = np.array([card.stratum for card in key.cards])
        self._columns = [
            [answer.cards[index] for index in np.argsort(key.pages[reviewer - 1].order)]
            for reviewer, answer in answers.items()
        ]
        self.verdicts = self.coded(lambda answer: _CODES[verdict(answer)])

    def coded(self, code: Callable[[CardAnswer], float]) -> Floats:
        return np.array([list(map(code, column)) for column in self._columns]).T

    def weights(self, answered: Bools) -> Floats:
        """The answered cards of a stratum stand for all of its patients."""
        cards = np.bincount(self._strata[answered], minlength=len(self.key.strata))
        return np.asarray(answered * (np.array(self.key.strata) / np.maximum(cards, 1))[self._strata])

    def unseen(self) -> float:
        """The share of the synthetic patients in strata of which no card was answered."""
        everyone = self.weights(~self.real).sum()
        return float(1 - self.weights(~self.real & _any(self.verdicts)).sum() / everyone)


def _share(codes: Floats, counting: Floats, weights: Floats, why_not: str) -> Share:
    found = None if why_not else crossed_share(counting, weights, CONFIDENCE)
    return Share(
        estimate=None if found is None else Estimate(value=found.value, interval=(found.low, found.high)),
        yes=int((codes == 1).sum()),
        no=int((codes == 0).sum()),
        cannot_say=int((codes == _UNSURE).sum()),
        note=why_not,
    )


def _consistency(sheet: _Sheet, among: Bools) -> Consistency:
    def share(codes: Floats) -> Share:
        weights = sheet.weights(_any(codes))[among]
        codes = codes[among]
        why_not = ""
        if 2 * (codes == _UNSURE).sum() > np.isfinite(codes).sum():
            why_not = "most answers are 'cannot say'"
        elif _any(_decided(codes)).sum() < sheet.key.min_count:
            why_not = f"fewer than {sheet.key.min_count} cards were judged"
        return _share(codes, _decided(codes), weights, why_not)

    def aspect(name: str) -> Share:
        return share(sheet.coded(lambda answer: _CODES[getattr(answer, name)]))

    overall = share(sheet.verdicts)
    aspects = {name: aspect(name) for name in ASPECTS}
    return Consistency(cards=int(among.sum()), grade=overall.grade, overall=overall, **aspects)


def _told_apart(sheet: _Sheet) -> Share:
    """Right guesses, with real and synthetic cards weighing the same in all. 'Cannot say' is a coin toss."""
    guesses = sheet.coded(lambda answer: _GUESSES[answer.origin])
    right = np.where(sheet.real[:, None], guesses, 1 - guesses)
    weights = sheet.weights(_any(right))
    least = sheet.key.min_count
    kinds = sheet.real, ~sheet.real
    if min(_any(right)[kind].sum() for kind in kinds) < least:
        return _share(right, right, weights, f"fewer than {least} cards of each kind got a guess")
    return _share(right, right, weights / np.where(sheet.real, *(weights[kind].sum() for kind in kinds)), "")


def _votes(key: PanelKey, answers: Mapping[int, Answers]) -> Iterator[TrendVotes]:
    for index, title in enumerate(key.trends):
        votes = Counter(answer.trends[index].trend for answer in answers.values())
        yield TrendVotes(
            title=title,
            consistent=votes["consistent"],
            inconsistent=votes["inconsistent"],
            cannot_say=votes["cannot say"],
        )


def _notes(sheet: _Sheet, synthetic: Consistency, reviewers: int) -> Iterator[str]:
    if absent := len(sheet.key.pages) - reviewers:
        yield f"No answers came from {absent} of the {format_count(len(sheet.key.pages), 'page')}."
    if span := synthetic.overall.span:
        if span[0] != span[1]:
            reach = f"The interval reaches from {span[0]} to {span[1]}"
            yield f"{reach}, so there is no grade until more cards or reviewers narrow it."
        if not (np.isfinite(_decided(sheet.verdicts[~sheet.real])).sum(axis=1) > 1).any():
            yield "No card was judged twice, so the interval cannot allow for differences between reviewers."
        elif reviewers == 2:
            yield "Two reviewers say little about how others would judge, so the interval can be too narrow."
        if (unseen := sheet.unseen()) > 1e-9:
            yield f"No card was answered in strata that hold {unseen:.1%} of the synthetic patients."
    yield from sheet.key.notes


def score(key: PanelKey, answers: Mapping[int, Answers], files: Sequence[AnswerFile]) -> PanelScoreFile:
    """`answers` go by the reviewer's number, from 1. There must be some."""
    sheet = _Sheet(key, answers)
    decided = _decided(sheet.verdicts)
    blind = bool(sheet.real.any())
    judged = ~sheet.real & _any(decided)
    rejected = np.nanmean(decided[judged], axis=1) <= 0.5 if judged.any() else np.zeros(0, dtype=bool)
    has = np.zeros((len(key.cards), len(key.traits)), dtype=bool)
    for row, card in zip(has, key.cards, strict=True):
        row[list(card.traits)] = True
    synthetic = _consistency(sheet, ~sheet.real)
    agreed = measure_agreement(decided)
    result = Panel(
        reviewers=len(answers),
        scripted=sum(answer.scripted for answer in answers.values()),
        stratified_by=key.stratified_by,
        synthetic=synthetic,
        real=_consistency(sheet, sheet.real) if blind else None,
        agreement=agreed
        and Agreement(cards=agreed.items, observed=agreed.observed, kappa=agreed.kappa, ac1=agreed.ac1),
        told_apart=_told_apart(sheet) if blind else None,
        trends=tuple(_votes(key, answers)),
        judged=int(judged.sum()),
        rejected=int(rejected.sum()),
        patterns=tuple(find_patterns(key.traits, has[judged], rejected, key.min_count)),
        files=Counter(file.state for file in files),
        notes=tuple(_notes(sheet, synthetic, len(answers))),
    )
    return PanelScoreFile(panel=key.panel, synthetic=key.synthetic, files=tuple(files), result=result)
