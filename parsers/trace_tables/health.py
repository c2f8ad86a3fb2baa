"""What a trace lacks, so that nobody takes a hole in the recording for an idle GPU."""

from collections.abc import Iterable, Iterator

import numpy as np

from trace_tables import ids
from trace_tables.arrays import NONE, Array, by_key, latest
from trace_tables.columns import Labels, Table, concatenate, keep, length
from trace_tables.errors import TraceError
from trace_tables.events import Events, Fault

# check: severity, message. A warning means that figures may be wrong or incomplete.
CHECKS = {
    "no_gpu_data": ("warning", "The trace has no GPU data: no kernel, copy, memset or graph was recorded."),
    "profiler_error": ("warning", "The profiler logged an error: {detail}"),
    "unknown_schema": (
        "warning",
        "The trace has schema version {detail}, which is newer than gapline knows, so it may be misread. "
        "Upgrade gapline.",
    ),
    "unknown_events": ("warning", "Left out {count} of the category {detail}, which gapline does not know."),
    "launches_without_kernels": (
        "warning",
        "Process {pid} made {count} with no GPU work recorded, so the GPU may have been busier than it looks.",
    ),
    "copies_without_work": (
        "warning",
        "Process {pid} made {count} with no GPU work recorded. Unless they were empty or stayed on the host, "
        "the GPU was busier than it looks.",
    ),
    "dropped_events": ("warning", "The profiler dropped {count} of process {pid}."),
    "invalid_rows": ("warning", "Left out {count} with a missing time or an end before the start."),
    "unnamed_rows": ("warning", "The export's table of strings lacks {count}, shown as (unnamed)."),
    "unsure_devices": (
        "warning",
        "{count} used one CUDA device number, and this export does not say which GPU each saw. "
        "They are shown on one GPU; export with nsys 2025.1 or later to tell.",
    ),
    "missing_pops": (
        "warning",
        "Process {pid} never closed {count}, the first named {detail}. Each is taken to end where the next of its "
        "name begins. Look for a push with no pop.",
    ),
    "missing_ranks": ("warning", "The trace lacks {detail}, so a rank that the others wait for may be unseen."),
    "unmatched_collectives": (
        "note",
        "{count} could not be matched with another rank's, so their time is not split into transfer and waiting.",
    ),
    "unaligned_clocks": ("note", "No collective ties the clock of {detail} to the other ranks', so it may be off."),
    "guessed_ranks": ("note", "The trace does not number its ranks, so they are a guess, from the order of {detail}."),
    "other_traces": ("note", "Left out {count} of another kind in the folder, such as {detail}."),
    "failed_calls": ("note", "Process {pid} made {count} that returned an error."),
    "work_without_launch": ("note", "Process {pid} has {count} with no launch in the trace, so no range or line."),
    "whole_graphs": (
        "note",
        "Process {pid} has {count} traced as a whole: busy time, but with no rows among the kernels. "
        "Record with --cuda-graph-trace=node to see inside.",
    ),
    "silent_process": (
        "note",
        "{count} started CUDA or opened NVTX ranges, but recorded no CUDA events ({detail}). "
        "One that used the GPU was killed, or forked where it should be spawned.",
    ),
    "newer_driver": ("note", "The CUDA driver was newer than the nsys that recorded, which may lose events."),
    "unified_memory_untraced": ("note", "Unified memory could not be traced, so its migrations look like idle time."),
    "unclosed_ranges": ("note", "Process {pid} left {count} open until the end of the trace."),
}
_NOT_READY = 600  # cudaErrorNotReady is an answer to a query, not a failure
# An empty copy or memset gives the GPU no work, and libraries make them. Nearly all return sooner than a real one can.
_QUICKEST_COPY_NS = 1_500
_FEW_COPIES, _FEW_COPIES_SHARE = 5, 0.01  # of the slower ones


