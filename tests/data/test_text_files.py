"""CSV and TSV as registries export them and people type them: read right, and written back alike."""

import csv
import gzip
import re
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from helpers import DATES, planted, registry, round_trip, synthesise
from polars.testing import assert_frame_equal

import cohortsynth as cs

REAL = (
    registry(150)
    .drop("days")
    .with_columns(pl.col("stage").replace("Local", "Lokalt, små"), cost=pl.int_range(150) ** 2 % 997 * 37.5 - 9000)
)


def cells(day="%Y-%m-%d", number=repr, missing=""):
    def spelled(value):
        if isinstance(value, date):
            return day(value) if callable(day) else value.strftime(day)
        return missing if value is None else number(value) if isinstance(value, float) else str(value)

    return [REAL.columns, *([spelled(value) for value in row] for row in REAL.rows())]


def save(path, rows, sep=",", encoding="utf-8", newline="\n", quoting=csv.QUOTE_MINIMAL, above="", below=""):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding=encoding, newline="") as file:
        file.write(above)
        csv.writer(file, delimiter=sep, lineterminator=newline, quoting=quoting).writerows(rows)
        file.write(below)
    return path


def comma(value):
    return repr(value).replace(".", ",")


def one_column(tmp_path, values, name="x", sep=",", **options):
    rows = [[name, "sex"], *([value, "FM"[at % 2]] for at, value in enumerate(values))]
    return cs.read(save(tmp_path / "real.csv", rows, sep), **options)


def synthetic_cells(tmp_path, rows=2000):
    cs.sample(cs.fit(cs.read(tmp_path / "real.csv")), tmp_path / "out.csv", rows=rows, seed=1, overwrite=True)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        return [row[0] for row in csv.reader(file)][1:]


