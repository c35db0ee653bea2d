"""Excel workbooks: .xlsx and .xls in, .xlsx out."""

import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.spec import FileSpec
from cohortsynth.core.wording import option
from cohortsynth.data import limits
from cohortsynth.data.cells.spell import as_text, without_missing_codes
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.frames import FILE_LABEL
from cohortsynth.data.formats.grid import HEAD_ROWS, TITLE, filled, find_header, patient_rows
from cohortsynth.data.layout import Layout
from cohortsynth.data.source import Source, SourceBlocks
from cohortsynth.data.table import Table

_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_MOST_CELLS = 10**8
_Cells = list[tuple[Any, str | None]]  # each cell's value and number format


class _Hidden(NamedTuple):
    """Positions, from 0."""

    rows: set[int]
    columns: set[int]


class _Sheet(NamedTuple):
    name: str
    visible: bool
    rows: Iterator[_Cells]
    hidden: Callable[[], _Hidden]


def _xlsx_hidden(sheet: Any) -> _Hidden:
    """From the sheet's XML, since openpyxl passes over this when it reads row by row."""
    from defusedxml.ElementTree import iterparse

    hidden = _Hidden(set(), set())
    row = 0
    with sheet._get_source() as xml:
        for _, element in iterparse(xml):
            tag = element.tag.rpartition("}")[2]
            if tag not in ("row", "col"):
                continue
            size = float(element.get("ht" if tag == "row" else "width", 1))
            unseen = element.get("hidden") in ("1", "true") or size == 0
            if tag == "row":
                row = int(element.get("r", row + 1))
                if unseen:
                    hidden.rows.add(row - 1)
            elif unseen:
                hidden.columns.update(range(int(element.get("min")) - 1, min(int(element.get("max")), _MOST_COLUMNS)))
            element.clear()
    return hidden


def _xlsx_sheets(file: io.BytesIO) -> list[_Sheet]:
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        limits.check_size(sum(entry.file_size for entry in archive.infolist()), len(file.getvalue()))

    def rows(sheet: Any) -> Iterator[_Cells]:
        sheet.reset_dimensions()  # the stated ones are often wrong
        for row in islice(sheet.iter_rows(), _MOST_ROWS):
            yield [(cell.value, cell.number_format) for cell in row]

    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return [
        _Sheet(sheet.title, sheet.sheet_state == "visible", rows(sheet), partial(_xlsx_hidden, sheet))
        for sheet in book.worksheets
    ]


def _xls_hidden(sheet: Any) -> _Hidden:
    return _Hidden(
        rows={index for index, row in sheet.rowinfo_map.items() if row.hidden},
        columns={index for index, column in sheet.colinfo_map.items() if column.hidden or not column.width},
    )


def _xls_sheets(file: io.BytesIO) -> list[_Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=file.getvalue(), formatting_info=True, logfile=io.StringIO())

    def read(cell: Any) -> tuple[Any, str | None]:
        shown = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode), shown
        special = {xlrd.XL_CELL_BOOLEAN: bool(cell.value), xlrd.XL_CELL_ERROR: "#N/A"}
        return special.get(cell.ctype, cell.value), shown

    def rows(sheet: Any) -> Iterator[_Cells]:
        return ([read(cell) for cell in row] for row in sheet.get_rows())

    return [
        _Sheet(sheet.name, not sheet.visibility, rows(sheet), partial(_xls_hidden, sheet)) for sheet in book.sheets()
    ]


def _spelled(value: Any) -> tuple[str, str]:
    """A cell as text in a fixed spelling, and its kind."""
    if isinstance(value, bool):
        return str(value).upper(), "boolean"
    if isinstance(value, int | float):
        # A trailing zero, so that 1.234 cannot pass for a thousand where other cells were typed as text.
        return re.sub(r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$", r"\g<1>0", f"{value:.15g}"), "number"
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00"), "date"
    text = "" if value is None else str(value)
    return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), text), "text"


def _stated_sheet(sheets: list[_Sheet], stated: str | int) -> int:
    by_name = {sheet.name: index for index, sheet in enumerate(sheets)}
    by_position = {str(index + 1): index for index in range(len(sheets))}
    if stated in by_name:
        return by_name[str(stated)]
    if str(stated) not in by_position:
        raise InputError(
            "bad_option",
            f"The workbook has no sheet {stated!r}. Give {option('sheet')} a sheet's name, or its position from 1 to "
            f"{len(sheets)}.",
        )
    return by_position[str(stated)]


