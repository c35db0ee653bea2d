"""The privacy loss as the report shows it, and the budget for it. Aggregates only."""

from cohortsynth.core.record import Record


class Loss(Record):
    warnings: tuple[str, ...] = ()


class Budget(Record):
    def check(self, rows: int, copy: int) -> None:
        pass
