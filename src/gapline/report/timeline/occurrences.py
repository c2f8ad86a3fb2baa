"""When a finding occurred, in the recording."""

from typing import NamedTuple

import numpy as np

from gapline.analysis.findings import Finding
from gapline.patterns.shared.pattern import Family
from gapline.trace.arrays import Array

# A close-up has about two steps' occurrences, within these limits. Of a finding that a step has once, it has four.
_STEPS, _FEWEST, _MOST, _OF_A_RARE_ONE = 2, 6, 30, 3


class CloseUp(NamedTuple):
    pid: int
    start: int
    end: int


def times_of(finding: Finding) -> tuple[Array, Array]:
    """When each call of its step began and ended. For a finding on a busy GPU, when its work did."""
    calls = finding.step.calls
    on_gpu = calls.enqueues_work & (finding.fix.pattern.family == Family.BUSY)
    return np.where(on_gpu, calls.gpu_start, calls.start), np.where(on_gpu, calls.gpu_end, calls.end)


def close_up(finding: Finding) -> CloseUp:
    """A few occurrences in a row that took a typical time, on the trace's clock."""
    calls, rows = finding.step.calls, finding.match.calls
    on_its_rank = rows[calls.column("rank")[rows] == finding.rank]
    rows = rows[calls.process[rows] == calls.process[on_its_rank[0] if len(on_its_rank) else rows[0]]]
    a_step = len(rows) / finding.step.sample.size
    further = min(int(np.clip(a_step * _STEPS, _FEWEST, _MOST)) if a_step > 2 else _OF_A_RARE_ONE, len(rows) - 1)
    starts, ends = (np.sort(times[rows]) for times in times_of(finding))
    starts, ends = starts[: len(rows) - further], ends[further:]
    typical = np.argsort(ends - starts, kind="stable")[(len(starts) - 1) // 3]  # longer ones span a pause
    start, end = int(starts[typical]), int(ends[typical])
    if len(starts) == 1:  # these are all there are, so the time that they cost lies before them
        start = max(min(start, end - int(finding.step_saving_ns)), int(finding.step.sample.start.min()))
    return CloseUp(int(calls.column("pid")[rows[0]]), start, end)
