"""What is a step and what is not, its kinds, and the time outside them, in made-up programs."""

import json
import re

import pytest
from support.kineto import Kineto
from support.machine import run
from support.reports import cells, report_on

import gapline
from gapline.app.trial import _untried
from gapline.render.terminal import summary
from gapline.trace import notes

MS = 1_000_000
LAYER = ("rms_norm_kernel", "sgemm_128x64", "flash_fwd_kernel", "sgemm_64x64")


def forward(machine, us, layers=12, blocks=1):
    machine.launch(5, name="embed")
    for _ in range(layers):
        for name in LAYER:
            machine.launch(us, name=name, blocks=blocks)
    machine.launch(5, name="argmax_kernel")


def serve(machine, us, layers=12):
    machine.host(500)
    machine.copy(256, True)
    forward(machine, us, layers)
    machine.copy(32, False, pinned=False)


def train(machine, micro_batches=1):
    for _ in range(micro_batches):
        machine.copy(4096, True)
        forward(machine, 500)
        for name in LAYER[::-1] * 12:
            machine.launch(1000, name=f"{name}_backward")
    machine.launch(100, name="multi_tensor_apply_kernel")


def kinds(program, folder, **settings):
    diagnosis = gapline.diagnose(run(program).export.read(folder), **settings)
    return [(step.name, step.count, round(step.recorded_ns / MS)) for step in diagnosis.kinds]


def test_one_pass_is_one_step(tmp_path):
    assert kinds(lambda machine: serve(machine, 1000), tmp_path) == [("", 1, 48)]


def test_passes_of_any_depth_are_steps(tmp_path):
    assert kinds(lambda machine: [serve(machine, 100, layers) for layers in (30, 8, 19, 12)], tmp_path)[0][1] >= 3


def test_a_block_that_is_run_again_and_again_is_a_step(tmp_path):
    assert kinds(lambda machine: [machine.launch(250, name=name) for name in LAYER * 50], tmp_path) == [("", 50, 1)]


def test_micro_batches_are_one_step(tmp_path):
    assert kinds(lambda machine: [train(machine, 8) for _ in range(4)], tmp_path) == [("", 4, 577)]


def test_training_and_evaluation_are_named(tmp_path):
    def program(machine):
        [train(machine) for _ in range(6)]
        [serve(machine, 500) for _ in range(5)]

    assert [kind[:2] for kind in kinds(program, tmp_path)] == [("training", 6), ("evaluation", 5)]


@pytest.mark.parametrize(("every", "step"), [("inner", (12, 2)), ("logged", (240, 0))])
def test_the_users_lines_tell_an_inner_loop_from_logging(tmp_path, every, step):
    def program(machine):
        for number in range(240):
            if every == "inner" and number % 20 == 0:
                machine.line("a.py:2")
            for line in (3, 4):
                machine.line(f"a.py:{line}")
                machine.launch(45, name=f"k{line}")
            machine.sync()
            if every == "logged" and number % 20 == 19:
                machine.line("a.py:6")

    assert kinds(program, tmp_path)[0][1:] == step


@pytest.mark.parametrize(
    "name",
    [
        lambda big, n: f"execute_context_{big}({900 * big})_generation_{n * (1 - big)}({n})",
        lambda big, n: f"step[EXTEND bs={n} toks=4096]" if big else f"step[DECODE bs={n}]",
        None,
    ],
    ids=["vLLM", "SGLang", "no ranges"],
)
def test_prefill_and_decode_have_their_own_figures(tmp_path, name):
    def program(machine):
        for number in range(1, 41):
            big = int(number in (5, 6, 23))
            with machine.range(name(big, number) if name else "pass"):
                serve(machine, 2000 if big else 50)

    report = report_on(run(program).export.read(tmp_path))
    assert [(each.name, each.count) for each in report.kinds] == [("prefill", 3), ("decode", 37)]
    assert [each.busy_ns for each in report.kinds] == pytest.approx([96 * MS, 2.4 * MS], rel=0.02)
    assert "prefill has 7" in str(report.headline) and report.step == report.kinds[0]
    assert {each.kind for each in report.findings} == {"decode"}
    assert "schedule a step ahead" in str(report.findings[0].fix)


def test_a_server_that_waits_for_requests_has_no_slow_steps(tmp_path):
    def program(machine):
        for number in range(40):
            machine.host(400_000 * (number % 8 == 7))
            with machine.range("step[DECODE bs=1]"):
                serve(machine, 50)

    assert kinds(program, tmp_path) == [("decode", 40, 3)]


@pytest.mark.parametrize(("loop", "named"), [("event_loop_normal", True), ("event_loop_overlap", False)])
def test_a_servers_option_is_named_only_where_it_is_off(tmp_path, loop, named):
    def program(machine):
        machine.frames(f"@sglang/srt/managers/scheduler.py:9:{loop}")
        [serve(machine, 50) for _ in range(10)]

    advice = " ".join(gapline.diagnose(run(program).export.read(tmp_path)).findings["fix"])
    assert advice and ("--disable-overlap-schedule" in advice) == named and "after the loop" not in advice


@pytest.mark.parametrize("pause_ms", [0, 30, 5000])
def test_a_pause_changes_neither_the_step_nor_the_findings(tmp_path, pause_ms):
    def program(machine):
        for number in range(20):
            machine.line("a.py:8")
            machine.host(1000 * pause_ms * (number == 11))
            machine.line("a.py:9")
            serve(machine, 50)

    report = report_on(run(program).export.read(tmp_path))
    assert report.step.traced_ns == pytest.approx(2.98 * MS, rel=0.01)
    assert [each.pattern for each in report.findings] == ["readback_in_loop"]
    assert ("stalled for" in str(report.headline) and "at a.py:8" in str(report.headline)) == bool(pause_ms)


