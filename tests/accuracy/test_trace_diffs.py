"""One trace a side: the real planted program, and copies of it with one thing changed."""

import os
import subprocess
import sys
from contextlib import nullcontext
from itertools import combinations

import pytest
from support.command import run_gapline
from support.diffs import diff_json, kernels_in, named, ranges_called, regressions, stretch_kernels
from support.exports import KERNEL, MEMCPY, RUNTIME, TRACES, Export, recorded, unpacked
from support.machine import run

import gapline
from gapline.app.diff import diff
from gapline.compare.diff import judged
from gapline.compare.pairs import Paired
from gapline.compare.traced import Traced
from gapline.compare.traces import pair_kinds, pair_traces

MEMSET, SYNC = "CUPTI_ACTIVITY_KIND_MEMSET", "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
NEW_DOMAIN = 75
PAIRS = [
    ("sync_once", "sync_each", "sync_in_loop", "planted.py:23"),
    ("host_work_sync_once", "host_work_sync_each", "sync_in_loop", "planted.py:65"),
    ("readback_once", "readback_each", "readback_in_loop", "planted.py:30"),
    ("pinned_upload", "pageable_upload", "pageable_copy", "planted.py:38"),
    ("malloc_once", "malloc_each", "alloc_in_loop", "planted.py:44"),
    ("numba_device_array", "numba_host_array", "round_trip", "planted.py:52"),
    ("tiny_graph", "tiny_launches", "launch_bound", "planted.py:56"),
]
OTHER_GPU = "UPDATE TARGET_INFO_GPU SET name = 'NVIDIA GeForce RTX 3070';"


def edited(tmp_path, side, sql="", trace="planted"):
    (tmp_path / side).mkdir(exist_ok=True)
    return unpacked(trace, tmp_path / side, sql)


def keep_between(start, end, *more):
    """SQL that cuts a window from a trace, as a capture of that interval would."""
    outside = f"(start < {start} OR coalesce(end, start) > {end})"
    events = "".join(f"DELETE FROM {name} WHERE {outside};" for name in (KERNEL, MEMCPY, RUNTIME, SYNC, *more))
    return f"{events} DELETE FROM NVTX_EVENTS WHERE {outside} AND eventType != {NEW_DOMAIN};"


def only(name, renamed="work"):
    """SQL that leaves one range of a trace, under another name or none."""
    bounds = f"CREATE TEMP TABLE kept AS SELECT start, end FROM NVTX_EVENTS WHERE {ranges_called(name)};"
    naming = f"UPDATE NVTX_EVENTS SET text = '{renamed}', textId = NULL" if renamed else "DELETE FROM NVTX_EVENTS"
    window = keep_between("(SELECT start FROM kept)", "(SELECT end FROM kept)")
    return f"{bounds}{window}{naming} WHERE {ranges_called(name)};"


@pytest.mark.parametrize(("base", "head"), list(combinations(["planted", "planted-graph-level", "lines"], 2)))
def test_runs_of_one_program_never_differ(base, head):
    result = diff(str(TRACES / f"{base}.sqlite.xz"), str(TRACES / f"{head}.sqlite.xz"))
    assert len(result.comparisons) == 19
    assert {one.verdict for one in result.comparisons} == {"same", "inconclusive"}


def test_planted_again_is_no_change(capsys, corpus):
    done = run_gapline(capsys, "diff", *[corpus / f"own/planted{run}.sqlite.xz" for run in ("", "-again")])
    assert (done.code, done.out.splitlines()[0]) == (0, "## No regression") and "faster" not in done.out


@pytest.mark.parametrize(("fixed_version", "antipattern", "pattern", "line"), PAIRS)
def test_an_antipattern_is_a_regression_and_its_fix_a_gain(capsys, tmp_path, fixed_version, antipattern, pattern, line):
    fixed, slow = edited(tmp_path, "fixed", only(fixed_version)), edited(tmp_path, "slow", only(antipattern), "lines")
    result = diff_json(capsys, fixed, slow)
    found = named(result, "work")
    assert found["regression"] and [cause["effect"] for cause in result["causes"]] == ["regression"]
    assert [found["reasons"][0][field] for field in ("name", "location", "base")] == [pattern, line, 0]
    assert named(diff_json(capsys, slow, fixed), "work")["verdict"] == "faster"


