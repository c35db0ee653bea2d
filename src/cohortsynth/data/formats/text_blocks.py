"""The body of a text file, cut between records into pieces that can each be read alone, by any process."""

import codecs
import io
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from cohortsynth.core.notes import Note
from cohortsynth.data import limits
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.file_range import FileRange
from cohortsynth.data.formats.grid import patient_rows
from cohortsynth.data.formats.records import count_lines, last_record_end, split_records
from cohortsynth.data.layout import Layout
from cohortsynth.data.source import Source

# In these, a byte that looks like a quote or a line end is one.
_BYTEWISE = ("utf-8", "ascii", "iso8859-", "cp125", "cp437", "cp850", "cp852", "cp865", "mac-")
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass(frozen=True, repr=False)
class _Packed:
    """A piece of a file in which one cannot seek, kept compressed in memory."""

    packed: bytes

    def __call__(self) -> bytes:
        return zlib.decompress(self.packed)


@dataclass(frozen=True)
class Header:
    names: list[str]  # as the file has them
    formats: list[ColumnFormat]
    layout: Layout
    body_line: int
    notes: list[Note]


@dataclass(frozen=True)
class TextBlock:
    header: Header
    data: Callable[[], bytes]
    encoding: str
    line: int
    lines: int
    bottom: bool = False

    def __call__(self) -> Source:
        top = self.line == self.header.body_line
        data = self.data()
        header = self.header
        columns, lines = split_records(data, self.encoding, header.layout, len(header.names), self.line, self.bottom)
        notes = list(header.notes) if top else []
        keep = patient_rows(header.names, columns, lines, notes, top, self.bottom)
        if not keep.all():
            columns = [column.filter(keep) for column in columns]
            lines = lines[keep]
        return Source([Column(column) for column in columns], header.formats, header.layout, lines, notes)


def _cut(read: Callable[[int], bytes], size: int, header: Header, encoding: str) -> Iterator[tuple[int, bytes]]:
    """Each piece with its offset. The last takes in a small remainder, so that it holds all the footnotes."""
    data = read(size)
    ahead = read(size)
    offset = 0
    skipped = 1
    while skipped < header.body_line:
        end = _LINE_END.search(data)
        if ahead and (end is None or end.end() == len(data)):
            data = data + ahead
            ahead = read(size)
            continue
        length = end.end() if end else len(data)
        data = data[length:]
        offset = offset + length
        skipped = skipped + 1
    while (further := read(size)) or len(ahead) > size // 4:
        end_at = last_record_end(data, header.layout, encoding)
        if not end_at and len(data) > 4 * limits.LINE_LENGTH:
            end_at = len(data)  # no record is so long, and reading it will say what is wrong
        if end_at:
            yield offset, data[:end_at]
        data = data[end_at:] + ahead
        ahead = further
        offset = offset + end_at
    yield offset, data + ahead


def split_into_blocks(
    path: Path, file: IO[bytes], seekable: bool, header: Header, line_length: float
) -> list[TextBlock]:
    encoding = codecs.lookup(header.layout.encoding).name
    line = header.body_line
    pieces = []
    read: Callable[[int], bytes] = file.read
    if not encoding.startswith(_BYTEWISE):
        text = io.TextIOWrapper(file, encoding, newline="")
        seekable = False
        encoding = "utf-8"
        read = lambda size: text.read(size).encode()  # noqa: E731
    size = int(min(max(line_length * limits.block_rows(len(header.names)), 2**12), 2**24))
    for offset, data in _cut(read, size, header, encoding):
        kept = FileRange.of(path, offset, data) if seekable else _Packed(zlib.compress(data, 1))
        pieces.append(TextBlock(header, kept, encoding, line, count_lines(data)))
        line += pieces[-1].lines
    return [*pieces[:-1], replace(pieces[-1], bottom=True)]
