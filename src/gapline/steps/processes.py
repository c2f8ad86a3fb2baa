"""What the search for steps needs to know of each process. A long trace gives that part by part."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapline.trace.arrays import NEVER, NONE, Array, by_key, covered, groups, union
from trace_tables.columns import Labels, Table, concatenate, select
from trace_tables.schema import GPU_WORK

ALWAYS = NEVER, -NEVER
SCALAR_BYTES = 16

_TELLING_CALLS = ("launch", "graph_launch", "copy", "memset", "wait", "alloc", "free")


@dataclass(frozen=True)
class Process:
    """`process[name]` is a column of the calls that tell what it does. It is made anew each time."""

    calls: list[Mapping[str, Any]] = field(default_factory=list)
    busy: list[Mapping[str, Any]] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return concatenate([{name: part[name]} for part in self.calls])[name]

    def busy_ns(self, starts: Array, ends: Array) -> Array:
        each = (covered((part["starts"], part["ends"]), starts, ends) for part in self.busy)
        return sum(each, np.zeros(len(starts), np.int64))


class Processes:
    def __init__(self, hold: Callable[[Table], Mapping[str, Any]] = dict) -> None:
        """`hold` may put a table on disk."""
        self._hold, self._calls_before = hold, 0
        self._by_pid: dict[int, Process] = defaultdict(Process)

    def add(self, tables: Mapping[str, Table], part: tuple[int, int] = ALWAYS) -> None:
        """Takes the next part of the trace, from tables that also hold what is around it."""
        calls, copies = tables["calls"], tables["memcpys"]
        first, last = np.searchsorted(calls["start_ns"], part).tolist()
        telling = calls["kind"].among(*_TELLING_CALLS) & ~calls["nested"] & ~calls["captured"]
        token, done, crosses = _describe_calls(tables)
        computes = calls["kind"].among("launch", "graph_launch")
        scalars = copies["direction"].among("DtoH") & (copies["bytes"] <= SCALAR_BYTES) & (copies["call"] != NONE)
        computes[copies["call"][scalars]] = True  # a loop may only read an array, one element at a time
        hands_over = crosses | calls["kind"].among("wait", "graph_launch")
        columns = {name: calls[name] for name in ("start_ns", "end_ns", "tid", "rank", "range")}
        columns |= {"token": token, "done": done, "computes": computes, "hands_over": hands_over}
        for rows in groups(first + np.flatnonzero(telling[first:last]), calls["pid"]):
            own = select(columns, rows) | {"call": (rows - first + self._calls_before).astype(np.int32)}
            own["outermost"] = own.pop("range").canonical().renamed(_outermost).canonical()
            self._by_pid[int(calls["pid"][rows[0]])].calls.append(self._hold(own))
        self._calls_before += last - first
        work = concatenate([{name: tables[each][name] for name in ("start_ns", "end_ns", "pid")} for each in GPU_WORK])
        for pid, rows in by_key(work["pid"]):
            starts, ends = union(work["start_ns"][rows].clip(*part), work["end_ns"][rows].clip(*part))
            self._by_pid[pid].busy.append(self._hold({"starts": starts, "ends": ends}))

    @property
    def calling(self) -> dict[int, Process]:
        """Those that make calls."""
        return {pid: process for pid, process in sorted(self._by_pid.items()) if process.calls}


def _outermost(path: str) -> str:
    return re.sub(r"\d+", "", path.partition(" > ")[0])


def _describe_calls(tables: Mapping[str, Table]) -> tuple[Labels, Array, Array]:
    """For each call: a name for what it does, when it and its work were done, and whether it copies over the bus."""
    calls, copies, kernels = tables["calls"], tables["memcpys"], tables["kernels"]
    token, done = calls["name"].codes.astype(np.int32), calls["end_ns"].copy()
    for table in map(tables.__getitem__, GPU_WORK):
        launched = table["call"] != NONE
        np.maximum.at(done, table["call"][launched], table["end_ns"][launched])
    ways = copies["direction"].among("HtoD") + 2 * copies["direction"].among("DtoH")
    pageable = copies["src_kind"].among("pageable") | copies["dst_kind"].among("pageable")
    crosses, names = np.zeros(len(token), bool), len(calls["name"].names)
    for table, kinds in ((copies, ways + 3 * pageable), (kernels, kernels["full_name"].codes.astype(np.int32) + 6)):
        launched = np.flatnonzero(table["call"] != NONE)
        np.maximum.at(token, table["call"][launched], (names + kinds[launched]).astype(np.int32))
    crosses[copies["call"][(ways > 0) & (copies["call"] != NONE)]] = True
    texts = [*calls["name"].names, *(f"copy {kind}" for kind in range(6)), *kernels["full_name"].names]
    return Labels(token, texts), done, crosses
