"""What every shape has."""

from collections.abc import Mapping

import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.record import Record
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat

Cells = dict[str, pl.Series]  # text by column, null where missing


class BaseShape(Record):
    """`sources` are the file's columns that it splits. It holds nothing that fewer than `min_count` patients share.

    Splitting gives text, which is then read as any column is. A part that has its source's name takes its roles.
    """

    sources: dict[str, ColumnFormat]

    @property
    def name(self) -> str:
        return next(iter(self.sources))

    @property
    def parts(self) -> list[str]:
        raise NotImplementedError

    def split(self, cells: Cells) -> Cells:
        raise NotImplementedError

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        raise NotImplementedError

    def part_name(self, part: object) -> str:
        return f"{self.name} ({part})"


def where(chosen: pl.Series, text: pl.Series) -> pl.Series:
    """Null elsewhere."""
    return text.set(~chosen.fill_null(False), None)


def concatenate(*pieces: pl.Series | str) -> pl.Series:
    """Null where any piece is."""
    return pl.select(pl.concat_str([pl.lit(piece) for piece in pieces])).to_series().alias("")
