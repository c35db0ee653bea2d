"""From a file as it was found to a validated table."""

import unicodedata
from dataclasses import replace

import numpy as np
import polars as pl

from cohortsynth.core.blocks import Serial
from cohortsynth.core.errors import InputError, counted, require_column
from cohortsynth.core.record import Ints
from cohortsynth.core.spec import Spec
from cohortsynth.tables import limits
from cohortsynth.tables.cells.interpret import interpret_columns
from cohortsynth.tables.cells.readings import Reading
from cohortsynth.tables.column_types import is_about_keeping_out, settle_types, with_type
from cohortsynth.tables.follow_up import check_roles, settle_follow_up
from cohortsynth.tables.formats.frames import require_header
from cohortsynth.tables.labels import without_personal_labels
from cohortsynth.tables.layout import Style
from cohortsynth.tables.parts import Surveyed
from cohortsynth.tables.repeats import Search, surplus_rows
from cohortsynth.tables.study_end import settle_study_end
from cohortsynth.tables.table import Column, Source, Table


def unique_names(headers: list[str]) -> list[str]:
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
            f"The table is too small to fit: it has {counted(len(table), 'usable row')}, and at least {least} "
            "are needed (four times min_count). Pool it with more patients."
        )


def check_names(styles: list[Style], spec: Spec) -> list[str]:
    names = unique_names([style.header for style in styles])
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


def interpreted(source: Source, spec: Spec) -> tuple[Table, dict[str, Reading]]:
    if not len(source):
        raise InputError("The table has no rows. Export it again, with a header and one row a patient.")
    if source.layout.format in ("frame", "parquet"):
        require_header(source)
    names = check_names(source.styles, spec)
    check_cell_lengths(raw := dict(zip(names, source.columns, strict=True)))
    layout = source.layout._replace(styles=dict(zip(names, source.styles, strict=True)))
    if spec.file.sheet is not None:  # the spec goes into the model file, and a sheet's name can be a patient's
        spec = spec._replace(file=spec.file._replace(sheet=source.sheet))
    columns, layout, notes, readings = interpret_columns(raw, layout, spec)
    return Table(columns, layout, spec, source.positions(), (*source.notes, *notes)), readings


def settled(table: Table, lines: Ints | None, statuses: pl.Series | None = None) -> Table:
    """With its types and its follow-up. `statuses` are those of the whole file, if the table is a sample of it."""
    require_patients(table)
    table = settle_types(table)
    if table.spec.follow_up.event:
        table = settle_follow_up(table, lines, statuses)
        require_patients(table)
        table = settle_study_end(table)
    table = without_personal_labels(table)
    return replace(table, notes=tuple(dict.fromkeys(table.notes)))


def validated(source: Source, spec: Spec) -> Table:
    """With one row a patient."""
    untyped = interpreted(source, spec)[0]
    table = settled(untyped, source.lines)
    surplus = surplus_rows(Surveyed.of(table), Search.of(table, len(table)), Serial())
    if not surplus.found:
        return table
    # Settled again, since the repeats can hide an identifier. The ids stay, since only the repeats may show them.
    for name in table.columns:
        if table.type_of(name) == "id":
            said = [note for note in table.notes if is_about_keeping_out(note, name)]
            untyped = with_type(untyped, name, "id").noting(*said)
    keep = ~np.isin(untyped.rows, surplus.rows)
    lines = None if source.lines is None else source.lines[keep]
    return settled(untyped.filter(keep).noting(*surplus.notes()), lines)
