"""Reading a table that is to be compared with the real one. Any tool may have made it, so no row is left out."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, no_progress
from cohortsynth.core.notes import Note
from cohortsynth.core.spec import ColumnSpec, Spec
from cohortsynth.core.wording import format_count, format_names
from cohortsynth.data.cells.interpret import interpret_columns
from cohortsynth.data.cells.readings import Reading
from cohortsynth.data.dataset import Dataset, RowBlocks
from cohortsynth.data.inference import make_unique_names
from cohortsynth.data.layout import ColumnFormat
from cohortsynth.data.reading import blocks_of, sample_of
from cohortsynth.data.table import Column, Source, Stream, Table, count_levels, nulls


def _column_spec(real: Table, name: str, follow_dialect: bool) -> ColumnSpec:
    column_format, stated = real.format_of(name), real.spec.columns[name]
    if column_format.holds == "text":
        return stated._replace(type="category", missing=(*(stated.missing or ()), column_format.missing))
    kind = column_format.holds if real.type_of(name) == column_format.holds else None
    return stated._replace(type=kind, date_format=column_format.date_format if follow_dialect else None)


def _as_real_levels(column: Column, real: Column, column_format: ColumnFormat) -> Column:
    """Levels in the real table's spelling: whatever their case, by their label, or with noise on their code."""
    levels, known = column.levels(), count_levels(real.levels())
    by_key = {label.casefold(): code for code, label in column_format.value_labels.items()}
    by_key |= {level.casefold(): level for level in reversed(known)}
    by_key = {"0": by_key.get("false", "0"), "1": by_key.get("true", "1")} | by_key
    changes = {level: by_key.get(level.casefold(), level) for level in count_levels(levels) if level not in known}
    codes = real.values.drop_nulls().unique().sort()
    if column_format.holds == "number" and column.values.dtype == pl.Float64 and len(codes) > 1 and changes:
        spelled, points = Column(codes).levels(), codes.to_numpy()
        values = pl.Series(list(changes)).cast(pl.Float64, strict=False).to_numpy()
        at = np.searchsorted((points[1:] + points[:-1]) / 2, values)
        close = np.abs(points[at] - values) < 0.3 * np.diff(points).min()
        changes |= {level: spelled[int(i)] for level, i, near in zip(changes, at, close, strict=True) if near}
    return Column(levels.replace(changes) if changes else levels)


def _levels_of(real: Table) -> Table:
    """All that conforming needs of the real table: its settings, and each category's levels, commonest first."""
    columns = real.emptied().columns
    for name in real.modelled():
        if real.type_of(name) == "category":
            columns[name] = Column.of_levels(
                pl.Series(list(count_levels(real.columns[name].levels())), dtype=pl.String), real.format_of(name)
            )
    return replace(real.emptied(), columns=columns)


def _conform(table: Table, real: Table, role: str) -> Table:
    columns = dict(table.columns)
    for name in real.modelled():
        kind, column = real.type_of(name), table.columns[name]
        wanted = pl.Date if kind == "date" else pl.Float64
        if kind == "category":
            columns[name] = _as_real_levels(column, real.columns[name], real.format_of(name))
        elif column.values.dtype != wanted:
            if count_levels(column.levels()).keys() - set(real.format_of(name).marks):
                raise InputError(
                    "tables_differ",
                    f"Column {name!r} holds {kind}s in the real table, but not in the {role} one. Correct it.",
                )
            columns[name] = Column(nulls(len(table), wanted), column.levels())
    return replace(table, columns=columns, spec=real.spec)


def _check_columns(found: list[str], real: Table, role: str) -> list[Note]:
    """Returns what should be announced."""
    if absent := [name for name in real.modelled() if name not in found]:
        raise InputError(
            "tables_differ",
            f"The {role} table lacks {format_names(absent)}. Give both tables the same column names, or set a column's "
            'type to "omit" in the spec to leave it out.',
        )
    extra = [name for name in found if name not in real.columns]
    note = Note(
        "columns_unassessed",
        f"{format_count(len(extra), 'column')} of the {role} table, absent from the real one, went unassessed.",
        count=len(extra),
    )
    return [note] * bool(extra)


def _interpret(source: Source, real: Table, follow_dialect: bool) -> tuple[Table, dict[str, Reading]]:
    found = make_unique_names([column_format.header for column_format in source.formats])
    raw = {name: column for name, column in zip(found, source.columns, strict=True) if name in real.columns}
    layout = source.layout._replace(formats=dict(zip(found, source.formats, strict=True)))
    file = real.spec.file if follow_dialect else Spec().file
    spec = Spec(file=file, columns={name: _column_spec(real, name, follow_dialect) for name in raw})
    columns, layout, _, readings = interpret_columns(raw, layout, spec)
    return Table(columns, layout, spec, source.positions()), readings


def align_table(other: Source | Table, real: Table, role: str, follow_dialect: bool = True, least: int = 10) -> Table:
    """The other table with the real one's types and roles. Its identifier columns may be absent."""
    found = list(other.columns) if isinstance(other, Table) else make_unique_names([s.header for s in other.formats])
    notes = _check_columns(found, real, role)
    if isinstance(other, Source):
        other = _interpret(other, real, follow_dialect)[0]
    if len(other) < least:
        rows = format_count(len(other), "row")
        raise InputError("too_few_patients", f"The {role} table has {rows}, too few to assess. Give at least {least}.")
    return replace(_conform(other, _levels_of(real), role), notes=tuple(notes))


def align_blocks(blocks: RowBlocks, real: Table, role: str) -> RowBlocks:
    """Of a table whose columns have been checked."""
    return blocks.through(partial(_conform, real=_levels_of(real), role=role))


def align_dataset(other: Dataset, real: Table, role: str, least: int = 10) -> Dataset:
    table = align_table(other.table, real, role, least=least)
    return Dataset(table, align_blocks(other.blocks, real, role)) if other.is_sample else Dataset.of(table)


def align_source(
    other: Source | Stream, real: Table, role: str, follow_dialect: bool, least: int, executor: Executor
) -> Dataset:
    if isinstance(other, Source):
        return Dataset.of(align_table(other, real, role, follow_dialect, least))
    notes = _check_columns(make_unique_names([column_format.header for column_format in other.formats]), real, role)
    sample = sample_of(other, executor, no_progress)
    table, readings = _interpret(sample.source, real, follow_dialect)
    blocks = blocks_of(other, sample, replace(table, spec=real.spec), readings, validate=False)
    table, aligned = align_dataset(Dataset(table, RowBlocks(blocks, sample.starts[-1])), real, role)
    return Dataset(table.noting(*notes), aligned)
