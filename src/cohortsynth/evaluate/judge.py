"""Running every measure on a real and a synthetic table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

from cohortsynth.core.blocks import Progress
from cohortsynth.core.finding import Finding
from cohortsynth.core.latent_result import Latent
from cohortsynth.core.loss_result import Loss
from cohortsynth.core.panel_result import Panel
from cohortsynth.core.policy import Policy
from cohortsynth.core.streams import stream
from cohortsynth.evaluate import charts, margins, propensity, survival
from cohortsynth.evaluate.assessment import Charts, Input, Plot, Result
from cohortsynth.evaluate.associations import all_subsets, associations
from cohortsynth.evaluate.attacks import ATTACKS, attacks
from cohortsynth.evaluate.copies import copied_identifiers, exact_copies, near_copies
from cohortsynth.evaluate.distances import distances
from cohortsynth.evaluate.hazard_ratios import CoxModel, hazard_ratios
from cohortsynth.evaluate.headlines import headlines
from cohortsynth.evaluate.patients import Patients, Schema, code_tables
from cohortsynth.evaluate.reference import with_references
from cohortsynth.evaluate.rule_screen import screen_rules
from cohortsynth.evaluate.verdict import graded, grades_of, verdict_of
from cohortsynth.tables.table import Table

_NO_CONTROL = "there is no control group: give --holdout, real patients whom the generator never saw"


@dataclass(frozen=True)
class Trial:
    """What the attacks work on: patients whom a model saw, patients whom it did not, and what it made."""

    members: Table
    controls: Table
    release: Table


@dataclass(frozen=True)
class Case:
    real: Table
    synthetic: Table
    inputs: Sequence[Input]
    policy: Policy
    seed: int
    trial: Trial | None = None
    no_trial: str = _NO_CONTROL
    simulated: bool = False
    generator: str | None = None
    further: Sequence[Finding] = ()  # of the other copies that were released
    notes: Sequence[str] = ()
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None


def check_copy(real: Table, synthetic: Table, policy: Policy, subject: str) -> Finding:
    _, (ours, theirs) = code_tables([real, synthetic])
    return exact_copies(ours, theirs, policy.confidence, subject)


def leakage(case: Case, schema: Schema, real: Patients, synthetic: Patients) -> Iterator[Finding]:
    confidence = case.policy.confidence
    yield exact_copies(real, synthetic, confidence)
    yield from case.further
    yield near_copies(schema, real, synthetic, confidence, stream(case.seed, 2))
    yield from copied_identifiers(case.real, case.synthetic, confidence)
    if case.trial:
        own, groups = code_tables([case.trial.members, case.trial.controls, case.trial.release])
        yield from attacks(own, groups[0], groups[1], groups[2], case.policy, case.seed)
    else:
        yield from (Finding(measure=measure, note=case.no_trial) for measure in ATTACKS)


def _follow_up(
    schema: Schema, real: Patients, synthetic: Patients, splits: Sequence[tuple[Patients, Patients]]
) -> tuple[list[Finding], list[Plot]]:
    if not schema.spec.follow_up.event:
        measures = ("survival_mean", "survival_median", "km_gap", "log_rank", "cox_mean_overlap")
        return [Finding(measure=measure, note="the table has no follow-up") for measure in measures], []
    model = CoxModel.choose(schema, real)
    plan = survival.plan_survival(schema, real, model)
    findings = [
        finding
        for measure in (partial(survival.survival, plan), partial(hazard_ratios, model))
        for finding in with_references(measure, real, synthetic, splits, survival.POWERS)
    ]
    surprise = {f.subject: f.value or 0 for f in findings if f.measure == "log_rank"}
    return findings, list(charts.survival_plots(plan, real, synthetic, surprise))


def judge(case: Case, progress: Progress) -> Result:
    schema, (real, synthetic) = code_tables([case.real, case.synthetic])
    rng = stream(case.seed, 3)
    splits = [real.halves(rng) for _ in range(10 if len(real) <= 5000 else 4)]
    fidelity = [
        (partial(margins.margins, schema), splits, margins.POWERS),
        (partial(associations, schema, all_subsets(schema)), splits, {}),
        (partial(propensity.propensity, schema, case.seed), splits[:1], propensity.POWERS),
    ]
    findings = []
    for done, (measure, halves, powers) in enumerate(fidelity):
        progress("Assessing", done, 6)
        findings += with_references(measure, real, synthetic, halves, powers)
    progress("Assessing", 3, 6)
    of_follow_up, plots = _follow_up(schema, real, synthetic, splits)
    progress("Assessing", 4, 6)
    of_distance, ratios = distances(schema, real, synthetic, rng)
    progress("Assessing", 5, 6)
    findings = [graded(f) for f in (*findings, *of_follow_up, *of_distance, *leakage(case, schema, real, synthetic))]
    grades, pairs = grades_of(findings, case.panel), tuple(charts.pairs(schema, real, synthetic))
    verdict = verdict_of(findings, grades, case.policy, case.loss)
    rehearsed = case.trial is not None and case.trial.release is not case.synthetic
    return Result(
        cohortsynth=version("cohortsynth"),
        inputs=tuple(case.inputs),
        simulated=case.simulated,
        generator=case.generator,
        control="rehearsal" if rehearsed else "holdout" if case.trial else None,
        min_count=schema.least,
        policy=case.policy,
        verdict=verdict,
        grades=grades,
        headlines=headlines(findings, pairs, verdict, (1 / len(real) + 1 / len(synthetic)) ** 0.5, rehearsed),
        findings=tuple(findings),
        charts=Charts(
            distributions=tuple(charts.distributions(schema, real, synthetic)),
            pairs=pairs,
            survival=tuple(plots),
            nndr=None if of_distance[-1].value is None else charts.ratio_distribution(ratios, schema.least),
        ),
        rules=screen_rules(case.real, case.synthetic),
        panel=case.panel,
        latent=case.latent,
        loss=case.loss,
        notes=tuple(case.notes),
    )
