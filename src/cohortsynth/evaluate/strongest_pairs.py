"""The pairs of numbers that go together most closely, and how far patients scatter around their curve."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.finding import Finding
from cohortsynth.evaluate.associations import pairwise_moments
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import DAMAGE_LIST, Metric
from cohortsynth.evaluate.patients import Patients, shared_range
from cohortsynth.stats.smooth_fit import SmoothFit, SmoothSearch

METRICS = (Metric("scatter", "Relative change in the scatter around a curve", (DAMAGE_LIST,)),)
_MOST_PAIRS = 6
_WEAKEST = 0.3  # rank correlation
_FEWEST_PATIENTS = 60
_MOST_ROWS = 5000
_FINEST = 0.002  # of a number's SD. Scatter under this is rounding.


class StrongPair(NamedTuple):
    """Rows of the numbers, and the real curve of the second on the first."""

    first: int
    second: int
    title: str
    curve: SmoothFit | None


def _ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    return np.where(
        np.isnan(values), np.nan, np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    )


def choose_pairs(inputs: AssessmentInputs) -> list[StrongPair]:
    """No column is the second of two pairs."""
    schema, tables = inputs.compared
    numbers = tables.real.some(_MOST_ROWS, np.random.default_rng(0)).numbers
    if len(numbers) < 2:
        return []
    correlations = pairwise_moments(np.array([_ranks(values) for values in numbers]), _FEWEST_PATIENTS)[1]
    strengths = np.triu(np.abs(np.nan_to_num(correlations)), 1)
    pairs = []
    for second in np.argsort(-strengths.max(axis=0), kind="stable")[:_MOST_PAIRS].tolist():
        first = int(strengths[:, second].argmax())
        if strengths[first, second] >= _WEAKEST:
            found = SmoothSearch(numbers[[first, second]]).best_fit(1, [0], 1)
            title = f"{schema.numbers[second]} on {schema.numbers[first]}"
            pairs.append(StrongPair(first, second, title, found[1] if found else None))
    return pairs


def _scatter(pair: StrongPair, patients: Patients, bounds: list[tuple[float, float]]) -> float:
    """The interquartile range of the residuals, of those inside the real top and bottom codes."""
    assert pair.curve
    x, y = patients.numbers[[pair.first, pair.second]]
    inside = np.all(
        [(values > low) & (values < high) for values, (low, high) in zip((x, y), bounds, strict=True)], axis=0
    )
    if inside.sum() < _FEWEST_PATIENTS // 3:
        return np.nan
    residuals = pair.curve.error * pair.curve.residuals(x[None, inside], y[inside])
    return float(np.ptp(np.quantile(residuals, [0.25, 0.75]))) + _FINEST


def _compare(pairs: list[StrongPair], numbers: Floats, real: Patients, other: Patients) -> Iterator[Finding]:
    for pair in (pair for pair in pairs if pair.curve):
        bounds = [shared_range(numbers[index], 1) for index in (pair.first, pair.second)]
        ratio = _scatter(pair, other, bounds) / _scatter(pair, real, bounds)
        if np.isnan(ratio):
            yield Finding(measure="scatter", subject=pair.title, note="too few patients with both")
        else:
            remark = "wider" if ratio > 1 else "narrower"
            yield Finding(measure="scatter", subject=pair.title, value=abs(ratio - 1), remark=remark)


def measure(inputs: AssessmentInputs) -> list[Finding]:
    compare = partial(_compare, inputs.shared(choose_pairs), inputs.compared.tables.real.numbers)
    return inputs.compare(compare, METRICS)
