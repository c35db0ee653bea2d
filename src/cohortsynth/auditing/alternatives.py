"""What else each patient's secret could have been, as the core would have seen them.

A secret changes together with what the rules tie to it. The core sees gaps and ages, so a date takes those along
by itself; levels that would become impossible are changed to the nearest that are not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cohortsynth.auditing.other_outcomes import bin_label, list_other_outcomes, with_codes
from cohortsynth.auditing.repairs import Repairs
from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.wording import only_if
from cohortsynth.data.table import Table
from cohortsynth.generate.constraints.bounded import Bounded
from cohortsynth.generate.constraints.derived import Derived, Solved
from cohortsynth.generate.constraints.reduction import Reduction
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.synthesizer import Observed


class Alternative(NamedTuple):
    """One other value, tried on every patient at once.

    Several may share a label: they are then ways to the same value of the secret, and differ in what moves with it.
    """

    label: str
    possible: Bools  # false where it is the patient's own value, or one that they could not have had
    observed: Observed
    log_odds: Floats | None = None  # against the true value, where the likelihood of the row does not give them


def _other_codes(
    generator: Generator, name: str, table: Table, observed: Observed, alone: bool
) -> Iterator[Alternative]:
    core = generator.likelihood
    reduction = generator.reduction
    names = [step.name for step in core.steps]
    discretisers = [step.discretiser for step in core.steps]
    derived = {names.index(s.name) for s in reduction.steps if isinstance(s, Derived) and s.name in names}
    index = names.index(name)
    repairs = Repairs(generator.masks, index, derived, observed.codes, alone)

    def response(codes: Ints) -> Observed:
        columns = core.covariate_responses(codes)
        return Observed(codes, columns + observed.responses[len(columns) :])

    for code in range(discretisers[index].size):
        label = bin_label(discretisers[index], code)
        other = observed.codes[index] != code
        if repairs.masks:
            yield from (Alternative(label, other & found, response(codes)) for found, codes in repairs.ways(code))
        else:
            yield Alternative(label, other, with_codes(core, table, observed, {index: np.full(len(table), code)}))


def _with_sources(reduction: Reduction, secret: str) -> list[str]:
    """A column that the core lacks changes through those that it has."""
    steps = {step.name: step for step in reduction.steps}
    found: list[str] = []
    waiting = [secret]
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        found.append(name)
        if isinstance(step := steps.get(name), Solved):
            waiting.append(step.rule.target or "")
        elif isinstance(step, Derived) and step.in_core != "itself":
            waiting += reversed(step.rule.expr.columns())
    return found


def list_alternatives(
    generator: Generator, secret: str, table: Table, observed: Observed, alone: bool = False
) -> Iterator[Alternative]:
    """`table` is a block of real patients, and `observed` is what the core sees of them once reduced.

    Every block gives the same labels in the same order. The secret is any modelled column. If it is to change
    `alone`, the other columns are known and stay as they are, but for those that a formula derives.
    """
    core = generator.likelihood
    roles = table.roles
    reduction = generator.reduction
    outcome = (roles.event, roles.time, roles.exit, *(reduction.merged.names if reduction.merged else ()))
    steps = {step.name: step for step in reduction.steps}
    modelled = {step.name for step in core.steps}
    tried = set()
    for name in [secret] if alone else _with_sources(reduction, secret):
        step = steps.get(name)
        key = roles.event if name in outcome else name
        if key in tried:
            continue
        tried.add(key)
        if name in outcome:
            yield from (Alternative(*other) for other in list_other_outcomes(core, generator.reduced(table), observed))
        if name in modelled:
            prefix = only_if(name != secret, f"{name}: ") + only_if(
                isinstance(step, Bounded) and bool(step.origin), "gap of "
            )
            for other in _other_codes(generator, name, table, observed, alone):
                yield other._replace(label=prefix + other.label)
