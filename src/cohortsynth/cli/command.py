"""The application, and how a function becomes one of its commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from cohortsynth.cli import options as o
from cohortsynth.cli import terminal

NOT_PASSED = 1

app = typer.Typer(
    help="Synthetic patients that analyse like the real ones. Start with: cohortsynth demo --out demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_READING = {
    "spec": o.SpecFile, "min_count": o.MinCount,
    "time": o.Time, "event": o.Event, "event_values": o.EventValues, "entry": o.Entry, "exit": o.Exit,
    "time_unit": o.TimeUnit, "end_of_study": o.EndOfStudy,
    "separator": o.Separator, "decimal": o.Decimal, "encoding": o.Encoding, "header_row": o.HeaderRow,
    "sheet": o.Sheet, "date_order": o.DateOrder,
}  # fmt: skip


def with_shared_flags(function: Callable[..., bool | None]) -> Callable[..., None]:
    """Ready to be registered. A command that takes **reading gets the flags for roles and files; one that returns
    False has not passed."""

    @functools.wraps(function)
    def command(**flags: Any) -> None:
        if flags.get("separator") in ("tab", "\\t"):
            flags["separator"] = "\t"
        with terminal.notes_afterwards():
            passed = function(**flags)
        if passed is False:
            raise typer.Exit(NOT_PASSED)

    own = dict(inspect.signature(function).parameters)
    shared = _READING if own.pop("reading", None) else {}
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in shared.items()
    ]
    vars(command)["__signature__"] = inspect.Signature([*own.values(), *added])
    command.__annotations__ = {**function.__annotations__, **shared}
    return command
