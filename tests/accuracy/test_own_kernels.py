"""Real runs on a GPU, of which two have their programs and their kernels.json in format 1."""

import lzma
import re
import shutil
from dataclasses import replace

import pytest
from support.command import run_gapline
from support.exports import TRACES

import gapline
from gapline.analysis.counters import bound_by, counted_like, wanted
from gapline.capture import ncu
from gapline.edits.evidence import Observed
from gapline.edits.model import Refusal
from gapline.edits.sources import Sources
from gapline.experiments.offers import carried_out, evidence_of, offers
from gapline.patterns import patterns
from gapline.patterns.shared.in_kernel import edits
from gapline.store import kernels


def reported(capsys, folder, out):
    assert run_gapline(capsys, "report", folder, "--source", folder, "--out", out).code == 0
    return (out / "report.md").read_text()


def test_a_stencil_gets_its_line_its_saving_and_its_patch(capsys, tmp_path):
    """With the indices swapped, a step took 247 µs."""
    folder = TRACES / "kernels/heat"
    diagnosis = gapline.diagnose(gapline.read(folder / "trace.sqlite.xz"), kernels=kernels.load(folder))
    (finding,) = diagnosis.found
    assert (finding.pattern, finding.location) == ("uncoalesced_access", "heat.py:13")
    assert finding.step.step_ns - finding.step_saving_ns == pytest.approx(247e3, rel=0.05)
    swap, reshape = edits(finding.fix.pattern, finding.match)
    assert "j, i = cuda.grid(2)" in swap.apply(Sources(folder)).text("heat.py")
    assert "[(N // 1, N // 256), (1, 256)]" in reshape.apply(Sources(folder)).text("heat.py")
    with pytest.raises(Refusal, match="has changed"):
        reshape.apply(swap.apply(Sources(folder)))
    page = reported(capsys, folder, tmp_path)
    assert "| `heat.py:10` |" in page and "a warp reads `old` in 32 cache lines" in page
    assert "The best of 45 is `1x256`" in page and (tmp_path / "kernel-1.svg").exists()


def test_a_kernels_edit_is_not_held_to_another_finding_on_its_line():
    folder = TRACES / "kernels/heat"
    diagnosis = gapline.diagnose(gapline.read(folder / "trace.sqlite.xz"), kernels=kernels.load(folder))
    (finding,), sources = diagnosis.found, Sources(folder)
    other = replace(finding, fix=replace(finding.fix, pattern=patterns()["accidental_double"]))
    swap = offers(diagnosis, sources, evidence_of(diagnosis, sources, Observed(), ""))[0]
    assert carried_out(swap, replace(diagnosis, found=[finding, other]), sources, "") == [finding]


def test_a_numba_kernel_gets_its_counters_though_lines_change_its_name():
    trace = gapline.read(TRACES / "kernels/heat/trace.sqlite.xz")
    (launch,) = ncu.read(lzma.decompress((TRACES / "kernels/heat/ncu-raw.csv.xz").read_bytes()).decode())
    assert re.search(wanted(trace).names, launch.full_name)
    assert counted_like(trace.kernels["full_name"].iloc[0], launch.grid + launch.block, [launch]) == launch
    assert bound_by(launch) == "cache"


def test_a_trap_gets_no_shape_and_no_all_clear(capsys, tmp_path):
    headline = reported(capsys, TRACES / "kernels/brightest", tmp_path).split("\n")[2]
    assert "the rate at which the GPU can start its many blocks" in headline
    assert "would change what it computes" in headline and "`brightest.py:10`" in headline
    assert len((tmp_path / "findings.csv").read_text().splitlines()) == 1


def test_notes_stay_on_the_lines_that_were_compiled_when_the_file_has_changed(capsys, tmp_path):
    folder = shutil.copytree(TRACES / "kernels/heat", tmp_path / "run")
    (folder / "heat.py").write_text("# Another line.\n" * 40)
    assert "13  new[i, j] = float32(0.25)" in reported(capsys, folder, tmp_path / "out")


def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path):
    stored = (TRACES / "kernels/heat/kernels.json").read_bytes()
    assert kernels.encode(kernels.load(TRACES / "kernels/heat")).count(b"\n") == stored.count(b"\n")
    for damaged in (
        stored[:200],
        stored.replace(b'"format":1', b'"format":2'),
        stored.replace(b"[32,8,1]", b"[0,8,1]"),
    ):
        (tmp_path / kernels.KERNELS).write_bytes(damaged)
        with pytest.raises(gapline.GaplineError, match=r"kernels\.json is damaged"):
            kernels.load(tmp_path)


def test_a_counted_kernel_is_shown_however_idle_the_gpu(capsys, tmp_path):
    """`run --range --counters`, on a kernel that takes 2% of a step. Set-up gave it a tenth of the work."""
    page = reported(capsys, TRACES / "kernels/late", tmp_path)
    assert "`spin` is bound by the number of its instructions, at 97% of the peak" in page
