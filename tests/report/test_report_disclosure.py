"""No figure in the report gives back a patient's value or a small count, and damage is seen all the same."""

import re

import numpy as np
import polars as pl
import pytest
from helpers import DURATION, durations, findings, planted

import cohortsynth as cs
from cohortsynth.auditing import figures
from cohortsynth.auditing.result import SecretLoss
from cohortsynth.evaluate import propensity

ROWS = 200


def ward(seed, rows=ROWS):
    """Stays of about a week."""
    rng = np.random.default_rng(seed)
    return durations(rows, seed).with_columns(stay=rng.gamma(9, 0.8, rows).round(1))


REAL, MADE = ward(0), ward(1)


@pytest.fixture(autouse=True)
def no_boosting(monkeypatch):
    """It takes most of the time. One test undoes this."""
    monkeypatch.setattr(propensity, "_MOST_ROWS", 10)


@pytest.fixture
def page(tmp_path):
    def written(real, made=MADE, **options):
        """With its drawings, and without its hashes."""
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        cs.assess(real, made, seed=1, **DURATION, **options).save_report(path)
        return re.sub(r"[0-9a-f]{64}", "", path.read_text(encoding="utf-8"))

    return written


def cells(text, first):
    """The leading figure of each cell in the row that begins so."""
    row = re.search(rf"<tr[^>]*><th>{re.escape(first)}(?:<br><small>[^<]*</small>)?</th>(.*?)</tr>", text, re.S)[1]
    return [float(figure) for figure in re.findall(r'<td class="figure[^>]*>\s*(-?[\d.]+)', row)]


def is_whole(values):
    return np.allclose(values, np.round(values), atol=0.05)


def of_fidelity(assessment):
    apart = {"euclidean", "manhattan", "cosine", "nndr", "copies", "near_copies", "membership"}
    found = {key: finding for key, finding in findings(assessment).items() if key[0] not in apart}
    return found, assessment.to_dict()["charts"] | {"nndr": None}


def test_the_page_is_the_same_wherever_an_outlier_lies(page, monkeypatch):
    monkeypatch.undo()
    assert page(planted(REAL, stay=[412])) == page(planted(REAL, stay=[380]))


def test_nor_do_its_figures_move_with_several_outliers_at_either_end(page):
    near = planted(REAL, stay=[412, 300, 77, 95], age=[-300], days=[40_000])
    far = planted(REAL, stay=[900, 5000, 640, 64], age=[-950], days=[90_000])
    # An outlier's own distance ratio may fall in another bin.
    one, other = (re.sub(r'<svg[^>]*"Nearest-neighbour.*?</svg>', "", page(real)) for real in (near, far))
    assert one == other


def test_a_value_that_sets_the_top_code_cannot_be_read_back_either(page):
    outliers = [600, 700, 800, 900]
    figures = {tuple(cells(page(planted(REAL, stay=[*outliers, fifth])), "stay")) for fifth in (380, 420)}
    assert len(figures) == 1


@pytest.mark.parametrize("rare", ["Unstaged", None])
def test_no_figure_depends_on_the_count_of_a_rare_level(rare):
    commonest = REAL["stage"].mode()[0]
    real = planted(REAL, stage=[commonest] * 4)
    one, four = (cs.assess(planted(real, stage=[rare] * count), MADE, **DURATION) for count in (1, 4))
    assert of_fidelity(one) == of_fidelity(four)


@pytest.mark.parametrize(("real", "made"), [(REAL["stay"], MADE["stay"]), (None, None)])
def test_a_few_missing_or_present_values_are_not_counted(real, made):
    odd = None if real is not None else 7.5
    tables = (planted(REAL.with_columns(stay=real), stay=[odd] * count) for count in (1, 4))
    spec = {"columns": {"stay": {"type": "number"}}}
    found = [findings(cs.assess(table, MADE.with_columns(stay=made), spec=spec)) for table in tables]
    assert [each["missing", "stay"]["value"] for each in found] == [0, 0]


def test_total_variation_and_bars_do_not_count_single_patients(page):
    def with_women(count):
        return REAL.with_columns(sex=pl.Series(["F"] * count + ["M"] * (ROWS - count)))

    pages = [page(with_women(count), with_women(102).reverse().with_columns(MADE["days"])) for count in (79, 80)]
    assert cells(pages[0], "sex") == cells(pages[1], "sex")
    assert len({re.search(r'aria-label="sex: real.*?</svg>', text)[0] for text in pages}) == 1


