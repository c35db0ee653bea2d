"""Fitting a model, keeping it, and sampling from it."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cohortsynth.api import clearance
from cohortsynth.api.assessment import PolicyLike
from cohortsynth.api.cohort import Cohort, PathLike, check_output, key_of, paths_among, read, stage_table
from cohortsynth.api.split_halves import fit_split_halves
from cohortsynth.api.synthesizers import fit_synthesizer, parse_generator
from cohortsynth.audit.membership_estimate import estimate_membership
from cohortsynth.audit.protection import Fitted
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress, Serial, local_executor, no_progress
from cohortsynth.core.files import Staging, stage_files
from cohortsynth.core.folder import number_copies
from cohortsynth.core.keys import mix_with_key
from cohortsynth.core.model_file import damaged_model_error, load_model, save_model
from cohortsynth.core.notes import Note, announce
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import apply_overrides
from cohortsynth.core.streams import resolve_seed
from cohortsynth.core.wording import format_count, option
from cohortsynth.core.workers import workers
from cohortsynth.data import limits
from cohortsynth.data.cells.spell import as_stored, as_text
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.files import written_extension
from cohortsynth.data.table import Table
from cohortsynth.evaluate.judge import run_calibrated_attack
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.sampling import sample_dataset, sample_table

_TRIAL_ROWS = 500  # to learn how many patients meet a condition

Secrets = str | Sequence[str] | None


class Model:
    """A fitted generator. It holds no patient. Get one from `fit` or `load`."""

    def __init__(self, generator: Generator, inputs: tuple[Path, ...]) -> None:
        self._generator = generator
        self._inputs = inputs

    def __repr__(self) -> str:
        settings = self._generator.spec.model
        name = "vae" if settings.method == "vae" else settings.name
        return f"<Model {name}, fitted to {format_count(self._generator.rows, 'patient')}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to rare levels, extremes and exposed patients."""
        return self._generator.notes

    def summary(self) -> str:
        """What was fitted and which rows its checks cover, for people to read."""
        return "\n".join([*self._generator.summary(), *clearance.summary(self._generator.clearance)])

    def sample(
        self,
        rows: int | None = None,
        *,
        seed: int | None = None,
        copy: int = 1,
        given: str | None = None,
        policy: PolicyLike = None,
        unchecked: bool = False,
        jobs: int | None = None,
        cluster: Any = None,
        progress: Progress | None = None,
    ) -> Cohort:
        """Draw patients, by default as many as were fitted, and with a fresh seed.

        Each `copy` of a seed is an independent data set: the one that --copies writes under that number.
        `given` is a condition that every patient meets, such as "stage = 'Distant' AND age > 70".
        Rows that the model's checks do not cover raise `HeldBack`, unless they are asked for `unchecked`.
        """
        rows = _cleared_rows(self._generator, rows, copy, given, policy, unchecked)
        with workers(jobs, cluster) as executor:
            dataset = draw(self._generator, rows, resolve_seed(seed), copy, given, executor, progress or no_progress)
        return Cohort(dataset, self._inputs, source=self._generator.source)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file. It is restricted, like the real data, but samples without them."""
        check_output(Path(path), self._inputs, self._generator.source, overwrite)
        with stage_files(self._inputs, overwrite) as staging:
            stage_model(staging, self._generator, Path(path))


def rows_asked(rows: int | None, copies: int, patients: int) -> int:
    rows = patients if rows is None else rows
    if not isinstance(rows, Integral) or not isinstance(copies, Integral) or min(rows, copies) < 1:
        raise InputError("bad_option", "The numbers of rows and of copies must be whole, and at least 1.")
    if rows > limits.ROWS:
        raise InputError(
            "too_large",
            f"{rows:,} rows are more than one data set may hold. Ask for fewer, in more {option('copies')}.",
        )
    return int(rows)


def _share_meeting(generator: Generator, given: str) -> float:
    counts = generator.sampler(0, 1, given).block(0, _TRIAL_ROWS).counts
    return counts["kept"] / (counts["drawn"] - counts["broke"] - counts["evened"])


def _cleared_rows(
    generator: Generator, rows: int | None, copies: int, given: str | None, policy: PolicyLike, unchecked: bool
) -> int:
    """The rows of one copy. A sample of a subgroup says as much of it as all the rows that it was chosen from."""
    rows = rows_asked(rows, copies, generator.rows)
    stated = None if policy is None else load_settings(Policy, policy)
    if unchecked:
        announce(Note("unchecked", "These rows were not checked. Keep them as confidential as the real data."))
        return rows
    if generator.budget:
        generator.budget.check(rows, int(copies))
    released = rows * int(copies)
    if given is not None and clearance.objections(generator, limits.ROWS, stated):
        released = ceil(released / _share_meeting(generator, given))
    clearance.require_clearance(generator, released, stated)
    if generator.clearance and released > generator.clearance.rows:
        announce(
            Note(
                "gain_not_covered",
                f"The intruder's gain was limited for {format_count(generator.clearance.rows, 'row')}, and grows with more. "
                f"To cover more, give {option('rows')} and {option('copies')} to fit or run.",
            )
        )
    return rows


def draw(
    generator: Generator, rows: int, seed: int, copy: int, given: str | None, executor: Executor, progress: Progress
) -> Dataset:
    dataset = sample_dataset(generator, rows, seed, int(copy), executor, progress, given)
    announce(*dataset.table.notes)
    return dataset


def stage_model(staging: Staging, generator: Generator, path: Path) -> None:
    save_model(generator, generator.core.method, staging.path_for(path, private=True))


def settled(
    cohort: Cohort,
    method: str | None = None,
    model: str | int | None = None,
    shrink: bool | None = None,
    secret: Secrets = None,
    max_loss: float | None = None,
) -> Table:
    """The table, with these flags laid over its spec, and with its key."""
    spec = apply_overrides(
        cohort._table.spec,
        model={"method": method, "name": model, "shrink": shrink},
        audit={"secrets": secret or None, "max_loss": max_loss},
    )
    return replace(cohort._table, spec=spec._replace(key=key_of(cohort._table)))


def fitted(
    real: Dataset, source: str | None, rows: int, copies: int, policy: Policy, executor: Executor, progress: Progress
) -> Fitted:
    """The generator that the table's spec asks for, made to meet the policy in `copies` data sets of `rows`."""
    done = fit_synthesizer(real, rows, copies, policy.limits.gain, executor, progress)
    return done._replace(generator=done.generator._replace(key=real.table.spec.key or "", source=source))


