"""A reviewer's page: one offline file. The template is never told which cards are real."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from cohortsynth.panel.making import Deck


@cache
def _template() -> Template:
    folder = files("cohortsynth.panel")
    source, style, script = ((folder / f"page.{end}").read_text(encoding="utf-8") for end in ("html", "css", "js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, {"style": style, "script": script, "script_hash": script_hash})


def render_pages(deck: Deck) -> Iterator[str]:
    key = deck.key
    for reviewer, page in enumerate(key.pages, 1):
        yield _template().render(
            panel=key.panel,
            token=page.token,
            reviewer=reviewer,
            blind=any(card.real for card in key.cards),
            min_count=key.min_count,
            has_treatment=bool(deck.parts.treatment),
            has_outcome=bool(deck.parts.outcome),
            closed=deck.closed,
            note=deck.note,
            trends=deck.trends,
            cards=[deck.cards[index] for index in page.order],
        )
