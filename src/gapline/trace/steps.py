"""The table of steps: each iteration of each process's loops, and whether it is a steady one.

It works on plain columns, so that writing the tables needs no pandas.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gapline.trace.arrays import NEVER, NONE, Array, changes, covered, groups, pick, typical, union
from gapline.trace.job_loops import in_step
from gapline.trace.loops import FEWEST_ITERATIONS, Loop, Sequence, find_loops
from gapline.trace.notes import ATTRIBUTED_STEP, DOMAIN, END_OF_STEPS, TRACED_STEP
from trace_tables.columns import Labels, Table
from trace_tables.schema import GPU_WORK

COLUMNS = ("start_ns", "end_ns", "duration_ns", "pid", "rank", "loop", "kind", "calls", "step_ns", "busy_ns")
KINDS = STEADY, WARM_UP, STALL, ATTRIBUTED, EMPTY = "steady", "warm_up", "stall", "attributed", "empty"

_TELLING_CALLS = ("launch", "graph_launch", "copy", "memset", "wait", "alloc", "free")
_PROFILER_STEP = "ProfilerStep#"
SCALAR_BYTES = 16
_WARMING_UP = 1.3  # times the median step
_STALLED = 2.0  # times the longest step that recurs
_RARE_SHARE = 0.002  # of the steps: a longer step that comes less often than this, or under three times, does not recur


class _Iterations(NamedTuple):
    start: Array
    end: Array
    attributed: Array


def find_steps(
    tables: Mapping[str, Table], step_ns: float | None = None, span: tuple[int, int] = (NEVER, -NEVER)
) -> Table:
    """Loops are numbered over all processes, from the one that takes most time."""
    calls = tables["calls"]
    token, done, crosses = _describe_calls(tables)
    telling = calls["kind"].among(*_TELLING_CALLS) & ~calls["nested"] & ~calls["captured"]
    telling &= (calls["start_ns"] >= span[0]) & (calls["start_ns"] <= span[1])
    computes = calls["kind"].among("launch", "graph_launch")
    hands_over = crosses | calls["kind"].among("wait", "graph_launch")
    copies = tables["memcpys"]
    scalars = copies["direction"].among("DtoH") & (copies["bytes"] <= SCALAR_BYTES) & (copies["call"] != NONE)
    computes[copies["call"][scalars]] = True  # a loop may only read an array, one element at a time
    processes = {int(calls["pid"][rows[0]]): rows for rows in groups(np.flatnonzero(telling), calls["pid"])}

    marked, found = {pid: _marked(tables, pid, span) for pid in processes}, {}
    for pid, rows in processes.items():
        if not marked[pid]:
            threads = changes(calls["tid"][rows])
            sequence = Sequence(token[rows], calls["start_ns"][rows], computes[rows], hands_over[rows] | threads)
            found[pid] = find_loops(sequence, step_ns)
    found |= dict(in_step(tables, processes, found))
    loops = []
    for pid, rows in processes.items():
        start, finish, busy = calls["start_ns"][rows], np.maximum.accumulate(done[rows]), _busy(tables, pid)
        for loop in marked[pid] or _detected(calls, rows, found[pid]):
            first, last = (np.searchsorted(start, times) for times in (loop.start, loop.end))
            if (last > first).any():
                until = np.maximum(pick(finish, last - 1, NEVER), loop.end)
                since = np.maximum(pick(finish, first - 1, NEVER), loop.start)
                loops.append(
                    {
                        "start_ns": loop.start,
                        "end_ns": loop.end,
                        "pid": np.full(len(first), pid, np.int32),
                        "rank": np.full(len(first), calls["rank"][rows[0]], np.int32),
                        "kind": _kinds(until - since, loop.attributed, last == first),
                        "calls": last - first,
                        "step_ns": until - since,
                        "busy_ns": covered(busy, since, until),
                    }
                )
    return _table(loops)


def are_marked(tables: Mapping[str, Table]) -> bool:
    return any(_marked(tables, pid, (NEVER, -NEVER)) for pid in np.unique(tables["calls"]["pid"]))


def step_of_calls(calls: Any, steps: Any) -> Array:
    """For each call, the position of its step among some rows of the table, or NONE."""
    start, end, pid = (np.asarray(steps[name]) for name in ("start_ns", "end_ns", "pid"))
    called, found = np.asarray(calls["start_ns"]), np.full(len(calls["pid"]), NONE)
    for own in groups(np.arange(len(pid)), pid):
        step = pick(own, np.searchsorted(start[own], called, "right") - 1, NONE)
        found = np.where((np.asarray(calls["pid"]) == pid[own[0]]) & (called < end[step]), step, found)
    return found


def _table(loops: list[Table]) -> Table:
    loops.sort(key=lambda loop: -loop["step_ns"][loop["kind"] == KINDS.index(STEADY)].sum())
    types = dict.fromkeys(("start_ns", "end_ns", "calls", "step_ns", "busy_ns"), np.int64)
    table: Table = {
        name: np.concatenate([np.empty(0, kind), *(loop[name] for loop in loops)])
        for name, kind in (types | {"pid": np.int32, "rank": np.int32, "kind": np.int8}).items()
    }
    table["loop"] = np.repeat(np.arange(len(loops), dtype=np.int32), [len(loop["pid"]) for loop in loops])
    order = np.argsort(table["start_ns"], kind="stable")
    table |= {"kind": Labels(table["kind"], KINDS), "duration_ns": table["end_ns"] - table["start_ns"]}
    return {name: table[name][order] for name in COLUMNS}


def _describe_calls(tables: Mapping[str, Table]) -> tuple[Array, Array, Array]:
    """For each call: a number for what it does, when it and its work were done, and whether it copies over the bus."""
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
    return token, done, crosses


def _busy(tables: Mapping[str, Table], pid: int) -> tuple[Array, Array]:
    own = [(tables[name], tables[name]["pid"] == pid) for name in GPU_WORK]
    starts, ends = (np.concatenate([table[edge][rows] for table, rows in own]) for edge in ("start_ns", "end_ns"))
    return union(starts, ends)


def _marked(tables: Mapping[str, Table], pid: int, span: tuple[int, int]) -> list[_Iterations]:
    """The steps that `gapline run --steps` or torch.profiler marked."""
    marks, ranges = tables["marks"], tables["ranges"]
    own = marks["domain"].among(DOMAIN) & marks["name"].among(TRACED_STEP, ATTRIBUTED_STEP, END_OF_STEPS)
    own = np.flatnonzero(own & (marks["pid"] == pid))
    begins, times = np.flatnonzero(~marks["name"][own[:-1]].among(END_OF_STEPS)), marks["time_ns"][own]
    attributed = marks["name"][own[begins]].among(ATTRIBUTED_STEP)
    start, end = times[begins], times[begins + 1]
    if attributed.all():
        own = ranges["name"].each(lambda name: name.startswith(_PROFILER_STEP)) & (ranges["pid"] == pid)
        start = ranges["start_ns"][own]
        end, attributed = np.append(start[1:], ranges["end_ns"][own][-1:]), np.zeros(len(start), bool)
    kept = attributed | ((start >= span[0]) & (end <= span[1]))
    return [] if attributed[kept].all() else [_Iterations(start[kept], end[kept], attributed[kept])]


def _detected(calls: Table, rows: Array, loops: list[Loop]) -> Iterator[_Iterations]:
    """A step begins as the last call before it returns, so it holds the CPU time that leads up to its first."""
    time = calls["start_ns"][rows]
    returned = np.minimum(calls["end_ns"][rows], np.append(time[1:], -NEVER))
    for loop in loops:
        start, called = pick(returned, loop.starts - 1, NEVER), time[loop.starts]
        opens = loop.starts != np.roll(loop.ends, 1)
        start[opens] = np.maximum(start[opens], called[opens] - typical((called - start)[~opens], 0))
        for own in _by_range(calls["range"][rows[(loop.starts + loop.ends) // 2]]):
            yield _Iterations(start[own], returned[loop.ends[own] - 1], np.zeros(len(own), bool))


def _by_range(paths: Labels) -> Iterator[Array]:
    """The same calls under two outermost ranges, as in training and evaluation, are two loops."""
    paths = paths.canonical()
    name = Labels.of(re.sub(r"\d+", "", path.partition(" > ")[0]) for path in paths.names).codes[paths.codes]
    run = np.cumsum(changes(name)) - 1
    name = np.where(np.bincount(run)[run] >= FEWEST_ITERATIONS, name, NONE)
    return (own for own in groups(np.arange(len(name)), name) if len(own) >= min(FEWEST_ITERATIONS, len(name)))


def _kinds(took: Array, attributed: Array, idle: Array) -> Array:
    """torch.profiler begins one more step as it stops, in which nothing happens."""
    empty = np.logical_and.accumulate(idle[::-1])[::-1] & ~attributed.any()
    kind = np.select([attributed, empty], [KINDS.index(ATTRIBUTED), KINDS.index(EMPTY)]).astype(np.int8)
    own = np.flatnonzero(kind == KINDS.index(STEADY))
    ordered = np.sort(took[own])
    usual = ordered[(len(own) - 1) // 2]
    recurring = max(usual, ordered[-min(max(FEWEST_ITERATIONS, int(_RARE_SHARE * len(own))), len(own))])
    kind[own[took[own] > _STALLED * recurring]] = KINDS.index(STALL)
    kind[own[: np.argmax(took[own] <= _WARMING_UP * usual)]] = KINDS.index(WARM_UP)
    return kind