def fit(
    cohort: Cohort,
    *,
    method: str | None = None,
    model: str | int | None = None,
    shrink: bool | None = None,
    secret: Secrets = None,
    max_loss: float | None = None,
    rows: int | None = None,
    copies: int = 1,
    policy: PolicyLike = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
) -> Model:
    """Fit a generator. `method` is 'sequential' (the default) or 'vae'; `model` is 'auto' (the default),
    'marginals', or 1 to 5 of the published ladder.

    The policy's limit on the gain, and `max_loss`, a budget for the privacy loss of `secret`, are met in a release of
    `copies` data sets of `rows`.
    """
    rules = load_settings(Policy, policy)
    with workers(jobs, cluster) as executor:
        cohort = read(cohort)
        rows = rows_asked(rows, copies, len(cohort))
        real = cohort._dataset.with_settings(settled(cohort, method, model, shrink, secret, max_loss).spec)
        done = fitted(real, cohort._sha256, rows, copies, rules, executor, progress or no_progress)
        exposure = estimate_membership(done)
        if exposure.auc(rows * copies) > rules.limits.membership:  # the estimate is rough, so this is measured
            seed = mix_with_key(0, done.generator.key)
            halves = fit_split_halves(
                real, exposure, rows, copies, True, seed, local_executor(executor), progress or no_progress
            )
            attacked = run_calibrated_attack(real.table, halves, rules, seed, executor)
            exposure = clearance.measured_exposure(exposure, attacked, rows * copies)
        cleared = clearance.of_a_fit(done, exposure, rules, rows * copies)
    announce(*done.generator.notes)
    return Model(done.generator._replace(clearance=cleared), paths_among(cohort, policy))


def load(path: PathLike) -> Model:
    """Open a model file. This runs no code from the file."""
    generator = load_model(Path(path), parse_generator)
    try:  # parts that are each valid may still not belong together
        with np.errstate(all="raise", under="ignore"):
            trial = sample_table(generator, 100, 0, 1, Serial(), no_progress)
        for name, column in trial.columns.items():
            as_text(column, trial.format_of(name)), as_stored(column, trial.format_of(name))
    except Exception:
        raise damaged_model_error(Path(path)) from None
    return Model(generator, (Path(path).absolute(),))


def stage_copies(
    staging: Staging,
    generator: Generator,
    paths: Sequence[Path],
    rows: int,
    seed: int,
    given: str | None,
    executor: Executor,
    progress: Progress,
) -> None:
    """Progress runs over the copies, or within the only one."""
    own = progress if len(paths) == 1 else no_progress
    for copy, path in enumerate(paths, 1):
        dataset = draw(generator, rows, seed, copy, given, executor, own)
        progress("Writing", copy - 1, len(paths))
        stage_table(staging, dataset, path, executor, own)


def sample(
    model: Model | PathLike,
    out: PathLike,
    *,
    rows: int | None = None,
    seed: int | None = None,
    copies: int = 1,
    given: str | None = None,
    policy: PolicyLike = None,
    unchecked: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Write synthetic data in the format that the extension names: all the copies, or none."""
    paths = number_copies(Path(out), written_extension(Path(out)), copies)
    model = model if isinstance(model, Model) else load(model)
    generator, inputs = model._generator, (*model._inputs, *paths_among(policy))
    for path in paths:
        check_output(path, inputs, generator.source, overwrite)
    rows = _cleared_rows(generator, rows, copies, given, policy, unchecked)
    with workers(jobs, cluster) as executor, stage_files(inputs, overwrite) as staging:
        stage_copies(staging, generator, paths, rows, resolve_seed(seed), given, executor, progress or no_progress)
    return paths
