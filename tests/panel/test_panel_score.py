"""Scripted reviewers with known error rates, files that must not count, and the way into the report."""

import json
import re
import shutil
from itertools import count

import numpy as np
import polars as pl
import pytest
from helpers import DATES, FROZEN, command, planted, text_of
from panel_helpers import FAIL, PASS, UNSURE, answer, careful, key_of, make, patients, scored, share

import cohortsynth as cs


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    return folder, make(folder, synthetic=patients(2000, 1), cards=300, real_cards=60)


@pytest.mark.parametrize(
    ("errors", "grade"), [(0, "very good"), (0.01, "very good"), (0.15, "average"), (0.35, "poor")]
)
def test_scripted_reviewers_who_wrongly_fail_a_known_share_give_the_known_grade(large, errors, grade):
    (folder, pages), rng = large, np.random.default_rng(0)
    result = scored(folder, [answer(page, lambda card: FAIL if rng.random() < errors else PASS) for page in pages])
    for kind in ("synthetic", "real"):
        low, high = result[kind]["overall"]["estimate"]["interval"]
        assert result[kind]["grade"] == grade or (kind, result[kind]["grade"]) == ("real", None)  # 60 cards are few
        assert low - (high - low) / 4 <= 1 - errors <= high + (high - low) / 4  # three standard errors
        assert share(result, kind, "diagnosis") == share(result, kind) and share(result, kind, "outcome") == 1
    assert share(result) == pytest.approx(1 - errors, abs=3 * (errors * (1 - errors) / 900) ** 0.5)
    assert result["agreement"]["observed"] == pytest.approx(1 - 2 * errors * (1 - errors), abs=0.04)
    kappa = result["agreement"]["kappa"]
    assert abs(kappa) < 0.15 if errors else kappa is None  # undefined where everyone passes every card
    assert (result["reviewers"], result["scripted"], result["patterns"]) == (3, 3, [])


@pytest.mark.parametrize(("wrong", "grade"), [(0.04, None), (0.15, "average"), (0.26, None), (0.4, "poor")])
def test_careful_scripted_reviewers_find_the_planted_share_and_its_cause(tmp_path, wrong, grade):
    pages = make(tmp_path, synthetic=patients(200, 1, wrong), cards=200, real_cards=20)
    result = scored(tmp_path, map(answer, pages))
    assert (share(result), result["synthetic"]["grade"], share(result, "real")) == (1 - wrong, grade, 1)
    assert result["patterns"] == [
        {"traits": ["sex: F", "site: Prostate"], "cards": 200 * wrong, "rejected": 200 * wrong}
    ]
    assert result["agreement"]["kappa"] == 1
    assert ("there is no grade until" in " ".join(result["notes"])) == (grade is None)


def test_five_cards_get_no_grade_and_meet_only_a_demand_that_their_whole_interval_meets(tmp_path):
    real, made = patients(100), patients(100, 1)
    (page,) = make(tmp_path, real, made, cards=80, reviewers=1)
    score = cs.score_panel(tmp_path, answer(page, cards=[PASS] * 5 + [{}] * 75, scripted=False))
    assert score.summary().startswith("Reliability no grade yet, by 1 reviewer.")
    for lowest, title in (("poor", "May be released"), ("average", "Not shown to be safe")):
        policy = {"grades": {"reliability": lowest}}
        result = cs.assess(real, made, tmp_path, panel=score, policy=policy, **DATES).to_dict()
        assert (result["verdict"]["title"], result["grades"]["reliability"]) == (title, None)
    assert "Reliability <b>no grade yet</b>" in (tmp_path / "release/report.html").read_text(encoding="utf-8")


