"""A patient as a card. Nothing here knows whether the patient is real."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.wording import only_if
from cohortsynth.data.cells.clock import spell_minutes
from cohortsynth.data.codebook import level_label_of, unit_of
from cohortsynth.data.study_end import DAYS_IN
from cohortsynth.data.table import Table
from cohortsynth.panel.columns import CardColumns
from cohortsynth.panel.wording import date_text, format_number, level_text, precision_of, title_of

SECTIONS = ("Patient and diagnosis", "Treatment", "Outcome")
_Point = tuple[float, str, str]  # where, what, and when in words


class Fact(NamedTuple):
    title: str
    text: str


class Moment(NamedTuple):
    place: float  # along the timeline, from 0 to 1
    title: str
    when: str


@dataclass(frozen=True)
class Card:
    sections: dict[str, list[Fact]]
    timeline: list[Moment]


def lapse(days: float) -> str:
    """'12 days', '5 months', '3.2 years'."""
    if abs(days) >= 730:
        return f"{format_number(days / 365.25, 1)} years"
    count, unit = (round(days), "day") if abs(days) < 61 else (round(days * 12 / 365.25), "month")
    return f"{count} {unit}{only_if(abs(count) != 1, 's')}"


def _numbers(table: Table, name: str, rows: Ints) -> Floats:
    """Within a range that can be rounded and subtracted without overflow."""
    return table.columns[name].numbers()[rows].clip(-1e70, 1e70)


class Printer:
    """Writes the cards of any table that is aligned with the real one."""

    def __init__(self, real: Table, parts: CardColumns) -> None:
        self._real = real
        self._parts = parts
        self._roles = real.roles
        self._names = real.modelled()
        self._precisions = {name: precision_of(real, name) for name in self._names if real.type_of(name) == "number"}
        self._dates = [name for name in self._names if real.type_of(name) == "date" and name not in parts.births]
        # The length of a unit of --time in days, where it is known.
        self._days = DAYS_IN[self._roles.time_unit][0] if self._roles.time_unit else None
        self._reach = float(f"{np.quantile(real.history.stop, 0.75):.1g}") * 1.5 if self._roles.event else 0.0

    def rounded(self, table: Table, rows: Ints) -> list[str]:
        """The columns in which these patients have more decimals than any real one, which the cards leave off."""
        values = {name: _numbers(table, name, rows) for name, precision in self._precisions.items() if precision.exact}
        return [
            name
            for name, value in values.items()
            if not np.allclose(value.round(self._precisions[name].decimals), value, rtol=1e-6, atol=0, equal_nan=True)
        ]

    def cards(self, table: Table, rows: Ints) -> list[Card]:
        levels = {name: table.columns[name].levels().gather(rows).to_list() for name in self._names}
        numbers = {name: _numbers(table, name, rows).round(p.decimals) for name, p in self._precisions.items()}
        numbers |= {n: table.columns[n].numbers()[rows] for n in self._names if self._real.type_of(n) == "date"}
        cards = []
        for index in range(len(rows)):
            known = {name: float(number[index]) for name, number in numbers.items() if np.isfinite(number[index])}
            texts = {
                name: self._spelled(name, known[name]) if name in known else level_text(self._real, name, level[index])
                for name, level in levels.items()
            }
            cards.append(Card(self._sections(texts), self._timeline(known, texts)))
        return cards

    def _spelled(self, name: str, value: float) -> str:
        if name not in self._precisions:
            return date_text(value)
        column_format = self._real.format_of(name)
        if column_format.clock:
            return str(spell_minutes(pl.Series([value]), column_format.clock)[0])
        text = format_number(value, self._precisions[name].decimals)
        if label := level_label_of(self._real, name, text):
            return f"{text} ({label})"
        stated = unit_of(self._real, name) or (self._roles.time_unit if name == self._roles.time else None)
        unit = f" {stated}" if stated else column_format.suffix
        return f"{column_format.prefix}{text}{unit}"

    def _sections(self, texts: dict[str, str]) -> dict[str, list[Fact]]:
        parts = self._parts
        rest = [name for name in self._names if name not in (*parts.treatment, *parts.outcome)]
        return {
            section: [Fact(title_of(self._real, name), texts[name]) for name in names]
            for section, names in zip(SECTIONS, (rest, parts.treatment, parts.outcome), strict=True)
            if names
        }

    def _timeline(self, known: dict[str, float], texts: dict[str, str]) -> list[Moment]:
        """The dates in the order that they fall, and the end of follow-up. Without dates, follow-up alone."""
        roles = self._roles
        ending = f"End of follow-up: {title_of(self._real, roles.event)} {texts[roles.event]}" if roles.event else ""
        points = [
            (known[name], ending if name == roles.exit else title_of(self._real, name), texts[name])
            for name in self._dates
            if name in known
        ]
        dated = roles.entry in self._dates
        start = known.get(roles.entry or "")
        if not roles.event or (dated and roles.exit):
            return _placed(_with_lapses(points, start), self._reach)
        if roles.entry and roles.exit:  # ages
            titles = {roles.entry: "Start of follow-up", roles.exit: ending}
            return _placed(
                [(known[n], title, f"at {texts[n]}") for n, title in titles.items() if n in known], self._reach
            )
        if roles.time not in known:
            return _placed(_with_lapses(points, None), 0)
        time = known[roles.time]
        if dated and self._days and start is not None:
            points.append((start + time * self._days, ending, ""))
            return _placed(_with_lapses(points, start), self._reach * self._days)
        when = lapse(time * self._days) if self._days else texts[roles.time]
        return _placed([(0, "Start of follow-up", ""), (time, ending, f"after {when}")], self._reach)


def _with_lapses(points: list[_Point], start: float | None) -> list[_Point]:
    """Dates, each with its distance from the start, or else from the first of them."""
    start = min((day for day, _, _ in points), default=0) if start is None else start

    def since(day: float) -> str:
        return only_if(day != start, f"{lapse(abs(day - start))} {'later' if day > start else 'earlier'}")

    return [(day, title, ", ".join(filter(None, (when, since(day))))) for day, title, when in points]


def _placed(points: list[_Point], reach: float) -> list[Moment]:
    """On the scale that all cards share, unless this one needs more."""
    if len(points) < 2:
        return []
    points = sorted(points, key=lambda point: point[0])
    first = points[0][0]
    span = max(points[-1][0] - points[0][0], reach) or 1
    return [Moment((index - first) / span, title, when) for index, title, when in points]
