"""Survival in the two tables: overall, within groups, and by cause."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import erfc

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.finding import Finding
from cohortsynth.core.spec import TimeUnit
from cohortsynth.data.column import day_number
from cohortsynth.data.study_end import DAYS_IN
from cohortsynth.evaluate.associations import Subset, level_subsets, of_level
from cohortsynth.evaluate.disclosure import censor_few_events
from cohortsynth.evaluate.hazard_ratios import NO_FOLLOW_UP, CoxModel, choose_cox_model
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.margins import distribution_gaps
from cohortsynth.evaluate.metric import Metric, Placement
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.reference import finding_or_reason
from cohortsynth.stats.intervals import share_of
from cohortsynth.stats.survival import cumulative_incidence, kaplan_meier, log_rank, n_at_risk

_GRID_POINTS = 200
_AGE_GROUPS = (50, 60, 70, 80)
_TOO_FEW = "too few patients or events in one of the tables"

_FEWEST_ENTERED = 0.05  # of the patients, at risk at an age: before that, one early death would decide a curve
_WITHIN = (Placement("utility", "Survival within"),)
_ALWAYS_LISTED = ("survival_mean", "survival_median", "km_gap", "log_rank")
METRICS = (
    Metric("survival_mean", "Survival: mean gap"),
    Metric("survival_median", "Survival: median gap"),
    Metric("km_gap_by_age", "Largest gap between curves by age, with delayed entry"),
    Metric("impossible", "Share with impossible follow-up"),
    Metric("incidence_gap", "Largest gap in cumulative incidence"),
    Metric("km_gap", "Largest gap between curves", _WITHIN),
    Metric("log_rank", "Log-rank chi-squared", _WITHIN, power=0),
    Metric("log_rank_p_value", "Its p-value, at most", _WITHIN, power=0),
    Metric("time_ks", "Follow-up times: scaled Kolmogorov-Smirnov", _WITHIN, power=0),
)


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


def _of_cause(status: int, code: int) -> Subset:
    """A status too rare to be shown may have joined this one's code without being an event."""
    return lambda patients: of_level(status, code)(patients) & patients.event


def _strata(schema: Schema, real: Patients, model: CoxModel) -> tuple[Callable[[Patients], Ints], str]:
    age, sex, stage = map(schema.position, (schema.roles.age, schema.roles.sex, schema.roles.stage))
    numbers = len(schema.numbers)
    if age is not None and sex is not None and stage is not None and age < numbers <= min(sex, stage):
        sizes = 5, *(len(schema.categories[index - numbers].counts) for index in (sex, stage))

        def cells(p: Patients) -> Ints:
            groups = np.searchsorted(_AGE_GROUPS, p.numbers[age]), p.codes[sex - numbers], p.codes[stage - numbers]
            return np.where(np.isnan(p.numbers[age]), -1, np.ravel_multi_index(groups, sizes))

        return cells, "within age group, sex and stage"
    if (fit := model.fit(real)) and fit.converged:
        cuts = np.quantile(model.design(real) @ fit.coefficients, [0.2, 0.4, 0.6, 0.8])
        return lambda p: np.searchsorted(cuts, model.design(p) @ fit.coefficients), "within fifths of a Cox risk score"
    return lambda p: np.zeros(len(p), dtype=np.int64), "among all patients"


def plan_survival(schema: Schema, real: Patients, model: CoxModel) -> SurvivalPlan:
    roles = schema.roles
    real = real.followed()
    dated = roles.exit is not None and schema.domain.types[roles.exit] == "date"
    unit: TimeUnit | None = "days" if dated else None if roles.exit else roles.time_unit
    five_years = np.array([5 * 365.25 / DAYS_IN[unit][0] if unit else np.inf])
    in_reach = n_at_risk(real.time, five_years)[0] >= max(schema.min_compared, 0.05 * len(real))
    horizon = float(five_years[0] if in_reach else np.median(real.time))
    strata, within = _strata(schema, real, model)
    status = next(index for index, category in enumerate(schema.categories) if category.name == roles.event)
    category = schema.categories[status]

    return SurvivalPlan(
        schema=schema,
        unit=unit,
        horizon=horizon,
        description=f"at {'five years' if in_reach else 'the median follow-up'}, {within}",
        strata=strata,
        groups={"": lambda p: np.ones(len(p), dtype=bool)} | level_subsets(schema, without=schema.roles.outcome),
        causes={
            label: _of_cause(status, c) for c, label in enumerate(category.labels) if category.levels[c] in roles.events
        },
    )


def _impossible(schema: Schema, patients: Patients) -> Bools:
    """Those with no usable follow-up, or followed more than a rounding past the end of the study."""
    roles = schema.roles
    bad = np.isnan(patients.time)
    if roles.end_of_study and roles.entry:
        days = 1 if roles.exit or not roles.time_unit else DAYS_IN[roles.time_unit][0]
        # A unit for rounding, and 1.5% for those who count 30 days to the month.
        slack = 0 if roles.exit else days + 3 + 0.015 * patients.time * days * (days > 1)
        exits = patients.numbers[schema.numbers.index(roles.entry)] + patients.time * days
        bad = bad | (exits > day_number(roles.end_of_study) + slack)
    return np.asarray(bad)


