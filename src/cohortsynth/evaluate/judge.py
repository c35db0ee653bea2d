"""Running every measure on a real and a synthetic table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Literal

import numpy as np

from cohortsynth.audit.result import Loss
from cohortsynth.core.arrays import Bools
from cohortsynth.core.executor import Executor, Progress
from cohortsynth.core.finding import Finding
from cohortsynth.core.policy import Policy
from cohortsynth.core.streams import Purpose, stream
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.table import Table
from cohortsynth.evaluate import charts
from cohortsynth.evaluate.attacks import ATTACKS, MOST_TARGETS, CodedSplit, run_attacks
from cohortsynth.evaluate.copies import find_copies
from cohortsynth.evaluate.distances import Closeness, measure_closeness
from cohortsynth.evaluate.fidelity import measure_fidelity
from cohortsynth.evaluate.headlines import write_headlines
from cohortsynth.evaluate.membership import HALF_SIZE, MEMBERSHIP, SplitReleases, calibrated_attack, pick_strongest
from cohortsynth.evaluate.neighbour_search import NeighbourSearch
from cohortsynth.evaluate.patients import code_tables
from cohortsynth.evaluate.records import Input, Result
from cohortsynth.evaluate.rounding import Rounding
from cohortsynth.evaluate.rule_screen import screen_rules
from cohortsynth.evaluate.verdict import decide, grade_finding, summarise_grades
from cohortsynth.panel.result import Panel
from cohortsynth.vae.result import Latent

_NO_CONTROL = "there is no control group: give --holdout, real patients whom the generator never saw"
_NO_GAIN = Finding(measure="gain", note="it needs the model that made the table")


@dataclass(frozen=True)
class AttackSplit:
    """Patients whom a model saw, what it made, and any control patients, whom it did not see."""

    members: Dataset
    release: Dataset
    controls: Table | None = None

    def coded(self, seed: int, executor: Executor, progress: Progress) -> CodedSplit:
        tables = [self.members.table, self.release.table, *([] if self.controls is None else [self.controls])]
        (schema, patients), rng = code_tables(tables), stream(seed, Purpose.SEARCH_RANKS)
        members = NeighbourSearch.of(schema, patients[0], self.members, rng, executor, progress)
        release = NeighbourSearch.of(schema, patients[1], self.release, rng, executor, progress)
        return CodedSplit(members, release, None if self.controls is None else patients[2])


@dataclass(frozen=True)
class SplitHalves:
    """Models of random halves of the real patients. `trials` are attacked in place of a release that has no controls.
    `halves` are for the calibrated attack, and `lacking` says why there are none though that was due."""

    trials: Sequence[AttackSplit] = ()
    halves: Sequence[tuple[Bools, Table]] = ()  # who was in each, and what it released
    lacking: str = ""


@dataclass(frozen=True)
class AssessmentInputs:
    real: Dataset
    synthetic: Dataset
    inputs: Sequence[Input]
    policy: Policy
    seed: int
    holdout: Table | None = None
    rehearsals: SplitHalves | None = None  # None where the generator is not ours to fit again
    simulated: bool = False
    generator: str | None = None
    further: Mapping[str, Dataset] = field(default_factory=dict)  # the other copies that were released, by name
    notes: Sequence[str] = ()
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None
    gains: Sequence[Finding] = (_NO_GAIN,)
    attacked: Sequence[Finding] = ()  # what the attacks found when these same files were judged before
    control: Literal["holdout", "rehearsal"] | None = None  # and against which controls

    def coded(self, executor: Executor, progress: Progress) -> CodedSplit:
        return AttackSplit(self.real, self.synthetic, self.holdout).coded(self.seed, executor, progress)


def _with_controls(case: AssessmentInputs, coded: CodedSplit, executor: Executor, progress: Progress) -> list[Finding]:
    """On all the copies together."""
    if case.rehearsals and case.rehearsals.trials:
        trials = [trial.coded(case.seed, executor, progress) for trial in case.rehearsals.trials]
        return run_attacks(trials, case.policy, case.seed, HALF_SIZE)
    if case.further and case.holdout is not None:
        together = Dataset.joined([case.synthetic, *case.further.values()])
        coded = AttackSplit(case.real, together, case.holdout).coded(case.seed, executor, progress)
    return run_attacks([coded], case.policy, case.seed)


def run_calibrated_attack(
    real: Table, rehearsals: SplitHalves | None, policy: Policy, seed: int, executor: Executor
) -> list[Finding]:
    """Nothing, where there are no halves for it."""
    if not rehearsals or not rehearsals.halves:
        return []
    inside, releases = zip(*rehearsals.halves, strict=True)
    schema, (patients, *released) = code_tables([real, *releases])
    targets = stream(seed, Purpose.CALIBRATION_TARGETS).permutation(len(real)) < 2 * MOST_TARGETS
    return calibrated_attack(
        schema, patients, SplitReleases(np.array(inside), released), targets, policy.confidence, executor
    )


def _attacked(
    case: AssessmentInputs, coded: CodedSplit, near: Closeness, executor: Executor, progress: Progress
) -> list[Finding]:
    lacking = case.rehearsals.lacking if case.rehearsals else ""
    found = _with_controls(case, coded, executor, progress)
    if not found:
        found = [near.membership, *(Finding(measure=m, note=lacking or _NO_CONTROL) for m in ATTACKS[1:])]
    found += run_calibrated_attack(case.real.table, case.rehearsals, case.policy, case.seed, executor)
    overall = [pick_strongest(found, measure, case.policy, lacking) for measure in MEMBERSHIP]
    # Each attack's AUC is shown; of the members found, only the most.
    others = [f for f in found if f.measure not in MEMBERSHIP or (f.measure == "membership" and f.value is not None)]
    return [*overall, *others]


def leakage(
    case: AssessmentInputs, coded: CodedSplit, executor: Executor, progress: Progress
) -> tuple[list[Finding], Closeness]:
    """The checks and the attacks; and the distances, which share their searches."""
    confidence, further = case.policy.confidence, {name: copy.blocks for name, copy in case.further.items()}
    rows, identifiers = find_copies(case.real, case.synthetic, further, confidence, executor, progress)
    near = measure_closeness(coded.members, coded.release, confidence, stream(case.seed, Purpose.CLOSENESS))
    attacked = case.attacked or _attacked(case, coded, near, executor, progress)
    return [*rows, near.near_copies, *identifiers, *attacked, *case.gains], near


def _sample_notes(case: AssessmentInputs) -> list[str]:
    tables = (("real", case.real), ("synthetic", case.synthetic))
    samples = [f"{len(t.table):,} of the {t.blocks.rows:,} {role} rows" for role, t in tables if t.is_sample]
    if not samples:
        return []
    notes = [
        f"Representativeness, utility, the rule screen and the figures are of a random sample: "
        f"{' and '.join(samples)}. Each 95% interval is for the value that all rows would give, and a figure "
        "without one, such as a test, describes the sample. The checks for copies, the distances and the attacks "
        "search every row."
    ]
    if case.rehearsals and case.rehearsals.trials and case.real.is_sample:
        half = len(case.rehearsals.trials[0].members.table)
        notes.append(f"The attacks were rehearsed on a model of half that sample, {half:,} patients.")
    return notes


def judge(case: AssessmentInputs, progress: Progress, executor: Executor) -> Result:
    coded = case.coded(executor, progress)
    schema = coded.members.schema
    alike = measure_fidelity(coded.members, coded.release, case.seed, executor, progress)
    of_leakage, (of_distance, ratios, _, _) = leakage(case, coded, executor, progress)
    findings = [grade_finding(f) for f in (*alike.findings, *of_distance, *of_leakage)]
    grades = summarise_grades(findings, case.panel)
    rounding = Rounding.of(case.inputs, schema.min_shown, case.policy)
    verdict = decide(findings, grades, case.policy, case.loss, case.panel)
    control = "rehearsal" if case.rehearsals and case.rehearsals.trials else case.control
    control = control if case.holdout is None else "holdout"
    return Result(
        cohortsynth=version("cohortsynth"),
        inputs=tuple(case.inputs),
        simulated=case.simulated,
        generator=case.generator,
        control=control,
        min_count=schema.thresholds.min_count,
        min_shown=schema.min_shown,
        policy=case.policy,
        verdict=verdict,
        grades=grades,
        headlines=write_headlines(findings, alike.charts.pairs, verdict, alike.error, control == "rehearsal", rounding),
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
