"""Reading settings that users write: the spec and the policy."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from cohortsynth.core.errors import InputError
from cohortsynth.core.files import require_file
from cohortsynth.core.record import Record
from cohortsynth.core.versions import upgrade

_MOST_BYTES = 10_000_000
_PASTED = frozenset("\u00a0\u2018\u2019\u201c\u201d")  # what word processors put in
_Settings = TypeVar("_Settings", bound=Record)


def parse_settings(kind: type[_Settings], content: Mapping[str, Any], source: str) -> _Settings:
    try:
        return kind.model_validate(upgrade(kind.__name__.lower(), content, source))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        key = ".".join(str(part) for part in fault["loc"])
        why = "there is no such key" if fault["type"] == "extra_forbidden" else fault["msg"]
        why = why.removeprefix("Value error, ")
        raise InputError("bad_settings", f"Correct {key} in {source}: {why[0].lower()}{why[1:]}.") from None


def load_settings(kind: type[_Settings], given: str | os.PathLike[str] | Mapping[str, Any] | None) -> _Settings:
    """From a TOML file, a dictionary of the same shape, or the defaults."""
    if given is None or isinstance(given, Mapping):
        return parse_settings(kind, given or {}, f"the {kind.__name__.lower()}")
    path = Path(given)
    require_file(path)
    if path.stat().st_size > _MOST_BYTES:
        raise InputError("bad_settings", f"{path} is too large to hold settings. Name a TOML file.")
    raw = path.read_bytes()
    try:
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        content = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError("bad_settings", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        why = error if isinstance(error, tomllib.TOMLDecodeError) else "a value is too long or too deep"
        hint = ", and look for curly quotes and no-break spaces" * bool(_PASTED & {*text})
        raise InputError("bad_settings", f"{path} is not valid TOML: {why}. Correct it{hint}.") from None
    if not text.strip():  # as a failed save leaves it; the defaults would then pass for the user's limits
        raise InputError("bad_settings", f"{path} is empty. Restore it, or leave it out to use the defaults.")
    return parse_settings(kind, content, str(path))
