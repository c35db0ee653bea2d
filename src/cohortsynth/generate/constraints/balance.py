"""Margins kept right under a redraw.

Turning down patients who break a rule makes their levels too rare. So the others are turned down too, with chances
that are fitted on a generated pool until the columns of those rules have their real margins again.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, Vector
from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import Column
from cohortsynth.data.table import Table
from cohortsynth.generate.discretiser import Discretiser, fit_discretiser

_MOST_COLUMNS = 8
_ROUNDS = 30
_WIDEST = 30.0
_MOST_EFFORT = 15  # patients drawn for a typical one kept


class Weights(Record):
    name: str
    discretiser: Discretiser
    factors: Vector

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(len(self.factors) == self.discretiser.size, "weights and codes")
        return self


class Balance(Record):
    weights: tuple[Weights, ...]
    top: float

    def chances(self, columns: Mapping[str, Column]) -> Floats:
        """Of being kept."""
        factors = [weight.factors[weight.discretiser.encode(columns[weight.name])] for weight in self.weights]
        return np.asarray(np.prod(factors, axis=0) / self.top)


def _groups(table: Table, names: Sequence[str], parts: int) -> Iterator[tuple[str, Discretiser, Ints]]:
    """Each code's group. Neighbouring bins share one, and so do rare levels."""
    for name in names:
        kind = table.type_of(name)
        assert kind not in ("id", "omit")
        discretiser, _ = fit_discretiser(name, kind, table.columns[name], table.thresholds.min_count)
        groups = np.where(discretiser.shares > 0.01, np.arange(discretiser.size) + parts + 1, parts)
        binned = discretiser.shares[: discretiser.bins]
        groups[: discretiser.bins] = (np.cumsum(binned) - binned / 2) / max(binned.sum(), 1e-9) * parts
        yield name, discretiser, np.unique(groups, return_inverse=True)[1]


def fit_balance(real: Table, pool: Mapping[str, Column], names: Sequence[str], redrawn: float) -> Balance:
    """Both hold only patients who break no rule. A small share `redrawn` needs no fine groups, nor their noise."""
    found = list(_groups(real, names[:_MOST_COLUMNS], int(np.clip(150 * redrawn, 5, 25))))
    pooled = [groups[discretiser.encode(pool[name])] for name, discretiser, groups in found]
    wanted = [np.bincount(groups, discretiser.shares) for _, discretiser, groups in found]
    factors = [np.ones(len(shares)) for shares in wanted]
    weights = np.ones(len(pooled[0]))
    for _ in range(_ROUNDS):
        for pool_groups, shares, factor in zip(pooled, wanted, factors, strict=True):
            top = float(min(np.quantile(weights, 0.999), _MOST_EFFORT * np.median(weights)))
            kept = np.bincount(pool_groups, np.minimum(weights, top), len(shares))
            weights /= factor[pool_groups]
            factor[:] = (factor * shares / np.maximum(kept / kept.sum(), 1e-9)).clip(1 / _WIDEST, _WIDEST)
            weights *= factor[pool_groups]
    by_column = (
        Weights(name=n, discretiser=s, factors=f[groups]) for (n, s, groups), f in zip(found, factors, strict=True)
    )
    return Balance(weights=tuple(by_column), top=top)
