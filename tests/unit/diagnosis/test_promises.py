"""A saving is promised only where the advice can be followed, and only for what it then saves."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.machine import US
from support.marked_steps import NUMBA, diagnosed, launches

from gapline.app.fix import _as_tried
from gapline.base.prose import say
from gapline.edits.evidence import Evidence, Observed
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.offers import carried_out
from gapline.report.findings import finding_records
from gapline.report.headline import headline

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

    assert (patterns(1, replays=True), patterns(3, stage=Stage.WAITS)) == (["launch_bound"], ["readback_in_loop"])
    assert patterns(2) == patterns(3, stage=Stage.KERNELS) == []


def test_the_benchmark_adds_up_the_edits_that_carry_out_one_finding(tmp_path):
    finding = {"pattern": "launch_bound", "location": "a.py:2", "step_ns": 600}
    edits = [{"title": "", "saving": {"ns": ns}, "promises": [finding | {"saving_ns": 500}]} for ns in (450, 25)]
    (tmp_path / "fix.json").write_text(json.dumps({"base_step_ns": 600, "kept": edits, "dropped": []}))
    (tmp_path / "report.json").write_text(json.dumps({"findings": [finding | {"step_saving_ns": 500}]}))
    promises = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/fix.py"))["promises"]
    ((is_first, verdict, figures),) = promises(tmp_path)
    assert (is_first, verdict) == (True, "kept") and "95%" in figures


@pytest.mark.parametrize("was_timed", [False, True])
def test_a_dropped_graph_keeps_its_advice_unless_it_was_timed(tmp_path, was_timed):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 30)

    diagnosis = diagnosed(tmp_path, step, source="for x in data:\n    f(x)\n")
    edit = Edit("", SourceLine("a.py", 1), Grade.ROUNDING, lambda sources: sources, replays=True)
    evidence = Evidence(Sources(tmp_path), [], "a.py:1", 0, Observed(), {})
    search = SimpleNamespace(dropped={("", edit.line): "it failed"}, was_timed_in_vain=lambda _: was_timed)
    (finding,) = _as_tried(SimpleNamespace(diagnosis=diagnosis, edits=[edit], evidence=evidence), search).found
    assert not finding.is_promised and "as it failed" in str(finding.advice)
    assert ("torch.cuda.graph" in str(finding.advice)) != was_timed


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


def another_line(machine):
    at(machine, "a.py:3:<module>")
    launches(machine, 40)


def another_kernel_with_no_line_of_its_own(machine):
    for _ in range(20):
        launches(machine, 1, name="at::native::average")
        launches(machine, 1)


def more_turns(machine):
    launches(machine, 40)


@pytest.mark.parametrize(
    ("more", "steps", "said"),
    [
        (another_line, [4], "Leave what only some steps do, at a.py:3, outside it."),
        (another_kernel_with_no_line_of_its_own, [4], "Leave what only some steps do outside it."),
        (more_turns, [4], "their calls or shapes differ"),
        (another_line, [1, 2, 3, 4, 6, 8, 9], "their calls or shapes differ"),
    ],
)
def test_a_graph_is_promised_for_what_steps_share_if_a_few_add_work_of_their_own(tmp_path, more, steps, said):
    def step(machine, number):
        at(machine, *FORWARD)
        launches(machine, 100)
        if number in steps:
            more(machine)

    finding = by_pattern(tmp_path, step)["launch_bound"]
    assert str(finding.advice).count(said) == finding.is_promised + ("differ" in said) == 1
    assert finding.count == 1000 or not finding.is_promised


@pytest.mark.parametrize(
    ("blocks", "said"),
    [([1] * 10, ""), ([2] * 9 + [1], "one more compilation"), (range(1, 11), "padded")],
)
def test_jit_is_promised_all_of_jaxs_dispatch_unless_it_would_keep_compiling(tmp_path, blocks, said):
    def step(machine, number):
        at(machine, "a.py:2:<module>", "@jax/_src/dispatch.py:1:apply_primitive")
        for _ in range(40):
            machine.host(40)
            machine.record(1, 7)
            machine.host(10)
            machine.launch(2, name="wrapped_add", blocks=blocks[number])

    (finding,) = diagnosed(tmp_path, step).found
    advice = str(finding.advice)
    assert "jax.jit" in advice and "graph" not in advice and said in advice
    assert finding.is_promised == (said != "padded") and finding.step_saving_ns > 0.85 * finding.step.step_ns


@pytest.mark.parametrize("trouble", ["in the loss", "in the model", "shapes in the loss", "shapes in the model"])
def test_a_graph_of_the_model_alone_is_advised_where_the_loss_is_in_the_way(tmp_path, trouble):
    def step(machine, number):
        for line, count, name in [(2, 60, "model"), (3, 4, "loss")]:
            at(machine, f"a.py:{line}:<module>", "@torch/nn/modules/module.py:1:_call_impl", "@torch/nn/x.py:1:forward")
            launches(machine, count)
            if trouble == f"in the {name}":
                machine.copy(4, False, pinned=False)
            machine.launch(2, name="at::native::backward", blocks=1 + number * (trouble == f"shapes in the {name}"))

    finding = by_pattern(tmp_path, step)["launch_bound"]
    assert not finding.is_promised
    assert ("the model that a.py:2 calls" in str(finding.advice)) == trouble.endswith("loss")


def test_operations_on_arrays_of_two_sizes_are_not_fused_into_one(tmp_path):
    def step(machine, number):
        for blocks in [1, 1, 1, 1, 5, 5, 9, 9]:
            machine.host(20)
            machine.launch(2, name=ADD, blocks=blocks)
        launches(machine, 1, PRODUCT)

    assert by_pattern(tmp_path, step)["launch_bound"].count == 40


def test_the_programs_own_host_code_is_told_as_a_cost(tmp_path):
    def step(machine, number):
        at(machine, "a.py:2:<module>")
        machine.host(5000)
        at(machine, "a.py:3:<module>", FORWARD[1])
        launches(machine, 40)

    diagnosis = diagnosed(tmp_path, step)
    own, graph = records = finding_records(diagnosis, lambda _: "")
    assert own.outcome("a step").startswith("costs 4.9") and "No saving is promised" in str(own.saving)
    said = str(headline(diagnosis, diagnosis.trace, records))
    assert "The largest cost is 4.9" in said and "Fix 2 makes it 4.9" in said and "make it" not in said
    assert graph.outcome("a step").startswith("saves about")
