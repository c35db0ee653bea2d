"""Long tables, made short: the limits are lowered until a few thousand rows are read and written in blocks."""

import gc
import gzip
import io
import re
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from helpers import DATES, DURATION, END, durations, findings, registry
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp

import cohortsynth as cs
from cohortsynth.core.executor import Serial
from cohortsynth.data import limits
from cohortsynth.data.dataset import RowBlocks
from cohortsynth.data.formats import records
from cohortsynth.data.layout import Layout
from cohortsynth.data.table import Table
from cohortsynth.evaluate import closeness, copies, propensity
from cohortsynth.evaluate.neighbour_search import NeighbourSearch, Question
from cohortsynth.evaluate.patients import Patients, code_tables
from cohortsynth.generate import refit, sampling
from cohortsynth.generate.regression import Regression
from cohortsynth.generate.synthesizer import Observed
from cohortsynth.stats.design import Derivatives, Predictor
from cohortsynth.stats.families import PatternBlock
from cohortsynth.stats.newton import run_search

ROWS = 6000


@pytest.fixture(autouse=True)
def blocks(monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 600)
    monkeypatch.setattr(limits, "BLOCK_ROWS", 1500)
    monkeypatch.setattr(sampling, "_ROWS_PER_BLOCK", 500)


def read_whole(data, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "SAMPLE_ROWS", 10**6)
        patch.setattr(limits, "BLOCK_ROWS", 10**6)
        return cs.read(data, **options)


def last_rows(frame, **values):
    """The frame with these cells, as text, in its last rows."""
    texts = {name: frame[name].cast(pl.String).to_list()[: -len(cells)] + cells for name, cells in values.items()}
    return frame.with_columns(pl.Series(name, cells) for name, cells in texts.items())


def awkward():
    """What only a few late rows show."""
    frame = registry(ROWS).drop("days").with_columns(id=pl.int_range(ROWS), text=pl.lit('a "b",\nc'))
    return last_rows(
        frame,
        age=["66.5", "not asked"],
        cea=["<0.1", "NA", "<0.1"],
        sex=["f ", "Other", "OTHER", "Other"],
        last=["2001-01-01", None, "2021-12-31", "2021-12-31", "2022-02-02"],
        status=["Emigrated", "Dead", "Alive", "Dead", "Dead", "Dead"],
        id=["7", "7", *map(str, range(ROWS - 6, ROWS))],
    )


def titled(text):
    return f"Cohort of 2021\n\n{text}\n# made on Monday\n".replace("\n", "\r\n")


def nordic(text):
    return re.sub(r"(....)-(..)-(..)", r"\3.\2.\1", text.replace("Local", 'Små 5" lump'))


WRITERS = {
    "titled.csv": lambda text: titled(text).encode("utf-8-sig"),
    "packed.csv.gz": lambda text: gzip.compress(text.replace('"a ""b"",\nc"', '"a,""b"""').encode("utf-16")),
    "nordic.csv": lambda text: nordic(text).encode("cp1252"),
}


@pytest.mark.parametrize("name", [*WRITERS, "real.parquet"])
def test_a_file_read_in_blocks_gives_the_rows_and_the_notes_of_one_read_whole(tmp_path, name):
    path, roles = tmp_path / name, {**DATES, "event_values": ["Dead", "Emigrated"], "end_of_study": END}
    path.write_bytes(WRITERS[name](awkward().write_csv())) if name in WRITERS else awkward().write_parquet(path)
    long, whole = cs.read(path, **roles), read_whole(path, **roles)
    assert len(long._dataset.blocks.loaders) >= 3 and len(long._table) < 700
    assert (len(long), long.types) == (ROWS - 4, whole.types)
    assert_frame_equal(long.to_polars(), whole.to_polars())
    assert np.array_equal(long._dataset.blocks.whole(Serial()).rows, whole._table.rows)
    assert set(whole.notes) <= set(long.notes) and "random sample" in "".join(set(long.notes) - set(whole.notes))
    for words in ("'cea': 2 cells with a limit", "repeated id in 2 rows", "in 1 row (first on ", "'sex': 2 cells"):
        assert words in "".join(long.notes)