@pytest.mark.parametrize(("fixed_version", "antipattern", "pattern", "line"), PAIRS)
def test_no_range_is_needed(capsys, tmp_path, fixed_version, antipattern, pattern, line):
    fixed, slow = edited(tmp_path, "fixed", only(fixed_version, "")), edited(tmp_path, "slow", only(antipattern, ""))
    assert [one["reasons"][0]["name"] for one in regressions(diff_json(capsys, fixed, slow))] == [pattern]
    assert not regressions(diff_json(capsys, slow, fixed))


def test_counts_are_compared(capsys, tmp_path):
    fixed, slow = (edited(tmp_path, name, only(name)) for name in ("numba_device_array", "numba_host_array"))
    reasons = named(diff_json(capsys, fixed, slow), "work")["reasons"]
    counts = {one["name"]: (one["base"], one["head"]) for one in reasons if one["kind"] == "count"}
    assert counts["bytes"] == (0, 30 * 2 * 4 * 2**20)
    assert counts["allocations"] == counts["uploads"] == counts["downloads"] == (0, 30)
    assert "launches" not in counts


def test_a_kernel_5_percent_slower_is_a_regression(capsys, tmp_path):
    names = ["one_long_wait", "queue_full", "sync_hidden", "sync_once"]
    slow = edited(tmp_path, "slow", "".join(stretch_kernels(name, 1.05) for name in names), "lines")
    found = regressions(diff_json(capsys, TRACES / "planted.sqlite.xz", slow))
    assert sorted(one["name"] for one in found) == names
    for one in found:
        (reason,) = (reason for reason in one["reasons"] if reason["kind"] == "kernel")
        assert reason["details"]["change"]["estimate"] == pytest.approx(0.05, abs=0.003)
        assert reason["name"] == ("cupy_multiply__float32_float_float32" if one["name"] == "sync_once" else "work")


def test_a_slower_kernel_that_the_host_does_not_wait_for_is_shown_and_passes(capsys, tmp_path):
    base = edited(tmp_path, "base", only("host_sleep"))
    slow = edited(tmp_path, "slow", stretch_kernels("host_sleep", 1.1) + only("host_sleep"))
    result = diff_json(capsys, base, slow)
    assert result["passed"]
    found = named(result, "work")
    assert [(one["kind"], one["cost_ns"]) for one in found["reasons"]] == [("kernel", 0)]


def test_the_smallest_change_is_configurable(capsys, tmp_path):
    base = edited(tmp_path, "base", only("one_long_wait"))
    slow = edited(tmp_path, "slow", only("one_long_wait") + stretch_kernels("work", 1.05))
    codes = [run_gapline(capsys, "diff", base, slow, "--min-change", share).code for share in ("4%", "6%", "0.06")]
    assert codes == [1, 0, 0]


def test_one_preempted_launch_is_no_regression(capsys, tmp_path):
    stalled = f"UPDATE {KERNEL} SET end = end + 1500000 WHERE rowid = ({kernels_in('host_sleep')} LIMIT 1);"
    base, head = edited(tmp_path, "base", only("host_sleep")), edited(tmp_path, "head", stalled + only("host_sleep"))
    assert not regressions(diff_json(capsys, base, head))


def test_another_gpu_gets_no_verdict_on_times(capsys, tmp_path):
    base = edited(tmp_path, "base", only("one_long_wait"))
    head = edited(tmp_path, "head", OTHER_GPU + stretch_kernels("one_long_wait", 3) + only("one_long_wait"))
    found = named(diff_json(capsys, base, head), "work")
    assert (found["verdict"], found["change"], found["regression"]) == ("inconclusive", None, False)
    assert "The GPUs differ, so there is no verdict on times" in run_gapline(capsys, "diff", base, head).out


def test_another_gpu_still_shows_counts_and_findings(capsys, tmp_path):
    base, head = edited(tmp_path, "base", only("sync_once")), edited(tmp_path, "head", OTHER_GPU + only("sync_each"))
    done = run_gapline(capsys, "diff", base, head)
    assert done.code == 1
    assert "`sync_in_loop`" in done.out and "waits 1 → 401" in done.out
    assert "slower" not in done.out.partition("<sub>")[0]


