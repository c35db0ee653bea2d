"""The condition of `sample --given`."""

from collections.abc import Collection, Mapping

import numpy as np

from cohortsynth.core.errors import InputError
from cohortsynth.core.spec import Spec
from cohortsynth.core.wording import format_names, option
from cohortsynth.data.column import Column, nulls
from cohortsynth.data.domain import Domain
from cohortsynth.data.layout import Layout
from cohortsynth.data.rules.bind import Binder
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.resolve import correcting, parse_rule
from cohortsynth.data.table import Table


def bind_condition(text: str, spec: Spec, layout: Layout, levels: Mapping[str, Collection[str]]) -> Expr:
    """`levels` are those that can be generated, of each column whose levels are known."""
    if not isinstance(text, str):
        raise InputError("bad_option", """The condition must be text, such as "stage = 'Distant' AND age > 70".""")
    empty = Table(dict.fromkeys(layout.formats, Column(nulls(0))), layout, spec, Domain.declared(spec), np.arange(0))
    binder = Binder(empty, {name: sorted(level) for name, level in levels.items()})
    with correcting(option("given"), text):
        condition = binder.condition(parse_rule(text, layout.formats))
        for name, level in binder.absent:
            if name in levels:
                choices = format_names(
                    layout.formats[name].value_labels.get(level_name, level_name) for level_name in sorted(levels[name])
                )
                raise InputError("bad_rule", f"the model has no level {level!r} of {name!r}. Choose from {choices}.")
    return condition
