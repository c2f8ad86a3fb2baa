"""Which parts of a trace are simulated together.

In a program, those are the steady steps of each loop. In a benchmark, they are the runs of each outermost range: each
starts on an idle GPU, and ends with a wait that is nobody's fault. Ranks that share collectives are
simulated together, and any other process by itself.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapline.simulate.sample import Sample
from gapline.steps.jobs import Job, simulated_ranks
from gapline.steps.kind import StepKind, instances_of
from gapline.steps.repeats import FEWEST_ITERATIONS
from gapline.steps.table import ATTRIBUTED, STEADY, are_marked
from gapline.trace.arrays import NEVER, NONE, Array, among, by_key, covered, distinct, groups, pick
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths
from gapline.trace.ranks import busy_of
from trace_tables.schema import GPU_WORK

_MOST_RUNS_OF_A_BENCHMARK, _MOST_RANGES_OF_A_BENCHMARK = 9, 200
_SAMPLED_CALLS, _FEWEST_SAMPLED, _SAMPLED_PLACES = 6000, 8, 4
_MOST_KINDS_OF_STEP = 10
_SMALLEST_LOOP = 0.02  # of the time in all of a process's loops
_LONGEST_STALLS, _STALL = 10, 4  # with no loop, a pause this many times the tenth longest is a stall


def kinds_of(
    trace: Trace, steps: pd.DataFrame, paths: RangePaths, isolate: bool, span: tuple[int, int]
) -> Iterator[StepKind]:
    telling = ~among(trace.calls["kind"], "query", "other") & trace.calls["start_ns"].between(*span).to_numpy()
    pids = trace.calls["pid"].to_numpy()
    calls_of = {int(pids[rows[0]]): rows for rows in groups(np.flatnonzero(telling), pids)}
    job = Job(trace, span)
    joined = [] if isolate else list(_of_job(job, steps, paths, calls_of))
    yield from joined
    for pid, rows in calls_of.items():
        own = steps[steps["pid"] == pid]
        if joined and pid in job.pids:
            if joined[0].loop != NONE and pid in joined[0].sample.pids:  # loops that are this rank's alone
                yield from _of_loops(job, own[~own["loop"].isin(job.loops)], own)
        elif (process := _Process(trace, rows)).works:
            runs = process.runs(paths)
            if isolate or process.is_a_benchmark(runs, paths):
                yield from _of_ranges(job, process, paths, runs, own.iloc[: 0 if isolate else None])
                outside = covered((runs["start"].to_numpy(), runs["end"].to_numpy()), *_bounds(own)) == 0
                yield from () if isolate else _of_loops(job, own[outside], own)
            elif process.is_a_loop(own):
                yield from _of_loops(job, own, own)
            else:
                yield _of_no_loop(job, process)


class _Process:
    """Or several, taken as one."""

    def __init__(self, trace: Trace, rows: Array) -> None:
        calls = trace.calls
        self.pids, self.ranges = distinct(calls["pid"].to_numpy()[rows]), trace.ranges
        self.start, self.end = calls["start_ns"].to_numpy()[rows], calls["end_ns"].to_numpy()[rows]
        self.rows, self.waits = rows, among(calls["kind"], "wait")[rows]
        self.working = among(calls["kind"], "launch", "graph_launch", "copy", "memset")[rows]
        self.busy = busy_of(trace, self.pids)
        self.works = bool(len(self.busy[0]) and self.working.any())
        self.marked = are_marked(trace.plain(), self.pids)

    def is_a_loop(self, steps: pd.DataFrame) -> bool:
        """Marked steps need not hold most of the work, as others run unmarked before them."""
        return bool(steps["calls"].sum() >= (1 if self.marked else self.working.sum() / 2))

    def runs(self, paths: RangePaths) -> pd.DataFrame:
        """The outermost ranges that gave the GPU work, less those of one thread that lie within another's."""
        roots = np.flatnonzero((paths.depth == 0) & np.isin(self.ranges["pid"].to_numpy(), self.pids))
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

    def is_a_benchmark(self, runs: pd.DataFrame, paths: RangePaths) -> bool:
        """Several ranges, each run a few times and waited for. One that repeats, beside its set-up, is a loop."""
        counts = Counter(runs["path"]).values()
        repeats = [count for count in counts if count > 2]
        is_loop = self.marked or len(repeats) == 1 or max(counts, default=0) > _MOST_RUNS_OF_A_BENCHMARK
        is_loop |= len(counts) > _MOST_RANGES_OF_A_BENCHMARK  # each step has a name of its own, such as its file's
        launches = np.diff(np.searchsorted(self.start[self.working], runs[["start", "end"]].to_numpy()))
        return bool(
            len(counts) > 1 and not is_loop and runs["closed"].all() and np.median(launches) >= FEWEST_ITERATIONS
        )


