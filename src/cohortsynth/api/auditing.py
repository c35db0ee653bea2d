"""Auditing a release for the privacy loss of each patient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from statistics import fmean
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from cohortsynth.api.aligned import read_aligned
from cohortsynth.api.assessment import PolicyLike, describe_input, load_result
from cohortsynth.api.cohort import Cohort, PathLike, paths_among, read
from cohortsynth.api.gate import publish
from cohortsynth.api.model import Model, Secrets, load
from cohortsynth.api.synthesizers import fit_synthesizer
from cohortsynth.audit.beliefs import Targets
from cohortsynth.audit.fits import FittedToOthers, Unmeasurable, expand_log_ratios, recover_fits
from cohortsynth.audit.gain import Gains, measure_gains
from cohortsynth.audit.influence import Fit, LogRatioExpansion
from cohortsynth.audit.measure import THOROUGH, Audited, Effort, Lines, default_effort, measure_loss
from cohortsynth.audit.result import Cost, EstimatorName, Loss
from cohortsynth.audit.secrets import check_secrets, choose_affordable_secrets, gain_secrets
from cohortsynth.audit.targets import choose_targets
from cohortsynth.audit.wording import gain_headline, loss_headline
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress, no_progress
from cohortsynth.core.files import Staging, stage_files
from cohortsynth.core.finding import Estimate, Finding
from cohortsynth.core.folder import Folder
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import AuditSpec, apply_overrides
from cohortsynth.core.streams import Purpose, resolve_seed, stream
from cohortsynth.core.wording import format_names, option
from cohortsynth.core.workers import workers
from cohortsynth.data.align import align_table
from cohortsynth.data.cells.spell import guard_formulas
from cohortsynth.data.dataset import Dataset, RowBlocks
from cohortsynth.evaluate.copies import find_copies
from cohortsynth.evaluate.records import AuditResult
from cohortsynth.evaluate.utility import measure_utility
from cohortsynth.evaluate.verdict import audit_objections
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.sampling import sample_table

_TEXTS = ("secret", "alternative", "note", "gain_secret")
_COST_COPIES = 3


class Audit:
    """The privacy loss of a release. Get one from `audit`."""

    def __init__(self, result: AuditResult, patients: pl.DataFrame | Path | None, report: Path | None) -> None:
        self._result = result
        self._patients = patients
        self._report = report

    def __repr__(self) -> str:
        return f"<Audit: {loss_headline(self._result.loss)}>"

    @property
    def passed(self) -> bool:
        """False when the gain or the loss is past the policy or the model's budget, or real patients were copied."""
        return not self._result.objections

    @property
    def maximum(self) -> float | None:
        """The loss of the most exposed patient, or None if it was not measured."""
        return next((one.maximum for one in self._result.loss.measured), None)

    def patients(self) -> pl.DataFrame:
        """The lines of patient-loss.csv. They are as confidential as the real data."""
        if self._patients is None:
            raise InputError("not_measured", f"There is no line for any patient. {loss_headline(self._result.loss)}")
        if isinstance(self._patients, Path):
            return pl.read_csv(self._patients, glob=False, schema_overrides=dict.fromkeys(_TEXTS, pl.String))
        return self._patients

    def to_dict(self) -> dict[str, Any]:
        """The aggregates, in the shape of audit.json."""
        return self._result.model_dump(mode="json")

    def summary(self) -> str:
        """For people to read."""
        result = self._result
        lines = [*result.objections, *gain_headline(result.gains), loss_headline(result.loss), *result.loss.warnings]
        return "\n".join(lines)


@contextmanager
def loss_lines(staging: Staging, folder: Folder) -> Iterator[Lines]:
    """The file comes into being with its first lines."""
    files: list[BinaryIO] = []

    def write(lines: pl.DataFrame) -> None:
        if first := not files:
            files.append(staging.path_for(folder.losses).open("wb"))
        guarded = [guard_formulas(lines[name]).alias(name) for name in _TEXTS if name in lines]
        lines.with_columns(guarded).write_csv(files[0], include_header=first)

    try:
        yield write
    finally:
        for file in files:
            file.close()


