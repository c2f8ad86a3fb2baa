"""The table of steps: each iteration of each process's loops, its kind, and whether it is a steady one.

It works on plain columns, so that writing the tables needs no pandas.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from gapline.steps import outliers, sorting
from gapline.steps.job_loops import in_step
from gapline.steps.line_loops import loop_of_lines
from gapline.steps.loops import find_loops, fits
from gapline.steps.marked import LoopTurns, marked_turns, plain_turns
from gapline.steps.outliers import ATTRIBUTED, CAPTURE, EMPTY, LABELS, STALL, STEADY, WARM_UP
from gapline.steps.processes import ALWAYS, UNSEEN_WORK_NS, Does, Process, Processes
from gapline.steps.sequence import CallSequence, Repeat
from gapline.trace.arrays import NEVER, Array, pick, typical
from trace_tables import job
from trace_tables.columns import Labels, Table, Tables, select

_TYPES = dict.fromkeys(("start_ns", "end_ns", "calls", "step_ns", "busy_ns", "done_ns"), np.int64)
_TYPES |= {"pid": np.int32, "rank": np.int32, "kind": np.int8}  # type: ignore[dict-item]
COLUMNS = (
    *("start_ns", "end_ns", "duration_ns", "pid", "rank", "loop", "kind", "calls", "step_ns", "busy_ns"),
    *("done_ns", "name"),
)

_NO_REQUESTS_NS = 20_000_000  # no scheduler takes this long between two passes
_CATCHING_UP = 0.8  # of the host's time. Steps that the GPU ends this much sooner were queued behind other work


def with_steps(tables: Tables) -> Tables:
    return tables | {"steps": find_steps(tables)}


def find_steps(
    tables: Mapping[str, Table], step_ns: float | None = None, span: tuple[int, int] = ALWAYS, *, marks: bool = True
) -> Table:
    """Loops are numbered over all processes, from the one that takes most time. Each kind of step is a loop."""
    processes = Processes()
    processes.add(tables)
    return steps_of(processes, tables, step_ns, span, marks=marks)


def steps_of(
    every: Processes,
    tables: Mapping[str, Table],
    step_ns: float | None = None,
    span: tuple[int, int] = ALWAYS,
    *,
    marks: bool = True,
) -> Table:
    """`tables` has the marks, the ranges and the collectives. Loops are sought in all calls, whatever the span: in a
    short one, a model's layers would pass for steps."""
    processes = every.calling
    marked = {pid: turns for pid in processes if marks and (turns := marked_turns(tables, pid))}
    found = {pid: _loops_of(processes[pid], pid, tables, step_ns) for pid in processes if pid not in marked}
    found |= dict(in_step(job.launched(tables), {pid: processes[pid]["call"] for pid in found}, found))
    kinds = []
    for pid, process in processes.items():
        timeline = _ProcessSteps(process, pid, span)
        kinds += timeline.kinds([marked[pid]] if pid in marked else list(map(timeline.turns_of, found[pid])), step_ns)
    return _table(kinds)


def _loops_of(process: Process, pid: int, tables: Mapping[str, Table], step_ns: float | None) -> list[Repeat]:
    calls = CallSequence(process)
    return find_loops(calls, loop_of_lines(tables["marks"], pid, calls), step_ns)


