"""Reading a table of patients, and writing its spec."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, TypedDict, Unpack

import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Progress, no_progress
from cohortsynth.core.files import Staging, check_target, hash_file, is_one_of, stage_files
from cohortsynth.core.keys import derive_key
from cohortsynth.core.notes import Note, announce
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import FileSpec, FollowUpSpec, Spec, apply_overrides
from cohortsynth.core.spec_text import spec_text
from cohortsynth.core.wording import format_count, format_names
from cohortsynth.core.workers import workers
from cohortsynth.data.column_types import describe_column
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.files import read_source, write_blocks, written_extension
from cohortsynth.data.formats import frames
from cohortsynth.data.reading import read_dataset
from cohortsynth.data.rules.resolve import describe_support
from cohortsynth.data.source import SourceBlocks
from cohortsynth.data.table import Table
from cohortsynth.stats.hashing import number_bits

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """How to read a table. Each overrides the key of the same name in the spec."""

    spec: PathLike | Mapping[str, Any] | None
    time: str | None
    event: str | None
    event_values: Sequence[str | float] | str | float | None
    entry: str | None
    exit: str | None
    time_unit: str | None
    end_of_study: date | str | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    header_row: int | None
    sheet: str | None
    date_order: str | None
    min_count: int | None


def stage_table(
    staging: Staging, dataset: Dataset, path: Path, executor: Executor, progress: Progress = no_progress
) -> None:
    extension, temporary = written_extension(path), staging.path_for(path)
    announce(*write_blocks(dataset.blocks, dataset.table.layout, temporary, extension, executor, progress))


def check_output(path: Path, inputs: Iterable[Path], source: str | None, overwrite: bool) -> None:
    """`source` is the hash of the real table, which is never replaced."""
    check_target(path, inputs, overwrite=True)
    if source and path.is_file() and hash_file(path) == source:
        raise InputError("bad_output", f"{path} is the real table that the model was fitted to. Choose another output.")
    check_target(path, inputs, overwrite)


def key_of(table: Table) -> str:
    """The spec's key, or else the user's own for these patients. The way that the file is spelled has no part in it."""
    if table.spec.key:
        return table.spec.key
    digest = hashlib.sha256()
    for name in table.modelled():
        column = table.columns[name]
        if table.type_of(name) == "category":
            levels = column.levels().fill_null("")
            order = levels.unique(maintain_order=True)
            values = levels.replace_strict(order, pl.Series(range(len(order)))).to_numpy()
        else:
            values = number_bits(column.numbers())
        digest.update(values.astype("<u4").tobytes())
    return derive_key(digest.digest())


class Cohort:
    """A table of patients, real or synthetic. Get one from `read` or `Model.sample`.

    A long one is not held in memory: its rows are read from the file, or drawn again, whenever they are needed.
    """

    def __init__(
        self,
        dataset: Table | Dataset,
        inputs: tuple[Path, ...] = (),
        file: Path | None = None,
        source: str | None = None,
    ) -> None:
        self._dataset = dataset if isinstance(dataset, Dataset) else Dataset.of(dataset)
        self._table, self._blocks = self._dataset  # of a long table, `_table` is a random sample
        self._inputs = inputs
        self._file = file
        self._simulated = False  # the demo registry
        self._sha256 = hash_file(file) if file else None
        self._source = source or self._sha256  # the hash of the real file behind it

    def __len__(self) -> int:
        return self._blocks.rows

    def __repr__(self) -> str:
        return f"<Cohort of {format_count(len(self), 'patient')} and {format_count(len(self.types), 'column')}>"

    @property
    def types(self) -> dict[str, str]:
        """Each column's type: category, number, date, id or omit."""
        return {name: self._table.type_of(name) for name in self._table.columns}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was detected, assumed or left out while reading."""
        return self._table.notes

    def summary(self) -> str:
        """The types and the follow-up, for people to read."""
        lines = [f"{format_count(len(self), 'patient')}, {format_count(len(self.types), 'column')}"]
        for kind in ("number", "date", "category", "id", "omit"):
            if names := [name for name, own in self.types.items() if own == kind]:
                lines.append(f"{kind}: {format_names(names, 16)}")
        roles = self._table.roles
        parts = [f"{role} {name!r}" for role, name in roles.follow_up.items()]
        parts += [f"in {roles.time_unit}"] * bool(roles.time_unit and roles.time)
        parts += [f"end of study {roles.end_of_study}"] * bool(roles.end_of_study)
        return "\n".join([*lines, f"follow-up: {', '.join(parts) or 'none (a plain table)'}"])

    def write(self, path: PathLike, *, overwrite: bool = False, jobs: int | None = None, cluster: Any = None) -> None:
        """Write the format that the extension names, in the dialect and with the labels of the input."""
        check_output(Path(path), self._inputs, self._source, overwrite)
        with workers(jobs, cluster) as executor, stage_files(self._inputs, overwrite) as staging:
            stage_table(staging, self._dataset, Path(path), executor)

    def _in_memory(self) -> Table:
        with workers() as executor:
            return self._blocks.whole(executor)

    def to_polars(self) -> pl.DataFrame:
        return frames.to_polars(self._in_memory())

    def to_pandas(self) -> Any:
        """A pandas DataFrame. Needs pandas to be installed."""
        return frames.to_pandas(self._in_memory())


def paths_among(*given: Any) -> tuple[Path, ...]:
    own = [Path(item).absolute() for item in given if isinstance(item, str | os.PathLike)]
    return (*own, *(path for item in given if isinstance(item, Cohort) for path in item._inputs))


def _settings(options: Options) -> Spec:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"Unknown argument {format_names(sorted(unknown))}. Choose from {format_names(Options.__annotations__, 20)}."
        )
    return apply_overrides(
        load_settings(Spec, options.get("spec")),
        follow_up={key: options.get(key) for key in FollowUpSpec.model_fields},
        file={key: options.get(key) for key in FileSpec.model_fields},
        model={"min_count": options.get("min_count")},
    )


def source_of(data: Any, spec: FileSpec) -> SourceBlocks:
    if isinstance(data, str | os.PathLike):
        return read_source(Path(data), spec)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return SourceBlocks.holding(frames.from_polars(data.lazy().collect()))
    if any(kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame" for kind in type(data).__mro__):
        return SourceBlocks.holding(frames.from_pandas(data))
    raise InputError(
        "bad_option", f"A {type(data).__name__} cannot be read. Pass a path, or a pandas or polars DataFrame."
    )


def read(
    data: Any,
    *,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Cohort:
    """Read and validate a table: a path, or a pandas or polars frame.

    Follow-up is `time`, or `entry` and `exit`, with `event` and its `event_values`. Without them it is a
    plain table. `spec` is the path of a spec, or a dictionary of the same shape.
    """
    if isinstance(data, Cohort):
        if any(value is not None for value in options.values()):
            raise InputError("bad_option", "This cohort has been read already. Give its roles and settings to read().")
        return data
    spec = _settings(options)
    with workers(jobs, cluster) as executor:
        dataset = read_dataset(source_of(data, spec.file), spec, executor, progress or no_progress)
    announce(*dataset.table.notes)
    file = Path(data).absolute() if isinstance(data, str | os.PathLike) else None
    return Cohort(dataset, paths_among(data, options.get("spec")), file)


def spec_file(cohort: Cohort, spec: Spec) -> bytes:
    remarks = {name: describe_column(cohort._table, name) for name in cohort.types}
    return spec_text(spec, remarks, describe_support(cohort._table)).encode()


def already_says(path: Path, spec: Spec, inputs: Iterable[Path]) -> bool:
    """Whether it is an input with this very spec, and so can be left as it is."""
    return is_one_of(path, inputs) and path.suffix == ".toml" and load_settings(Spec, path) == spec


def init(data: Any, out: PathLike, **options: Unpack[Options]) -> Cohort:
    """Write what was detected as a commented spec. A different file already there is kept as a backup."""
    cohort, path = read(data, **options), Path(out)
    if already_says(path, cohort._table.domain.written_into(cohort._table.spec), cohort._inputs):
        return cohort
    content = spec_file(cohort, cohort._table.domain.written_into(cohort._table.spec))
    with stage_files(cohort._inputs, overwrite=True) as staging:
        staging.path_for(path, private=True).write_bytes(content)
        if path.exists() and path.read_bytes() != content:
            backups = (path.with_name(f"{path.name}.{number}.bak") for number in range(1, 10**6))
            backup = next(name for name in backups if not name.exists())
            shutil.copy2(path, backup)
            announce(Note("earlier_kept", f"The earlier {path.name} is kept as {backup.name}."))
    return cohort
