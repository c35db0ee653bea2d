"""What every synthesizer in the table must do."""

import polars as pl
import pytest
from helpers import ANY_GAIN, DATES, END, planted, registry
from scipy.stats import ks_2samp

import cohortsynth as cs
from cohortsynth.api.synthesizers import SYNTHESIZERS

RULE = "sex = 'F' AND stage = 'Distant' AND age < 60"
REAL = planted(registry(300), stage=["Zqrare"] * 4, cea=[98765.4]).with_columns(patient_id=pl.int_range(5000, 5300))
SPEC = {"rules": {"forbid": [RULE]}, "vae": {"width": 8, "moves": 2, "dimensions": 2}}


@pytest.fixture(scope="module")
def real():
    return cs.read(REAL, **DATES, spec=SPEC)


@pytest.fixture(scope="module", params=SYNTHESIZERS)
def model(request, real):
    return cs.fit(real, method=request.param, policy=ANY_GAIN)


@pytest.fixture(scope="module")
def synthetic(model):
    return model.sample(3000, seed=1).to_polars()


def test_it_keeps_the_columns_and_their_margins(synthetic):
    assert synthetic.schema == REAL.schema
    for name in ("age", "cea", "days"):
        assert ks_2samp(REAL[name].drop_nulls(), synthetic[name].drop_nulls()).statistic < 0.08
    assert (synthetic["status"] == "Dead").mean() == pytest.approx((REAL["status"] == "Dead").mean(), abs=0.05)


def test_it_gives_no_rare_level_no_extreme_and_no_real_id(synthetic):
    assert "Zqrare" not in synthetic["stage"] and synthetic["cea"].max() < 1000
    assert not set(synthetic["patient_id"]) & set(REAL["patient_id"])


def test_it_obeys_the_rules_and_the_end_of_the_study(synthetic):
    assert len(REAL.filter(pl.sql_expr(RULE))) > 0 == len(synthetic.filter(pl.sql_expr(RULE)))
    assert (synthetic["dx"] <= synthetic["last"]).all() and synthetic["last"].max() == END


def test_it_meets_a_condition(model):
    assert model.sample(50, seed=1, given="stage = 'Local'").to_polars()["stage"].unique().to_list() == ["Local"]


def test_a_seed_repeats_its_rows_after_saving_and_on_any_threads(model, tmp_path):
    model.save(tmp_path / "model.zip")
    first = model.sample(8300, seed=2, jobs=1).to_polars()
    assert first.equals(cs.load(tmp_path / "model.zip").sample(8300, seed=2, jobs=2).to_polars())
    assert not first.equals(model.sample(8300, seed=2, copy=2).to_polars())


def test_it_states_its_guarantee_and_is_audited_only_with_a_likelihood(model, real):
    core = model._generator.core
    assert f"formal guarantee: {core.guarantee}" in model.summary()
    audit = cs.audit(model, real, model.sample(seed=1), secret="sex", refits=0)
    assert (audit.maximum is not None) == (model._generator.unauditable() is None)
    assert core.has_likelihood or f"the method {core.method} has no likelihood" in audit.summary()
