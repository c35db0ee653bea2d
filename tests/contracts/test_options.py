"""One declaration gives an option's flag, keyword, docstring line and comment; and errors spell it for their reader."""

import inspect
import pickle

import pytest
from helpers import DURATION, command, durations

import cohortsynth as cs
from cohortsynth.core.options import MODELLING, OPTIONS, READING
from cohortsynth.core.wording import flag_of, option


def test_each_option_of_the_spec_is_a_flag_a_keyword_and_a_comment(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert command("run", "--help") == 0
    usage = capsys.readouterr().out
    cs.init(durations(), tmp_path / "spec.toml", **DURATION)
    written = (tmp_path / "spec.toml").read_text(encoding="utf-8")
    for keyword in (*READING, *MODELLING):
        assert f"{flag_of(keyword)} " in usage
        assert keyword in inspect.signature(cs.run).parameters and f"    {keyword}: " in cs.run.__doc__
        assert keyword == "spec" or f"# {OPTIONS[keyword].help}" in written


def test_an_error_names_the_keyword_in_python_and_the_flag_in_the_terminal(tmp_path, capsys):
    durations().write_csv(tmp_path / "real.csv")
    with pytest.raises(cs.InputError) as raised:
        cs.read(tmp_path / "real.csv", time="days", event="status")
    assert "`event_values`" in str(raised.value) and "--" not in str(raised.value)
    assert command("init", tmp_path / "real.csv", "--time", "days", "--event", "status") == 2
    assert "--event-value " in capsys.readouterr().err


def test_a_bad_value_is_blamed_on_its_option_and_an_unknown_one_is_a_type_error():
    with pytest.raises(cs.InputError, match="Correct `max_loss`: input should be greater than 0"):
        cs.fit(durations(), max_loss=-1)
    with pytest.raises(TypeError, match="'max_loss'"):
        cs.read(durations(), max_loss=1)


def test_a_columns_name_cannot_pass_for_an_option():
    with pytest.raises(cs.InputError, match=r"\\ue000rows"):
        cs.read(durations(), time=option("rows"), event="status")


def test_errors_and_notes_keep_their_codes_on_the_way_back_from_a_worker():
    error = cs.InputError("bad_option", f"Correct {option('rows')}.")
    (note, *_) = cs.read(durations().with_columns(days=durations()["days"].scatter(0, -1)), **DURATION).notes
    sent = pickle.loads(pickle.dumps((error, note)))  # noqa: S301
    assert (sent[0].code, str(sent[0])) == ("bad_option", "Correct `rows`.")
    assert (sent[1], sent[1].code, sent[1].count) == (note, "follow_up_unusable", 1)
