"""Bytes of an input that are read again and again, perhaps on another machine, and must never differ."""

import zlib
from dataclasses import dataclass
from pathlib import Path

from cohortsynth.core.errors import InputError


@dataclass(frozen=True)
class FileRange:
    path: Path
    offset: int
    length: int
    checksum: int

    @classmethod
    def of(cls, path: Path, offset: int, data: bytes) -> "FileRange":
        return cls(path.absolute(), offset, len(data), zlib.crc32(data))

    def __call__(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                data = file.read(self.length)
        except OSError as error:
            raise InputError(
                "unreadable_file",
                f"Cannot read {self.path} again: {error.strerror}. A long file must stay in place while it is in "
                "use, and on a cluster every worker must see it under the same path.",
            ) from None
        if len(data) != self.length or zlib.crc32(data) != self.checksum:
            raise InputError(
                "file_changed", f"{self.path} changed while it was in use. Start again once it is complete."
            )
        return data
