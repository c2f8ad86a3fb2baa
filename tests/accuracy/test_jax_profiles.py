"""What jax.profiler.trace wrote on an H200 for benchmarks/programs/jax_steps.py, against nsys on the same programs."""

import gzip
import json
import lzma
import shutil
from collections import Counter
from functools import cache

import pytest
from support.command import run_gapline
from support.exports import TRACES, rows

import gapline

FOLDER = TRACES / "jax"
LAUNCH = ("name", "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "registers", "shared_bytes")


@cache
def read(name):
    return gapline.read(FOLDER / name)


@pytest.mark.parametrize("name", ["upload.xplane.pb.xz", "readback-unmarked.xplane.pb.xz", "looped.trace.json.gz"])
def test_the_work_and_its_steps_are_those_that_nsys_saw(name):
    ours, nsys = read(name), read(f"{name.partition('.')[0]}.sqlite.xz")
    assert sorted(ours.kernels.name) == sorted(nsys.kernels.name)
    # XLA tunes each process's products and fusions anew, so some have other shapes.
    alike = Counter(map(tuple, rows(ours.kernels, *LAUNCH))) & Counter(map(tuple, rows(nsys.kernels, *LAUNCH)))
    assert alike.total() >= len(nsys.kernels) / 2
    assert ours.kernels.duration_ns.sum() == pytest.approx(nsys.kernels.duration_ns.sum(), rel=0.05)
    copies = ("direction", "src_kind", "dst_kind", "bytes")
    assert rows(ours.memcpys, *copies) == rows(nsys.memcpys, *copies)
    for kind in ("launch", "graph_launch", "copy"):
        assert (ours.calls.kind == kind).sum() == (nsys.calls.kind == kind).sum()
    assert (ours.syncs.waits_for == "stream").sum() == (nsys.syncs.waits_for == "stream").sum()
    assert len(ours.steps) == len(nsys.steps) == 8
    assert ours.health.empty


def test_the_card_is_the_one_that_nsys_describes():
    facts = ("name", "sm_count", "compute_major", "memory_bytes_per_s", "clock_hz", "warp_size")
    assert rows(read("upload.xplane.pb.xz").devices, *facts) == rows(read("upload.sqlite.xz").devices, *facts)


def test_both_files_of_a_profile_give_the_same_events():
    whole, viewers = read("readback.xplane.pb.xz"), read("readback.trace.json.gz")
    for table in ("kernels", "memcpys", "calls", "ranges", "operators"):
        text = [column for column in ("name", "location", "range") if column in whole[table]]
        assert rows(whole[table], *text) == rows(viewers[table], *text)
        assert (whole[table].duration_ns - viewers[table].duration_ns).abs().max() <= 2


@pytest.mark.parametrize(
    ("name", "pattern", "line"), [("readback", "readback_in_loop", 40), ("upload", "pageable_copy", 49)]
)
def test_the_cause_is_named_at_its_function(name, pattern, line):
    first = gapline.diagnose(read(f"{name}.xplane.pb.xz")).findings.iloc[0]
    assert (first.pattern, first.location) == (pattern, f"jax_steps.py:{line}")
    assert "JAX" in first.fix


def test_the_whole_wait_for_a_value_is_the_readbacks():
    diagnosis = gapline.diagnose(read("readback.xplane.pb.xz"))
    (step,) = diagnosis.kinds
    (finding,) = diagnosis.found
    assert step.step_ns - finding.step_saving_ns == pytest.approx(388_000, rel=0.15), "the fixed program's step"


def test_the_programs_annotations_are_ranges_and_xlas_own_scopes_are_not():
    trace = read("looped.trace.json.gz")
    assert set(trace.ranges.name) == {"iterate", *(f"ProfilerStep#{step}" for step in range(8))}
    assert set(trace.operators.name) == {"PjitFunction(iterate)"}


def test_the_log_folder_gives_its_newest_run_to_the_report_and_the_diff(tmp_path, capsys):
    for run, name in (("2026_01_02_09_00_00", "upload"), ("2026_01_02_10_00_00", "readback")):
        folder = tmp_path / "log/plugins/profile" / run
        folder.mkdir(parents=True)
        (folder / "host.xplane.pb").write_bytes(lzma.decompress((FOLDER / f"{name}.xplane.pb.xz").read_bytes()))
        for copy in ("host.trace.json.gz", "perfetto_trace.json.gz"):
            shutil.copy(FOLDER / "readback.trace.json.gz", folder / copy)
    trace = gapline.read(tmp_path / "log")
    assert (set(trace.memcpys.direction), trace.devices.name[0]) == ({"DtoH"}, "NVIDIA H200")
    assert (trace.health.check.tolist(), "09_00_00" in trace.health.message[0]) == (["other_traces"], True)

    assert run_gapline(capsys, "report", tmp_path / "log", "--out", tmp_path).code == 0
    assert json.loads((tmp_path / "report.json").read_text())["findings"][0]["pattern"] == "readback_in_loop"
    done = run_gapline(capsys, "diff", tmp_path / "log", tmp_path / "log/plugins/profile/2026_01_02_09_00_00")
    assert (done.code, "pageable" in done.out) == (1, True)


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        ("readback.xplane.pb.xz", lambda data: lzma.decompress(data)[:-999], "damaged or truncated"),
        ("readback.trace.json.gz", lambda data: data[:-999], "damaged or truncated"),
        ("readback.trace.json.gz", lambda data: gzip.decompress(data).replace(b":GPU:", b":TPU:"), "a TPU"),
    ],
)
def test_a_profile_that_cannot_be_read_says_why(tmp_path, name, spoil, said):
    (tmp_path / "profile").write_bytes(spoil((FOLDER / name).read_bytes()))
    with pytest.raises(gapline.GaplineError, match=said):
        gapline.read(tmp_path / "profile")


def test_a_file_at_the_viewers_limit_is_said_to_be_cut_short(monkeypatch):
    monkeypatch.setattr("xla_tidy.profile._MOST_EVENTS_IN_JSON", 100)
    assert gapline.read(FOLDER / "readback.trace.json.gz").health.check.tolist() == ["cut_short"]
