"""Which steps of a job's ranks are the same step, and which ranks are simulated."""

from functools import cached_property

import numpy as np
import pandas as pd

from gapline.trace.arrays import NEVER, NONE, Array, by_key, distinct, latest, pick
from gapline.trace.model import Trace
from gapline.trace.ranks import time_by_rank, work_of

_SIMULATED_RANKS, _CALLS_OF_A_STEP = (4, 8), 8000  # the fewest and most ranks, and their calls together


class Job:
    """The processes that launch collectives which the trace has on several ranks."""

    def __init__(self, trace: Trace, span: tuple[int, int]) -> None:
        self.trace, self.span, table = trace, span, trace.collectives
        call = trace.kernels["call"].to_numpy()[table["kernel"].to_numpy()]
        time = pick(trace.calls["start_ns"].to_numpy(), call, NEVER)
        rows = np.flatnonzero((table["transfer_ns"] != NONE) & (span[0] <= time) & (time <= span[1]))
        self._time, self._collective = time[rows], table["collective"].to_numpy()[rows]
        self._launches = dict(by_key(trace.calls["pid"].to_numpy()[call[rows]]))
        self.pids = list(self._launches)
        self.loops: set[int] = set()  # those of the table of steps that `same_steps` has joined

    def same_steps(self, steps: pd.DataFrame, loop: int) -> Array:
        """Positions in `steps`: a row for each process, and a column for each of the loop's steps that all have.
        Two steps are the same if they launch the same collective, or come equally long after two that do."""
        start, end, pid, loops = (steps[name].to_numpy() for name in ("start_ns", "end_ns", "pid", "loop"))
        of_process, model = dict(by_key(pid)), np.flatnonzero(loops == loop)

        def holding(own: Array, launches: Array) -> Array:
            last = np.searchsorted(start[own], self._time[launches], "right") - 1
            return np.where(self._time[launches] < pick(end[own], last), last, NONE)

        step_of, found = np.full(self._collective.max() + 1, NONE), []
        launches = self._launches[pid[model[0]]]
        step_of[self._collective[launches]] = holding(model, launches)
        for process, launches in self._launches.items():
            own = of_process.get(process, model[:0])
            theirs, ours = step_of[self._collective[launches]], holding(own, launches)
            both = np.flatnonzero((theirs != NONE) & (ours != NONE))
            known, first = np.unique(theirs[both], return_index=True)
            if len(both) and 2 * abs(len(known) - len(distinct(ours[both]))) < len(known):  # else they are other loops
                nearest = latest(np.isin(np.arange(len(model)), known)).clip(min=known[0])
                partner = np.arange(len(model)) + (ours[both][first] - known)[np.searchsorted(known, nearest)]
                onward = (np.diff(partner, prepend=NONE) > 0) & (partner >= 0) & (partner < len(own))
                found.append(pick(own, np.where(onward, partner, NONE)))
        rows = np.array(found, np.int64).reshape(-1, len(model))
        rows = rows[:, (rows != NONE).all(axis=0)]
        self.loops.update(distinct(loops[rows].ravel()).tolist() if len(rows) > 1 else ())
        return rows

    def ranks(self, pids: Array, start: Array, end: Array, count: int) -> pd.DataFrame | None:
        """`time_by_rank` of one step, from the work queued in some intervals of each process. None if that has no
        collective."""
        if self.trace.collectives.empty:
            return None
        work, of_process = self._work
        queued, inside = work["queued_ns"].to_numpy(), np.zeros(len(work), bool)
        for pid, starts, ends in zip(pids, start, end, strict=True):
            own = of_process[pid]
            inside[own] = queued[own] < pick(ends, np.searchsorted(starts, queued[own], "right") - 1, NEVER)
        if (work["collective"][inside] == NONE).all():
            return None
        totals = time_by_rank(self.trace, work[inside]).reindex(pids, fill_value=0)
        return (totals / count).assign(rank=totals["rank"])

    @cached_property
    def _work(self) -> tuple[pd.DataFrame, dict[int, Array]]:
        work = work_of(self.trace)
        return work, dict(by_key(work["pid"].to_numpy()))


def simulated_ranks(ranks: pd.DataFrame | None, calls: float) -> Array:
    """Positions, from the rank that waits least. Of a large job, half are those that wait least, since they set the
    pace, and half are spread over the rest, to show what is usual."""
    order = np.argsort([0] if ranks is None else ranks["held_ns"].to_numpy(), kind="stable")
    most = int(np.clip(_CALLS_OF_A_STEP / max(calls, 1), *_SIMULATED_RANKS))
    if len(order) <= most:
        return order
    usual = np.linspace(len(order) / 2, len(order) - 1, most - most // 2).astype(int)
    return order[np.append(np.arange(most // 2), usual)]
