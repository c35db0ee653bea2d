"""A simulated colon cancer registry with a known truth. No real patient lies behind any row."""

from datetime import date

import numpy as np
import polars as pl

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.executor import slices
from cohortsynth.core.streams import stream
from cohortsynth.data.column import day_number
from cohortsynth.stats.families import draw_outcomes, invert_hazard

PATIENTS = 50_135
OPENS = date(2002, 1, 1)
CLOSES = date(2021, 12, 31)
STAGES = ("Localised", "Regional", "Distant", "Unknown")
LABEL = "The demo registry is simulated: its patients were drawn from a known model, and none of them is real."

# Log hazard ratios: of each stage at diagnosis and age 70, of ten years of age within each stage, of being
# male, and of being diagnosed ten years later.
_STAGE = np.log([1.0, 2.5, 14.0, 4.0])
_AGE = np.log([1.9, 1.6, 1.25, 1.7])
_MALE = np.log(1.15)
_DECADE = np.log(0.8)


def log_hazard(years: Floats, age: Floats, male: Floats, stage: Ints, year: Floats) -> Floats:
    """The true log hazard of death per year, at these times since diagnosis. The arguments broadcast."""
    baseline = np.log(0.04 + 0.03 * np.exp(-2 * years))
    fading = 0.3 + 0.7 * np.exp(-years / 3)
    fixed = _AGE[stage] * (age - 70) / 10 + _MALE * male + _DECADE * (year - 2012) / 10
    return np.asarray(baseline + _STAGE[stage] * fading + fixed)


def simulate_registry(patients: int = PATIENTS, seed: int = 2021) -> pl.DataFrame:
    rng = stream(seed)
    age = np.clip(np.floor(104 - rng.gamma(7.5, 4.2, patients)), 18, 103)
    decades = (age - 70) / 10
    male = (rng.random(patients) < 1 / (1 + np.exp(0.05 + 0.15 * decades))) * 1.0
    odds = [0 * age, 0.95 - 0.05 * decades, 0.25 - 0.15 * decades + 0.1 * male, -1.4 + 0.5 * decades]
    stage = draw_outcomes(np.array(odds), rng.random(patients))
    # Incidence grows by half over the twenty years.
    elapsed = np.log1p(0.5 * rng.random(patients)) / np.log(1.5)
    day = day_number(OPENS) + np.floor(elapsed * ((CLOSES - OPENS).days + 1))
    year = 1970 + day / 365.25

    edges = 20.01 * np.linspace(0, 1, 201) ** 2
    middles = (edges[:-1, None] + edges[1:, None]) / 2
    death = rng.exponential(size=patients)
    for rows in slices(patients, 4096):
        eta = log_hazard(middles, age[rows], male[rows], stage[rows], year[rows])
        death[rows] = np.floor(365.25 * invert_hazard(eta, edges[:-1], edges[1:], death[rows]))
    left = day_number(CLOSES) - day
    return pl.DataFrame(
        {
            "age": age.astype(np.int64),
            "sex": np.where(male, "Male", "Female"),
            "stage": np.array(STAGES)[stage],
            "diagnosis_date": day.astype(np.int64).astype("datetime64[D]"),
            "followup_days": np.minimum(death, left).astype(np.int64),
            "status": np.where(death <= left, "Dead", "Alive"),
        }
    )
