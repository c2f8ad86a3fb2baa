"""Which steps of a job's ranks are the same step, and which ranks are simulated."""

from functools import cached_property

import numpy as np
import pandas as pd

from gapline.trace.arrays import NEVER, NONE, Array, by_key, distinct, interval_at, pick
from gapline.trace.model import Trace
from gapline.trace.ranks import time_by_rank, work_of

_SIMULATED_RANKS = (4, 8)  # the fewest and the most
_CALLS_OF_A_STEP = 8000  # of those ranks together, which take about a second to diagnose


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
        pid, loops = steps["pid"].to_numpy(), steps["loop"].to_numpy()
        of_process, model = dict(by_key(pid)), np.flatnonzero(loops == loop)
        launches = self._launches[pid[model[0]]]
        models_step = np.full(self._collective.max() + 1, NONE)  # of each collective
        models_step[self._collective[launches]] = self._step_of(launches, steps.iloc[model])
        found = []
        for process, launches in self._launches.items():
            own = of_process.get(process, model[:0])
            theirs, ours = models_step[self._collective[launches]], self._step_of(launches, steps.iloc[own])
            if (partners := _partners(theirs, ours, len(model), len(own))) is not None:
                found.append(pick(own, partners))
        rows = np.array(found, np.int64).reshape(-1, len(model))
        rows = rows[:, (rows != NONE).all(axis=0)]
        self.loops.update(distinct(loops[rows].ravel()).tolist() if len(rows) > 1 else ())
        return rows

    def _step_of(self, launches: Array, steps: pd.DataFrame) -> Array:
        return interval_at(steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy(), self._time[launches])

    def ranks(self, pids: Array, start: Array, end: Array, count: int) -> pd.DataFrame | None:
        """`time_by_rank` of one step, from the work queued in some intervals of each process. None if that has no
        collective."""
        if self.trace.collectives.empty:
            return None
        work, of_process = self._work
        queued, inside = work["queued_ns"].to_numpy(), np.zeros(len(work), bool)
        for pid, starts, ends in zip(pids, start, end, strict=True):
            own = of_process[pid]
            inside[own] = interval_at(starts, ends, queued[own]) != NONE
        if (work["collective"][inside] == NONE).all():
            return None
        totals = time_by_rank(self.trace, work[inside]).reindex(pids, fill_value=0)
        return (totals / count).assign(rank=totals["rank"])

    @cached_property
    def _work(self) -> tuple[pd.DataFrame, dict[int, Array]]:
        work = work_of(self.trace)
        return work, dict(by_key(work["pid"].to_numpy()))


def _partners(theirs: Array, ours: Array, their_steps: int, our_steps: int) -> Array | None:
    """For each of their steps, ours that is the same, or NONE, given the step of each collective on both sides.
    None if the two hold their collectives in such different numbers of steps that they are other loops."""
    both = (theirs != NONE) & (ours != NONE)
    tied, first = np.unique(theirs[both], return_index=True)
    if 2 * abs(len(tied) - len(distinct(ours[both]))) >= len(tied):
        return None
    every, shifts = np.arange(their_steps), ours[both][first] - tied
    last_tied = (np.searchsorted(tied, every, "right") - 1).clip(min=0)
    partner = every + shifts[last_tied]
    goes_onward = np.diff(partner, prepend=NONE) > 0
    return np.where(goes_onward & (partner >= 0) & (partner < our_steps), partner, NONE)


def simulated_ranks(ranks: pd.DataFrame | None, calls: float) -> Array:
    """Positions, from the rank that waits least. Of a large job, half are those that wait least, since they set the
    pace, and half are spread over the rest, to show what is usual."""
    order = np.argsort([0] if ranks is None else ranks["held_ns"].to_numpy(), kind="stable")
    most = int(np.clip(_CALLS_OF_A_STEP / max(calls, 1), *_SIMULATED_RANKS))
    if len(order) <= most:
        return order
    usual = np.linspace(len(order) / 2, len(order) - 1, most - most // 2).astype(int)
    return order[np.append(np.arange(most // 2), usual)]
