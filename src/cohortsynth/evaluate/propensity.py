"""How well two kinds of classifier tell synthetic patients from real ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.executor import Serial
from cohortsynth.core.finding import Finding
from cohortsynth.core.native_threads import hold_to_one_thread
from cohortsynth.core.streams import stream
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import Metric
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.reference import TablePair, measure_with_references
from cohortsynth.stats.intervals import auc, critical

_FEWEST_ROWS = 50
_MOST_ROWS = 10_000
_FOLDS = 3
_MOST_NUMBERS = 60
_ROWS_A_NUMBER = 5
_RIDGE = 1e-6

METRICS = (
    Metric("multivariate", "Multivariate: propensity mean squared error", power=0),
    Metric("detection", "The same classifier's AUC", power=0),
    Metric("quadratic_detection", "AUC of quadratic discriminant analysis", power=0),
)


def measure_propensity(schema: Schema, seed: int, real: Patients, other: Patients) -> Iterator[Finding]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    rng = stream(seed)
    size = min(len(real), len(other), _MOST_ROWS)
    if size < _FEWEST_ROWS:
        note = f"boosting needs {_FEWEST_ROWS} rows of each table"
        yield from (Finding(measure=metric.id, note=note) for metric in METRICS[:2])
        return
    parts = [patients.some(size, rng) for patients in (real, other)]
    x = np.hstack([np.vstack([np.nan_to_num(schema.standardised(p), nan=-1e7), p.codes]) for p in parts]).T
    is_synthetic = np.arange(2 * size) >= size
    scores = np.zeros(2 * size)
    fold = np.concatenate([rng.permutation(size) % _FOLDS for _ in parts])
    with hold_to_one_thread("openmp"):  # its threads gain nothing at this size, and spin when cores are shared
        for held in range(_FOLDS):
            model = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=12, early_stopping=False, random_state=0)
            scores[fold == held] = model.fit(x[fold != held], is_synthetic[fold != held]).predict_proba(
                x[fold == held]
            )[:, 1]
    note = f"on {size:,} rows of each table" if size < max(len(real), len(other)) else ""
    errors = (scores - 0.5) ** 2
    area = auc(scores[is_synthetic], scores[~is_synthetic], 0.95)
    half = critical(0.95) * errors.std() / len(errors) ** 0.5
    yield Finding(
        measure="multivariate", value=errors.mean(), interval=(errors.mean() - half, errors.mean() + half), note=note
    )
    yield Finding(measure="detection", value=area.value, interval=area[1:], note=note)


def _log_density(learnt: Floats, points: Floats) -> Floats:
    """Under the normal distribution of the learnt points, which are rows."""
    root = np.linalg.cholesky(np.cov(learnt.T) + _RIDGE * np.eye(learnt.shape[1]))
    standardised = np.linalg.solve(root, (points - learnt.mean(axis=0)).T)
    return np.asarray(-(standardised**2).sum(axis=0) / 2 - np.log(np.diag(root)).sum())


def measure_quadratic(seed: int, real: Patients, other: Patients) -> Iterator[Finding]:
    """On the numbers, and on their logs where they are positive. It sees tight relations, which trees cannot follow."""
    rng = stream(seed)
    size = min(len(real), len(other), _MOST_ROWS)
    numbers = np.hstack([patients.some(size, rng).numbers for patients in (real, other)])
    numbers = numbers[np.isnan(numbers).mean(axis=1) < 0.5][: min(_MOST_NUMBERS, size // _ROWS_A_NUMBER)]
    if size < _FEWEST_ROWS or len(numbers) < 2:
        yield Finding(
            measure="quadratic_detection", note=f"it needs two numbers, and {_FEWEST_ROWS} rows of each table"
        )
        return
    x = np.array([values if (values <= 0).any() else np.log(values) for values in numbers]).T
    x = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.maximum(np.nanstd(x, axis=0), 1e-12))
    is_synthetic = np.arange(2 * size) >= size
    fold = np.concatenate([rng.permutation(size) % _FOLDS for _ in range(2)])
    scores = np.zeros(2 * size)
    for held in (fold == number for number in range(_FOLDS)):
        scores[held] = _log_density(x[~held & is_synthetic], x[held]) - _log_density(x[~held & ~is_synthetic], x[held])
    area = auc(scores[is_synthetic], scores[~is_synthetic], 0.95)
    yield Finding(measure="quadratic_detection", value=area.value, interval=area[1:])


def measure(inputs: AssessmentInputs) -> list[Finding]:
    """With one split for the reference. The fits take turns, since scikit-learn changes the warning filters that all
    threads share."""
    schema, tables = inputs.compared
    once = TablePair(tables.real, tables.synthetic, tables.splits[:1])
    classifiers = partial(measure_propensity, schema, inputs.seed), partial(measure_quadratic, inputs.seed)
    return [found for classify in classifiers for found in measure_with_references(classify, once, METRICS, Serial())]
