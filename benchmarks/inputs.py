"""The tables that speed.py times: colon resampled to any length, and an invented wide one.

python inputs.py OUT wide
python inputs.py OUT COHORT_DIR ROWS SEED
"""

import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl


def colon(cohorts, rows, seed=0):
    """Drawn with replacement. Each date moves by up to two weeks, so that a patient drawn twice is no twin."""
    parts = [pl.read_csv(cohorts / f"colon.{part}.csv", try_parse_dates=True) for part in ("train", "holdout")]
    real, rng = pl.concat(parts), np.random.default_rng(seed)
    drawn = real[rng.integers(len(real), size=rows)]
    moved = (drawn["dx"].cast(pl.Int32) + pl.Series(rng.integers(-14, 15, rows))).cast(pl.Date)
    return drawn.with_columns(dx=moved.clip(upper_bound=date(1995, 12, 31)))


def wide(rows=10_000, columns=100, seed=0):
    """Numbers, skewed numbers with gaps, flags and categories that share eight hidden factors, and follow-up."""
    rng = np.random.default_rng(seed)
    factors, table = rng.normal(size=(rows, 8)), {}
    for at in range(columns - 2):
        x = factors[:, rng.choice(8, 2, replace=False)] @ rng.normal(0, 0.6, 2) + rng.normal(size=rows)
        table[f"x{at}"] = (
            (50 + 10 * x).round(1),
            np.where(rng.random(rows) < 0.1, np.nan, np.exp(x / 2).round(2)),
            (x > 0.7).astype(int),
            np.array(list("ABCDE"))[np.searchsorted([-1.2, -0.3, 0.4, 1.3], x)],
        )[at % 4]
    death = rng.exponential(2000 * np.exp(-0.5 * factors[:, 0] - 0.3 * factors[:, 1]))
    left = rng.uniform(0, 3650, rows)
    table |= {"days": np.minimum(death, left).astype(int), "dead": (death <= left).astype(int)}
    return pl.DataFrame(table, nan_to_null=True)


if __name__ == "__main__":
    out, source, *numbers = sys.argv[1:]
    table = colon(Path(source), *map(int, numbers)) if numbers else wide()
    (table.write_parquet if out.endswith(".parquet") else table.write_csv)(out)
