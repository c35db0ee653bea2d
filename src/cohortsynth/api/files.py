"""The files that a call reads and writes: which are its inputs, and what may be written where."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress, no_progress
from cohortsynth.core.files import Staging, check_target, hash_file
from cohortsynth.core.notes import announce
from cohortsynth.core.spec import FileSpec
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.files import read_source, write_dataset, written_extension
from cohortsynth.data.formats import frames
from cohortsynth.data.source import SourceBlocks


def stage_table(
    staging: Staging, dataset: Dataset, path: Path, executor: Executor, progress: Progress = no_progress
) -> None:
    extension = written_extension(path)
    temporary = staging.path_for(path)
    announce(*write_dataset(dataset, temporary, extension, executor, progress))


def check_output(path: Path, inputs: Iterable[Path], source: str | None, overwrite: bool) -> None:
    """`source` is the hash of the real table, which is never replaced."""
    check_target(path, inputs, overwrite=True)
    if source and path.is_file() and hash_file(path) == source:
        raise InputError("bad_output", f"{path} is the real table that the model was fitted to. Choose another output.")
    check_target(path, inputs, overwrite)


def open_source(data: Any, spec: FileSpec) -> SourceBlocks:
    if isinstance(data, str | os.PathLike):
        return read_source(Path(data), spec)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return SourceBlocks.holding(frames.from_polars(data.lazy().collect()))
    if any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(data).__mro__):
        return SourceBlocks.holding(frames.from_pandas(data))
    raise InputError(
        "bad_option", f"A {type(data).__name__} cannot be read. Pass a path, or a pandas or polars DataFrame."
    )
