"""The whole job: read, fit, sample, assess, and lay out the output folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from cohortsynth.api import clearance
from cohortsynth.api.aligned import read_aligned, read_aligned_table
from cohortsynth.api.assessment import Assessment, PolicyLike, describe_input, publish_assessment
from cohortsynth.api.auditing import Auditor, loss_lines
from cohortsynth.api.cohort import Cohort, Options, PathLike, already_says, paths_among, read, spec_file
from cohortsynth.api.gate import refuse_real_data_in_release
from cohortsynth.api.model import Model, Secrets, fitted, rows_asked, settled, stage_copies, stage_model
from cohortsynth.api.split_halves import fit_split_halves
from cohortsynth.audit.membership_estimate import estimate_membership
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Progress, local_executor, no_progress
from cohortsynth.core.files import Staging, is_one_of
from cohortsynth.core.folder import Folder
from cohortsynth.core.keys import mix_with_key
from cohortsynth.core.notes import Note, announce
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import Spec
from cohortsynth.core.streams import resolve_seed
from cohortsynth.core.wording import with_flags
from cohortsynth.core.workers import workers
from cohortsynth.data.dataset import Dataset, RowBlocks
from cohortsynth.data.table import Table
from cohortsynth.evaluate.judge import AssessmentInputs, judge
from cohortsynth.generate.demo_data import CLOSES, LABEL, simulate_registry
from cohortsynth.generate.generator import Generator
from cohortsynth.vae.model import Vae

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


def _description(generator: Generator) -> str:
    core, spec = generator.core, generator.spec
    return f"{core.description(spec)}, withholding levels and extremes of fewer than {spec.model.min_count} patients"


def _replace_earlier_run(staging: Staging, folder: Folder, real: Cohort, spec: Spec) -> None:
    """An earlier run is kept whole. Its spec may be this run's too, and then stays in place as well."""
    path = folder.restricted("spec.toml")
    stays = already_says(path, spec, staging.inputs)
    if already_says(path, spec._replace(key=None), staging.inputs):  # of format 1, and now to get its key
        staging.inputs = [given for given in staging.inputs if not is_one_of(given, [path])]
    for earlier in [*folder.files_of_a_run(), *folder.released_files()]:
        if earlier == path or not is_one_of(earlier, staging.inputs):
            staging.keep(earlier, leave=not (earlier == path and stays))
    if not stays:
        staging.path_for(path).write_bytes(spec_file(real, spec))


def _read_back(files: Sequence[Path], real: Table) -> list[Dataset]:
    """What is judged is what was written. Copies too many to hold are read again whenever they are needed."""
    copies: list[Dataset] = []
    for file in files:
        copy = read_aligned(file, real, "synthetic")
        if not copy.is_sample and len(copies) * len(copy.table) * len(copy.table.columns) > _CELLS_HELD:
            copy = Dataset(
                copy.table.slice(slice(0, 0)),
                RowBlocks([partial(read_aligned_table, file, real, "synthetic")], len(copy.table)),
            )
        copies.append(copy)
    return copies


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
    folder, rules, progress = Folder(Path(out)), load_settings(Policy, policy), progress or no_progress
    with workers(jobs, cluster) as executor:
        progress("Reading", 0, 1)
        real = read(data, progress=progress, **options)
        refuse_real_data_in_release(folder, paths_among(real, holdout))
        dataset = real._dataset.with_settings((table := settled(real, method, model, shrink, secret, max_loss)).spec)
        known, rows = dataset.sample_with_coverage_rows(), rows_asked(rows, copies, len(real))
        seed = resolve_seed(table.spec.seed if seed is None else seed)
        controls = None if holdout is None else read_aligned(holdout, known, "holdout")
        held = folder.synthetic(table.layout.extension, copies)

        done = fitted(dataset, real._sha256, rows, copies, rules, executor, progress)
        generator, exposure = done.generator, estimate_membership(done)
        announce(*generator.notes)
        secret_seed = mix_with_key(seed, generator.key)
        rehearsals = fit_split_halves(
            dataset, exposure, rows, copies, bool(controls), secret_seed, local_executor(executor), progress
        )

        protected = paths_among(real, holdout, policy)
        with folder.staged(protected) as staging:
            _replace_earlier_run(staging, folder, real, table.domain.written_into(table.spec)._replace(seed=seed))
            stage_copies(staging, generator, held, rows, seed, None, executor, progress)
            files = [staging.moves[path] for path in held]
            made = _read_back(files, known)
            inputs = [describe_input("real", real, dataset)]
            inputs += [
                describe_input("synthetic", f, one)._replace(name=p.name)
                for f, one, p in zip(files, made, held, strict=True)
            ]
            notes = []
            if copies > 1:
                notes.append("The checks and the attacks are of all copies; all other figures are of the first.")
            if controls:
                announce(*controls.table.notes)
                notes += controls.table.notes
                inputs.append(describe_input("holdout", holdout, controls))
            with loss_lines(staging, folder) as write:
                auditor = Auditor(rules, secret_seed, executor, progress, just_fitted=True)
                loss, gains = auditor.audit(generator, dataset, [one.blocks for one in made], write)
            case = AssessmentInputs(
                dataset,
                made[0],
                inputs,
                rules,
                secret_seed,
                holdout=controls.table if controls else None,
                rehearsals=rehearsals,
                simulated=real._simulated,
                generator=_description(generator),
                further={path.name: one for path, one in zip(held[1:], made[1:], strict=True)},
                notes=notes,
                loss=loss,
                gains=gains,
                latent=generator.core.latent(secret_seed) if isinstance(generator.core, Vae) else None,
            )
            result = judge(case, progress, executor)
            exposure = clearance.measured_exposure(exposure, result.findings, rows * copies)
            advice = [] if result.verdict.passed else clearance.advice(done, exposure, result, rows * copies)
            result = result._replace(verdict=result.verdict._replace(advice=tuple(map(with_flags, advice))))
            generator = generator._replace(clearance=clearance.of_a_run(result, advice, exposure, rows * copies))
            stage_model(staging, generator, folder.restricted("model.zip"))
            paths = publish_assessment(staging, folder, result, held)
    losses = [folder.losses] if folder.losses in staging.moves else []
    restricted = (folder.restricted("model.zip"), folder.restricted("spec.toml"), folder.assessment, *losses)
    made_by, assessment = Model(generator, real._inputs), Assessment(result, protected)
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
    (progress or no_progress)("Simulating", 0, 1)
    content = simulate_registry().write_csv().encode()
    if registry.is_file() and not label.is_file():
        raise InputError("output_exists", f"{registry} exists, and the demo did not write it. Choose another output.")
    with folder.staged() as staging:
        staging.path_for(registry).write_bytes(content)
        staging.path_for(label).write_bytes(f"{LABEL}\n".encode())
    announce(Note("simulated", LABEL))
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
