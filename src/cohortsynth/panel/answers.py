"""The files that reviewers save, and which of them count. These records are the format of an answer file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, StrictBool

from cohortsynth.core.record import Record
from cohortsynth.core.wording import format_count, only_if
from cohortsynth.panel.key import PanelKey
from cohortsynth.panel.result import FileState
from cohortsynth.panel.stored import Unusable, parse

Judgement = Literal["consistent", "inconsistent", "cannot say"]
ASPECTS = ("diagnosis", "treatment", "outcome")


class TrendAnswer(Record):
    trend: Judgement | None = None
    comment: str = ""


class CardAnswer(Record):
    diagnosis: Judgement | None = None
    treatment: Judgement | None = None
    outcome: Judgement | None = None
    origin: Literal["real", "synthetic", "cannot say"] | None = None
    comment: str = ""

    @property
    def aspects(self) -> tuple[Judgement | None, ...]:
        return self.diagnosis, self.treatment, self.outcome


class Answers(Record):
    """The cards stand in the order of the reviewer's page. `scripted` says that a program gave the answers."""

    format: Literal[1] = 1
    kind: Literal["cohortsynth panel answers"] = "cohortsynth panel answers"
    panel: str
    page: str
    scripted: StrictBool
    saved: AwareDatetime
    trends: tuple[TrendAnswer, ...]
    cards: tuple[CardAnswer, ...]

    def given(self) -> int:
        chosen = [answer.trend for answer in self.trends] + [a for c in self.cards for a in (*c.aspects, c.origin)]
        return len(chosen) - chosen.count(None)


class AnswerFile(Record):
    name: str
    state: FileState
    detail: str

    def __str__(self) -> str:
        return f"{self.name} is {self.state}: {self.detail}."


def _progress(key: PanelKey, reviewer: int, answers: Answers) -> tuple[FileState, str]:
    blind = any(card.real for card in key.cards)
    cards = sum(None not in card.aspects and (card.origin is not None or not blind) for card in answers.cards)
    trends = sum(answer.trend is not None for answer in answers.trends)
    who = f"{only_if(answers.scripted, 'scripted ')}reviewer {reviewer}"
    if (cards, trends) == (len(key.cards), len(key.trends)):
        return "complete", who
    done = f"{cards} of {format_count(len(key.cards), 'card')} and {trends} of {format_count(len(key.trends), 'trend')}"
    return "partial", f"{who} finished {done}; what is answered counts"


def collect(key: PanelKey, paths: Sequence[Path]) -> tuple[dict[int, Answers], list[AnswerFile]]:
    """Each reviewer's answers, and what became of each file. Of several from one page, the fullest counts, and
    among those the latest."""
    reviewers = {page.token: number for number, page in enumerate(key.pages, 1)}
    lengths = len(key.cards), len(key.trends)
    fates: dict[int, tuple[FileState, str]] = {}
    usable: dict[int, Answers] = {}
    for index, path in enumerate(paths):
        try:
            answers = parse(Answers, path)
        except Unusable as why:
            fates[index] = "damaged", f"left out; it {why}"
            continue
        if answers.panel != key.panel:
            fates[index] = "from another panel", "left out; score it in the folder that its page came from"
        elif answers.page not in reviewers or (len(answers.cards), len(answers.trends)) != lengths:
            fates[index] = "damaged", "left out; it fits no page of this panel"
        else:
            usable[index] = answers
    chosen: dict[int, int] = {}
    for index in sorted(usable, key=lambda index: (usable[index].given(), usable[index].saved, -index), reverse=True):
        answers = usable[index]
        reviewer = reviewers[usable[index].page]
        kept = chosen.setdefault(reviewer, index)
        if kept == index:
            fates[index] = _progress(key, reviewer, answers)
        else:
            same = (answers.cards, answers.trends) == (usable[kept].cards, usable[kept].trends)
            how = "the same answers" if same else "other answers, fuller or later"
            fates[index] = "duplicated", f"left out; {paths[kept].name} is of the same page, with {how}"
    files = [
        AnswerFile(name=path.name, state=fates[index][0], detail=fates[index][1]) for index, path in enumerate(paths)
    ]
    return {reviewer: usable[index] for reviewer, index in sorted(chosen.items()) if usable[index].given()}, files
