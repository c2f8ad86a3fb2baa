"""Which parts of a trace are simulated together.

In a program, those are the steady steps of each loop. In a benchmark, they are the runs of each outermost range: each
starts on an idle GPU, and ends with a wait that is nobody's fault.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapline.simulate.steps import Steps
from gapline.trace.arrays import NEVER, NONE, Array, among, covered, groups, pick, union
from gapline.trace.loops import FEWEST_ITERATIONS
from gapline.trace.model import Trace
from gapline.trace.paths import Paths
from gapline.trace.steps import ATTRIBUTED, STEADY
from trace_tables.schema import GPU_WORK

_MOST_RUNS_OF_A_BENCHMARK = 9
_SAMPLED_CALLS, _FEWEST_SAMPLED, _SAMPLED_PLACES = 12_000, 8, 4
_MOST_KINDS_OF_STEP = 10
_SMALLEST_LOOP = 0.02  # of the time in all of a process's loops
_LONGEST_STALLS, _STALL = 10, 4  # with no loop, a pause this many times the tenth longest is a stall


@dataclass(frozen=True, eq=False)
class Scope:
    steps: Steps  # those that are simulated
    attributed: Steps | None  # those that say who made each call
    count: int  # of the program's steps that it stands for
    unit: str  # step, run, or empty for a program with no loop
    wall_ns: int  # all of them together, as recorded
    busy_ns: int
    path: int = NONE  # of a benchmark's range
    loop: int = NONE  # in the table of steps

    @property
    def pid(self) -> int:
        return int(self.steps.pid[0])

    @property
    def fewest(self) -> int:
        """How often a call must come back in the simulated steps to be part of a loop."""
        simulated = len(self.steps.pid)
        if self.steps.overlap:
            return min(FEWEST_ITERATIONS, simulated)
        return FEWEST_ITERATIONS * (simulated if self.unit else 1)


def scopes_of(trace: Trace, steps: pd.DataFrame, paths: Paths, isolate: bool, span: tuple[int, int]) -> Iterator[Scope]:
    telling = ~among(trace.calls["kind"], "query", "other") & trace.calls["start_ns"].between(*span).to_numpy()
    for rows in groups(np.flatnonzero(telling), trace.calls["pid"].to_numpy()):
        process = _Process(trace, rows)
        if len(process.busy[0]) and process.working.any():
            own = steps[steps["pid"] == process.pid]
            runs = process.runs(paths)
            if isolate or process.is_a_benchmark(runs, paths):
                yield from _of_ranges(process, runs, own.iloc[: 0 if isolate else None])
                outside = covered((runs["start"].to_numpy(), runs["end"].to_numpy()), *_bounds(own)) == 0
                yield from () if isolate else _of_loops(own[outside], own)
            elif own["calls"].sum() >= process.working.sum() / 2:
                yield from _of_loops(own, own)
            else:
                yield _of_no_loop(process)


class _Process:
    def __init__(self, trace: Trace, rows: Array) -> None:
        calls = trace.calls
        self.pid, self.ranges = int(calls["pid"].iloc[rows[0]]), trace.ranges
        self.start, self.end = calls["start_ns"].to_numpy()[rows], calls["end_ns"].to_numpy()[rows]
        self.waits = among(calls["kind"], "wait")[rows]
        self.working = among(calls["kind"], "launch", "graph_launch", "copy", "memset")[rows]
        own = [(trace[name], trace[name]["pid"].to_numpy() == self.pid) for name in GPU_WORK]
        self.busy = union(
            *(np.concatenate([t[edge].to_numpy()[rows] for t, rows in own]) for edge in ("start_ns", "end_ns"))
        )

    def runs(self, paths: Paths) -> pd.DataFrame:
        """The outermost ranges that gave the GPU work, less those of one thread that lie within another's."""
        roots = np.flatnonzero((paths.depth == 0) & (self.ranges["pid"].to_numpy() == self.pid))
        reach = np.maximum.accumulate(paths.end[roots])
        roots = roots[np.append(True, reach[1:] > reach[:-1])[: len(roots)]]
        start, limit = paths.start[roots], np.append(paths.start[roots[1:]], -NEVER)[: len(roots)]
        first, after = np.searchsorted(self.start, start), np.searchsorted(self.start, paths.end[roots])
        # A wait that comes straight after a range closes it just as well.
        trailing = np.append(self.waits, False)[after] & (np.append(self.start, 0)[after] < limit)
        last = after - 1 + (trailing & ~self.waits[after - 1])
        end = np.maximum(paths.end[roots], self.end[last])
        running = np.searchsorted(self.busy[0], end) - 1
        closed = self.waits[last] & (pick(self.busy[1], running, NEVER) <= end + 20_000) & (paths.end[roots] <= limit)
        so_far = np.append(0, np.cumsum(self.working))
        runs = {"path": paths.of_range[roots], "start": start, "end": np.minimum(end, limit), "closed": closed}
        return pd.DataFrame(runs | {"calls": after - first})[so_far[after] > so_far[first]]

    def is_a_benchmark(self, runs: pd.DataFrame, paths: Paths) -> bool:
        """Several ranges, each run a few times and waited for. One that repeats, beside its set-up, is a loop."""
        counts = Counter(runs["path"]).values()
        repeats = [count for count in counts if count > 2]
        is_loop = len(repeats) == 1 or max(counts, default=0) > _MOST_RUNS_OF_A_BENCHMARK
        launches = np.diff(np.searchsorted(self.start[self.working], runs[["start", "end"]].to_numpy()))
        return bool(
            len(counts) > 1 and not is_loop and runs["closed"].all() and np.median(launches) >= FEWEST_ITERATIONS
        )


