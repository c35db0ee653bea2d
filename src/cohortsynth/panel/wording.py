"""Columns and values in words. It is settled on the real table, and then treats both tables alike."""

from dataclasses import dataclass
from math import floor, log10

import numpy as np

from cohortsynth.data.codebook import label_of, level_label_of
from cohortsynth.data.column import day_of
from cohortsynth.data.table import Table

MISSING = "not recorded"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DIGITS = 4


def title_of(real: Table, name: str) -> str:
    return label_of(real, name) or name


def is_bare_code(real: Table, name: str) -> bool:
    is_code = real.type_of(name) == "category" and real.format_of(name).holds == "number"
    return is_code and not any(level_label_of(real, name, level) for level in real.levels_shown(name))


def level_text(real: Table, name: str, level: str | None) -> str:
    column_format = real.format_of(name)
    if level is None or not level.strip() or column_format.declares_missing(level):
        return MISSING
    if label := level_label_of(real, name, level):
        return label
    if name == real.roles.event and column_format.holds == "number":
        return f"{level} ({'event' if level in real.roles.events else 'no event'})"
    return level


def date_text(day: float) -> str:
    try:
        date = day_of(day)
    except OverflowError:
        return "not a possible date"
    return f"{date.day} {_MONTHS[date.month - 1]} {date.year}"


def format_number(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:.{decimals}f}" if abs(value) < 1e15 else f"{value:.3g}"


@dataclass(frozen=True)
class Precision:
    decimals: int
    exact: bool  # the real values need no more


def precision_of(real: Table, name: str) -> Precision:
    """The decimals that the real column has, or those that give a typical value four digits if they are fewer."""
    values = np.abs(real.columns[name].numbers())
    values = values[(values > 0) & (values < 1e15)]
    most = int(np.clip(_DIGITS - 1 - floor(log10(np.median(values))), 0, 12)) if len(values) else 0
    for decimals in range(most + 1):
        if np.isclose(values.round(decimals), values, rtol=1e-6, atol=0).all():
            return Precision(decimals, True)
    return Precision(most, False)
