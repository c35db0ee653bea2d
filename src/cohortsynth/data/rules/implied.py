"""The rules that make the parts of a shape one cell."""

from collections.abc import Iterator

from cohortsynth.data.rules.bind import level_of
from cohortsynth.data.rules.expression import Expr, call, joined, levels
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.shapes.pattern import Pattern
from cohortsynth.data.shapes.sets import CellList, Slots
from cohortsynth.data.table import Table

_MOST_FLAGS_MASKED = 11


def _is(table: Table, name: str, level: str, op: str = "=") -> Expr:
    return call(op, levels(name), level_of(table, name, level))


def _is_empty(name: str) -> Expr:
    return call("missing", levels(name))


def _of_pattern(table: Table, shape: Pattern) -> Iterator[Expr]:
    """A number is there just when the cell has its form."""
    if not shape.shape_part:
        if len(shape.parts) > 1 and table.columns[shape.parts[0]].values.has_nulls():
            yield call("partly_missing", *map(levels, shape.parts))
        return
    for form in shape.forms:
        has_form = _is(table, shape.shape_part, form.text)
        lacks_form = call("or", _is(table, shape.shape_part, form.text, "<>"), _is_empty(shape.shape_part))
        for part in form.parts:
            is_empty = _is_empty(part)
            yield call("or", call("and", has_form, is_empty), call("and", lacks_form, call("not", is_empty)))


def _of_slots(table: Table, shape: Slots) -> Iterator[Expr]:
    """No member comes twice, and none without a first. A rare first member is made missing, and allows any."""
    first = table.columns[shape.name].levels()
    common = table.levels_shown(shape.name)
    twice = [
        call("and", _is(table, shape.name, member), _is(table, flag, "1"))
        for flag, member in shape.flags.items()
        if member in common
    ]
    yield from [joined("or", twice)] if twice else []
    least = table.thresholds.min_shown
    if first.null_count() >= least > (~first.is_in(common)).sum():
        yield call("and", _is_empty(shape.name), joined("or", [_is(table, flag, "1") for flag in shape.flags]))


def _of_list(table: Table, shape: CellList) -> Iterator[Expr]:
    """Where no real list is empty."""
    empty = joined("and", [_is(table, flag, "0") for flag in shape.flags])
    if len(shape.flags) <= _MOST_FLAGS_MASKED and not Cells(table.columns).truth(empty).any():
        yield empty


def list_implied_rules(table: Table) -> Iterator[Rule]:
    modelled = set(table.modelled())
    for shape in (shape for shape in table.layout.shapes if modelled.issuperset(shape.parts)):
        match shape:
            case Pattern():
                yield from (Rule(expr=expr) for expr in _of_pattern(table, shape))
            case Slots():
                yield from (Rule(expr=expr) for expr in _of_slots(table, shape))
            case CellList():
                yield from (Rule(expr=expr) for expr in _of_list(table, shape))