def test_files_from_two_browsers_are_merged_and_their_conflicts_named(tmp_path):
    (page,) = make(tmp_path, cards=40, reviewers=1)
    at_work = answer(page, name="work.json", cards=[PASS | {"comment": "odd"}, *[PASS] * 21, *[{}] * 18])
    rest = [{"comment": "very"}, {}, FAIL, *[{}] * 19, *[PASS] * 18]
    at_home = answer(page, name="home.json", cards=rest, saved="2026-01-02T12:00:00Z")
    score = cs.score_panel(tmp_path, [at_work, at_home])
    overall = score.to_dict()["result"]["synthetic"]["overall"]
    assert (overall["yes"], overall["no"]) == (39, 1)
    assert re.search("merged with home.json, and together they are complete.*conflicts on patient 3,", score.summary())
    assert "odd\nvery" in pl.read_csv(tmp_path / "restricted/panel-comments.csv")["comment"]


def test_dates_out_of_order_are_found_as_a_pattern(tmp_path):
    def operated(frame, days):
        return frame.with_columns(surgery_date=pl.col("dx") + pl.duration(days=pl.Series(days)))

    pages = make(tmp_path, operated(patients(), [9] * 400), operated(patients(100, 1), [9, 9, 9, -9] * 25), reviewers=1)

    def judge(card):
        first, second = pl.Series([card["dx"], card["surgery_date"]]).str.to_date("%d %b %Y")
        return PASS if first < second else FAIL

    found = scored(tmp_path, answer(pages[0], judge))["patterns"]
    assert found == [{"traits": ["surgery_date before dx"], "cards": 25, "rejected": 25}]


@pytest.mark.parametrize(("sharing", "named"), [(4, "site: another value"), (5, "site: CANARY")])
def test_a_pattern_names_no_level_of_a_few_real_patients(tmp_path, sharing, named):
    real, made = planted(patients(40), site=["CANARY"] * sharing), planted(patients(40, 1), site=["CANARY"] * 10)
    (page,) = make(tmp_path, real, made, reviewers=1)
    result = scored(tmp_path, answer(page, lambda card: FAIL if card["site"] == "CANARY" else PASS))
    assert [pattern["traits"] for pattern in result["patterns"]] == [[named]]


def test_a_rare_stratum_is_seen_and_counts_only_for_its_share(tmp_path):
    made = patients(1000, 1).with_columns(stage=pl.Series(["Distant"] * 10 + ["Local"] * 990), status=pl.lit("Dead"))
    (page,) = make(tmp_path, synthetic=made, cards=20, reviewers=1)
    result = scored(tmp_path, answer(page, lambda card: FAIL if card["stage"] == "Distant" else PASS))
    assert result["synthetic"]["overall"]["no"] >= 2 and share(result) == 0.99
    skipping = scored(tmp_path, answer(page, lambda card: {} if card["stage"] == "Distant" else PASS))
    assert "strata that hold 1.0% of the synthetic patients" in " ".join(skipping["notes"])


def test_cannot_say_is_left_out_and_counted(tmp_path):
    (page,) = make(tmp_path, synthetic=patients(20, 1), reviewers=1)
    given = [PASS] * 12 + [FAIL] * 2 + [FAIL | {"outcome": "cannot say"}] + [UNSURE] * 5
    overall = scored(tmp_path, answer(page, cards=given))["synthetic"]["overall"]
    assert (overall["yes"], overall["no"], overall["cannot_say"], overall["estimate"]["value"]) == (12, 3, 5, 0.8)
    for given, why in (([PASS] * 9 + [UNSURE] * 11, "most answers"), ([PASS] * 4 + [{}] * 16, "fewer than 5")):
        result = cs.score_panel(tmp_path, answer(page, cards=given))
        assert "Reliability not measured" in result.summary() and why in result.summary()


def test_how_well_real_was_told_from_synthetic(tmp_path):
    pages = make(tmp_path, synthetic=patients(100, 1).with_columns(cea=0.0), cards=60, real_cards=10, reviewers=2)

    def told(guess):
        files = [answer(page, lambda card: PASS | {"origin": guess(card)}) for page in pages]
        return scored(tmp_path, files)["told_apart"]["estimate"]

    assert told(lambda card: "synthetic" if card["cea"] == "0.0" else "real")["interval"][0] > 0.85
    assert told(lambda card: "synthetic")["value"] == told(lambda card: "cannot say")["value"] == 0.5
    assert told(lambda card: "cannot say" if card["cea"] == "0.0" else "real")["value"] == 0.75
    assert told(lambda card: None) is None


