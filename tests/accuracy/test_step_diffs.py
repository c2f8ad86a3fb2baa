"""Traces that are compared by one steady step: real programs, and a made-up one for what no recording has."""

import json
import shutil

import pytest
from support.command import run_gapline
from support.diffs import diff_json
from support.exports import KERNEL, TRACES, unpacked
from support.machine import Machine

from gapline.app.diff import diff
from gapline.app.review import Review

LAUNCHES = [("launch", "forward", 40), ("launch", "backward", 40), ("launch", "update", 40)]


@pytest.fixture
def compare(tmp_path):
    def compare(base, head):
        result = diff(*(str(trace(tmp_path / name, **side)) for name, side in (("base", base), ("head", head))))
        assert Review(result).markdown()
        (step,) = result.comparisons
        assert step.by_step
        return step

    return compare


def trace(
    path, body=LAUNCHES, steps=10, kernel_us=100, host_us=10, timed_ms=None, workers=None, first_line=10, every=1
):
    """As `gapline run --steps` marks it. Each entry of the body is a line: what it does, its name, and how often."""
    machine = Machine()
    if timed_ms:
        machine.note(
            f"timed steps {json.dumps({'line': f'train.py:{first_line - 1}', 'step_ns': [timed_ms * 1e6] * 4})}"
        )
    if workers:
        machine.note(f"settings {json.dumps({'torch': {'data_loaders': [{'num_workers': workers}]}})}")
    for step in range(steps):
        machine.note("traced step")
        for number, (action, name, count) in enumerate(body, first_line):
            machine.line(f"train.py:{number}")
            for _ in range(count * (name != "rare" or step % every == every - 1)):
                machine.host(8000 / workers if action == "load" else host_us)
                if action != "load":
                    machine.launch(kernel_us.get(name, 100) if isinstance(kernel_us, dict) else kernel_us, name=name)
                if action == "read":
                    machine.copy(4, up=False, pinned=False)
    machine.note("end of steps")
    machine.sync()
    return machine.export.write(path)


def reasons(step, kind):
    return [(one.name, one.location, round(one.base), round(one.head)) for one in step.reasons if one.kind == kind]


def test_the_number_of_steps_does_not_matter(compare):
    step = compare({"steps": 5}, {"steps": 30})
    assert (step.verdict, step.reasons) == ("same", [])


def test_the_timed_steps_give_the_time_where_both_sides_have_them(compare):
    both, one = compare({"timed_ms": 12.1}, {"timed_ms": 12.2}), compare({"timed_ms": 12.1}, {})
    assert (both.base_ns, both.head_ns, both.profiled, one.profiled) == (12.1e6, 12.2e6, False, True)


def test_findings_are_new_and_gone_by_line_though_all_lines_moved(compare):
    old, new = ("read", "loss", 20), ("read", "norm", 20)
    base = {"body": [LAUNCHES[0], old, *LAUNCHES[1:]], "kernel_us": 20}
    head = {"body": [LAUNCHES[0], old, LAUNCHES[1], new, LAUNCHES[2]], "kernel_us": 20, "first_line": 12}
    worse, better = compare(base, head), compare(head, base)
    assert (worse.regression, reasons(worse, "finding")) == (True, [("readback_in_loop", "train.py:15", 0, 20)])
    assert (better.verdict, reasons(better, "finding")) == ("faster", [("readback_in_loop", "train.py:15", 20, 0)])
    assert ("downloads", "train.py:15", 20, 40) in reasons(worse, "count")


def test_a_finding_that_grew_is_the_same_finding(compare):
    def side(count, first_line):
        return {
            "body": [("read", "loss", 10), *LAUNCHES, ("read", "norm", count)],
            "first_line": first_line,
            "kernel_us": 20,
        }

    assert reasons(compare(side(10, 10), side(30, 14)), "finding") == [("readback_in_loop", "train.py:18", 10, 30)]


def test_more_launches_fail_on_a_quicker_host_and_are_placed(compare):
    head = {"body": [*LAUNCHES[:2], ("launch", "clip", 15), LAUNCHES[2]], "kernel_us": 2, "host_us": 10}
    step = compare({"kernel_us": 2, "host_us": 20}, head)
    assert step.regression and step.head_ns < step.base_ns
    assert [one[:2] for one in reasons(step, "finding")] == [("launch_bound", "train.py:12")]


@pytest.mark.parametrize("every", [4, 10])
def test_work_that_comes_now_and_then_may_miss_one_capture(compare, every):
    body = [*LAUNCHES, ("read", "rare", 100)]
    assert not compare({"body": body, "every": 50}, {"body": body, "every": every}).regression
    assert compare({"body": body, "every": 50}, {"body": body, "every": 1}).regression


def test_one_kernel_fails_only_if_the_step_is_slower_by_it(compare):
    assert compare({}, {"kernel_us": {"update": 106}}).verdict == "same"
    assert compare({}, {"kernel_us": {"update": 110, "forward": 90}}).verdict == "same"
    step = compare({}, {"kernel_us": {"update": 115}})
    assert (step.regression, [one[0] for one in reasons(step, "kernel")]) == (True, ["update"])


