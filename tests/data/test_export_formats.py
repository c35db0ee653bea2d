"""Each format comes back with its types, formats, order of levels and encoding."""

import io
import zipfile
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt
from export_tables import ROLES, patients, through_csv, with_cells
from helpers import ANY_GAIN, DATES, round_trip

import cohortsynth as cs
from cohortsynth.data.cells import centuries

REAL, _ = patients(200)
DATED, _ = patients(200, dated=True)
MOMENTS = [datetime(2013, 1, 1) + timedelta(seconds=int(s)) for s in np.random.default_rng(0).integers(10**8, size=200)]


def workbook(path, *sheets, formats=None):
    book = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet() if index else book.active
        for row in rows:
            sheet.append(row)
    for letter, shown in (formats or {}).items():
        for cell in book.active[letter][1:]:
            cell.number_format = shown
    book.save(path)
    return path


def rows_of(frame):
    return [frame.columns, *frame.rows()]


def test_day_numbers_are_numbers_unless_follow_up_starts_on_them(tmp_path):
    serial = {name: (DATED[name] - date(1899, 12, 30)).dt.total_days() for name in ("dx", "last")}
    real = with_cells(DATED.drop("days"), **serial)
    assert cs.read(real).types["dx"] == "number"
    real.write_csv(tmp_path / "days.csv")
    assert cs.read(tmp_path / "days.csv", **DATES).to_polars()["dx"].equals(DATED["dx"])
    made, _ = through_csv(real, tmp_path, **DATES)
    assert made["last"].cast(int).max() == serial["last"].max() == 44561  # 2021-12-31


