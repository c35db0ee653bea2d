"""One measured figure, or the reason why there is none."""

from typing import Literal, NamedTuple

from cohortsynth.core.record import Record

Grade = Literal["very good", "good", "poor"]
Reliability = Literal["very good", "average", "poor"]  # the panel's grade
GRADES: tuple[Grade, ...] = ("very good", "good", "poor")
RANKS = {"very good": 0, "good": 1, "average": 1, "poor": 2}


class Estimate(Record):
    value: float
    interval: tuple[float, float] | None = None


class Key(NamedTuple):
    """What tells one finding from every other."""

    measure: str
    subject: str
    table: str | None
    endpoint: str | None
    analysis: str | None


class Finding(Record):
    """`reference` is what real patients score against real ones, and `worst_reference` what they typically score on
    the worst subject of a graded measure. `real` and `synthetic` are the two figures that the value compares, where
    there are two. `note` says why there is no value, or qualifies it. `remark` is a detail that the tables leave out.

    `subject` is a column, a level or a subset, and is empty for all patients. `endpoint` is the status column of a
    figure of follow-up. `table` and `analysis` are None for the patients' own table and the built-in analyses."""

    measure: str
    subject: str = ""
    table: str | None = None
    endpoint: str | None = None
    analysis: str | None = None
    value: float | None = None
    interval: tuple[float, float] | None = None
    reference: float | None = None
    worst_reference: float | None = None
    grade: Grade | None = None
    real: Estimate | None = None
    synthetic: Estimate | None = None
    note: str = ""
    remark: str = ""

    @property
    def key(self) -> Key:
        return Key(self.measure, self.subject, self.table, self.endpoint, self.analysis)
