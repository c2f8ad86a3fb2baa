"""What the search for steps needs to know of each process. A long trace gives that part by part."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any

import numpy as np

from gapline.trace.arrays import NEVER, NONE, Array, by_key, covered, groups, union
from trace_tables.columns import Labels, Table, concatenate, select
from trace_tables.paths import SEPARATOR
from trace_tables.schema import GPU_WORK

ALWAYS = NEVER, -NEVER
SCALAR_BYTES = 16  # a complex number
UNSEEN_WORK_NS = 1_000_000  # a delay this long, with no work of the trace's to explain it, is for work from before it
PROFILER_STEP = "ProfilerStep#"

_TELLING_CALLS = ("launch", "graph_launch", "copy", "memset", "wait", "alloc", "free")
_OPTIMISER_RANGE = "Optimizer.step#"  # PyTorch's own


class Does(IntFlag):
    COMPUTES = 1
    RUNS_A_GRAPH = 2
    UPLOADS = 4
    READS = 8  # downloads, or waits
    BLOCKS = 16
    UPDATES = 32  # is part of an optimiser's step


@dataclass
class Process:
    """`process[name]` is a column of the calls that tell what it does. It is made anew each time."""

    calls: list[Mapping[str, Any]] = field(default_factory=list)
    busy: list[Mapping[str, Any]] = field(default_factory=list)
    captured: list[Mapping[str, Any]] = field(default_factory=list)  # launches that only went into a graph
    earlier_work_ends: int = NEVER  # that which was launched before the recording began

    def __getitem__(self, name: str) -> Any:
        return concatenate([{name: part[name]} for part in self.calls])[name]

    def busy_ns(self, starts: Array, ends: Array) -> Array:
        each = (covered((part["starts"], part["ends"]), starts, ends) for part in self.busy)
        return sum(each, np.zeros(len(starts), np.int64))

    def captured_launches(self, starts: Array, ends: Array) -> Array:
        each = (np.searchsorted(part["times"], ends) - np.searchsorted(part["times"], starts) for part in self.captured)
        return sum(each, np.zeros(len(starts), np.int64))


class Processes:
    def __init__(self, hold: Callable[[Table], Mapping[str, Any]] = dict) -> None:
        """`hold` may put a table on disk."""
        self._hold, self._calls_before = hold, 0
        self._by_pid: dict[int, Process] = defaultdict(Process)

    def add(self, tables: Mapping[str, Table], part: tuple[int, int] = ALWAYS) -> None:
        """Takes the next part of the trace, from tables that also hold what is around it."""
        self._add_work(tables, part)
        calls = tables["calls"]
        first, last = np.searchsorted(calls["start_ns"], part).tolist()
        telling = (calls["kind"].among(*_TELLING_CALLS) & ~calls["nested"])[first:last]
        captured = calls["captured"][first:last]
        columns = {name: calls[name] for name in ("start_ns", "end_ns", "tid", "rank", "range", "frame")}
        columns |= {"token": _tokens(tables), "does": _what_calls_do(tables)} | _their_work(tables)
        for rows in groups(first + np.flatnonzero(telling & ~captured), calls["pid"]):
            own = select(columns, rows) | {"call": (rows - first + self._calls_before).astype(np.int32)}
            own["outermost"] = own.pop("range").canonical().renamed(_outermost).canonical()
            self._by_pid[int(calls["pid"][rows[0]])].calls.append(self._hold(own))
        for rows in groups(first + np.flatnonzero(telling & captured), calls["pid"]):
            self._by_pid[int(calls["pid"][rows[0]])].captured.append(self._hold({"times": calls["start_ns"][rows]}))
        self._calls_before += last - first

    def _add_work(self, tables: Mapping[str, Table], part: tuple[int, int]) -> None:
        kernels = tables["kernels"]
        for pid, rows in by_key(kernels["pid"]):
            if not self._by_pid[pid].busy:
                self._by_pid[pid].earlier_work_ends = _end_of_earlier_work(kernels, rows, tables["calls"])
        work = concatenate([{name: tables[each][name] for name in ("start_ns", "end_ns", "pid")} for each in GPU_WORK])
        for pid, rows in by_key(work["pid"]):
            starts, ends = union(work["start_ns"][rows].clip(*part), work["end_ns"][rows].clip(*part))
            self._by_pid[pid].busy.append(self._hold({"starts": starts, "ends": ends}))

    @property
    def calling(self) -> dict[int, Process]:
        """Those that make calls."""
        return {pid: process for pid, process in sorted(self._by_pid.items()) if process.calls}


def _end_of_earlier_work(kernels: Table, rows: Array, calls: Table) -> int:
    """The recording may hold that work with no launches, or only show that its own first kernel had to queue."""
    first = int(np.argmax(kernels["call"][rows] != NONE))
    call, began = kernels["call"][rows[first]], kernels["start_ns"][rows[first]]
    recorded_ns = began - calls["start_ns"][0] if call != NONE else 0  # beside which a time slice is short
    if call != NONE and began - calls["end_ns"][call] > max(UNSEEN_WORK_NS, recorded_ns / 4):
        return int(began)
    return int(kernels["end_ns"][rows[:first]].max(initial=NEVER))


def _outermost(path: str) -> str:
    """The name of the program's own outermost range, less its numbers."""
    own = (name for name in path.split(SEPARATOR, 2) if not name.startswith(PROFILER_STEP))
    return re.sub(r"\d+", "", next(own, ""))


