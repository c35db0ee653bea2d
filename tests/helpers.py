"""Invented cohorts, and short ways through the product."""

import html
import re
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

import cohortsynth as cs
from cohortsynth.cli.main import main

FROZEN = Path(__file__).with_name("frozen")
SCRIPT, IMAGE = "<script>alert(1)</script>", '"><img src=x onerror=alert(2)>{{ 7*7 }}'
HELD = ["decision.html", "report.html"]  # in release/, when the data are not
PAPERS = ["README.txt", "codebook.csv", *HELD]
ANY_GAIN = {"limits": {"gain": 1, "membership": 1, "members_found": 1}}
END = date(2021, 12, 31)
DURATION = {"time": "days", "event": "status", "event_values": ["Dead"]}
DATES = {"entry": "dx", "exit": "last", "event": "status", "event_values": ["Dead"]}


def registry(rows=400, seed=0):
    """Patients diagnosed from 2012 and followed to END, with follow-up both as days and as dates."""
    rng = np.random.default_rng(seed)
    age = rng.normal(66, 11, rows).round().astype(int)
    stage = rng.choice(3, rows, p=[0.4, 0.4, 0.2])
    left = rng.integers(0, 3652, rows)
    death = np.floor(rng.exponential(3000 * np.exp(-0.7 * stage - 0.03 * (age - 66)))).astype(int)
    dx, days = np.datetime64(END) - left, np.minimum(death, left)
    return pl.DataFrame(
        {
            "age": age,
            "sex": rng.choice(["F", "M"], rows),
            "stage": np.array(["Local", "Regional", "Distant"])[stage],
            "cea": np.where(rng.random(rows) < 0.15, np.nan, rng.lognormal(1 + stage / 2, 1).round(1)),
            "dx": dx,
            "last": dx + days,
            "days": days,
            "status": np.where(death <= left, "Dead", "Alive"),
        },
        nan_to_null=True,
    )


def durations(rows=400, seed=0):
    return registry(rows, seed).drop("dx", "last")


def synthesise(data, rows=None, model=None, seed=1, **options):
    """For tests of what the model draws, at any number of rows."""
    return (
        cs.fit(cs.read(data, **options), model=model, policy=ANY_GAIN)
        .sample(rows, seed=seed, unchecked=True)
        .to_polars()
    )


def round_trip(path, suffix=None, **options):
    """Run on a file, and return the path of the synthetic one."""
    model = cs.fit(cs.read(path, **options), policy=ANY_GAIN)
    model.save(path.parent / "model.zip", overwrite=True)
    out = path.parent / f"out{suffix or ''.join(path.suffixes)}"
    return cs.sample(path.parent / "model.zip", out, seed=1, unchecked=True, overwrite=True)[0]


def planted(frame, **first_values):
    """The frame with these values in the first rows of these columns."""
    columns = {name: [*values, *frame[name].to_list()[len(values) :]] for name, values in first_values.items()}
    return frame.with_columns(pl.Series(name, cells, strict=False) for name, cells in columns.items())


def kaplan_meier(time, event, at):
    time, event = np.asarray(time), np.asarray(event)
    deaths, counts = np.unique(time[event], return_counts=True)
    at_risk = len(time) - np.searchsorted(np.sort(time), deaths)
    return np.r_[1, np.cumprod(1 - counts / at_risk)][np.searchsorted(deaths, at, side="right")]


def command(*arguments):
    """The exit status of the command line."""
    before, sys.argv = sys.argv, ["cohortsynth", *map(str, arguments)]
    try:
        main()
    except SystemExit as stop:
        return stop.code
    finally:
        sys.argv = before


def findings(assessment):
    """(measure, subject) -> finding, as in assessment.json."""
    return {(finding["measure"], finding["subject"]): finding for finding in assessment.to_dict()["findings"]}


def text_of(page):
    """Of some HTML, without its tags and line breaks."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def first_screen(page):
    return text_of(re.search(r"<header>.*</header>", page, re.S)[0])


def rows_under(heading, page):
    """The texts of the cells in the rows of a section."""
    section = re.search(rf"<h2[^>]*>{re.escape(heading)}</h2>(.*?)(<h2|$)", page, re.S)[1]
    rows = re.findall(r"<tr.*?</tr>", section, re.S)
    return [[text_of(cell) for cell in re.findall(r"<t[hd][ >].*?</t[hd]>", row, re.S)] for row in rows]