def require_gpu_rows(events: Events) -> None:
    if length(events.kernels) or length(events.graphs):
        return
    if lost := int(_lost(events.calls, "launch", "graph_launch").sum()):
        clue = " Here, CUDA calls returned errors, which points to a fault." * bool(_failed(events.calls).any())
        raise TraceError(
            f"{events.name} has {lost:,} launch{'es' * (lost > 1)} but no kernels, so the GPU was not recorded. "
            f"{events.why_no_kernels}{clue}"
        )


def table(faults: Iterable[Fault], *earlier: Table) -> Table:
    """The rows of these faults and of the earlier tables, in the order of CHECKS."""
    faults = list(faults)
    rows: Table = {
        "check": Labels.of(fault.check for fault in faults),
        "severity": Labels.of(CHECKS[fault.check][0] for fault in faults),
        "pid": np.array([fault.pid for fault in faults], np.int32),
        "count": np.array([fault.amount for fault in faults], np.int64),
        "message": Labels.of(map(_message, faults)),
    }
    rows = concatenate([rows, *earlier])
    keep(rows, np.lexsort((rows["pid"], rows["check"].each(lambda check: [*CHECKS, check].index(check), int))))
    return rows


def _message(fault: Fault) -> str:
    plural = "" if fault.amount == 1 else "es" if fault.noun.endswith(("ch", "ss")) else "s"
    count = f"{fault.amount:,} {fault.noun}{plural}"
    return CHECKS[fault.check][1].format(pid=fault.pid, count=count, detail=fault.detail)


def faults(events: Events) -> Iterator[Fault]:
    calls, ranges = events.calls, events.ranges
    yield from _by_process("failed_calls", calls["pid"][_failed(calls)], "CUDA call")
    yield from _by_process("launches_without_kernels", calls["pid"][_lost(calls, "launch", "graph_launch")], "launch")
    for kind in ("copy", "memset"):
        lost = _lost(calls, kind)
        lost[lost] = calls["end"][lost] - calls["start"][lost] >= _QUICKEST_COPY_NS
        made = {pid: len(rows) for pid, rows in by_key(calls["pid"][calls["kind"].among(kind)])}
        for fault in _by_process("copies_without_work", calls["pid"][lost], f"{kind} call"):
            if fault.amount >= min(made[fault.pid], max(_FEW_COPIES, _FEW_COPIES_SHARE * made[fault.pid])):
                yield fault

    work = (events.kernels, events.memcpys, events.memsets, events.graphs)
    if not any(map(length, work)):
        yield Fault("no_gpu_data")
    orphans = [table["pid"][(table["call"] == NONE) & ~table.get("unified", np.False_)] for table in work]
    yield from _by_process("work_without_launch", np.concatenate(orphans), "GPU operation")
    yield from _by_process("whole_graphs", events.graphs["pid"], "graph run")

    pids, forgotten = ids.pid(ranges["thread"]), ranges["forgotten"]
    yield from _by_process("unclosed_ranges", pids[~ranges["closed"] & ~forgotten], "NVTX range")
    names = ranges["name"][forgotten]
    for pid, rows in by_key(pids[forgotten]):
        yield Fault("missing_pops", pid, len(rows), "NVTX range", repr(names[rows[:1]].tolist()[0][:80]))


def _by_process(check: str, pids: Array, noun: str) -> Iterator[Fault]:
    return (Fault(check, pid, len(rows), noun) for pid, rows in by_key(pids))


def _lost(calls: Table, *kinds: str) -> Array:
    """The calls of these kinds that should have given the GPU work, and have none."""
    chosen = calls["kind"].among(*kinds)
    lost = chosen & ~(calls["ran"] | calls["captured"] | calls["nested"]) & (calls["result"] <= 0)
    # A runtime call may leave its work to the driver call within it, which has an id of its own.
    if (inner := chosen & calls["nested"] & calls["ran"]).any():
        for _, rows in by_key(calls["thread"]):
            lost[rows[latest(~calls["nested"][rows])[inner[rows]]]] = False
    return lost


def _failed(calls: Table) -> Array:
    return (calls["result"] > 0) & (calls["result"] != _NOT_READY) & ~calls["kind"].among("query")
