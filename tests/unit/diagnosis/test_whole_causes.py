"""Steps as `gapline run` marks and times them: one finding for each cause, with advice that fits it."""

import json
from dataclasses import replace

import pytest
from support.exports import RUNTIME
from support.machine import US, run
from support.marked_steps import NUMBA, diagnosed, launches

import gapline
from gapline.report.trace_report import trace_report
from gapline.trace import notes

INDEX = "void at::native::index_elementwise_kernel<128>()"


def upload_an_index(machine, late_us=0):
    machine.free[7] = max(machine.free[7], machine.now) + late_us * US
    machine.copy(8, True, pinned=False, at_once=True)
    machine.sync(7)
    machine.launch(2, name=INDEX)


def indexing(machine, number, late_us=0, launched=0):
    for line in range(2, 10):
        machine.line(f"a.py:{line}")
        launches(machine, launched)
        machine.host(20)
        upload_an_index(machine, late_us)


def loop_of(line):
    return "for _ in steps:\n" + f"    {line}\n" * 8


def test_lists_as_indices_are_one_finding_with_all_their_lines(tmp_path):
    finding = diagnosed(tmp_path, indexing, source=loop_of("u = x[:, [0]]")).found[0]
    assert (finding.pattern, finding.form) == ("pageable_copy", "index")
    assert {finding.location, *finding.other_locations} == {f"a.py:{line}" for line in range(2, 10)}
    assert "x[:, 0:1]" in str(finding.advice) and "non_blocking" not in str(finding.advice)


def test_a_tensor_that_is_uploaded_to_index_with_is_no_list(tmp_path):
    found = diagnosed(tmp_path, indexing, source=loop_of("u = x[rows.to(device)]")).found
    assert {finding.form for finding in found if finding.pattern == "pageable_copy"} == {"small"}


@pytest.mark.parametrize("late_us", [0, 2300])
def test_waiting_for_another_process_does_not_change_the_first_finding(tmp_path, late_us):
    first = diagnosed(
        tmp_path, lambda *step: indexing(*step, late_us, 80), [14_000], source=loop_of("u = f(x)[:, [0]]")
    ).found[0]
    assert (first.pattern, first.trusted) == ("launch_bound", not late_us)
    assert "x[:, 0:1]" in str(first.advice)


def test_a_graph_also_saves_the_moments_in_which_the_host_had_no_core(tmp_path):
    def step(machine, number):
        machine.frames("a.py:2:<module>", "@torch/nn/modules/rnn.py:1:forward")
        launches(machine, 10 + 17 * number)
        machine.host(3000)
        launches(machine, 190 - 17 * number)

    finding = diagnosed(tmp_path, step).found[0]
    assert finding.pattern == "launch_bound" and finding.step.step_ns - finding.step_saving_ns < 1000 * US


@pytest.mark.parametrize(("host_us", "waits"), [(0, False), (1000, True)])
def test_a_download_that_the_host_reads_at_once_keeps_its_wait_when_it_is_pinned(tmp_path, host_us, waits):
    def step(machine, number):
        launches(machine, 1, us=1000)
        machine.copy(8_000_000, False, pinned=False)
        machine.host(host_us)

    (finding,) = (each for each in diagnosed(tmp_path, step).found if each.form == "download")
    assert finding.pricing.prices.fixed([finding.fix]).blocks[finding.match.calls].any() == waits


def test_a_readback_that_returns_a_time_slice_late_gets_no_figure(tmp_path):
    def step(machine, number):
        launches(machine, 4, us=100)
        machine.copy(8, False, pinned=False)
        machine.host(2300)
        machine.export.rows[RUNTIME][-1]["end"] += 2300 * US

    diagnosis = diagnosed(tmp_path, step, [2700])
    assert diagnosis.kinds[0].time.distrust == "short"


def two_launches(machine, number, stall_us=0):
    machine.line("a.py:2")
    machine.free[7] += stall_us * US * (number == 0)
    launches(machine, 2, NUMBA, us=8, host_us=80)


@pytest.mark.parametrize("stall_us", [0, 900, 2300])
def test_steps_that_catch_up_after_a_stall_do_not_set_the_pace(tmp_path, stall_us):
    diagnosis = diagnosed(tmp_path, lambda *step: two_launches(*step, stall_us), [150])
    (finding,) = diagnosis.found
    assert diagnosis.kinds[0].recorded_ns == pytest.approx(172 * US, rel=0.05)
    assert finding.trusted and 120 * US < finding.step_saving_ns < 135 * US
    assert "cuGraphLaunch" in str(finding.advice) and finding.step_high_ns < 145 * US


def test_timed_steps_with_work_that_was_not_traced_are_a_finding_of_their_own(tmp_path):
    diagnosis = diagnosed(tmp_path, two_launches, [350, 150, 300, 280])
    (finding,), (seen,) = diagnosis.found, diagnosis.observed
    assert finding.trusted and finding.step_saving_ns < finding.step.step_ns == 150 * US
    assert (seen.step_ns, seen.step_cost_ns) == (270 * US, 120 * US)


def test_brief_work_that_every_timed_block_has_is_told_apart_and_placed(tmp_path):
    def step(machine, number):
        two_launches(machine, number)
        machine.note(f"rare work {json.dumps({'beat': {'every': 100, 'line': 'a.py:5', 'frames': []}})}")

    diagnosis = diagnosed(tmp_path, step, [280, 280], median_us=150)
    (finding,), (seen,) = diagnosis.found, diagnosis.observed
    assert finding.trusted and finding.step.step_ns == 150 * US
    assert seen.lines == ("a.py:5",) and "Every 100 steps, this adds 13.0 ms" in str(seen.what)


