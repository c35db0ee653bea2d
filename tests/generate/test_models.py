"""The ladder, stated terms, parameter draws, and the simulated registry's truth."""

import numpy as np
import polars as pl
import pytest
from helpers import ANY_GAIN, DATES, DURATION, durations, registry, synthesise
from scipy.stats import chi2_contingency

import cohortsynth as cs
from cohortsynth.generate.demo_data import log_hazard, simulate_registry


def terms(model, step):
    """(columns, basis) -> parameters, for a column's step or for the hazard of death."""
    generator = model._generator.core
    regressions = {s.name: s.bin or s.kind for s in generator.steps}
    regressions |= {cause.to_state: cause.regression for cause in generator.follow_up.transitions}
    return {
        (":".join(generator.steps[factor.column].name for factor in term.factors), term.basis.name): term.size
        for term in regressions[step].predictor.terms
        if not term.factors[0].name.startswith("mark")
    }


@pytest.mark.parametrize(
    ("name", "interactions", "varying", "df_age", "df_baseline", "df_varying"),
    [
        (1, [], [], 4, 5, 0),
        (2, ["age:stage"], ["age", "stage"], 4, 5, 2),
        (3, ["age:sex", "age:stage", "sex:stage"], ["age", "sex", "stage"], 4, 5, 3),
        (4, ["age:sex", "age:stage", "sex:stage", "age:sex:stage"], ["age", "sex", "stage"], 4, 5, 3),
        (5, ["age:sex", "age:stage", "sex:stage", "age:sex:stage"], ["age", "sex", "stage"], 6, 8, 6),
    ],
)
def test_the_ladder_is_the_published_one(name, interactions, varying, df_age, df_baseline, df_varying):
    model = cs.fit(cs.read(registry(2000), **DATES), model=name)
    death = terms(model, "Dead")
    assert [t for t, basis in death if basis == "constant"] == ["age", "sex", "stage", "dx", "cea", *interactions]
    assert [t for t, basis in death if basis != "constant"] == varying
    assert death["age", "constant"] == df_age
    assert death["dx", "constant"] == 4  # five two-year periods
    assert death.get(("stage", "spline of log time"), 0) == 2 * df_varying
    assert model._generator.core.follow_up.transitions[0].regression.predictor.intercepts == 1 + df_baseline
    assert [t for t, _ in terms(model, "dx")] == ["age", "sex", "stage", *interactions]
    assert [t for t, _ in terms(model, "stage")] == ["age", "sex", *(t for t in interactions if t == "age:sex")]


def test_marginals_makes_columns_independent():
    def p_value(frame):
        return chi2_contingency(
            frame.pivot("status", index="stage", values="age", aggregate_function="len")[:, 1:]
        ).pvalue

    assert p_value(synthesise(durations(2000), model="marginals", **DURATION)) > 0.01
    assert p_value(synthesise(durations(2000), **DURATION)) < 1e-10


def test_the_spec_names_the_parts_the_order_and_the_terms():
    step = {"terms": [["alder", "sex", "stage"]], "time_varying": ["stage"], "df_time_varying": 2, "df": {"alder": 2}}
    spec = {"model": {"name": 2, "age": "alder", "order": ["cea"], "steps": {"status": step}}}
    model = cs.fit(cs.read(durations(2000).rename({"age": "alder"}), **DURATION, spec=spec))
    assert "order: 'cea', 'alder', 'sex', 'stage'" in model.summary()
    death = terms(model, "Dead")
    assert death["alder:sex:stage", "constant"] == 2 * 1 * 2
    assert death["stage", "spline of log time"] == 2 * 2
    assert len(death) == 8


def test_auto_adds_the_terms_that_the_spec_asks_for():
    spec = {"model": {"interactions": [["age", "sex", "stage"]], "time_varying": ["sex"]}}
    death = terms(cs.fit(cs.read(durations(), **DURATION, spec=spec)), "Dead")
    assert {("age:sex:stage", "constant"), ("sex", "spline of log time")} <= death.keys()


def test_parameter_draws_double_the_variance_between_copies():
    real = cs.read(pl.DataFrame({"sex": ["F", "M"] * 200}))
    for name, inflation in (("auto", 1), ("1", 2)):
        model = cs.fit(real, model=name)
        shares = [(model.sample(seed=1, copy=copy).to_polars()["sex"] == "F").mean() for copy in range(1, 301)]
        assert np.var(shares) / (0.25 / 400) == pytest.approx(inflation, rel=0.25)


