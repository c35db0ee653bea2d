"""Whether a formula also tells when its column has no value, and how the column then says so."""

from typing import NamedTuple

import numpy as np

from cohortsynth.data.column import count_levels
from cohortsynth.data.rules.expression import call
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.table import Table


class Absence(NamedTuple):
    exceptions: int  # patients who have a value where the formula is unknown, or the reverse, or another kind of gap
    mark: str | None  # what the column holds where the formula is unknown


def find_absence(table: Table, rule: Rule) -> Absence:
    assert rule.target
    column = table.columns[rule.target]
    unknown = Cells(table.columns).truth(call("missing", rule.expr))
    cells = column.levels()
    marks = count_levels(column.marks) if column.marks is not None and rule.lattice else {}
    mark = next((mark for mark, count in marks.items() if count > cells.null_count()), None)
    if mark is None:
        return Absence(int(np.count_nonzero(cells.is_null().to_numpy() != unknown)), None)
    fits = np.where(unknown, cells.eq_missing(mark).to_numpy(), column.values.is_not_null().to_numpy())
    return Absence(int(np.count_nonzero(~fits)), mark)
