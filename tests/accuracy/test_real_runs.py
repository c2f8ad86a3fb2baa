"""Six real runs of unchanged workloads on H100s, the last on a slower host, and one with two regressions planted."""

import re
from itertools import combinations

import pytest
from support.command import run_gapline
from support.diffs import RUNS, diff_json, regressions

UNCHANGED = [f"run-{number}" for number in range(1, 7)]
WITH_LOOPS = [run for run in UNCHANGED if (RUNS / run / "sync_antipattern").exists()]


@pytest.mark.parametrize(("base", "head"), list(combinations(UNCHANGED, 2)))
def test_unchanged_workloads_are_neither_slower_nor_faster(capsys, base, head):
    result = diff_json(capsys, RUNS / base, RUNS / head)
    assert result["passed"] and len(result["comparisons"]) > 80
    assert {one["verdict"] for one in result["comparisons"] if one["bound_by"] == "gpu"} == {"same"}
    assert {one["verdict"] for one in result["comparisons"]} <= {"same", "inconclusive"}
    assert [one for one in result["comparisons"] if one["reasons"]] == []


def test_a_slower_host_is_named(capsys):
    (note,) = diff_json(capsys, RUNS / "run-5/vec_add", RUNS / "run-6/vec_add")["notes"]
    assert (note["kind"], note["name"]) == ("ceiling", "pinned_bytes_per_s")
    assert float(note["head"]) / float(note["base"]) == pytest.approx(0.7, abs=0.01)


def test_the_comment_says_so_once_for_all_workloads(capsys):
    said = run_gapline(capsys, "diff", RUNS / "run-5", RUNS / "run-6").out
    assert re.findall(r"The bandwidth from the host moved by up to (\S+) for `stencil49`, ", said) == ["−30%"]


@pytest.mark.parametrize("base", WITH_LOOPS)
def test_a_new_wait_and_a_worse_block_are_caught_and_explained(capsys, base):
    wait, block = regressions(diff_json(capsys, RUNS / base, RUNS / "planted/sync_antipattern"))
    assert (wait["name"], block["name"]) == ("memory_pool", "numba_cupy_no_sync")
    assert [(one["name"], one["location"], one["base"], one["head"]) for one in wait["reasons"]] == [
        ("sync_in_loop", "sync_antipattern.py:190", 0, 30),
        ("waits", "sync_antipattern.py:190", 1, 31),
    ]
    (kernel,) = block["reasons"]
    assert (kernel["name"], kernel["details"]["launch"]["block"]) == ("numba_add", ["256", "200"])


def test_undoing_them_is_a_gain(capsys):
    result = diff_json(capsys, RUNS / "planted/sync_antipattern", RUNS / "run-5")
    assert result["passed"]
    assert [one["name"] for one in result["comparisons"] if one["verdict"] == "faster"] == [
        "memory_pool",
        "numba_cupy_no_sync",
    ]
