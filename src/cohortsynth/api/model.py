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
from cohortsynth.api.cohort import Cohort, PathLike, announce, check_output, key_of, paths_among, read, stage_table
from cohortsynth.api.rehearsal import rehearse
from cohortsynth.core.blocks import Executor, Progress, Serial, nearby, silent, workers
from cohortsynth.core.errors import InputError, counted, listed
from cohortsynth.core.files import Staging, staged
from cohortsynth.core.keys import keyed
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import overridden
from cohortsynth.core.streams import settle_seed
from cohortsynth.evaluate.judge import calibrated
from cohortsynth.generate.exposure import estimated_exposure
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.protection import Fitted, fit_protected
from cohortsynth.generate.sampling import sample_surveyed, sample_table
from cohortsynth.store.folder import numbered
from cohortsynth.store.model_file import damaged, load_model, save_model
from cohortsynth.tables import limits
from cohortsynth.tables.cells.spell import as_stored, as_text
from cohortsynth.tables.files import written_extension
from cohortsynth.tables.parts import Surveyed
from cohortsynth.tables.table import Table

_METHODS = ("sequential", "vae")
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
        return f"<Model {name}, fitted to {counted(self._generator.rows, 'patient')}>"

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
            whole = draw(self._generator, rows, settle_seed(seed), copy, given, executor, progress or silent)
        return Cohort(whole, self._inputs, source=self._generator.source)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file. It is restricted, like the real data, but samples without them."""
        check_output(Path(path), self._inputs, self._generator.source, overwrite)
        with staged(self._inputs, overwrite) as staging:
            stage_model(staging, self._generator, Path(path))


def rows_asked(rows: int | None, copies: int, patients: int) -> int:
    rows = patients if rows is None else rows
    if not isinstance(rows, Integral) or not isinstance(copies, Integral) or min(rows, copies) < 1:
        raise InputError("The numbers of rows and of copies must be whole, and at least 1.")
    if rows > limits.ROWS:
        raise InputError(f"{rows:,} rows are more than one data set may hold. Ask for fewer, in more --copies.")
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
        announce(["These rows were not checked. Keep them as confidential as the real data."])
        return rows
    if generator.budget:
        generator.budget.check(rows, int(copies))
    released = rows * int(copies)
    if given is not None and clearance.objections(generator, limits.ROWS, stated):
        released = ceil(released / _share_meeting(generator, given))
    clearance.require_clearance(generator, released, stated)
    if generator.clearance and released > generator.clearance.rows:
        announce(
            [
                f"The intruder's gain was limited for {counted(generator.clearance.rows, 'row')}, and grows with more. "
                "To cover more, give --rows and --copies to fit or run."
            ]
        )
    return rows


def draw(
    generator: Generator, rows: int, seed: int, copy: int, given: str | None, executor: Executor, progress: Progress
) -> Surveyed:
    whole = sample_surveyed(generator, rows, seed, int(copy), executor, progress, given)
    announce(whole.table.notes)
    return whole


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
    if method not in (None, *_METHODS):
        raise InputError(f"There is no method {method!r}. Choose from {listed(_METHODS)}.")
    spec = overridden(
        cohort._table.spec,
        model={"method": method, "name": model, "shrink": shrink},
        audit={"secrets": secret or None, "max_loss": max_loss},
    )
    return replace(cohort._table, spec=spec._replace(key=key_of(cohort._table)))


def fitted(
    real: Surveyed, source: str | None, rows: int, copies: int, policy: Policy, executor: Executor, progress: Progress
) -> Fitted:
    """The generator that the table's spec asks for, made to meet the policy in `copies` data sets of `rows`."""
    done = fit_protected(real, rows, copies, policy.limits.gain, executor, progress)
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
        real = cohort._whole.changed(settled(cohort, method, model, shrink, secret, max_loss))
        done = fitted(real, cohort._sha256, rows, copies, rules, executor, progress or silent)
        exposure = estimated_exposure(done)
        if exposure.auc(rows * copies) > rules.limits.membership:  # the estimate is rough, so this is measured
            seed = keyed(0, done.generator.key)
            halves = rehearse(real, exposure, rows, copies, True, seed, nearby(executor), progress or silent)
            attacked = calibrated(real.table, halves, rules, seed, executor)
            exposure = clearance.measured_exposure(exposure, attacked, rows * copies)
        cleared = clearance.of_a_fit(done, exposure, rules, rows * copies)
    announce(done.generator.notes)
    return Model(done.generator._replace(clearance=cleared), paths_among(cohort, policy))


def load(path: PathLike) -> Model:
    """Open a model file. This runs no code from the file."""
    generator = load_model(Path(path), dict.fromkeys(_METHODS, Generator))
    try:  # parts that are each valid may still not belong together
        with np.errstate(all="raise", under="ignore"):
            trial = sample_table(generator, 100, 0, 1, Serial(), silent)
        for name, column in trial.columns.items():
            as_text(column, trial.style(name)), as_stored(column, trial.style(name))
    except Exception:
        raise damaged(Path(path)) from None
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
    own = progress if len(paths) == 1 else silent
    for copy, path in enumerate(paths, 1):
        whole = draw(generator, rows, seed, copy, given, executor, own)
        progress("Writing", copy - 1, len(paths))
        stage_table(staging, whole, path, executor, own)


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
    paths = numbered(Path(out), written_extension(Path(out)), copies)
    model = model if isinstance(model, Model) else load(model)
    generator, inputs = model._generator, (*model._inputs, *paths_among(policy))
    for path in paths:
        check_output(path, inputs, generator.source, overwrite)
    rows = _cleared_rows(generator, rows, copies, given, policy, unchecked)
    with workers(jobs, cluster) as executor, staged(inputs, overwrite) as staging:
        stage_copies(staging, generator, paths, rows, settle_seed(seed), given, executor, progress or silent)
    return paths
