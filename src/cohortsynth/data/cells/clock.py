"""Times of day, and durations in hours and minutes. Both are read as minutes."""

import re

import polars as pl

from cohortsynth.core.wording import only_if

_CLOCK = r"^([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9])([.,][0-9]+)?)?( ?[AaPp][Mm])?$"
_DIGITS = r"^([01][0-9]|2[0-3])([0-5][0-9])$"  # 0930, which a spreadsheet makes 930
_FEWEST_IN_DIGITS = 30  # distinct cells, none of which ends in 60 to 99
_FEWEST_MINUTES = 8
DIGIT_CLOCKS = ("%H%M", "%-H%M")
MINUTES_A_DAY = 1440
SECONDS_A_DAY = 86_400


def _fields(cells: pl.Series, pattern: str) -> list[pl.Series]:
    return [field.alias("") for field in cells.str.extract_groups(pattern).struct.unnest()]


def read_minutes(cells: pl.Series, clock: str = "%H:%M") -> pl.Series:
    """To a hundredth, which tells the second. Null where a cell is no time."""
    if clock in DIGIT_CLOCKS:
        cells = cells.str.zfill(4).str.replace(_DIGITS, "$1:$2")
    hours, minutes, seconds, _, half = _fields(cells, _CLOCK)
    hours = hours.cast(pl.Float64)
    afternoon = half.str.contains("[Pp]").cast(pl.Float64)
    hours = (hours % 12 + 12 * afternoon).fill_null(hours)
    return (60 * hours + minutes.cast(pl.Float64) + seconds.cast(pl.Float64).fill_null(0) / 60).round(2)


def _are_digit_times(cells: pl.Series) -> bool:
    return bool(cells.str.zfill(4).str.contains(_DIGITS).all())


def _digits_clock(cells: pl.Series) -> str | None:
    is_time = cells.str.len_chars() >= 3
    if is_time.sum() < _FEWEST_IN_DIGITS or not _are_digit_times(cells):
        return None
    minutes = cells.cast(pl.Int64) % 100
    hours = cells.cast(pl.Int64) // 100
    if minutes.n_unique() < _FEWEST_MINUTES or hours.n_unique() < 4:
        return None
    return "%H%M" if (cells.str.len_chars() == 4).all() else "%-H%M"


def find_clock(cells: pl.Series) -> str | None:
    """The spelling of these distinct cells, if any is a time."""
    if not cells.head(50).str.contains(":", literal=True).any():
        return _digits_clock(cells) if _are_digit_times(cells.head(50)) else None
    hours, _, seconds, fraction, half = _fields(cells.filter(cells.str.contains(_CLOCK)), _CLOCK)
    if not len(hours):
        return None
    hour = f"%{only_if((hours.str.len_chars() == 1).any(), '-')}{'I' if half.count() else 'H'}"
    second = only_if(seconds.count() > len(hours) / 2, ":%S")
    zeros = re.sub("[0-9]", "0", fraction[0] or "") if fraction.count() == len(hours) else ""
    usual_half = half.drop_nulls()[0] if half.count() else ""
    return f"{hour}:%M{second}{zeros}{usual_half[:-2]}{only_if(usual_half, '%p' if usual_half.isupper() else '%P')}"


def spell_minutes(values: pl.Series, clock: str) -> pl.Series:
    seconds = (values * 60).round().cast(pl.Int64) if "%S" in clock else values.round().cast(pl.Int64) * 60
    hours = seconds // 3600
    half = (hours >= 12).replace_strict({False: "AM", True: "PM"}, return_dtype=pl.String)
    numbers = {"H": hours, "I": (hours + 11) % 12 + 1, "M": seconds // 60 % 60, "S": seconds % 60}
    fields = {f"%-{code}": number.cast(pl.String) for code, number in numbers.items()}
    fields |= {f"%{code}": number.cast(pl.String).str.zfill(2) for code, number in numbers.items()}
    fields |= {"%p": half, "%P": half.str.to_lowercase()}
    pieces = [pl.lit(fields.get(piece, piece)) for piece in re.split("(%-?[HIMSpP])", clock)]
    text = pl.select(pl.concat_str(pieces)).to_series().alias("")
    return text.str.replace("^0+(.)", "$1") if clock == "%-H%M" else text
