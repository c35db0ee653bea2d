"""What else each patient's secret could have been, as the core would have seen them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cohortsynth.core.record import Bools
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.other_outcomes import bin_label, other_outcomes, with_codes
from cohortsynth.generate.sequential import Observed, Sequential
from cohortsynth.tables.table import Table


class Alternative(NamedTuple):
    """One other value, tried on every patient at once.

    Several may share a label: they are then ways to the same value of the secret, and differ in what moves with it.
    """

    label: str
    possible: Bools  # false where it is the patient's own value, or one that they could not have had
    observed: Observed


def alternatives(generator: Generator, secret: str, table: Table, observed: Observed) -> Iterator[Alternative]:
    """`table` is a block of real patients, and `observed` is what the core sees of them once reduced.

    Every block gives the same labels in the same order. The secret is any modelled column.
    """
    core, roles = generator.core, table.spec.follow_up
    assert isinstance(core, Sequential)
    if secret in (roles.event, roles.time, roles.exit):
        yield from (Alternative(*other) for other in other_outcomes(core, generator.reduced(table), observed))
        return
    at = [step.name for step in core.steps].index(secret)
    for code in range(core.steps[at].scale.size):
        changed = with_codes(core, table, observed, {at: np.full(len(table), code)})
        yield Alternative(bin_label(core.steps[at].scale, code), observed.codes[at] != code, changed)
