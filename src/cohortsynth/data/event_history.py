"""Follow-up as spells, each of which runs over (start, stop] and ends in a move from one state to another."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.data.column import Column, day_number
from cohortsynth.data.domain import Roles

INITIAL_STATE = ""  # every patient's at entry. No level is empty, so no status is mistaken for it.


@dataclass(frozen=True)
class EventHistory:
    """Times count from each patient's entry. A table with one row a patient has one spell each, which starts at 0.

    `entry` and `exit` are on the scale that the table has them on: ages, or days from 1970.
    """

    patient: Ints
    start: Floats
    stop: Floats
    from_state: pl.Series
    to_state: pl.Series  # the status, which may be a kind of censoring
    event: Bools
    entry: Floats | None
    exit: Floats | None
    open_ended: Bools  # no exit, which for a survivor means followed to the end of the study

    @classmethod
    def of(
        cls, columns: Mapping[str, Column], roles: Roles, patients: Ints, survivors_lack_exit: bool | None
    ) -> "EventHistory":
        """Where it is not known whether `survivors_lack_exit`, these patients show it."""
        assert roles.event
        status = columns[roles.event].levels()
        event = status.is_in(list(roles.events)).fill_null(False).to_numpy()
        entry = columns[roles.entry].numbers() if roles.entry else None
        exit_ = None
        open_ended = np.zeros_like(event)
        if entry is not None and roles.exit:
            exit_ = columns[roles.exit].numbers()
            lacking = np.isnan(exit_) & ~event
            if survivors_lack_exit is None:
                survivors_lack_exit = bool(lacking.sum() > (~event).sum() / 2)
            if roles.end_of_study and survivors_lack_exit:
                open_ended = lacking
                exit_ = np.where(lacking, day_number(roles.end_of_study), exit_)
            stop = np.round(exit_ - entry, 10)
        else:
            assert roles.time
            stop = columns[roles.time].numbers()
        from_state = pl.repeat(INITIAL_STATE, len(stop), eager=True)
        return cls(patients, np.zeros(len(stop)), stop, from_state, status, event, entry, exit_, open_ended)

    def moves(self, from_state: str, to_state: str) -> Bools:
        """The spells that end in this transition."""
        return ((self.from_state == from_state) & (self.to_state == to_state)).to_numpy()
