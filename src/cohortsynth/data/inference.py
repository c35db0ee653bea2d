"""From a file as it was found to a validated table."""

import unicodedata
from dataclasses import replace

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Ints
from cohortsynth.core.errors import InputError, require_column
from cohortsynth.core.executor import Serial
from cohortsynth.core.spec import Spec
from cohortsynth.core.wording import format_count
from cohortsynth.data import limits
from cohortsynth.data.cells.interpret import interpret_columns
from cohortsynth.data.cells.readings import Reading
from cohortsynth.data.column_types import infer_types, is_about_keeping_out, set_type
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.follow_up import check_roles, infer_follow_up
from cohortsynth.data.formats.frames import require_header
from cohortsynth.data.labels import drop_personal_labels
from cohortsynth.data.layout import ColumnFormat
from cohortsynth.data.repeats import RepeatSearch, find_repeated_rows
from cohortsynth.data.study_end import infer_study_end
from cohortsynth.data.table import Column, Source, Table


def make_unique_names(headers: list[str]) -> list[str]:
    """The names that the spec and the flags use: an empty header is 'column 3', a second x is 'x.1'."""
    tidy = [unicodedata.normalize("NFC", h).strip() or f"column {at}" for at, h in enumerate(headers, 1)]
    names: list[str] = []
    for header in tidy:
        name, repeat = header, 0
        while name in names or (repeat and name in tidy):
            name = f"{header}.{(repeat := repeat + 1)}"
        names.append(name)
    return names


def require_patients(table: Table) -> None:
    least = 4 * table.spec.model.min_count
    if len(table) < least:
        raise InputError(
            "too_few_patients",
            f"The table is too small to fit: it has {format_count(len(table), 'usable row')}, and at least {least} "
            "are needed (four times min_count). Pool it with more patients.",
        )


def check_names(formats: list[ColumnFormat], spec: Spec) -> list[str]:
    names = make_unique_names([column_format.header for column_format in formats])
    check_roles(spec.follow_up, names)
    for name in spec.columns:
        require_column(name, names, "The spec")
    return names


def check_cell_lengths(raw: dict[str, Column]) -> None:
    for name, column in raw.items():
        cells = column.values
        if cells.dtype != pl.String:
            continue
        if (cells.filter(cells.str.len_bytes() > limits.CELL_LENGTH).str.len_chars() > limits.CELL_LENGTH).any():
            raise limits.cell_too_long(f"Column {name!r}")


def interpret_source(source: Source, spec: Spec) -> tuple[Table, dict[str, Reading]]:
    if not len(source):
        raise InputError("bad_table", "The table has no rows. Export it again, with a header and one row a patient.")
    if source.layout.format in ("frame", "parquet"):
        require_header(source)
    names = check_names(source.formats, spec)
    check_cell_lengths(raw := dict(zip(names, source.columns, strict=True)))
    layout = source.layout._replace(formats=dict(zip(names, source.formats, strict=True)))
    if spec.file.sheet is not None:  # the spec goes into the model file, and a sheet's name can be a patient's
        spec = spec._replace(file=spec.file._replace(sheet=source.sheet))
    columns, layout, notes, readings = interpret_columns(raw, layout, spec)
    return Table(columns, layout, spec, source.positions(), (*source.notes, *notes)), readings


def infer_domain(table: Table, lines: Ints | None, statuses: pl.Series | None = None) -> Table:
    """With its types and its follow-up. `statuses` are those of the whole file, if the table is a sample of it."""
    require_patients(table)
    table = infer_types(table)
    if table.spec.follow_up.event:
        table = infer_follow_up(table, lines, statuses)
        require_patients(table)
        table = infer_study_end(table)
    table = drop_personal_labels(table)
    return replace(table, notes=tuple(dict.fromkeys(table.notes)))


def validated(source: Source, spec: Spec) -> Table:
    """With one row a patient."""
    untyped = interpret_source(source, spec)[0]
    table = infer_domain(untyped, source.lines)
    surplus = find_repeated_rows(Dataset.of(table), RepeatSearch.of(table, len(table)), Serial())
    if not surplus.found:
        return table
    # Settled again, since the repeats can hide an identifier. The ids stay, since only the repeats may show them.
    for name in table.columns:
        if table.type_of(name) == "id":
            said = [note for note in table.notes if is_about_keeping_out(note, name)]
            untyped = set_type(untyped, name, "id").noting(*said)
    keep = ~np.isin(untyped.rows, surplus.rows)
    lines = None if source.lines is None else source.lines[keep]
    return infer_domain(untyped.filter(keep).noting(*surplus.notes()), lines)
