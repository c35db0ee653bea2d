"""Which columns are audited."""

from collections.abc import Sequence

from cohortsynth.auditing.targets import regression_work, work_per_patient
from cohortsynth.core.errors import InputError, require_column
from cohortsynth.core.wording import option
from cohortsynth.data.table import Table
from cohortsynth.generate.generator import Generator

# Where no secret is named: patients x alternatives x the regressions that each touches, a large one counting more.
_MOST_WORK = 20_000_000
_SETTING_UP = 8
_MOST_PATTERNS = 20_000  # as much work as so many alternatives, on so many patients at most


def check_secrets(table: Table, names: Sequence[str]) -> list[str]:
    """The time and the exit go with the status."""
    roles = table.roles
    for name in names:
        require_column(name, table.columns, option("secret"))
        if name not in table.modelled():
            raise InputError(
                "bad_option",
                f"{option('secret')} names {name!r}, which is never modelled or released. Name another column.",
            )
    return list(dict.fromkeys(roles.event if roles.event and n in (roles.time, roles.exit) else n for n in names))


def categories(table: Table) -> list[str]:
    """Stage first and the status last."""
    roles = table.roles
    names = [name for name in table.modelled() if table.type_of(name) == "category"]
    return sorted(names, key=lambda name: (name == roles.event) - (name == roles.stage))


def gain_secrets(table: Table) -> list[str]:
    """Every category and the status, and any number that the spec names."""
    return list(dict.fromkeys([*categories(table), *check_secrets(table, table.spec.audit.secrets)]))


def choose_affordable_secrets(generator: Generator, table: Table) -> tuple[list[str], list[str]]:
    """The categories whose loss the cap on work allows for every patient, and the others."""
    left = _MOST_WORK - _SETTING_UP * min(generator.rows, _MOST_PATTERNS) * sum(regression_work(generator))
    within = []
    beyond = []
    for name in categories(table):
        affordable = int(max(left, 0) / generator.rows) + 1  # alternatives, since each costs at least 1
        work = generator.rows * work_per_patient(generator, table, name, affordable)
        if work > max(left, 0):
            beyond.append(name)
        else:
            within.append(name)
            left -= work
    return within, beyond
