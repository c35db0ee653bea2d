"""Time the search for rules, and count the rules that it finds in independent noise. For docs/rules.md.

python benchmarks/rules.py
"""

import logging
import time

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import cohortsynth as cs
from cohortsynth.data.rules.discovery import find_rules
from cohortsynth.generate.demo_data import simulate_registry


def seconds(frame, **roles):
    table, times = cs.read(frame, spec={"rules": {"find": False}}, **roles)._table, []
    with threadpool_limits(1, user_api="blas"):
        for _ in range(3):
            start = time.process_time()
            find_rules(table)
            times.append(time.process_time() - start)
    return f"{len(frame):,} x {frame.width}: {min(times):.2f} CPU s"


def wide(rng, rows=10_000):
    """Correlated numbers and categories in turn, a tenth missing."""
    values = rng.normal(size=(100, 3)) @ rng.normal(size=(3, rows)) + rng.normal(size=(100, rows))
    values[::2], values[1::2] = np.exp(values[::2] / 2).round(2), np.digitize(values[1::2], [-1, 0, 1])
    values[rng.random(values.shape) < 0.1] = np.nan
    return pl.DataFrame({f"x{at}": own for at, own in enumerate(values)}, nan_to_null=True)


def noise(rng, rows):
    columns = {f"c{k}": rng.choice(list("abcdefg")[:k], rows, p=rng.dirichlet(np.ones(k))) for k in range(2, 8)}
    for k in range(5):
        columns[f"x{k}"] = np.where(rng.random(rows) > k / 10, rng.normal(2 * k, 1 + k / 2, rows).round(1), np.nan)
    columns |= {f"n{k}": rng.poisson(k * k, rows) for k in (1, 2, 3)}
    columns |= {f"d{k}": np.datetime64("2015-01-01") + rng.integers(0, 2000, rows) for k in range(2)}
    return pl.DataFrame(columns, nan_to_null=True)


def main():
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    rng, registry = np.random.default_rng(0), simulate_registry()
    site = np.where(rng.random(len(registry)) < 0.3, np.where(registry["sex"] == "Male", "Prostate", "Ovary"), "Colon")
    roles = {"entry": "diagnosis_date", "time": "followup_days", "event": "status", "event_values": ["Dead"]}
    print(seconds(registry.with_columns(site=site), **roles))
    print(seconds(wide(rng)))
    specs = [cs.read(noise(rng, rows))._table.domain.rules for rows in (20, 30, 50, 100, 200, 500) for _ in range(50)]
    print(f"tables of noise with a rule: {sum(bool(spec.forbid or spec.derive) for spec in specs)} of {len(specs)}")


if __name__ == "__main__":
    main()
