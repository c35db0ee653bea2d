"""How well the synthetic patients resemble the real ones: every measure and chart of that, under disclosure control."""

from functools import partial
from typing import NamedTuple

from cohortsynth.core.executor import Executor, Progress, Serial
from cohortsynth.core.finding import Finding
from cohortsynth.core.streams import Purpose, stream
from cohortsynth.evaluate import charts, margins, propensity, survival
from cohortsynth.evaluate.associations import all_subsets, compare_associations
from cohortsynth.evaluate.disclosure import apply_disclosure_control
from cohortsynth.evaluate.hazard_ratios import CoxModel, compare_hazard_ratios
from cohortsynth.evaluate.neighbour_search import NeighbourSearch
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.records import Charts, Plot
from cohortsynth.evaluate.reference import TablePair, make_folds, measure_with_references

_STAGES = 5  # of the progress shown; the last is the caller's
_MOST_SPLITS = 10
_SPLITS_OF_A_LARGE_TABLE = 4
_LARGE_TABLE = 5000
_OF_FOLLOW_UP = ("survival_mean", "survival_median", "km_gap", "log_rank", "cox_mean_overlap")


class Fidelity(NamedTuple):
    findings: list[Finding]  # not yet graded
    charts: Charts  # without that of the NNDR
    error: float  # the standard error of a difference between the tables, in SDs


def _comparison(real: Patients, synthetic: Patients, sampled: tuple[bool, bool], seed: int) -> TablePair:
    rng = stream(seed, Purpose.REFERENCE_SPLITS)
    splits = _MOST_SPLITS if len(real) <= _LARGE_TABLE else _SPLITS_OF_A_LARGE_TABLE
    tables = TablePair(real, synthetic, [real.halves(rng) for _ in range(splits)])
    if not any(sampled):
        return tables
    folds = make_folds(real, sampled[0], rng), make_folds(synthetic, sampled[1], rng)
    return tables._replace(folds=list(zip(*folds, strict=True)))


def _follow_up(schema: Schema, tables: TablePair, executor: Executor) -> tuple[list[Finding], list[Plot]]:
    model = CoxModel.choose(schema, tables.real)
    plan = survival.plan_survival(schema, tables.real, model)
    findings = measure_with_references(partial(survival.compare_survival, plan), tables, survival.POWERS, executor)
    findings += measure_with_references(partial(compare_hazard_ratios, model), tables, survival.POWERS, executor)
    surprise = {f.subject: f.value or 0 for f in findings if f.measure == "log_rank"}
    return findings, list(charts.survival_plots(plan, tables.real, tables.synthetic, surprise))


def measure_fidelity(
    members: NeighbourSearch, release: NeighbourSearch, seed: int, executor: Executor, progress: Progress
) -> Fidelity:
    as_read = members.schema, members.sample.patients, release.sample.patients
    schema, real, synthetic = apply_disclosure_control(*as_read)
    sampled = len(real) < len(members), len(synthetic) < len(release)
    tables = _comparison(real, synthetic, sampled, seed)
    progress("Assessing", 0, _STAGES)
    findings = measure_with_references(partial(margins.compare_margins, schema), tables, margins.POWERS, executor)
    progress("Assessing", 1, _STAGES)
    findings += measure_with_references(
        partial(compare_associations, schema, all_subsets(schema)), tables, {}, executor
    )
    progress("Assessing", 2, _STAGES)
    # One fit at a time, since scikit-learn changes the warning filters that all threads share.
    once = TablePair(real, synthetic, tables.splits[:1])
    findings += measure_with_references(
        partial(propensity.measure_propensity, schema, seed), once, propensity.POWERS, Serial()
    )
    progress("Assessing", 3, _STAGES)
    plots: list[Plot] = []
    if schema.roles.event:
        of_follow_up, plots = _follow_up(schema, tables, executor)
        findings += [survival.count_impossible(*as_read, any(sampled)), *of_follow_up]
    else:
        findings += [Finding(measure=measure, note="the table has no follow-up") for measure in _OF_FOLLOW_UP]
    progress("Assessing", 4, _STAGES)
    drawn = Charts(
        distributions=tuple(charts.distributions(schema, real, synthetic)),
        pairs=tuple(charts.pairs(schema, real, synthetic)),
        survival=tuple(plots),
        nndr=None,
    )
    return Fidelity(findings, drawn, error=(1 / len(real) + 1 / len(synthetic)) ** 0.5)
