"""How a command ended, for people or, with --json, for programs. docs/json.md describes the object."""

import json
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cohortsynth.cli import terminal
from cohortsynth.core.errors import HeldBack, InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.wording import only_if, with_flags

FORMAT = 1
DONE = 0
NOT_PASSED = 1
BAD_INPUT = 2
FAULT = 3
INTERRUPTED = 130
_FRAMES_SHOWN = 8


class Success(NamedTuple):
    """`sections` are for people, by title, and `result` is for programs."""

    sections: Mapping[str, str]
    files: Sequence[Path]
    result: Mapping[str, Any]
    passed: bool = True

    @property
    def exit_status(self) -> int:
        return DONE if self.passed else NOT_PASSED


class Failure(NamedTuple):
    exit_status: int
    code: str
    message: str


def describe_failure(error: BaseException) -> Failure:
    if isinstance(error, InputError):
        return Failure(NOT_PASSED if isinstance(error, HeldBack) else BAD_INPUT, error.code, with_flags(error.template))
    if isinstance(error, MemoryError):
        return Failure(BAD_INPUT, "out_of_memory", "Out of memory. Use fewer rows or columns, or a larger machine.")
    if isinstance(error, KeyboardInterrupt):
        return Failure(INTERRUPTED, "interrupted", "Interrupted. Nothing was left half written.")
    # A library's message may quote a cell, so only the place is shown.
    frames = reversed(traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:])
    place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return Failure(FAULT, "fault", f"Fault in cohortsynth: {type(error).__name__} at {place}. Please report this line.")


def print_json(outcome: Success | Failure, notes: Sequence[Note]) -> None:
    content: dict[str, Any] = {
        "format": FORMAT,
        "exit_status": outcome.exit_status,
        "files": [str(path) for path in outcome.files] if isinstance(outcome, Success) else [],
        "notes": [
            {"code": note.code, "column": note.column, "count": note.count, "message": with_flags(note.template)}
            for note in notes
        ],
        "result": outcome.result if isinstance(outcome, Success) else None,
    }
    if isinstance(outcome, Failure):
        content["error"] = {"code": outcome.code, "message": outcome.message}
    terminal.say(json.dumps(content, allow_nan=False))


def print_text(outcome: Success | Failure, notes: Sequence[Note]) -> None:
    """Extremes take one line in all."""
    if isinstance(outcome, Failure):
        terminal.say(only_if(outcome.exit_status == BAD_INPUT, "Error: ") + outcome.message, sys.stderr)
        return
    for title, text in outcome.sections.items():
        terminal.section(title, text.split("\n"))
    terminal.section("Notes", [with_flags(note.template) for note in notes])
