"""A column's precision. Values are handled as whole ticks on the lattice that they were recorded on."""

from typing import Annotated

import numpy as np
from pydantic import Field

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.record import Record

_MOST_DIGITS = 13  # leaves room to tell a tick from rounding error in a double


class Lattice(Record):
    """The values (offset + step * tick) / 10^decimals."""

    decimals: Annotated[int, Field(ge=-300, le=300)] = 0
    step: Annotated[int, Field(ge=1, le=10**15)] = 1
    offset: Annotated[int, Field(ge=0, le=10**15)] = 0

    @property
    def spacing(self) -> float:
        return self.step / 10.0**self.decimals

    def position(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip((values * 10.0**self.decimals - self.offset) / self.step, -1e17, 1e17)

    def ticks(self, values: Floats) -> Ints:
        return np.rint(self.position(values)).astype(np.int64)

    def values(self, ticks: Ints) -> Floats:
        scaled = ticks.astype(float) * self.step + self.offset
        power: float = 10.0 ** abs(self.decimals)
        return np.asarray(scaled / power if self.decimals >= 0 else scaled * power)


def find_lattice(values: Floats, min_count: int) -> Lattice:
    """The coarsest lattice that holds all values but fewer than `min_count`, so no odd one shapes it."""
    distinct, counts = np.unique(values, return_counts=True)
    spare = min(min_count - 1, (len(values) - 1) // 2)
    size = float(np.sort(np.abs(values))[-1 - spare])
    inside = np.abs(distinct) <= size
    distinct = distinct[inside]
    counts = counts[inside]
    most = min(_MOST_DIGITS - int(np.ceil(np.log10(size))) if size else 0, 300)
    for decimals in range(min(0, most), most + 1):
        scaled = distinct * 10.0**decimals
        on = np.abs(scaled - np.rint(scaled)) <= 2e-15 * np.abs(scaled)
        if counts[~on].sum() <= spare:
            break
    else:
        return Lattice(decimals=most)
    whole = np.rint(scaled[on]).astype(np.int64)
    counts = counts[on]
    for basis in (whole[counts >= min_count], whole):
        step = int(np.gcd.reduce(np.diff(basis))) if len(basis) > 2 else 0
        # A few distinct values share a large divisor by chance.
        believable = step and (len(basis) > 5 or 100 % step == 0)
        if believable and counts[(whole - basis[0]) % step != 0].sum() <= spare:
            return Lattice(decimals=decimals, step=step, offset=int(basis[0] % step))
    return Lattice(decimals=decimals)