def test_an_xls_with_a_theme_inside_is_read(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("one")
    for row, cells in enumerate(rows_of(REAL)):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    book.save(path := tmp_path / "real.xls")
    with zipfile.ZipFile(theme := io.BytesIO(), "w") as archive:
        archive.writestr("theme/theme1.xml", "<theme/>")
    path.write_bytes(path.read_bytes() + theme.getvalue().ljust(512, b"\0"))
    assert zipfile.is_zipfile(path)
    assert cs.read(path).to_polars().equals(REAL)


@pytest.mark.parametrize("encoding", [None, "cp1252", "latin-1"])
def test_a_transport_file_keeps_its_code_page_and_the_formats_of_its_texts(tmp_path, encoding):
    frame = with_cells(REAL, town=["Troms?", "Bod?"] * 100).to_pandas()
    path = tmp_path / "real.xpt"
    labels = {"town": "F?dt i"}
    pyreadstat.write_xport(
        frame, path, column_labels=labels, variable_format={"town": "$CHAR9."}, file_format_version=5
    )
    path.write_bytes(path.read_bytes().replace(b"s?", b"s\xf8").replace(b"od?", b"od\xf8").replace(b"F?d", b"F\xf8d"))
    made, meta = pyreadstat.read_xport(round_trip(path, encoding=encoding), encoding="cp1252")
    assert set(made["town"]) == {"Tromsø", "Bodø"}
    assert (meta.column_names_to_labels["town"], meta.original_variable_types["town"]) == ("Født i", "$CHAR9.")


def test_stata_keeps_the_format_of_a_text(tmp_path):
    pyreadstat.write_dta(REAL.to_pandas(), tmp_path / "real.dta", variable_format={"stage": "%-20s"})
    assert pyreadstat.read_dta(round_trip(tmp_path / "real.dta"))[1].original_variable_types["stage"] == "%-20s"


@pytest.mark.parametrize("index", [None, "patient_id"])
def test_parquet_keeps_levels_decimals_index_and_offset(tmp_path, index):
    frame = REAL.to_pandas().assign(
        stage=pd.Categorical(REAL["stage"].to_list(), ["Local", "Regional", "Distant", "Unused"], ordered=True),
        sex=pd.Categorical(REAL["sex"].to_list(), ["M", "F"]),
        cost=[Decimal(days) / 100 + Decimal("0.00") for days in REAL["days"].reverse()],
        seen=[moment.replace(tzinfo=timezone(timedelta(hours=5, minutes=30))) for moment in MOMENTS],
        nodes=pd.array([None, *range(9)] * 20, dtype="Int16"),
    )
    frame.set_axis(pd.Index(np.random.default_rng(1).permutation(200), name=index)).to_parquet(
        tmp_path / "real.parquet"
    )
    assert cs.read(tmp_path / "real.parquet").to_polars()["seen"].to_list() == MOMENTS
    made = pd.read_parquet(round_trip(tmp_path / "real.parquet", **ROLES))
    assert made.dtypes.to_dict() == pd.read_parquet(tmp_path / "real.parquet").dtypes.to_dict()
    assert made["sex"].cat.categories.tolist() == ["M", "F"]
    assert made.index.name == index
    assert (
        pq.read_schema(tmp_path / "out.parquet").field("cost").type
        == pq.read_schema(tmp_path / "real.parquet").field("cost").type
    )


@pytest.mark.parametrize(
    ("suffix", "shown", "count", "day"),
    [
        (".dta", "%tm", 642, date(2013, 7, 1)),
        (".dta", "%tq", 214, date(2013, 7, 1)),
        (".dta", "%tw", 2782, date(2013, 7, 2)),
        (".dta", "%th", 107, date(2013, 7, 1)),
        (".xpt", "YYQ6.", 19540, date(2013, 7, 1)),
        (".xpt", "MONNAME9.", 19540, date(2013, 7, 1)),
        (".xpt", "MDYAMPM20.", 19540 * 86400, date(2013, 7, 1)),
        (".xpt", "E8601DZ26.", 19540 * 86400, date(2013, 7, 1)),
        (".xpt", "DTMONYY7.", 19540 * 86400, date(2013, 7, 1)),
    ],
)
def test_a_count_of_periods_is_a_date(tmp_path, suffix, shown, count, day):
    counts = count + np.arange(200) % 20 * (86400 if count > 10**6 else 1)
    write, read = (
        getattr(pyreadstat, f"{verb}_{'dta' if suffix == '.dta' else 'xport'}") for verb in ("write", "read")
    )
    write(
        REAL.to_pandas().assign(seen=counts.astype(float)),
        path := tmp_path / f"real{suffix}",
        variable_format={"seen": shown},
    )
    assert cs.read(path).to_polars()["seen"][0] == day
    made, meta = read(round_trip(path), disable_datetime_conversion=True)
    assert set(made["seen"]) <= set(counts)
    assert meta.original_variable_types["seen"] == shown


@pytest.mark.parametrize(
    "spell", [lambda d: f"{d.year}m{d.month}", lambda d: f"{d:%b-%y}", lambda d: f"{d.year}q{(d.month + 2) // 3}"]
)
def test_a_month_or_a_quarter_in_text_is_a_date(tmp_path, spell):
    made, _ = through_csv(with_cells(REAL, seen=map(spell, MOMENTS)), tmp_path)
    assert cs.read(tmp_path / "real.csv").types["seen"] == "date"
    assert set(made["seen"]) <= {spell(date(year, month, 1)) for year in range(2013, 2017) for month in range(1, 13)}


def test_a_timestamp_from_postgresql_is_no_id(tmp_path):
    cells = [f"{moment}+0{2 if 3 < moment.month < 11 else 1}" for moment in MOMENTS]
    made, _ = through_csv(with_cells(REAL, seen=cells), tmp_path)
    assert made["seen"].str.contains(r"^201[3-6]-\d\d-\d\d [012]\d:[0-5]\d:[0-5]\d\+0[12]$").all()
    assert made["seen"].str.slice(11, 8).n_unique() > 1000


def test_a_workbook_keeps_times_and_durations(tmp_path):
    clocks = [time(moment.hour, moment.minute) for moment in MOMENTS]
    lengths = [timedelta(minutes=10 * days) for days in REAL["days"].reverse()]
    rows = [["start", "stay", "seen", "age"], *zip(clocks, lengths, reversed(MOMENTS), REAL["age"], strict=True)]
    path = workbook(tmp_path / "real.xlsx", rows, formats={"A": "hh:mm", "B": "[h]:mm"})
    _, *made = openpyxl.load_workbook(round_trip(path)).active.iter_rows()
    assert {tuple(type(cell.value) for cell in row[:3]) for row in made} == {(time, timedelta, datetime)}
    assert [cell.number_format for cell in made[0][:2]] == ["hh:mm", "[h]:mm"]
    assert np.mean([row[1].value for row in made]) / np.mean(lengths) == pytest.approx(1, abs=0.2)
    assert len({row[2].value.hour for row in made}) > 20


def test_formulas_with_no_result_get_a_note(tmp_path):
    real = with_cells(REAL, twice=[f"=A{row}*2" for row in range(2, 202)])
    notes = cs.read(workbook(tmp_path / "real.xlsx", rows_of(real))).notes
    assert [note.count for note in notes if note.code == "formulas_unsaved"] == [200]


def test_a_transport_file_is_of_version_5_if_its_names_fit(tmp_path, caplog):
    cs.read(REAL).write(tmp_path / "short.xpt")
    assert pd.read_sas(tmp_path / "short.xpt")["age"].tolist() == REAL["age"].to_list()
    assert "version 8" not in caplog.text
    cs.read(REAL.rename({"age": "age_in_years"})).write(tmp_path / "long.xpt")
    assert "version 8" in caplog.text


def test_a_name_that_stata_reserves_is_changed(tmp_path):
    cs.read(REAL.rename({"age": "str1"})).write(tmp_path / "out.dta")
    assert pyreadstat.read_dta(tmp_path / "out.dta")[0]["vstr1"].tolist() == REAL["age"].to_list()


def test_a_level_keeps_its_apostrophe_in_a_workbook(tmp_path):
    with_cells(REAL, gleason=["'=3+3", "'=3+4"] * 100).write_csv(path := tmp_path / "real.csv")
    made = round_trip(path, ".xlsx")
    assert {cell.value for cell in openpyxl.load_workbook(made).active["F"][1:]} == {"'=3+3", "'=3+4"}
    assert cs.assess(path, made, policy=ANY_GAIN).passed


@pytest.mark.parametrize("this_year", [2022, 2045])
@pytest.mark.parametrize("youngest", [0, 40, 88])
def test_two_digit_years_get_the_century_that_puts_dates_in_order(tmp_path, monkeypatch, this_year, youngest):
    monkeypatch.setattr(centuries, "date", type("Date", (date,), {"today": lambda: date(this_year, 6, 1)}))
    ages = np.random.default_rng(0).uniform(youngest, 99, 200)
    real = with_cells(
        DATED, born=[day - timedelta(days=int(365 * age)) for day, age in zip(DATED["dx"], ages, strict=True)]
    )
    real.write_csv(tmp_path / "real.csv", date_format="%d/%m/%y")
    assert cs.read(tmp_path / "real.csv").to_polars().equals(real)


def test_two_digit_years_that_nothing_orders_are_refused(tmp_path):
    born = [f"25/12/{year % 100:02}" for year in range(200)]
    with_cells(REAL, born=born).write_csv(tmp_path / "real.csv")
    with pytest.raises(cs.InputError, match="four-digit years"):
        cs.read(tmp_path / "real.csv", date_order="dmy")


@pytest.mark.parametrize("with_header", [True, False])
def test_patients_on_two_sheets_are_refused(tmp_path, with_header):
    path = workbook(tmp_path / "real.xlsx", rows_of(REAL[:120]), rows_of(REAL[120:])[not with_header :])
    with pytest.raises(cs.InputError, match="`sheet`"):
        cs.read(path)
    assert len(cs.read(path, sheet=1)) == 120


def test_special_missing_values_of_sas_are_kept(tmp_path):
    frame = REAL.to_pandas().assign(age=REAL["age"].to_pandas().where(np.arange(200) % 5 > 0))
    pyreadstat.write_xport(frame, path := tmp_path / "real.xpt", file_format_version=5)
    path.write_bytes(path.read_bytes().replace(b"." + bytes(7), b"R" + bytes(7)))
    made = round_trip(path).read_bytes()
    assert 20 < made.count(b"R" + bytes(7)) == pd.read_sas(tmp_path / "out.xpt")["age"].isna().sum() < 60


def test_a_timedelta_is_a_length_of_follow_up():
    real = REAL.to_pandas().assign(days=pd.to_timedelta(REAL["days"].to_list(), unit="D"))
    made = cs.fit(real, policy=ANY_GAIN, **ROLES).sample(2000, seed=1, unchecked=True).to_pandas()
    assert made["days"].dtype == real["days"].dtype
    assert made["days"].mean() / real["days"].mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "above", ['# Export of 1 May, "draft\n#\n', "#Age,Sex,Stage,Days,Status\n#1,1,1,1,1\n", "// a, b\n"]
)
def test_comments_above_the_header_are_passed_over(tmp_path, above):
    (tmp_path / "real.csv").write_text(above + REAL.write_csv())
    assert cs.read(tmp_path / "real.csv").to_polars().equals(REAL)
    made = round_trip(tmp_path / "real.csv")
    assert pd.read_csv(made, skiprows=above.count("\n")).columns.tolist() == REAL.columns
    assert above[0] != "#" or pd.read_csv(made, comment="#").columns.tolist() == REAL.columns


