"""Telling a row of column names from a patient, whose values must not become the header of anything."""

import re
from collections.abc import Sequence
from itertools import pairwise

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
_SHORTEST_CODE = 4  # 'V1' is a column's name as often as it is a code
_FEWEST_NUMBERED = 3


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _shape(cell: str) -> str | None:
    """What the dates, codes or addresses of one column have in common. A plain word has no shape."""
    if re.fullmatch(r"\S+@\S+\.\w+", cell):
        return "@"
    if len(cell) < _SHORTEST_CODE or not re.search("[0-9]", cell):
        return None
    return re.sub("[0-9]+", "9", re.sub(r"[^\W\d_]+", "a", cell))


def _belongs(cell: str, below: list[str]) -> bool | None:
    """Whether the cell is like those below it. Above free text or names there is no telling."""
    if cell in below:
        return True
    numbers = [number for other in below if (number := _number(other)) is not None]
    if len(numbers) > len(below) / 2:
        as_number = _number(cell)
        margin = max(numbers) - min(numbers) + 1
        return as_number is not None and min(numbers) - margin <= as_number <= max(numbers) + margin
    shapes = [shape for other in below if (shape := _shape(other))]
    if len(shapes) > len(below) / 2:
        return _shape(cell) in shapes
    return False if len(set(below)) <= len(below) / 2 else None


def _counts_the_columns(row: Sequence[str]) -> bool:
    """As 0, 1, 2 or 2019, 2020, 2021 do."""
    numbers = [number for cell in row if (number := _number(cell.strip())) is not None]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    return len(numbers) >= min(_FEWEST_NUMBERED, len(row)) and len(steps) == 1 and min(steps) > 0


def is_patient(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether at least half of the cells that can be judged belong among those below them."""
    others = [other for other in body if other != row]
    verdicts = []
    for index, cell in enumerate(row):
        below = [other[index].strip() for other in others if index < len(other) and other[index].strip()]
        if cell.strip() and below:
            verdicts.append(_belongs(cell.strip(), below))
    alike = verdicts.count(True)
    return alike > 0 and alike >= verdicts.count(False) and not _counts_the_columns(row)
