"""The table of steps: each iteration of each process's loops, and whether it is a steady one.

It works on plain columns, so that writing the tables needs no pandas.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gapline.steps.job_loops import in_step
from gapline.steps.processes import ALWAYS, Process, Processes
from gapline.steps.repeats import FEWEST_ITERATIONS, CallSequence, Repeat, find_loops
from gapline.trace.arrays import NEVER, NONE, Array, changes, groups, pick, typical
from gapline.trace.notes import ATTRIBUTED_STEP, DOMAIN, END_OF_STEPS, TRACED_STEP
from trace_tables import job
from trace_tables.columns import Labels, Table, Tables

COLUMNS = ("start_ns", "end_ns", "duration_ns", "pid", "rank", "loop", "kind", "calls", "step_ns", "busy_ns")
KINDS = STEADY, WARM_UP, STALL, ATTRIBUTED, EMPTY = "steady", "warm_up", "stall", "attributed", "empty"

_PROFILER_STEP = "ProfilerStep#"
_MOST_PHASES = 8  # more names of ranges around one loop are those of its items, such as requests or files
_WARMING_UP = 1.3  # times the median step
_STALLED = 2.0  # times the longest step that recurs
_RARE_SHARE = 0.002  # of the steps: a longer step that comes less often than this, or under three times, does not recur


class _Iterations(NamedTuple):
    start: Array
    end: Array
    attributed: Array

    def within(self, span: tuple[int, int]) -> "_Iterations":
        """Attributed steps are kept wherever they are, since the others have their lines from them."""
        kept = self.attributed | ((self.start >= span[0]) & (self.end <= span[1]))
        return _Iterations(self.start[kept], self.end[kept], self.attributed[kept])


def with_steps(tables: Tables) -> Tables:
    return tables | {"steps": find_steps(tables)}


def find_steps(tables: Mapping[str, Table], step_ns: float | None = None, span: tuple[int, int] = ALWAYS) -> Table:
    """Loops are numbered over all processes, from the one that takes most time."""
    processes = Processes()
    processes.add(tables)
    return steps_of(processes, tables, step_ns, span)


def steps_of(
    every: Processes, tables: Mapping[str, Table], step_ns: float | None = None, span: tuple[int, int] = ALWAYS
) -> Table:
    """`tables` has the marks, the ranges and the collectives. Loops are sought in all calls, whatever the span: in a
    short one, a model's layers would pass for steps."""
    processes = every.calling
    marked = {pid: _marked(tables, pid) for pid in processes}
    found = {pid: find_loops(_sequence(process), step_ns) for pid, process in processes.items() if not marked[pid]}
    found |= dict(in_step(job.launched(tables), {pid: processes[pid]["call"] for pid in found}, found))
    loops = []
    for pid, process in processes.items():
        iterations = marked[pid] or list(_detected(process, found[pid]))
        rank, start, finish = process["rank"][0], process["start_ns"], process["done"]
        np.maximum.accumulate(finish, out=finish)
        for loop in (each.within(span) for each in iterations):
            first, last = (np.searchsorted(start, times) for times in (loop.start, loop.end))
            if (last > first)[~loop.attributed].any():
                until = np.maximum(pick(finish, last - 1, NEVER), loop.end)
                since = np.maximum(pick(finish, first - 1, NEVER), loop.start)
                loops.append(
                    {
                        "start_ns": loop.start,
                        "end_ns": loop.end,
                        "pid": np.full(len(first), pid, np.int32),
                        "rank": np.full(len(first), rank, np.int32),
                        "kind": _kinds(until - since, loop.attributed, last == first),
                        "calls": last - first,
                        "step_ns": until - since,
                        "busy_ns": process.busy_ns(since, until),
                    }
                )
    return _table(loops)


def are_marked(tables: Mapping[str, Table], pids: Array | None = None) -> bool:
    return any(_marked(tables, pid) for pid in (np.unique(tables["calls"]["pid"]) if pids is None else pids))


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


def _sequence(process: Process) -> CallSequence:
    hands_over = process["hands_over"] | changes(process["tid"])
    return CallSequence(process["token"].canonical().codes, process["start_ns"], process["computes"], hands_over)


def _marked(tables: Mapping[str, Table], pid: int) -> list[_Iterations]:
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
    return [] if attributed.all() else [_Iterations(start, end, attributed)]


def _detected(process: Process, loops: list[Repeat]) -> Iterator[_Iterations]:
    """A step begins as the last call before it returns, so it holds the CPU time that leads up to its first."""
    time, returned, outermost = process["start_ns"], process["end_ns"], process["outermost"]
    np.minimum(returned[:-1], time[1:], out=returned[:-1])
    for loop in loops:
        start, called = pick(returned, loop.starts - 1, NEVER), time[loop.starts]
        opens = loop.starts != np.roll(loop.ends, 1)
        start[opens] = np.maximum(start[opens], called[opens] - typical((called - start)[~opens], 0))
        for own in _by_range(outermost[(loop.starts + loop.ends) // 2].canonical().codes):
            yield _Iterations(start[own], returned[loop.ends[own] - 1], np.zeros(len(own), bool))


def _by_range(name: Array) -> Iterator[Array]:
    """The same calls under two outermost ranges, as in training and evaluation, are two loops."""
    run = np.cumsum(changes(name)) - 1
    name = np.where(np.bincount(run)[run] >= FEWEST_ITERATIONS, name, NONE)
    name = name * (len(np.unique(name)) <= _MOST_PHASES)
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
