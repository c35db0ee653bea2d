"""Real patients beside others, and the evidence that a region holds the others alone."""

from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohortsynth.core.arrays import Bools, Ints
from cohortsynth.data.rules.evidence import RuleEvidence, spread_out
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.table import Table

_MOST_SCREENED = 5000  # rows of each table. What the screen finds is then counted on all.
_FEWEST_EXPECTED = 8  # real patients. With fewer, no absence is beyond chance.
_EXPECTED_A_SLIP = 15


class Candidate(NamedTuple):
    expr: Expr
    searched: float  # regions of its kind that were tried


@dataclass(frozen=True)
class TwoTables:
    """The rows are those that the screen looks at."""

    real: Cells
    other: Cells
    real_rows: Ints
    other_rows: Ints

    @classmethod
    def of(cls, evidence: RuleEvidence, other: Table) -> "TwoTables":
        rows = (spread_out(np.arange(len(table)), _MOST_SCREENED) for table in (evidence.table, other))
        return cls(evidence.cells, Cells(other.true_columns), *rows)

    def may_be_empty(self, real: NDArray[Any], other: NDArray[Any]) -> Bools:
        """From the screened patients of each table in some regions."""
        expected = other * (len(self.real_rows) / len(self.other_rows))
        return np.asarray((expected >= _FEWEST_EXPECTED) & (real * _EXPECTED_A_SLIP <= expected))


def weigh_absence(real: int, other: int, real_share: float) -> float:
    """Minus the log of a bound on the chance that so few of a region's patients are real, if both tables are alike and
    this share of all patients is real."""
    total = real + other
    if real >= real_share * total:
        return 0.0
    of_real = real * log(real / total / real_share) if real else 0.0
    return of_real + other * log(other / total / (1 - real_share))