def _choose_sheet(sheets: list[_Sheet], spec: FileSpec, notes: list[Note]) -> tuple[int, Iterator[_Cells]]:
    """Its position from 0, and its rows. No message names a sheet, since a sheet can be named after a patient."""
    if spec.sheet is not None:
        position = _stated_sheet(sheets, spec.sheet)
        return position, sheets[position].rows
    offered = [index for index, sheet in enumerate(sheets) if sheet.visible or spec.hidden != "skip"]
    offered.sort(key=lambda index: not sheets[index].visible)
    heads = {index: list(islice(sheets[index].rows, HEAD_ROWS)) for index in offered}
    sizes = {index: sum(map(_filled_cells, head)) for index, head in heads.items()}
    position = next(index for index, size in sizes.items() if size >= max(sizes.values()) / 2)
    if not sheets[position].visible and spec.hidden is None:
        raise InputError(
            "hidden_cells",
            f"The table seems to be on sheet {position + 1}, which is hidden. Choose a sheet with {option('sheet')}.",
        )
    if sum(size > 0 for size in sizes.values()) > 1:
        notes.append(
            Note(
                "sheet_chosen",
                f"The workbook has several sheets, and sheet {position + 1} was read. Choose another with "
                f"{option('sheet')}.",
            )
        )
    return position, chain(heads[position], sheets[position].rows)


def _filled_cells(row: _Cells) -> int:
    return sum(value not in (None, "") for value, _ in row)


def _in_sight(rows: Iterator[_Cells], hidden: _Hidden, skip: bool) -> Iterator[_Cells]:
    """Without the hidden cells. Any that is filled is refused, unless the spec says to skip it."""
    for index, row in enumerate(rows):
        shown = (
            [] if index in hidden.rows else [cell for column, cell in enumerate(row) if column not in hidden.columns]
        )
        if not skip and _filled_cells(shown) < _filled_cells(row):
            raise InputError(
                "hidden_cells",
                f"The sheet has hidden rows or columns, with a filled cell on row {index + 1}. Delete or unhide them, "
                'or say what to do with them under [file] in the spec: hidden = "skip" or hidden = "read".',
            )
        yield shown


def _style(header: str, kinds: Counter[tuple[str, str | None]]) -> ColumnFormat:
    typed = [key for key, _ in kinds.most_common() if key[0] != "text"]
    if not typed:
        return ColumnFormat(header=header)
    kind, shown = typed[0]
    column_format = ColumnFormat(header=header, native=True, display_format=None if shown == "General" else shown)
    if kind == "boolean":
        return column_format._replace(storage="Boolean") if len(kinds) == 1 else ColumnFormat(header=header)
    return column_format._replace(holds=kind, storage="Date" if kind == "date" else "String")


def _read(sheets: list[_Sheet], spec: FileSpec) -> Source:
    notes: list[Note] = []
    position, rows = _choose_sheet(sheets, spec, notes)
    if spec.hidden != "read" and any(hidden := sheets[position].hidden()):
        rows = _in_sight(rows, hidden, skip=spec.hidden == "skip")
    head = list(islice(rows, (spec.header_row or 0) + HEAD_ROWS))
    texts = [[_spelled(value)[0] for value, _ in row] for row in head]
    index = find_header(list(enumerate(texts, 1)), spec.header_row, "row")
    used = [column for row in texts[index:] for column, cell in enumerate(row) if cell.strip()]
    left = min(used)
    right = max(used) + 1
    limits.check_columns(right - left)
    header = (texts[index] + [""] * right)[left:right]
    cells: list[list[str]] = [[] for _ in header]
    kinds: list[Counter[tuple[str, str | None]]] = [Counter() for _ in header]
    lines = []
    for line, row in enumerate(chain(head[index + 1 :], rows), index + 2):
        spelled = [_spelled(value) for value, _ in row]
        if filled([text for text, _ in spelled[:left] + spelled[right:]]):
            raise InputError(
                "bad_table", f"Row {line} has a cell outside the table's columns. Clear it, or name its column."
            )
        if not any(text for text, _ in spelled):
            continue
        lines.append(line)
        if len(lines) * len(header) > _MOST_CELLS:
            raise InputError(
                "too_large", f"The sheet has more than the limit of {_MOST_CELLS:,} cells. Save it as CSV."
            )
        for column in range(left, right):
            text, kind = spelled[column] if column < len(row) else ("", "text")
            cells[column - left].append(text)
            if text:
                kinds[column - left][kind, row[column][1]] += 1
    columns = [pl.Series(column, dtype=pl.String) for column in cells]
    numbers = np.array(lines, dtype=np.int64)
    keep = patient_rows(header, columns, numbers, notes)
    return Source(
        [Column(column.filter(keep)) for column in columns],
        [_style(title, counts) for title, counts in zip(header, kinds, strict=True)],
        Layout(format="xlsx", title_rows=index, left_margin=left),
        numbers[keep],
        notes,
        sheet=position + 1,
    )


