"""The key: which patient is behind each card of each page. These records are the format of panel-key.json."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cohortsynth.core.record import Record, expect

Count = Annotated[int, Field(ge=0)]


class Entry(Record):
    real: bool
    row: Count  # among the data rows of its table, from 1
    stratum: Count
    traits: tuple[Count, ...] = ()


class Page(Record):
    token: str
    order: tuple[Count, ...]  # positions among the key's cards


class PanelKey(Record):
    format: Literal[1] = 1
    kind: Literal["cohortsynth panel key"] = "cohortsynth panel key"
    panel: str
    synthetic: str  # the table's fingerprint
    min_count: Annotated[int, Field(ge=1)]
    stratified_by: tuple[str, ...]
    strata: tuple[Annotated[int, Field(ge=1)], ...]  # patients in each; real and synthetic ones share none
    trends: tuple[str, ...]
    traits: tuple[str, ...]
    cards: Annotated[tuple[Entry, ...], Field(min_length=1)]
    pages: Annotated[tuple[Page, ...], Field(min_length=1)]
    notes: tuple[str, ...] = ()  # that qualify the score

    @model_validator(mode="after")
    def _fits(self) -> Self:
        expect(all(sorted(page.order) == list(range(len(self.cards))) for page in self.pages), "pages and cards")
        expect(max(card.stratum for card in self.cards) < len(self.strata), "cards and strata")
        expect(all(trait < len(self.traits) for card in self.cards for trait in card.traits), "cards and traits")
        return self
