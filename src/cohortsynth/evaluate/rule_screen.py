"""The share of patients who break no rule. An automatic screen, never a panel's grade."""

from cohortsynth.core.record import Record
from cohortsynth.tables.table import Table


class RuleScreen(Record):
    warnings: tuple[str, ...] = ()  # these reach the terminal too


def screen_rules(real: Table, synthetic: Table) -> RuleScreen | None:
    """The rules are in the real table's spec, and the synthetic table has been aligned with it."""
    return None
