"""Excel, Stata, SPSS, SAS, Parquet and frames: types, labels and missing codes go in and come back."""

import shutil
import subprocess
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlwt
from helpers import DATES, DURATION, END, FROZEN, planted, registry, round_trip, synthesise
from polars.testing import assert_frame_equal

import cohortsynth as cs

REAL = registry(300).drop("days")
STAGES = {1: "Local", 2: "Regional", 3: "Distant", 4: "Not used"}
CODED = REAL.with_columns(
    pl.col("stage").replace_strict({text: code for code, text in STAGES.items()}, return_dtype=pl.Int32),
    (pl.col("status") == "Dead").cast(pl.Int32),
)
LABELS = {"stage": STAGES, "status": {0: "Alive", 1: "Dead"}}


def workbook(path, rows, day="dd.mm.yyyy"):
    book = openpyxl.Workbook()
    book.active.title = "About"
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Patients")
    for row in rows:
        sheet.append(row)
    for cell in (cell for row in sheet.iter_rows() for cell in row):
        cell.number_format = day if cell.is_date else "General"
        cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(path)
    return path


def test_a_workbook_with_titles_and_margins_comes_back_in_the_same_place(tmp_path):
    rows = [["Extract for Kari"], [], *([None, *row] for row in [REAL.columns, *REAL.rows()])]
    path = workbook(tmp_path / "real.xlsx", [*rows[:20], [], *rows[20:]])
    assert_frame_equal(cs.read(path, **DATES).to_polars(), REAL)
    made = round_trip(path, **DATES)
    assert_frame_equal(cs.read(made, **DATES).to_polars(), synthesise(REAL, **DATES))
    book = openpyxl.load_workbook(made)
    sheet = book["synthetic"]
    assert (sheet["B1"].value, sheet["B3"].value, sheet["F4"].number_format) == ("Synthetic data", "age", "dd.mm.yyyy")
    assert "synthetic" in book.properties.title
    with pytest.raises(cs.InputError, match="position from 1 to 2"):
        cs.read(path, sheet="Sheet1")


def test_a_workbook_with_some_numbers_and_dates_typed_as_text(tmp_path):
    def typed(value):
        return value.strftime("%d.%m.%Y") if isinstance(value, date) else value and str(value).replace(".", ",")

    rows = [[typed(value) for value in row] if at % 3 else row for at, row in enumerate(REAL.rows())]
    assert_frame_equal(cs.read(workbook(tmp_path / "real.xlsx", [REAL.columns, *rows]), **DATES).to_polars(), REAL)


def test_thousands_typed_as_text_among_a_workbooks_own_numbers(tmp_path):
    rows = [["x", "sex"], *([cell, "F"] for cell in [1.234, "1.060", "2.500,5", "0,5", *range(20)])]
    assert cs.read(workbook(tmp_path / "real.xlsx", rows)).to_polars()["x"][:4].to_list() == [1.234, 1060, 2500.5, 0.5]


def test_formulas_stay_text_in_a_workbook(tmp_path):
    rows = [
        ["=plan", "change", "code"],
        *([("=1+1", "http://x", "<r>&</r>")[n % 3], -(n % 20) - 1, f"0{n % 3}"] for n in range(60)),
    ]
    header, *made = openpyxl.load_workbook(round_trip(workbook(tmp_path / "real.xlsx", rows))).active.iter_rows()
    assert (header[0].value, header[0].data_type) == ("=plan", "s")
    assert {row[0].value for row in made} == {"=1+1", "http://x", "<r>&</r>"}
    assert {tuple(cell.data_type for cell in row) for row in made} == {("s", "n", "s")}