VARIANTS = {
    "nordic": (cells("%d.%m.%Y", comma), {"sep": ";", "encoding": "cp1252", "newline": "\r\n"}),
    "tabs in utf-16": (cells(), {"sep": "\t", "encoding": "utf-16"}),
    "utf-16 without a mark": (cells(), {"encoding": "utf-16-le"}),
    "byte order mark": (cells(), {"encoding": "utf-8-sig"}),
    "pipes, old line ends": (cells(), {"sep": "|", "newline": "\r"}),
    "all quoted": (cells(), {"quoting": csv.QUOTE_ALL}),
    "quoted decimal commas": (cells(number=comma), {}),
    "thousands": (cells(number="{:,}".format), {}),
    "thousands by spaces": (cells(number=lambda v: f"{v:,}".replace(",", " ").replace(".", ",")), {"sep": ";"}),
    "exponents": (cells(number="{:.6e}".format), {}),
    "NA": (cells(missing="NA"), {}),
    "dots": (cells(missing="."), {}),
    "month first": (cells(lambda d: f"{d.month}/{d.day}/{d.year}"), {}),
    "stata dates": (cells(lambda d: d.strftime("%d%b%Y").lower()), {}),
    "two-digit years": (cells("%d-%b-%y"), {}),
    "long dates": (cells("%B %d, %Y"), {}),
    "digits": (cells("%Y%m%d"), {}),
    "digits, day first": (cells(lambda d: d.strftime("%d%m%Y").lstrip("0")), {}),
    "midnight": (cells("%Y-%m-%dT00:00:00Z"), {}),
    "titles": (cells(), {"above": "Extract for a study\nMade by:,registry,,,,,,\n\n"}),
    "separator line": (cells(), {"sep": ";", "above": "sep=;\n"}),
    "footnotes": (cells(), {"below": "\nSource: the registry\n\n"}),
    "totals": ([*cells(), ["Total", "", "", "812.5", "", "", "", "1"]], {}),
    "empty and repeated rows": ([*cells()[:9], [], [""] * 8, cells()[0], *cells()[9:]], {}),
    "units": ([cells()[0], ["years", "", "", "µg/L", "", "", "", "kr"], *cells()[1:]], {}),
    "padding": ([[f" {cell} " for cell in row] for row in cells()], {}),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = save(tmp_path_factory.mktemp("clean") / "real.csv", cells())
    return synthesise(path, **DATES)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_patients_also_when_written_and_read_back(tmp_path, clean, name):
    rows, dialect = VARIANTS[name]
    path = save(tmp_path / "real.csv", rows, **dialect)
    assert_frame_equal(cs.read(path, **DATES).to_polars(), REAL)
    assert_frame_equal(cs.read(round_trip(path, **DATES), **DATES).to_polars(), clean)


def test_the_dialect_comes_back(tmp_path):
    path = save(
        tmp_path / "real.csv.gz", cells("%d.%m.%Y", comma, "NA"), ";", "cp1252", "\r\n", above="Ola's extract\r\n"
    )
    title, header, *rows, end = gzip.decompress(round_trip(path, **DATES).read_bytes()).decode("cp1252").split("\r\n")
    assert (title.rstrip(";"), header, end) == ("Synthetic data", ";".join(REAL.columns), "")
    day = r"\d\d\.\d\d\.\d{4}"
    pattern = rf"\d+;[FM];(Lokalt, små|Regional|Distant);(NA|\d+,\d);{day};{day};(Dead|Alive);-?\d+,\d"
    assert len(rows) == 150
    assert all(re.fullmatch(pattern, row) for row in rows)
    assert any(";NA;" in row for row in rows)


@pytest.mark.parametrize("spelling", ["%d%b%Y", "%B %d, %Y", "%Y%m%d", "%m/%d/%y", "%Y-%m-%d 00:00:00"])
def test_the_date_format_comes_back(tmp_path, spelling):
    one_column(tmp_path, [day.strftime(spelling) for day in REAL["dx"]])
    assert all(datetime.strptime(cell, spelling).strftime(spelling) == cell for cell in synthetic_cells(tmp_path))


def test_another_format_can_be_written(tmp_path):
    made = round_trip(save(tmp_path / "real.csv", cells("%d.%m.%Y")), ".parquet", **DATES)
    assert pl.read_parquet(made).schema == REAL.schema
    assert round_trip(tmp_path / "real.csv", ".tsv").read_text(encoding="utf-8").startswith("age\tsex")


def test_r_row_names_without_a_header_field(tmp_path):
    header, *rows = cells(missing="NA")
    path = save(tmp_path / "real.txt", [header, *([at, *row] for at, row in enumerate(rows, 1))], " ")
    assert list(cs.read(path).types.items())[:2] == [("column 1", "id"), ("age", "number")]
    assert round_trip(path).read_text(encoding="utf-8").startswith("age sex ")


def test_spaces_and_letter_case_make_no_new_level(tmp_path):
    cohort = one_column(tmp_path, ["Male"] * 20 + ["male", " MALE ", "Male."] + ["Not  known"] + ["Not known"] * 9)
    assert dict(cohort.to_polars()["x"].value_counts().rows()) == {"Male": 23, "Not known": 10}
    assert any("letter case" in note for note in cohort.notes)
    kept = one_column(tmp_path, ["AA", "Aa", "aa"] * 10, spec={"columns": {"x": {"keep_case": True}}})
    assert kept.to_polars()["x"].n_unique() == 3


@pytest.mark.parametrize(
    "codes",
    [
        [f"{n:04}" for n in range(101, 1300, 100)],
        ["070.3", "070.30", "153.0", "174.9", "250.0", "250.00", "401.1", "V10.3"],
        ["80003", "80103", "80703", "81403", "82103", "84803", "84903", "85003"],
        ["NA", "EU", "None", "null"],
        ["I  ", "II ", "III"],
    ],
)
def test_codes_come_back_letter_for_letter(tmp_path, codes):
    assert one_column(tmp_path, codes * 12).types["x"] == "category"
    assert set(synthetic_cells(tmp_path)) == set(codes)


def test_na_is_an_answer_unless_the_file_or_the_spec_says_otherwise(tmp_path):
    assert one_column(tmp_path, ["NA", "EU"] * 15).to_polars()["x"].null_count() == 0
    assert (
        one_column(tmp_path, ["NA", "EU"] * 15, spec={"columns": {"x": {"missing": "NA"}}})
        .to_polars()["x"]
        .null_count()
        == 15
    )
    path = save(tmp_path / "r.csv", [["x", "y"], *[["NA", "1.5"], ["EU", "NA"]] * 15])
    assert cs.read(path).to_polars()["x"].null_count() == 15


def test_a_stated_missing_code_is_missing_and_comes_back(tmp_path):
    spec = {"columns": {"age": {"missing": [999]}}}
    planted(REAL, age=[999] * 30).write_csv(tmp_path / "real.csv")
    assert cs.read(tmp_path / "real.csv", spec=spec).to_polars()["age"].null_count() == 30
    assert 15 < (pl.read_csv(round_trip(tmp_path / "real.csv", spec=spec))["age"] == 999).sum() < 45


def test_values_at_a_detection_limit(tmp_path):
    values = np.random.default_rng(0).lognormal(size=400).round(1)
    cohort = one_column(tmp_path, ["<0.5" if v < 0.5 else ">4" if v > 4 else v for v in values])
    made = synthetic_cells(tmp_path)
    assert cohort.types["x"] == "number"
    assert made.count("<0.5") / 2000 == pytest.approx((values < 0.5).mean(), abs=0.03)
    assert made.count(">4") / 2000 == pytest.approx((values > 4).mean(), abs=0.03)
    assert all(0.5 <= float(cell) <= 4 for cell in made if cell[0] not in "<>")


@pytest.mark.parametrize(("spelling", "first"), [("{}%", 1), ("$ {}", 1), ("{} kg", 1), ("({})", -1), ("{}-", -1)])
def test_numbers_with_units_or_accounting_signs(tmp_path, spelling, first):
    assert one_column(tmp_path, [spelling.format(n % 20 + 1) for n in range(60)]).to_polars()["x"][0] == first


def test_empty_constant_and_oddly_named_columns(tmp_path):
    header = ["x", "x", "", "*", "^.*$", 'a "b",\nc', " år: [1] ", "empty", "same"]
    rng = np.random.default_rng(0)
    path = save(tmp_path / "real.csv", [header, *([*rng.integers(30, size=7), "", "C50"] for _ in range(60))])
    cs.init(path, tmp_path / "spec.toml")
    with round_trip(path, spec=tmp_path / "spec.toml").open(encoding="utf-8", newline="") as file:
        made = list(csv.reader(file))
    assert made[0] == header
    assert {tuple(row[-2:]) for row in made[1:]} == {("", "C50")}
    for suffix in (".parquet", ".xlsx", ".dta", ".sav", ".xpt"):
        assert cs.read(round_trip(path, suffix)).to_polars().shape == (60, 9)


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    one_column(tmp_path, ["=1+1", "+SUM(A1)", "@home", "-2+3", "-", "++", "-5"] * 10, name="=x")
    assert set(synthetic_cells(tmp_path)) == {"'=1+1", "'+SUM(A1)", "'@home", "'-2+3", "-", "++", "-5"}
    assert (tmp_path / "out.csv").read_text(encoding="utf-8").startswith("'=x,")
    compared = cs.assess(tmp_path / "real.csv", tmp_path / "out.csv").findings()
    assert compared.filter(measure="total_variation", subject="=x")["value"].item() < 0.05
    one_column(tmp_path, [-(n % 30) - 0.5 for n in range(90)])
    assert all(float(cell) < 0 for cell in synthetic_cells(tmp_path))


AMBIGUOUS = [f"{n % 12 + 1:02}/{n % 11 + 1:02}/2020" for n in range(40)]


def test_an_ambiguous_date_is_refused_until_something_settles_it(tmp_path):
    with pytest.raises(cs.InputError, match=r"'x'.*day.*month.*`date_order`"):
        one_column(tmp_path, AMBIGUOUS)
    assert one_column(tmp_path, AMBIGUOUS, date_order="dmy").to_polars()["x"][11] == date(2020, 1, 12)
    spec = {"columns": {"x": {"date_format": "%m/%d/%Y"}}}
    assert one_column(tmp_path, AMBIGUOUS, spec=spec).to_polars()["x"][11] == date(2020, 12, 1)
    path = save(tmp_path / "two.csv", [["x", "y"], *([cell, "12/31/2021"] for cell in AMBIGUOUS)])
    assert cs.read(path).to_polars()["x"][11] == date(2020, 12, 1)


def test_dates_in_two_orders_or_against_the_stated_one_are_refused(tmp_path):
    day_first = [f"{n}/01/2020" for n in range(13, 29)]
    with pytest.raises(cs.InputError, match="others with the month first"):
        one_column(tmp_path, day_first + [f"01/{n}/2020" for n in range(13, 29)])
    with pytest.raises(cs.InputError, match="stated order"):
        one_column(tmp_path, day_first * 2, date_order="mdy")


def test_an_ambiguous_number_is_refused_until_the_mark_is_stated(tmp_path):
    values = [f"{n % 9 + 1},{100 + n % 17}" for n in range(40)]
    with pytest.raises(cs.InputError, match=r"'x'.*`decimal`"):
        one_column(tmp_path, values)
    assert [one_column(tmp_path, values, decimal=mark).to_polars()["x"][0] for mark in ",."] == [1.1, 1100]


@pytest.mark.parametrize(
    ("rows", "below", "message"),
    [
        ([*cells()[:87], cells()[87][1:], *cells()[88:]], "", "line 88 has 7 fields where the header has 8"),
        ([*cells()[:5], [*cells()[5], "extra"], *cells()[6:]], "", "line 6 has 9 fields"),
        (cells(), "61,F", "line 152 has 2 fields"),
        (cells(), '61,"F', "line 152 has a quote"),
        (cells()[1:], "", "no header"),
        (cells()[:1], "", "no rows"),
        ([], "", "empty"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, rows, below, message):
    with pytest.raises(cs.InputError, match=message):
        cs.read(save(tmp_path / "real.csv", rows, below=below))


def test_stated_encoding_separator_and_header_row(tmp_path):
    path = save(tmp_path / "real.csv", [["město", "n"], *[["Plzeň", "1"]] * 30], "~", "cp1250", above='a~"b\n')
    assert cs.read(path, encoding="cp1250", separator="~", header_row=2).to_polars()["město"][0] == "Plzeň"
    with pytest.raises(cs.InputError, match="`encoding`"):
        cs.read(path, encoding="utf-8")
