"""Making a panel's pages, and scoring its answers."""

from typing import Any

from cohortsynth.core.panel_result import Panel
from cohortsynth.tables.table import Table


def panel_of(given: Any, synthetic: Table) -> Panel:
    """What `assess --panel` was given, checked against the synthetic table, which is aligned with the real one."""
    raise NotImplementedError
