"""Keeping the blocks of a long synthetic table on disk for a while, since reading them is quicker than drawing them.

Real patients never come here.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from cohortsynth.tables.parts import Loader, Parts, Surveyed
from cohortsynth.tables.table import Column, Table


@dataclass(frozen=True)
class _Spooled:
    load: Loader = field(repr=False)
    like: Table = field(repr=False)
    path: Path

    def __call__(self) -> Table:
        if self.path.exists():
            frame = pl.read_ipc(self.path.read_bytes())
            columns = {
                name: Column(frame[f"v{at}"].alias(""), frame[f"m{at}"].alias("") if f"m{at}" in frame else None)
                for at, name in enumerate(self.like.columns)
            }
            return replace(self.like, columns=columns, rows=frame["rows"].to_numpy())
        table, unfinished = self.load(), self.path.with_suffix(".partial")
        cells = {f"v{at}": column.values for at, column in enumerate(table.columns.values())}
        cells |= {f"m{at}": c.marks for at, c in enumerate(table.columns.values()) if c.marks is not None}
        packed = pl.DataFrame({**cells, "rows": table.rows}).write_ipc(None, compression="zstd")
        with suppress(OSError):  # without room, the block is drawn again
            unfinished.write_bytes(packed.getbuffer())
            unfinished.replace(self.path)
        return table


@contextmanager
def spooled(synthetic: Surveyed, beside: Path) -> Iterator[Surveyed]:
    """The same table, with each block kept in a hidden folder once it has been drawn."""
    with tempfile.TemporaryDirectory(".partial", ".", beside, ignore_cleanup_errors=True) as folder:
        like, blocks = synthetic.table.emptied(), enumerate(synthetic.parts.loaders)
        loaders = [_Spooled(load, like, Path(folder, f"{at}.arrow")) for at, load in blocks]
        yield Surveyed(synthetic.table, Parts(loaders, synthetic.parts.rows))
