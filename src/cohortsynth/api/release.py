"""The whole job: read, fit, sample, assess, and lay out the output folder."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from cohortsynth.api.assessment import Assessment, PolicyLike, described, stage_assessment, survey_beside
from cohortsynth.api.cohort import Cohort, Options, PathLike, announce, paths_among, read, stage_spec, stage_table
from cohortsynth.api.model import Model, Secrets, draw_copies, fitted, settled, stage_model
from cohortsynth.api.privacy import Auditor, loss_lines
from cohortsynth.api.rehearsal import rehearsals
from cohortsynth.core.blocks import Executor, Progress, nearby, silent, workers
from cohortsynth.core.errors import InputError, counted
from cohortsynth.core.files import Staging, staged
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.streams import settle_seed
from cohortsynth.evaluate.assessment import Input
from cohortsynth.evaluate.judge import Case, judge
from cohortsynth.generate.registry import CLOSES, LABEL, simulate_registry
from cohortsynth.generate.sampling import sample_parts
from cohortsynth.generate.vae.model import Vae
from cohortsynth.store.folder import Folder
from cohortsynth.tables.align import aligned_parts, aligned_survey
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.spool import spooled

_CELLS_HELD = 10_000_000


@dataclass(frozen=True)
class Release:
    """What a run read, fitted, found and wrote. Unless the assessment passed, `synthetic` lies in restricted/."""

    real: Cohort
    model: Model
    assessment: Assessment
    synthetic: tuple[Path, ...]
    report: Path
    restricted: tuple[Path, ...]


@dataclass(frozen=True)
class _Writing:
    """What writing the copies of a run needs."""

    stack: ExitStack
    staging: Staging
    executor: Executor
    progress: Progress

    def copies(
        self, model: Model, paths: list[Path], rows: int | None, seed: int
    ) -> tuple[Surveyed, list[Parts], list[Input]]:
        """The first copy, the rows of each, and their files. Copies too many to hold are drawn again when needed."""
        first, drawn, inputs = None, list[Parts](), []
        copies = draw_copies(model, len(paths), rows, seed, None, self.executor, self.progress)
        for copy, (path, (whole, progress)) in enumerate(zip(paths, copies, strict=True), 1):
            # The first is read several times more. A cluster's workers may not see this disk, and draw it again.
            if copy == 1 and whole.is_sample and nearby(self.executor) is self.executor:
                whole = self.stack.enter_context(spooled(whole, path.parent))
            first, file = first or whole, stage_table(self.staging, whole, path, self.executor, progress)
            inputs.append(described("synthetic", file, whole)._replace(name=path.name))
            held = copy == 1 or copy * whole.parts.rows * len(whole.table.columns) <= _CELLS_HELD
            drawn.append(whole.parts if held else sample_parts(model._generator, whole.parts.rows, seed, copy))
        assert first is not None
        return first, drawn, inputs


def _generator(model: Model) -> str:
    core, spec = model._generator.core, model._generator.spec
    return f"{core.description(spec)}, withholding levels and extremes of fewer than {spec.model.min_count} patients"


def run(
    data: Any,
    out: PathLike,
    *,
    method: str | None = None,
    model: str | int | None = None,
    shrink: bool | None = None,
    secret: Secrets = None,
    max_loss: float | None = None,
    rows: int | None = None,
    copies: int = 1,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    holdout: Any = None,
    policy: PolicyLike = None,
    **options: Unpack[Options],
) -> Release:
    """Fit, sample and assess. The synthetic data go to OUT/release if the assessment passes, with the report."""
    folder, rules, progress = Folder(Path(out)), load_settings(Policy, policy), progress or silent
    with workers(jobs, cluster) as executor, ExitStack() as stack:
        progress("Reading", 0, 1)
        real = read(data, progress=progress, **options)
        whole = real._whole.changed(table := settled(real, method, model, shrink, secret, max_loss))
        seed, known = settle_seed(table.spec.seed if seed is None else seed), whole.with_witnesses()
        controls = None if holdout is None else survey_beside(holdout, known, "holdout")
        held, released = (folder.synthetic(table.layout.extension, copies, place) for place in (False, True))
        model_path, spec_path = folder.restricted("model.zip"), folder.restricted("spec.toml")
        generator = fitted(table, whole.parts, rows, copies, executor, progress)
        announce((made_by := Model(generator, real._inputs)).notes)
        protected = paths_among(real, holdout, policy)

        staging = stack.enter_context(staged(protected))
        stage_spec(staging, real, table.spec._replace(seed=seed), spec_path)
        stage_model(staging, made_by, model_path)
        first, drawn, files = _Writing(stack, staging, executor, progress).copies(made_by, held, rows, seed)
        made, inputs = aligned_survey(first, known, "synthetic"), [described("real", real, whole), *files]
        notes = ["Every copy was checked for copied patients; all other figures are of the first."] * (copies > 1)
        trials = []
        if controls is not None:
            announce(controls.table.notes)
            notes += controls.table.notes
            inputs.append(described("holdout", holdout, controls))
        else:
            progress("Rehearsing", 0, 1)
            with suppress(InputError):
                tightened = generator.budget is not None and generator.budget.tightening is not None
                trials = rehearsals(whole, made.parts.rows, seed, nearby(executor), tightened)
        with loss_lines(staging, folder) as write:
            loss = Auditor(rules, seed, executor, progress, just_fitted=True).loss(generator, whole, drawn, write)
        case = Case(
            whole,
            made,
            inputs,
            rules,
            seed,
            None if controls is None else controls.table,
            trials,
            "half of these patients are too few to rehearse on; give --holdout",
            simulated=real._simulated,
            generator=_generator(made_by),
            further={
                p.name: aligned_parts(one, known, "synthetic") for p, one in zip(held[1:], drawn[1:], strict=True)
            },
            notes=notes,
            loss=loss,
            latent=generator.core.latent(seed) if isinstance(generator.core, Vae) else None,
        )
        assessment = Assessment(judge(case, progress, executor), protected)
        stage_assessment(staging, assessment._result, folder)
        paths = released if assessment.passed else held
        for path, instead in zip(held, paths, strict=True):
            staging.redirect(path, instead)
        written = [target for _, target in staging.moves]
        moved = folder.withdraw_earlier(staging, keep=[*written, *protected])

    if moved:
        announce([f"Moved {counted(len(moved), 'file')} of an earlier run to {moved[0].parent}."])
    losses = [path for path in written if path == folder.losses]
    restricted = (model_path, spec_path, folder.assessment, *losses)
    return Release(real, made_by, assessment, tuple(paths), folder.report, restricted)


def demo(
    out: PathLike,
    *,
    method: str | None = None,
    model: str | int | None = None,
    shrink: bool | None = None,
    secret: Secrets = None,
    max_loss: float | None = None,
    rows: int | None = None,
    copies: int = 1,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    policy: PolicyLike = None,
) -> Release:
    """Write a simulated colon cancer registry to OUT/restricted/registry.csv, and `run` on it."""
    folder = Folder(Path(out))
    registry, label = folder.restricted("registry.csv"), folder.restricted("registry.txt")
    (progress or silent)("Simulating", 0, 1)
    content = simulate_registry().write_csv().encode()
    if registry.is_file() and not label.is_file():
        raise InputError(f"{registry} exists, and the demo did not write it. Choose another --out.")
    with staged() as staging:
        staging.path_for(registry).write_bytes(content)
        staging.path_for(label).write_bytes(f"{LABEL}\n".encode())
    announce([LABEL])
    real = read(
        registry,
        entry="diagnosis_date",
        time="followup_days",
        event="status",
        event_values=["Dead"],
        time_unit="days",
        end_of_study=CLOSES,
    )
    real._simulated = True
    done = run(
        real,
        out,
        method=method,
        model=model,
        shrink=shrink,
        secret=secret,
        max_loss=max_loss,
        rows=rows,
        copies=copies,
        seed=seed,
        jobs=jobs,
        cluster=cluster,
        progress=progress,
        policy=policy,
    )
    return replace(done, restricted=(registry, label, *done.restricted))
