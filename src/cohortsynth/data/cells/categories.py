"""Levels in text: one level for spellings that differ only in spaces, letter case or a final full stop."""

from collections.abc import Sequence

import polars as pl


def tidied(text: pl.Series) -> pl.Series:
    """Without surrounding space or invisible characters. An empty cell becomes null."""
    tidy = text.str.replace_all("[\u200b\ufeff\x00]", "").str.strip_chars()
    return tidy.set((tidy == "").fill_null(False), None)


def spelling_keys(cells: pl.Series, keep_case: bool) -> pl.Series:
    """Equal for the spellings of one level."""
    keys = cells.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"(\p{L})\.$", "$1")
    return keys if keep_case else keys.str.to_lowercase()


def usual_spellings(spellings: Sequence[str], keep_case: bool) -> dict[str, str]:
    """For each key, the first of these spellings that has it."""
    keys = spelling_keys(pl.Series(spellings, dtype=pl.String), keep_case)
    return dict(zip(reversed(keys.to_list()), reversed(spellings), strict=True))


def padded_spellings(raw: pl.Series, levels: pl.Series) -> dict[str, str]:
    """The levels that never stand in the file without padding, as in a fixed-width export."""
    same = (raw == levels).fill_null(True)
    if same.all():
        return {}
    bare = set(levels.filter(same).unique())
    pairs = zip(levels.filter(~same), raw.filter(~same), strict=True)
    return {level: cell for level, cell in pairs if level not in bare and cell.strip() == level}
