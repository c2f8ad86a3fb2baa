"""gapline run --counters with the real ncu. With no GPU it can only be seen to fail, and to keep the report."""

import sys
import time

import pytest
from support.command import run_gapline
from support.exports import recorded

from gapline import GaplineError
from gapline.app.counters import count
from gapline.capture import ncu
from gapline.capture.probing import probing
from gapline.capture.turns import Version
from gapline.capture.window import Window


@pytest.fixture
def program():
    try:
        return ncu.program()
    except GaplineError:
        pytest.skip("ncu is not installed")


def test_the_counters_of_a_report_from_another_card_are_read_in_any_locale(program, tmp_path, monkeypatch):
    """Nsight Compute ships these, from a card of compute capability 8.6."""
    if not (sample := program.resolve().parent / "extras/samples/instructionMix/sobelDouble.ncu-rep").exists():
        pytest.skip("this ncu has no samples")
    (tmp_path / "counters.ncu-rep").symlink_to(sample)
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    (launch,) = ncu.launches_in(tmp_path)
    assert (launch.block, launch.unit, launch.arithmetic > 0.8, launch.dram < 0.1) == (
        (16, 16, 1),
        "float64",
        True,
        True,
    )


def test_a_second_run_that_gives_nothing_says_so_and_stores_nothing(program, tmp_path):
    said = []
    again = Version([sys.executable, "-c", "pass"], tmp_path)
    with probing(again.command, Window(), tmp_path, said.append) as probed:
        assert count(again, probed, time.monotonic(), said.append, recorded("field/pricing_unfused"), tmp_path) == []
    assert said[-1].startswith("there are no counters: ncu") and not list(tmp_path.iterdir())


@pytest.mark.nsys
def test_a_run_with_no_kernels_still_gets_its_report(capsys, tmp_path):
    done = run_gapline(
        capsys, "run", "--counters", "--out", tmp_path, "--", sys.executable, "-c", "import nvtx; nvtx.mark()"
    )
    assert done.code == 0 and "there are no counters" in done.err and (tmp_path / "report.md").exists()


def test_a_program_that_runs_on_is_not_run_a_second_time(capsys, tmp_path):
    done = run_gapline(capsys, "run", "--counters", "--steps=3", "--no-stop", "--out", tmp_path, "--", sys.executable)
    assert done.code == 2 and "--no-stop" in done.err
