"""What a synthetic column keeps of the real one."""

import numpy as np
import polars as pl
import pytest
from helpers import synthesise
from scipy.stats import ks_2samp

ROWS = 3000


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3, ROWS))
    size, assay = rng.gamma(4, 7, ROWS), rng.lognormal(0, 1, ROWS)
    day = np.datetime64("2010-01-01") + rng.integers(3000, size=ROWS)
    fifteenth = day.astype("datetime64[M]").astype("datetime64[D]") + 14
    real = pl.DataFrame(
        {
            "x": z[0].round(2),
            "close": (0.95 * z[0] + 0.31 * z[1]).round(2),
            "curved": (z[0] ** 2 + z[2] / 2).round(1),
            "gappy": np.where(rng.random(ROWS) < np.where(z[0] > 0, 0.5, 0.05), np.nan, z[1].round(1)),
            "score": np.where(rng.random(ROWS) < 0.6, 0, rng.lognormal(4, 1.5, ROWS).round()),
            "size": np.where(rng.random(ROWS) < 0.6, (size / 5).round() * 5, size.round()),
            "assay": np.where(assay < 1, assay.round(3), assay.round(1)),
            "halves": rng.integers(40, size=ROWS) + 0.5,
            "coded": np.where(rng.random(ROWS) < 0.1, 999, rng.integers(20, 60, ROWS)),
            "seen": np.where(rng.random(ROWS) < 0.5, fifteenth, day),
            "month": fifteenth,
        },
        nan_to_null=True,
    )
    return real, synthesise(real, 20_000)


def test_a_plain_table_keeps_its_schema_and_margins(pair):
    real, made = pair
    assert made.schema == real.schema
    for name in real.columns:
        assert ks_2samp(*(frame[name].drop_nulls().to_physical() for frame in pair)).statistic < 0.025, name


@pytest.mark.parametrize(
    "figure",
    [
        (pl.col("score") == 0).mean(),
        (pl.col("size") % 5 == 0).mean(),
        (pl.col("coded") == 999).mean(),
        (pl.col("seen").dt.day() == 15).mean(),
        pl.col("gappy").filter(pl.col("x") > 0.5).is_null().mean(),
        pl.corr("x", "close", method="spearman"),
        pl.corr(pl.col("x").abs(), "curved", method="spearman"),
    ],
    ids=["zeros", "heaping", "code", "heaped dates", "missing given another", "correlation", "curve"],
)
def test_figure_is_kept(pair, figure):
    real, made = (frame.select(figure).item() for frame in pair)
    assert made == pytest.approx(real, abs=0.03)


def test_each_column_keeps_its_precision(pair):
    _, made = pair
    large = made["assay"].filter(made["assay"] > 1.5)
    assert (made["halves"] % 1 == 0.5).all()
    assert (made["x"] == made["x"].round(2)).all()
    assert (large == large.round(1)).mean() > 0.99
    assert (made["month"].dt.day() == 15).all()
    assert not made["coded"].is_between(60, 998).any()


def test_hundreds_of_levels_keep_their_shares_and_most_of_their_nesting():
    rng = np.random.default_rng(1)
    town = rng.integers(350, size=7000)
    real = pl.DataFrame({"place": [f"T{n}" for n in town], "area": [f"A{n % 5}" for n in town]})
    made = synthesise(real)
    assert made["place"].n_unique() > 340
    assert set(made["place"]) <= set(real["place"])
    assert made.join(real.unique(), on=["place", "area"]).height > 3 * len(made) / 5  # chance is a fifth


def test_sixty_columns_on_150_rows():
    rng = np.random.default_rng(2)
    cells = np.where(rng.random((150, 60)) < 0.15, np.nan, rng.normal(size=(150, 60)).round(1))
    made = synthesise(pl.DataFrame(cells, nan_to_null=True), 1000).to_numpy()
    assert np.isnan(made).mean() == pytest.approx(0.15, abs=0.02)
    correlations = np.corrcoef(np.nan_to_num(made).T)[np.triu_indices(60, 1)]
    assert np.abs(correlations).mean() < 0.05