def _costs(generator: Generator, real: Dataset, seed: int, executor: Executor) -> tuple[Cost, ...]:
    """From data sets that are drawn for this alone, with and without the budget, and never written."""
    if not generator.budget or generator.budget.tightening is None:
        return ()
    table, seed, means = real.table, int(stream(seed, Purpose.BUDGET_COST).integers(2**62)), []
    free = real.with_settings(table.spec._replace(audit=AuditSpec(), model=generator.spec.model))
    for model in (fit_synthesizer(free, generator.rows, 1, None, executor, no_progress).generator, generator):
        model = model._replace(key=generator.key)  # the same random numbers for both
        made = (sample_table(model, len(table), seed, copy, executor, no_progress) for copy in range(_COST_COPIES))
        scores = [measure_utility(table, align_table(one, table, "synthetic"), seed) for one in made]
        means.append({measure: fmean(s[measure] for s in scores if measure in s) for measure in scores[0]})
    without, within = means
    return tuple(Cost(measure=m, without_budget=without[m], with_budget=within[m]) for m in without if m in within)


def _gain_finding(gains: Gains, note: str) -> Finding:
    worst = int(gains.gain.argmax())
    prior, posterior = Estimate(value=gains.prior[worst]), Estimate(value=gains.posterior[worst])
    gain = max(posterior.value - prior.value, 0)
    return Finding(
        measure="gain", subject=gains.secret, value=gain, reference=0, real=prior, synthetic=posterior, note=note
    )


def _with_gains(write: Lines, targets: Targets, gains: Sequence[Gains], lines: pl.DataFrame) -> None:
    """Each target's line gets their largest gain, and its secret."""
    if not gains:
        return write(lines)
    each = np.array([own.gain for own in gains])
    secrets = pl.Series([own.secret for own in gains]).gather(each.argmax(axis=0))
    more = pl.DataFrame({"row": targets.table.rows + 1, "gain": each.max(axis=0).round(8), "gain_secret": secrets})
    write(lines.join(more, on="row", how="left", maintain_order="left"))


@dataclass(frozen=True)
class Auditor:
    """How releases are audited. A real table that the model was `just_fitted` to cannot be the wrong one."""

    policy: Policy
    seed: int
    executor: Executor
    progress: Progress
    refits: int | None = None
    estimator: EstimatorName = "refit"
    just_fitted: bool = False

    def _effort(self, named: bool, fits: Sequence[Fit]) -> Effort:
        if self.refits is not None:
            return Effort(None, self.refits)
        if named:
            return THOROUGH
        return default_effort(fits) if self.policy.limits.privacy_loss is None else THOROUGH._replace(worst=1)

    def _loss(
        self,
        generator: Generator,
        real: Dataset,
        exposures: Sequence[LogRatioExpansion],
        copies: Sequence[RowBlocks],
        write: Lines,
    ) -> Loss:
        """For the secrets in the table's spec and in the budget; without any, for each category."""
        table, budgeted = real.table, generator.budget.secrets if generator.budget else ()
        named = check_secrets(table, [*table.spec.audit.secrets, *budgeted])
        secrets, beyond = (named, []) if named else choose_affordable_secrets(generator, table)
        if beyond and self.policy.limits.privacy_loss is not None:  # a limit is not met where it is not measured
            secrets, beyond = [*secrets, *beyond], []
        if not secrets:
            why = "is too large to screen unasked" if beyond else "has no category"
            return Loss(note=f"the table {why}; name a column with --secret", budget=generator.budget)
        fits = [exposure.fit for exposure in exposures]
        audited = Audited(generator, fits, real.blocks, secrets, self._effort(bool(named), fits), self.estimator)
        loss = measure_loss(audited, copies, self.seed, self.executor, self.progress, write, exposures)
        note = (
            f"Not measured, being past the cap on work: {format_names(beyond)}. Name them with --secret."
            if beyond
            else ""
        )
        return loss._replace(note=note, costs=_costs(generator, real, self.seed, self.executor))

    def audit(
        self, generator: Generator, real: Dataset, copies: Sequence[RowBlocks], write: Lines
    ) -> tuple[Loss, list[Finding]]:
        """The privacy loss, and the intruder's largest gain on each secret."""
        generator, secrets = generator.timed_by(real.table), gain_secrets(real.table)
        self.progress("Auditing", 0, 1)
        try:
            fits = recover_fits(generator, real.blocks, self.executor)
        except Unmeasurable as reason:
            if isinstance(reason, FittedToOthers) and not self.just_fitted:
                raise InputError(
                    "tables_differ", f"Give the real table exactly as it was given to fit or run: {reason}."
                ) from None
            return Loss(note=str(reason), budget=generator.budget), [Finding(measure="gain", note=str(reason))]
        exposures = expand_log_ratios(generator, fits, copies, self.executor)
        targets, limit = choose_targets(generator, fits, real, secrets, self.executor), self.policy.limits.gain
        gains = measure_gains(generator, targets, exposures, secrets, limit, self.executor, self.progress)
        note = (
            f"of the {len(targets.table):,} patients with most leverage"
            if len(targets.table) < real.blocks.rows
            else ""
        )
        loss = self._loss(generator, real, exposures, copies, partial(_with_gains, write, targets, gains))
        return loss, [_gain_finding(own, note) for own in gains]


