"""A saving is promised only where the advice can be followed, and only for what it then saves."""

import json

import pytest
from support.machine import US
from support.marked_steps import NUMBA, diagnosed, launches

from gapline.base.prose import say
from gapline.edits.model import Edit, Grade
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.offers import carried_out

FORWARD = "a.py:2:<module>", "@torch/nn/modules/linear.py:1:forward"
ADD, PRODUCT = "cupy_add__float32_float32_float32", "sm80_xmma_gemm_f32f32"


def at(machine, *frames):
    machine.line(frames[0].rpartition(":")[0])
    machine.frames(*frames)


def by_pattern(folder, step, **options):
    return {finding.pattern: finding for finding in diagnosed(folder, step, **options).found[::-1]}


@pytest.mark.parametrize(
    ("frame", "form", "graph"),
    [
        ("torch/_tensor.py:1:__format__", "", ""),
        ("solver/adaptive.py:1:advance", "library", "steered"),
        ("torch/amp/grad_scaler.py:1:_maybe_opt_step", "scaler", ""),
    ],
)
def test_a_librarys_own_readback_cannot_be_put_off_or_moved_out_of_a_graph(tmp_path, frame, form, graph):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 30)
        launches(machine, 1, us=600, name="backward")
        at(machine, "a.py:3:<module>", f"@{frame}")
        machine.copy(4, False, pinned=False)
        launches(machine, 30)

    found = by_pattern(tmp_path, step)
    assert (found["readback_in_loop"].form, found["readback_in_loop"].is_promised) == (form, form != "library")
    assert (found["launch_bound"].form, found["launch_bound"].is_promised) == (graph, not graph)
    assert round(found["launch_bound"].count / 10) == (31 if form == "scaler" else 61)
    assert ("before scaler.step()" in str(found["launch_bound"].advice)) == (form == "scaler")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("w = torch.tensor([0.5, 2.0], device=x.device)", "once, before the loop"),
        ("w = WEIGHTS.to(device)", "once, before the loop"),
        ("w = batch.to(device)", "non_blocking=True"),
        ("w = torch.randn(8).cuda()", "non_blocking=True"),
    ],
)
def test_only_a_constant_is_to_be_uploaded_once(tmp_path, line, advice):
    def step(machine, number):
        machine.line("a.py:2")
        machine.copy(32, True, pinned=False)
        machine.sync(7)
        launches(machine, 1, us=100, host_us=60)

    assert advice in str(by_pattern(tmp_path, step, source=f"for batch in data:\n    {line}\n")["pageable_copy"].advice)


@pytest.mark.parametrize(
    ("body", "said"),
    [("f[g, b](x, n)", "first value of n"), ("f[g, b](x, y); x, y = y, x", "two turns"), ("f[g, b](x)", "")],
)
def test_the_advice_for_a_graph_names_what_changes_from_turn_to_turn(tmp_path, body, said):
    def step(machine, number):
        machine.line("a.py:2")
        launches(machine, 10, NUMBA)

    source = f"for n in range(9):\n    {body}\n"
    advice = str(by_pattern(tmp_path, step, timed_us=[220], source=source)["launch_bound"].advice)
    assert [each for each in ("first value of n", "two turns") if each in advice] == [said] * bool(said)


def test_work_on_a_beat_is_seen_on_a_noisy_host_and_left_outside_the_graph(tmp_path):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 40, host_us=[20, 14, 45, 20, 20, 9, 20, 20, 40, 20][number])
        launches(machine, 40 * (number % 2), name="at::native::critic")

    finding = by_pattern(tmp_path, step)["launch_bound"]
    assert finding.count == 400 and "every 2 steps" in str(finding.advice)


def test_steps_that_are_slow_by_chance_keep_no_beat(tmp_path):
    def step(machine, number):
        launches(machine, 40, host_us=[16, 12, 40, 14, 30, 38, 20, 32, 12, 22][number])

    assert diagnosed(tmp_path, step).kinds[0].beat[0] == 0


