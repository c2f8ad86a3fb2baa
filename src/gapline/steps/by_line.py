"""One step by the user's line: the GPU's busy and idle time, and the calls."""

import numpy as np
import pandas as pd

from gapline.simulate.graph import Graph, Schedule
from gapline.steps.origins import Origins
from gapline.trace.arrays import NONE, Array, covered, union


def time_by_line(graph: Graph, schedule: Schedule, origins: Origins, weight: Array, idle_ns: float) -> pd.DataFrame:
    """`location`, `calls`, `gpu_ns` of the work that it queued, and `idle_ns` while the host was on it.

    In a job, they are those of the rank that waits least.
    """
    calls, (begin, done, returned) = graph.calls, schedule
    works, per_step = calls.enqueues_work & (calls.process == 0), weight * (calls.process == 0)
    busy = union((done - graph.duration - graph.gap)[works], done[works])
    since = begin - graph.cpu.clip(min=0)
    within, before = ((b - a - covered(busy, a, b)).clip(min=0) for a, b in ((begin, returned), (since, begin)))
    samples = origins.cpu_line.shape[1]

    def by_line(line: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(line - NONE, values, len(origins.places.lines) + 1)

    idle = by_line(origins.line, within * per_step)
    idle += by_line(origins.cpu_line.ravel(), np.repeat(before * per_step / samples, samples))
    # Threads that run side by side see the same idle time.
    idle *= min(1, idle_ns / max(idle.sum(), 1))
    table = pd.DataFrame(
        {
            "location": ["", *origins.places.lines],
            "calls": by_line(origins.line, per_step * works),
            "gpu_ns": by_line(origins.line, per_step * graph.duration),
            "idle_ns": idle,
        }
    )
    total = table["gpu_ns"] + table["idle_ns"]
    return table.loc[total[total > 0].sort_values(ascending=False, kind="stable").index]
