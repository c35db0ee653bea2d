"""An interrupt or a full disk leaves no half-written file, and an earlier release as it was."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import DURATION, durations

import cohortsynth as cs
from cohortsynth.core.folder import Folder
from cohortsynth.data import limits
from cohortsynth.generate import sampling

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def everything(folder):
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def release(folder, content, name):
    with folder.staged() as staging:
        for earlier in folder.released_files():
            staging.keep(earlier)
        staging.path_for(folder.restricted("model.zip")).write_bytes(content)
        for path in (folder.release / name, folder.report):
            staging.path_for_release(path).write_bytes(content)


@pytest.mark.parametrize("fault", [PermissionError(errno.EACCES, "Access is denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("step", range(9))
def test_a_fault_at_any_move_puts_the_earlier_release_back(tmp_path, monkeypatch, fault, moved, step):
    release(folder := Folder(tmp_path), b"old", "synthetic.csv")
    before, replace, steps = everything(tmp_path), Path.replace, iter(range(100))

    def failing(source, destination):
        failing_now = next(steps) == step
        if moved or not failing_now:
            replace(source, destination)
        in_place = [path for path in tmp_path.glob("*/[!.]*") if path.is_file()]
        assert len({path.read_bytes() for path in in_place}) <= 1  # as a power cut would find them
        if failing_now:
            raise fault

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(cs.InputError if isinstance(fault, OSError) else KeyboardInterrupt):
        release(folder, b"new", "synthetic.dta")
    assert everything(tmp_path) == before


@pytest.fixture(scope="module")
def model():
    return cs.fit(cs.read(durations(), **DURATION))


@posix
@pytest.mark.parametrize("extension", [".csv", ".csv.gz", ".parquet", ".dta", ".sav", ".xpt", ".xlsx"])
def test_a_disk_that_fills_while_writing(tmp_path, model, extension, monkeypatch):
    import resource

    monkeypatch.setattr(limits, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(limits, "BLOCK_ROWS", 500)
    monkeypatch.setattr(sampling, "_ROWS_PER_BLOCK", 500)
    size = cs.sample(model, tmp_path / f"out{extension}", rows=1000, seed=1)[0].stat().st_size
    before, allowed = everything(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (size // 2, size - 200):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, allowed[1]))
        try:
            with pytest.raises(cs.InputError, match=r"disk (has room|is full)"):
                cs.sample(model, tmp_path / f"out{extension}", rows=1000, seed=1, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, allowed)
        assert everything(tmp_path) == before


@posix
def test_a_command_that_is_terminated_while_writing(tmp_path, model):
    name = "out.parquet"
    model.save(tmp_path / "model.zip")
    model.sample(20).write(tmp_path / name)
    before = everything(tmp_path)
    command = [sys.executable, "-m", "cohortsynth", "sample", "model.zip", "--rows", "100000000", "--jobs", "1"]
    with subprocess.Popen([*command, "--out", name, "--overwrite"], cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*.partial*")):
            time.sleep(0.02)
        process.terminate()
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130 and everything(tmp_path) == before
