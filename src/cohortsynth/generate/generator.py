"""A fitted generator: a core that draws patients, and all that is the same for every core."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from cohortsynth.audit.result import Budget
from cohortsynth.core.arrays import Bools
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress
from cohortsynth.core.keys import mix_with_key
from cohortsynth.core.notes import Note, StoredNote
from cohortsynth.core.record import Record, expect
from cohortsynth.core.spec import AssessSpec, Spec
from cohortsynth.core.streams import Purpose, Streams, stream
from cohortsynth.core.wording import format_names, option
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.domain import Domain
from cohortsynth.data.identifiers import FreshIds
from cohortsynth.data.layout import Layout
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.resolve import rules_to_spec
from cohortsynth.data.table import Table
from cohortsynth.generate.clearance import Clearance
from cohortsynth.generate.constraints.balance import Balance, fit_balance
from cohortsynth.generate.constraints.derived import Derived, Solved
from cohortsynth.generate.constraints.given import bind_condition
from cohortsynth.generate.constraints.masks import Mask, build_masks
from cohortsynth.generate.constraints.planning import plan_reduction
from cohortsynth.generate.constraints.redraw import (
    Drawn,
    draw_obeying,
    find_breaches,
    obeys_all,
    redraw_notes,
    unmeetable_rule_error,
)
from cohortsynth.generate.constraints.reduction import Reduction
from cohortsynth.generate.sequential import Sequential, calibrate_core, fit_sequential
from cohortsynth.vae.model import Vae, fit_vae

_RESTORING = 2**20  # a stream that no core uses
_TRIAL, _POOL = 4096, 16_384
_NEGLIGIBLE, _BALANCED_FROM = 0.005, 0.02  # of the patients; below the second, the pool's noise outweighs the drift


class Generator(Record):
    """This is what the model file holds. A large share of patients `redrawn` calls for a `balance`.
    `replaced` are columns that the core draws, and that their formula then often overrules. `key` is mixed
    into every seed, and `source` is the SHA-256 of the file that it was fitted to."""

    spec: Spec
    layout: Layout
    rows: Annotated[int, Field(ge=1)]
    core: Annotated[Sequential | Vae, Field(discriminator="method")]
    ids: dict[str, FreshIds]
    notes: tuple[StoredNote, ...]
    budget: Budget | None = None
    reduction: Reduction = Field(default_factory=Reduction)
    balance: Balance | None = None
    redrawn: float = 0.0
    replaced: tuple[str, ...] = ()
    key: str = Field(default="", repr=False)
    source: str | None = Field(default=None, repr=False)
    clearance: Clearance | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        named = {*self.ids, *self.domain.roles.follow_up.values()}
        expect(named <= self.layout.formats.keys() == self.spec.columns.keys(), "the columns")
        return self

    @property
    def domain(self) -> Domain:
        """What was inferred when it was fitted is written into its spec."""
        return Domain.declared(self.spec)

    def reduced(self, table: Table) -> Table:
        """The patients as the core models them, row for row."""
        return self.reduction.reduced(table)

    @cached_property
    def masks(self) -> list[Mask]:
        """What the rules bar among the codes of the regressions."""
        assert isinstance(self.core, Sequential)
        names, discretisers = [step.name for step in self.core.steps], [step.discretiser for step in self.core.steps]
        return build_masks(self.reduction.forbidden(), names, discretisers, self.reduction.formats(self.layout.formats))

    def timed_by(self, sample: Table) -> "Generator":
        """Ready to observe blocks of the patients whom `sample` stands for."""
        if not isinstance(self.core, Sequential) or not self.core.follow_up:
            return self
        return self._replace(
            core=self.core._replace(follow_up=self.core.follow_up.timed_by(self.reduced(sample).history))
        )

    def draw_core(self, size: int, streams: Streams) -> dict[str, Column]:
        formats, roles = self.reduction.formats(self.layout.formats), self.reduction.domain(self.domain).roles
        return self.core.draw(size, streams, formats, roles)

    def unauditable(self) -> str | None:
        """Why the core's likelihood is not that of the data as sampled, if it is not."""
        if not isinstance(self.core, Sequential):
            return "the VAE has no likelihood that can be evaluated"
        if self.core.follow_up and not self.core.follow_up.closing and self.core.follow_up.time_scale.end is not None:
            return "no patient is censored, so times are redrawn until they fit the study, which the likelihood omits"
        if self.redrawn > _NEGLIGIBLE:
            return f"about {self.redrawn:.1%} of the patients break a rule and are redrawn, which the likelihood omits"
        if self.replaced:
            return f"{format_names(self.replaced)} is modelled and then replaced by its formula, which the likelihood omits"
        return None

    def summary(self) -> list[str]:
        lines, rules = self.core.summary(self.spec, self.reduction.domain(self.domain).roles), len(self.reduction.rules)
        how = f"by a redraw of about {self.redrawn:.1%} of the patients" if self.redrawn else "by construction"
        return lines + [f"rules: {rules}, obeyed {how}"] * bool(rules)

    def sampler(self, seed: int, copy: int, given: str | None = None) -> "Sampler":
        """Each copy of a seed is an independent data set, at its own parameters if the model draws them."""
        condition = None
        if given is not None and self.budget:
            raise InputError(
                "bad_option",
                f"{option('given')} cannot be used with a model fitted under {option('max_loss')}: a sample of one subgroup says more "
                "about its patients than the budget allows. Sample everyone and then select, or fit without a budget.",
            )
        if given is not None:
            levels = self.reduction.levels(self.core.levels(self.reduction.domain(self.domain).roles))
            computed = {rule.target for rule in self.reduction.rules if rule.lattice}
            known = {name: own for name, own in levels.items() if name not in computed}
            condition = bind_condition(given, self.spec, self.layout, known)
        seed = mix_with_key(seed, self.key)
        return Sampler(
            self._replace(core=self.core.drawn(stream(seed, Purpose.PARAMETERS, copy))), seed, copy, condition
        )