@pytest.mark.parametrize(
    ("line", "options"),
    [("70,F\n", {}), ('70,"F"x,Local,1,5,Dead\n', {}), ('70,F,Local,"1,5",5,Dead\n', {"decimal": "."})],
)
def test_a_late_fault_is_refused_as_in_a_short_file(tmp_path, line, options):
    lines = durations(ROWS).with_columns(pl.col("cea").cast(pl.Int64)).write_csv().splitlines(keepends=True)
    (tmp_path / "real.csv").write_text("".join([*lines[:4000], line, *lines[4000:]]))
    with pytest.raises(cs.InputError) as short:
        read_whole(tmp_path / "real.csv", **options)
    with pytest.raises(cs.InputError, match=re.escape(str(short.value))):
        cs.read(tmp_path / "real.csv", **options)


CELLS = st.sampled_from(
    ["", "a", " b", '"c"', '"d,e"', '"f""g"', '"h\ni"', 'j"k', '"l"m', '""', "\ufeff", "x^", "é", '"']
)


@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", " "]),
)
def test_the_quick_paths_split_text_as_the_csv_module_does(rows, newline, padding):
    layout, text = Layout(padding=padding), "".join(",".join(row) + newline for row in rows)
    quick = records._plain_columns(text.encode(), layout, 2)
    try:
        expected = list(records.rows_of(io.StringIO(text, newline=""), layout))
    except cs.InputError:
        assert quick is None
        return
    if quick:
        assert [list(row) for row in zip(*quick, strict=True)] == [row for _, row in expected if row]
    lines = io.StringIO(text, newline="").readlines()
    starts = [len("".join(lines[: line - 1]).encode()) for line, _ in expected]
    for length in range(len(text.encode())):
        end = records.last_record_end(text.encode()[:length], layout, "utf-8")
        assert end in starts and all(start >= length - 1 for start in starts if start > end)


def test_a_file_that_changes_while_it_is_in_use_is_refused(tmp_path):
    for name, write in (("real.csv", pl.DataFrame.write_csv), ("real.parquet", pl.DataFrame.write_parquet)):
        write(durations(ROWS), tmp_path / name)
        real = cs.read(tmp_path / name)
        write(durations(ROWS, seed=1), tmp_path / name)
        with pytest.raises(cs.InputError, match="changed while it was in use"):
            real.to_polars()


def test_the_coefficients_are_those_of_every_row_even_in_a_sorted_file(tmp_path):
    """Saturated models, so the answers are shares and rates by hand. Times are whole years, with heavy ties."""
    rng = np.random.default_rng(0)
    male = rng.random(ROWS) < 0.4
    years = np.floor(rng.exponential(np.where(male, 2, 4)))
    frame = pl.DataFrame({"sex": np.where(male, "M", "F"), "years": years.clip(0, 8), "dead": (years < 8) * 1})
    frame.with_columns(late=rng.random(ROWS) < 0.2 + 0.3 * male).sort("years").write_csv(tmp_path / "real.csv")
    steps = {"late": {"terms": ["sex"]}, "dead": {"terms": ["sex"]}}
    options = {"time": "years", "event": "dead", "spec": {"model": {"penalty": 0, "steps": steps}}}
    real = cs.read(tmp_path / "real.csv", **options)
    model = cs.fit(real)
    core, table = model._generator.core, real.to_polars()
    assert model._generator.rows == ROWS and "fitted to all patients" in model.notes[-1]
    sexes, codes = core.steps[0].discretiser.levels, np.array([[0, 1], [0, 0]])
    odds = np.exp(core.steps[1].kind.eta(codes))
    by_hand = [table.filter(sex=sex)["late"].cast(pl.String).eq("true").mean() for sex in sexes]
    assert_allclose((odds / odds.sum(axis=0))[core.steps[1].discretiser.levels.index("true")], by_hand, atol=5e-4)
    cause = core.follow_up.transitions[0]
    first_year = 1 - np.exp(-np.exp(cause.regression.eta(codes)[0]))
    assert_allclose(first_year @ core.steps[0].discretiser.shares, (years == 0).mean(), atol=0.004)


