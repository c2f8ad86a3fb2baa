"""Nothing is misread in silence."""

import lzma
import sqlite3
from contextlib import closing

import pytest
from support.exports import KERNEL, MEMCPY, Export, global_id, recorded, rows, unpacked

import gapline
from nsys_tidy.scrub import scrub
from trace_tables import limits


@pytest.fixture
def export():
    export = Export()
    export.launch(0, 1, 2)
    return export


@pytest.mark.parametrize("loss", [f"DROP TABLE {MEMCPY}", f"DELETE FROM {MEMCPY} WHERE copyKind = 1"])
def test_lost_copies_are_a_warning(tmp_path, loss):
    trace = gapline.read(unpacked("train", tmp_path, loss))
    lost = len(recorded("train").memcpys) - len(trace.memcpys)
    assert rows(trace.health, "check", "severity", "count") == [["copies_without_work", "warning", lost]]


@pytest.mark.parametrize(("duration", "checks"), [(300, []), (3000, ["copies_without_work"])])
def test_a_memset_that_returns_at_once_was_empty(export, tmp_path, duration, checks):
    export.call("cudaMemsetAsync", 10, 10 + duration)
    assert export.read(tmp_path).health.check.tolist() == checks


def test_forgotten_pops_leave_the_paths_as_they_were(tmp_path):
    sql = "UPDATE NVTX_EVENTS SET end = NULL WHERE textId IN (SELECT id FROM StringIds WHERE value = 'step')"
    trace, whole = gapline.read(unpacked("train", tmp_path, sql)), recorded("train")
    assert trace.kernels.range.tolist() == whole.kernels.range.tolist()
    assert rows(trace.health, "check", "count") == [["missing_pops", (whole.ranges.name == "step").sum()]]


@pytest.mark.parametrize("name", ["step {}".format, lambda step: chr(0x4E00 + step)], ids=["counted", "all different"])
def test_more_forgotten_pops_than_may_nest(export, tmp_path, name):
    for step in range(limits.RANGE_DEPTH + 1):
        export.nvtx(name(step), step)
    assert set(export.read(tmp_path).ranges.depth) == {0}


def test_an_error_that_nsys_logged_is_shown_and_kept_without_its_paths(export, tmp_path):
    text = "CUDA tracing could not start: CUPTI_ERROR_UNKNOWN (999) in /home/SECRET/lib.so"
    export.add("DIAGNOSTIC_EVENT", globalPid=global_id(1), severity=3, text=text)
    export.add("DIAGNOSTIC_EVENT", globalPid=global_id(1), severity=2, text="No OpenGL events collected.")
    (message,) = export.read(tmp_path).health.message
    assert "could not start: CUPTI_ERROR_UNKNOWN (999)" in message
    scrub(tmp_path / "made.sqlite", tmp_path / "clean.xz")
    assert gapline.read(tmp_path / "clean.xz").health.message.tolist() == [message]
    assert b"SECRET" not in lzma.decompress((tmp_path / "clean.xz").read_bytes())


def test_an_unknown_schema_is_a_warning(export, tmp_path):
    export.add("META_DATA_EXPORT", name="EXPORT_SCHEMA_VERSION", value="4.0.0")
    assert export.read(tmp_path).health.check.tolist() == ["unknown_schema"]


def test_helpers_get_no_note_and_silent_users_of_cuda_share_one(export, tmp_path):
    for pid in range(2, 25):
        export.add("DIAGNOSTIC_EVENT", globalPid=global_id(pid), text="No CUDA events collected.")
    assert export.read(tmp_path).health.empty
    export.add("DIAGNOSTIC_EVENT", globalPid=global_id(2), text="CUDA injection initialized successfully.")
    export.nvtx("work", 0, 9, (3, 3))
    assert rows(export.read(tmp_path).health, "check", "count") == [["silent_process", 2]]


def test_the_rows_in_a_live_write_ahead_log_are_read(tmp_path):
    path = unpacked("multi", tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; DELETE FROM {KERNEL} WHERE rowid > 40")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        assert len(gapline.read(path).kernels) == 40
        assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_the_capture_is_longer_than_the_gpus_work():
    meta = dict(rows(recorded("multi").meta, "name", "value"))
    assert (meta["start_ns"], meta["end_ns"]) == ("0", "2283245556")
