"""Survival in the two tables: overall, within groups, and by cause."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import erfc

import numpy as np

from cohortsynth.core.finding import Finding
from cohortsynth.core.record import Floats, Ints
from cohortsynth.evaluate.associations import Subset, level_subsets, of_level
from cohortsynth.evaluate.hazard_ratios import CoxModel
from cohortsynth.evaluate.margins import distribution_gaps
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.reference import measured
from cohortsynth.stats.survival import at_risk, cumulative_incidence, kaplan_meier, log_rank
from cohortsynth.tables.study_end import DAYS_IN
from cohortsynth.tables.table import day_number

POWERS = dict.fromkeys(("log_rank", "log_rank_p_value", "time_ks", "cox_overlap", "cox_mean_overlap", "impossible"), 0)
_AGE_GROUPS = (50, 60, 70, 80)
_TOO_FEW = "too few patients or events in one of the tables"


@dataclass(frozen=True)
class SurvivalPlan:
    """What is compared, settled once on the real patients."""

    schema: Schema
    unit: str | None
    horizon: float
    description: str
    strata: Callable[[Patients], Ints]
    groups: dict[str, Subset]
    causes: dict[str, Subset]


def part_of(schema: Schema, part: str) -> int | None:
    """The position among the schema's names of the column that plays age, sex or stage."""
    wanted = getattr(schema.spec.model, part)
    return next(
        (at for at, name in enumerate(schema.names) if wanted == name or (not wanted and name.casefold() == part)), None
    )


def _strata(schema: Schema, real: Patients, model: CoxModel) -> tuple[Callable[[Patients], Ints], str]:
    age, sex, stage = (part_of(schema, part) for part in ("age", "sex", "stage"))
    numbers = len(schema.numbers)
    if age is not None and sex is not None and stage is not None and age < numbers <= min(sex, stage):
        sizes = 5, *(len(schema.categories[at - numbers].counts) for at in (sex, stage))

        def cells(p: Patients) -> Ints:
            groups = np.searchsorted(_AGE_GROUPS, p.numbers[age]), p.codes[sex - numbers], p.codes[stage - numbers]
            return np.where(np.isnan(p.numbers[age]), -1, np.ravel_multi_index(groups, sizes))

        return cells, "within age group, sex and stage"
    if fit := model.fit(real):
        cuts = np.quantile(model.design(real) @ fit.coefficients, [0.2, 0.4, 0.6, 0.8])
        return lambda p: np.searchsorted(cuts, model.design(p) @ fit.coefficients), "within fifths of a Cox risk score"
    return lambda p: np.zeros(len(p), dtype=np.int64), "among all patients"


def plan_survival(schema: Schema, real: Patients, model: CoxModel) -> SurvivalPlan:
    roles, real = schema.spec.follow_up, real.followed()
    dated = roles.exit is not None and schema.spec.columns[roles.exit].type == "date"
    unit = "days" if dated else None if roles.exit else roles.time_unit
    five_years = np.array([5 * 365.25 / DAYS_IN[unit][0] if unit else np.inf])
    in_reach = at_risk(real.time, five_years)[0] >= max(2 * schema.least, 0.05 * len(real))
    horizon = float(five_years[0] if in_reach else np.median(real.time))
    strata, within = _strata(schema, real, model)
    status = next(at for at, category in enumerate(schema.categories) if category.name == roles.event)
    category = schema.categories[status]

    return SurvivalPlan(
        schema=schema,
        unit=unit,
        horizon=horizon,
        description=f"at {'five years' if in_reach else 'the median follow-up'}, {within}",
        strata=strata,
        groups={"": lambda p: np.ones(len(p), dtype=bool)} | level_subsets(schema, without=schema.outcome),
        causes={
            label: of_level(status, c)
            for c, label in enumerate(category.labels)
            if category.levels[c] in roles.event_values
        },
    )


def _impossible(schema: Schema, patients: Patients) -> float:
    """The share with no usable follow-up, or followed more than a rounding past the end of the study."""
    roles, bad = schema.spec.follow_up, np.isnan(patients.time)
    if roles.end_of_study and roles.entry:
        days = 1 if roles.exit or not roles.time_unit else DAYS_IN[roles.time_unit][0]
        # A unit for rounding, and 1.5% for those who count 30 days to the month.
        slack = 0 if roles.exit else days + 3 + 0.015 * patients.time * days * (days > 1)
        exits = patients.numbers[schema.numbers.index(roles.entry)] + patients.time * days
        bad = bad | (exits > day_number(roles.end_of_study) + slack)
    return float(bad.mean())


def _strata_gaps(plan: SurvivalPlan, a: Patients, b: Patients) -> Iterator[Finding]:
    ours, theirs, at = plan.strata(a), plan.strata(b), np.array([plan.horizon])
    cells, counts = np.unique(ours, return_counts=True)
    cells = cells[(counts >= plan.schema.least) & (cells >= 0)]
    gaps = [
        abs(kaplan_meier(a.time[x], a.event[x], at) - kaplan_meier(b.time[y], b.event[y], at))[0]
        for x, y in ((ours == cell, theirs == cell) for cell in cells)
        if y.any()
    ]
    note = f"{plan.description}; {len(gaps)} of {len(cells)} groups have synthetic patients"
    for measure, average in (("survival_mean", np.mean), ("survival_median", np.median)):
        yield (
            Finding(measure=measure, value=float(average(gaps)), note=note)
            if gaps
            else Finding(measure=measure, note=_TOO_FEW)
        )


def _grid(time: Floats) -> Floats:
    return np.linspace(0, np.quantile(time, 0.9), 200)


def survival(plan: SurvivalPlan, real: Patients, other: Patients) -> Iterator[Finding]:
    schema = plan.schema
    yield Finding(measure="impossible", value=_impossible(schema, other))
    real, other = real.followed(), other.followed()
    yield from _strata_gaps(plan, real, other)
    for title, group in plan.groups.items():
        x, y = group(real), group(other)
        a, b = (real.time[x], real.event[x]), (other.time[y], other.event[y])
        gap = z = times = np.nan
        if min(x.sum(), y.sum()) >= 2 * schema.least:
            grid = _grid(a[0])
            gap = float(np.abs(kaplan_meier(*a, grid) - kaplan_meier(*b, grid)).max())
            z = log_rank(np.append(a[0], b[0]), np.append(a[1], b[1]), np.arange(x.sum() + y.sum()) >= x.sum())
            times = distribution_gaps(a[0], b[0])[1].max() / (1 / x.sum() + 1 / y.sum()) ** 0.5
        yield measured("time_ks", title, times, _TOO_FEW)
        yield measured("km_gap", title, gap, _TOO_FEW)
        statistic = measured("log_rank", title, z**2, _TOO_FEW)
        yield (
            statistic._replace(remark=f"synthetic survival is {'worse' if z > 0 else 'better'}")
            if abs(z) > 0
            else statistic
        )
        yield measured("log_rank_p_value", title, erfc(abs(z) / 2**0.5), _TOO_FEW)
    for label, cause in plan.causes.items():
        gap = np.nan
        if min(len(real), len(other)) >= 2 * schema.least:
            ours, theirs = (cumulative_incidence(p.time, p.event, cause(p), _grid(real.time)) for p in (real, other))
            gap = float(np.abs(ours - theirs).max())
        yield measured("incidence_gap", label, gap, _TOO_FEW)
