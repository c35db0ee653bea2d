"""How two timestamps hang together: their order within a day, and a number that is the time between them."""

from collections.abc import Collection, Iterator
from itertools import permutations

import numpy as np

from cohortsynth.data.cells.clock import MINUTES_A_DAY
from cohortsynth.data.rules.evidence import RuleEvidence
from cohortsynth.data.rules.expression import Expr, call, column
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.shapes.timestamp import Timestamp

_UNITS = (1, 60, MINUTES_A_DAY)  # in minutes
_FEWEST = 20
_SLIPS = 0.02


def _minutes_in_days(first: Timestamp, second: Timestamp) -> Expr:
    return call("*", call("-", column(second.name), column(first.name)), MINUTES_A_DAY)


def _minutes_between(first: Timestamp, second: Timestamp) -> Expr:
    return call("-", call("+", _minutes_in_days(first, second), column(second.time_part)), column(first.time_part))


def _list_ordered_pairs(evidence: RuleEvidence) -> Iterator[tuple[Timestamp, Timestamp]]:
    stamps = evidence.table.layout.shapes_of(Timestamp)
    stamps = [stamp for stamp in stamps if {stamp.name, stamp.time_part} <= evidence.numbers.keys()]
    for first, second in permutations(stamps, 2):
        gaps = evidence.cells.numbers(_minutes_between(first, second))
        if (gaps > 0).sum() >= _FEWEST and (gaps < 0).sum() <= evidence.tolerated((gaps > 0).sum()):
            yield first, second


def _later_stamp(evidence: RuleEvidence, first: Timestamp, second: Timestamp, name: str, unit: int) -> list[Rule]:
    """Follow-up is drawn, so where it is the time between them, the later one follows from it."""
    minutes = call("round", call("+", column(first.time_part), call("*", column(name), unit)))
    days = call("floor", call("/", minutes, MINUTES_A_DAY))
    time = call("-", minutes, call("*", days, MINUTES_A_DAY))
    within = round(evidence.lattice(name).spacing * unit + 1, 2)
    return [
        Rule(expr=call("+", column(first.name), days), target=second.name, lattice=evidence.lattice(second.name)),
        Rule(expr=time, target=second.time_part, lattice=evidence.lattice(second.time_part), within=within),
    ]


def find_elapsed_times(evidence: RuleEvidence) -> Iterator[Rule]:
    for first, second in _list_ordered_pairs(evidence):
        between = _minutes_between(first, second)
        gaps = evidence.cells.numbers(between)
        for name, unit in ((name, unit) for name in evidence.numbers for unit in _UNITS):
            lattice = evidence.lattice(name)
            misses = (evidence.numbers[name] - gaps / unit)[~np.isnan(evidence.numbers[name] + gaps)]
            tolerated = evidence.tolerated(len(misses), _SLIPS)
            leeway = 1.001 * lattice.spacing + 0.02 / unit
            is_in_whole_days = lattice.spacing * unit >= MINUTES_A_DAY  # the dates alone tell that
            if len(misses) < _FEWEST or is_in_whole_days or (np.abs(misses) > leeway).sum() > tolerated:
                continue
            if name not in evidence.roles:
                expr = call("/", between, unit) if unit > 1 else between
                options = [expr, call("floor", expr), call("ceil", expr)]
                rules = [Rule(expr=option, target=name, lattice=lattice) for option in options]
                exact = (rule for rule in rules if evidence.cells.truth(rule.breach).sum() <= tolerated)
                yield next(exact, rules[0]._replace(within=round(leeway, 6)))
            elif name == evidence.table.roles.time and second.name not in evidence.roles:
                yield from _later_stamp(evidence, first, second, name, unit)


def find_orders_within_days(evidence: RuleEvidence, derived: Collection[str | None]) -> Iterator[Rule]:
    for first, second in _list_ordered_pairs(evidence):
        same_day = np.count_nonzero(evidence.numbers[first.name] == evidence.numbers[second.name])
        if same_day and second.time_part not in derived:
            earliest = call("-", column(first.time_part), _minutes_in_days(first, second))
            yield Rule(expr=call("<", column(second.time_part), earliest))
