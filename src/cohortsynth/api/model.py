"""Fitting a model, keeping it, and sampling from it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from cohortsynth.api.cohort import Cohort, PathLike, announce, read, stage_table
from cohortsynth.core.blocks import Executor, Progress, Serial, nearby, silent, workers
from cohortsynth.core.errors import InputError, counted, listed
from cohortsynth.core.files import Staging, staged
from cohortsynth.core.spec import overridden
from cohortsynth.core.streams import settle_seed
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.protection import fit_protected
from cohortsynth.generate.sampling import sample_surveyed, sample_table
from cohortsynth.store.folder import numbered
from cohortsynth.store.model_file import damaged, load_model, save_model
from cohortsynth.tables import limits
from cohortsynth.tables.cells.spell import as_stored, as_text
from cohortsynth.tables.files import written_extension
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Table

_METHODS = ("sequential", "vae")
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
        """What was done to rare levels and extremes, and for how many patients."""
        return self._generator.notes

    def summary(self) -> str:
        """What was fitted, for people to read."""
        return "\n".join(self._generator.summary())

    def sample(
        self,
        rows: int | None = None,
        *,
        seed: int | None = None,
        copy: int = 1,
        given: str | None = None,
        jobs: int | None = None,
        cluster: Any = None,
        progress: Progress | None = None,
    ) -> Cohort:
        """Draw patients, by default as many as were fitted. The seed is a secret, and fresh by default.

        Each `copy` of a seed is an independent data set: the one that --copies writes under that number.
        `given` is a condition that every patient meets, such as "stage = 'Distant' AND age > 70".
        """
        with workers(jobs, cluster) as executor:
            whole = draw(self, rows, settle_seed(seed), copy, given, executor, progress or silent)
        return Cohort(whole, self._inputs)

    def save(self, path: PathLike) -> None:
        """Write the model file. It is restricted, like the real data, but samples without them."""
        with staged(self._inputs) as staging:
            stage_model(staging, self, Path(path))


def draw(
    model: Model, rows: int | None, seed: int, copy: int, given: str | None, executor: Executor, progress: Progress
) -> Surveyed:
    generator = model._generator
    rows = generator.rows if rows is None else rows
    if not isinstance(rows, Integral) or not isinstance(copy, Integral) or min(rows, copy) < 1:
        raise InputError("The numbers of rows and of the copy must be whole, and at least 1.")
    if rows > limits.ROWS:
        raise InputError(f"{rows:,} rows are more than one data set may hold. Ask for fewer, in more --copies.")
    if generator.budget:
        generator.budget.check(int(rows), int(copy))
    whole = sample_surveyed(generator, int(rows), seed, int(copy), executor, progress, given)
    announce(whole.table.notes)
    return whole


def stage_model(staging: Staging, model: Model, path: Path) -> None:
    save_model(model._generator, model._generator.core.method, staging.path_for(path))


def settled(
    cohort: Cohort,
    method: str | None = None,
    model: str | int | None = None,
    shrink: bool | None = None,
    secret: Secrets = None,
    max_loss: float | None = None,
) -> Table:
    """The table, with these flags laid over its spec."""
    if method not in (None, *_METHODS):
        raise InputError(f"There is no method {method!r}. Choose from {listed(_METHODS)}.")
    spec = overridden(
        cohort._table.spec,
        model={"method": method, "name": model, "shrink": shrink},
        audit={"secrets": secret or None, "max_loss": max_loss},
    )
    return replace(cohort._table, spec=spec)


def fitted(
    table: Table, parts: Parts, rows: int | None, copies: int, executor: Executor, progress: Progress
) -> Generator:
    """The generator that the table's spec asks for. A budget covers `copies` data sets of `rows`."""
    return fit_protected(Surveyed(table, parts), rows or parts.rows, copies, 0.5, executor, progress).generator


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
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
) -> Model:
    """Fit a generator. `method` is 'sequential' (the default) or 'vae'; `model` is 'auto' (the default),
    'marginals', or 1 to 5 of the published ladder.

    `max_loss` is a budget for the privacy loss of `secret`, in a release of `copies` data sets of `rows`.
    """
    with workers(jobs, cluster) as executor:
        cohort = read(cohort)
        table = settled(cohort, method, model, shrink, secret, max_loss)
        generator = fitted(table, cohort._parts, rows, copies, executor, progress or silent)
    announce(generator.notes)
    return Model(generator, cohort._inputs)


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


def draw_copies(
    model: Model, copies: int, rows: int | None, seed: int, given: str | None, executor: Executor, progress: Progress
) -> Iterator[tuple[Surveyed, Progress]]:
    """Each data set, and where to report on writing it. Progress runs over the copies, or within the only one."""
    own = progress if copies == 1 else silent
    for copy in range(1, copies + 1):
        whole = draw(model, rows, seed, copy, given, executor, own)
        progress("Writing", copy - 1, copies)
        yield whole, own


def sample(
    model: Model | PathLike,
    out: PathLike,
    *,
    rows: int | None = None,
    seed: int | None = None,
    copies: int = 1,
    given: str | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Write synthetic data in the format that the extension names: all the copies, or none."""
    paths = numbered(Path(out), written_extension(Path(out)), copies)
    model = model if isinstance(model, Model) else load(model)
    with workers(jobs, cluster) as executor, staged(model._inputs) as staging:
        drawn = draw_copies(model, copies, rows, settle_seed(seed), given, executor, progress or silent)
        for path, (whole, writing) in zip(paths, drawn, strict=True):
            stage_table(staging, whole, path, executor, writing)
    return paths
