"""release/ holds only what was judged and passed, restricted/ is closed, and no command destroys a file."""

import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from helpers import DURATION, HELD, PAPERS, command, durations
from panel_helpers import answer, make

import cohortsynth as cs
from cohortsynth.api import release
from cohortsynth.core import keys

FLAGS = "--time", "days", "--event", "status", "--event-value", "Dead"
REAL = "Ada Example.csv"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def released():
    return sorted(path.name for path in Path("o/release").iterdir())


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ran")
    durations(300).write_csv(folder / REAL)
    assert cs.run(folder / REAL, folder / "o", seed=42, **DURATION).assessment.passed
    return folder


@pytest.fixture
def here(ran, tmp_path, monkeypatch):
    """A folder with a real table, and a run of it in o/."""
    shutil.copytree(ran, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_second_run_keeps_the_first_whole_and_the_users_own_files(here):
    (here / "o/release/utility.csv").write_text("mine")
    with (here / "o/restricted/spec.toml").open("a") as spec:
        spec.write("# my note\n")
    first = {name.split("/")[1]: content for name, content in contents(here / "o").items()}
    assert command("run", REAL, *FLAGS, "--seed", 3, "--out", "o") == 0
    assert contents(here / "o/restricted/earlier-1") == first
    assert released() == [*PAPERS, "synthetic.csv"]


def test_a_report_on_another_table_takes_the_runs_rows_out_of_release(here):
    before = contents(here / "o/release")
    durations(300, 5).write_csv("other.csv")
    assert command("assess", REAL, "other.csv", *FLAGS, "--out", "o") == 0
    assert released() == PAPERS
    assert before.items() <= contents(here / "o/restricted/earlier-1").items()


def test_rows_stay_in_release_only_while_they_pass(here):
    assess = "assess", REAL, "o/release/synthetic.csv", *FLAGS, "--out", "o"
    assert command(*assess) == 0 and released() == [*PAPERS, "synthetic.csv"]
    (here / "policy.toml").write_text("[limits]\ngain = 0.01")
    assert command(*assess, "--policy", "policy.toml") == 1 and released() == HELD
    assert (here / "o/restricted/earlier-2/synthetic.csv").is_file()


def test_an_audit_that_fails_takes_its_rows_out_of_release(here):
    policy = {"limits": {"gain": 0.01}}
    assert not cs.audit("o/restricted/model.zip", REAL, "o/release/synthetic.csv", "o", policy=policy).passed
    assert released() == ["audit.html", "report.html"]


def test_assessing_a_runs_files_again_loses_neither_its_report_nor_its_findings(here):
    report, before = (here / "o/release/report.html").read_bytes(), cs.load_assessment("o/restricted/assessment.json")
    again = cs.assess(REAL, "o/release/synthetic.csv", "o", policy={"limits": {"privacy_loss": 0.01}}, **DURATION)
    assert not again.passed and again.to_dict()["loss"] == before.to_dict()["loss"]
    assert (here / "o/restricted/earlier-1/report.html").read_bytes() == report


def test_a_limit_on_what_was_not_measured_is_not_met(here):
    policy = {"limits": {"privacy_loss": 100}}
    verdict = cs.assess(REAL, "o/release/synthetic.csv", policy=policy, **DURATION).to_dict()["verdict"]
    assert verdict["title"] == "Not shown to be safe" and "privacy loss was not measured" in verdict["reasons"][0]


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", REAL, *FLAGS, "--out", "o/release"),
        ("run", REAL, *FLAGS, "--out", "o/restricted/../release/more"),
        ("fit", REAL, *FLAGS, "--out", "o/release/model.zip"),
        ("init", REAL, *FLAGS, "--out", "o/release/spec.toml"),
        ("sample", "o/restricted/model.zip", "--out", "o/release/more.csv"),
        ("sample", "o/restricted/model.zip", "--out", "o/release/synthetic.csv", "--overwrite", "--unchecked"),
    ],
)
def test_nothing_else_writes_into_release(here, capsys, arguments):
    before = contents(here)
    assert command(*arguments) == 2 and "release/ folder" in capsys.readouterr().err
    assert contents(here) == before


def test_the_real_table_may_not_lie_in_release(here):
    shutil.move(REAL, "o/release/real.csv")
    with pytest.raises(cs.InputError, match="is confidential"):
        cs.run("o/release/real.csv", "o", **DURATION)


