"""Invented cohorts, each with rules that are known."""

import numpy as np
import polars as pl
from helpers import DURATION, durations, registry

import cohortsynth as cs


def only(values, keep):
    return pl.Series(values).set(pl.Series(~np.asarray(keep)), None)


def sites(rows=400, seed=0):
    frame, rng = durations(rows, seed).drop("cea"), np.random.default_rng(seed + 100)
    own = np.where(frame["sex"] == "M", "Prostate", "Ovary")
    site = np.where(rng.random(rows) < 0.5, own, rng.choice(["Colon", "Lung"], rows))
    return frame.with_columns(gleason=only(rng.choice([6, 7, 8], rows), site == "Prostate"), site=site)


def stage_group(t, n, m):
    return np.select([np.asarray(m) == 1, np.asarray(n) > 0, np.asarray(t) > 2], ["IV", "III", "II"], "I")


def tnm(rows=500, seed=0):
    frame, rng = durations(rows, seed).drop("cea"), np.random.default_rng(seed + 100)
    t, m = rng.integers(1, 5, rows), (frame["stage"] == "Distant").to_numpy() * 1
    n = rng.integers(1, 3, rows) * ((frame["stage"] == "Regional").to_numpy() | (m * rng.random(rows) > 0.5))
    return frame.with_columns(stage=stage_group(t, n, m), t=t, n=n, m=m)


def years_old(frame):
    born, dx = (frame[name].dt.strftime("%Y%m%d").cast(int) for name in ("born", "dx"))
    return (dx - born) // 10_000


def dated(rows=500, seed=0):
    """Born, diagnosed, perhaps treated, last seen."""
    frame, rng = registry(rows, seed).drop("cea"), np.random.default_rng(seed + 100)
    dx, wait = frame["dx"].to_numpy(), rng.gamma(2, 40, rows).astype(int)
    born = dx - (365.25 * frame["age"].to_numpy() + rng.integers(365, size=rows)).astype(int)
    treated = only(dx + wait, (wait <= frame["days"].to_numpy()) & (rng.random(rows) < 0.8))
    frame = frame.with_columns(born=born, treated=treated).drop("days")
    return frame.with_columns(age=years_old(frame))


def bodies(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 9, rows).round()
    weight = (rng.normal(25, 4, rows) * (height / 100) ** 2).round()
    return pl.DataFrame({"bmi": (weight / (height / 100) ** 2).round(1), "height": height, "weight": weight})


def relapses(rows=600, seed=0):
    frame, rng = durations(rows, seed).drop("cea", "sex"), np.random.default_rng(seed + 100)
    time, days = rng.exponential(900, rows).astype(int), frame["days"].to_numpy()
    return frame.with_columns(relapse_days=np.minimum(time, days), relapsed=(time < days) * 1)


def causes(rows=500, seed=0):
    frame, rng = durations(rows, seed).drop("cea"), np.random.default_rng(seed + 100)
    return frame.with_columns(
        cause=only(rng.choice(["Cancer", "Other"], rows, p=[0.7, 0.3]), frame["status"] == "Dead")
    )


def read(frame, roles=DURATION, **rules):
    return cs.read(frame, spec={"rules": rules}, **roles)


def rules_in(frame, roles=DURATION, **rules):
    spec = read(frame, roles, **rules)._table.domain.rules
    return {*spec.forbid, *(f"{name} = {getattr(text, 'formula', text)}" for name, text in spec.derive.items())}
