"""Rules as tables over codes, arranged so that drawing column by column never runs into a dead end."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.errors import InputError
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.rules.expression import COMPARISONS, MIRRORED, Expr
from cohortsynth.data.rules.values import Cells
from cohortsynth.generate.discretiser import Discretiser

_MOST_CELLS = 200_000
_MOST_COLUMNS = 16


class Mask(NamedTuple):
    """For each of its columns, by position and in order, the class of every code; and the classes that are barred
    together. Codes of one class are alike to the rule."""

    classes: dict[int, Ints]
    barred: Bools


class Box(NamedTuple):
    """A column's `own` codes are barred where every one of the `earlier` columns has one of these codes."""

    earlier: dict[int, Bools]
    own: Bools


def find_edges(name: str, forbidden: Sequence[Expr]) -> list[tuple[float, bool]]:
    """The constants that rules compare a number with, and whether the difference begins above them or at them."""
    edges = []
    for node in (node for expr in forbidden for node in expr.nodes() if node.op in (*COMPARISONS, "in")):
        mirrored = node.op != "in" and node.args[1].op == "column"
        (subject, *others), op = (node.args[::-1], MIRRORED[node.op]) if mirrored else (node.args, node.op)
        if subject.op == "column" and subject.text == name:
            sides = (False,) if op in ("<", ">=") else (True,) if op in (">", "<=") else (False, True)
            edges += [(other.number, above) for other in others if other.op in ("number", "date") for above in sides]
    return list(dict.fromkeys(edges))


def probes(discretiser: Discretiser, constants: Sequence[float] = ()) -> Floats:
    """Rows of numbers for the codes: each bin's lowest, its highest, and those nearest to the constants."""
    if not discretiser.margin:
        return np.full((1, discretiser.size), np.nan)
    (low, high) = discretiser.margin.ends()
    first = np.searchsorted(discretiser.margin.bin, np.arange(discretiser.bins))
    low = np.minimum.reduceat(low, first)
    high = np.maximum.reduceat(high, first)
    rows = [
        low,
        high,
        *(np.clip(tick, low, high) for tick in discretiser.lattice.ticks(np.array(constants, dtype=float))),
    ]
    return np.pad(
        discretiser.lattice.values(np.array(rows)), ((0, 0), (0, len(discretiser.levels))), constant_values=np.nan
    )


def _parts_on(expr: Expr, name: str) -> Iterator[Expr]:
    """The largest parts that involve this column alone."""
    if (names := expr.columns()) == [name]:
        yield expr
    elif name in names:
        yield from (part for arg in expr.args for part in _parts_on(arg, name))


def _classes(expr: Expr, name: str, discretiser: Discretiser, column_format: ColumnFormat) -> tuple[Ints, Ints, Floats]:
    """Each code's class, and a code and a number for each class. Bins whose values differ to the rule come last."""
    numbers = probes(discretiser, [value for value, _ in find_edges(name, [expr])])
    cells = Cells(
        {name: discretiser.column(np.tile(np.arange(discretiser.size), len(numbers)), numbers.ravel(), column_format)}
    )
    response = list(zip(*(cells.series(part).to_list() for part in dict.fromkeys(_parts_on(expr, name))), strict=True))
    first: dict[tuple[object, ...], int] = {}
    classes = [
        first.setdefault(response[code], code) if len({*response[code :: discretiser.size]}) == 1 else discretiser.size
        for code in range(discretiser.size)
    ]
    codes = np.array([*first.values()], dtype=np.int64)
    return np.searchsorted(codes, classes), codes, numbers[0, codes]


def _simplest(mask: Mask) -> Mask:
    """With classes merged that it does not tell apart, and without the columns that it ignores."""
    classes = {}
    barred = mask.barred
    for axis, (index, by_code) in enumerate(mask.classes.items()):
        used, by_code = np.unique(by_code, return_inverse=True)
        barred, merged = np.unique(barred.take(used, axis), axis=axis, return_inverse=True)
        if barred.shape[axis] > 1:
            classes[index] = merged.ravel()[by_code]
    return Mask(classes, barred.squeeze())


