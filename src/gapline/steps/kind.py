"""A kind of step: which parts of a trace are alike, and are measured and simulated together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapline.simulate.sample import Sample
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NONE, Array


@dataclass(frozen=True, eq=False)
class StepKind:
    """The steady steps of a loop, or those of them that do one job, such as prefill. The steady runs of a
    benchmark's range are a kind too, and so is all the work of a program with no loop."""

    name: str  # empty where nothing tells what it is for
    unit: str  # step, run, or empty for a program with no loop
    instances: pd.DataFrame  # of all its ranks: pid, start_ns, end_ns, done_ns, step_ns and busy_ns, as in `steps`
    count: int  # of steps on one rank. A benchmark's run may hold many
    sample: Sample  # the instances that are simulated
    attributed: Sample | None  # other steps, which were slowed to record who made each call
    path: int  # of a benchmark's range, or NONE
    loop: int  # in the table of steps, or NONE
    ranks: pd.DataFrame | None  # where there are collectives, `time_by_rank` of one step as recorded

    @property
    def pid(self) -> int:
        """In a job, the rank that waits least. The times of a step, and `loop`, are that one's."""
        return int(self.sample.pid[0])

    @cached_property
    def pids(self) -> frozenset[int]:
        return frozenset([self.pid] if self.ranks is None else self.ranks.index.tolist())

    @property
    def is_a_range(self) -> bool:
        return self.path != NONE

    @property
    def is_a_loop(self) -> bool:
        return self.loop != NONE

    @property
    def each(self) -> str:
        """As in "3 ms a step". Empty where there is only the one."""
        return self.unit and f" a {self.unit}"

    @cached_property
    def wall_ns(self) -> int:
        """All instances together, as recorded."""
        return int(self.of_instances("step_ns").sum())

    @property
    def recorded_ns(self) -> float:
        return self.wall_ns / self.count

    @cached_property
    def recorded_busy_ns(self) -> float:
        """Less any waiting for other ranks."""
        waiting = 0 if self.ranks is None else self.ranks["waiting_ns"][self.pid]
        return max(float(self.of_instances("busy_ns").sum() / self.count - waiting), 0)

    def of_instances(self, column: str) -> Array:
        """A column of those of `pid`."""
        return self.instances[column].to_numpy()[self.instances["pid"].to_numpy() == self.pid]

    @property
    def fewest_repeats(self) -> int:
        """How often a call must come back in the sample to be part of a loop."""
        if self.sample.overlap:
            return min(FEWEST_ITERATIONS, self.sample.size)
        return FEWEST_ITERATIONS * (self.sample.size if self.unit else 1)


def instances_of(
    pid: Array | int, start: Array, end: Array, done: Array, step_ns: Array, busy_ns: Array
) -> pd.DataFrame:
    columns = {"pid": pid, "start_ns": start, "end_ns": end, "done_ns": done, "step_ns": step_ns, "busy_ns": busy_ns}
    return pd.DataFrame({name: np.broadcast_to(values, start.shape).ravel() for name, values in columns.items()})
