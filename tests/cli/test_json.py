"""With --json, every command prints exactly one object, whatever happens."""

import json
from pathlib import Path

import pytest
from helpers import command, durations, planted
from panel_helpers import PASS, answer

import cohortsynth as cs

ROLES = "--time days --event status --event-value Dead"


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    durations(300).write_csv("real.csv")

    def call(arguments):
        status = command(*arguments.split(), "--json")
        printed = json.loads(capsys.readouterr().out)
        assert printed["exit_status"] == status and printed["format"] == 1
        assert printed.keys() - {"error"} == {"format", "exit_status", "files", "notes", "result"}
        assert all(note.keys() == {"code", "column", "count", "message"} for note in printed["notes"])
        assert all(Path(file).is_file() for file in printed["files"])
        assert bool(printed["files"]) != ("error" in printed)
        return printed

    return call


def test_a_run_gives_its_decision_its_files_and_coded_notes_and_nothing_restricted(call):
    planted(durations(300), cea=[900.0]).write_csv("real.csv")
    printed = call(f"run real.csv {ROLES} --out out --seed 42")
    assert printed["result"]["decision"] == "May be released" and printed["result"]["real"]["patients"] == 300
    assert {*map(Path, printed["files"])} == {path for path in Path("out").rglob("*") if path.is_file()}
    (note,) = (n for n in printed["notes"] if (n["code"], n["column"]) == ("extremes_pulled_in", "cea"))
    assert f"{note['count']} patient " in note["message"]
    stored = cs.load_assessment("out/restricted/assessment.json").to_dict()
    exact = next(finding["value"] for finding in stored["findings"] if finding["measure"] == "sd")
    assert stored["inputs"][0]["sha256"] not in json.dumps(printed) and str(exact) not in json.dumps(printed)


def test_the_other_commands(call):
    assert call(f"init real.csv {ROLES}")["result"]["real"]["origins"]["roles.event"] == "declared"
    assert call("fit real.csv --spec spec.toml --out model.zip")["result"]["model"]["held_back"] is False
    assert call("sample model.zip --out made.csv --seed 1")["result"]["synthetic"] == ["made.csv"]
    assert call("audit model.zip real.csv made.csv --secret sex --refits 0 --out audit")["result"]["maximum"] > 0
    copied = call(f"assess real.csv real.csv {ROLES} --out copied")
    assert (copied["exit_status"], copied["result"]["decision"]) == (1, "Do not release")
    (page,) = call(f"panel make real.csv made.csv {ROLES} --out panel --reviewers 1 --cards 20")["result"]["pages"]
    answers = answer(Path(page), lambda card: PASS)
    assert call(f"panel score panel {answers}")["result"]["panel"]["reviewers"] == 1
    durations(100).select("sex", "stage").write_csv("plain.csv")
    assert "auto" in call("compare plain.csv --secret sex --copies 1 --out study")["result"]["models"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("run absent.csv --out out", "unreadable_file"),
        ("run real.csv --time dayz --event status --out out", "unknown_column"),
        ("run real.csv --out out --rows many", "usage"),
        ("run real.csv", "usage"),
        ("demo --out real.csv", "bad_output"),
    ],
)
def test_a_refusal_has_a_code(call, arguments, code):
    printed = call(arguments)
    assert (printed["exit_status"], printed["error"]["code"], printed["result"]) == (2, code, None)


@pytest.mark.parametrize(
    ("raised", "status", "code"), [(ValueError("Zq"), 3, "fault"), (KeyboardInterrupt(), 130, "interrupted")]
)
def test_so_has_a_fault_which_quotes_nothing(call, monkeypatch, raised, status, code):
    def fail(*_):
        raise raised

    monkeypatch.setattr("cohortsynth.api.cohort.read_dataset", fail)
    printed = call("init real.csv")
    assert (printed["exit_status"], printed["error"]["code"]) == (status, code) and "Zq" not in str(printed)