def _as_fitted(real: Any, generator: Generator, progress: Progress) -> Cohort:
    """A file or a frame is read with the roles and types that the model has."""
    if not isinstance(real, Cohort):
        try:
            return read(real, progress=progress, spec=generator.spec.model_dump())
        except InputError as error:
            raise InputError(
                "tables_differ",
                f"The real table cannot be read by the spec that the model was fitted with. {error.template}",
            ) from None
    if real._table.domain.types.keys() != generator.spec.columns.keys():
        raise InputError(
            "tables_differ", "The model was fitted to a table with other columns. Give the real table that was fitted."
        )
    return real


def audit(
    model: Model | PathLike,
    real: Any,
    synthetic: Any,
    out: PathLike | None = None,
    *,
    secret: Secrets = None,
    estimator: str = "refit",
    refits: int | None = None,
    policy: PolicyLike = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
) -> Audit:
    """Measure how much a release says about each patient's `secret`. `synthetic` is a table, or a list of all the
    copies released. `refits` refits that many alternatives, where the default stops once the worst are settled.
    """
    from cohortsynth.report.pages import render_audit

    if estimator not in ("refit", "importance"):
        raise InputError("bad_option", f"There is no estimator {estimator!r}. Use 'refit' or 'importance'.")
    if refits is not None and (not isinstance(refits, Integral) or refits < 0):
        raise InputError("bad_option", f"{option('refits')} must be a whole number, 0 or more.")
    released = list(synthetic) if isinstance(synthetic, list | tuple) else [synthetic]
    if not released:
        raise InputError("bad_option", "Give at least one synthetic table.")
    rules, folder = load_settings(Policy, policy), None if out is None else Folder(Path(out))
    model = model if isinstance(model, Model) else load(model)
    generator, progress, frames = model._generator, progress or no_progress, list[pl.DataFrame]()
    protected = (*model._inputs, *paths_among(real, policy, *released))
    with workers(jobs, cluster) as executor, (folder.staged if folder else stage_files)(protected) as staging:
        cohort = _as_fitted(real, generator, progress)
        spec = cohort._table.spec._replace(model=generator.spec.model, audit=generator.spec.audit)
        dataset = cohort._dataset.with_settings(apply_overrides(spec, audit={"secrets": secret or None}))
        copies = [read_aligned(one, dataset.sample_with_coverage_rows(), "synthetic", least=1) for one in released]
        inputs = [describe_input("real", cohort, dataset), *map(partial(describe_input, "synthetic"), released, copies)]
        if len({one.sha256 for one in inputs[1:]}) < len(copies):
            raise InputError("bad_option", "One synthetic table is given twice. Give each released copy once.")
        how: EstimatorName = "refit" if estimator == "refit" else "importance"
        auditor = Auditor(rules, resolve_seed(seed or 0), executor, progress, refits, how)
        with loss_lines(staging, folder) if folder else nullcontext(frames.append) as write:
            loss, gains = auditor.audit(generator, dataset, [one.blocks for one in copies], write)
        further = {str(at): one.blocks for at, one in enumerate(copies[1:], 2)}
        copied, _ = find_copies(dataset, copies[0], further, rules.confidence, executor, progress)
        result = AuditResult(
            cohortsynth=version("cohortsynth"),
            inputs=tuple(inputs),
            limit=rules.limits.privacy_loss,
            objections=tuple(audit_objections(copied, gains, loss, rules)),
            loss=loss,
            min_shown=dataset.table.thresholds.min_shown,
            gain_limit=rules.limits.gain,
            gains=tuple(gains),
        )
        if not folder:
            return Audit(result, pl.concat(frames) if frames else None, None)
        report = folder.page("audit")
        staging.path_for(folder.restricted("audit.json")).write_bytes(result.model_dump_json(indent=1).encode())
        publish(staging, folder, {report: render_audit(result).encode()}, result)
    return Audit(result, folder.losses if loss.secrets else None, report)


def load_audit(path: PathLike) -> Audit:
    """Open an audit.json. It has no line for any patient."""
    return Audit(load_result(AuditResult, "audit", Path(path), "audit"), None, None)
