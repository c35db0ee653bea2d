"""A fitted generator: a core that draws patients, and all that is the same for every core."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.loss_result import Budget
from cohortsynth.core.record import Record, expect
from cohortsynth.core.spec import AssessSpec, Spec
from cohortsynth.core.streams import stream
from cohortsynth.generate.sequential import Sequential, fit_sequential
from cohortsynth.generate.vae.model import Vae, fit_vae
from cohortsynth.tables.follow_up import role_columns
from cohortsynth.tables.identifiers import FreshIds
from cohortsynth.tables.layout import Layout
from cohortsynth.tables.table import Column, Table, nulls, tally

_PARAMETERS, _ROWS = 0, 1


class Generator(Record):
    """This is what the model file holds."""

    spec: Spec
    layout: Layout
    rows: Annotated[int, Field(ge=1)]
    core: Annotated[Sequential | Vae, Field(discriminator="method")]
    ids: dict[str, FreshIds]
    notes: tuple[str, ...]
    budget: Budget | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        named = {*self.ids, *role_columns(self.spec.follow_up).values()}
        expect(named <= self.layout.styles.keys() == self.spec.columns.keys(), "the columns")
        return self

    def reduced(self, table: Table) -> Table:
        """The patients as the core models them, row for row."""
        return table

    def unauditable(self) -> str | None:
        """Why the core's likelihood is not that of the data as sampled, if it is not."""
        if not isinstance(self.core, Sequential):
            return "the VAE has no likelihood that can be evaluated"
        if self.core.follow_up and not self.core.follow_up.closing and self.core.follow_up.clock.end is not None:
            return "no patient is censored, so times are redrawn until they fit the study, which the likelihood omits"
        return None

    def summary(self) -> list[str]:
        return self.core.summary(self.spec)

    def sampler(self, seed: int, copy: int, given: str | None = None) -> "Sampler":
        """Each copy of a seed is an independent data set, at its own parameters if the model draws them."""
        return Sampler(self._replace(core=self.core.drawn(stream(seed, _PARAMETERS, copy))), seed, copy)


class Drawn(NamedTuple):
    columns: dict[str, Column]  # all but the identifiers
    counts: Counter[str]  # of what the notes report; they add up over blocks


@dataclass(frozen=True)
class Sampler:
    """One data set, block by block."""

    generator: Generator
    seed: int
    copy: int

    def block(self, number: int, size: int) -> Drawn:
        made = self.generator
        columns = made.core.draw(
            size,
            lambda step: stream(self.seed, _ROWS, self.copy, step, number),
            made.layout.styles,
            made.spec.follow_up,
        )
        return Drawn(columns, Counter())

    def notes(self, counts: Counter[str], rows: int) -> list[str]:
        return []


def _publishable(table: Table, generated: dict[str, set[str]], ids: dict[str, FreshIds]) -> tuple[Spec, Layout]:
    """The spec and the layout, without the seed and without a trace of any level that is not generated."""
    styles = {}
    for name, style in table.layout.styles.items():
        levels = table.columns[name].levels() if style.value_labels or style.categories else nulls(0)
        seen, common = tally(levels), generated.get(name, set())
        if table.type_of(name) in ("number", "date"):
            common = common | {code for code, count in seen.items() if count >= table.spec.model.min_count}
        styles[name] = style.showing_only(common, seen)
        if name in ids:
            styles[name] = ids[name].styled(styles[name])
    roles = table.spec.follow_up
    events = tuple(value for value in roles.event_values if value in generated[roles.event or ""])
    spec = table.spec._replace(seed=None, assess=AssessSpec(), follow_up=roles._replace(event_values=events))
    return spec, table.layout._replace(styles=styles)


def fit_generator(table: Table, executor: Executor, progress: Progress) -> Generator:
    core, notes = (fit_vae if table.spec.model.method == "vae" else fit_sequential)(table, executor, progress)
    ids = {name: FreshIds.avoiding(c) for name, c in table.columns.items() if table.type_of(name) == "id"}
    spec, layout = _publishable(table, core.levels(table.spec.follow_up), ids)
    return Generator(spec=spec, layout=layout, rows=len(table), core=core, ids=ids, notes=tuple(dict.fromkeys(notes)))