@pytest.mark.parametrize("steps", [25, 5000])
def test_periodic_work_is_counted_at_its_share(tmp_path, steps):
    every = steps * 2 // 5

    def program(machine):
        for number in range(1, steps + 1):
            machine.note(notes.TRACED_STEP)
            machine.launch(1000)
            if number % every == 0:
                with machine.range("validate"):
                    machine.launch(1000 * every, name="score")
        machine.note(notes.END_OF_STEPS)

    report = report_on(run(program).export.read(tmp_path))
    (finding,) = report.findings
    assert report.step.step_ns == pytest.approx(1.8 * MS, rel=0.02)
    assert (finding.pattern, finding.range, finding.step_saving_ns) == ("periodic_work", "validate", None)
    assert finding.step_cost_ns == pytest.approx(0.8 * MS, rel=0.06)


@pytest.mark.parametrize("every", [50, None, "x"])
def test_work_that_was_seen_after_the_capture(tmp_path, every):
    machine = run(lambda machine: [serve(machine, 200) for _ in range(5)])
    work = {"line": "a.py:5", "frames": ["a.py:9:<module>", "a.py:5:save"], "count": 1, "every": every, "ns": 5e8}
    machine.note(f"rare work {json.dumps({'steps': 60, 'step_ns': 1e7, 'work': [work]})}")
    report = report_on(machine.export.read(tmp_path))
    costs = [(each.location, each.step_cost_ns) for each in report.findings if each.pattern == "periodic_work"]
    assert costs == [("a.py:5", 10 * MS)] * (every == 50)
    assert ("a.py:5" in str(report.headline)) == (every != "x")


def launching(machine, varies):
    for number in range(10):
        machine.note(notes.TRACED_STEP)
        for _ in range(30):
            machine.host(15)
            machine.launch(2, name="at::native::add", blocks=1 + number * varies)
    machine.note(notes.END_OF_STEPS)


@pytest.mark.parametrize("varies", [False, True])
def test_a_graph_is_advised_only_for_steps_that_are_the_same(tmp_path, varies):
    trace = run(launching, varies).export.read(tmp_path)
    report = report_on(trace)
    (finding,) = report.findings
    assert (finding.step_saving_ns is None, "torch.cuda.graph" not in str(finding.fix)) == (varies, varies)
    assert (finding.step_saving_ns or finding.step_cost_ns) > finding.step_ns / 2
    assert ("Fix:" not in summary(report)) == varies
    (listed_by_try,) = map(_untried, gapline.diagnose(trace).found)
    assert listed_by_try.predicted_ns == pytest.approx(finding.step_saving_ns, abs=1)


def test_time_that_no_pattern_knows_has_an_owner(tmp_path):
    def program(machine):
        for _ in range(10):
            machine.line("a.py:3")
            machine.malloc(3000, "cudaPointerGetAttributes")
            machine.line("a.py:4")
            machine.launch(1000)

    report = report_on(run(program).export.read(tmp_path))
    (finding,) = report.findings
    assert (finding.pattern, finding.location, finding.step_saving_ns) == ("unexplained_time", "a.py:3", None)
    assert "cudaPointerGetAttributes" in str(finding.what)
    assert sum(cells(report.sections, "Host")) == pytest.approx(report.step.step_ns, rel=0.01)


def test_with_no_loop_the_largest_cost_is_that_of_no_step(tmp_path):
    def program(machine):
        machine.line("a.py:3")
        for number in range(12):
            machine.launch(10, name=f"kernel_{number}")
            machine.host(300)

    headline = str(report_on(run(program).export.read(tmp_path)).headline)
    assert "There is no loop" in headline and re.search(r"The largest cost is [\d.]+ ms:", headline)


def profiled(folder, each_step, steps=8):
    trace = Kineto()
    for number in range(steps):
        trace.add("user_annotation", f"ProfilerStep#{number}", 1000 * number, 1000 * number + 1000)
        each_step(trace, 1000 * number)
    return report_on(trace.read(folder))


def test_launches_that_go_into_a_graph_are_no_step(tmp_path):
    def capture(trace, at):
        trace.launch(at + 1, at + 5, at + 8)
        trace.call("cudaStreamBeginCapture", at + 10, at + 12)
        [trace.call("cudaLaunchKernel", at + 20 * n, at + 20 * n + 4) for n in range(1, 40)]
        trace.call("cudaStreamEndCapture", at + 900, at + 902)

    report = profiled(tmp_path, capture, steps=1)
    assert (report.step, report.findings) == (None, ()) and "capture of a CUDA graph" in str(report.headline)


def test_kernels_that_overlap_in_one_stream_keep_the_saving_and_add_up(tmp_path):
    def step(trace, at):
        for n in range(10):
            trace.launch(at + 480 + 2 * n, at + 485 + 50 * n - 30 * (n % 2), at + 535 + 50 * n, f"k{n % 2}")
        trace.call("cudaDeviceSynchronize", at + 510, at + 990)

    report = profiled(tmp_path, step)
    assert report.findings[0].step_saving_ns == pytest.approx(450_000, rel=0.1)
    assert sum(cells(report.sections, "Mean")) == pytest.approx(100_000)


def test_the_wait_for_work_from_before_the_recording_is_not_the_steps(tmp_path):
    trace = Kineto()
    trace.add("user_annotation", "step[DECODE bs=8]", 0, 90_100)
    trace.call("cudaDeviceSynchronize", 10, 90_000)
    [trace.launch(90_010 + 2 * n, 90_015 + 100 * n, 90_115 + 100 * n) for n in range(20)]
    report = report_on(trace.read(tmp_path))
    assert (report.step.traced_ns, report.findings) == (pytest.approx(2 * MS, rel=0.02), ())
