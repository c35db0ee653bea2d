"""One measured figure, or the reason why there is none."""

from typing import Literal

from cohortsynth.core.record import Record

Grade = Literal["very good", "good", "poor"]
GRADES: tuple[Grade, ...] = ("very good", "good", "poor")


class Estimate(Record):
    value: float
    interval: tuple[float, float] | None = None


class Finding(Record):
    """`reference` is what real patients score against real ones. `real` and `synthetic` are the two figures
    that the value compares, where there are two. `note` says why there is no value, or qualifies it.
    `remark` is a detail that the tables of figures leave out."""

    measure: str
    subject: str = ""
    value: float | None = None
    interval: tuple[float, float] | None = None
    reference: float | None = None
    grade: Grade | None = None
    real: Estimate | None = None
    synthetic: Estimate | None = None
    note: str = ""
    remark: str = ""
