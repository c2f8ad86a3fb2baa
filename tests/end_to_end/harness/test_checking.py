from itertools import groupby

import pytest
from support.scripts import RIGHT, one_variant, write_workload

from gapline import GaplineError, Workload
from gapline.base.errors import WorkloadFailed, WorkloadSkipped
from gapline.harness.measure import Measurement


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
    with pytest.raises(WorkloadFailed, match="time limit of 2 s"):
        measure(one_variant("time.sleep(600)"), time_limit_s=2).check()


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
time.sleep(0.3)
log("loaded")
""" + one_variant("log('called')\ntime.sleep(0.06)\nreturn a + a")


def test_processes_load_ahead_but_never_while_one_is_timed(measure):
    measurement = measure(LOGGED)
    assert len(measurement.time(6)["cases"][0]["samples_ns"]) == 6
    events = [line.split() for line in measurement.script.with_suffix(".py.log").read_text().splitlines()]
    untimed, later = events[:8], events[8:]
    assert sorted(event for _, event in untimed) == ["called"] * 4 + ["loaded"] * 4
    assert [event for (_, event), _ in groupby(later)] == ["called"] * 4 + ["loaded"] * 2 + ["called"] * 2


def test_a_workload_cannot_read_the_requests(measure):
    assert measure(one_variant("assert os.read(0, 1) == b''\nreturn a + a"), time_limit_s=20).time(2)["cases"]
