"""The same Cox model on both tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.finding import Estimate, Finding
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import Metric, Placement
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.stats.intervals import critical
from cohortsynth.stats.survival import CoxFit, cox

_EVENTS_PER_TERM = 4
_MOST_TERMS = 60
_WIDEST_ERROR = 5

NO_FOLLOW_UP = "the table has no follow-up"
_LISTED = (Placement("hazard_ratios"),)
METRICS = (
    Metric("cox_mean_overlap", "Mean overlap of hazard ratio intervals", _LISTED, power=0),
    Metric("cox_overlap", "Hazard ratio", _LISTED, power=0),
)


@dataclass(frozen=True)
class CoxModel:
    """Terms chosen on the real patients: (row of the numbers, None) or (row of the codes, level)."""

    schema: Schema
    terms: dict[str, tuple[int, int | None]]
    left_out: list[str]

    @classmethod
    def choose(cls, schema: Schema, real: Patients) -> "CoxModel":
        real = real.followed()
        terms: dict[str, tuple[int, int | None]] = {}
        for name in sorted(
            schema.names, key=lambda name: name not in (schema.roles.age, schema.roles.sex, schema.roles.stage)
        ):
            index = schema.names.index(name)
            if name in schema.roles.outcome:
                continue
            if index < len(schema.numbers):
                terms[f"{name}, per SD"] = (index, None)
                continue
            category = schema.categories[index - len(schema.numbers)]
            index = index - len(schema.numbers)
            events = np.bincount(real.codes[index][real.event], minlength=len(category.counts))
            levels = [code for code in range(1, len(category.labels)) if events[code] >= schema.min_shown]
            terms |= {category.title(code): (index, code) for code in levels}
        room = min(real.event.sum() // _EVENTS_PER_TERM, _MOST_TERMS)
        kept: dict[str, tuple[int, int | None]] = {}
        probe = real.some(2000, np.random.default_rng(0))
        for title, term in list(terms.items())[: 2 * room]:
            x = cls(schema, kept | {title: term}, []).design(probe)
            if len(kept) < room and np.linalg.matrix_rank(x - x.mean(axis=0), tol=1e-6) > len(kept):
                kept[title] = term
        return cls(schema, kept, [title for title in terms if title not in kept])

    def design(self, patients: Patients) -> Floats:
        """A missing number stands at the real mean."""
        z = np.nan_to_num(self.schema.standardised(patients))
        rows = [z[index] if code is None else patients.codes[index] == code for index, code in self.terms.values()]
        return np.array(rows, dtype=float).reshape(len(rows), len(patients)).T

    def fit(self, patients: Patients) -> CoxFit | None:
        patients = patients.followed()
        if not self.terms or patients.event.sum() < self.schema.min_shown:
            return None
        fit = cox(self.design(patients), patients.time, patients.event)
        return fit if fit.converged else None


def overlap(a: tuple[float, float], b: tuple[float, float]) -> float:
    """The share of each interval that the other covers, averaged. Negative when they lie apart."""
    shared = min(a[1], b[1]) - max(a[0], b[0])
    return (shared / (a[1] - a[0]) + shared / (b[1] - b[0])) / 2


def compare_hazard_ratios(model: CoxModel, real: Patients, other: Patients) -> Iterator[Finding]:
    fits = [fit for fit in (model.fit(real), model.fit(other)) if fit]
    overlaps = []
    for index, title in enumerate(model.terms):
        if len(fits) < 2 or any(fit.errors[index] > _WIDEST_ERROR or abs(fit.coefficients[index]) > 20 for fit in fits):
            yield Finding(
                measure="cox_overlap", subject=title, note="one of the tables has too few such events for an estimate"
            )
            continue
        logs = [(fit.coefficients[index], critical(0.95) * fit.errors[index]) for fit in fits]
        ours, theirs = (Estimate(value=np.exp(b), interval=(np.exp(b - half), np.exp(b + half))) for b, half in logs)
        overlaps.append(overlap(*((b - half, b + half) for b, half in logs)))
        yield Finding(measure="cox_overlap", subject=title, value=overlaps[-1], real=ours, synthetic=theirs)
    for title in model.left_out:
        yield Finding(measure="cox_overlap", subject=title, note="too few events for more terms, or it repeats others")
    if overlaps:
        yield Finding(measure="cox_mean_overlap", value=float(np.mean(overlaps)))
    else:
        yield Finding(measure="cox_mean_overlap", note="too few events, or no covariates")


def choose_cox_model(inputs: AssessmentInputs) -> CoxModel:
    return CoxModel.choose(inputs.compared.schema, inputs.compared.tables.real)


def measure(inputs: AssessmentInputs) -> list[Finding]:
    endpoint = inputs.real.table.roles.event
    if not endpoint:
        return [Finding(measure="cox_mean_overlap", note=NO_FOLLOW_UP)]
    findings = inputs.compare(partial(compare_hazard_ratios, inputs.shared(choose_cox_model)), METRICS)
    return [finding._replace(endpoint=endpoint) for finding in findings]