def test_fewer_workers_are_the_cause_where_a_slower_host_is_none(compare):
    loader = {"body": [("load", "batch", 1), *LAUNCHES], "kernel_us": 5}
    assert compare(loader | {"workers": 8}, loader | {"workers": 2}).regression
    assert compare(loader | {"workers": 2}, loader | {"workers": 8}).verdict == "faster"
    assert not compare(loader | {"workers": 2}, loader | {"workers": 2, "host_us": 30}).regression


def test_slower_host_code_fails_only_if_the_traced_steps_show_it_too(compare):
    base = {"kernel_us": 2, "timed_ms": 1.6}
    assert compare(base, base | {"timed_ms": 6.4, "host_us": 60}).regression
    assert not compare(base, base | {"timed_ms": 6.4}).regression


def test_steps_of_an_inner_loop_are_not_held_against_those_of_the_outer(compare):
    step = compare({"timed_ms": 12}, {"timed_ms": 96, "body": LAUNCHES * 8, "first_line": 8, "steps": 4})
    assert (step.verdict, step.head_ns) == ("inconclusive", pytest.approx(step.base_ns, rel=0.02))


def test_a_readback_is_seen_both_ways_in_steps_of_unlike_sizes(compare):
    inner = {"timed_ms": 5, "body": [*LAUNCHES, ("read", "loss", 40)], "kernel_us": 20}
    outer = {"timed_ms": 20, "body": LAUNCHES * 8, "first_line": 8, "steps": 4, "kernel_us": 20}
    assert (compare(inner, outer).verdict, compare(outer, inner).verdict) == ("faster", "slower")


@pytest.mark.parametrize("slower", [1.05, 1.02])
def test_a_real_program_with_every_kernel_slower(capsys, tmp_path, slower):
    stretched = f"UPDATE {KERNEL} SET end = start + CAST((end - start) * {slower} AS INTEGER)"
    (tmp_path / "field").mkdir()
    result = diff_json(capsys, TRACES / "field/llama_busy.sqlite.xz", unpacked("field/llama_busy", tmp_path, stretched))
    assert result["passed"] == (slower < 1.03)


def both_ways(capsys, slow, fixed, *options):
    paths = TRACES / f"{slow}.sqlite.xz", TRACES / f"steps/{fixed}-fixed.sqlite.xz"
    return [diff_json(capsys, *sides, *options)["comparisons"][0] for sides in (paths, paths[::-1])]


def test_the_timed_steps_decide_where_a_new_wait_may_or_may_not_cost_enough(capsys):
    gain, loss = both_ways(capsys, "steps/resnet_logging", "resnet_logging")
    assert (gain["verdict"], loss["regression"]) == ("faster", True)
    assert (loss["reasons"][0]["name"], loss["reasons"][0]["location"]) == ("readback_in_loop", "resnet_logging.py:18")
    # The step is 15% slower, but the wait cannot cost that much.
    assert not both_ways(capsys, "steps/resnet_logging", "resnet_logging", "--min-change", "14%")[1]["regression"]


def test_a_harmless_new_wait_passes_on_a_slower_host(compare):
    base = {"kernel_us": 2, "host_us": 40, "timed_ms": 4}
    step = compare(base, base | {"body": [*LAUNCHES, ("read", "loss", 1)], "host_us": 52, "timed_ms": 5.2})
    assert ("downloads", "train.py:13", 0, 1) in reasons(step, "count") and not step.regression


def test_other_kinds_of_launch_do_not_pass_for_another_host(capsys):
    gain, loss = both_ways(capsys, "held-out/numpyro_svi", "numpyro_svi")
    assert (gain["verdict"], loss["verdict"], loss["reasons"][0]["name"]) == ("faster", "slower", "launch_bound")


def test_new_host_code_that_accounts_for_the_change_is_named_without_a_verdict(capsys):
    gain, loss = both_ways(capsys, "held-out/torchdiffeq_pendulum", "torchdiffeq_pendulum")
    for step in gain, loss:
        assert [(one["name"], one["location"]) for one in step["reasons"]] == [
            ("host_bound", "torchdiffeq_pendulum.py:18")
        ]
    assert not loss["regression"]


@pytest.mark.parametrize(
    ("slow", "changed"),
    [
        ("field/vae_distributions", {"readback_in_loop", "launch_bound"}),
        ("steps/vae_distributions", {"readback_in_loop"}),
    ],
    ids=["same GPU", "another"],
)
def test_a_finding_on_a_busy_gpu_is_not_gone_while_its_kernels_still_run(capsys, slow, changed):
    for step in both_ways(capsys, slow, "vae_distributions"):
        assert {one["name"] for one in step["reasons"] if one["kind"] == "finding"} == changed
        assert {one["name"] for one in step["reasons"]}.isdisjoint(["full_precision", "unfused_elementwise"])


def test_a_busy_gpu_does_not_steady_a_step_whose_pace_the_host_sets(compare):
    def side(host_us):
        return {"kernel_us": 1000, "host_us": host_us, "timed_ms": 120 * host_us / 1000}

    step = compare(side(1020), side(1095))
    assert (step.bound_by, step.verdict) == ("gpu", "inconclusive")


