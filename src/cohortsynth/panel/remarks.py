"""The objections and comments, as a table for the statistician. Comments may quote patients, so it is restricted."""

from collections.abc import Iterator, Mapping

from cohortsynth.core.wording import only_if
from cohortsynth.data.cells.spell import spreadsheet_csv
from cohortsynth.panel.answers import ASPECTS, Answers
from cohortsynth.panel.key import PanelKey

_COLUMNS = ("reviewer", "about", "card on the page", "data row", "inconsistent", "comment")


def _rows(key: PanelKey, answers: Mapping[int, Answers]) -> Iterator[tuple[str, ...]]:
    for number, reviewed in answers.items():
        who = f"{number} (scripted)" if reviewed.scripted else str(number)
        for title, vote in zip(key.trends, reviewed.trends, strict=True):
            if vote.comment or vote.trend == "inconsistent":
                yield who, title, "", "", only_if(vote.trend == "inconsistent", "trend"), vote.comment
        for place, (index, answer) in enumerate(zip(key.pages[number - 1].order, reviewed.cards, strict=True), 1):
            faults = ", ".join(name for name in ASPECTS if getattr(answer, name) == "inconsistent")
            if faults or answer.comment:
                about = "real patient" if key.cards[index].real else "synthetic patient"
                yield who, about, str(place), str(key.cards[index].row), faults, answer.comment


def remarks_csv(key: PanelKey, answers: Mapping[int, Answers]) -> bytes:
    rows = sorted(_rows(key, answers), key=lambda row: (row[1], int(row[3] or 0)))
    # A browser can save half of a surrogate pair, which no encoding holds.
    return spreadsheet_csv(_COLUMNS, ([text.encode(errors="replace").decode() for text in row] for row in rows))