def test_an_old_workbook_comes_back_as_xlsx(tmp_path):
    book = xlwt.Workbook()
    sheet, day = book.add_sheet("Patients"), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    for at, row in enumerate([REAL.columns, *REAL.rows()]):
        for column, value in enumerate(row):
            sheet.write(at, column, value, *[day] * isinstance(value, date))
    book.save(tmp_path / "real.xls")
    release = cs.run(tmp_path / "real.xls", tmp_path, **DATES)
    assert_frame_equal(release.real.to_polars(), REAL)
    assert release.synthetic[0].name == "synthetic.xlsx"


@pytest.fixture
def stata(tmp_path):
    ages = pl.Series("age", [*["a"] * 30, *CODED["age"][30:]], dtype=pl.Object)
    pyreadstat.write_dta(
        CODED.with_columns(ages),
        tmp_path / "real.dta",
        column_labels={"dx": "Diagnosed på"},
        variable_value_labels=LABELS | {"age": {"a": "Refused"}},
        missing_user_values={"age": ["a"]},
        variable_format={"dx": "%tdDD/NN/CCYY"},
    )
    return round_trip(tmp_path / "real.dta", **DATES)


@pytest.fixture
def spss(tmp_path):
    pyreadstat.write_sav(
        planted(CODED, age=[999] * 30, stage=[9] * 20),
        tmp_path / "real.sav",
        column_labels={"dx": "Diagnosed på"},
        variable_value_labels=LABELS | {"age": {999: "Refused"}, "sex": {"F": "Female", "M": "Male"}},
        missing_ranges={"age": [999], "stage": [{"lo": 8, "hi": 9}]},
        variable_format={"dx": "EDATE10"},
        variable_measure={"stage": "ordinal"},
    )
    return round_trip(tmp_path / "real.sav", **DATES)


def test_stata_keeps_labels_formats_and_lettered_missing_values(stata):
    cells, meta = pyreadstat.read_dta(stata, user_missing=True, output_format="dict")
    assert meta.variable_value_labels == LABELS | {"age": {"a": "Refused"}}
    assert meta.column_names_to_labels["dx"] == "Diagnosed på"
    assert (meta.original_variable_types["dx"], meta.readstat_variable_types["stage"]) == ("%tdDD/NN/CCYY", "int32")
    assert "synthetic" in meta.file_label
    assert 15 < list(cells["age"]).count("a") < 45
    assert max(cells["last"]) == END


def test_spss_keeps_labels_formats_and_declared_missing_codes(spss):
    frame, meta = pyreadstat.read_sav(spss, user_missing=True, output_format="polars")
    assert meta.variable_value_labels == LABELS | {"age": {999: "Refused"}, "sex": {"F": "Female", "M": "Male"}}
    assert meta.missing_ranges == {"age": [{"lo": 999, "hi": 999}], "stage": [{"lo": 8, "hi": 9}]}
    assert (meta.original_variable_types["dx"], meta.variable_measure["stage"]) == ("EDATE10", "ordinal")
    assert "synthetic" in meta.file_label
    assert 15 < (frame["age"] == 999).sum() < 45
    assert (set(frame["stage"]), frame["last"].max()) == ({1, 2, 3, 9}, END)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".dta", ".xpt", ".xlsx"])
