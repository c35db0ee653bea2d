"""Running every measure on a real and a synthetic table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.finding import Finding
from cohortsynth.core.latent_result import Latent
from cohortsynth.core.loss_result import Loss
from cohortsynth.core.panel_result import Panel
from cohortsynth.core.policy import Policy
from cohortsynth.core.streams import stream
from cohortsynth.evaluate import charts
from cohortsynth.evaluate.assessment import Input, Result
from cohortsynth.evaluate.attacks import ATTACKS, Coded, attacks
from cohortsynth.evaluate.copies import copies_among
from cohortsynth.evaluate.crowd import Crowd
from cohortsynth.evaluate.distances import Closeness, closeness
from cohortsynth.evaluate.fidelity import fidelity
from cohortsynth.evaluate.headlines import headlines
from cohortsynth.evaluate.patients import code_tables
from cohortsynth.evaluate.rounding import Rounding
from cohortsynth.evaluate.rule_screen import screen_rules
from cohortsynth.evaluate.verdict import graded, grades_of, verdict_of
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Table

_NO_CONTROL = "there is no control group: give --holdout, real patients whom the generator never saw"


@dataclass(frozen=True)
class Trial:
    """Patients whom a model saw, what it made, and any control patients, whom it did not see."""

    members: Surveyed
    release: Surveyed
    controls: Table | None = None

    def coded(self, seed: int, executor: Executor, progress: Progress) -> Coded:
        tables = [self.members.table, self.release.table, *([] if self.controls is None else [self.controls])]
        (schema, patients), rng = code_tables(tables), stream(seed, 4)
        members = Crowd.of(schema, patients[0], self.members, rng, executor, progress)
        release = Crowd.of(schema, patients[1], self.release, rng, executor, progress)
        return Coded(members, release, None if self.controls is None else patients[2])


@dataclass(frozen=True)
class Case:
    real: Surveyed
    synthetic: Surveyed
    inputs: Sequence[Input]
    policy: Policy
    seed: int
    holdout: Table | None = None
    rehearsals: Sequence[Trial] = ()  # attacked in place of the release, which has no controls
    no_controls: str = _NO_CONTROL
    simulated: bool = False
    generator: str | None = None
    further: Mapping[str, Parts] = field(default_factory=dict)  # the other copies that were released, by name
    notes: Sequence[str] = ()
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None

    def coded(self, executor: Executor, progress: Progress) -> Coded:
        return Trial(self.real, self.synthetic, self.holdout).coded(self.seed, executor, progress)


def leakage(case: Case, coded: Coded, executor: Executor, progress: Progress) -> tuple[list[Finding], Closeness]:
    """The checks and the attacks; and the distances, which share their searches."""
    confidence = case.policy.confidence
    rows, identifiers = copies_among(case.real, case.synthetic, case.further, confidence, executor, progress)
    near = closeness(coded.members, coded.release, confidence, stream(case.seed, 2))
    trials = [trial.coded(case.seed, executor, progress) for trial in case.rehearsals] or [coded]
    attacked = attacks(trials, case.policy, case.seed) or [Finding(measure=m, note=case.no_controls) for m in ATTACKS]
    return [*rows, near.near_copies, *identifiers, *attacked], near


def _sample_notes(case: Case) -> list[str]:
    tables = (("real", case.real), ("synthetic", case.synthetic))
    samples = [f"{len(t.table):,} of the {t.parts.rows:,} {role} rows" for role, t in tables if t.is_sample]
    if not samples:
        return []
    notes = [
        f"Representativeness, utility, the rule screen and the figures are of a random sample: "
        f"{' and '.join(samples)}. Each 95% interval is for the value that all rows would give, and a figure "
        "without one, such as a test, describes the sample. The checks for copies, the distances and the attacks "
        "search every row."
    ]
    if case.rehearsals and case.real.is_sample:
        half = len(case.rehearsals[0].members.table)
        notes.append(f"The attacks were rehearsed on a model of half that sample, {half:,} patients.")
    return notes


def judge(case: Case, progress: Progress, executor: Executor) -> Result:
    coded = case.coded(executor, progress)
    schema = coded.members.schema
    alike = fidelity(coded.members, coded.release, case.seed, executor, progress)
    of_leakage, (of_distance, ratios, _) = leakage(case, coded, executor, progress)
    findings = [graded(f) for f in (*alike.findings, *of_distance, *of_leakage)]
    grades = grades_of(findings, case.panel)
    rounding = Rounding.of(case.inputs, schema.min_shown, case.policy)
    verdict = verdict_of(findings, grades, case.policy, case.loss, case.panel)
    rehearsed = bool(case.rehearsals)
    return Result(
        cohortsynth=version("cohortsynth"),
        inputs=tuple(case.inputs),
        simulated=case.simulated,
        generator=case.generator,
        control="rehearsal" if rehearsed else None if case.holdout is None else "holdout",
        min_count=schema.spec.model.min_count,
        min_shown=schema.min_shown,
        policy=case.policy,
        verdict=verdict,
        grades=grades,
        headlines=headlines(findings, alike.charts.pairs, verdict, alike.error, rehearsed, rounding),
        findings=tuple(findings),
        charts=alike.charts._replace(
            nndr=None if of_distance[-1].value is None else charts.ratio_distribution(ratios, schema.min_shown),
        ),
        rules=screen_rules(case.real.table, case.synthetic.table),
        panel=case.panel,
        latent=case.latent,
        loss=case.loss,
        notes=(*_sample_notes(case), *case.notes),
    )
