"""The domain and the roles are resolved once, and the spec stays as it was declared."""

import numpy as np
import polars as pl
import pytest
from helpers import DATES, DURATION, END, durations, registry

import cohortsynth as cs
from cohortsynth.data.disclosure_control import DisclosureControl, Thresholds
from cohortsynth.generate.plan import make_plan
from cohortsynth.panel.columns import find_card_columns


def test_inference_leaves_the_spec_alone_and_says_what_it_inferred():
    table = cs.read(registry(), **DATES, spec={"columns": {"age": {"type": "number"}}})._table
    assert table.roles.end_of_study == END and table.roles.time == "days"
    assert table.spec.follow_up.end_of_study is None and list(table.spec.columns) == ["age"]
    origins = table.domain.origins(table.spec)
    assert [origins[f"roles.{role}"] for role in ("event", "end_of_study")] == ["declared", "inferred"]
    assert [origins[f"columns.{name}.type"] for name in ("age", "sex")] == ["declared", "inferred"]


@pytest.mark.parametrize(
    "names", [("alder", "kjønn", "stadium"), ("age_in", "Gender", "tnm_stage"), ("AGE", "Sex", "Stage")]
)
def test_the_model_the_assessment_and_the_panel_agree_on_age_sex_and_stage(names):
    renamed = dict(zip(("age", "sex", "stage"), names, strict=True))
    real = cs.read(durations().select("cea", "stage", "sex", "age", "days", "status").rename(renamed), **DURATION)
    assert make_plan(real._table).order[:3] == names
    cards = find_card_columns(real._table, ())
    assert (cards.age, cards.stage) == (names[0], names[2])
    found = cs.assess(real, durations(400, 1).rename(renamed)).findings()
    assert "within age group, sex and stage" in found.filter(measure="survival_mean")["note"].item()


def test_an_age_that_is_an_outcome_or_a_count_of_partners_plays_no_role():
    frame = durations().rename({"age": "age_at_death", "cea": "sex_partners"}).drop("sex")
    assert cs.read(frame, **DURATION)._table.roles.covariates == {"stage": "stage"}


def test_a_declared_role_overrules_the_names():
    assert cs.read(durations(), **DURATION, spec={"model": {"age": "cea"}})._table.roles.age == "cea"
    with pytest.raises(cs.InputError, match="follow-up or an identifier"):
        cs.read(durations(), **DURATION, spec={"model": {"age": "days"}})


def test_a_threshold_counts_patients_however_many_rows_they_have():
    patients = np.array([0] * 6 + [1, 2, 3, 4, 5])
    cells = pl.Series(["one patient's"] * 6 + ["shared"] * 5)
    control = DisclosureControl(patients, Thresholds(5))
    assert control.count() == 6 and control.count(patients < 2) == 2
    assert control.levels_shown(cells) == control.levels_generated(cells) == ["shared"]


def test_a_record_refuses_a_field_that_it_lacks():
    with pytest.raises(TypeError, match="evnt"):
        cs.read(durations())._table.roles._replace(evnt="status")