def test_a_declared_code_is_missing_where_it_cannot_be_declared(spss, suffix):
    made = cs.read(round_trip(spss.with_name("real.sav"), suffix, **DATES)).to_polars()
    assert (made["age"].max() < 110, made["stage"].max(), made["last"].max()) == (True, 3, END)
    assert made["age"].null_count() > 15


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with the package haven")
def test_haven_opens_what_is_written(stata, spss):
    script = """
        if (!requireNamespace("haven", quietly = TRUE)) quit(status = 77)
        for (path in commandArgs(TRUE)) {
          d <- if (grepl("dta$", path)) haven::read_dta(path) else haven::read_sav(path)
          cat(names(attr(d$stage, "labels"))[3], class(d$dx), format(max(d$last)), nchar(attr(d$dx, "label"), "bytes"),
              anyNA(d$age), attr(d, "label"), "\\n")
        }"""
    (path := stata.with_name("check.R")).write_text(script, encoding="utf-8")
    done = subprocess.run(["Rscript", path, stata, spss], capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("needs the R package haven")
    assert done.stdout.splitlines() == ["Distant Date 2021-12-31 13 TRUE synthetic data, made by cohortsynth "] * 2


@pytest.mark.parametrize("version", [5, 8])
def test_sas_transport(tmp_path, version):
    options = {"column_labels": {"dx": "Diagnosed"}, "variable_format": {"dx": "YYMMDD10."}, "table_name": "ADSL"}
    pyreadstat.write_xport(REAL, tmp_path / "real.xpt", file_format_version=version, **options)
    made = round_trip(tmp_path / "real.xpt", **DATES)
    frame, meta = pyreadstat.read_xport(made, output_format="polars")
    assert (meta.table_name, meta.column_names_to_labels["dx"]) == ("SYNTH", "Diagnosed")
    assert (meta.original_variable_types["dx"], frame["last"].max()) == ("YYMMDD10.", END)
    assert "synthetic" in meta.file_label
    assert made.read_bytes()[:40] == (tmp_path / "real.xpt").read_bytes()[:40]


def test_a_sas_data_set_comes_back_as_transport(tmp_path):
    release = cs.run(FROZEN / "r/invented.sas7bdat", tmp_path, seed=1)
    frame, meta = pyreadstat.read_xport(release.synthetic[0], output_format="polars")
    assert release.real.to_polars().row(0) == (41, "F", date(2015, 1, 31))
    assert (frame.schema["dx"], meta.column_names_to_labels["age"]) == (pl.Date, "Age at diagnosis")


def test_parquet_and_polars_keep_their_types(tmp_path):
    real = REAL.with_columns(
        pl.col("age").cast(pl.UInt8),
        pl.col("sex").cast(pl.Categorical),
        pl.col("stage").cast(pl.Enum(list(STAGES.values()))),
        pl.col("cea").cast(pl.Float32),
        pl.col("dx").cast(pl.Datetime("ms")).dt.replace_time_zone("Europe/Oslo"),
        pl.col("last").dt.strftime("%Y%m%d").cast(pl.Int32),
        pl.col("status") == "Dead",
        concept=pl.int_range(300) % 3 + 900000000000207008,
    )
    real.write_parquet(tmp_path / "re[a]l.parquet")
    path = round_trip(tmp_path / "re[a]l.parquet", **DATES | {"event_values": True})
    made = pl.read_parquet(path)
    assert made.schema == real.schema
    assert (made["last"].max(), set(made["concept"])) == (20211231, set(real["concept"]))
    assert "synthetic" in pl.read_parquet_metadata(path)["label"]
    assert_frame_equal(synthesise(real.lazy(), **DATES | {"event_values": True}), made)


def test_pandas_keeps_its_types_and_is_not_changed():
    real = registry().drop("last").to_pandas().astype({"age": "Int64", "cea": "float32"})
    real["stage"] = pd.Categorical(real["stage"], ["Local", "Regional", "Distant"], ordered=True)
    real["treated"] = pd.array([True, False, None, True] * 100, dtype="boolean")
    real["grade"] = pd.Categorical([1, 2] * 200)
    real.loc[:9, "age"] = pd.NA
    before = real.copy()
    made = cs.fit(cs.read(real, **DURATION)).sample(seed=1).to_pandas()
    assert made.dtypes.to_dict() == real.dtypes.to_dict()
    assert made["age"].isna().any()
    pd.testing.assert_frame_equal(real, before)


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".parquet", ".dta", ".sav", ".sas7bdat", ".xpt", ".csv.gz"])
def test_a_damaged_file_is_refused(tmp_path, suffix):
    (path := tmp_path / f"real{suffix}").write_bytes(b"\x1f\x8b" + bytes(range(256)) * 9)
    with pytest.raises(cs.InputError, match=r"readable|damaged"):
        cs.read(path)