def test_the_refit_goes_on_until_a_rare_outcomes_coefficient_has_arrived():
    """Poisson counts, each with its own log rate. The last step of the rarest gains little, and is long."""
    counts = np.r_[3, np.full(39, 1000)]
    start = Regression(
        predictor=Predictor(offset=np.zeros(40), baseline=np.eye(40)),
        prior=np.zeros(40),
        coefficients=np.log(np.r_[30, counts[1:]]),
    )
    found = run_search(
        refit._refit(start),
        lambda at: Derivatives(counts @ at - np.exp(at).sum(), counts - np.exp(at), np.diag(np.exp(at))),
    )
    assert_allclose(np.exp(found.coefficients), counts, rtol=0.02)


@pytest.mark.parametrize("in_memory", [False, True])
def test_no_shared_level_is_lost_and_no_rare_one_or_id_leaks(tmp_path, in_memory):
    sites = ["Colon"] * (ROWS - 44) + [f"Site {n}" for n in range(8)] * 5 + ["CANARY"] * 4
    ids = np.r_[np.arange(ROWS - 1), 10**6 + 5]
    frame = durations(ROWS).with_columns(site=pl.Series(sites, dtype=pl.Enum(sorted(set(sites)))), id=ids)
    frame.write_parquet(tmp_path / "real.parquet")
    model = cs.fit(cs.read(frame if in_memory else tmp_path / "real.parquet", **DURATION))
    made = model.sample(60_000, seed=1).to_polars()
    assert made["site"].dtype == pl.Enum(["Colon", *(f"Site {n}" for n in range(8))])
    assert 300 < made["site"].cast(pl.String).str.starts_with("Site").sum() < 520  # 400 are expected
    assert made["id"].min() > ids.max() and made["id"].n_unique() == len(made)


@pytest.fixture(scope="module")
def model():
    return cs.fit(cs.read(registry().with_columns(id=pl.format("P{}", pl.int_range(400))), **DATES))


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet", "out.dta"])
def test_writing_in_blocks_changes_no_row(tmp_path, model, name, monkeypatch):
    long = cs.sample(model, tmp_path / name, rows=3300, seed=1, jobs=3)[0]
    assert long.read_bytes() == cs.sample(model, tmp_path / "b" / name, rows=3300, seed=1, jobs=1)[0].read_bytes()
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 10**6)
    whole = cs.sample(model, tmp_path / "c" / name, rows=3300, seed=1)[0]
    assert_frame_equal(cs.read(long).to_polars(), cs.read(whole).to_polars())


