"""gapline try on real processes. With no GPU, sleeps stand for the work, and the diagnosis is of a real recording."""

import json
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support.command import run_gapline

from gapline.capture import interleaving
from gapline.capture.interleaving import time_programs
from gapline.capture.sandbox import Isolation
from gapline.capture.turns import Version
from gapline.report.trial import Saving

PYTHON = sys.executable
LINE = "main.py:3"
LOOP = """\
import sys, time, library
while True:
    time.sleep(float(sys.argv[-1]) + sum(library.delays.values()))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(interleaving, "TURNS", 2)
    Path("main.py").write_text(LOOP)
    Path("library.py").write_text("delays = {}")
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def program(script="main.py", line=LINE):
    return Version([PYTHON, script, "0.001"], Path(), line)


def test_a_users_own_fix_is_timed_against_the_old_command(capsys):
    commands = ["--against", f"cd . && {PYTHON} main.py 0.02", "--", PYTHON, "main.py", "0.004"]
    assert run_gapline(capsys, "try", "--runs", 3, *commands).code == 0
    result = json.loads(Path("gapline-report/try.json").read_text())
    (attempt,) = result["attempts"]
    assert (result["format"], result["loops"], len(attempt["step_ns"])) == (1, ["main.py:2"] * 2, 3)
    assert min(attempt["base_step_ns"]) > 20e6 > max(attempt["step_ns"]) > 4e6


def test_workers_stand_still_between_turns():
    """Or they would fill their queue, and the steps would seem to cost nothing."""
    source = """\
    import multiprocessing, time
    def work(queue):
        while True:
            for _ in range(10):
                time.sleep(0.001)
            queue.put(0)
    queue = multiprocessing.get_context("fork").Queue()
    multiprocessing.get_context("fork").Process(target=work, args=[queue]).start()
    while True:
        queue.get()
    """
    Path("loader.py").write_text(textwrap.dedent(source))
    timings = time_programs([program(script="loader.py", line="loader.py:10")] * 2, 1, print)
    assert min(ns for each in timings for ns in each.step_ns) > 7e6


def test_a_program_that_cannot_run_twice_at_once_runs_alone():
    Path("library.py").write_text(
        "import socket\ndelays = {}\n(s := socket.socket(socket.AF_UNIX)).bind(f'\\0{__file__}')"
    )
    sharing = replace(program(), isolation=Isolation(network=True))
    assert [(each.failure, len(each.step_ns)) for each in time_programs([sharing] * 2, 2, print)] == [("", 2)] * 2


@pytest.mark.parametrize(
    ("source", "said"),
    [("raise KeyError('gone')", "exited with status 1 (KeyError: 'gone')"), ("pass", "ended before it could be timed")],
)
def test_a_command_that_cannot_be_timed_is_named(capsys, source, said):
    Path("bad.py").write_text(source)
    done = run_gapline(capsys, "try", "--against", f"{PYTHON} bad.py", "--", PYTHON, "main.py", "0.01")
    assert (done.code, done.out) == (1, "")
    assert f"bad.py {said}" in done.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--against", "python 'a"], "cannot be split"),
        (["--against", " "], "needs a command"),
        (["--against", "nowhere.py"], "There is no program"),
        (["--runs", 1], "2 or more"),
        (["--out", "main.py/report"], "main.py"),
    ],
)
def test_bad_options_name_the_cause(capsys, options, said):
    done = run_gapline(capsys, "try", *options, "--", PYTHON, "main.py", "0.01")
    assert (done.code, done.out) == (2, "")
    assert said in done.err


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ([9, 18.2, 27], "faster"),  # on a host that drifts far more than that
        ([11, 22, 33.3], "slower"),
        ([10, 20.1, 29.9], "same"),
        ([8, 21, 27], "inconclusive"),
    ],
)
def test_each_run_is_held_against_its_neighbour(changed, verdict):
    assert Saving.between([10, 20, 30], changed).verdict == verdict
