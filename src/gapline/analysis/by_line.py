"""The GPU's busy and idle time in one step, by the user's line. In a job, it is that of the rank that waits least."""

import numpy as np
import pandas as pd

from gapline.analysis.loops import DiagnosedLoop
from gapline.trace.arrays import NONE, covered, union


def time_by_line(diagnosed: DiagnosedLoop) -> pd.DataFrame:
    """`location`, `calls`, `gpu_ns` of the work that it queued, and `idle_ns` while the host was on it."""
    loop, (begin, done, returned) = diagnosed.loop, diagnosed.loop.schedule
    graph, origins, works = loop.graph, loop.origins, loop.calls.works & (loop.calls.process == 0)
    per_step = loop.per_step * (loop.calls.process == 0)
    busy = union((done - graph.duration - graph.gap)[works], done[works])
    since = begin - graph.cpu.clip(min=0)
    within, before = ((b - a - covered(busy, a, b)).clip(min=0) for a, b in ((begin, returned), (since, begin)))
    samples = origins.cpu_line.shape[1]

    def by_line(line: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(line - NONE, values, len(loop.places.lines) + 1)

    idle = by_line(origins.line, within * per_step)
    idle += by_line(origins.cpu_line.ravel(), np.repeat(before * per_step / samples, samples))
    # Threads that run side by side see the same idle time.
    idle *= min(1, (diagnosed.step_ns - diagnosed.busy_ns) / max(idle.sum(), 1))
    table = pd.DataFrame(
        {
            "location": ["", *loop.places.lines],
            "calls": by_line(origins.line, per_step * works),
            "gpu_ns": by_line(origins.line, per_step * graph.duration),
            "idle_ns": idle,
        }
    )
    total = table["gpu_ns"] + table["idle_ns"]
    return table.loc[total[total > 0].sort_values(ascending=False, kind="stable").index]