class _ProcessSteps:
    def __init__(self, process: Process, pid: int, span: tuple[int, int]) -> None:
        self._process, self._pid, self._span, self._calls = process, pid, span, CallSequence(process)
        self._returned, self._done = process["end_ns"], process["done"]
        np.minimum(self._returned[:-1], self._calls.time[1:], out=self._returned[:-1])
        np.maximum.accumulate(self._done, out=self._done)  # when each call and all before it were, with their work

    def turns_of(self, loop: Repeat) -> LoopTurns:
        """A step begins as the last call before it returns, so it holds the CPU time that leads up to its first."""
        start, called = pick(self._returned, loop.starts - 1, NEVER), self._calls.time[loop.starts]
        opens = loop.starts != np.roll(loop.ends, 1)
        start[opens] = np.maximum(start[opens], called[opens] - typical((called - start)[~opens], 0))
        return plain_turns(start, self._returned[loop.ends - 1])

    def kinds(self, loops: list[LoopTurns], step_ns: float | None) -> list[Table]:
        kinds = [kind for turns in loops for kind in self._sorted(self._trimmed(turns), step_ns)]
        if len(unnamed := [kind for kind in kinds if not kind["name"][0]]) > 1:
            names = sorting.names_of([Repeat(kind["first"], kind["last"]) for kind in unnamed], self._calls)
            for kind, name in zip(unnamed, names, strict=True):
                kind["name"][:] = name
        return kinds

    def _trimmed(self, turns: LoopTurns) -> LoopTurns:
        """Attributed steps are kept wherever they are, since the others have their lines from them."""
        start, end = turns.start.copy(), turns.end.copy()
        if turns.source in ("server", "profiler"):
            start[0] = self._after_unseen_work(start[0], end[0])
        if turns.source == "server":
            end = self._less_waits_for_requests(start, end)
        within = (start >= self._span[0]) & (end <= self._span[1])
        return turns._replace(start=start, end=end).take(turns.attributed | within)

    def _after_unseen_work(self, start: int, end: int) -> int:
        """The first step may begin by waiting for the one before, which the recording holds only in part, or not."""
        rows = np.arange(*np.searchsorted(self._calls.time, [start, end]))
        earlier_ns = np.cumsum(self._calls.gpu_ns[rows])
        waited = (self._returned[rows] - self._calls.time[rows]) * self._calls.do(Does.BLOCKS, rows)
        unseen = (waited > UNSEEN_WORK_NS) & (earlier_ns < waited / 10) & (earlier_ns < earlier_ns[-1:] / 10)
        return int(self._returned[rows[unseen]].max(initial=start))

    def _less_waits_for_requests(self, start: Array, end: Array) -> Array:
        """A server samples after its range of a pass, so the last step goes on as far as the others do."""
        time = self._calls.time
        first, last = np.searchsorted(time, start), np.searchsorted(time, end)
        most = int((last - first)[:-1].max(initial=2 * (last - first)[-1]))
        last[-1] = max(last[-1], min(first[-1] + most, len(time)))
        end[-1] = max(end[-1], self._returned[last[-1] - 1])
        done = np.maximum(pick(self._done, last - 1, NEVER), start)
        has_none = end - done > np.maximum(done - start, _NO_REQUESTS_NS)
        return np.where(has_none, np.maximum(pick(self._returned, last - 1, NEVER), start) + 1, end)

    def _sorted(self, turns: LoopTurns, step_ns: float | None) -> Iterator[Table]:
        steps = self._measured(turns)
        if not steps["calls"][~turns.attributed].any():
            return
        mean = steps["busy_ns"].mean(), steps["step_ns"].mean()
        is_timed_as_one = turns.source == "gapline" or (step_ns and fits(step_ns, *mean))
        if turns.source != "server" and not is_timed_as_one:
            steps["name"] = sorting.kinds_among(Repeat(steps["first"], steps["last"]), steps["busy_ns"], self._calls)
        set_aside = self._set_aside(steps, turns)
        for name in dict.fromkeys(steps["name"]):
            own = steps["name"] == name
            yield self._labelled(select(steps, own), set_aside[own])

    def _labelled(self, steps: Table, set_aside: Array) -> Table:
        """After a stall, the GPU ends the steps that have queued up faster than the host can make them. That is not
        the loop's pace, once the stall itself does not count."""
        labels = _labels(steps["step_ns"], set_aside.copy())
        steady, host_ns = labels == LABELS.index(STEADY), steps["end_ns"] - steps["start_ns"]
        if steps["step_ns"][steady].sum() < _CATCHING_UP * host_ns[steady].sum():
            blocked = np.append(0, np.cumsum((self._returned - self._calls.time) * self._calls.do(Does.BLOCKS)))
            host_ns -= blocked[steps["last"]] - blocked[steps["first"]]
            if steps["step_ns"][steady].sum() < _CATCHING_UP * host_ns[steady].sum():
                steps["step_ns"] = np.maximum(steps["step_ns"], host_ns)
                labels = _labels(steps["step_ns"], set_aside)
        return steps | {"kind": labels}

    def _measured(self, turns: LoopTurns) -> Table:
        """A step's time runs from when the work of all steps before it was done to when its own is."""
        first, last = (np.searchsorted(self._calls.time, times) for times in (turns.start, turns.end))
        until = np.maximum(pick(self._done, last - 1, NEVER), turns.end)
        since = np.maximum(pick(self._done, first - 1, NEVER), turns.start)
        since = np.maximum(since, np.minimum(self._process.earlier_work_ends, until - 1))
        return {
            "start_ns": turns.start,
            "end_ns": turns.end,
            "pid": np.full(len(first), self._pid, np.int32),
            "rank": np.full(len(first), self._process.calls[0]["rank"][0], np.int32),
            "calls": last - first,
            "step_ns": until - since,
            "busy_ns": self._process.busy_ns(since, until),
            "done_ns": until,
            "name": turns.name,
            "first": first,
            "last": last,
        }

    def _set_aside(self, steps: Table, turns: LoopTurns) -> Array:
        """The label of each step that is not steady, whatever its time."""
        # torch.profiler begins one more step as it stops, in which nothing happens.
        empty = np.logical_and.accumulate(steps["calls"][::-1] == 0)[::-1] & ~turns.attributed.any()
        captures = self._process.captured_launches(turns.start, turns.end) > steps["calls"]
        for row in np.flatnonzero(captures).tolist():  # a loop that captures a graph and runs it has that as its step
            captures[row] = not self._calls.do(Does.RUNS_A_GRAPH, slice(steps["first"][row], steps["last"][row])).any()
        labels = [LABELS.index(label) for label in (ATTRIBUTED, CAPTURE, EMPTY)]
        return np.select([turns.attributed, captures, empty], labels, LABELS.index(STEADY)).astype(np.int8)


def _labels(took: Array, labels: Array) -> Array:
    own = np.flatnonzero(labels == LABELS.index(STEADY))
    if len(own):
        labels[own[outliers.stalled(took[own])]] = LABELS.index(STALL)
        labels[own[outliers.warming_up(took[own])]] = LABELS.index(WARM_UP)
    return labels


def _table(kinds: list[Table]) -> Table:
    kinds.sort(key=lambda kind: -kind["step_ns"][kind["kind"] == LABELS.index(STEADY)].sum())
    table: Table = {
        name: np.concatenate([np.empty(0, dtype), *(kind[name] for kind in kinds)]) for name, dtype in _TYPES.items()
    }
    table["loop"] = np.repeat(np.arange(len(kinds), dtype=np.int32), [len(kind["pid"]) for kind in kinds])
    table["name"] = Labels(table["loop"], [kind["name"][0] for kind in kinds]).canonical()
    table |= {"kind": Labels(table["kind"], LABELS), "duration_ns": table["end_ns"] - table["start_ns"]}
    order = np.argsort(table["start_ns"], kind="stable")
    return {name: table[name][order] for name in COLUMNS}