def test_added_and_removed_ranges_are_listed_and_pass(capsys, tmp_path):
    renamed = f"UPDATE NVTX_EVENTS SET text = 'other', textId = NULL WHERE {ranges_called('sync_once')}"
    base, head = TRACES / "planted.sqlite.xz", edited(tmp_path, "head", renamed)
    done = run_gapline(capsys, "diff", base, head)
    assert done.code == 0
    assert "Added: `other`." in done.out and "Removed: `sync_once`." in done.out


def test_renaming_every_range_hides_nothing(capsys, tmp_path):
    base, head = (edited(tmp_path, name, only(name, name)) for name in ("sync_once", "sync_each"))
    assert [one["reasons"][0]["name"] for one in regressions(diff_json(capsys, base, head))] == ["sync_in_loop"]


def test_traces_with_nothing_in_common_do_not_pass(capsys, tmp_path):
    base, head = (edited(tmp_path, name, only(name, name)) for name in ("sync_once", "one_long_wait"))
    done = run_gapline(capsys, "diff", base, head)
    assert (done.code, done.out) == (2, "")
    assert "no outermost NVTX range in common" in done.err


@pytest.mark.parametrize("ranges", ["", "DELETE FROM NVTX_EVENTS;"], ids=["ranges", "no ranges"])
def test_short_windows_of_one_training_loop_are_no_regression(tmp_path, ranges):
    # Of unequal lengths, and cut in the middle of a step. The loop runs from 18 to 213 ms.
    spans = [(30, 70), (64, 115), (101, 137), (128, 185), (170, 209)]
    windows = [edited(tmp_path, str(a), keep_between(a * 10**6, b * 10**6, MEMSET) + ranges, "train") for a, b in spans]
    for old, new in combinations([Traced(gapline.read(path), min_share=0.03) for path in windows], 2):
        verdicts = {one.verdict for one in judged("base", "head", [pair_traces(old, new)], 0.03).comparisons}
        assert verdicts and verdicts <= {"same", "inconclusive"}


def loop(path, steps=20, launches=4, host_ns=10_000, kernel_ns=100_000, name="k", wait_each=False, ranged=True):
    """A generated loop, whose steps each end with a wait."""
    export, now, free = Export(), 0, 0
    for _ in range(steps):
        began = now
        for number in range(launches):
            now += host_ns
            start = max(free, now + 3000)
            free = start + kernel_ns
            export.launch(now, start, free, name=name)
            if wait_each or number == launches - 1:
                export.call("cudaDeviceSynchronize", now + 2, now := free + 2000)
        if ranged:
            export.nvtx("step", began, now := now + 1)
    return export.write(path)


def test_a_slower_host_alone_is_inconclusive(capsys, tmp_path):
    base, head = loop(tmp_path / "a", host_ns=300_000), loop(tmp_path / "b", host_ns=3_000_000)
    step = named(diff_json(capsys, base, head), "step")
    assert step["change"]["low"] > 1
    assert (step["verdict"], step["regression"]) == ("inconclusive", False)
    done = run_gapline(capsys, "diff", base, head)
    assert (done.code, done.out.splitlines()[0]) == (0, "## No sure regression, but 1 time rose beyond noise")


def test_more_steps_are_the_same_and_more_work_in_a_step_is_not(capsys, tmp_path):
    base = loop(tmp_path / "a")
    assert named(diff_json(capsys, base, loop(tmp_path / "b", steps=50)), "step")["verdict"] == "same"
    (found,) = regressions(diff_json(capsys, base, loop(tmp_path / "c", launches=5)))
    assert found["reasons"][0]["details"] == {"kernels": {"k": [4, 5]}}


@pytest.mark.parametrize(("kernel_ns", "verdict"), [(100_500, "same"), (120_000, "slower"), (80_000, "faster")])
def test_a_renamed_kernel_is_judged_by_its_time(capsys, tmp_path, kernel_ns, verdict):
    base, head = loop(tmp_path / "a", steps=1, launches=40), loop(tmp_path / "b", 1, 40, kernel_ns=kernel_ns, name="k2")
    assert named(diff_json(capsys, base, head), "step")["verdict"] == verdict


