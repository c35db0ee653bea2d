"""A date with a time of day."""

import re
from collections.abc import Mapping
from typing import Literal

import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.data.cells.dates import TIME_OF_DAY
from cohortsynth.data.cells.spell import as_text
from cohortsynth.data.column import Column, count_levels
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.shapes.shape import BaseShape, Cells, concatenate

_PIECES = r"^(T|,? +|:)(.*?)( ?(?:Z|UTC|GMT|[+-][0-9:]+))?$"


def _pieces(cells: pl.Series) -> list[pl.Series]:
    """What comes between the date and the time, the time, and the zone."""
    found = cells.str.extract(f"({TIME_OF_DAY})").str.extract_groups(_PIECES)
    return [piece.alias("") for piece in found.struct.unnest()]


class Timestamp(BaseShape):
    """The date keeps the column's name. Times are local. `zone` is None where it varies, and is then a part too."""

    kind: Literal["timestamp"] = "timestamp"
    separator: str
    zone: str | None

    @property
    def time_part(self) -> str:
        return self.part_name("time")

    @property
    def parts(self) -> list[str]:
        return [self.name, self.time_part, *([self.part_name("zone")] if self.zone is None else [])]

    def split(self, cells: Cells) -> Cells:
        _, time, zone = _pieces(cells[self.name])
        return dict(zip(self.parts, [cells[self.name].str.replace(TIME_OF_DAY, ""), time, "UTC" + zone], strict=False))

    def join(self, columns: Mapping[str, Column], formats: Mapping[str, ColumnFormat], rows: Ints) -> Cells:
        day, time, *zones = (as_text(columns[part], formats[part]) for part in self.parts)
        zone = zones[0].str.strip_prefix("UTC").fill_null("") if zones else self.zone or ""
        return {self.name: concatenate(day, self.separator, time, zone).fill_null(day)}


def find_timestamp(name: str, column_format: ColumnFormat, counts: Mapping[str, int], least: int) -> Timestamp | None:
    """None unless enough patients have another time than the commonest."""
    if not any(re.search(TIME_OF_DAY, cell) for cell in list(counts)[:200] if ":" in cell):
        return None
    cells = pl.Series(list(counts)).repeat_by(pl.Series(list(counts.values()))).explode()
    separators, times, zones = (count_levels(piece) for piece in _pieces(cells))
    usual = max(*times.values(), len(cells) - sum(times.values()))
    if len(cells) - usual < least:
        return None
    shared_zones = [zone for zone, count in zones.items() if count >= least] or [""]
    zone = shared_zones[0] if len(shared_zones) == 1 else None
    return Timestamp(sources={name: column_format}, separator=next(iter(separators)), zone=zone)
