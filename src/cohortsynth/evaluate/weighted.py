"""Means and shares under the survey weights, if the table has any."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats
from cohortsynth.core.finding import Finding
from cohortsynth.evaluate.associations import variables
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import RELATIVE_GAP, Metric, Placement
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.reference import finding_or_reason

_GRADING = RELATIVE_GAP._replace(needs_reference=True)
METRICS = (Metric("weighted_mean", "Weighted mean or share, in SDs", (Placement("representativeness"),), _GRADING),)


def _weights(schema: Schema, patients: Patients, index: int) -> Floats:
    if index < len(schema.numbers):
        return np.asarray(np.nan_to_num(patients.numbers[index]).clip(0))
    levels = pl.Series([*schema.categories[index - len(schema.numbers)].levels, None], dtype=pl.String)
    weights = np.nan_to_num(levels.cast(pl.Float64, strict=False).to_numpy())
    return np.asarray(weights[patients.codes[index - len(schema.numbers)]])


def _moments(schema: Schema, patients: Patients, weight: int) -> tuple[Floats, Floats]:
    rows = variables(schema, patients)[0]
    weights = _weights(schema, patients, weight) * ~np.isnan(rows)
    totals = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
    means = np.nansum(weights * rows, axis=1) / totals
    return means, np.sqrt(np.nansum(weights * (rows - means[:, None]) ** 2, axis=1) / totals)


def _compare(schema: Schema, weight: int, real: Patients, other: Patients) -> Iterator[Finding]:
    """Of a category, the level that differs most."""
    means, spreads = _moments(schema, real, weight)
    gaps = np.abs(_moments(schema, other, weight)[0] - means) / np.where(spreads > 0, spreads, np.nan)
    owners = variables(schema, real)[1]
    for index in sorted(set(owners.tolist()) - {weight}):
        worst = float(np.fmax.reduce(gaps[owners == index]))
        yield finding_or_reason("weighted_mean", schema.names[index], worst, "too few weighted values")


def measure(inputs: AssessmentInputs) -> list[Finding]:
    schema = inputs.compared.schema
    weight = schema.position(schema.roles.weight)
    return [] if weight is None else inputs.compare(partial(_compare, schema, weight), METRICS)
