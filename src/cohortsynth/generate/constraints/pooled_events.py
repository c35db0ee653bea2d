"""Events of too few patients, pooled under one status so that they stay events."""

from dataclasses import replace

from cohortsynth.core.notes import Note
from cohortsynth.core.record import Record
from cohortsynth.core.wording import format_count
from cohortsynth.data.column import Column
from cohortsynth.data.table import Table


class PooledEvents(Record):
    """Every event but those that are `kept` becomes the `other` one."""

    kept: tuple[str, ...]
    other: str

    def reduce(self, table: Table) -> Table:
        assert table.roles.event
        statuses = table.history.to_state
        is_rare = statuses.is_in([status for status in table.roles.event_values if status not in self.kept])
        pooled = statuses.set(is_rare.fill_null(False), self.other)
        column = Column.of_levels(pooled, table.format_of(table.roles.event))
        return replace(table, columns=table.columns | {table.roles.event: column})

    def describe(self, table: Table) -> list[Note]:
        event = table.roles.event
        rare = table.control.count(table.history.event & ~table.history.to_state.is_in(self.kept).to_numpy())
        message = f"{event!r}: rare events of {format_count(rare, 'patient')} were pooled as {self.other!r}."
        return [Note("events_pooled", message, event, rare)] if rare else []


def fit_pooled_events(table: Table) -> PooledEvents | None:
    roles = table.roles
    if not roles.event or not roles.other_event:
        return None
    common = table.control.levels_generated(table.history.to_state)
    return PooledEvents(
        kept=tuple(status for status in common if status in roles.event_values), other=roles.other_event
    )
