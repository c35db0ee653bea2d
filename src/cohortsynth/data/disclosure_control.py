"""How many patients must share something before it may be generated, shown or compared; and the count of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.data.column import count_levels

_FEWEST_SHOWN = 5
_FEWEST_COMPARED = 10
_GROUPS_TO_FIT = 4


class Thresholds(NamedTuple):
    min_count: int  # behind anything that may be generated

    @property
    def min_shown(self) -> int:
        """Behind anything that a message or a page may show."""
        return max(_FEWEST_SHOWN, self.min_count)

    @property
    def min_compared(self) -> int:
        """In each table, for a statistic to mean anything and to be shown."""
        return max(_FEWEST_COMPARED, self.min_shown)

    @property
    def min_fitted(self) -> int:
        """For a model to be fitted at all."""
        return _GROUPS_TO_FIT * self.min_count


@dataclass(frozen=True)
class DisclosureControl:
    """Counts distinct patients, however many rows each has."""

    patients: Ints  # of each row
    thresholds: Thresholds

    @cached_property
    def _has_one_row_each(self) -> bool:
        return pl.Series(self.patients).n_unique() == len(self.patients)

    def count(self, rows: Bools | None = None) -> int:
        """The patients with any of these rows; by default, all."""
        patients = self.patients if rows is None else self.patients[rows]
        return len(patients) if self._has_one_row_each else len(np.unique(patients))

    def count_levels(self, cells: pl.Series) -> dict[str, int]:
        """The patients with each level, commonest first."""
        if not self._has_one_row_each:
            cells = pl.DataFrame({"patient": self.patients, "cell": cells}).unique(maintain_order=True)["cell"]
        return count_levels(cells)

    def levels_generated(self, cells: pl.Series) -> list[str]:
        return [level for level, count in self.count_levels(cells).items() if count >= self.thresholds.min_count]

    def levels_shown(self, cells: pl.Series) -> list[str]:
        return [level for level, count in self.count_levels(cells).items() if count >= self.thresholds.min_shown]