def test_a_header_may_start_as_a_comment_does(tmp_path):
    (tmp_path / "real.csv").write_text("## version 4\n#" + REAL.write_csv())
    assert cs.read(tmp_path / "real.csv").shape == REAL.shape


@pytest.mark.parametrize("name", ["CNSR", "is_censored", "alive"])
def test_a_status_that_looks_reversed_is_refused_until_it_is_settled(name):
    real = REAL.with_columns((pl.col("status") == "Alive").cast(int)).rename({"status": name})
    with pytest.raises(cs.InputError, match="`event_values`"):
        cs.read(real, time="days", event=name)
    assert (
        cs.read(real, time="days", event=name, event_values=["0"])._table.history.event.sum() == (real[name] == 0).sum()
    )


def test_a_status_whose_label_says_censored_is_refused(tmp_path):
    real = REAL.with_columns((pl.col("status") == "Alive").cast(pl.Int32)).to_pandas()
    pyreadstat.write_dta(real, tmp_path / "real.dta", variable_value_labels={"status": {0: "Dead", 1: "Alive"}})
    with pytest.raises(cs.InputError, match="may mean censored"):
        cs.read(tmp_path / "real.dta", time="days", event="status")


@pytest.mark.parametrize(
    ("name", "levels", "kind"),
    [
        ("nhs_region", ["North West", "Midlands", "London", "South East"], "category"),
        ("first_drug_name", ["cisplatin", "docetaxel", "carboplatin", "etoposide"], "category"),
        ("address_type", ["Own home", "Care home", "Hostel", "No fixed abode"], "category"),
        ("phone_follow_up", ["Reached", "No answer", "Declined", "Wrong number"], "category"),
        ("street_drug_use", ["Never used", "In the past", "Monthly", "Daily"], "category"),
        ("address_at_entry", ["4 Mill Lane", "17 High Street", "2 Park Road", "9 The Green"], "omit"),
        ("phone_of_ward", ["22 85 50 50", "22 85 50 51", "22 85 50 52", "22 85 50 53"], "omit"),
        ("surname_at_entry", ["Quist", "Zabriskie", "Oyelaran", "Thackeray"], "omit"),
    ],
)
def test_a_column_is_personal_by_its_values(name, levels, kind):
    assert cs.read(with_cells(REAL, **{name: levels * 50})).types[name] == kind
