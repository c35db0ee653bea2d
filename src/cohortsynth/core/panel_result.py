"""What a panel found. Aggregates only."""

from typing import Literal

from cohortsynth.core.record import Record

Reliability = Literal["very good", "average", "poor"]


class Panel(Record):
    grade: Reliability | None = None

    def sentence(self) -> str:
        """For the methods paragraph."""
        raise NotImplementedError
