"""One side of a comparison of traces: what each of its kinds of step does."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from gapline.compare.activity import StepActivity, activity_of
from gapline.compare.pairs import TimedSide
from gapline.steps.marked import are_marked
from gapline.steps.outliers import steady_runs
from gapline.steps.profile import StepProfile
from gapline.steps.profiles import Givens, profiles_of
from gapline.store.kernels import Kernel
from gapline.trace.arrays import groups
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths
from gapline.trace.span import span_of


class Traced:
    """A trace's kinds of step, each measured when it is first asked for."""

    def __init__(
        self, trace: Trace, min_share: float, own_kernels: Sequence[Kernel] = (), *, fold: bool = True
    ) -> None:
        self.trace, self._min_share, self._paths = trace, min_share, RangePaths(trace, fold=fold)
        self.marked, self._own_kernels = are_marked(trace), own_kernels

    @cached_property
    def loops(self) -> list[StepActivity]:
        """The one that takes most time first."""
        return self._measured(step for step in self._profiles(self.trace.steps) if step.unit and not step.is_a_range)

    @cached_property
    def wholes(self) -> list[StepActivity]:
        """All the work of each process or job, whatever loops it has."""
        return self._measured(step for step in self._profiles(self.trace.steps.iloc[:0]) if not step.unit)

    @cached_property
    def ranges(self) -> dict[str, list[TimedSide]]:
        """Each outermost range in order of time, for each process that gives the GPU work in it."""
        found: dict[str, list[TimedSide]] = {}
        for activity in self._measured(sorted(self._profiles(self.trace.steps, isolate=True), key=_process)):
            found.setdefault(activity.step.name, []).append(TimedSide.as_recorded(activity))
        paths, durations = self._paths, self.trace.ranges["duration_ns"].to_numpy().clip(min=1)
        runs = sorted(groups(np.flatnonzero(paths.depth == 0), paths.of_range), key=lambda rows: rows[0])
        named = {paths.text(paths.of_range[rows[0]]): durations[rows] for rows in runs}
        return {
            name or " ": found.get(name) or [TimedSide(took[steady_runs(took)].tolist(), profiled=True)]
            for name, took in named.items()
        }

    def _profiles(self, steps: pd.DataFrame, *, isolate: bool = False) -> list[StepProfile]:
        givens = Givens(span_of(self.trace), isolate=isolate, kernels=self._own_kernels)
        return profiles_of(self.trace, steps, self._paths, givens)

    def _measured(self, steps: Iterable[StepProfile]) -> list[StepActivity]:
        return [activity_of(step, self._min_share) for step in steps]


def _process(step: StepProfile) -> tuple[int, int]:
    return step.rank, step.pid
