import subprocess
import sys

import pytest
from support.scripts import RIGHT, one_variant, write_workload

from gapline import GaplineError, Workload
from gapline.base.errors import WorkloadFailed, WorkloadSkipped
from gapline.harness import memory
from gapline.harness.measure import Measurement
from gapline.harness.memory import MemoryUse


@pytest.fixture
def measure(tmp_path):
    return lambda variants, **options: Measurement(write_workload(tmp_path / "double.py", variants), **options)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("out[:] = 2 * a; out[17] *= 1.001", "trial gave a wrong result: its error is"),
        ("out[:-1] = 2 * a[:-1]", "elements that were not written"),
        ("return (2 * a)[:-1]", r"its shape is \(19999,\), not \(20000,\)"),
        ("out[:] = 2 * a\nreturn lambda: None", "elements that were not written"),
        ("return 2 * a, a", "gave 2 results, and the reference 1"),
        ("raise ValueError('no luck')", r"trial crashed with ValueError at double.py:\d+: no luck"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was killed by SIGSEGV"),
        ("raise SystemExit(0)", "exited with status 0 before it had finished"),
    ],
)
def test_a_bad_variant_fails_with_its_reason(measure, body, reason):
    with pytest.raises(WorkloadFailed, match=reason):
        measure(RIGHT + one_variant(body)).check()


def test_a_hang_ends_at_the_time_limit(measure):
    with pytest.raises(WorkloadFailed, match="time limit of 1 s"):
        measure(one_variant("time.sleep(600)"), time_limit_s=1).check()


def test_a_misspelt_argument_lists_the_names(measure):
    with pytest.raises(WorkloadFailed, match="asks for 'b', but there is only: n, a, out"):
        measure('\n@workload.variant("cpu")\ndef trial(b): pass\n').check()


ABSENT = "raise ModuleNotFoundError('no torch', name='torch')"


def test_an_absent_optional_package_skips_its_variant(measure):
    cases = measure(RIGHT + one_variant(ABSENT)).check()["cases"]
    assert [case["status"] for case in cases] == ["ok", "ok", "ok", "skipped"]
    assert "pip install torch" in cases[-1]["reason"]


def test_an_absent_optional_package_at_the_top_skips_the_workload(measure):
    with pytest.raises(WorkloadSkipped, match="pip install torch"):
        measure(ABSENT).check()


def test_each_process_gives_its_own_samples_and_the_winner_is_measured_again(measure):
    multiply, narrow, whole = measure(RIGHT).time(processes=2)["cases"]
    assert [len(case["samples_ns"]) for case in (multiply, narrow, whole)] == [2, 2, 2]
    assert (multiply["bytes"], multiply["flops"]) == (160_000, 20_000)
    assert multiply["again_ns"] == []
    assert len(narrow["again_ns"]) + len(whole["again_ns"]) >= 2


def test_an_axis_that_is_a_parameter_changes_the_problem(measure):
    sized = '\n@workload.variant("cpu", sweep={"n": [10, 30]})\ndef trial(a): return a + a\n'
    assert [case["bytes"] for case in measure(sized).check()["cases"]] == [80, 240]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"role": "fast"}, "Use one of: cpu, library"),
        ({"role": "plain", "sweep": {"block": []}}, "'block' has no values"),
        ({"role": "fixed", "fixes": print}, "declared before it"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises(GaplineError, match=message):
        Workload(lambda rng: {}, lambda: 0).variant(**options)


def test_a_variant_that_cannot_run_here_is_skipped_with_its_reason(measure):
    cases = measure(RIGHT + one_variant("import gapline\nraise gapline.Skipped('it needs luck')")).time(2)["cases"]
    assert [case["status"] for case in cases] == ["ok", "ok", "ok", "skipped"]
    assert (cases[-1]["reason"], cases[-1]["samples_ns"]) == ("it needs luck", [])


LOGGED = """
def log(event):
    with open(__file__ + ".log", "a") as file: file.write(f"{os.getpid()} {event}\\n")
log("loaded")
""" + one_variant("log('called')\ntime.sleep(0.06)\nreturn a + a")


def test_processes_get_ready_together_but_never_while_one_is_timed(measure):
    measurement = measure(LOGGED)
    assert len(measurement.time(6)["cases"][0]["samples_ns"]) == 6
    lines = measurement.script.with_suffix(".py.log").read_text().splitlines()
    pids, events = zip(*map(str.split, lines), strict=True)
    assert events == ("loaded",) * 4 + ("called",) * 8 + ("loaded",) * 2 + ("called",) * 4
    assert [len(set(pids[first:last])) for first, last in ((4, 8), (8, 12), (14, 16), (16, 18))] == [4, 4, 2, 2]


# As a script that takes most of the GPU's memory as it loads.
GREEDY = """
import fcntl
held = open(__file__)
try: fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: raise RuntimeError("CUDA out of memory")
"""


def test_processes_that_do_not_fit_together_run_one_at_a_time(measure, capsys):
    assert len(measure(GREEDY + RIGHT).time(2)["cases"][0]["samples_ns"]) == 2
    assert "one at a time" in capsys.readouterr().err


def test_a_wrong_result_gets_no_second_try(measure):
    body = "open(__file__ + '.ran', 'w')\nreturn a * (3 if first_try else 2)"
    with pytest.raises(WorkloadFailed, match="wrong result"):
        measure("first_try = not os.path.exists(__file__ + '.ran')" + one_variant(body)).time(2)


def test_the_room_on_a_card_and_the_peak_of_one_process():
    gigabyte = 1 << 30
    assert memory.room_for(gigabyte // 2, MemoryUse(free_bytes=7 * gigabyte)) <= 2
    assert memory.room_for(gigabyte, MemoryUse(free_bytes=2 * gigabyte)) == 1
    assert memory.is_crowded(MemoryUse(free_bytes=gigabyte // 4)) and not memory.is_crowded(MemoryUse())
    # Pools of 5, 2 and 2, and each process has taken 1 outside its pool.
    assert memory.peak_of_first(MemoryUse(100), MemoryUse(88, 5), MemoryUse(90, 2), MemoryUse(89, 2)) == 6


def test_bytecode_that_python_may_not_write_goes_to_gaplines_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "helper.py").touch()
    keeping = "from gapline.base.bytecode import keep_bytecode; keep_bytecode(); import helper"
    subprocess.run([sys.executable, "-c", keeping], cwd=tmp_path, check=True)
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("helper.*.pyc")] == ["cache"]


def test_a_workload_cannot_read_the_requests(measure):
    assert measure(one_variant("assert os.read(0, 1) == b''\nreturn a + a"), time_limit_s=20).time(2)["cases"]
