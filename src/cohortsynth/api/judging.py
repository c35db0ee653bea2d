"""From the measures and the features' own results to an assessment with its decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

from cohortsynth.auditing.objections import describe_missing_loss, loss_objections
from cohortsynth.auditing.result import Loss
from cohortsynth.evaluate.charts import draw_charts
from cohortsynth.evaluate.headlines import write_headlines
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.measures import run_measures
from cohortsynth.evaluate.omissions import Omission
from cohortsynth.evaluate.records import Input
from cohortsynth.evaluate.rounding import Rounding
from cohortsynth.evaluate.rule_screen import screen_rules
from cohortsynth.evaluate.verdict import decide, summarise_grades
from cohortsynth.panel.result import Panel
from cohortsynth.report.result import Result
from cohortsynth.vae.result import Latent


@dataclass(frozen=True)
class Context:
    """What goes into an assessment besides the findings."""

    files: Sequence[Input]
    notes: Sequence[str] = ()
    omissions: Sequence[Omission] = ()
    simulated: bool = False
    generator: str | None = None
    control: Literal["holdout", "rehearsal"] | None = None  # of attacks that are taken over from an earlier run
    panel: Panel | None = None
    latent: Latent | None = None
    loss: Loss | None = None


def _describe_samples(inputs: AssessmentInputs) -> list[str]:
    datasets = {"real": inputs.real, "synthetic": inputs.synthetic}
    samples = [f"{len(d.table):,} of the {d.blocks.rows:,} {role} rows" for role, d in datasets.items() if d.is_sample]
    if not samples:
        return []
    notes = [
        f"Representativeness, utility, the rule screen and the figures are of a random sample: "
        f"{' and '.join(samples)}. Each 95% interval is for the value that all rows would give, and a figure "
        "without one, such as a test, describes the sample. The checks for copies, the distances and the attacks "
        "search every row."
    ]
    if inputs.split_halves.splits and inputs.real.is_sample:
        half = len(inputs.split_halves.splits[0].members.table)
        notes.append(f"The attacks were rehearsed on a model of half that sample, {half:,} patients.")
    return notes


def _name_controls(inputs: AssessmentInputs, context: Context) -> Literal["holdout", "rehearsal"] | None:
    if inputs.holdout is not None:
        return "holdout"
    return "rehearsal" if inputs.split_halves.splits else context.control


def judge(inputs: AssessmentInputs, context: Context) -> Result:
    policy = inputs.policy
    thresholds = inputs.real.table.thresholds
    findings = run_measures(inputs)
    charts = draw_charts(inputs, findings)
    grades = summarise_grades(findings, context.panel.grade if context.panel else None)
    unknown = describe_missing_loss(context.loss, policy) + (context.panel.objections(policy) if context.panel else [])
    verdict = decide(findings, grades, policy, loss_objections(context.loss, policy), unknown)
    control = _name_controls(inputs, context)
    error = (1 / len(inputs.real.table) + 1 / len(inputs.synthetic.table)) ** 0.5
    rounding = Rounding.of(context.files, thresholds.min_shown, policy)
    headlines, other_damage = write_headlines(findings, charts.pairs, verdict, error, control == "rehearsal", rounding)
    return Result(
        cohortsynth=version("cohortsynth"),
        inputs=tuple(context.files),
        simulated=context.simulated,
        generator=context.generator,
        control=control,
        min_count=thresholds.min_count,
        min_shown=thresholds.min_shown,
        policy=policy,
        verdict=verdict,
        grades=grades,
        headlines=headlines,
        other_damage=other_damage,
        findings=tuple(findings),
        charts=charts,
        omissions=tuple(context.omissions),
        rules=screen_rules(inputs.real.table, inputs.synthetic.table),
        panel=context.panel,
        latent=context.latent,
        loss=context.loss,
        notes=(*_describe_samples(inputs), *context.notes),
    )