def _of_job(job: Job, steps: pd.DataFrame, paths: RangePaths, calls_of: dict[int, Array]) -> Iterator[StepKind]:
    """The loops of a rank that has the usual number of steps, with the same steps of the others."""
    if len(job.pids) < 2:
        return
    counts = steps["pid"].value_counts().reindex(job.pids, fill_value=0).sort_values(kind="stable")
    pid = counts.index[len(counts) // 2]
    process, own = _Process(job.trace, calls_of[pid]), steps[steps["pid"] == pid]
    if process.is_a_benchmark(process.runs(paths), paths):
        return
    for loop in own["loop"].unique() if process.is_a_loop(own) else ():
        if len(rows := job.same_steps(steps, loop)) > 1:
            yield from _of_loop(job, steps, rows, own)
    if not job.loops:
        yield _of_no_loop(job, _Process(job.trace, np.sort(np.concatenate([calls_of[pid] for pid in job.pids]))))


def _of_ranges(
    job: Job, process: _Process, paths: RangePaths, runs: pd.DataFrame, steps: pd.DataFrame
) -> Iterator[StepKind]:
    for path, own in runs.groupby("path", sort=False):
        start, end = own["start"].to_numpy(), own["end"].to_numpy()
        inside = steps[covered((start, end), *_bounds(steps)) > steps["duration_ns"] / 2]
        instances = instances_of(process.pids[0], start, end, end - start, covered(process.busy, start, end))
        looped = inside["loop"].nunique() == 1 and inside["step_ns"].sum() > (end - start).sum() / 2
        count, unit = (len(inside), "step") if looped else (len(own), "run")
        sample = _sample(process.pids, start[None], end[None], own["calls"].to_numpy(), overlap=False)
        ranks = job.ranks(process.pids, start[None], end[None], count)
        path = int(str(path))
        yield StepKind(paths.text(path), unit, instances, count, sample, None, path, NONE, ranks)


def _of_loops(job: Job, steps: pd.DataFrame, every: pd.DataFrame) -> Iterator[StepKind]:
    for _, rows in by_key(steps["loop"].to_numpy()):
        yield from _of_loop(job, steps, rows[None], every)


def _of_loop(job: Job, steps: pd.DataFrame, rows: Array, every: pd.DataFrame) -> Iterator[StepKind]:
    """`rows` are positions in `steps`: a row for each process, and a column for each step."""
    pid, start, end, calls, took, busy, loop = (
        steps[name].to_numpy()[rows] for name in ("pid", "start_ns", "end_ns", "calls", "step_ns", "busy_ns", "loop")
    )
    steady, attributed = (among(steps["kind"], kind)[rows].mean(axis=0) > 0.5 for kind in (STEADY, ATTRIBUTED))
    least = _SMALLEST_LOOP * every["step_ns"][every["kind"] == STEADY].sum()
    count = int(steady.sum())
    # Two steps are too few to go by, unless they are all there is.
    if count < (1 if every["loop"].min() in loop else FEWEST_ITERATIONS) or took[0, steady].sum() < least:
        return
    if count == 1:  # nothing shows that the ranks begin apart in every step, so the first to begin starts the clock
        first = start[:, steady].min()
        took[:, steady], start[:, steady] = (start + took)[:, steady].max() - first, first
    ranks = job.ranks(pid[:, 0], start[:, steady], end[:, steady], count)
    some = simulated_ranks(ranks, calls[:, steady].mean())
    sample, examples = (
        _sample(pid[some, 0], start[some][:, own], end[some][:, own], calls[some][:, own].sum(axis=0), overlap=True)
        if own.any()
        else None
        for own in (steady, attributed)
    )
    assert sample
    instances = instances_of(*(column[:, steady] for column in (pid, start, end, took, busy)))
    yield StepKind("", "step", instances, count, sample, examples, NONE, int(loop[some[0], steady][0]), ranks)


def _of_no_loop(job: Job, process: _Process) -> StepKind:
    """From the first work to the last, less the few long stalls of start-up."""
    first = process.start[np.argmax(process.working)]
    own = (process.start >= first) & (process.start <= max(process.busy[1][-1], first))
    done = job.trace.calls["end_ns"].to_numpy().copy()
    for table in (job.trace[name].query(f"call != {NONE}") for name in GPU_WORK):
        np.maximum.at(done, table["call"].to_numpy(), table["end_ns"].to_numpy())
    start, reach = process.start[own], np.maximum.accumulate(done[process.rows[own]])
    pauses = start[1:] - reach[:-1] - covered(process.busy, reach[:-1], start[1:])
    usual = float(min(np.sort(pauses)[-_LONGEST_STALLS:], default=0))
    stalls = np.flatnonzero(pauses > max(_STALL * usual, (reach[-1] - first) / 100))
    starts, ends = start[np.append(0, stalls + 1)], reach[np.append(stalls, -1)] + 1
    # Work with no call, as when pages migrate, may come after that of the last call.
    last = pick(process.busy[1], np.searchsorted(process.busy[0], [max(ends[-1], job.span[1])]) - 1, NEVER)[0]
    ends[-1] = max(last, start[-1]) + 1
    each = (len(process.pids), 1)
    ranks = job.ranks(process.pids, np.tile(starts, each), np.tile(ends, each), 1)
    pids = process.pids[simulated_ranks(ranks, len(start) / len(process.pids))]
    pid = np.repeat(pids, len(starts))
    steps = Sample(pid, np.tile(starts, len(pids)), np.tile(ends, len(pids)), np.ones(len(pid)), overlap=False)
    busy = covered(busy_of(job.trace, pids[:1]), starts, ends)
    # Until the first work, the GPU may have been busy with some that was queued before the capture began.
    took = ends - starts
    took[0] -= np.clip(process.busy[0][0] - starts[0], 0, took[0])
    return StepKind("", "", instances_of(pids[0], starts, ends, took, busy), 1, steps, None, NONE, NONE, ranks)


def _bounds(steps: pd.DataFrame) -> tuple[Array, Array]:
    return steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy()


def _sample(pids: Array, start: Array, end: Array, calls: Array, overlap: bool) -> Sample:
    """Of a long loop, steps in a row from a few places. Steps with more calls or fewer, as for work that comes now and
    then, are each sampled too, and weighed by how common they are. The times have a row for each process."""
    wanted = max(int(_SAMPLED_CALLS / max(calls.mean(), 1)), _FEWEST_SAMPLED)
    sizes, kind = np.unique(calls, return_inverse=True)
    kind *= len(sizes) <= _MOST_KINDS_OF_STEP
    chosen = np.arange(len(calls))
    if len(calls) > wanted:
        length = wanted // _SAMPLED_PLACES
        firsts = np.linspace(0, len(calls) - length, _SAMPLED_PLACES).astype(int)
        in_rows = np.unique(firsts[:, None] + np.arange(length))
        seen = np.bincount(kind[in_rows], minlength=len(sizes))
        rare = groups(chosen[seen[kind] < FEWEST_ITERATIONS], kind)
        more = np.array([own[np.linspace(0, len(own) - 1, FEWEST_ITERATIONS).astype(int)] for own in rare], int)
        chosen = np.union1d(in_rows, np.append(more - 1, more).clip(min=0))
    weight = (np.bincount(kind) / np.bincount(kind[chosen]))[kind[chosen]]
    start, end = start[:, chosen].ravel(), end[:, chosen].ravel()
    return Sample(np.repeat(pids, len(chosen)), start, end, np.tile(weight, len(pids)), overlap)
