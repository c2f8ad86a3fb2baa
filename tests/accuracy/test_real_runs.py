"""Six real runs of unchanged workloads on H100s, the last on a slower host, and one with two regressions planted."""

import re
import shutil
from itertools import permutations

import pytest
from support.command import run_gapline
from support.diffs import RUNS, Repository, diff_json, regressions

from gapline.compare import recordings

UNCHANGED = [f"run-{number}" for number in range(1, 7)]
WITH_LOOPS = [run for run in UNCHANGED if (RUNS / run / "sync_antipattern").exists()]


@pytest.fixture(scope="module", autouse=True)
def each_recording_is_read_once():
    read, seen = recordings.HarnessRun, {}

    def remembered(stored, min_change):
        if stored.folder not in seen:
            seen[stored.folder] = read(stored, min_change)
        return seen[stored.folder]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recordings, "HarnessRun", remembered)
        yield


@pytest.mark.parametrize(("base", "head"), list(permutations(UNCHANGED, 2)))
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


@pytest.fixture
def pull_request(tmp_path, monkeypatch):
    made = Repository(tmp_path)
    for workload in ("stencil49", "sync_antipattern", "vec_add"):
        made.record("run-5", workload)
    made.commit()
    made.git("switch", "--create", "planted")
    made.record("planted", "sync_antipattern")
    (tmp_path / "workloads").mkdir()
    shutil.copy(RUNS / "planted/sync_antipattern.py.txt", tmp_path / "workloads/sync_antipattern.py")
    made.commit()
    monkeypatch.chdir(tmp_path)
    return made


def test_the_example_in_the_docs_is_the_real_diff(capsys, pull_request):
    def without_predictions(text):
        return re.sub(r"costs [\d.]+ \w+", "costs", text)

    page = (RUNS.parents[1] / "docs/pull-requests.md").read_text()
    example = "\n".join(line[2:] for line in page.splitlines() if line.startswith(">"))
    done = run_gapline(capsys, "diff", "main", "HEAD")
    assert done.code == 1
    assert without_predictions(example) == without_predictions(done.out.partition("\n\n<details>")[0])


def test_no_line_is_quoted_from_a_file_that_has_changed_since(capsys, pull_request):
    script = pull_request.root / "workloads/sync_antipattern.py"
    script.write_text(script.read_text().replace("cp.cuda.Device().synchronize()", "innocent()"))
    done = run_gapline(capsys, "diff", "main", ".")
    assert "at `sync_antipattern.py:190`." in done.out and "innocent" not in done.out
