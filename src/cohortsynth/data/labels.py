"""Screening the labels of columns and values, which are written into the synthetic file as they stand."""

import re
from dataclasses import replace

import polars as pl

from cohortsynth.core.notes import Note
from cohortsynth.core.wording import format_count
from cohortsynth.data.cells import names, people
from cohortsynth.data.column_format import ColumnFormat
from cohortsynth.data.table import Table

_CONTACT_OR_NUMBER = re.compile(
    r"[^\s@]+@[^\s@]+\.[A-Za-z]{2,}"
    r"|\+[0-9][0-9 ()\-]{8,}"
    r"|\b[0-9]{6}[ \-]?[0-9]{4,6}\b"
    r"|\b[0-9]{3}[ \-][0-9]{2,3}[ \-][0-9]{4}\b"
    r"|\b[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][A-Z]{2}\b"
)
_TOKEN = r"\w+"
_LONGEST_IDENTIFIER = 4  # in words; a longer cell is free text
_SHORTEST_IDENTIFIER = 4  # in characters
_SHORTEST_NUMBER = 6  # in digits; a shorter id is as likely a year or a dose


def _phrases(text: str) -> set[str]:
    """Each few consecutive words that could be an identifier: a lone word only if it is capitalised or a code."""
    tokens = re.findall(_TOKEN, text)
    lengths = range(1, _LONGEST_IDENTIFIER + 1)
    runs = {" ".join(tokens[index : index + length]) for index in range(len(tokens)) for length in lengths}
    return {
        run.lower()
        for run in runs
        if len(run) >= (_SHORTEST_NUMBER if run.isdigit() else _SHORTEST_IDENTIFIER)
        and not (run.isalpha() and run.islower())
    }


def _identifiers_among(phrases: set[str], table: Table) -> set[str]:
    """Those that are a cell of a column which is kept out of the model."""
    found: set[str] = set()
    for name in table.columns.keys() - set(table.modelled()):
        cells = table.columns[name].levels().replace(table.format_of(name).value_labels).drop_nulls().unique()
        plain = cells.str.to_lowercase().str.extract_all(_TOKEN).list.join(" ")
        found.update(plain.filter(plain.is_in(pl.Series(list(phrases), dtype=pl.String).implode())))
    return {phrase for phrase in found if people.could_be_a_name(phrase) or re.search("[0-9]", phrase)}


def _texts(column_format: ColumnFormat) -> list[str]:
    return [column_format.label or "", *column_format.value_labels.values(), *column_format.categories]


def _screened(table: Table, name: str, identifiers: set[str]) -> ColumnFormat:
    column_format = table.format_of(name)

    def identifies(text: str) -> bool:
        return bool(_CONTACT_OR_NUMBER.search(text) or _phrases(text) & identifiers)

    def is_personal(text: str) -> bool:
        return identifies(text) or people.mentions_a_person(text) or people.has_a_proper_name(text)

    if column_format.label and is_personal(column_format.label):
        column_format = column_format._replace(label=None)
    if name not in table.modelled() or not (column_format.value_labels or column_format.categories):
        return column_format  # the values of an identifier are never written, nor are their labels
    shared = set(table.levels_shown(name))
    labels = {}
    for code, text in column_format.value_labels.items():
        if code not in shared:
            withheld = is_personal(text)
        else:  # such a label stands for a level, and hospitals and diseases bear people's names
            withheld = identifies(text) or (people.mentions_a_person(text) and not names.suggests_thing(name))
        if not withheld:
            labels[code] = text
    categories = tuple(level for level in column_format.categories if level in shared or not is_personal(level))
    return column_format._replace(value_labels=labels, categories=categories)


def drop_personal_labels(table: Table) -> Table:
    phrases = {
        phrase
        for column_format in table.layout.formats.values()
        for text in _texts(column_format)
        for phrase in _phrases(text)
    }
    identifiers = _identifiers_among(phrases, table) if phrases else set()
    formats = {name: _screened(table, name, identifiers) for name in table.columns}
    notes = []
    for name, column_format in formats.items():
        if lost := sum(map(bool, _texts(table.format_of(name)))) - sum(map(bool, _texts(column_format))):
            notes.append(
                Note(
                    "labels_dropped",
                    f"{name!r}: left out {format_count(lost, 'label')} that may name or identify a person.",
                    name,
                    count=lost,
                )
            )
    return replace(table, layout=table.layout._replace(formats=formats)).noting(*notes)