def test_files_that_are_partial_duplicated_foreign_or_damaged_are_named(tmp_path):
    first, second, third = make(tmp_path, synthetic=patients(20, 1))
    (other,) = make(tmp_path / "other", cards=20, reviewers=1)
    good, failing = answer(first), lambda card: FAIL
    (tmp_path / "cut.json").write_bytes(good.read_bytes()[:200])
    (tmp_path / "utf16.json").write_bytes(good.read_text().encode("utf-16"))
    files = {
        answer(first, name="halfway.json", cards=[PASS] * 10 + [{}] * 10, saved="2025-06-01T00:00:00Z"): "duplicated",
        answer(first, failing, "earlier.json", saved="2025-01-01T00:00:00Z"): "duplicated",
        good: "complete",
        tmp_path / "utf16.json": "duplicated",
        answer(second, cards=[PASS] * 7 + [{"diagnosis": "consistent"}] * 13): "partial",
        answer(other, failing, "other.json"): "from another panel",
        tmp_path / "cut.json": "damaged",
        answer(third, name="short.json", cards=[FAIL] * 19): "damaged",
        answer(third, lambda card: {"diagnosis": "CANARY"}, "word.json"): "damaged",
        answer(third, failing, "unsaid.json", scripted=None): "damaged",
        answer(third, failing, "newer.json", format=2): "damaged",
        third: "damaged",
    }
    score = cs.score_panel(tmp_path, files)
    result = score.to_dict()["result"]
    assert [(file["name"], file["state"]) for file in score.to_dict()["files"]] == [
        (p.name, s) for p, s in files.items()
    ]
    assert (result["reviewers"], result["synthetic"]["overall"]["yes"], share(result)) == (2, 27, 1)
    for words in (
        "finished 7 of 20 cards",
        "adds nothing; it conflicts on patient 1; patient 2",
        "upgrade",
        "No answers came from 1 of the 3",
    ):
        assert words in score.summary()
    assert "CANARY" not in score.summary()
    with pytest.raises(cs.InputError, match=r"(?s)No file holds an answer.*cut.json is damaged"):
        cs.score_panel(tmp_path, [tmp_path / "cut.json"])
    with pytest.raises(cs.InputError, match="There is no"):
        cs.score_panel(tmp_path / "nowhere", good)


def test_a_damaged_key_is_refused(tmp_path):
    (page,) = make(tmp_path, cards=10, reviewers=1)
    key = key_of(tmp_path)
    (tmp_path / "restricted/panel-key.json").write_text(json.dumps(key | {"cards": key["cards"][1:]}))
    with pytest.raises(cs.InputError, match="is damaged"):
        cs.score_panel(tmp_path, answer(page))


