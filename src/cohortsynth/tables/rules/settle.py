"""The rules of a table: those that the spec states, and those found in the data."""

from cohortsynth.tables.table import Table


def with_rules(table: Table) -> Table:
    return table
