"""The one error that users see, and helpers that word it."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy, and no patient's value."""


class HeldBack(InputError):
    """Rows were asked of a model whose checks do not cover them."""


def require_whole_number(name: str, number: int, least: int, most: int, limit: str = "") -> int:
    if not isinstance(number, Integral) or not least <= number <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}{limit}.")
    return int(number)


def format_count(number: int, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_names(names: Iterable[str], most: int = 12) -> str:
    """Quoted names, cut short when there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require_column(name: str, known: Collection[str], named_by: str) -> None:
    """Refuse a name that the table lacks, and suggest the nearest one."""
    folded = {column.casefold(): column for column in known}
    if name in known:
        return
    near = get_close_matches(name.casefold(), folded, n=1)
    hint = f"Did you mean {folded[near[0]]!r}?" if near else f"Choose from {format_names(known, 20)}."
    raise InputError(f"{named_by} names the column {name!r}, which the table does not have. {hint}")
