"""The decision to sign, the codebook and the notice; and the labels that they and every page use."""

import hashlib
import re
import zipfile

import polars as pl
import pytest
from helpers import DURATION, HELD, PAPERS, SCRIPT, durations, planted, text_of
from panel_helpers import PASS, answer, cards_of

import cohortsynth as cs

REAL = planted(
    durations(300).with_columns(meno=((pl.col("age") > 62) ^ (pl.int_range(300) % 5 == 0)).cast(int)), meno=[7] * 3
)
SPEC = {
    "release": {"source": f"A trial {SCRIPT}"},
    "panel": {"note": f"Women only.\n{SCRIPT}"},
    "columns": {
        "meno": {"label": "Menopause", "level_labels": {0: "before", 1: "after", 7: "CANARY"}},
        "days": {"label": "Follow-up", "unit": "days"},
        "cea": {"label": "=Antigen", "unit": "ng/ml"},
        "status": {"label": "Vital status", "level_labels": {"dead": "died"}},
    },
}


def released(folder):
    return {path.name: path.read_bytes() for path in (folder / "release").iterdir()}


def signed_hashes(folder):
    return dict(re.findall(r"(\S+) ([0-9a-f]{64})", text_of(released(folder)["decision.html"].decode())))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    REAL.write_csv(folder / "real.csv")
    return folder, cs.run(folder / "real.csv", folder, spec=SPEC, **DURATION, seed=1)


def test_the_decision_has_the_hash_of_every_other_released_file(run):
    files = released(run[0])
    page = files.pop("decision.html").decode()
    assert files.keys() | {"decision.html"} == {*PAPERS, "synthetic.csv"}
    assert signed_hashes(run[0]) == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert SCRIPT not in page
    parts = f"May be released.*default policy.*A trial {re.escape(SCRIPT)}.*300 real patients.*sequential regressions"
    assert re.search(f"{parts}.*A real patient is copied.*membership 0.6.*I approve.*Signature", text_of(page))
    assert re.search("may be used for.*may not be used for.*care of any patient", files["README.txt"].decode(), re.S)


def test_the_codebook_has_labels_as_text_and_no_rare_level(run):
    book = pl.read_csv(run[0] / "release/codebook.csv", infer_schema=False)
    assert book["column"].unique(maintain_order=True).to_list() == REAL.columns
    assert book.filter(column="meno").select("level", "level_label").rows() == [("0", "before"), ("1", "after")]
    assert book.filter(column="cea").row(0) == ("cea", "'=Antigen", "number", "ng/ml", None, None, None)
    with zipfile.ZipFile(run[0] / "restricted/model.zip") as model:
        assert not any(
            b"CANARY" in content for content in (*released(run[0]).values(), *map(model.read, model.namelist()))
        )


def test_every_page_uses_the_labels(run, tmp_path):
    folder, release = run
    report = text_of(release.report.read_text(encoding="utf-8")).rpartition("The columns and their labels")[0]
    assert all(words in report for words in ("Menopause = after", "=Antigen (ng/ml), per SD", "Vital status = died"))
    assert not re.search(r"\b(meno|cea)\b", report)
    cs.audit(release.model, folder / "real.csv", release.synthetic[0], tmp_path, secret="meno", refits=0)
    assert "for Menopause" in text_of((tmp_path / "release/report.html").read_text(encoding="utf-8"))
    (page,) = cs.make_panel(folder / "real.csv", release.synthetic[0], tmp_path, spec=SPEC, **DURATION, reviewers=1)
    cards = cards_of(page)
    assert {card["Menopause"] for card in cards} - {"not recorded"} == {"before", "after"}
    assert all(card["Follow-up"].endswith(" days") for card in cards)
    assert any(card["=Antigen"].endswith(" ng/ml") for card in cards)
    text = page.read_text(encoding="utf-8")
    assert "Survival at 5 years" in text and f"Women only. {SCRIPT}" in text_of(text) and SCRIPT not in text


def test_a_table_that_is_held_back_gets_a_decision_with_no_hash_of_it_and_nothing_else(tmp_path):
    cs.assess(REAL, durations(300, 1).with_columns(meno=0), tmp_path, **DURATION)
    assert released(tmp_path).keys() == set(PAPERS)
    cs.assess(REAL, REAL, tmp_path, **DURATION)
    assert released(tmp_path).keys() == set(HELD) and signed_hashes(tmp_path).keys() == {"report.html"}
    text = text_of(released(tmp_path)["decision.html"].decode())
    assert "exactly or nearly. Past the policy's limit." in text and "approve" not in text
    assert "records are linked. Not measured." in text


def test_the_papers_leave_with_a_table_that_an_audit_fails(tmp_path):
    release = cs.run(REAL, tmp_path, **DURATION, seed=1)
    strict = {"limits": {"privacy_loss": 0.01}}
    assert not cs.audit(
        release.model, REAL, release.synthetic[0], tmp_path, secret="sex", refits=0, policy=strict
    ).passed
    assert released(tmp_path).keys() == {"report.html", "audit.html"}


def test_a_panel_is_added_to_its_runs_report_and_releases_what_waited_for_it(tmp_path):
    real = tmp_path / "real.csv"
    REAL.write_csv(real)
    policy = {"name": "Ours", "grades": {"reliability": "average"}, "limits": {"singling_out": 0.2}}
    run = cs.run(real, tmp_path, **DURATION, copies=2, rows=150, policy=policy, seed=1)
    before = run.assessment.to_dict()
    assert before["verdict"]["title"] == "Not shown to be safe" and "panel make" in run.assessment.summary()
    pages = cs.make_panel(real, run.synthetic[0], tmp_path, **DURATION, cards=40)
    score = cs.score_panel(tmp_path, [answer(page, lambda card: PASS, scripted=False) for page in pages])

    after = cs.assess(real, run.synthetic[0], tmp_path, **DURATION, panel=score).to_dict()
    assert all(after[key] == before[key] for key in ("findings", "loss", "policy", "inputs", "generator"))
    assert after["verdict"]["title"] == "May be released" and after["panel"]["reviewers"] == 3
    assert released(tmp_path)["synthetic.2.csv"] == run.synthetic[1].read_bytes()
    assert signed_hashes(tmp_path).keys() == released(tmp_path).keys() - {"decision.html"}
    report = text_of(released(tmp_path)["report.html"].decode())
    assert "Found consistent by 3 reviewers: 100.0%" in report and "judged by 3 reviewers in a" in report
    assert not re.search("[Ss]cript(ed|s)", report) and "medical experts has judged" not in report
