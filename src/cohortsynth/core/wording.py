"""Pieces of messages. One that names an option is spelled as a keyword in Python and as a flag in the terminal."""

import re
from collections.abc import Iterable, Sequence

# Private-use characters, which repr() escapes, so that no quoted name of the user's can pass for an option.
_OPTION = re.compile("\ue000([a-z_]+)(?:=([^\ue001]*))?\ue001")
_REPEATED_FLAGS = {"event_values": "event-value"}


def option(keyword: str, value: str | bool | None = None) -> str:
    """The place of an option in a message, with the value to give it. See `with_keywords` and `with_flags`."""
    return f"\ue000{keyword}\ue001" if value is None else f"\ue000{keyword}={value}\ue001"


def flag_of(keyword: str) -> str:
    return "--" + _REPEATED_FLAGS.get(keyword, keyword.replace("_", "-"))


def with_keywords(message: str) -> str:
    def spell(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        if value is None:
            return f"`{keyword}`"
        return f"{keyword}=True" if value == "True" else f"{keyword}={value!r}"

    return _OPTION.sub(spell, message)


def with_flags(message: str) -> str:
    def spell(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        return flag_of(keyword) if value in (None, "True") else f"{flag_of(keyword)} {value}"

    return _OPTION.sub(spell, message)


def format_count(number: int, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_figure(value: float | None) -> str:
    """To three decimals or so, and a dash for none."""
    if value is None:
        return "\u2013"
    if value and abs(value) < 0.001:
        return f"{value:.4f}" if abs(value) >= 0.00005 else "0.0000"
    if abs(value) < 10:
        return f"{value:.3f}".removesuffix("0")
    return f"{value:,.1f}" if abs(value) < 1e7 else f"{value:.2e}"


def format_belief(probability: float) -> str:
    """Short of certainty is never rounded to it."""
    if 0.995 <= probability < 1:
        return "over 99%"
    return "under 1%" if 0 < probability < 0.005 else f"{probability:.0%}"


def format_some(items: Sequence[str], most: int) -> str:
    return "; ".join(items[:most]) + only_if(len(items) > most, f"; and {len(items) - most} more")


def describe_more_rows(rows: int, patients: int) -> str:
    """Nothing, unless one data set is longer than the real table."""
    return only_if(
        rows > patients,
        f"There are {rows:,} synthetic rows for {patients:,} real patients. More rows add no information: analysed as "
        "if they were real, they give intervals that are too narrow, and false findings. Get intervals from "
        "'cohortsynth pool'.",
    )


def format_names(names: Iterable[str], most: int = 12) -> str:
    """Quoted names, cut short when there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def only_if(condition: object, text: str) -> str:
    return text if condition else ""
