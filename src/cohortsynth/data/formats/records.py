"""Splitting delimited text into records and fields.

Python's csv module says what the text means. Where the bytes show that no quirk is in play, polars does the same
work many times faster.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.errors import InputError
from cohortsynth.core.wording import format_count, option
from cohortsynth.data import limits
from cohortsynth.data.formats.grid import filled
from cohortsynth.data.layout import Layout

_CELLS_AT_ONCE = 200_000
_QUOTE, _LF, _CR = b'"\n\r'
Row = tuple[int, list[str]]


def lines_of(file: IO[str], first: int = 1) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limits.LINE_LENGTH), ""), first):
        if len(line) >= limits.LINE_LENGTH:
            raise InputError(
                "too_large",
                f"Line {number} is longer than the limit of {limits.LINE_LENGTH:,} characters. Export the table "
                "with one line a patient, and without its long texts.",
            )
        if line != "\x1a":  # the end-of-file mark of DOS
            yield line.removeprefix("\ufeff") if number == 1 else line


def _skips_spaces(layout: Layout) -> bool:
    return bool(layout.padding) or layout.separator == " "


def rows_of(lines: Iterable[str], layout: Layout, first: int = 1) -> Iterator[Row]:
    """Each record, with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=layout.separator, strict=True, skipinitialspace=_skips_spaces(layout))
    line = first
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + first
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.cell_too_long(f"The row on line {line}") from None
        raise InputError(
            "bad_table",
            f"The row on line {line} has a quote that is not closed, or text after one. Correct that line; a "
            "quote inside a quoted cell is written twice.",
        ) from None


def _ragged(line: int, row: list[str], width: int) -> InputError:
    return InputError(
        "bad_table",
        f"The file is ragged: line {line} has {format_count(len(row), 'field')} where the header has {width}. Correct "
        f"that line or export the file again. If the file was split wrongly, give {option('separator')} or "
        f"{option('header_row')}.",
    )


def _columns(rows: Iterable[Row], width: int, bottom: bool) -> tuple[list[pl.Series], Ints]:
    """A row of another width is refused, unless it is a footnote."""
    parts: list[list[pl.Series]] = [[pl.Series([], dtype=pl.String)] for _ in range(width)]
    lines: list[int] = []
    pending: list[list[str]] = []
    odd: Row | None = None
    after_gap = False

    def flush() -> None:
        for part, cells in zip(parts, zip(*pending, strict=True), strict=False):
            part.append(pl.Series(cells, dtype=pl.String))
        pending.clear()

    for line, row in rows:
        if len(row) != width or odd:
            if not filled(row):
                after_gap = True
                continue
            if len(row) > width and not filled(row[width:]) and not odd:
                row = row[:width]
            elif bottom and len(row) <= min(2, width / 3) and (after_gap or row[0].startswith("#")):
                odd = odd or (line, row)
                row = row + [""] * (width - len(row))
                line += row[0].startswith("#")
            else:
                raise _ragged(*(odd or (line, row)), width)
        else:
            after_gap = False
        pending.append(row)
        lines.append(line)
        if len(pending) * width >= _CELLS_AT_ONCE:
            flush()
    flush()
    return [pl.concat(part, rechunk=True) for part in parts], np.array(lines, dtype=np.int64)


def _paired_quotes(data: bytes, separator: bytes) -> Ints | None:
    """Where the quotes are, if every other one starts a field or doubles a quote, so that counting them is enough."""
    if b'"' not in data:
        return np.empty(0, dtype=np.int64)
    text = np.frombuffer(b"\n" + data, dtype=np.uint8)
    quotes = np.flatnonzero(text[1:] == _QUOTE)
    return quotes if len(separator) == 1 and np.isin(text[quotes[::2]], [*separator, _QUOTE, _LF, _CR]).all() else None


def last_record_end(data: bytes, layout: Layout, encoding: str) -> int:
    """The length of the whole records that the data start with."""
    separator = layout.separator.encode(encoding, "replace")
    quotes = _paired_quotes(data, separator)
    if quotes is None:
        start = rb"(?:\A|(?<=[\r\n])|(?<=" + re.escape(separator) + rb"))" + b" *+" * _skips_spaces(layout)
        fields = re.finditer(start + rb'"(?:[^"]++|"")*+"?', data)
        quotes = np.array([index for field in fields for index in (field.start(), field.end() - 0.5)])
    end = len(data)
    # A carriage return at the very end may be half of a line end.
    while (end := max(data.rfind(b"\n", 0, end), data.rfind(b"\r", 0, min(end, len(data) - 1)))) >= 0:
        before = int(np.searchsorted(quotes, end, side="right"))
        if before % 2 == 0:
            break
        end = int(quotes[before - 1])
    return end + 1


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def _plain_columns(data: bytes, layout: Layout, width: int) -> list[pl.Series] | None:
    """The columns of UTF-8 text in which every line is one record of the right width; otherwise None."""
    separator = layout.separator.encode()
    data = data.rstrip(b"\r\n") + b"\n"
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    spaced = _skips_spaces(layout) and (data[:1] == b" " or b"\n " in data or separator + b" " in data)
    quotes = _paired_quotes(data, separator)
    if width < 2 or len(separator) > 1 or spaced or quotes is None or b"\r" in data or b"\x00" in data:
        return None
    text = np.frombuffer(data, dtype=np.uint8)
    ends = np.flatnonzero(text == _LF)
    gaps = np.flatnonzero(text == separator[0])
    if len(quotes):
        if (np.searchsorted(quotes, ends) % 2).any() or not np.isin(
            text[quotes[1::2] + 1], [*separator, _QUOTE, _LF]
        ).all():
            return None
        gaps = gaps[np.searchsorted(quotes, gaps) % 2 == 0]
    regular = np.array_equal(np.searchsorted(gaps, ends), (width - 1) * np.arange(1, len(ends) + 1))
    if not regular or np.diff(ends, prepend=0).max() > limits.CELL_LENGTH:
        return None
    # Under a header of ours, so that the first cell is never taken for a byte order mark or a packed file.
    names = [str(index) for index in range(width)]
    header = separator.join(b'"%d"' % index for index in range(width)) + b"\n"
    try:
        schema = dict.fromkeys(names, pl.String)
        frame = pl.read_csv(header + data, separator=layout.separator, schema=schema, empty_string_is_null=False)
    except pl.exceptions.PolarsError:
        return None
    return [column.alias("").fill_null("") for column in frame] if len(frame) == len(ends) else None


def split_records(
    data: bytes, encoding: str, layout: Layout, width: int, first: int, bottom: bool
) -> tuple[list[pl.Series], Ints]:
    """The columns of whole records that start on line `first`, and the line of each row."""
    utf8 = data if encoding == "utf-8" or data.isascii() else data.decode(encoding).encode()
    if columns := _plain_columns(utf8, layout, width):
        return columns, first + np.arange(len(columns[0]))
    lines = lines_of(io.TextIOWrapper(io.BytesIO(data), encoding, newline=""), first)
    return _columns(rows_of(lines, layout, first), width, bottom)
