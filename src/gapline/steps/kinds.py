"""Parts a trace into its kinds of step.

Ranks that share collectives have their kinds together, and any other process has its own.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapline.simulate.sample import Sample
from gapline.steps.benchmarks import is_a_benchmark, runs_of
from gapline.steps.host_calls import HostCalls
from gapline.steps.jobs import Job, simulated_ranks
from gapline.steps.kind import StepKind, instances_of
from gapline.steps.marked import PASSES
from gapline.steps.outliers import ATTRIBUTED, STEADY, steady_runs
from gapline.steps.sampling import sample_of
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NONE, Array, among, by_key, covered, groups
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths
from gapline.trace.ranks import busy_of

_SMALLEST_LOOP = 0.02  # of the time in all of a process's loops. No fix of a smaller one would be noticed


def kinds_of(
    trace: Trace, steps: pd.DataFrame, paths: RangePaths, isolate: bool, span: tuple[int, int]
) -> Iterator[StepKind]:
    telling = ~among(trace.calls["kind"], "query", "other") & trace.calls["start_ns"].between(*span).to_numpy()
    pids = trace.calls["pid"].to_numpy()
    rows_of = {int(pids[rows[0]]): rows for rows in groups(np.flatnonzero(telling), pids)}
    job = Job(trace, span)
    shared = [] if isolate else list(_of_job(job, steps, paths, rows_of))
    yield from shared
    for pid, rows in rows_of.items():
        own = steps[steps["pid"] == pid]
        if not (shared and pid in job.pids):
            yield from _of_process(job, HostCalls(trace, rows), own, paths, isolate)
        elif shared[0].is_a_loop and pid in shared[0].sample.pids:  # it may also have loops of its own
            yield from _of_loops(job, own[~own["loop"].isin(job.loops)], own)


def _of_process(
    job: Job, calls: HostCalls, steps: pd.DataFrame, paths: RangePaths, isolate: bool
) -> Iterator[StepKind]:
    if not calls.give_the_gpu_work or (calls.only_capture_a_graph and not calls.steps_are_marked):
        return
    runs = runs_of(calls, paths)
    if isolate:
        yield from _of_ranges(job, calls, paths, runs, steps.iloc[:0])
    elif is_a_benchmark(calls, runs):
        yield from _of_ranges(job, calls, paths, runs, steps)
        yield from _of_loops(job, steps[_time_inside(runs, steps) == 0], steps)
    elif _is_a_loop(calls, steps):
        yield from _of_loops(job, steps, steps)
    else:
        yield _of_no_loop(job, calls)


def _of_job(job: Job, steps: pd.DataFrame, paths: RangePaths, rows_of: dict[int, Array]) -> Iterator[StepKind]:
    """The loops of a rank that has the usual number of steps, with the same steps of the others."""
    if len(job.pids) < 2:
        return
    counts = steps["pid"].value_counts().reindex(job.pids, fill_value=0).sort_values(kind="stable")
    pid = counts.index[len(counts) // 2]
    calls, own = HostCalls(job.trace, rows_of[pid]), steps[steps["pid"] == pid]
    if is_a_benchmark(calls, runs_of(calls, paths)):
        return
    for loop in own["loop"].unique() if _is_a_loop(calls, own) else ():
        if len(rows := job.same_steps(steps, loop)) > 1:
            yield from _of_loop(job, steps, rows, _least_ns(own), own["loop"].min())
    if not job.loops:
        yield _of_no_loop(job, HostCalls(job.trace, np.sort(np.concatenate([rows_of[pid] for pid in job.pids]))))


def _is_a_loop(calls: HostCalls, steps: pd.DataFrame) -> bool:
    """Steps hold most of its calls, or of its GPU's time where start-up makes many. Marked ones need not, as others run
    unmarked before them."""
    if calls.steps_are_marked:
        return bool(steps["calls"].any())
    busy_ns = (calls.busy[1] - calls.busy[0]).sum()
    hold_the_work = (steps["kind"] == STEADY).sum() >= FEWEST_ITERATIONS and steps["busy_ns"].sum() > busy_ns / 2
    return bool(hold_the_work or steps["calls"].sum() >= (calls.enqueue_work | calls.captured).sum() / 2)


def _time_inside(runs: pd.DataFrame, steps: pd.DataFrame) -> Array:
    spans = runs["start"].to_numpy(), runs["end"].to_numpy()
    return covered(spans, steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy())


def _of_ranges(
    job: Job, calls: HostCalls, paths: RangePaths, runs: pd.DataFrame, steps: pd.DataFrame
) -> Iterator[StepKind]:
    took = (runs["end"] - runs["start"]).to_numpy()
    busy, launches = covered(calls.busy, runs["start"].to_numpy(), runs["end"].to_numpy()), runs["launches"].to_numpy()
    for path, every in by_key(runs["path"].to_numpy()):
        rows = every[steady_runs(took[every], busy[every], launches[every])]
        own = runs.iloc[rows]
        start, end = own["start"].to_numpy(), own["end"].to_numpy()
        inside = steps[_time_inside(own, steps) > steps["duration_ns"] / 2]
        is_one_loop = inside["loop"].nunique() == 1 and len(inside) > len(own)
        holds_a_loop = is_one_loop and inside["step_ns"].sum() > (end - start).sum() / 2
        count, unit = (len(inside), "step") if holds_a_loop else (len(own), "run")
        instances = instances_of(calls.pids[0], start, end, end, took[rows], busy[rows])
        sample = sample_of(
            calls.pids, start[None], end[None], (end - start)[None], own["calls"].to_numpy(), overlap=False
        )
        ranks = job.ranks(calls.pids, start[None], end[None], count)
        yield StepKind(paths.text(path), unit, instances, count, sample, None, path, NONE, ranks)


def _of_loops(job: Job, steps: pd.DataFrame, every: pd.DataFrame) -> Iterator[StepKind]:
    least_ns, longest = _least_ns(every), every["loop"].min()
    for _, rows in by_key(steps["loop"].to_numpy()):
        yield from _of_loop(job, steps, rows[None], least_ns, longest)


def _least_ns(steps: pd.DataFrame) -> float:
    return _SMALLEST_LOOP * steps["step_ns"][steps["kind"] == STEADY].sum()


def _of_loop(job: Job, steps: pd.DataFrame, rows: Array, least_ns: float, longest: int) -> Iterator[StepKind]:
    """`rows` are positions in `steps`: a row for each process, and a column for each step."""
    steady, attributed = (
        rows[:, among(steps["kind"], label)[rows].mean(axis=0) > 0.5] for label in (STEADY, ATTRIBUTED)
    )
    pid, loop, start, end, done, took, busy, calls = (
        steps[name].to_numpy()[steady]
        for name in ("pid", "loop", "start_ns", "end_ns", "done_ns", "step_ns", "busy_ns", "calls")
    )
    count, name = steady.shape[1], str(steps["name"].iloc[rows[0, 0]]) if rows.size else ""
    # Two steps are too few to go by, unless they are all there is, or are known for what they are.
    if not (count and (name in PASSES or longest in loop or count >= FEWEST_ITERATIONS)):
        return
    if took[0].sum() < least_ns and name not in PASSES:
        return
    if count == 1 and len(rows) > 1:  # nothing shows that the ranks begin apart in every step
        took[:], start[:] = done.max() - (done - took).min(), start.min()
    ranks = job.ranks(pid[:, 0], start, end, count)
    some = simulated_ranks(ranks, calls.mean())
    sample = sample_of(pid[some, 0], start[some], end[some], took[some], calls[some].sum(axis=0), overlap=True)
    instances = instances_of(pid, start, end, done, took, busy)
    slowed = Sample.of_all(steps.iloc[attributed[some].ravel()]) if attributed.size else None
    yield StepKind(name, "step", instances, count, sample, slowed, NONE, int(loop[some[0], 0]), ranks)


def _of_no_loop(job: Job, calls: HostCalls) -> StepKind:
    starts, ends = calls.between_pauses(job.span[1])
    each = (len(calls.pids), 1)
    ranks = job.ranks(calls.pids, np.tile(starts, each), np.tile(ends, each), 1)
    pids = calls.pids[simulated_ranks(ranks, len(calls.start) / len(calls.pids))]
    pid = np.repeat(pids, len(starts))
    sample = Sample(pid, np.tile(starts, len(pids)), np.tile(ends, len(pids)), np.ones(len(pid)), overlap=False)
    took = ends - starts
    # Until the first work, the GPU may have been busy with some that was queued before the capture began.
    took[0] -= np.clip(calls.busy[0][0] - starts[0], 0, took[0] - 1)
    busy = covered(busy_of(job.trace, pids[:1]), starts, ends)
    return StepKind("", "", instances_of(pids[0], starts, ends, ends, took, busy), 1, sample, None, NONE, NONE, ranks)
