"""Clinical trends in the real and the synthetic table, as aggregates that hide every small cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.spec import TimeUnit
from cohortsynth.core.wording import only_if
from cohortsynth.data.codebook import unit_of
from cohortsynth.data.study_end import DAYS_IN
from cohortsynth.data.table import Table
from cohortsynth.panel.columns import CardColumns
from cohortsynth.panel.groups import Grouping, make_grouping
from cohortsynth.panel.wording import level_text, title_of
from cohortsynth.stats.survival import kaplan_meier

_MOST_TREATMENTS = 4
_ALL = "All patients"


class Cell(NamedTuple):
    """Whole percentages. None is hidden."""

    real: int | None
    synthetic: int | None


@dataclass(frozen=True)
class Trend:
    title: str
    reading: str
    across: str
    down: str
    columns: tuple[str, ...]
    rows: list[tuple[str, list[Cell]]]


def percentages(counts: Ints, least: int) -> list[int | None]:
    """Small cells are hidden, and with them the next smallest, until what is left to subtract is large enough."""
    hidden = (counts > 0) & (counts < least) if counts.sum() >= least else np.ones(len(counts), dtype=bool)
    for index in np.argsort(counts, kind="stable"):
        if counts[index] and 0 < counts[hidden].sum() < least:
            hidden[index] = True
    return [None if hide else round(100 * count / counts.sum()) for count, hide in zip(counts, hidden, strict=True)]


def surviving(time: Floats, event: Bools, horizon: float, least: int) -> int | None:
    """Hidden unless enough patients are still followed, and the events are none or enough."""
    if (time >= horizon).sum() < least or 0 < (event & (time <= horizon)).sum() < least:
        return None
    return round(100 * float(kaplan_meier(time, event, np.array([horizon]))[0]))


def _trend(title: str, reading: str, across: Grouping, down: Grouping, cells: list[list[Cell]]) -> Iterator[Trend]:
    """Without the rows and columns that show nothing; none at all if no cell has both figures."""
    columns = [index for index in range(len(across.labels)) if any(row[index] != (None, None) for row in cells)]
    rows = [(label, [row[index] for index in columns]) for label, row in zip(down.labels, cells, strict=True)]
    rows = [(label, row) for label, row in rows if any(cell != (None, None) for cell in row)]
    if any(None not in cell for _, row in rows for cell in row):
        yield Trend(title, reading, across.title, down.title, tuple(across.labels[index] for index in columns), rows)


def _by(what: str, *groupings: Grouping) -> str:
    titles = " and ".join(grouping.title for grouping in groupings if grouping.title)
    return f"{what} by {titles}" if titles else what


def _shares(across: Grouping, down: Grouping, least: int) -> Iterator[Trend]:
    cells = []
    for row in range(len(down.labels)):
        both = across.real[down.real == row], across.synthetic[down.synthetic == row]
        shown = (percentages(np.bincount(codes, minlength=len(across.labels)), least) for codes in both)
        cells.append(list(map(Cell, *shown)))
    yield from _trend(_by(across.title, down), "Each row shows how its patients divide.", across, down, cells)


def _horizons(real: Table, time: Floats) -> dict[str, float]:
    """One and five years where the unit is known and a twentieth get that far; otherwise about the median."""
    roles = real.roles
    unit: TimeUnit | None = (
        roles.time_unit if not roles.exit else "days" if real.type_of(roles.exit) == "date" else None
    )
    year = 365.25 / DAYS_IN[unit][0] if unit else np.inf
    years = {name: n * year for name, n in (("1 year", 1), ("5 years", 5)) if (time >= n * year).mean() >= 0.05}
    middle = float(f"{np.median(time):.1g}")
    time_column = roles.time or roles.exit or ""
    stated = unit or unit_of(real, time_column)
    return years or {f"{middle:g} {stated}" if stated else f"{title_of(real, time_column)} {middle:g}": middle}


def _survival(real: Table, synthetic: Table, across: Grouping, down: Grouping, least: int) -> Iterator[Trend]:
    both = real.history, synthetic.history
    usable = [(history.stop >= 0) & history.to_state.is_not_null().to_numpy() for history in both]
    codes = (down.real, across.real), (down.synthetic, across.synthetic)

    def cell(row: int, column: int, horizon: float) -> Cell:
        members = [ok & (rows == row) & (columns == column) for ok, (rows, columns) in zip(usable, codes, strict=True)]
        return Cell(*(surviving(f.stop[x], f.event[x], horizon, least) for f, x in zip(both, members, strict=True)))

    roles = real.roles
    assert roles.event
    events = [level_text(real, roles.event, x) for x in real.levels_shown(roles.event) if x in roles.event_values]
    which = only_if(events, f" ({title_of(real, roles.event)}: {' or '.join(events)})")
    for name, horizon in _horizons(real, both[0].stop).items():
        cells = [[cell(r, c, horizon) for c in range(len(across.labels))] for r in range(len(down.labels))]
        reading = f"The Kaplan-Meier estimate of the share who have not had the event{which}."
        yield from _trend(_by(f"Survival at {name}", down, across), reading, across, down, cells)


def find_trends(real: Table, synthetic: Table, parts: CardColumns) -> Iterator[Trend]:
    """Stage by age, each treatment by stage, and survival by stage and period, as far as the table has them."""
    least = real.thresholds.min_shown
    grouped = partial(make_grouping, real, synthetic)
    everyone = Grouping("", (_ALL,), np.zeros(len(real), np.int64), np.zeros(len(synthetic), np.int64))
    age = grouped(parts.age, is_age=True) if parts.age else everyone
    stage = grouped(parts.stage) if parts.stage else age
    if parts.stage:
        yield from _shares(stage, age, least)
    for name in [name for name in parts.treatment if real.type_of(name) != "date"][:_MOST_TREATMENTS]:
        yield from _shares(grouped(name), stage, least)
    if real.roles.event:
        yield from _survival(real, synthetic, grouped(parts.period) if parts.period else everyone, stage, least)