def test_waiting_for_a_gpu_that_another_process_holds_is_no_cost_of_a_readback(tmp_path):
    def step(machine, number):
        machine.launch(2, late_us=1500)
        launches(machine, 20)
        machine.copy(4, False, pinned=False)

    found = diagnosed(tmp_path, step).found
    assert found[0].pattern == "launch_bound" and not found[0].trusted
    assert found[0].step.ns_per_step(found[0].step.cpu_ns) < 20 * 25 * US


def test_only_element_wise_operations_in_a_row_are_fused_around_cublas(tmp_path):
    def step(machine, number):
        for name, count in [(ADD, 6), ("cupy_sum", 1), (ADD, 2), (PRODUCT, 1)]:
            launches(machine, count, name)

    finding = by_pattern(tmp_path, step)["launch_bound"]
    assert (finding.form, finding.count) == ("fusable", 60) and finding.step_saving_ns < 6 * 25 * US


def test_operations_on_a_smaller_array_are_not_fused_with_those_before_them(tmp_path):
    def step(machine, number):
        for name, blocks in [*[(ADD, 9)] * 6, *[(ADD, 1)] * 2, (PRODUCT, 1)]:
            machine.host(20)
            machine.launch(2, name=name, blocks=blocks)

    assert by_pattern(tmp_path, step)["launch_bound"].count == 60


@pytest.mark.parametrize(("batches", "form"), [(900, "loader"), (9, "short_epochs"), (900, "loads_on_the_gpu")])
def test_workers_are_advised_only_where_they_run_and_pay(tmp_path, batches, form):
    def step(machine, number):
        machine.note(f"settings {json.dumps({'torch': {'data_loaders': [{'num_workers': 0, 'batches': batches}]}})}")
        at(machine, "a.py:1:<module>", "@torch/utils/data/dataloader.py:1:__next__")
        machine.host(5000)
        launches(machine, int(form == "loads_on_the_gpu"))
        at(machine, *FORWARD)
        launches(machine, 1, us=100)

    finding = by_pattern(tmp_path, step)["host_bound"]
    assert (finding.form, finding.is_promised) == (form, form == "loader")


def test_pytorchs_loader_gets_its_advice_where_it_feeds_another_library(tmp_path):
    def step(machine, number):
        at(machine, "a.py:1:<module>", "@tqdm/std.py:1:__iter__", "@torch/utils/data/dataloader.py:1:__next__")
        machine.host(5000)
        at(machine, "a.py:2:<module>")
        launches(machine, 1, ADD, us=100)

    assert "num_workers" in str(by_pattern(tmp_path, step)["host_bound"].advice)


def test_an_edit_is_held_to_the_promise_of_the_finding_that_it_carries_out(tmp_path):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 60)
        launches(machine, 1, us=600, name="backward")
        at(machine, "a.py:3:<module>")
        machine.copy(4, False, pinned=False)

    diagnosis = diagnosed(tmp_path, step, source="for x in data:\n    y = f(x)\n    print(y)\n")

    def patterns(line, **how):
        edit = Edit("", SourceLine("a.py", line), Grade.ROUNDING, lambda sources: sources, **how)
        return [finding.pattern for finding in carried_out(edit, diagnosis, Sources(tmp_path), "a.py:1")]

    assert (patterns(1, replays=True), patterns(3), patterns(2)) == (["launch_bound"], ["readback_in_loop"], [])


def test_no_graph_of_the_whole_step_is_promised_under_lightnings_trainer(tmp_path):
    def step(machine, number):
        at(machine, "a.py:2:<module>", "@lightning/pytorch/loops/fit_loop.py:1:run", FORWARD[1])
        launches(machine, 30)
        launches(machine, 30, name="void at::native::multi_tensor_apply_kernel<backward>")

    finding = by_pattern(tmp_path, step)["launch_bound"]
    assert not finding.is_promised and "Lightning's Trainer" in str(finding.advice)


def test_a_fix_that_was_tried_in_vain_is_only_a_cost(tmp_path):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 30)

    diagnosis = diagnosed(tmp_path, step)
    (before,) = diagnosis.found
    (after,) = diagnosis.with_no_promise({before: say("No graph.")}).found
    assert before.promised_ns and before.pricing.saved_together
    assert (after.promised_ns, after.pricing.saved_together, str(after.advice)) == (None, 0, "No graph.")
    assert after.step_saving_ns == before.step_saving_ns
