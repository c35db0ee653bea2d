"""Reading a table that is to be compared with the real one. Any tool may have made it, so no row is left out."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cohortsynth.core.blocks import Executor, silent
from cohortsynth.core.errors import InputError, counted, listed
from cohortsynth.core.spec import ColumnSpec, Spec
from cohortsynth.tables.cells.interpret import interpret_columns
from cohortsynth.tables.cells.readings import Reading
from cohortsynth.tables.layout import Style
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.survey import blocks_of, sample_of
from cohortsynth.tables.table import Column, Source, Stream, Table, nulls, tally
from cohortsynth.tables.validate import unique_names


def _column_spec(real: Table, name: str, follow_dialect: bool) -> ColumnSpec:
    style, stated = real.style(name), real.spec.columns[name]
    if style.holds == "text":
        return stated._replace(type="category", missing=(*(stated.missing or ()), style.missing))
    kind = style.holds if real.type_of(name) == style.holds else None
    return stated._replace(type=kind, date_format=style.date_format if follow_dialect else None)


def _as_real_levels(column: Column, real: Column, style: Style) -> Column:
    """Levels in the real table's spelling: whatever their case, by their label, or with noise on their code."""
    levels, known = column.levels(), tally(real.levels())
    by_key = {label.casefold(): code for code, label in style.value_labels.items()}
    by_key |= {level.casefold(): level for level in reversed(known)}
    by_key = {"0": by_key.get("false", "0"), "1": by_key.get("true", "1")} | by_key
    changes = {level: by_key.get(level.casefold(), level) for level in tally(levels) if level not in known}
    codes = real.values.drop_nulls().unique().sort()
    if style.holds == "number" and column.values.dtype == pl.Float64 and len(codes) > 1 and changes:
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
                pl.Series(list(tally(real.columns[name].levels())), dtype=pl.String), real.style(name)
            )
    return replace(real.emptied(), columns=columns)


def _conformed(table: Table, real: Table, role: str) -> Table:
    columns = dict(table.columns)
    for name in real.modelled():
        kind, column = real.type_of(name), table.columns[name]
        wanted = pl.Date if kind == "date" else pl.Float64
        if kind == "category":
            columns[name] = _as_real_levels(column, real.columns[name], real.style(name))
        elif column.values.dtype != wanted:
            if tally(column.levels()).keys() - set(real.style(name).marks):
                raise InputError(
                    f"Column {name!r} holds {kind}s in the real table, but not in the {role} one. Correct it."
                )
            columns[name] = Column(nulls(len(table), wanted), column.levels())
    return replace(table, columns=columns, spec=real.spec)


def _check_columns(found: list[str], real: Table, role: str) -> list[str]:
    """Returns what should be announced."""
    if absent := [name for name in real.modelled() if name not in found]:
        raise InputError(
            f"The {role} table lacks {listed(absent)}. Give both tables the same column names, or set a column's "
            'type to "omit" in the spec to leave it out.'
        )
    extra = [name for name in found if name not in real.columns]
    note = f"{counted(len(extra), 'column')} of the {role} table, absent from the real one, went unassessed."
    return [note] * bool(extra)


def _interpreted(source: Source, real: Table, follow_dialect: bool) -> tuple[Table, dict[str, Reading]]:
    found = unique_names([style.header for style in source.styles])
    raw = {name: column for name, column in zip(found, source.columns, strict=True) if name in real.columns}
    layout = source.layout._replace(styles=dict(zip(found, source.styles, strict=True)))
    file = real.spec.file if follow_dialect else Spec().file
    spec = Spec(file=file, columns={name: _column_spec(real, name, follow_dialect) for name in raw})
    columns, layout, _, readings = interpret_columns(raw, layout, spec)
    return Table(columns, layout, spec, source.positions()), readings


def aligned(other: Source | Table, real: Table, role: str, follow_dialect: bool = True, least: int = 10) -> Table:
    """The other table with the real one's types and roles. Its identifier columns may be absent."""
    found = list(other.columns) if isinstance(other, Table) else unique_names([s.header for s in other.styles])
    notes = _check_columns(found, real, role)
    if isinstance(other, Source):
        other = _interpreted(other, real, follow_dialect)[0]
    if len(other) < least:
        rows = counted(len(other), "row")
        raise InputError(f"The {role} table has {rows}, too few to assess. Give at least {least}.")
    return replace(_conformed(other, _levels_of(real), role), notes=tuple(notes))


def aligned_parts(parts: Parts, real: Table, role: str) -> Parts:
    """Of a table whose columns have been checked."""
    return parts.through(partial(_conformed, real=_levels_of(real), role=role))


def aligned_survey(other: Surveyed, real: Table, role: str, least: int = 10) -> Surveyed:
    table = aligned(other.table, real, role, least=least)
    return Surveyed(table, aligned_parts(other.parts, real, role)) if other.is_sample else Surveyed.of(table)


def aligned_source(
    other: Source | Stream, real: Table, role: str, follow_dialect: bool, least: int, executor: Executor
) -> Surveyed:
    if isinstance(other, Source):
        return Surveyed.of(aligned(other, real, role, follow_dialect, least))
    notes = _check_columns(unique_names([style.header for style in other.styles]), real, role)
    sample = sample_of(other, executor, silent)
    table, readings = _interpreted(sample.source, real, follow_dialect)
    blocks = blocks_of(other, sample, replace(table, spec=real.spec), readings, validate=False)
    table, parts = aligned_survey(Surveyed(table, Parts(blocks, sample.starts[-1])), real, role)
    return Surveyed(table.noting(*notes), parts)
