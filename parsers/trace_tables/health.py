"""What a trace lacks, so that nobody takes a hole in the recording for an idle GPU."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from trace_tables import ids
from trace_tables.absolute_paths import without_paths
from trace_tables.arrays import NEVER, NONE, Array, by_key, latest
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
    "impossible_times": (
        "warning",
        "Set aside {count} whose recorded times cannot be true, as ROCm gives now and then.",
    ),
    "cut_short": (
        "warning",
        "The profiler dropped events at its limit. Record fewer steps, and give the .xplane.pb in place of the JSON.",
    ),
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
    "different_runs": (
        "warning",
        "By their clocks the ranks were recorded {detail} apart, so they may be of different runs.",
    ),
    "unmatched_collectives": (
        "note",
        "{count} could not be matched with another rank's, so their time is not split into transfer and waiting.",
    ),
    "unaligned_clocks": ("note", "No collective ties the clock of {detail} to the other ranks', so it may be off."),
    "guessed_ranks": ("note", "The trace does not number its ranks, so they are a guess, from the order of {detail}."),
    "other_traces": ("note", "Left out {count} of other captures in the folder, such as {detail}."),
    "idle_traces": ("note", "Left out {count} with no GPU work, such as {detail}."),
    "several_captures": ("note", "The folder has {count} of each process. The time between them is left out."),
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
_WITH_WORK = (("launch", "graph_launch"), ("copy",), ("memset",))
_NOT_READY = 600  # cudaErrorNotReady is an answer to a query, not a failure
# An empty copy or memset gives the GPU no work, and libraries make them. Nearly all return sooner than a real one can.
_QUICKEST_COPY_NS = 1_500
_FEW_COPIES, _FEW_COPIES_SHARE = 5, 0.01  # of the slower ones


Count = tuple[str, str, int]  # a check, the noun for what it counts, and a process


def require_gpu_rows(events: Events, counts: Counter[Count]) -> None:
    if length(events.kernels) or length(events.graphs):
        return
    if lost := sum(amount for (check, _, _), amount in counts.items() if check == "launches_without_kernels"):
        failed = any(check == "failed_calls" for check, _, _ in counts)
        clue = " Here, CUDA calls returned errors, which points to a fault." * failed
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
        "message": Labels.of(without_paths(_message(fault)) for fault in faults),
    }
    rows = concatenate([rows, *earlier])
    keep(rows, np.lexsort((rows["pid"], rows["check"].each(lambda check: [*CHECKS, check].index(check), int))))
    return rows


def _message(fault: Fault) -> str:
    plural = "" if fault.amount == 1 else "es" if fault.noun.endswith(("ch", "ss")) else "s"
    count = f"{fault.amount:,} {fault.noun}{plural}"
    return CHECKS[fault.check][1].format(pid=fault.pid, count=count, detail=fault.detail)


def count(events: Events, span: tuple[int, int] = (NEVER, -NEVER)) -> Counter[Count]:
    """What `faults` needs to know of the calls and the GPU work that begin in a span."""
    calls, without_work = events.calls, lost(events.calls)
    launches = calls["kind"].among("launch", "graph_launch")
    found = [
        ("failed_calls", "CUDA call", calls, _failed(calls)),
        ("launches_without_kernels", "launch", calls, without_work & launches),
        ("whole_graphs", "graph run", events.graphs, np.ones(length(events.graphs), bool)),
    ]
    too_slow_to_be_empty = calls["end"] - calls["start"] >= _QUICKEST_COPY_NS
    for kind in ("copy", "memset"):
        made, noun = calls["kind"].among(kind), f"{kind} call"
        found.append(("made", noun, calls, made))
        found.append(("copies_without_work", noun, calls, made & without_work & too_slow_to_be_empty))
    for work in (events.kernels, events.memcpys, events.memsets, events.graphs):
        orphans = (work["call"] == NONE) & ~work.get("unified", np.False_)
        found.append(("work_without_launch", "GPU operation", work, orphans))
    counts = Counter[Count]()
    for check, noun, rows, chosen in found:
        starts, pids = rows["start"][chosen], rows["pid"][chosen]
        counts.update(
            {(check, noun, pid): len(own) for pid, own in by_key(pids[(starts >= span[0]) & (starts < span[1])])}
        )
    return counts


def faults(events: Events, counts: Counter[Count]) -> Iterator[Fault]:
    for (check, noun, pid), amount in sorted(counts.items()):
        made = counts["made", noun, pid]  # of copies and memsets alone, of which a few may be empty
        if check != "made" and amount >= min(made, max(_FEW_COPIES, _FEW_COPIES_SHARE * made)):
            yield Fault(check, pid, amount, noun)
    if not any(map(length, (events.kernels, events.memcpys, events.memsets, events.graphs))):
        yield Fault("no_gpu_data")

    ranges = events.ranges
    pids, forgotten = ids.pid(ranges["thread"]), ranges["forgotten"]
    for pid, rows in by_key(pids[~ranges["closed"] & ~forgotten]):
        yield Fault("unclosed_ranges", pid, len(rows), "NVTX range")
    names = ranges["name"][forgotten]
    for pid, rows in by_key(pids[forgotten]):
        yield Fault("missing_pops", pid, len(rows), "NVTX range", repr(names[rows[:1]].tolist()[0][:80]))


def lost(calls: Table) -> Array:
    """The calls that should have given the GPU work, and have none."""
    found = calls["kind"].among(*chain(*_WITH_WORK)) & (calls["result"] <= 0)
    found &= ~(calls["ran"] | calls["captured"] | calls["nested"])
    # A runtime call may leave its work to the driver call within it, which has an id of its own.
    for kinds in _WITH_WORK if calls["nested"].any() else ():
        alike = calls["kind"].among(*kinds)
        if (inner := alike & calls["nested"] & calls["ran"]).any():
            for _, rows in by_key(calls["thread"]):
                outer = rows[latest(~calls["nested"][rows])[inner[rows]]]
                found[outer[alike[outer]]] = False
    return found


def _failed(calls: Table) -> Array:
    return (calls["result"] > 0) & (calls["result"] != _NOT_READY) & ~calls["kind"].among("query")
