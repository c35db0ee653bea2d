"""The condition of `sample --given`."""

from collections.abc import Collection, Mapping

import numpy as np

from cohortsynth.core.errors import InputError, listed
from cohortsynth.core.spec import Spec
from cohortsynth.tables.layout import Layout
from cohortsynth.tables.rules.bind import Binder
from cohortsynth.tables.rules.expression import Expr
from cohortsynth.tables.rules.settle import correcting, tree_of
from cohortsynth.tables.table import Column, Table, nulls


def condition_of(text: str, spec: Spec, layout: Layout, levels: Mapping[str, Collection[str]]) -> Expr:
    """`levels` are those that can be generated, of each column whose levels are known."""
    if not isinstance(text, str):
        raise InputError("""The condition must be text, such as "stage = 'Distant' AND age > 70".""")
    empty = Table(dict.fromkeys(layout.styles, Column(nulls(0))), layout, spec, np.arange(0))
    binder = Binder(empty, {name: sorted(own) for name, own in levels.items()})
    with correcting("--given", text):
        condition = binder.condition(tree_of(text, layout.styles))
        for name, level in binder.absent:
            if name in levels:
                choices = listed(layout.styles[name].value_labels.get(own, own) for own in sorted(levels[name]))
                raise InputError(f"the model has no level {level!r} of {name!r}. Choose from {choices}.")
    return condition
