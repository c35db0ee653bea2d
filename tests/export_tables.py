"""Invented exports, and the way through the product as a file."""

import numpy as np
import polars as pl
from helpers import ANY_GAIN, registry

import cohortsynth as cs

ROLES = {"time": "days", "event": "status", "event_values": ["Dead"]}


def patients(rows=600, seed=0, dated=False):
    """With a generator for further columns."""
    return registry(rows, seed).drop("cea", *(() if dated else ("dx", "last"))), np.random.default_rng(seed + 1)


def with_cells(frame, **columns):
    return frame.with_columns(pl.Series(name, list(cells), strict=False) for name, cells in columns.items())


def through_csv(frame, folder, rows=2000, separator=",", **options):
    """The synthetic file's cells as text, and its model, which was saved and loaded and can be audited."""
    frame.write_csv(folder / "real.csv", separator=separator)
    real = cs.read(folder / "real.csv", **(options or ROLES))
    cs.fit(real, policy=ANY_GAIN).save(folder / "model.zip", overwrite=True)
    model = cs.load(folder / "model.zip")
    cs.sample(model, folder / "out.csv", rows=rows, seed=1, unchecked=True, overwrite=True)
    made = pl.read_csv(folder / "out.csv", infer_schema=False, separator=separator)
    assert made.columns == frame.columns
    assert model._generator.unauditable() is None
    return made, model


def numbers(cells, pattern=None):
    return (cells.str.extract(pattern) if pattern else cells).cast(pl.Float64, strict=False).to_numpy()