@pytest.mark.parametrize(("nodes", "more_in_later_steps"), [(1, 0), (24, 0), (24, 1)])
def test_only_the_call_between_two_readbacks_is_captured(tmp_path, nodes, more_in_later_steps):
    def search(machine, number):
        for node in range(nodes + more_in_later_steps * number):
            launches(machine, number * (node == 1))
            for line in (20, 21):
                machine.line(f"a.py:{line}")
                machine.frames("a.py:2:<module>", "a.py:7:evaluate", f"a.py:{line}:forward")
                launches(machine, 12)
            machine.line("a.py:8")
            machine.frames("a.py:2:<module>", "a.py:8:evaluate")
            machine.copy(4, False, pinned=False)

    finding = diagnosed(tmp_path, search).found[0]
    assert (finding.pattern, finding.form, finding.is_promised) == ("launch_bound", "piece", True)
    assert "a.py:7" in str(finding.advice) and "Capture the step" not in str(finding.advice)


def test_the_inner_loop_that_makes_the_launches_is_named(tmp_path):
    def sequence(machine, number):
        machine.line("a.py:3")
        launches(machine, 50)

    source = "for batch in data:\n    for item in batch:\n        state = cell(item, state)\n"
    (finding,) = diagnosed(tmp_path, sequence, [1100], source).found
    assert "the loop at a.py:2" in str(finding.what)


def test_a_short_step_of_one_compiled_call_has_a_finding(tmp_path):
    def step(machine, number):
        machine.line("a.py:2")
        launches(machine, 1, "loop_add_fusion", us=40, host_us=140)

    (finding,) = diagnosed(tmp_path, step, [120]).found
    assert finding.location == "a.py:2" and "fori_loop" in str(finding.advice)
    assert finding.is_promised and finding.step_saving_ns == pytest.approx(80 * US, rel=0.05)


@pytest.mark.parametrize(
    ("line", "forms"), [("frames[i] = v.get()", {"stored"}), ("frames[i] = np.exp(v.get())", {"results", "download"})]
)
def test_a_download_and_its_copy_on_the_host_are_one_finding_at_one_line(tmp_path, line, forms):
    def step(machine, number):
        machine.line("a.py:2")
        launches(machine, 1, "cupy_add__float32", us=1000, host_us=400)
        machine.line("a.py:3")
        machine.copy(8_000_000, False, pinned=False)
        machine.host(2500)

    found = diagnosed(tmp_path, step, source=f"for i in frames:\n    v += 1\n    {line}\n").found
    at_the_line = [each for each in found if each.location == "a.py:3" and not each.other_locations]
    assert {each.form for each in at_the_line} == forms
    assert ("out=frames[i]" in str(at_the_line[0].advice)) == ("stored" in forms)


def test_all_periodic_work_is_held_against_one_mean_step(tmp_path):
    def step(machine, number):
        two_launches(machine, number)
        work = [{"line": f"a.py:{n}", "frames": [], "count": 5, "every": 100 * n, "ns": 3e8} for n in (1, 3)]
        machine.note(f"rare work {json.dumps({'steps': 1500, 'step_ns': 150 * US, 'work': work})}")

    diagnosis = diagnosed(tmp_path, step, [150])
    assert diagnosis.found[0].trusted
    assert [(seen.step_cost_ns / US, seen.step_ns / US) for seen in diagnosis.observed] == [(3000, 4150), (1000, 4150)]
    headline = str(trace_report(diagnosis, "a", lambda _: "").headline)
    assert headline.index("Every 100 steps") < headline.index("Fix 1")


def test_a_loop_that_gives_the_gpu_no_work_is_named(tmp_path):
    def step(machine, number):
        if number == 9:
            machine.note(notes.ATTRIBUTED_STEP)
        launches(machine, 10 * (number == 0))
        machine.host(5)

    diagnosis = diagnosed(tmp_path, step, [5])
    said = str(trace_report(diagnosis, "a", lambda _: "").headline)
    assert "a.py:1" in said and "--step-line" in said


@pytest.mark.parametrize(("threads", "advice"), [(32, "smaller blocks would not help"), (1024, "enough blocks")])
def test_a_small_grid_is_told_whether_it_lacks_threads(tmp_path, threads, advice):
    trace = run(lambda machine: [machine.launch(300, name=NUMBA, blocks=32) for _ in range(9)]).export.read(tmp_path)
    trace = replace(trace, devices=trace.devices.assign(sm_count=132), kernels=trace.kernels.assign(block_x=threads))
    (finding,) = gapline.diagnose(trace).found
    assert advice in str(finding.advice) and finding.step_high_ns < finding.step.step_ns


def test_a_wait_for_a_batch_is_found_though_the_first_attributed_step_lacks_it_and_stalls(tmp_path):
    def step(machine, stall_us=0):
        machine.host(20 + stall_us)
        launches(machine, 3)

    def program(machine):
        machine.launch(1)
        for _ in range(10):
            machine.note(notes.TRACED_STEP)
            step(machine)
            machine.host(5000)
        machine.note(notes.END_OF_STEPS)
        step(machine)
        for stall_us in (6000, 0):
            machine.note(notes.ATTRIBUTED_STEP)
            machine.frames("a.py:2:<module>")
            step(machine, stall_us)
            machine.frames("a.py:1:<module>", "@torch/utils/data/dataloader.py:9:_get_data", "@queue.py:1:Queue.get")
            machine.host(100)
        machine.note(notes.END_OF_STEPS)

    (tmp_path / "a.py").write_text("for batch in loader:\n    train(batch.cuda())\n")
    first = gapline.diagnose(run(program).export.read(tmp_path), source=tmp_path).found[0]
    assert (first.form, first.location) == ("unknown_workers", "a.py:1")