def read(path: Path, spec: FileSpec) -> SourceBlocks:
    limits.check_size(path.stat().st_size)
    file = io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl's warnings quote cells
            read_sheets = _xlsx_sheets if zipfile.is_zipfile(file) else _xls_sheets
            return SourceBlocks.holding(_read(read_sheets(file), spec))
    except InputError:
        raise
    except Exception:  # a damaged workbook fails in many ways, and some of the messages quote cells
        raise InputError(
            "unreadable_file",
            f"{path} is not a readable workbook: it is damaged, protected by a password, or of another "
            "format. Open it in Excel and save it again as .xlsx.",
        ) from None


def _cells(column: Column, column_format: ColumnFormat, same_format: bool) -> list[Any]:
    """Python values. `own` says that the input was a workbook, whose text cells stay text."""
    column = without_missing_codes(column, column_format)
    texts = as_text(column, column_format).fill_null(column_format.missing if same_format else "").to_list()
    if column_format.storage == "Boolean":
        return [text.lower() == "true" if text else "" for text in texts]
    if same_format and not column_format.native:
        return texts
    if column_format.holds == "text":
        number = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?")
        return [float(text) if same_format and number.fullmatch(text) else text for text in texts]
    if column_format.holds == "date" and same_format and column_format.storage != "Date":
        return [int(text) if text.isdigit() else text for text in texts]
    early = date(1900, 3, 1)  # Excel has no earlier dates
    values = (None if isinstance(value, date) and value < early else value for value in column.values)
    return [text if value is None else value for value, text in zip(values, texts, strict=True)]


def write(table: Table, path: Path, _extension: str) -> list[str]:
    import xlsxwriter

    layout = table.layout
    same_format = table.layout.format == "xlsx"
    top, left = (layout.title_rows, layout.left_margin) if same_format else (0, 0)
    if top + len(table) >= _MOST_ROWS:
        raise InputError("too_large", f"A sheet holds {_MOST_ROWS:,} rows. Ask for fewer, or write .csv or .parquet.")
    packed = io.BytesIO()
    book = xlsxwriter.Workbook(packed, {"in_memory": True})
    book.set_properties({"title": FILE_LABEL, "created": datetime(2000, 1, 1)})
    sheet = book.add_worksheet("synthetic")
    if top:
        sheet.write_string(0, left, TITLE)
    for index, (name, column) in enumerate(table.columns.items(), left):
        column_format = table.format_of(name)
        shown = (column_format.display_format if same_format else None) or (
            "yyyy-mm-dd" if column_format.holds == "date" else None
        )
        cell_format = book.add_format({"num_format": shown}) if shown else None
        sheet.set_column(index, index, min(max(len(column_format.header) + 2, 12), 40))
        for row, cell in enumerate([column_format.header, *_cells(column, column_format, same_format)], top):
            if not isinstance(cell, str):
                sheet.write(row, index, cell, cell_format)
            elif cell.startswith("<r>"):  # write_string would take this for ready-made XML
                sheet.write_rich_string(row, index, cell[0], cell[1], cell[2:])
            elif cell:
                sheet.write_string(row, index, cell)  # never a formula or a link
    book.close()
    path.write_bytes(packed.getvalue())
    return []
