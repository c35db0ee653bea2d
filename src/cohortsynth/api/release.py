"""The whole job: read, fit, sample, assess, and lay out the output folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from cohortsynth.api.assessment import Assessment, PolicyLike, described, read_beside, stage_assessment
from cohortsynth.api.cohort import Cohort, Options, PathLike, announce, paths_among, read, stage_spec, stage_table
from cohortsynth.api.model import Model, Secrets, draw_copies, fitted, settled, stage_model
from cohortsynth.api.privacy import stage_audit
from cohortsynth.core.blocks import Executor, Progress, silent, workers
from cohortsynth.core.errors import InputError, counted
from cohortsynth.core.files import staged
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.streams import settle_seed, stream
from cohortsynth.evaluate.judge import Case, Trial, check_copy, judge
from cohortsynth.generate.registry import CLOSES, LABEL, simulate_registry
from cohortsynth.generate.sampling import sample_table
from cohortsynth.generate.vae.model import Vae
from cohortsynth.store.folder import Folder
from cohortsynth.tables.align import aligned
from cohortsynth.tables.parts import Parts
from cohortsynth.tables.table import Table
from cohortsynth.tables.validate import require_patients

_REHEARSAL = 9  # a stream that neither sampling nor the assessment uses


@dataclass(frozen=True)
class Release:
    """What a run read, fitted, found and wrote. Unless the assessment passed, `synthetic` lies in restricted/."""

    real: Cohort
    model: Model
    assessment: Assessment
    synthetic: tuple[Path, ...]
    report: Path
    restricted: tuple[Path, ...]


def _rehearsal(table: Table, rows: int, seed: int, executor: Executor) -> Trial:
    """The same spec fitted to a random half of the patients, with the other half as controls."""
    seen = stream(seed, _REHEARSAL).permutation(len(table)) < len(table) // 2
    require_patients(members := table.filter(seen))
    rows = max(rows // 2, 10)
    release = sample_table(
        fitted(members, Parts.of(members), rows, 1, executor, silent), rows, seed, 0, executor, silent
    )
    return Trial(members, aligned(table.filter(~seen), members, "control"), aligned(release, members, "rehearsed"))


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
    progress: Progress | None = None,
    holdout: Any = None,
    policy: PolicyLike = None,
    **options: Unpack[Options],
) -> Release:
    """Fit, sample and assess. The synthetic data go to OUT/release if the assessment passes, with the report."""
    folder, rules, progress = Folder(Path(out)), load_settings(Policy, policy), progress or silent
    progress("Reading", 0, 1)
    real = read(data, **options)
    table = settled(real, method, model, shrink, secret, max_loss)
    seed = settle_seed(table.spec.seed if seed is None else seed)
    controls = None if holdout is None else read_beside(holdout, table, "holdout")
    held, released = (folder.synthetic(table.layout.extension, copies, place) for place in (False, True))
    model_path, spec_path = folder.restricted("model.zip"), folder.restricted("spec.toml")
    with workers(jobs) as executor:
        made_by = Model(fitted(table, real._parts, rows, copies, executor, progress), real._inputs)
    announce(made_by.notes)
    protected = paths_among(real, holdout, policy)

    with staged(protected) as staging:
        stage_spec(staging, real, table.spec._replace(seed=seed), spec_path)
        stage_model(staging, made_by, model_path)
        drawn = []
        inputs, further, first = [described("real", real, table)], [], None
        for path, made in zip(held, draw_copies(made_by, copies, rows, seed, jobs, progress), strict=True):
            inputs.append(described("synthetic", stage_table(staging, made, path), made)._replace(name=path.name))
            drawn.append(Parts.of(made))
            if first is None:
                first = aligned(made, table, "synthetic")
            else:
                further.append(check_copy(table, aligned(made, table, "synthetic"), rules, path.name))
        assert first is not None
        notes = ["Every copy was checked for copied patients; all other figures are of the first."] * (copies > 1)
        case = Case(table, first, inputs, rules, seed, generator=_generator(made_by), further=further, notes=notes)
        case = replace(case, simulated=real._simulated)
        with workers(jobs) as executor:
            generator = made_by._generator
            loss = stage_audit(staging, folder, generator, table, real._parts, drawn, seed, executor, progress)
            case = replace(
                case, loss=loss, latent=generator.core.latent(seed) if isinstance(generator.core, Vae) else None
            )
            if controls is not None:
                inputs.append(described("holdout", holdout, controls))
                case = replace(case, trial=Trial(table, controls, first))
            else:
                progress("Rehearsing", 0, 1)
                try:
                    case = replace(case, trial=_rehearsal(table, len(first), seed, executor))
                except InputError:
                    case = replace(case, no_trial="half of these patients are too few to rehearse on; give --holdout")
            assessment = Assessment(judge(case, progress), protected)
        stage_assessment(staging, assessment._result, folder)
        paths = released if assessment.passed else held
        for path, instead in zip(held, paths, strict=True):
            staging.redirect(path, instead)

    if moved := folder.withdraw_earlier(keep=[*paths, *protected]):
        announce([f"Moved {counted(moved, 'synthetic file')} of an earlier run from release/ to restricted/."])
    return Release(real, made_by, assessment, tuple(paths), folder.report, (model_path, spec_path, folder.assessment))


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
        progress=progress,
        policy=policy,
    )
    return replace(done, restricted=(registry, label, *done.restricted))