def test_a_wait_that_costs_too_little_is_shown_and_passes(capsys, tmp_path):
    base, head = loop(tmp_path / "a", kernel_ns=10**7), loop(tmp_path / "b", kernel_ns=10**7, wait_each=True)
    done = run_gapline(capsys, "diff", base, head)
    assert done.code == 0
    assert "waits 1 → 4" in done.out


def test_a_faster_kernel_that_makes_an_old_wait_costly_is_no_regression(capsys, tmp_path):
    base, head = (loop(tmp_path / str(ns), kernel_ns=ns, wait_each=True) for ns in (10**6, 10**5))
    assert named(diff_json(capsys, base, head), "step")["verdict"] == "faster"


def test_a_longer_capture_with_no_ranges_is_the_same_and_hides_no_new_wait(capsys, tmp_path):
    base, longer = (loop(tmp_path / str(steps), steps, ranged=False) for steps in (20, 50))
    assert named(diff_json(capsys, base, longer), "")["verdict"] == "same"
    assert regressions(diff_json(capsys, base, loop(tmp_path / "waits", 12, ranged=False, wait_each=True)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_trace_that_lost_its_gpu_data_does_not_pass(capsys, order):
    done = run_gapline(capsys, "diff", *[TRACES / f"{name}.sqlite.xz" for name in ("train", "killed")][::order])
    assert (done.code, done.out) == (2, "")
    assert "killed.sqlite.xz has no GPU data" in done.err


@pytest.mark.parametrize(
    ("trace", "sql", "said"), [("killed", "", "cut off"), ("multi", f"DELETE FROM {RUNTIME}", "no CUDA calls")]
)
def test_two_traces_that_both_lack_what_is_compared_do_not_pass(capsys, tmp_path, trace, sql, said):
    done = run_gapline(capsys, "diff", *[edited(tmp_path, "both", sql, trace)] * 2)
    assert done.code == 2 and said in done.err


def test_a_command_that_lost_its_gpu_data_gets_a_note_and_no_time(tmp_path):
    paired, base = Paired("app", one_process=True), gapline.read(loop(tmp_path / "a", ranged=False))
    pair_kinds(paired, *(Traced(each, min_share=0.03) for each in (base, recorded("killed"))), may_be_cut=False)
    assert not paired.pairs
    assert [(note.kind, note.head) for note in paired.notes] == [("incomplete", "no_gpu_data")]


def test_the_folders_of_two_runs_are_compared_by_their_traces(capsys, tmp_path):
    for folder, kernel_ns in (("before", 100_000), ("after", 120_000)):
        (tmp_path / folder).mkdir()
        loop(tmp_path / folder / "trace.sqlite.xz", kernel_ns=kernel_ns)
        (tmp_path / folder / "report.md").touch()
    assert named(diff_json(capsys, tmp_path / "before", tmp_path / "after"), "step")["verdict"] == "slower"


def test_a_wait_that_only_became_cheap_is_not_called_gone(capsys, tmp_path):
    base = loop(tmp_path / "a", kernel_ns=20_000, wait_each=True)
    head = loop(tmp_path / "b", kernel_ns=20_000, host_ns=3_000_000, wait_each=True)
    assert "- No longer costly: a wait in a loop" in run_gapline(capsys, "diff", base, head).out
    assert "- Now costly: a wait in a loop" in run_gapline(capsys, "diff", head, base).out


def test_a_narrow_encoding_is_no_regression(tmp_path):
    command = [sys.executable, "-m", "gapline", "diff", *[loop(tmp_path / "a")] * 2]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.splitlines()[0]) == (0, "", "## No regression")


def logging_loop(machine, ranged, log, every, steps=60):
    for step in range(steps):
        with machine.range("mm") if ranged else nullcontext():
            machine.host(80)
            machine.launch(100)
        if every and step % every == every - 1:
            with machine.range(log):
                machine.copy(4, up=False, pinned=False)


@pytest.mark.parametrize("ranged", [False, True])
@pytest.mark.parametrize("every", [0, 60])
def test_a_readback_in_a_range_of_its_own_is_a_regression(capsys, tmp_path, ranged, every):
    base, head = (run(logging_loop, ranged, "item", n).export.write(tmp_path / str(n)) for n in (every, 1))
    (found,) = regressions(diff_json(capsys, base, head))
    assert (found["name"], found["reasons"][0]["name"]) == ("", "readback_in_loop")
    assert named(diff_json(capsys, head, base), "")["verdict"] == "faster"


@pytest.mark.parametrize("ranged", [False, True])
@pytest.mark.parametrize("steps", [25, 60, 150])
def test_renaming_a_readbacks_range_is_no_regression(capsys, tmp_path, ranged, steps):
    base = run(logging_loop, ranged, "item", 1).export.write(tmp_path / "a")
    head = run(logging_loop, ranged, "log", 1, steps).export.write(tmp_path / "b")
    assert {one["verdict"] for one in diff_json(capsys, base, head)["comparisons"]} <= {"same", "inconclusive"}


def test_a_kernel_with_a_rare_long_job_is_not_slower_in_a_longer_capture(capsys, tmp_path):
    def layers(machine, count):
        for layer in range(count):
            with machine.range("linear"):
                machine.launch(600 if layer % 12 == 5 else 100)
                machine.sync()

    # The twelve groups hold four or eight launches, so that a third of them have a long one, or two thirds.
    base, head = (run(layers, count).export.write(tmp_path / str(count)) for count in (50, 98))
    assert named(diff_json(capsys, base, head), "linear")["verdict"] == "same"


def benchmark(machine, pauses_us, kernels_us=(100, 100, 100, 100)):
    for name in ("uneven", "other"):
        for pause, kernel in zip(pauses_us, kernels_us, strict=True):
            with machine.range(name):
                machine.launch(kernel)
                machine.host(pause)
                for _ in range(4):
                    machine.launch(kernel)
                machine.sync()


@pytest.mark.parametrize(
    ("pauses_us", "kernels_us", "mean_us"),
    [
        ((100, 100, 100, 400), (100, 100, 100, 100), 600),  # the median is 525
        ((90_000, 100, 100, 400), (100, 100, 100, 100), 625),  # it compiles in its first run
        ((100, 90_000, 100, 400), (100, 100, 100, 100), 625),
        ((100, 100, 100, 100), (100, 100, 100, 2000), 2900),  # a larger problem is no stall
        ((100, 100, 100, 100), (2000, 2000, 2000, 100), 7650),
    ],
)
def test_a_ranges_time_is_the_mean_of_its_steady_runs_in_the_report_and_the_diff(
    tmp_path, pauses_us, kernels_us, mean_us
):
    trace = run(benchmark, pauses_us, kernels_us).export.write(tmp_path / "a")
    diagnosis = gapline.diagnose(gapline.read(trace))
    (reported,) = (kind.recorded_ns for kind in diagnosis.kinds if kind.name == "uneven")
    (compared,) = (one.base_ns for one in diff(str(trace), str(trace)).comparisons if one.name == "uneven")
    assert compared == pytest.approx(reported) == pytest.approx(mean_us * 1000, rel=0.03)
    whole = diagnosis.ranges.set_index("range").loc["uneven"]
    assert whole["instances"] == 4 and whole["wall_ns"] > sum(pauses_us) * 1000


def test_a_loop_of_uneven_steps_has_one_time_in_the_report_and_the_diff(tmp_path):
    def uneven(machine):
        for step in range(30):
            for name in "abc":
                machine.launch(100 if step % 3 else 40, name=name)
            machine.sync()

    trace = run(uneven).export.write(tmp_path / "a")
    (compared,) = diff(str(trace), str(trace)).comparisons
    assert compared.base_ns == pytest.approx(gapline.diagnose(gapline.read(trace)).kinds[0].recorded_ns)


def test_one_slow_run_of_a_range_is_no_regression(capsys, tmp_path):
    base, head = (run(benchmark, [0] * 4, [1000, 1000, 1000, us]) for us in (1000, 1800))
    assert not regressions(diff_json(capsys, base.export.write(tmp_path / "a"), head.export.write(tmp_path / "b")))
