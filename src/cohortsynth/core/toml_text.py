"""Writing TOML, with comments."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from cohortsynth.core.record import Record


def escaped(text: str) -> str:
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)


def toml_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return '"' + escaped(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{toml_key(key)} = {toml_value(item)}" for key, item in value.items() if item is not None)
            + " }"
        )
    if isinstance(value, tuple):
        items = (item[0] if isinstance(item, tuple) and len(item) == 1 else item for item in value)
        return "[" + ", ".join(map(toml_value, items)) + "]"
    return repr(value)


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def explained(title: str, section: Record, keys: Mapping[str, tuple[str, str]]) -> list[str]:
    lines = ["", f"[{title}]"]
    for key, (meaning, example) in keys.items():
        value = getattr(section, key)
        unset = not value and value == type(section).model_fields[key].get_default(call_default_factory=True)
        line = f"# {key} = {example}" if unset else f"{key} = {toml_value(value)}"
        lines.append(f"{line:<38} # {meaning}")
    return lines


def stated(section: Record) -> list[str]:
    return [f"{key} = {toml_value(value)}" for key, value in section.model_dump(exclude_defaults=True).items()]
