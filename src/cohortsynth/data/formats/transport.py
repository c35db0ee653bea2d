"""What the library leaves out of a SAS transport file: special missing values, and text in a code page.

The positions are those of SAS's technical note TS-140.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_RECORD = 80
_FIRST_VARIABLE = 8 * _RECORD
_LABEL = slice(16, 56)
_LETTERS = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ_", dtype=np.uint8)


class _Variable(NamedTuple):
    is_text: bool
    cells: slice  # within a row
    label: slice  # within the file


class Transport:
    """Changes go into `content`."""

    def __init__(self, content: bytes) -> None:
        self.content = bytearray(content)
        size = int(content[3 * _RECORD + 75 : 3 * _RECORD + 78])
        count = int(content[7 * _RECORD + 54 : 7 * _RECORD + 58])
        self._variables = []
        width = 0
        for start in range(_FIRST_VARIABLE, _FIRST_VARIABLE + count * size, size):
            kind, _, length = struct.unpack_from(">3h", content, start)
            label = slice(start + _LABEL.start, start + _LABEL.stop)
            self._variables.append(_Variable(kind == 2, slice(width, width + length), label))
            width += length
        after = _FIRST_VARIABLE + count * size
        header = content.index(b"HEADER RECORD*******OBS", after)
        self._long_labels = content.find(b"HEADER RECORD*******LABELV8", after, header)
        body = np.frombuffer(self.content, dtype=np.uint8, offset=header + _RECORD)
        self._rows: NDArray[np.uint8] = body[: len(body) // width * width].reshape(-1, width)

    def _labels(self) -> Iterator[slice]:
        yield from (variable.label for variable in self._variables)
        if self._long_labels >= 0:
            start = self._long_labels + _RECORD
            for _ in range(int(self.content[self._long_labels + 48 : self._long_labels + 63])):
                _, name, label = struct.unpack_from(">3h", self.content, start)
                yield slice(start + 6 + name, start := start + 6 + name + label)

    def _accented_cells(self) -> Iterator[NDArray[np.uint8]]:
        for cells in (self._rows[:, variable.cells] for variable in self._variables if variable.is_text):
            yield from (cells[row] for row in np.flatnonzero((cells > 127).any(axis=1)))

    def accented_text(self) -> bytes:
        texts = [*(bytes(self.content[label]) for label in self._labels()), *map(bytes, self._accented_cells())]
        return b"\n".join(dict.fromkeys(text.strip(b" \0") for text in texts if not text.isascii()))

    def recode(self, encoding: str) -> None:
        """From UTF-8, which is never shorter than a code page."""

        def recoded(text: bytes) -> bytes:
            return text.decode(errors="ignore").encode(encoding, "replace").ljust(len(text))[: len(text)]

        for label in self._labels():
            self.content[label] = recoded(bytes(self.content[label]))
        for cell in self._accented_cells():
            cell[:] = list(recoded(bytes(cell)))

    def special_missing(self, column: int) -> dict[int, str]:
        """The letter of each row that has one."""
        variable = self._variables[column]
        cells = self._rows[:, variable.cells]
        is_special = np.isin(cells[:, 0], _LETTERS) & ~cells[:, 1:].any(axis=1) & (not variable.is_text)
        return {int(row): chr(cells[row, 0]) for row in np.flatnonzero(is_special)}

    def set_special_missing(self, letters: Mapping[int, Sequence[str | None]]) -> None:
        """By column and row, in cells that were written as missing."""
        for column, by_row in letters.items():
            for row, letter in enumerate(by_row):
                if letter:
                    self._rows[row, self._variables[column].cells.start] = ord(letter.upper())
