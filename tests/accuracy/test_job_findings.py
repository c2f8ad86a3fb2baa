"""Findings on real jobs of several ranks, and on other people's torch.profiler traces."""

import shutil

import pandas as pd
import pytest
from support.exports import TRACES, read_once, recorded
from support.reports import cells, report_on

import gapline
from gapline.analysis import breakdown

MS = 1_000_000


def late(findings):
    return findings[findings.pattern == "late_rank"]


@pytest.mark.parametrize(("trace", "line"), [("late-rank.sqlite.xz", 18), ("late-rank", 16)])
def test_the_rank_that_sleeps(trace, line):
    """A step took 35.8 ms, and 11.0 ms without the sleep. torch.profiler gives the function's first line."""
    findings = gapline.diagnose(gapline.read(TRACES / trace)).findings
    first = findings.iloc[0]
    assert (first.pattern, first["rank"], first.location) == ("late_rank", 1, f"ranks.py:{line}")
    assert first.step_saving_ns == pytest.approx(24.8 * MS, abs=1.8 * MS)
    assert len(late(findings)) == 1
    assert "host_bound" not in set(findings.pattern)


def test_waiting_is_not_busy_time():
    diagnosis = gapline.diagnose(recorded("late-rank"))
    ranks = diagnosis.ranks.set_index("rank")
    assert ranks.waiting_ns[1] == 0
    assert (ranks.waiting_ns[[0, 2]] > 25 * MS).all()
    assert ranks.transfer_ns.tolist() == pytest.approx([4.9 * MS] * 3, rel=0.02)
    assert diagnosis.kinds[0].busy_ns == pytest.approx(5.2 * MS, rel=0.02)
    assert cells(report_on(diagnosis.trace).sections, "Rank") == (1, 2, 0)


@pytest.mark.parametrize("ranks", [[0], [0, 2]])
def test_without_the_late_rank_waiting_is_not_called_transfer(tmp_path, ranks):
    for rank in ranks:
        shutil.copy(TRACES / f"late-rank/rank{rank}.pt.trace.json.xz", tmp_path)
    diagnosis = gapline.diagnose(gapline.read(tmp_path))
    assert diagnosis.ranks.unmatched_ns.mean() == pytest.approx(39 * MS, rel=0.02)
    assert not diagnosis.ranks.transfer_ns.any()
    assert not {"late_rank", "exposed_communication"} & set(diagnosis.findings.pattern)


def test_one_step_on_eight_ranks(corpus):
    diagnosis = gapline.diagnose(read_once(corpus / "kineto/dlrm_8ranks"))
    assert diagnosis.findings.loc[0, ["pattern", "rank", "form"]].tolist() == ["late_rank", 7, "start"]
    assert len(diagnosis.kinds) == 1


def test_collectives_with_no_calls(corpus):
    diagnosis = gapline.diagnose(read_once(corpus / "kineto/rocm_ddp_4ranks_merged.json.gz"))
    (finding,) = report_on(diagnosis.trace).findings
    assert (finding.pattern, finding.rank, finding.count, finding.saving_ns) == ("late_rank", 3, 21, None)
    assert diagnosis.findings["rank"].tolist() == [3]
    assert pd.isna(diagnosis.findings.saving_ns[0])
    assert breakdown.busy_ns(breakdown.focused(diagnosis)[0]) == pytest.approx(4 * 3.59 * MS, rel=0.01)


def test_reading_an_array_by_element(corpus):
    """Copying it once took the function from 183.2 ms to 49.6 ms."""
    findings = gapline.diagnose(read_once(corpus / "kineto/d2h_sync_1_per_item_copy.json.xz")).findings
    assert list(findings.pattern) == ["readback_in_loop", "unexplained_time"]
    assert set(findings.location) == {"first_sum.py:4"}
    assert findings.step_cost_ns[1] / findings.step_ns[1] == pytest.approx(49.6 / 183.2, abs=0.05)
    assert findings.saving_ns[0] == pytest.approx(133.6 * MS, abs=18 * MS)


def test_a_loader_with_no_workers(corpus):
    """Four workers took a step from 176.3 ms to 126.5 ms, both under the profiler."""
    first = gapline.diagnose(read_once(corpus / "kineto/resnet_workers0.json.xz")).found[0]
    assert (first.pattern, first.location) == ("host_bound", "resnet50_profiler_api.py:42")
    assert [first.saving_ns / 6, first.step_saving_ns] == pytest.approx([49.8 * MS] * 2, abs=17.6 * MS)


@pytest.mark.parametrize(
    ("name", "step_ms", "busy_ms"),
    [
        ("rocm_mi250_train.json.gz", 9.3, 0.149),  # its second step is empty
        ("rocm_vllm_graph.json.gz", 10.7, 10.7),  # its work waited for some from before the capture
    ],
)
def test_the_time_of_a_short_trace(corpus, name, step_ms, busy_ms):
    (loop,) = gapline.diagnose(read_once(corpus / "kineto" / name)).kinds
    assert [loop.recorded_ns, loop.busy_ns] == pytest.approx([step_ms * MS, busy_ms * MS], rel=0.01)
    assert not loop.time.distrust
