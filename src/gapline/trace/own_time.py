"""With programmatic dependent launch, a kernel begins before the one ahead of it in its stream ends, and waits for
that inside. Its own time is what follows."""

import numpy as np
import pandas as pd

from gapline.trace.arrays import NEVER, Array, keyed_by_process, last_before, pick


def own_starts(start: Array, end: Array, stream: Array) -> Array:
    """For work in the order of each stream. An entry that ends at NEVER is no work."""
    ahead_ends = pick(end, last_before(end != NEVER, stream), NEVER)
    return np.where(ahead_ends <= end, np.maximum(start, ahead_ends), start)


def own_durations(kernels: pd.DataFrame) -> Array:
    start, end, pid, stream = (kernels[name].to_numpy() for name in ("start_ns", "end_ns", "pid", "stream"))
    return end - own_starts(start, end, keyed_by_process(pid, stream))
