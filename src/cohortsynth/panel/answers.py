"""The files that reviewers save, and which of them count. These records are the format of an answer file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import AwareDatetime, StrictBool

from cohortsynth.core.record import Record
from cohortsynth.core.wording import format_count, format_some, only_if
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


_Answer = TypeVar("_Answer", TrendAnswer, CardAnswer)


def _join_comments(later: str, earlier: str) -> str:
    """Both are kept, unless one holds the other."""
    if later in earlier:
        return earlier
    return later if earlier in later else f"{earlier}\n{later}".strip()


def _join(later: _Answer, earlier: _Answer) -> _Answer:
    """Where both answer a question, the later counts."""
    given = {question: choice for question, choice in later if choice}
    return earlier._replace(**given | {"comment": _join_comments(later.comment, earlier.comment)})


def _merge(later: Answers, earlier: Answers) -> Answers:
    return later._replace(
        scripted=later.scripted or earlier.scripted,
        trends=tuple(map(_join, later.trends, earlier.trends)),
        cards=tuple(map(_join, later.cards, earlier.cards)),
    )


def _find_conflicts(one: Answers, other: Answers) -> Iterator[str]:
    for noun, ours, theirs in (("trend", one.trends, other.trends), ("patient", one.cards, other.cards)):
        for place, (first, second) in enumerate(zip(ours, theirs, strict=True), 1):
            choices = ((choice, getattr(second, question)) for question, choice in first if question != "comment")
            if any(mine and yours and mine != yours for mine, yours in choices):
                yield f"{noun} {place}"


def _merge_page(
    key: PanelKey, reviewer: int, files: Sequence[tuple[str, Answers]]
) -> tuple[Answers, list[tuple[FileState, str]]]:
    """The named files of one page, the latest first, as one; and what became of each."""
    names = [files[0][0]]
    merged = files[0][1]
    fates = [_progress(key, reviewer, merged)]
    for name, answers in files[1:]:
        later = " and ".join(names)
        conflicts = list(_find_conflicts(merged, answers))
        overruled = only_if(conflicts, f"; it conflicts on {format_some(conflicts, 20)}, where the later answer counts")
        joined = _merge(merged, answers)
        if (joined.trends, joined.cards) == (merged.trends, merged.cards):
            fates.append(("duplicated", f"left out; it is of the same page as {later}, and adds nothing{overruled}"))
            continue
        merged = joined
        names.append(name)
        state, progress = _progress(key, reviewer, merged)
        fates.append(("partial", f"merged with {later}, and together they are {state} ({progress}){overruled}"))
    return merged, fates


def collect(key: PanelKey, paths: Sequence[Path]) -> tuple[dict[int, Answers], list[AnswerFile]]:
    """Each reviewer's answers, and what became of each file."""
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
    latest_first = sorted(usable, key=lambda index: (usable[index].saved, usable[index].given(), -index), reverse=True)
    merged = {}
    for token, reviewer in reviewers.items():
        if own := [index for index in latest_first if usable[index].page == token]:
            merged[reviewer], own_fates = _merge_page(key, reviewer, [(paths[i].name, usable[i]) for i in own])
            fates |= zip(own, own_fates, strict=True)
    files = [
        AnswerFile(name=path.name, state=fates[index][0], detail=fates[index][1]) for index, path in enumerate(paths)
    ]
    return {reviewer: answers for reviewer, answers in merged.items() if answers.given()}, files