def can_be_masked(classes: Sequence[int]) -> bool:
    """A rule on columns with so many classes each."""
    return prod(size + 1 for size in classes) <= 2 * _MOST_CELLS


def build_masks(
    forbidden: Sequence[Expr],
    names: Sequence[str],
    discretisers: Sequence[Discretiser],
    formats: Mapping[str, ColumnFormat],
) -> list[Mask]:
    """Of the rules that involve only these columns. What codes cannot tell is not barred."""
    masks = []
    for expr in (part for whole in forbidden for part in (whole.args if whole.op == "or" else (whole,))):
        if not {*expr.columns()} <= {*names} or not 0 < len(expr.columns()) <= _MOST_COLUMNS:
            continue
        found = {
            index: _classes(expr, n, discretisers[index], formats[n])
            for index, n in enumerate(names)
            if n in expr.columns()
        }
        shape = [len(codes) for _, codes, _ in found.values()]
        if not can_be_masked(shape) or not all(shape):
            continue
        grid = zip(found.items(), np.indices(shape).reshape(len(shape), -1), strict=True)
        columns = {
            names[index]: discretisers[index].column(c[i], n[i], formats[names[index]])
            for (index, (_, c, n)), i in grid
        }
        barred = np.pad(Cells(columns).truth(expr).reshape(shape), (0, 1))
        if barred.any():
            masks.append(_simplest(Mask({index: classes for index, (classes, _, _) in found.items()}, barred)))
    return masks


def shared_classes(masks: Sequence[Mask]) -> dict[int, tuple[Ints, Ints]]:
    """For each column, a code of each class that all these masks respect, and each code's class."""
    shared = {}
    for index in sorted({index for mask in masks for index in mask.classes}):
        by_code = np.array([mask.classes[index] for mask in masks if index in mask.classes])
        _, first, classes = np.unique(by_code, axis=1, return_index=True, return_inverse=True)
        shared[index] = first, classes.ravel()
    return shared


def _dead_ends(masks: Sequence[Mask]) -> Mask | None:
    """The codes of the other columns that leave the last one no code."""
    shared = shared_classes(masks)
    if prod(len(first) for first, _ in shared.values()) > _MOST_CELLS or len(shared) > _MOST_COLUMNS:
        return None
    grid = dict(zip(shared, np.ix_(*(first for first, _ in shared.values())), strict=True))
    barred = np.zeros([len(first) for first, _ in shared.values()], dtype=bool)
    for mask in masks:
        barred |= mask.barred[tuple(classes[grid[index]] for index, classes in mask.classes.items())]
    return _simplest(
        Mask(
            {index: column_classes for index, (_, column_classes) in list(shared.items())[:-1]},
            np.asarray(barred.all(axis=-1)),
        )
    )


def _boxes(classes: list[tuple[int, Ints]], barred: Bools) -> Iterator[Box]:
    (index, first_classes), *rest = classes
    if not rest:
        yield Box({}, barred[first_classes])
        return
    slices, group = np.unique(barred, axis=0, return_inverse=True)
    for number in (number for number, part in enumerate(slices) if part.any()):
        here = {index: group.ravel()[first_classes] == number} if len(slices) > 1 else {}
        yield from (Box(here | box.earlier, box.own) for box in _boxes(rest, slices[number]))


def build_boxes(masks: Sequence[Mask], columns: int) -> list[list[Box]]:
    """For each step. A rule falls to its last column, and what would leave that no choice is barred before it."""
    waiting = list(masks)
    boxes: list[list[Box]] = []
    for index in reversed(range(columns)):
        here = [mask for mask in waiting if mask.classes and max(mask.classes) == index]
        boxes.insert(0, [box for mask in here for box in _boxes(list(mask.classes.items()), mask.barred)])
        if here and (dead_ends := _dead_ends(here)) and dead_ends.barred.any():
            waiting.append(dead_ends)
    if any(not mask.classes for mask in waiting):
        raise InputError(
            "unmeetable", "The rules cannot be met: together they leave no patient possible. Take one of them out."
        )
    return boxes
