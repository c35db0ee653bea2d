"""Parquet files, read and written block by block."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.spec import FileSpec
from cohortsynth.data import limits
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.formats.file_range import FileRange
from cohortsynth.data.formats.frames import FILE_LABEL, from_polars, to_polars
from cohortsynth.data.rules.resolve import bind_rules
from cohortsynth.data.source import Source, SourceBlocks
from cohortsynth.data.table import Table

_FOOTER = 2**16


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


def to_stored_frame(table: Table) -> pl.DataFrame:
    frame = to_polars(table).rechunk()
    headers = [column_format.header for column_format in table.layout.formats.values()]
    if len(set(headers)) == len(headers):
        frame.columns = headers
    return frame


def fix_schema(dataset: Dataset) -> pl.Schema:
    """That of the rows at hand. A rule may take a later row out of the range of a narrow type, which is widened."""
    table = dataset.sample_with_coverage_rows()
    ruled = {name for rule in bind_rules(table) for name in rule.columns()} if dataset.is_sample else set()
    schema = to_stored_frame(table).schema
    for name, (header, dtype) in zip(table.columns, list(schema.items()), strict=True):
        if name in ruled and dtype.is_integer():
            schema[header] = pl.Int64()
        elif name in ruled and isinstance(dtype, pl.Enum):
            schema[header] = pl.Categorical()
    return schema


def write(frames: Iterable[pl.DataFrame], schema: pl.Schema, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    arrow_schema = schema.to_frame().to_arrow().schema.with_metadata({"label": FILE_LABEL})
    with path.open("wb") as file, ParquetWriter(file, arrow_schema, compression="zstd") as writer:
        for frame in frames:
            writer.write_table(pl.DataFrame([column.cast(schema[column.name]) for column in frame]).to_arrow())
