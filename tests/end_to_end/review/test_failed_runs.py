"""The trace that an earlier `gapline run` left never passes for that of a run that failed."""

import shutil
import sys

import pytest
from support.command import run_gapline
from support.exports import TRACES

PROGRAM = "import nvtx\nwith nvtx.annotate('work'): pass\nraise SystemExit({})"


@pytest.fixture(autouse=True)
def earlier_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("before", "after"):
        (tmp_path / folder).mkdir()
        shutil.copy(TRACES / "multi.sqlite.xz", tmp_path / folder / "trace.sqlite.xz")
        (tmp_path / folder / "report.md").touch()


def record(capsys, *words):
    return run_gapline(capsys, "run", "--out", "after", *words).code


@pytest.mark.parametrize("inside", ["", "/trace.sqlite.xz"])
def test_a_command_that_never_started(capsys, inside):
    assert record(capsys, "--", "pyhton", "train.py") == 2
    done = run_gapline(capsys, "diff", f"before{inside}", f"after{inside}")
    assert done.code == 1 and "was not captured" in done.out
    done = run_gapline(capsys, "diff", f"after{inside}", f"before{inside}")
    assert done.code == 2 and "was not captured" in done.err


@pytest.mark.nsys
def test_a_crash_or_an_empty_capture_stands_until_a_run_goes_well(capsys):
    for words, said in ((["--range", "other"], "was not captured"), ([], "exited with status 3")):
        assert record(capsys, *words, "--", sys.executable, "-c", PROGRAM.format(0 if words else 3))
        done = run_gapline(capsys, "diff", "before", "after")
        assert done.code == 1 and said in done.out
    done = run_gapline(capsys, "run", "--out", "after", "--", sys.executable, "-c", PROGRAM.format(0))
    assert done.code == 0, done.err
    assert run_gapline(capsys, "diff", "after", "after").code == 0