def count_impossible(schema: Schema, real: Patients, other: Patients, is_sample: bool) -> Finding:
    """Of the tables as they were read, since top-coding moves the dates of entry. Too few real ones count as none."""
    ours = _impossible(schema, real)
    share = share_of(_impossible(schema, other), 0.95)
    return Finding(
        measure="impossible",
        value=share.value,
        interval=share[1:] if is_sample else None,
        reference=float(ours.mean()) if ours.sum() >= schema.min_shown else 0,
    )


def _strata_gaps(plan: SurvivalPlan, a: Patients, b: Patients) -> Iterator[Finding]:
    ours = plan.strata(a)
    theirs = plan.strata(b)
    horizon = np.array([plan.horizon])
    cells, counts = np.unique(ours, return_counts=True)
    cells = cells[(counts >= plan.schema.min_shown) & (cells >= 0)]
    gaps = [
        abs(kaplan_meier(a.time[x], a.event[x], horizon) - kaplan_meier(b.time[y], b.event[y], horizon))[0]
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


def _grid(time: Floats, min_shown: int) -> Floats:
    """Up to the 90th percentile of follow-up, and while enough patients remain."""
    return np.linspace(0, min(np.quantile(time, 0.9), np.sort(time)[-min_shown]), _GRID_POINTS)


def _comparable(schema: Schema, real: Patients, other: Patients) -> bool:
    """Real events that are too few to be shown count as none, so only far more of the other's can be told from them."""
    if min(len(real), len(other)) < schema.min_compared:
        return False
    expected = other.event.mean() * len(real)
    return bool(real.event.sum() >= schema.min_shown or expected >= 2 * schema.min_shown)


def _within(schema: Schema, title: str, real: Patients, other: Patients) -> Iterator[Finding]:
    gap = z = times = np.nan
    if min(len(real), len(other)) >= schema.min_compared:
        times = distribution_gaps(real.time, other.time)[1].max() / (1 / len(real) + 1 / len(other)) ** 0.5
    if _comparable(schema, real, other):
        real = censor_few_events(real, schema.min_shown)
        grid = _grid(real.time, schema.min_shown)
        ours, theirs = (kaplan_meier(p.time, p.event, grid) for p in (real, other))
        gap = float(np.abs(ours - theirs).max())
        time = np.append(real.time, other.time)
        event = np.append(real.event, other.event)
        z = log_rank(time, event, np.arange(len(time)) >= len(real))
    yield finding_or_reason("time_ks", title, times, _TOO_FEW)
    yield finding_or_reason("km_gap", title, gap, _TOO_FEW)
    statistic = finding_or_reason("log_rank", title, z**2, _TOO_FEW)
    remark = f"synthetic survival is {'worse' if z > 0 else 'better'}"
    yield statistic._replace(remark=remark) if abs(z) > 0 else statistic
    yield finding_or_reason("log_rank_p_value", title, erfc(abs(z) / 2**0.5), _TOO_FEW)


def _gap_by_age(schema: Schema, entry: int, real: Patients, other: Patients) -> float:
    """Each patient is at risk from their age at entry. The curves cover the ages at which enough real ones are."""
    start = real.numbers[entry]
    ages = np.linspace(start.min(), (start + real.time).max(), _GRID_POINTS)
    ages = ages[n_at_risk(start + real.time, ages, start) >= max(schema.min_compared, _FEWEST_ENTERED * len(real))]
    if not len(ages) or not _comparable(schema, real, other):
        return np.nan

    def curve(patients: Patients) -> Floats:
        start = np.maximum(patients.numbers[entry], ages[0])
        stop = patients.numbers[entry] + patients.time
        followed = stop > start
        return kaplan_meier(stop[followed], patients.event[followed], ages, start[followed])

    return float(np.abs(curve(real) - curve(other)).max())


def compare_survival(plan: SurvivalPlan, real: Patients, other: Patients) -> Iterator[Finding]:
    schema = plan.schema
    real = real.followed()
    other = other.followed()
    yield from _strata_gaps(plan, real, other)
    entry = schema.position(schema.roles.entry)
    if entry is not None and schema.roles.exit and not schema.is_date(entry):
        yield finding_or_reason("km_gap_by_age", "", _gap_by_age(schema, entry, real, other), _TOO_FEW)
    for title, group in plan.groups.items():
        yield from _within(schema, title, real.take(group(real)), other.take(group(other)))
    for label, cause in plan.causes.items():
        gap = np.nan
        if _comparable(schema, real, other):
            grid = _grid(real.time, schema.min_shown)
            ours, theirs = (cumulative_incidence(p.time, p.event, cause(p), grid) for p in (real, other))
            gap = float(np.abs(ours - theirs).max())
        yield finding_or_reason("incidence_gap", label, gap, _TOO_FEW)


def choose_plan(inputs: AssessmentInputs) -> SurvivalPlan:
    return plan_survival(inputs.compared.schema, inputs.compared.tables.real, inputs.shared(choose_cox_model))


def measure(inputs: AssessmentInputs) -> list[Finding]:
    endpoint = inputs.real.table.roles.event
    if not endpoint:
        return [Finding(measure=name, note=NO_FOLLOW_UP) for name in _ALWAYS_LISTED]
    members, release, _ = inputs.coded
    is_sample = inputs.real.is_sample or inputs.synthetic.is_sample
    impossible = count_impossible(members.schema, members.sample.patients, release.sample.patients, is_sample)
    findings = inputs.compare(partial(compare_survival, inputs.shared(choose_plan)), METRICS)
    return [finding._replace(endpoint=endpoint) for finding in (impossible, *findings)]