def _tokens(tables: Mapping[str, Table]) -> Labels:
    """A name for what each call does: that of its kernel, of its sort of copy, or else of its function."""
    calls, copies, kernels = tables["calls"], tables["memcpys"], tables["kernels"]
    direction = copies["direction"].among("HtoD") + 2 * copies["direction"].among("DtoH")
    pageable = copies["src_kind"].among("pageable") | copies["dst_kind"].among("pageable")
    sorts = Labels(direction + 3 * pageable, [f"copy {sort}" for sort in range(6)])
    token, names = calls["name"].codes.astype(np.int32), list(calls["name"].names)
    for table, labels in ((copies, sorts), (kernels, kernels["full_name"])):
        launched = table["call"] != NONE
        np.maximum.at(token, table["call"][launched], labels.codes[launched].astype(np.int32) + len(names))
        names += labels.names
    return Labels(token, names)


def _what_calls_do(tables: Mapping[str, Table]) -> Array:
    calls, copies = tables["calls"], tables["memcpys"]

    def copying(flags: Array) -> Array:
        return copies["call"][flags & (copies["call"] != NONE)]

    downloads, does = copies["direction"].among("DtoH"), np.zeros(len(calls["pid"]), np.uint8)
    for flag, chosen in (
        (Does.COMPUTES, calls["kind"].among("launch", "graph_launch")),
        (Does.COMPUTES, copying(downloads & (copies["bytes"] <= SCALAR_BYTES))),  # a loop may only read elements
        (Does.RUNS_A_GRAPH, calls["kind"].among("graph_launch")),
        (Does.UPLOADS, copying(copies["direction"].among("HtoD"))),
        (Does.READS, copying(downloads)),
        (Does.READS, calls["kind"].among("wait")),
        (Does.BLOCKS, calls["blocking"]),
        (Does.UPDATES, calls["range"].each(lambda path: _OPTIMISER_RANGE in path)),
    ):
        does[chosen] |= np.uint8(flag)
    return does


def _their_work(tables: Mapping[str, Table]) -> Table:
    """When each call and its work were done, and how long that work ran."""
    done = tables["calls"]["end_ns"].copy()
    ran = np.zeros(len(done), np.float32)
    for table in map(tables.__getitem__, GPU_WORK):
        launched = table["call"] != NONE
        np.maximum.at(done, table["call"][launched], table["end_ns"][launched])
        np.add.at(ran, table["call"][launched], table["duration_ns"][launched].astype(np.float32))
    return {"done": done, "gpu_ns": ran}