def test_charts_are_drawn_from_multiples_of_five_patients():
    real = REAL.drop("cea").with_columns(status=pl.lit("Dead"))
    charts = cs.assess(real, MADE.drop("cea"), **DURATION).to_dict()["charts"]
    (curve,) = charts["survival"][0]["curves"]
    assert is_whole([height * ROWS / 5 for _, height in curve["real"]])
    for chart in charts["distributions"]:
        shares = np.array([share for share in chart["real"] if share])
        assert any(is_whole(shares * fives) for fives in range(ROWS // 5 - 4, ROWS // 5 + 3))


def test_a_correlation_does_not_count_the_few_who_share_two_levels():
    def crossed(both):
        row = pl.int_range(ROWS, eager=True)
        return pl.DataFrame({"hiv": row < 20, "town": (row >= 20 - both) & (row < 40 - both)})

    pairs = [cs.assess(crossed(both), crossed(2)).to_dict()["charts"]["pairs"] for both in (1, 4)]
    assert pairs[0] == pairs[1]


def test_a_few_deaths_in_a_group_are_not_counted_but_many_more_are_seen():
    def with_deaths(frame, count):
        return planted(frame, stage=["In situ"] * 40, status=["Dead"] * count + ["Alive"] * (40 - count))

    def gap(real, made):
        found = findings(cs.assess(with_deaths(REAL, real), with_deaths(MADE, made), **DURATION))
        return found["km_gap", "stage = In situ"]["value"]

    assert gap(2, 0) is None
    assert gap(1, 30) == gap(4, 30) > 0.5


def test_hazard_ratios_are_no_finer_than_their_intervals_warrant(page):
    ratios = re.findall(r">([\d.]+) \(([\d.]+) to ([\d.]+)\)<", page(REAL))
    wide = [float(ratio) for ratio, low, high in ratios if float(high) - float(low) > 0.5]
    assert wide and is_whole(np.array(wide) / 0.05)


def test_the_rule_screen_does_not_count_the_few_who_break_two_rules():
    def screen(both):
        real = planted(REAL, age=[150] * 12, stay=[*REAL["stay"][: 12 - both], *[99] * 12])
        return cs.assess(real, MADE, spec={"rules": {"forbid": ["age > 120", "stay > 90"]}}).to_dict()["rules"]

    assert screen(1) == screen(4)


def test_a_few_copied_patients_are_not_counted(page):
    pages = [page(REAL, pl.concat([REAL[:count], MADE[count:]])) for count in (2, 3)]
    assert cells(pages[0], "Copied patients") == cells(pages[1], "Copied patients")
    assert not re.search(r"(?<![\d.])1\.5%", pages[1])


@pytest.mark.parametrize("counts", [(2, 40, 51, 0, 7, 1, 0, 0, 0, 0, 0, 1), (0, 0, 3, 3, 96, 0, 0, 0, 0, 0, 0, 0)])
def test_the_histogram_of_the_loss_has_no_small_bar_and_no_exact_count(counts):
    drawn = figures.distribution(SecretLoss(secret="sex", counts=counts), 5)
    labels = [int(label) for label in re.findall(r"</rect><text[^>]*>(\d+)<", drawn)]
    assert sum(labels) == 100
    assert all(label and label % 5 == 0 for label in labels)


@pytest.mark.parametrize(
    "damaged",
    [
        planted(MADE, stay=[4000]),
        planted(MADE, stay=[-60, -80]),
        MADE.with_columns(stay=7.2 + 1.4 * (pl.col("stay") - 7.2)),
    ],
)
def test_wild_synthetic_values_are_poor_whatever_the_real_outlier(damaged):
    tables = (planted(REAL.select("stay"), stay=[stay]) for stay in (380, 412))
    found = [findings(cs.assess(real, damaged.select("stay")))["sd", "stay"] for real in tables]
    assert found[0] == found[1]
    assert found[0]["grade"] == "poor"


@pytest.mark.parametrize("rows", [30, 130])
def test_a_rounded_figure_agrees_with_its_grade(page, rows):
    text = page(ward(2, rows), ward(3, 2000))
    graded = re.findall(r'<td class="figure (good|poor)">\s*([\d.]+)\s*[†‡]', text)
    assert {grade for grade, _ in graded} == {"good", "poor"}
    assert all(float(value) > 0.1 if grade == "poor" else 0.05 < float(value) <= 0.1 for grade, value in graded)
    assert all(is_whole(float(value) / 0.05) for _, value in graded)


def test_what_may_be_generated_and_what_may_be_shown_are_told_apart():
    for min_count, min_shown in ((2, 5), (8, 8)):
        result = cs.assess(REAL[:40], MADE[:40], min_count=min_count).to_dict()
        assert (result["min_count"], result["min_shown"]) == (min_count, min_shown)
