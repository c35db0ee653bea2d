"""Categories that rules tie to the status, such as a cause of death. The core sees them as kinds of that status."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl
from pydantic import model_validator

from cohortsynth.core.arrays import Bools, Vector
from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.table import Table
from cohortsynth.stats.families import draw_outcomes

Levels = tuple[str | None, ...]
_MOST_KINDS = 6  # of one status, each with a hazard of its own
_FEWEST = 20


class Kind(Record):
    """A status as the core knows it, and the combinations of levels that it stands for."""

    label: str
    status: str
    combinations: tuple[Levels, ...]
    shares: Vector


class Merged(Record):
    """The last kind of each status also takes the patients of rare combinations."""

    status: str
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(all(len(kind.combinations) == len(kind.shares) > 0 for kind in self.kinds), "kinds and shares")
        expect(all(len(c) == len(self.names) for kind in self.kinds for c in kind.combinations), "kinds and columns")
        return self

    def reduce(self, table: Table) -> Column:
        status = table.columns[self.status].levels()
        cells = [table.columns[name].levels() for name in self.names]
        labels = status
        for kind in self.kinds:
            here = (status == kind.status).fill_null(False)
            if kind.label != kind.status:
                for levels, level in zip(cells, kind.combinations[0], strict=True):
                    here &= levels.eq_missing(level) if level is not None else levels.is_null()
                labels = labels.set(here, kind.label)
        return Column(labels)

    def restore(
        self, labels: pl.Series, formats: Mapping[str, ColumnFormat], rng: np.random.Generator
    ) -> dict[str, Column]:
        rows = [(kind.status, *combination) for kind in self.kinds for combination in kind.combinations]
        picks = np.full(len(labels), len(rows))
        first = 0
        uniform = rng.random(len(labels))
        for kind in self.kinds:
            here = (labels == kind.label).to_numpy()
            picks[here] = first + draw_outcomes(np.log(kind.shares)[:, None], uniform[here])
            first += len(kind.shares)
        status, *others = (
            pl.Series([*column_levels, None], dtype=pl.String).gather(picks)
            for column_levels in zip(*rows, strict=True)
        )
        found = {self.status: status.fill_null(labels), **dict(zip(self.names, others, strict=True))}
        return {name: Column.of_levels(levels, formats[name]) for name, levels in found.items()}


def _without_rare(table: Table, name: str) -> pl.Series:
    """Rare levels are missing, as they are in any other column."""
    levels = table.columns[name].levels()
    return levels.set(~levels.is_in(table.control.levels_generated(levels)).fill_null(False), None)


def fit_merged(table: Table, names: Sequence[str], obeying: Bools) -> Merged | None:
    """From the patients who break none of the rules in question. None if too few of them share their levels."""
    event = table.roles.event
    least = table.thresholds.min_count
    assert event
    columns = [table.columns[event].levels(), *(_without_rare(table, name) for name in names)]
    cells = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    counts = Counter(
        {row[:-1]: row[-1] for row in cells.filter(obeying).group_by(pl.all(), maintain_order=True).len().rows()}
    )
    kinds = []
    taken = {row[0] for row in counts}
    for status in dict.fromkeys(row[0] for row, _ in counts.most_common()):
        common = [(row[1:], count) for row, count in counts.most_common() if row[0] == status and count >= least]
        apart = sum(count >= max(_FEWEST, least) for _, count in common[:-1][: _MOST_KINDS - 1])
        for levels, _ in common[:apart]:
            label = " / ".join([status, *(level or "missing" for level in levels)])
            while label in taken:
                label += "'"
            taken.add(label)
            kinds.append(Kind(label=label, status=status, combinations=(levels,), shares=np.ones(1)))
        if common:
            combinations, patients = zip(*common[apart:], strict=True)
            shares = np.array(patients) / sum(patients)
            kinds.append(Kind(label=status, status=status, combinations=combinations, shares=shares))
    covered = sum(count for count in counts.values() if count >= least)
    return Merged(status=event, names=tuple(names), kinds=tuple(kinds)) if covered >= 0.9 * obeying.sum() > 0 else None