def test_from_the_command_line_to_the_report(tmp_path, capsys):
    real, made = tmp_path / "real.csv", tmp_path / "made.csv"
    planted(patients(100), site=["CANARY"] * 4).write_csv(real)
    planted(patients(100, 1, 0.15), stage=["<b>odd</b>"] * 3).write_csv(made)
    roles, out = ("--entry", "dx", "--exit", "last", "--event", "status", "--event-value", "Dead"), tmp_path / "out"
    assert command("panel", "make", real, made, *roles, "--out", out, "--cards", 100, "--real-cards", 100) == 0
    number = count()
    for page in (out / "restricted/panel-pages").iterdir():
        answer(page, lambda card: careful(card) | {"origin": "real", "comment": f"=CANARY({next(number)})\ud83d"})
    assert command("panel", "score", out, out / "restricted/panel-pages") == 0
    assert "Reliability average, by 3 scripted reviewers" in capsys.readouterr().out
    comments = pl.read_csv(out / "restricted/panel-comments.csv")
    assert len(comments) == 600 and comments["comment"].str.starts_with("'=CANARY").all()
    assert set(comments["reviewer"]) == {f"{n} (scripted)" for n in (1, 2, 3)}
    failed = pl.read_csv(made)[comments.filter(inconsistent="diagnosis")["data row"] - 1]
    assert failed.select("sex", "site").rows() == [("F", "Prostate")] * 45

    score = out / "restricted/panel-score.json"
    assert command("assess", real, made, *roles, "--out", out, "--panel", score) == 0
    assert "reliability average (scripted reviewers)" in capsys.readouterr().out
    report = (out / "release/report.html").read_text(encoding="utf-8")
    text = text_of(report)
    assert "Reliability average (scripted reviewers)" in text and "85.0%" in text
    assert "sex: F and site: Prostate" in text and "reliability was not assessed" not in text
    assert "scripted" in text.partition("For a methods section")[2]
    assert not re.search(r"CANARY|reviewer-1", report + (out / "restricted/assessment.json").read_text("utf-8"))
    cs.load_assessment(out / "restricted/assessment.json").save_report(tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text(encoding="utf-8") == report


def test_a_score_is_only_for_its_own_table_in_whatever_format(tmp_path):
    real, made = cs.read(patients(40), **DATES), patients(30, 1)
    pages = make(tmp_path, real, made, {}, reviewers=2)
    score = cs.score_panel(tmp_path, [answer(pages[0]), answer(pages[1], scripted=False)])
    made.write_csv(tmp_path / "made.csv")
    result = cs.assess(real, tmp_path / "made.csv", panel=score, policy={"grades": {"reliability": "poor"}})
    assert result.to_dict()["panel"] == score.to_dict()["result"]
    assert not result.passed and "scripted reviewers had a part" in result.summary()
    assert "2 reviewers, 1 of them scripted" in score.summary() and "scripted" in repr(score)
    with pytest.raises(cs.InputError, match="another synthetic table"):
        cs.assess(real, planted(made, age=[19]), panel=score)
    with pytest.raises(cs.InputError, match=r"Give `panel` the panel-score\.json"):
        cs.assess(real, made, panel=tmp_path / "restricted/panel-key.json")


def test_cards_of_a_long_table_keep_their_rows_and_their_score_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr("cohortsynth.data.limits.SAMPLE_ROWS", 100)
    made, paths = patients(400, 1, 0.2), (tmp_path / "real.csv", tmp_path / "made.csv")
    patients().write_csv(paths[0])
    made.write_csv(paths[1])
    (page,) = make(tmp_path, *paths, cards=60, reviewers=1)
    assert sum(key_of(tmp_path)["strata"]) < 400
    score = cs.score_panel(tmp_path, answer(page))
    failed = made[pl.read_csv(tmp_path / "restricted/panel-comments.csv")["data row"] - 1]
    assert set(failed.select("sex", "site").rows()) == {("F", "Prostate")}
    assert cs.assess(*paths, panel=score, **DATES).to_dict()["panel"]["reviewers"] == 1


def test_a_key_answers_and_a_score_of_format_1_open_whole(tmp_path):
    (tmp_path / "restricted").mkdir()
    shutil.copy(FROZEN / "panel-key-1.json", tmp_path / "restricted/panel-key.json")
    stored = json.loads((FROZEN / "panel-score-1.json").read_bytes())["result"]
    result = scored(tmp_path, FROZEN / "panel-answers-1.json")
    assert (share(result), share(result, "real"), result["patterns"]) == (0.8, 1, stored["patterns"])
    made = FROZEN / "panel-synthetic-1.csv"
    assert cs.assess(patients(40), made, panel=FROZEN / "panel-score-1.json", **DATES).to_dict()["panel"] == stored
