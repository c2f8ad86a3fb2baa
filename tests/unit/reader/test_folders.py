"""Folders of traces as profilers, servers and downloads leave them."""

import gzip
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.exports import assert_same_tables, rows
from support.kineto import Kineto

import gapline
from gapline import GaplineError

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
SECOND = 1_000_000


def worker(rank, began=0, step=1000, size=2, stated=True, first_id=1):
    made = Kineto(rank if stated else None, size, pid=40 + rank, first_id=first_id)
    made.header["baseTimeNanoseconds"] = 1_790_000_000 * 10**9
    for number in range(8):
        made.launch(at := began + step * number, at + 5, at + step - 200, "gemm")
        made.launch(at + 2, at + step - 200 + 50 * (rank % 2), at + step - 10, ALL_REDUCE)
    return made


@pytest.fixture
def job(tmp_path):
    for rank in range(2):
        worker(rank).write(tmp_path / f"rank{rank}.pt.trace.json")
    return tmp_path


def test_what_lies_beside_the_traces_changes_nothing(job):
    clean, trace = gapline.read(job), job / "rank0.pt.trace.json"
    for name in (":Zone.Identifier", "\uf03aZone.Identifier", ".md5", ".sha256", ".txt"):
        trace.with_name(trace.name + name).write_text("[ZoneTransfer]\r\nZoneId=3\r\n")
    for name in ("._rank0.pt.trace.json", "desktop.ini", "Thumbs.db", "profiler_out_0.txt", "config.json"):
        (job / name).write_text('{"Name": "Self CUDA"}')
    (job / "rank1.pt.trace.json.crdownload").write_bytes(trace.read_bytes()[:900])
    (job / "rank0.pt.trace.json.gz").write_bytes(gzip.compress(trace.read_bytes()))
    for copy in ("rank0 (1).pt.trace.json", "merged-1.trace.json", "capture_traces/rank0.pt.trace.json"):
        (job / copy).parent.mkdir(exist_ok=True)
        shutil.copy(trace, job / copy)
    assert_same_tables(gapline.read(job), clean)


def test_a_damaged_trace_is_not_passed_over(job):
    (job / "rank1.pt.trace.json").write_bytes(b"")
    with pytest.raises(GaplineError, match=r"rank1\.pt\.trace\.json is empty"):
        gapline.read(job)


@pytest.mark.parametrize("rank", [None, 0])
def test_a_front_end_is_left_out_and_named(job, rank):
    clean, front = gapline.read(job), Kineto(rank, 2, pid=39)
    front.write(job / "empty.pt.trace.json")
    front.add("cpu_op", "aten::empty", 0, 10)
    front.write(job / "async_llm.pt.trace.json")
    found = gapline.read(job)
    assert_same_tables(found, clean, but=["health"])
    assert (found.health.check.tolist(), "async_llm" in found.health.message[0]) == (["idle_traces"], True)


@pytest.mark.parametrize(
    ("names", "began", "first_id"),
    [(("TP-{}-EXTEND", "TP-{}-DECODE"), 0, 1), (("rank{}.170", "rank{}.179"), 9 * SECOND, 100)],
    ids=["a stage each", "a later capture"],
)
def test_captures_of_one_process_follow_each_other(tmp_path, names, began, first_id):
    for rank in range(2):
        worker(rank, step=3000).write(tmp_path / f"{names[0].format(rank)}.trace.json")
        worker(rank, began, first_id=first_id).write(tmp_path / f"{names[1].format(rank)}.trace.json")
    trace = gapline.read(tmp_path)
    assert (len(trace.kernels), trace.devices["rank"].tolist(), len(trace.streams)) == (64, [0, 1], 2)
    assert set(trace.collectives.groupby("collective").size()) == {2}
    assert (trace.devices.end_ns - trace.devices.start_ns).tolist() == pytest.approx([32e6] * 2, rel=0.01)
    assert trace.gaps.groupby("device").duration_ns.sum().tolist() == trace.devices.idle_ns.tolist()
    assert (trace.kernels.start_ns > trace.calls.start_ns[trace.kernels.call].to_numpy()).all()
    assert trace.health.check.tolist() == ["several_captures"]

    (tmp_path / f"{names[1].format(1)}.trace.json").unlink()
    with pytest.raises(GaplineError, match="Keep the same captures of every rank"):
        gapline.read(tmp_path)


def test_engines_that_each_count_from_0_are_numbered_by_their_names(tmp_path):
    for number in range(4):
        made = worker(number)
        made.header["distributedInfo"]["rank"] = number % 2
        made.write(tmp_path / f"dp{number // 2}_pp0_tp{number % 2}.pt.trace.json")
    assert sorted(set(map(tuple, rows(gapline.read(tmp_path).calls, "pid", "rank")))) == [(40 + n, n) for n in range(4)]


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("rank1", worker(1, 3600 * SECOND, step=2300)),
        ("rank1", worker(1, 5 * SECOND, step=2300)),
        ("rank1", worker(1, size=4)),
        ("rank0.later", worker(0, 9 * SECOND)),
    ],
    ids=["an hour later", "seconds later", "a larger job", "one rank twice, in a container"],
)
def test_traces_of_different_runs_are_refused(job, name, made):
    made.write(job / f"{name}.pt.trace.json")
    with pytest.raises(GaplineError, match="different runs"):
        gapline.read(job)


@pytest.mark.parametrize(("seconds", "checks"), [(2, []), (3600, ["different_runs"])])
def test_clocks_that_differ_are_a_warning_only_if_far_apart(job, seconds, checks):
    worker(1, seconds * SECOND).write(job / "rank1.pt.trace.json")
    assert gapline.read(job).health.check.tolist() == checks


def test_a_folder_of_runs_says_which_to_name(tmp_path):
    worker(0).write(tmp_path / "monday/a.pt.trace.json")
    with pytest.raises(GaplineError, match=r"Name one of the folders in it.*monday"):
        gapline.read(tmp_path)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"rocprofiler-sdk-tool": [{"metadata": {}', "rocprofv3.*torch.profiler"),
        (b'"Kind","Agent_Id","Queue_Id"\n', "rocprofv3"),
        (b'{"traceEvents": [{"ph": "X", "args": {"BeginNs": "1"}}]}', "from rocprof"),
        (b"NVR\0", "Nsight Compute.*gapline run"),
        (b"Time (%),Total Time (ns)\n", "nsys stats"),
        (b'[{"cat" : "Session", "pid": 1}]', "ONNX Runtime"),
        (b'{"traceEvents": [{"ph": "M", "args": {"name": "MainProcess"}}]}', "Python alone"),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_another_profilers_file_is_named_alone_and_in_a_folder(tmp_path, content, said, pack):
    (tmp_path / "results").write_bytes(pack(content))
    for trace in (tmp_path / "results", tmp_path):
        with pytest.raises(GaplineError, match=said):
            gapline.read(trace)


def test_rocprofv3s_database_is_named(tmp_path):
    with closing(sqlite3.connect(tmp_path / "1_results.db")) as database:
        database.execute("CREATE TABLE rocpd_kernel_dispatch (id)")
    with pytest.raises(GaplineError, match="rocprofv3"):
        gapline.read(tmp_path / "1_results.db")


def test_the_range_profilers_trace_is_named(tmp_path):
    made = Kineto()
    made.call("cudaLaunchKernel", 0, 1)
    made.add("cuda_profiler_range", "gemm", 2, 9, dram__bytes_read=4096)
    with pytest.raises(GaplineError, match=r"range profiler.*profiler_metrics"):
        made.read(tmp_path)