@dataclass(frozen=True)
class Sampler:
    """One data set, block by block."""

    generator: Generator
    seed: int
    copy: int
    given: Expr | None = None

    def _batch(self, number: int, attempt: int, size: int) -> tuple[dict[str, Column], np.random.Generator]:
        def streams(step: int) -> np.random.Generator:
            return stream(self.seed, Purpose.ROWS, self.copy, step, number, *[attempt] * bool(attempt))

        made, rng = self.generator, streams(_RESTORING)
        return made.reduction.restored(made.draw_core(size, streams), made.layout.formats, rng), rng

    def block(self, number: int, size: int) -> Drawn:
        made = self.generator
        return draw_obeying(partial(self._batch, number), size, made.reduction.rules, made.balance, self.given)

    def notes(self, counts: Counter[str], rows: int) -> list[Note]:
        return redraw_notes(counts, self.generator.reduction.rules, self.given is not None)


def _withhold_rare_levels(
    table: Table, generated: dict[str, set[str]], ids: dict[str, FreshIds]
) -> tuple[Spec, Layout]:
    """The spec and the layout, without the seed and without a trace of any level that is not generated."""
    formats = {}
    for name, column_format in table.layout.formats.items():
        levels = table.columns[name].levels() if column_format.value_labels or column_format.categories else nulls(0)
        seen, common = table.control.count_levels(levels) if len(levels) else {}, generated.get(name, set())
        if table.type_of(name) in ("number", "date") or name in table.domain.rules.derive:
            common = common | {code for code, count in seen.items() if count >= table.thresholds.min_count}
        formats[name] = column_format.showing_only(common, seen)
        if name in ids:
            formats[name] = ids[name].adapt_format(formats[name])
    roles = table.roles
    events = tuple(value for value in roles.event_values if value in generated[roles.event or ""])
    spec = table.with_roles(event_values=events).domain.written_into(table.spec)
    spec = spec._replace(seed=None, key=None, assess=AssessSpec())
    return spec, table.layout._replace(formats=formats)


def _try_out_rules(generator: Generator, table: Table) -> Generator:
    """With what a generated pool shows of the rules: what the core gets wrong, and the balance that makes up for it."""
    reduction, roles, formats = generator.reduction, table.roles, generator.layout.formats

    def pool(size: int) -> tuple[dict[str, Column], dict[str, Column], Bools]:
        drawn = generator.draw_core(size, partial(stream, 0))
        columns = reduction.restored(drawn, formats, stream(1))
        return drawn, columns, find_breaches(reduction.rules, columns)

    drawn, columns, broken = pool(_TRIAL)
    solved = {step.rule.target for step in reduction.steps if isinstance(step, Solved)}
    kept = [s for s in reduction.steps if isinstance(s, Derived) and s.in_core == "itself" and s.name not in solved]
    replaced = {s.name: float(find_breaches([s.rule], columns | {s.name: drawn[s.name]}).mean()) for s in kept}
    generator = generator._replace(replaced=tuple(name for name, share in replaced.items() if share > _NEGLIGIBLE))
    if (redrawn := float(broken.any(axis=0).mean())) <= _BALANCED_FROM:
        return generator._replace(redrawn=redrawn)
    _, columns, broken = pool(_POOL)
    obeys, worst = obeys_all(broken), np.argsort(-broken.sum(axis=1), kind="stable")
    if obeys.mean() < 0.01:
        raise unmeetable_rule_error(reduction.rules[worst[0]])
    names = [name for at in worst if broken[at].mean() > _NEGLIGIBLE / 5 for name in reduction.rules[at].columns()]
    names += [name for name in (roles.time, roles.exit, roles.entry) if name and roles.event in names]
    real = table.filter(obeys_all(find_breaches([rule for rule in reduction.rules if not rule.target], table.columns)))
    names = names or reduction.rules[worst[0]].columns()
    balance = fit_balance(
        real, {name: own.filter(obeys) for name, own in columns.items()}, [*dict.fromkeys(names)], redrawn
    )
    return generator._replace(balance=balance, redrawn=float(1 - obeys.mean()))


def fit_generator(table: Table, executor: Executor, progress: Progress) -> Generator:
    """Not yet `finished`."""
    reduction = plan_reduction(table)
    reduced = reduction.reduced(table)
    core: Sequential | Vae
    if table.spec.model.method == "vae":
        core, notes = fit_vae(reduced, executor, progress)
    else:
        core, notes = fit_sequential(reduced, executor, progress, reduction.forbidden())
    ids = {name: FreshIds.avoiding(c) for name, c in table.columns.items() if table.type_of(name) == "id"}
    table = table.with_domain(rules=rules_to_spec(reduction.rules))
    spec, layout = _withhold_rare_levels(table, reduction.levels(core.levels(reduced.roles)), ids)
    return Generator(
        spec=spec,
        layout=layout,
        rows=len(table),
        core=core,
        ids=ids,
        notes=tuple(dict.fromkeys(notes)),
        reduction=reduction,
    )


def finish_generator(generator: Generator, table: Table) -> Generator:
    """Once its coefficients are final: with its intercepts calibrated and its rules tried out."""
    if isinstance(generator.core, Sequential) and len(table) >= generator.rows:
        generator = generator._replace(core=calibrate_core(generator.core, generator.reduced(table)))
    return _try_out_rules(generator, table) if generator.reduction.rules else generator
