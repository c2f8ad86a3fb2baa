"""gapline run --counters with the real ncu. With no GPU it can only be seen to fail, and to keep the report."""

import json
import lzma
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support.command import run_gapline
from support.exports import TRACES, recorded
from support.machine import Machine

import gapline
from gapline import GaplineError, diagnose
from gapline.analysis.counters import wanted
from gapline.app.counters import count
from gapline.app.report import write_report
from gapline.capture import jobs, ncu, probe
from gapline.capture.probe.steps import gpu
from gapline.capture.probing import probing
from gapline.capture.turns import Version
from gapline.capture.window import Window


@pytest.fixture
def program():
    try:
        return ncu.program()
    except GaplineError:
        pytest.skip("ncu is not installed")


def counted(trace, window, folder, had_probe=True):
    again = Version([sys.executable, "-c", "pass"], folder)
    with probing(again.command, window, folder, print) as probed:
        if had_probe:
            probe.channel.note(probed.orders.address, "started")
        return count(again, probed, time.monotonic(), print, trace, folder)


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
    with pytest.raises(GaplineError, match=r"^ncu"):
        counted(recorded("field/pricing_unfused"), Window(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_ranges_name_is_escaped_as_ncu_documents():
    filters = ncu.within("a/b [1, 2]+*@", ["", "my domain"], any_thread=True)
    assert "--nvtx-include=my domain@a\\/b \\[1\\, 2\\]\\+\\*\\@/" in filters
    assert "--nvtx-push-pop-scope=process" in filters


@pytest.fixture
def second_run(monkeypatch):
    """Stands for the run under ncu, which gives what a real one gave on heat.py. It keeps the words and the orders."""
    printed = lzma.decompress((TRACES / "kernels/heat/ncu-raw.csv.xz").read_bytes()).decode()
    run = SimpleNamespace(launches=ncu.read(printed))

    def timed(command, variables, *_):
        run.words, run.orders = command, json.loads(variables[probe.ORDERS_VARIABLE])

    monkeypatch.setattr(jobs, "timed", timed)
    monkeypatch.setattr(ncu, "program", lambda: Path("ncu"))
    monkeypatch.setattr(ncu, "launches_in", lambda *_: run.launches)
    return run


def test_kernels_that_take_turns_from_step_to_step_are_all_counted(tmp_path):
    machine = Machine()
    for step in range(12):
        machine.note("traced step")
        machine.launch(50, name=("red", "green", "blue")[step % 3])
        machine.sync()
    machine.note("end of steps")
    assert wanted(gapline.read(machine.export.write(tmp_path / "trace.sqlite"))).counted == 3


def test_launches_are_skipped_from_where_the_range_opens(second_run, tmp_path):
    assert counted(recorded("kernels/heat/trace"), Window(nvtx_range="solve"), tmp_path) == second_run.launches
    assert {"--nvtx", "--nvtx-include=solve/", "--nvtx-include=solve"} < set(second_run.words)


def test_after_a_delay_only_the_same_work_is_counted(second_run, tmp_path):
    trace, window = recorded("kernels/heat/trace"), Window(delay_s=7)
    assert counted(trace, window, tmp_path) == second_run.launches
    assert "--profile-from-start=off" in second_run.words and second_run.orders["counting_after_s"] == 7
    second_run.launches = [replace(each, duration_ns=each.duration_ns / 3) for each in second_run.launches]
    with pytest.raises(GaplineError, match="at other work"):
        counted(trace, window, tmp_path)
    with pytest.raises(GaplineError, match="the program had none"):
        counted(trace, window, tmp_path, had_probe=False)


def test_the_probe_starts_counting_once_the_delay_is_over_and_there_is_a_context(monkeypatch):
    events, started = [], threading.Event()

    def start_profiler():
        events.append("tried")
        if has_context := events.count("tried") == 2:
            started.set()
        return has_context

    monkeypatch.setattr(gpu, "sleep", events.append)
    monkeypatch.setattr(gpu, "start_profiler", start_profiler)
    gpu.start_profiler_after(7)
    assert started.wait(60) and events[:2] == [7, "tried"]


def test_a_report_asks_for_counters_only_if_they_were_not_tried(tmp_path):
    def page(counted):
        write_report(diagnose(recorded("kernels/heat/trace"), counted=counted), tmp_path)
        return (tmp_path / "report.md").read_text()

    printed = lzma.decompress((TRACES / "kernels/heat/ncu-raw.csv.xz").read_bytes()).decode()
    unasked, failed, given = page(None), page([]), page(ncu.read(printed))
    assert "--counters` can tell" in unasked
    assert "--counters" not in failed and "Nsight Compute gave no counters for it" in failed
    assert "--counters" not in given and "is bound by the caches" in given.split("\n")[2]


@pytest.mark.nsys
def test_a_run_that_gets_no_counters_fails_and_still_gets_its_report(capsys, tmp_path):
    done = run_gapline(
        capsys, "run", "--counters", "--out", tmp_path, "--", sys.executable, "-c", "import nvtx; nvtx.mark()"
    )
    assert (
        done.code == 2 and "has no counters: the trace has no kernels" in done.err and (tmp_path / "report.md").exists()
    )


def test_a_program_that_runs_on_is_not_run_a_second_time(capsys, tmp_path):
    done = run_gapline(capsys, "run", "--counters", "--steps=3", "--no-stop", "--out", tmp_path, "--", sys.executable)
    assert done.code == 2 and "--no-stop" in done.err
