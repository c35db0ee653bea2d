"""Writing CSV and TSV block by block, in the dialect that was read."""

import codecs
import gzip
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from cohortsynth.core.wording import only_if
from cohortsynth.data.cells.spell import as_text, guard_formulas, without_missing_codes
from cohortsynth.data.column import Column
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.formats.grid import TITLE
from cohortsynth.data.layout import Layout
from cohortsynth.data.table import Table


def layout_for(layout: Layout, extension: str) -> Layout:
    """With the separator that the extension names, unless the input had that extension too."""
    named = {".csv": ",", ".tsv": "\t", ".tab": "\t"}.get(extension.removesuffix(".gz"))
    other = extension.removesuffix(".gz") != layout.extension.removesuffix(".gz")
    return layout._replace(separator=named) if named and other else layout


def _fields(text: pl.Series, separator: str, always_quoted: bool) -> pl.Series:
    needs = (text.str.contains_any([separator, '"', "\n", "\r"]) | always_quoted).fill_null(False)
    return ('"' + text.str.replace_all('"', '""') + '"').zip_with(needs, text) if needs.any() else text


def _top(layout: Layout) -> str:
    separator = layout.separator
    formats = list(layout.formats.values())
    names = guard_formulas(
        pl.Series([column_format.header for column_format in formats[layout.row_names :]], dtype=pl.String)
    )
    title = f"#{TITLE}" if layout.title_is_comment else TITLE + separator * (len(formats) - 1)
    titles = [title] * layout.title_rows
    header = (separator + layout.padding).join(_fields(names, separator, layout.quoted_header))
    top = ([f"sep={separator}"] if layout.separator_line else []) + titles + [header]
    return only_if(layout.byte_order_mark, "\ufeff") + layout.newline.join(top) + layout.newline


def _spelled(column: Column, column_format: ColumnFormat, layout: Layout) -> pl.Series:
    cells = as_text(without_missing_codes(column, column_format), column_format)
    if column_format.holds == "text" or column_format.marks or column_format.suffix:
        cells = guard_formulas(cells)
    # An empty line would be skipped by every reader, and so would an empty field between spaces.
    missing = column_format.missing or ('""' if len(layout.formats) == 1 or layout.separator == " " else "")
    return _fields(cells, layout.separator, column_format.quoted).fill_null(missing)


def _each_once(column: Column, column_format: ColumnFormat, layout: Layout) -> pl.Series:
    """Most columns repeat a few values, and those are spelled only once."""
    distinct = column.values.unique()
    if column.marks is not None or len(distinct) > len(column.values) / 4:
        return _spelled(column, column_format, layout)
    return column.values.replace_strict(
        distinct, _spelled(Column(distinct), column_format, layout), return_dtype=pl.String
    )


def rows_text(table: Table, layout: Layout) -> str:
    if not len(table):
        return ""
    fields = [_each_once(table.columns[name], column_format, layout) for name, column_format in layout.formats.items()]
    lines = pl.concat_str(pl.all(), separator=layout.separator + layout.padding).str.join(layout.newline)
    return (
        str(pl.DataFrame({str(index): field for index, field in enumerate(fields)}).select(lines).item())
        + layout.newline
    )


def write(texts: Iterable[str], layout: Layout, path: Path, extension: str) -> None:
    encoder = codecs.getincrementalencoder(layout.encoding)()
    with path.open("wb") as plain:
        file = gzip.GzipFile("", "wb", 6, plain, mtime=0) if extension.endswith(".gz") else plain
        with file:
            file.write(encoder.encode(_top(layout)))
            for text in texts:
                file.write(encoder.encode(text))
