"""One step by the user's line: the GPU's busy and idle time, and the calls."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapline.analysis.loops import DiagnosedLoop
from gapline.matching.loop import Loop
from gapline.simulate.calls import Kind
from gapline.trace.arrays import NONE, codes, covered, groups, union

_COUNTED = {
    "launches": (Kind.KERNEL, Kind.GRAPH),
    "waits": (Kind.WAIT,),
    "allocations": (Kind.ALLOC,),
    "uploads": (Kind.UPLOAD,),
    "downloads": (Kind.DOWNLOAD,),
}


class Line(NamedTuple):
    location: str
    does: frozenset[str]  # its CUDA functions and kernels
    counts: Counter[str]


def calls_by_line(loop: Loop) -> dict[str, Line]:
    """In the order in which the lines run."""
    calls, line, names, found = loop.calls, loop.origins.line, loop.calls.trace.kernels["name"], {}
    flags = {name: calls.are(*kinds) for name, kinds in _COUNTED.items()} | {"pageable_copies": calls.pageable}
    function = calls.trace.calls["name"].iloc[calls.row].to_numpy()
    kernel = np.append(names.cat.categories, "")[calls.of_kernel(codes(names), NONE)]
    for rows in sorted(groups(np.flatnonzero(line != NONE), line), key=lambda rows: rows[0]):
        location = loop.places.lines[line[rows[0]]]
        counts = Counter({name: loop.mean(rows[own[rows]]) for name, own in flags.items()})
        found[location] = Line(location, frozenset([*function[rows], *kernel[rows]]), counts)
    return found


def time_by_line(diagnosed: DiagnosedLoop) -> pd.DataFrame:
    """`location`, `calls`, `gpu_ns` of the work that it queued, and `idle_ns` while the host was on it.

    In a job, they are those of the rank that waits least.
    """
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
