"""A number that others determine: a sum or a difference, a product or a ratio, a change of unit, an age.

Least squares on the values, and on their logs, proposes the sources. What is then accepted is a formula with round
constants that gives the column back, to its rounding.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.data.column import Column
from cohortsynth.data.rules.evidence import RuleEvidence, spread_out
from cohortsynth.data.rules.expression import Expr, call, column
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.validation import beats_typical_value, gives_every_level, split_patients
from cohortsynth.data.rules.values import Cells
from cohortsynth.data.study_end import DAYS_IN

_GLANCE = 400
_MOST_TERMS = 12
_MOST_TRIALS = 2000
_SLIPS = 0.02


class FoundFormula(NamedTuple):
    """Of several that say the same, the one whose column is finest gives all the others back."""

    rule: Rule
    patients: int  # whom it gives back
    fineness: float
    awkward: bool  # a difference for a sum, or a product or a root for a ratio


def _proposed(x: Floats, y: Floats) -> Iterator[list[int]]:
    """Sets of the rows of x that nearly give y: the best one, the best pairs, and what can be added to the best."""
    both = np.vstack([x, y])
    known = ~np.isnan(both)
    both = np.where(known, both - (np.nansum(both, axis=1) / np.maximum(known.sum(axis=1), 1))[:, None], 0)
    both /= np.maximum(np.linalg.norm(both, axis=1), 1e-300)[:, None]
    r = both @ both.T
    among = r[:-1, :-1]
    with_y = r[-1, :-1]
    yield from ([int(index)] for index in np.argsort(-(with_y**2))[:2] if with_y[index] ** 2 > 0.6)
    squares = with_y**2
    fit = (np.add.outer(squares, squares) - 2 * np.outer(with_y, with_y) * among) / np.maximum(1 - among**2, 1e-9)
    fit = np.triu(np.where(among**2 < 1 - 1e-9, fit, 0), 1)
    best = [[*map(int, np.unravel_index(index, fit.shape))] for index in np.argsort(-fit, axis=None)[:3]]
    yield from (pair for pair in best if fit[pair[0], pair[1]] > 0.6)
    chosen = best[0]
    while len(set(chosen)) == len(chosen) < min(_MOST_TERMS, len(x), len(y) // 10):
        rest = r - r[:, chosen] @ np.linalg.pinv(r[np.ix_(chosen, chosen)], hermitian=True) @ r[chosen]
        gains = rest[-1, :-1] ** 2 / np.maximum(np.diag(rest)[:-1], 1e-6)
        if gains.max() < 0.07 * rest[-1, -1] or rest[-1, -1] < 1e-9:
            return
        chosen = [*chosen, int(gains.argmax())]
        if rest[-1, -1] - gains.max() < 0.2:
            yield sorted(chosen)


def _slopes(x: Floats, y: Floats, blur: Floats) -> Floats | None:
    """By least squares without the worst patients, if what is left is no more than rounding. `blur` is the step
    that each row of x is rounded to, and then y."""
    design = np.vstack([x - x.mean(axis=1)[:, None], np.ones(len(y))]).T
    keep = np.ones(len(y), dtype=bool)
    for _ in range(3):
        slopes = np.linalg.lstsq(design[keep], y[keep], rcond=None)[0]
        misses = np.abs(y - design @ slopes)
        keep = misses <= np.sort(misses)[int(0.94 * len(y))]
    rounding = np.abs(np.append(slopes[:-1], 1)) @ blur + 1e-3 * y[keep].std()
    exact = np.sqrt(np.mean(misses[keep] ** 2)) < min(0.25 * y[keep].std(), 0.5 * rounding)
    return slopes[:-1].astype(float) if exact else None


def _rounded(value: float) -> list[float]:
    return list(dict.fromkeys(float(f"{value:.{digits}g}") for digits in range(1, 7)))


def scale_by(expr: Expr, factor: float, dated: bool) -> list[Expr]:
    """By the round constants near this factor."""
    lengths = [length for lengths in (*DAYS_IN.values(), (7,)) for length in lengths if dated or length > 1]
    divisors = [length for length in lengths if abs(length * factor - 1) < 0.04]
    options = [("/", divisor) for divisor in divisors]
    for times, over in zip(_rounded(factor) * 6, (_rounded(1 / factor) * 6)[:6], strict=False):
        options += [("*", times), ("/", over)][:: 1 if abs(factor) >= 1 else -1]
    near = [(op, c) for op, c in dict.fromkeys(options) if abs((c if op == "*" else 1 / c) / factor - 1) < 0.04]
    return list(dict.fromkeys(expr if c == 1 else call(op, expr, c) for op, c in near))


def add_up(parts: Sequence[Expr], weights: Floats) -> Expr:
    terms = sorted(zip(weights.tolist(), parts, strict=True), key=lambda term: term[0] < 0)
    total, *rest = (part if abs(weight) == 1 else call("*", abs(weight), part) for weight, part in terms)
    total = call("negative", total) if terms[0][0] < 0 else total
    for (weight, _), part in zip(terms[1:], rest, strict=True):
        total = call("+" if weight > 0 else "-", total, part)
    return total


def _linear(evidence: RuleEvidence, target: str, names: Sequence[str], slopes: Floats) -> Iterator[Expr]:
    dates = np.array([evidence.is_date(name) for name in names])
    parts = [column(name) for name in names]
    if dates.any() and not evidence.is_date(target):
        in_years = slopes * np.where(dates, 365.25, 1)
        if np.abs(np.abs(in_years) - 1).max() < 0.1:
            if len(names) == 2 and dates.all() and in_years.prod() < 0:
                yield call("years_between", *(parts[index] for index in np.argsort(slopes)))
            yield add_up([call("year", p) if d else p for p, d in zip(parts, dates, strict=True)], np.sign(in_years))
    unit = float(np.abs(slopes).min())
    weights = np.rint(slopes / max(unit, 1e-300))
    if unit and np.abs(weights).max() <= 10 and np.abs(slopes / unit / weights - 1).max() < 0.1:
        if weights[dates].sum() == evidence.is_date(target) and (np.abs(weights[dates]) == 1).all():
            ordered = np.argsort(~dates, kind="stable")
            total = add_up([parts[index] for index in ordered], weights[ordered])
            if evidence.is_date(target):
                yield from ([total] if weights[ordered[0]] > 0 else [])
            else:
                yield from scale_by(total, float(slopes @ weights / (weights @ weights)), bool(dates.any()))
    elif len(names) == 2 and not dates.any() and not evidence.is_date(target):  # an age plus a time in days
        small = int(np.abs(slopes).argmin())
        if abs(abs(slopes[1 - small]) - 1) < 0.05:
            for scaled in scale_by(parts[small], unit, False):
                yield add_up([parts[1 - small], scaled], np.sign(slopes[[1 - small, small]]))


def _product(names: Sequence[str], slopes: Floats, cells: Cells, y: Floats) -> Iterator[Expr]:
    powers = np.rint(2 * slopes) / 2
    if not powers.all() or np.abs(powers - slopes).max() > 0.15 or len(names) > 4:
        return
    parts = [column(n) if abs(p) == 1 else call("power", column(n), abs(p)) for n, p in zip(names, powers, strict=True)]
    total, *rest = sorted(zip(powers, parts, strict=True), key=lambda term: term[0] < 0)
    expr = total[1] if total[0] > 0 else call("/", 1, total[1])
    for power, part in rest:
        expr = call("*" if power > 0 else "/", expr, part)
    with np.errstate(all="ignore"):
        ratios = y / cells.numbers(expr)
    if (ratios := ratios[ratios > 0]).size and np.isfinite(factor := float(np.median(ratios))):
        yield from scale_by(expr, factor, False)


def _leeway(evidence: RuleEvidence, expr: Expr, rows: Ints) -> Floats:
    """How far the rounding of the sources can move the formula."""
    given = {name: evidence.numbers[name][rows] for name in expr.columns()}

    def at(name: str, shift: float) -> Floats:
        moved = given | {name: given[name] + shift * evidence.lattice(name).spacing}
        return _cells(moved).numbers(expr)

    return np.asarray(sum(np.abs(at(name, 0.5) - at(name, -0.5)) / 2 for name in given))


def _cells(numbers: dict[str, Floats]) -> Cells:
    return Cells({name: Column(pl.Series(values, nan_to_null=True)) for name, values in numbers.items()})


def choose_formula(
    evidence: RuleEvidence, target: str, options: Sequence[Expr], cells: Cells, rows: Ints
) -> FoundFormula | None:
    """The first option that is exact, perhaps with a constant or rounded one way; or else the nearest."""
    y = evidence.numbers[target][rows]
    lattice = evidence.lattice(target)
    half = 0.5001 * lattice.spacing + 1e-6 * np.abs(y)
    scored = []
    for option, shifted in product(options, (False, True)):
        value = cells.numbers(option)
        middle = float(np.median(np.nan_to_num(y - value)))
        constants = [c for c in _rounded(middle) if abs(c) > 0.6 * lattice.spacing] if shifted else [0.0]
        for constant in constants:
            expr = call("+" if constant > 0 else "-", option, abs(constant)) if constant else option
            ways = {"": value + constant}
            if lattice.spacing == 1 and not shifted:
                ways |= {"floor": np.floor(value + 1e-9), "ceil": np.ceil(value - 1e-9)}
            for way, result in ways.items():
                misses = np.nan_to_num(np.abs(y - result), nan=np.inf)
                scored.append((np.count_nonzero(misses > half), np.median(misses), shifted, way, expr))
    if not scored:
        return None
    tolerated = evidence.tolerated(len(y), _SLIPS)
    known = ~np.isnan(evidence.numbers[target])
    misfits, _, _, way, expr = min(scored, key=lambda score: score[0])
    rule = Rule(expr=call(way, expr) if way else expr, target=target, lattice=lattice)
    if misfits > 2 * tolerated:  # perhaps it was worked out before its sources were rounded
        plain = [score for score in scored if not score[3]]
        nearest = min(score[1] for score in plain)
        expr = next(score[4] for score in sorted(plain, key=lambda s: s[2]) if score[1] <= 1.2 * nearest)
        leeway = np.nan_to_num(_leeway(evidence, expr, rows)) + half
        if np.count_nonzero(~(np.abs(y - cells.numbers(expr)) <= 1.1 * leeway)) > tolerated:
            return None
        if np.median(leeway) > 0.2 * y.std():
            return None
        within = 1.3 * float(np.sort(leeway)[-evidence.least])
        rule = Rule(expr=expr, target=target, lattice=lattice, within=float(f"{within:.2g}"))
    checked = int((known & ~np.isnan(evidence.cells.numbers(rule.expr))).sum())
    if (broken := int(evidence.cells.truth(rule.breach).sum())) > evidence.tolerated(checked, _SLIPS):
        return None
    fineness = 1 if way or rule.within else np.nanmean(np.minimum(np.abs(y - cells.numbers(expr)) / half, 1))
    ratio = any(node.op == "/" and node.args[1].columns() for node in expr.nodes())
    root = any(node.op == "power" and node.args[1].number % 1 for node in expr.nodes())
    return FoundFormula(rule, checked - broken, round(float(fineness), 1), root or not (ratio or expr.op == "+"))


def _formula(evidence: RuleEvidence, target: str, names: Sequence[str], logs: bool) -> FoundFormula | None:
    rows = np.flatnonzero(~np.isnan(sum(evidence.numbers[name] for name in (target, *names))))
    if len(rows) < 20:
        return None
    rows, held_out = split_patients(evidence.numbers[target], spread_out(rows, _GLANCE * 3 // 2))
    both = np.array([evidence.numbers[name][rows] for name in (*names, target)])
    y = both[-1]
    fitted = np.log(both[:, (both > 0).all(axis=0)]) if logs else both
    # Patients at the commonest value, such as 0, fit any formula.
    if min(len(y) - np.unique(y, return_counts=True)[1].max(), fitted.shape[1]) < 15 + 3 * len(names):
        return None
    blur = np.array([evidence.lattice(name).spacing for name in (*names, target)])
    blur *= np.exp(-fitted.clip(-50)).mean(axis=1) if logs else 1
    if (slopes := _slopes(fitted[:-1], fitted[-1], blur)) is None:
        return None
    cells = _cells(dict(zip(names, both, strict=False)))
    options = _product(names, slopes, cells, y) if logs else _linear(evidence, target, names, slopes)
    found = choose_formula(evidence, target, list(options), cells, rows)
    predicts = found and beats_typical_value(evidence, found.rule, held_out) and gives_every_level(evidence, found.rule)
    return found if predicts else None


def find_formulas(evidence: RuleEvidence) -> list[FoundFormula]:
    """Some may contradict others on which column follows from which."""
    found = []
    trials = 0
    everyone = list(evidence.numbers)
    for target in (name for name in everyone if name not in evidence.roles):
        rows = spread_out(np.flatnonzero(~np.isnan(evidence.numbers[target])), _GLANCE)
        tried = set[frozenset[str]]()
        for logs in (False,) if evidence.is_date(target) else (False, True):
            names = [name for name in everyone if name != target and not (logs and evidence.is_date(name))]
            both = np.array([evidence.numbers[name][rows] for name in (*names, target)])
            both = np.log(np.where(both > 0, both, np.nan)) if logs else both.clip(-1e100, 1e100)
            for chosen in _proposed(both[:-1], both[-1]) if names else ():
                sources = [names[index] for index in chosen]
                if trials < _MOST_TRIALS and not any(known <= {*sources} for known in tried):
                    trials += 1
                    if formula := _formula(evidence, target, sources, logs):
                        found.append(formula)
                        tried.add(frozenset(sources))
    return found
