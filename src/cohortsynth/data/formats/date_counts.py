"""Dates as Stata, SPSS and SAS hold them: counts from an origin, in a unit that the display format tells."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.data.column import day_number
from cohortsynth.data.layout import FileFormat

_ORIGIN = {"dta": date(1960, 1, 1), "sav": date(1582, 10, 14), "xpt": date(1960, 1, 1)}
DATE_FORMAT = {"dta": "%td", "sav": "DATE11", "xpt": "DATE9."}
MOMENT_FORMAT = {"dta": "%tc", "sav": "DATETIME20", "xpt": "DATETIME20."}
_WEEKS = 52  # Stata's last week of a year is longer
_FARTHEST = 10**6  # periods


class Unit(NamedTuple):
    per_day: int = 0
    per_year: int = 0


_UNITS = {
    "dta": {
        r"%-?t?d": Unit(1),
        r"%-?t[cC]": Unit(86_400_000),
        **{f"%-?t{letter}": Unit(per_year=count) for letter, count in zip("wmqh", (_WEEKS, 12, 4, 2), strict=True)},
    },
    "sav": {r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": Unit(86_400)},
    "xpt": {
        r"DATETIME|DATEAMPM|MDYAMPM|(E|B|IS)8601(D[TNXZ]|LX)|NLDATM|EURDFDT": Unit(86_400),
        r"DT(DATE|MONYY|WKDATX|YEAR|YYQC)": Unit(86_400),
        r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|YYQ|(E|B|IS)8601DA|W(ORD|EEK)DAT|MONYY|MONNAME|YYMON|JULIAN|NLDATE": Unit(1),
        r"EURDF(D[DE]|MY|W[DK]X)|DOWNAME|WEEKDAY|QTR|(YEAR|MONTH|WEEK[UVW])[0-9.]*$": Unit(1),
    },
}


def find_unit(kind: FileFormat, display_format: str | None) -> Unit | None:
    """None unless the format makes a number a date."""
    return next((unit for pattern, unit in _UNITS[kind].items() if re.match(pattern, display_format or "")), None)


def to_days(counts: Floats, kind: FileFormat, unit: Unit) -> Floats:
    """From 1970, with the time of day as a fraction. A period is its first day."""
    if unit.per_day:
        return counts / unit.per_day + day_number(_ORIGIN[kind])
    years, periods = np.divmod(np.nan_to_num(counts).clip(-_FARTHEST, _FARTHEST).astype(np.int64), unit.per_year)
    months = 12 * (years - 10) + periods * (12 // unit.per_year)
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return np.asarray(days + 7 * periods * (unit.per_year == _WEEKS) + 0 * counts)


def from_days(days: Floats, kind: FileFormat, unit: Unit) -> Floats:
    if unit.per_day:
        return np.asarray(np.round((days - day_number(_ORIGIN[kind])) * unit.per_day))
    dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
    years = dates.astype("datetime64[Y]")
    if unit.per_year == _WEEKS:
        periods = np.minimum((dates - years).astype(np.int64) // 7, _WEEKS - 1)
    else:
        periods = (dates.astype("datetime64[M]") - years).astype(np.int64) * unit.per_year // 12
    return np.asarray((years.astype(np.int64) + 10) * unit.per_year + periods + 0 * days)
