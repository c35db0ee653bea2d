"""Opening the panel's JSON files, each of which says what kind it is."""

import json
from pathlib import Path
from typing import TypeVar

from cohortsynth.core.errors import InputError
from cohortsynth.core.files import require_file
from cohortsynth.core.record import Record
from cohortsynth.core.versions import upgrade

_MOST_BYTES = 50_000_000
_Stored = TypeVar("_Stored", bound=Record)


class Unusable(ValueError):
    """Why a file cannot be used, worded to follow its name."""


def parse(kind: type[_Stored], path: Path) -> _Stored:
    require_file(path)
    wanted = kind.model_fields["kind"].default
    if path.stat().st_size > _MOST_BYTES:
        raise Unusable(f"is too large to be a file of {wanted}")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise Unusable("is cut short, damaged or not JSON") from None
    if not isinstance(content, dict) or content.get("kind") != wanted:
        raise Unusable(f"is not a file of the kind {wanted!r}")
    try:
        return kind.model_validate(upgrade(wanted, content))
    except InputError:  # the only one that upgrading raises
        raise Unusable("has a newer format, and needs an upgrade of cohortsynth") from None
    except ValueError:
        raise Unusable("is damaged: an entry is missing, or holds what it cannot") from None


def load(kind: type[_Stored], path: Path, remedy: str) -> _Stored:
    try:
        return parse(kind, path)
    except Unusable as why:
        raise InputError("damaged_file", f"{path} {why}. {remedy}") from None