def _of_ranges(process: _Process, runs: pd.DataFrame, steps: pd.DataFrame) -> Iterator[Scope]:
    for path, own in runs.groupby("path", sort=False):
        start, end = own["start"].to_numpy(), own["end"].to_numpy()
        inside = steps[covered((start, end), *_bounds(steps)) > steps["duration_ns"] / 2]
        wall, busy = int((end - start).sum()), int(covered(process.busy, start, end).sum())
        looped = inside["loop"].nunique() == 1 and inside["step_ns"].sum() > wall / 2
        count, unit = (len(inside), "step") if looped else (len(own), "run")
        sample = _sample(process.pid, start, end, own["calls"].to_numpy(), overlap=False)
        yield Scope(sample, None, count, unit, wall, busy, path=int(str(path)))


def _of_loops(steps: pd.DataFrame, every: pd.DataFrame) -> Iterator[Scope]:
    least = _SMALLEST_LOOP * every["step_ns"][every["kind"] == STEADY].sum()
    for loop, own in steps.groupby("loop"):
        steady, attributed = (own[own["kind"] == kind] for kind in (STEADY, ATTRIBUTED))
        if len(steady) and steady["step_ns"].sum() >= least:
            pid = int(own["pid"].iloc[0])
            sample, examples = (
                _sample(pid, *_bounds(some), some["calls"].to_numpy(), overlap=True) if len(some) else None
                for some in (steady, attributed)
            )
            assert sample
            wall, busy = (int(steady[name].sum()) for name in ("step_ns", "busy_ns"))
            yield Scope(sample, examples, len(steady), "step", wall, busy, loop=int(str(loop)))


def _of_no_loop(process: _Process) -> Scope:
    """From the first work to the last, less the few long stalls of start-up."""
    first = process.start[np.argmax(process.working)]
    own = (process.start >= first) & (process.start <= max(process.busy[1][-1], first))
    start, reach = process.start[own], np.maximum.accumulate(process.end[own])
    pauses = start[1:] - reach[:-1] - covered(process.busy, reach[:-1], start[1:])
    usual = np.sort(pauses)[-_LONGEST_STALLS:].min(initial=-NEVER)
    stalls = np.flatnonzero(pauses > max(_STALL * usual, (reach[-1] - first) / 100))
    starts, ends = start[np.append(0, stalls + 1)], reach[np.append(stalls, -1)] + 1
    ends[-1] = max(ends[-1], pick(process.busy[1], np.searchsorted(process.busy[0], ends[-1:]) - 1, NEVER)[0])
    steps = Steps(np.full(len(starts), process.pid), starts, ends, np.ones(len(starts)), overlap=False)
    return Scope(steps, None, 1, "", int((ends - starts).sum()), int(covered(process.busy, starts, ends).sum()))


def _bounds(steps: pd.DataFrame) -> tuple[Array, Array]:
    return steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy()


def _sample(pid: int, start: Array, end: Array, calls: Array, overlap: bool) -> Steps:
    """Of a long loop, steps in a row from a few places. Steps with more calls or fewer, as for work that comes now and
    then, are each sampled too, and weighed by how common they are."""
    wanted = max(int(_SAMPLED_CALLS / max(calls.mean(), 1)), _FEWEST_SAMPLED)
    sizes, kind = np.unique(calls, return_inverse=True)
    kind *= len(sizes) <= _MOST_KINDS_OF_STEP
    chosen = np.arange(len(calls))
    if len(calls) > wanted:
        length = wanted // _SAMPLED_PLACES
        firsts = np.linspace(0, len(calls) - length, _SAMPLED_PLACES).astype(int)
        rare = [own[np.linspace(0, len(own) - 1, FEWEST_ITERATIONS).astype(int)] for own in groups(chosen, kind)]
        neighbours = (np.concatenate(rare)[:, None] + [-1, 0]).clip(min=0)
        chosen = np.union1d(firsts[:, None] + np.arange(length), neighbours)
    weight = (np.bincount(kind) / np.bincount(kind[chosen]))[kind[chosen]]
    return Steps(np.full(len(chosen), pid), start[chosen], end[chosen], weight, overlap)
