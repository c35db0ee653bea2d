"""Parquet files, read and written block by block."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from typing import IO, Any, cast

import polars as pl
from polars.io.plugins import register_io_source

from cohortsynth.core.errors import InputError
from cohortsynth.core.spec import FileSpec
from cohortsynth.data import limits
from cohortsynth.data.formats.file_range import FileRange
from cohortsynth.data.formats.frames import FILE_LABEL, from_polars, to_polars
from cohortsynth.data.source import Source, SourceBlocks
from cohortsynth.data.table import Table

_FOOTER = 2**16
_ROW_GROUP = 2**18


@contextmanager
def _scanned(path: Path) -> Iterator[pl.LazyFrame]:
    # An open file, since polars would expand a path's wildcards and fetch one that looks like an address.
    try:
        with path.open("rb") as file:
            yield pl.scan_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(
            "unreadable_file", f"{path} is not a readable Parquet file. Copy or export it again."
        ) from None


@dataclass(frozen=True)
class _Rows:
    footer: FileRange  # it lists the sizes and the bounds of all that the file holds
    rows: slice

    def __call__(self) -> Source:
        self.footer()
        with _scanned(self.footer.path) as lazy:
            frame = lazy.slice(self.rows.start, self.rows.stop - self.rows.start).collect()
        return from_polars(frame.rechunk(), "parquet")


def read(path: Path, _spec: FileSpec) -> SourceBlocks:
    with _scanned(path) as lazy:
        rows = lazy.select(pl.len()).collect().item()
        schema = lazy.collect_schema()
    limits.check_columns(len(schema))
    if not limits.is_long(rows, len(schema)):
        limits.check_cells(rows, len(schema))
    empty = from_polars(pl.DataFrame(schema=schema), "parquet")
    with path.open("rb") as file:
        footer = FileRange.of(path, file.seek(max(path.stat().st_size - _FOOTER, 0)), file.read())
    loaders = [_Rows(footer, part) for part in limits.block_slices(rows, len(schema))]
    return SourceBlocks(loaders, rows, empty.formats, empty.layout)


def stored(table: Table) -> pl.DataFrame:
    frame = to_polars(table).rechunk()
    headers = [column_format.header for column_format in table.layout.formats.values()]
    if len(set(headers)) == len(headers):
        frame.columns = headers
    return frame


class SchemaChanged(Exception):
    """A late block needs a wider type than the first had. `schema` holds both."""

    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema


def _wider(a: pl.DataType, b: pl.DataType) -> pl.DataType:
    if isinstance(a, pl.Enum) and isinstance(b, pl.Enum):
        return pl.Enum(list(dict.fromkeys([*a.categories, *b.categories])))
    return a if a == b else pl.Int64() if a.is_integer() and b.is_integer() else pl.String()


def _as(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    if frame.schema == schema:
        return frame
    wider = pl.Schema({name: _wider(dtype, frame.schema[name]) for name, dtype in schema.items()})
    if wider != schema:
        raise SchemaChanged(wider)
    return pl.DataFrame([column.cast(schema[column.name]) for column in frame])


class _Watched:
    """Polars rewords the faults of a file, such as a full disk, so they are kept here."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.fault: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.fault = error
            raise

    def flush(self) -> None:
        """The file is flushed when it is closed."""


def write(frames: Iterator[pl.DataFrame], path: Path, schema: pl.Schema | None = None) -> None:
    """Polars pulls its input, so it runs on a thread of its own, and faults and interrupts stay on this one."""
    first = next(frames)
    schema = schema or first.schema
    waiting: Queue[pl.DataFrame | None] = Queue(1)

    def pulled(*_: object) -> Iterator[pl.DataFrame]:
        while (frame := waiting.get()) is not None:
            yield frame

    def hand_over(frame: pl.DataFrame | None) -> None:
        while not sink.done():
            with suppress(Full):
                return waiting.put(frame, timeout=0.1)

    with path.open("wb") as plain, ThreadPoolExecutor(1) as thread:
        source, file = register_io_source(pulled, schema=schema), _Watched(plain)
        settings = {"row_group_size": _ROW_GROUP, "metadata": {"label": FILE_LABEL}}
        sink = thread.submit(cast(Any, source.sink_parquet), file, **settings)
        try:
            for frame in chain([first], frames):
                if sink.done():
                    break
                hand_over(_as(frame, schema))
        finally:
            hand_over(None)
            with suppress(Full):  # if the sink has failed, its reader may still be waiting
                waiting.put_nowait(None)
        if fault := sink.exception():
            raise file.fault or fault