def test_a_rule_can_take_a_late_block_out_of_a_narrow_parquet_type(tmp_path):
    frame = pl.DataFrame({"m": np.arange(ROWS) % 100, "n": np.arange(ROWS) % 100}, schema_overrides={"n": pl.Int8})
    real = cs.read(frame, spec={"rules": {"derive": {"n": "m"}}})
    wide = read_whole(
        pl.DataFrame(dict.fromkeys("mn", np.arange(50) * 1000)), spec={"columns": {"m": {"type": "number"}}}
    )
    late = replace(wide._table, layout=real._table.layout)
    blocks = RowBlocks([*real._dataset.blocks.loaders, lambda: late], ROWS + 50)
    cs.Cohort(real._dataset._replace(blocks=blocks)).write(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["n"].tail(2).to_list() == [48_000, 49_000]


def test_the_nearest_are_found_among_all_blocks():
    real = cs.read(durations(ROWS))
    schema, (sample, everyone) = code_tables([real._table, real._dataset.blocks.whole(Serial())])
    crowd = NeighbourSearch.of(schema, sample, real._dataset, np.random.default_rng(0), Serial())
    targets = sample.take(np.arange(50))
    found = crowd.answer({0: Question(targets, 3, columns=(0, 1, 3), metric="manhattan")})[0]
    every = cdist(schema.points(targets, (0, 1, 3)), schema.points(everyone, (0, 1, 3)), "cityblock")
    assert_allclose(found.distances, np.sort(every)[:, :3], atol=1e-12)
    assert_allclose(np.take_along_axis(every, found.rows, 1), found.distances, atol=1e-12)


def test_the_check_for_copies_counts_every_row_and_identifier(monkeypatch):
    monkeypatch.setattr(copies, "_HASHES_AT_ONCE", 5000)  # three passes
    names = pl.Series("email", [f"p{n}@example.org" for n in range(2 * ROWS)])
    real, other = registry(ROWS).with_columns(names[:ROWS]), registry(ROWS, 1).with_columns(names[ROWS:])
    tables = [cs.read(frame)._dataset for frame in (real, pl.concat([other, real[-7:]]))]
    (rows, _), (identifiers, _) = copies.find_copies(*tables, {}, 0.99, Serial())
    unique = real.drop("email").filter(real.drop("email").is_unique())
    met = unique.join(pl.concat([other, real[-7:]]), on=unique.columns, how="semi", nulls_equal=True)
    assert rows.synthetic.value == len(met) / len(unique) and identifiers.synthetic.value == 7 / ROWS


def test_noisy_copies_are_caught_though_the_samples_hardly_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(closeness, "_MOST_IN_A_LONG_TABLE", 200)
    monkeypatch.setattr(propensity, "_MOST_ROWS", 10)
    real, rng = registry(ROWS).drop("last"), np.random.default_rng(0)
    real.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.col("days") + rng.integers(1, 3, ROWS)).write_csv(
        tmp_path / "made.csv"
    )
    result = cs.assess(real, tmp_path / "made.csv", holdout=registry(300, 1).drop("last"), **DURATION)
    found = findings(result)
    assert not result.passed and found["copies", ""]["value"] < 0.001
    assert found["near_copies", ""]["value"] > 0.3 and found["membership", ""]["value"] > 0.95


def test_a_long_run_says_what_is_of_a_sample_and_its_intervals_cover_the_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cohortsynth.auditing.auditor.Auditor.audit", lambda *_: (None, [])
    )  # test_cluster.py audits one
    real = durations(ROWS)
    real.write_csv(tmp_path / "real.csv")
    release = cs.run(tmp_path / "real.csv", tmp_path, **DURATION, seed=1, copies=2)
    made, result = pl.read_csv(release.synthetic[0]), release.assessment.to_dict()
    assert release.assessment.passed and [one["rows"] for one in result["inputs"]] == [ROWS] * 3 == [len(made)] * 3
    assert "of the 6,000 real rows" in release.report.read_text(encoding="utf-8")
    found = findings(release.assessment)
    for name in ("age", "cea", "days"):
        a, b = real[name].drop_nulls(), made[name].drop_nulls()
        whole = {"ks": ks_2samp(a, b).statistic, "mean": abs(a.mean() - b.mean()) / max(a.mean(), a.std())}
        for measure, value in whole.items():
            low, high = found[measure, name]["interval"]
            assert low <= value <= high < 0.3
    assert ("copies", "synthetic.2.csv") in found


def test_no_block_waits_for_the_garbage_collector(tmp_path, monkeypatch):
    """The command line seldom runs it, so a block that is caught in a cycle makes memory grow with the rows."""
    monkeypatch.setattr(propensity, "_MOST_ROWS", 10)
    registry(2000).drop("days", "cea").write_parquet(tmp_path / "real.parquet")
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        cs.run(tmp_path / "real.parquet", tmp_path, **DATES, model="marginals", secret="sex", seed=1)
        gc.collect()
        held = [type(one).__name__ for one in gc.garbage if isinstance(one, Table | Observed | Patients | PatternBlock)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not held


def test_a_holdouts_further_columns_are_announced(caplog):
    real = durations(60)
    result = cs.assess(real, durations(60, 1), holdout=durations(60, 2).with_columns(seen=date(2020, 1, 1)))
    assert "1 column of the holdout table" in caplog.text and "holdout" in result.to_dict()["notes"][0]
