"""Which columns are audited."""

from collections.abc import Sequence

from cohortsynth.core.errors import InputError, require_column
from cohortsynth.generate.alternatives import alternatives
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.loss.changes import touched
from cohortsynth.generate.loss.fits import columns_of, core_of, observe
from cohortsynth.tables.table import Table

# Where no secret is named: patients x alternatives x the regressions that each touches, a large one counting more.
_MOST_WORK = 20_000_000
_SETTING_UP, _MOST_PATTERNS = 8, 20_000  # as much work as so many alternatives, on so many patients at most
_TRIAL_ROWS = 64


def named_secrets(table: Table, names: Sequence[str]) -> list[str]:
    """The time and the exit go with the status."""
    roles = table.spec.follow_up
    for name in names:
        require_column(name, table.columns, "--secret")
        if name not in table.modelled():
            raise InputError(f"--secret names {name!r}, which is never modelled or released. Name another column.")
    return list(dict.fromkeys(roles.event if roles.event and n in (roles.time, roles.exit) else n for n in names))


def categories_within_reach(generator: Generator, table: Table) -> tuple[list[str], list[str]]:
    """The categories that the cap on work allows, stage first and the status last; and the others."""
    roles, stage = table.spec.follow_up, table.spec.model.stage or "stage"
    names = [name for name in table.modelled() if table.type_of(name) == "category"]
    names.sort(key=lambda name: (name == roles.event) - (name.casefold() == stage.casefold()))
    few = table.slice(slice(0, _TRIAL_ROWS))
    own, columns = observe(generator, few), columns_of(generator)
    weights = [1 + (regression.predictor.size / 100) ** 2 for regression in core_of(generator).regressions()]
    left = _MOST_WORK - _SETTING_UP * min(generator.rows, _MOST_PATTERNS) * sum(weights)
    within, beyond = [], []
    for name in names:
        work = 0.0
        for _, _, other in alternatives(generator, name, few, own):
            work += generator.rows * max(sum(weights[at] for at, _, _ in touched(own, other, columns)), 1)
            if work > left:
                beyond.append(name)
                break
        else:
            within.append(name)
            left -= work
    return within, beyond
