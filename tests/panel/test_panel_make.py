"""What the pages hold, and what they must not."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from helpers import DURATION, durations, kaplan_meier, planted
from panel_helpers import cards_of, key_of, make, patients, sections

import cohortsynth as cs


def trend(page, title):
    """Row label -> the real and synthetic figure of each cell in turn; None where hidden."""
    (text,) = [own for own in sections(page, "trends") if f"<bdi>{title}</bdi></h2>" in own]
    rows = re.findall(r'<th scope="row"><bdi>(.*?)</bdi>(.*?)</tr>', text, re.S)
    return {label: [int(x) if x else None for x in re.findall(r"<b\b[^>]*>(\d*)", row)] for label, row in rows}


def timeline(card):
    return [" ".join(re.sub(r"<[^>]*>", "", item).split()) for item in re.findall(r"<li>(.*?)</li>", card)]


def test_each_card_is_the_patient_whom_the_key_names(tmp_path):
    tables = {True: patients(), False: patients(seed=1)}
    pages = make(tmp_path, cards=40, real_cards=10, reviewers=2)
    key = key_of(tmp_path)
    assert {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*")} == {"restricted"}
    assert key["pages"][0]["order"] != key["pages"][1]["order"]
    assert sum(card["real"] for card in key["cards"]) == 10
    for page, own in zip(pages, key["pages"], strict=True):
        for card, at in zip(cards_of(page), own["order"], strict=True):
            row = tables[key["cards"][at]["real"]].row(key["cards"][at]["row"] - 1, named=True)
            assert card["dx"] == f"{row['dx'].day} {row['dx']:%b %Y}"
            assert card["cea"] == ("not recorded" if row["cea"] is None else f"{row['cea']:.1f}")
            assert (card["age"], card["status"]) == (str(row["age"]), row["status"])


def test_a_patient_looks_the_same_as_a_real_card_and_as_a_synthetic_one(tmp_path, caplog):
    """Though the synthetic file has another dialect, case, precision and column order, and no identifier."""
    real = patients(30).with_columns(patient_id=pl.Series([f"CANARY{n:04}" for n in range(30)]))
    copy = real.drop("patient_id").with_columns(pl.col("age") + 0.123, pl.col("stage").str.to_uppercase(), extra=1)
    real.write_csv(tmp_path / "real.csv", separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    copy.select(copy.columns[::-1]).write_parquet(tmp_path / "made.parquet")
    (page,) = make(tmp_path, tmp_path / "real.csv", tmp_path / "made.parquet", cards=30, real_cards=30, reviewers=1)
    key, markup = key_of(tmp_path), {True: {}, False: {}}
    for card, at in zip(sections(page, "cards"), key["pages"][0]["order"], strict=True):
        markup[key["cards"][at]["real"]][key["cards"][at]["row"]] = re.sub(r"Patient \d+ of", "", card)
    assert markup[True] == markup[False] and len(set(markup[True].values())) == 30
    assert "CANARY" not in page.read_text(encoding="utf-8")
    assert "'age' rounded to the real table's decimals" in caplog.text


def test_outside_its_cards_a_page_is_the_same_whichever_of_them_are_real(tmp_path):
    def frame(seed, real_cards):
        (page,) = make(tmp_path / str(seed), cards=40 - real_cards, real_cards=real_cards, reviewers=1, seed=seed)
        text = page.read_text(encoding="utf-8")
        return re.sub(r'<section data-kind="cards".*?</section>|data-(panel|page)="[0-9a-f]{16}"', "", text, flags=re.S)

    blind, plain = frame(1, 10), frame(3, 0)
    assert blind == frame(2, 25)
    assert all(words in blind and words not in plain for words in ("Restricted.", "Real or synthetic?"))


def test_the_seed_alone_does_not_give_the_shuffle(tmp_path):
    make(tmp_path / "a", cards=20, real_cards=10)
    make(tmp_path / "b", planted(patients(), cea=[1.5]), cards=20, real_cards=10)
    assert key_of(tmp_path / "a")["pages"][0]["order"] != key_of(tmp_path / "b")["pages"][0]["order"]


def test_without_real_cards_no_rare_real_value_reaches_a_page(tmp_path):
    def written(name, many, **options):
        real = planted(patients(), stage=["CANARY"] * many, age=[137], dx=[date(1901, 2, 3)])
        real = real.with_columns(surgery=pl.when(stage="CANARY").then(pl.lit("Yes")).otherwise("surgery"))
        (page,) = make(tmp_path / name, real, reviewers=1, **options)
        return set(re.findall(r"CANARY|>137<|1901", re.sub(r"<(style|script)>.*?</\1>", "", page.read_text("utf-8"))))

    assert written("rare", 4, cards=20) == set()
    assert written("common", 5, cards=20) == {"CANARY"}
    assert written("blind", 4, cards=20, real_cards=400) == {"CANARY", ">137<", "1901"}


def test_the_trends_are_those_of_the_tables(tmp_path):
    both = patients(3000), patients(2000, 1)
    (page,) = make(tmp_path, *both, cards=10, reviewers=1)
    assert key_of(tmp_path)["trends"] == [
        *("stage by age", "surgery by stage", "Survival at 1 year by stage and dx"),
        "Survival at 5 years by stage and dx",
    ]
    sixties = [table.filter(pl.col("age").is_between(60, 69))["stage"] for table in both]
    expected = [round(100 * (own == stage).mean()) for stage in ("Local", "Regional", "Distant") for own in sixties]
    assert trend(page, "stage by age")["60 to 69"] == expected
    treated = [round(100 * (table.filter(stage="Distant")["surgery"] == "Yes").mean()) for table in both]
    assert trend(page, "surgery by stage")["Distant"][2:] == treated
    assert "before 2015" in sections(page, "trends")[3]
    early = [table.filter(pl.col("dx").dt.year() < 2015, stage="Regional") for table in both]
    curves = [kaplan_meier((t["last"] - t["dx"]).dt.total_days(), t["status"] == "Dead", 1826.25) for t in early]
    assert trend(page, "Survival at 5 years by stage and dx")["Regional"][:2] == [round(100 * x) for x in curves]


def test_the_timeline_shows_dates_in_the_order_that_they_fall(tmp_path):
    real = patients(30).with_columns(
        surgery_date=pl.col("dx") + pl.duration(days=20), born=pl.col("dx").dt.offset_by("-60y")
    )
    made = real.with_columns(
        dx=date(2015, 3, 10), surgery_date=date(2015, 3, 1), last=date(2018, 3, 10), status=pl.lit("Dead")
    )
    (page,) = make(tmp_path, real, made, cards=5, reviewers=1)
    assert timeline(sections(page, "cards")[0]) == [
        "surgery_date 1 Mar 2015, 9 days earlier",
        "dx 10 Mar 2015",
        "End of follow-up: status Dead 10 Mar 2018, 3.0 years later",
    ]


def test_follow_up_without_dates_and_a_plain_table(tmp_path):
    made = durations(30).with_columns(days=150, status=pl.lit("Alive"))
    (page,) = make(tmp_path / "a", durations(), made, DURATION, time_unit="days", cards=5, reviewers=1)
    assert timeline(sections(page, "cards")[0]) == [
        "Start of follow-up",
        "End of follow-up: status Alive after 5 months",
    ]
    assert cards_of(page)[0]["days"] == "150 days"
    plain = pl.DataFrame({"weight": np.arange(40) / 2, "height": np.arange(40) % 13 * 1.5})
    (page,) = make(tmp_path / "b", plain, plain, {}, reviewers=1)
    assert len(cards_of(page)) == 40 and not sections(page, "trends") and not timeline(sections(page, "cards")[0])


@pytest.mark.parametrize(("write", "name"), [(pyreadstat.write_dta, "real.dta"), (pyreadstat.write_sav, "real.sav")])
def test_cards_show_labels_in_place_of_codes(tmp_path, write, name):
    frame = pl.DataFrame({"v1": np.arange(40) % 2 + 1, "v2": np.arange(40) % 3})
    labels = {"v1": {1: "Male", 2: "Female"}, "v2": {0: "None", 1: "Surgery", 2: "Both"}}
    write(frame.to_pandas(), tmp_path / name, column_labels=["Sex", "First treatment"], variable_value_labels=labels)
    (page,) = make(tmp_path, tmp_path / name, frame, {}, cards=12, real_cards=12, reviewers=1)
    assert {card["Sex"] for card in cards_of(page)} == {"Male", "Female"}
    assert {card["First treatment"] for card in cards_of(page)} == {"None", "Surgery", "Both"}
    assert "<h3>Treatment</h3>" in sections(page, "cards")[0]


def test_absurd_synthetic_values_are_shown_and_stop_nothing(tmp_path):
    made = planted(patients(10, 1), cea=[1e308, -5.0], dx=[date(1, 1, 1), None], stage=["new", None], status=[None])
    (page,) = make(tmp_path, synthetic=made, reviewers=1)
    assert {"1e+70", "-5.0", "1 Jan 1", "new"} <= {text for card in cards_of(page) for text in card.values()}


def test_it_says_how_many_cards_a_precision_needs(tmp_path, caplog):
    assert len(cards_of(make(tmp_path, precision=0.1, reviewers=1, treatment="site")[0])) == 44
    assert "158 for 5" in caplog.text and "'site' as treatment" in caplog.text


def test_another_panel_never_replaces_a_key(tmp_path):
    before = [page.read_bytes() for page in make(tmp_path, cards=10)]
    assert [page.read_bytes() for page in make(tmp_path, cards=10)] == before
    with pytest.raises(cs.InputError, match="key to another panel"):
        make(tmp_path, cards=10, seed=None)
    assert [page.read_bytes() for page in sorted(Path(tmp_path).rglob("*.html"))] == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cards": 401}, "the size of the synthetic table"),
        ({"cards": 20, "precision": 0.1}, "Give one"),
        ({"precision": 5}, "give 0.05"),
        ({"precision": float("nan")}, "give 0.05"),
        ({"reviewers": 0}, "`reviewers`"),
        ({"real_cards": -1}, "`real_cards`"),
        ({"treatment": ["surgry"]}, "Did you mean 'surgery'"),
        ({"treatment": ["status"]}, "follow-up"),
    ],
)
def test_what_cannot_be_made_is_explained(tmp_path, options, message):
    with pytest.raises(cs.InputError, match=message):
        make(tmp_path, **options)
    assert not list(tmp_path.iterdir())