def test_a_gain_on_a_slower_host_is_not_called_faster(tmp_path):
    base = trace(tmp_path / "base", [*LAUNCHES, ("launch", "clip", 30)], kernel_us=2, host_us=10)
    result = diff(str(base), str(trace(tmp_path / "head", kernel_us=2, host_us=20)))
    assert "| (one step) | gain |" in Review(result).markdown()


def test_marked_steps_are_the_loop_though_more_ran_unmarked(capsys):
    gain, loss = both_ways(capsys, "field/jax_host_batches", "jax_host_batches")
    assert (gain["by_step"], gain["verdict"], loss["regression"]) == (True, "faster", True)
    assert gain["head_ns"] == pytest.approx(340e3, rel=0.02)


def test_a_step_with_other_kernels_is_not_scaled_by_the_few_that_both_have(capsys):
    result = diff_json(capsys, *(TRACES / f"field/resnet_{name}.sqlite.xz" for name in ("logging", "layout")))
    (step,) = result["comparisons"]
    assert (step["verdict"], result["notes"]) == ("slower", [])


def test_traces_of_two_profilers_get_a_note(capsys):
    result = diff_json(capsys, TRACES / "steps/vae_distributions.sqlite.xz", TRACES / "late-rank")
    assert ("profiler", "nsys", "torch.profiler") in [
        (one["kind"], one["base"], one["head"]) for one in result["notes"]
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("kept", "said"), [((0, 2), "lacks rank 1"), ((0, 1), "lacks rank 2")])
def test_a_job_that_lacks_a_rank_is_not_compared(capsys, tmp_path, kept, said, order):
    for rank in kept:
        shutil.copy(TRACES / f"late-rank/rank{rank}.pt.trace.json.xz", tmp_path)
    done = run_gapline(capsys, "diff", *[TRACES / "late-rank", tmp_path][::order])
    assert (done.code, done.out) == (2, "") and said in done.err


def test_one_ranks_file_is_compared_only_with_that_ranks(capsys):
    first, late = (TRACES / f"late-rank/rank{rank}.pt.trace.json.xz" for rank in (0, 1))
    assert run_gapline(capsys, "diff", first, first).code == 0
    assert "lacks rank 1" in run_gapline(capsys, "diff", late, first).err
    assert "lacks ranks 1 and 2" in run_gapline(capsys, "diff", TRACES / "late-rank", first).err


def test_a_capture_that_lost_its_kernels_is_no_gain(capsys, tmp_path):
    (tmp_path / "steps").mkdir()
    lossy = unpacked("steps/vae_distributions", tmp_path, f"DELETE FROM {KERNEL} WHERE rowid % 3 = 0")
    done = run_gapline(capsys, "diff", TRACES / "steps/vae_distributions.sqlite.xz", lossy)
    assert done.code == 1 and "the profiler lost the kernels" in done.out


def jax_like(path, waits, host_us=50):
    """Its wait is a sleep on a line of its own, with no CUDA call."""
    machine = Machine()
    for _ in range(10):
        machine.note("traced step")
        for _ in range(8):
            machine.line("model.py:5")
            machine.host(host_us)
            machine.launch(200)
            machine.host_function(1)
            machine.line("model.py:6")
            machine.now = max(machine.now, *machine.free.values()) if waits else machine.now
            machine.host(5)
    machine.note("end of steps")
    machine.sync()
    return machine.export.write(path)


def test_a_new_wait_with_no_cuda_call_is_caught_with_no_source(capsys, tmp_path):
    base, head = jax_like(tmp_path / "a", False), jax_like(tmp_path / "b", True)
    (cause,) = diff_json(capsys, base, head)["causes"]
    found = cause["reasons"][0]
    assert (cause["effect"], found["name"], found["location"]) == ("regression", "sync_in_loop", "model.py:6")
    assert diff_json(capsys, jax_like(tmp_path / "c", True, host_us=90), head)["passed"]


def server(path, decodes, decode_us=100, prefill_us=900):
    machine = Machine()
    for _ in range(8):
        for kind in ("prefill", *["decode"] * decodes):
            with machine.range(f"step[{'DECODE' if kind == 'decode' else 'EXTEND'} bs={decodes}]"):  # as SGLang
                for layer in ("attention", "mlp", "norm", "sample"):
                    machine.host(10)
                    machine.launch(decode_us if kind == "decode" else prefill_us, name=f"{kind}_{layer}")
                machine.copy(4, up=False, pinned=False)
    return machine.export.write(path)


def test_kinds_of_step_are_compared_kind_by_kind_whatever_their_mix(capsys, tmp_path):
    base = server(tmp_path / "a", decodes=5)
    for head, decode in ((server(tmp_path / "b", 12), "same"), (server(tmp_path / "c", 12, decode_us=120), "slower")):
        found = {one["name"]: (one["by_step"], one["verdict"]) for one in diff_json(capsys, base, head)["comparisons"]}
        assert found == {"prefill": (True, "same"), "decode": (True, decode)}
