"""The model file: a zip of JSON and safetensors. Loading it runs no code and extracts nothing."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import numpy as safetensors

from cohortsynth.core.errors import InputError
from cohortsynth.core.files import require_file
from cohortsynth.core.record import Record
from cohortsynth.core.versions import current_version, require_known_version, upgrade

_MANIFEST = "manifest.json"
_MODEL = "model.json"
_ARRAYS = "arrays.safetensors"
_MOST_BYTES = {_MANIFEST: 10**4, _MODEL: 10**8, _ARRAYS: 10**9}
_Stored = TypeVar("_Stored", bound=Record)


def damaged_model_error(path: Path) -> InputError:
    return InputError(
        "damaged_file",
        f"{path} is damaged, or is not a cohortsynth model file. Copy it again, or make a new one with "
        "'cohortsynth fit'.",
    )


def save_model(model: Record, method: str, path: Path) -> None:
    arrays: dict[str, Any] = {}
    parts = {_MODEL: model.model_dump_json(context=arrays, indent=1).encode()}
    parts[_ARRAYS] = safetensors.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
    manifest = json.dumps({"format": current_version("model"), "method": method, "sha256": digests}, indent=1).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {_MANIFEST: manifest, **parts}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if (size := archive.getinfo(name).file_size) > _MOST_BYTES[name]:
        raise ValueError("too large")
    with archive.open(name) as part:
        return part.read(size + 1)


def load_model(path: Path, parse: Callable[[str, dict[str, Any], dict[str, Any]], _Stored]) -> _Stored:
    """`parse` gets the method, the content in today's format, and the arrays."""
    require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(_read_member(archive, _MANIFEST))
            require_known_version("model", manifest["format"], path)
            parts = {name: _read_member(archive, name) for name in (_MODEL, _ARRAYS)}
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}
        if manifest["format"] < 1 or manifest["sha256"] != digests:
            raise damaged_model_error(path)
        content = upgrade("model", json.loads(parts[_MODEL]) | {"format": manifest["format"]}, path)
        del content["format"]
        return parse(manifest["method"], content, safetensors.load(parts[_ARRAYS]))
    except InputError:
        raise
    except Exception:  # zip, JSON, safetensors and validation each fail in ways of their own
        raise damaged_model_error(path) from None
