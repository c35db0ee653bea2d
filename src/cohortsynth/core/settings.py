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
from cohortsynth.core.text import detect_encoding
from cohortsynth.core.versions import upgrade
from cohortsynth.core.wording import only_if

_MOST_BYTES = 10_000_000
_PASTED = frozenset("\u00a0\u2018\u2019\u201c\u201d")  # what word processors put in
_Settings = TypeVar("_Settings", bound=Record)


def explain_fault(error: ValidationError) -> tuple[str, str]:
    """The key of the first fault, and what is wrong with it."""
    fault = error.errors(include_input=False)[0]
    why = "there is no such key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    return ".".join(map(str, fault["loc"])), why[0].lower() + why[1:]


def parse_settings(kind: type[_Settings], content: Mapping[str, Any], source: str) -> _Settings:
    try:
        return kind.model_validate(upgrade(kind.__name__.lower(), content, source))
    except ValidationError as error:
        key, why = explain_fault(error)
        raise InputError("bad_settings", f"Correct {key} in {source}: {why}.") from None


def load_settings(kind: type[_Settings], given: str | os.PathLike[str] | Mapping[str, Any] | None) -> _Settings:
    """From a TOML file, a dictionary of the same shape, or the defaults."""
    if given is None or isinstance(given, Mapping):
        return parse_settings(kind, given or {}, f"the {kind.__name__.lower()}")
    path = Path(given)
    require_file(path)
    if path.stat().st_size > _MOST_BYTES:
        raise InputError("bad_settings", f"{path} is too large to hold settings. Name a TOML file.")
    raw = path.read_bytes()
    encoding = detect_encoding(raw)
    if encoding is None:
        raise InputError("bad_settings", f"{path} is not UTF-8 text. Save it as UTF-8.")
    text = raw.decode(encoding)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        why = error if isinstance(error, tomllib.TOMLDecodeError) else "a value is too long or too deep"
        hint = only_if(_PASTED & set(text), ", and look for curly quotes and no-break spaces")
        raise InputError("bad_settings", f"{path} is not valid TOML: {why}. Correct it{hint}.") from None
    if not text.strip():  # as a failed save leaves it; the defaults would then pass for the user's limits
        raise InputError("bad_settings", f"{path} is empty. Restore it, or leave it out to use the defaults.")
    return parse_settings(kind, content, str(path))
