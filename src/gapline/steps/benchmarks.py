"""The runs of a benchmark's ranges. Each starts on an idle GPU, and ends with a wait that is nobody's fault."""

from collections import Counter

import numpy as np
import pandas as pd

from gapline.simulate.calls import SKEW_NS
from gapline.steps.host_calls import HostCalls
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NEVER, among, pick
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths

_MOST_RUNS = 9  # of one range. With more, it is a loop's step
_MOST_RANGES = 200  # with more, each step has a name of its own, such as its file's


def runs_of(calls: HostCalls, paths: RangePaths) -> pd.DataFrame:
    """The outermost ranges that gave the GPU work, less those of one thread that lie within another's: `path`, `start`,
    `end`, the numbers of `calls` and `launches`, and whether a wait for all its work `closed` each."""
    roots = np.flatnonzero((paths.depth == 0) & np.isin(calls.trace.ranges["pid"].to_numpy(), calls.pids))
    reach = np.maximum.accumulate(paths.end[roots])
    roots = roots[np.append(True, reach[1:] > reach[:-1])[: len(roots)]]
    start, ended = paths.start[roots], paths.end[roots]
    next_start = np.append(start[1:], -NEVER)[: len(roots)]
    first, after = np.searchsorted(calls.start, start), np.searchsorted(calls.start, ended)
    # A wait that comes straight after a range closes it just as well.
    wait_follows = np.append(calls.waits, False)[after] & (np.append(calls.start, 0)[after] < next_start)
    last = after - 1 + (wait_follows & ~calls.waits[after - 1])
    end = np.maximum(ended, calls.end[last])
    work_ends = pick(calls.busy[1], np.searchsorted(calls.busy[0], end) - 1, NEVER)
    closed = calls.waits[last] & (work_ends <= end + SKEW_NS) & (ended <= next_start)
    launched = np.append(0, np.cumsum(calls.enqueue_work))
    runs = {"path": paths.of_range[roots], "start": start, "end": np.minimum(end, next_start), "closed": closed}
    table = pd.DataFrame(runs | {"calls": after - first, "launches": launched[after] - launched[first]})
    return table[table["launches"] > 0]


def named_runs(trace: Trace) -> pd.DataFrame:
    """`runs_of` a trace that is known to be a benchmark's, each with its range's `name`."""
    if trace.calls.empty:
        return pd.DataFrame({"name": [], "start": [], "end": []})
    paths = RangePaths(trace, fold=False)
    runs = runs_of(HostCalls(trace, np.flatnonzero(~among(trace.calls["kind"], "query", "other"))), paths)
    return runs.assign(name=runs["path"].map(paths.text)).reset_index(drop=True)


def is_a_benchmark(calls: HostCalls, runs: pd.DataFrame) -> bool:
    """Several ranges, each run a few times and waited for. One that repeats, beside its set-up, is a loop."""
    counts = list(Counter(runs["path"]).values())
    if calls.steps_are_marked or not 1 < len(counts) <= _MOST_RANGES or max(counts) > _MOST_RUNS:
        return False
    one_repeats = sum(count >= FEWEST_ITERATIONS for count in counts) == 1
    return bool(not one_repeats and runs["closed"].all() and runs["launches"].median() >= FEWEST_ITERATIONS)