@pytest.mark.parametrize("name", ["auto", "3", "5"])
def test_separation_and_empty_cells_fit_and_stay_rare_over_50_data_sets(name):
    real = durations(2000).with_columns(
        site=pl.when(sex="M").then(pl.lit("Prostate")).otherwise(pl.lit("Ovary")),
        stage=pl.when(sex="F", stage="Distant").then(pl.lit("Local")).otherwise("stage"),
        status=pl.when(sex="M", stage="Local").then(pl.lit("Alive")).otherwise("status"),
    )
    model = cs.fit(cs.read(real, **DURATION, spec={"model": {"draw_parameters": True}}), model=name)
    assert "not_converged" not in {note.code for note in model.notes}
    copies = [model.sample(seed=1, copy=copy, unchecked=True).to_polars() for copy in range(1, 51)]
    cells = [{"sex": "F", "site": "Prostate"}, {"sex": "F", "stage": "Distant"}]
    for cell in [*cells, {"sex": "M", "stage": "Local", "status": "Dead"}]:
        shares = [len(copy.filter(**cell)) / 2000 for copy in copies]
        assert np.mean(shares) < 0.004, cell
        assert max(shares) < 0.02, cell


def test_separation_fits_without_a_penalty():
    real = pl.DataFrame({"a": ["x", "y"] * 50, "b": ["p", "q"] * 50, "c": ["p", "q"] * 50})
    made = synthesise(real, spec={"model": {"name": 1, "penalty": 0, "draw_parameters": False}})
    assert sorted(made.unique().rows()) == [("x", "p", "p"), ("y", "q", "q")]


def test_the_registry_is_as_described():
    frame = simulate_registry()
    assert (len(frame), frame["stage"].n_unique()) == (50_135, 4)
    assert frame["diagnosis_date"].dt.year().unique().sort().to_list() == list(range(2002, 2022))
    exits = frame.select(last=pl.col("diagnosis_date") + pl.duration(days="followup_days"), status="status")
    assert str(exits["last"].max()) == str(exits.filter(status="Alive")["last"].min()) == "2021-12-31"


@pytest.mark.parametrize("name", ["auto", "3"])
def test_the_registrys_true_hazard_ratios_are_recovered(name):
    """Deaths seen over deaths that the true hazard expects, by stage, age, sex and time since diagnosis."""
    roles = {"entry": "diagnosis_date", "time": "followup_days", "event": "status", "event_values": ["Dead"]}
    made = synthesise(simulate_registry(), 100_000, name, **roles)
    stage = made["stage"].replace_strict(["Localised", "Regional", "Distant", "Unknown"], range(4)).to_numpy()
    age, male = made["age"].to_numpy(), (made["sex"] == "Male").to_numpy()
    year = 1970 + made["diagnosis_date"].to_physical().to_numpy() / 365.25
    time, dead = (made["followup_days"].to_numpy() + 0.5) / 365.25, (made["status"] == "Dead").to_numpy()
    for start, stop in ((0, 1), (1, 4), (4, 12)):
        edges = np.linspace(start, stop, 21)[:, None]
        exposure = np.clip(time - edges[:-1], 0, edges[1] - edges[0])
        expected = (np.exp(log_hazard((edges[:-1] + edges[1:]) / 2, age, male, stage, year)) * exposure).sum(axis=0)
        seen = dead & (time >= start) & (time < stop)
        groups = [(stage == s) & half for s in range(4) for half in (age < 72, age >= 72)]
        for group in [*groups, male, ~male, year < 2010, year >= 2010]:
            # Three standard errors, of the registry (half as large) and of the sample together.
            assert abs(np.log(seen[group].sum() / expected[group].sum())) < 0.02 + 3 * np.sqrt(3 / seen[group].sum())


def test_the_true_hazard_ratios_are_those_in_the_manual():
    def ratio(years=0.0, age=70, stage=0):
        return np.exp(log_hazard(years, age, 0, stage, 2012) - log_hazard(years, 70, 0, 0, 2012))

    assert (ratio(stage=2), ratio(years=1e3, stage=2)) == pytest.approx((14, 14**0.3))
    assert (ratio(age=80), ratio(age=80, stage=2) / 14) == pytest.approx((1.9, 1.25))


def test_a_fit_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr("cohortsynth.stats.newton._MOST_STEPS", 0)
    model = cs.fit(cs.read(durations(100).select("age", "sex")), model=1, policy=ANY_GAIN)
    assert ("not_converged", "sex") in {(note.code, note.column) for note in model.notes}
