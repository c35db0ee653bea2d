"""Every row of a table, in blocks that are loaded when they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cohortsynth.tables.table import Table


@dataclass(frozen=True)
class _Held:
    table: Table

    def __call__(self) -> Table:
        return self.table


@dataclass(frozen=True)
class Parts:
    """Each loader can be sent to another process, and gives the same block each time that it is called."""

    loaders: Sequence[Callable[[], Table]]
    rows: int

    @classmethod
    def of(cls, table: Table) -> "Parts":
        return cls([_Held(table)], len(table))