def test_the_bytes_that_were_written_are_what_is_judged(here, monkeypatch):
    def leaky(staging, generator, paths, *rest):
        shutil.copyfile(REAL, staging.path_for(paths[0]))

    monkeypatch.setattr(release, "stage_copies", leaky)
    assert command("run", REAL, *FLAGS, "--out", "o") == 1 and released() == HELD
    assert hashlib.sha256((here / REAL).read_bytes()).hexdigest() not in (here / "o/release/report.html").read_text()


def test_rows_that_change_after_they_were_judged_are_not_released(here, monkeypatch):
    judge, before = release.judge, contents(here)

    def then_changed(*arguments):
        result = judge(*arguments)
        for staged in here.glob("o/restricted/.*.csv"):
            shutil.copyfile(REAL, staged)
        return result

    monkeypatch.setattr(release, "judge", then_changed)
    with pytest.raises(cs.InputError, match="changed after it was judged"):
        cs.run(REAL, "o", seed=42, **DURATION)
    assert contents(here) == before


def test_the_real_files_hash_and_name_stay_in_restricted(here):
    sha256 = hashlib.sha256((here / REAL).read_bytes()).hexdigest()
    assert json.loads((here / "o/restricted/assessment.json").read_bytes())["inputs"][0]["sha256"] == sha256
    cs.audit("o/restricted/model.zip", REAL, "o/release/synthetic.csv", "o")
    for content in contents(here / "o/release").values():
        assert sha256[:12].encode() not in content and b"Ada" not in content


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_restricted_is_closed_to_others_and_open_to_a_group_only_if_set_so(ran, here):
    def modes(*paths):
        return [stat.S_IMODE(Path(path).stat().st_mode) for path in paths]

    assert modes(ran / "o/restricted", ran / "o/restricted/model.zip") == [0o700, 0o600]
    for given, folder, file in ((0o755, 0o700, 0o600), (0o2775, 0o2770, 0o660)):
        Path("o/restricted").chmod(given)
        cs.assess(durations(60), durations(60, 1), "o")
        assert modes("o/restricted", "o/restricted/assessment.json") == [folder, file]
    cs.load(ran / "o/restricted/model.zip").save("copy.zip")
    assert modes("copy.zip") == [0o600]


def test_no_file_is_replaced_unasked_and_the_real_table_never(here, capsys):
    shutil.copy(REAL, "renamed.csv")
    (here / "mine.csv").write_text("mine")
    before, sample = contents(here), ("sample", "o/restricted/model.zip", "--out")
    assert command(*sample, "mine.csv") == command("fit", REAL, *FLAGS, "--out", "mine.csv") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert command(*sample, REAL, "--overwrite") == command(*sample, "renamed.csv", "--overwrite") == 2
    assert command("fit", REAL, *FLAGS, "--out", REAL, "--overwrite") == 2
    with pytest.raises(cs.InputError, match="real table"):
        cs.load("o/restricted/model.zip").sample().write(REAL, overwrite=True)
    assert contents(here) == before
    assert command(*sample, "mine.csv", "--overwrite") == 0 and (here / "mine.csv").read_text() != "mine"


def test_annotated_comments_are_kept_when_the_panel_is_scored_again(tmp_path):
    answers = [answer(page) for page in make(tmp_path, reviewers=1, cards=20)]
    cs.score_panel(tmp_path, answers)
    (tmp_path / "restricted/panel-comments.csv").write_text("my notes")
    cs.score_panel(tmp_path, answers)
    assert contents(tmp_path / "restricted/earlier-1") == {"panel-comments.csv": b"my notes"}


def test_a_seed_repeats_only_with_the_key(here, monkeypatch):
    def rows(model):
        return model.sample(seed=42).to_polars().write_csv().encode()

    ours = (here / "o/release/synthetic.csv").read_bytes()
    assert rows(cs.fit(cs.read(REAL, **DURATION))) == ours
    monkeypatch.setenv(keys.VARIABLE, str(here / "other user" / "key"))
    assert rows(cs.fit(cs.read(REAL, **DURATION))) != ours
    assert rows(cs.load("o/restricted/model.zip")) == rows(cs.fit(cs.read(REAL, spec="o/restricted/spec.toml"))) == ours
    assert os.name != "posix" or stat.S_IMODE((here / "other user/key").stat().st_mode) == 0o600


def test_a_models_key_differs_by_table_and_is_not_the_users(here, monkeypatch):
    monkeypatch.setenv(keys.VARIABLE, str(here / "key"))
    found = {cs.fit(cs.read(durations(60, seed).select("age", "sex")))._generator.key for seed in (0, 1)}
    assert len(found | {(here / "key").read_text()}) == 3
    (here / "key").write_text("")
    with pytest.raises(cs.InputError, match="cut short"):
        cs.fit(cs.read(REAL))
