"""Levels in text: one level for spellings that differ only in spaces, letter case or a final full stop."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from cohortsynth.core.errors import InputError

_FEWEST_MEANT = 5  # cells in another letter case; fewer are slips of typing
_ROMAN = re.compile(r"(iv|vi?|i{1,3})[a-c]?")
_ALLELES = re.compile(r"([a-z])\W?(\1)", re.IGNORECASE)
_INITIALS = frozenset("mfwkynjtulr")  # of the sexes, yes and no, true and false, unknown, and the sides


def tidied(text: pl.Series) -> pl.Series:
    """Without surrounding space or invisible characters. An empty cell becomes null."""
    tidy = text.str.replace_all("[\u200b\ufeff\x00]", "").str.strip_chars()
    return tidy.set((tidy == "").fill_null(False), None)


def spelling_keys(cells: pl.Series, keep_case: bool) -> pl.Series:
    """Equal for the spellings of one level."""
    keys = cells.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"(\p{L})\.$", "$1")
    return keys if keep_case else keys.str.to_lowercase()


def _is_genotype(spelling: str) -> bool:
    """As 'Aa' and 'CcDEe' are: letters in pairs, one of them in both cases."""
    is_mixed = any(first != second for first, second in _ALLELES.findall(spelling))
    return is_mixed and len(_ALLELES.sub("", spelling)) <= 1 and not _ROMAN.fullmatch(spelling.lower())


def _is_one_level(key: str, spellings: Counter[str], keys: Collection[str]) -> bool:
    are_slips = spellings.total() - max(spellings.values()) < _FEWEST_MEANT
    if are_slips or len(key) > 3 or not key.isalpha() or _ROMAN.fullmatch(key):
        return True
    if len(key) == 1:
        return all(other in _INITIALS for other in keys if len(other) == 1)
    return not _ALLELES.fullmatch(key) and spellings.keys() <= {key, key.upper(), key.title()}


def case_matters(name: str, counts: Mapping[str, int]) -> bool:
    """Whether the cells that differ only in letter case are levels of their own. In doubt, it refuses."""
    cased = spelling_keys(pl.Series(list(counts), dtype=pl.String), keep_case=True)
    folded = cased.str.to_lowercase()
    if folded.n_unique() == cased.n_unique():
        return False
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for key, spelling, count in zip(folded, cased, counts.values(), strict=True):
        groups[key][spelling] += count
    clashing = {key: spellings for key, spellings in groups.items() if len(spellings) > 1}
    if any(_is_genotype(spelling) for spellings in clashing.values() for spelling in spellings):
        return True
    if all(_is_one_level(key, spellings, groups) for key, spellings in clashing.items()):
        return False
    raise InputError(
        "ambiguous_cells",
        f"Column {name!r} has short codes that differ only in letter case, and may or may not be one level. Under "
        "that column in the spec, set keep_case = true to keep them apart, or keep_case = false to join them.",
    )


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
