"""A recorded measurement, made slower by arithmetic, to see whether the diff would catch it."""

from dataclasses import replace

from gapline.compare.pairs import TimedSide


def slower_kernels(side: TimedSide, share: float) -> TimedSide:
    if (was := side.activity) is None:
        return side
    kernels = {
        key: replace(runs, rounds_ns=runs.rounds_ns * (1 + share), mean_ns=runs.mean_ns * (1 + share))
        for key, runs in was.kernels.items()
    }
    gpu_ns = min(was.busy_ns, side.ns) * (1 + share)  # traced kernels can take longer than the whole timed step
    step_ns, waited_ns = side.ns * (1 + share * (1 - side.exposed)), was.waited_ns * (1 + share)
    if gpu_ns > step_ns:  # the GPU then sets the pace, if the host did before
        step_ns = waited_ns = gpu_ns
    now = replace(was, kernels=kernels, busy_ns=was.busy_ns * (1 + share), waited_ns=waited_ns)
    return _longer(replace(side, activity=now), step_ns / side.ns)


def slower_host_code(side: TimedSide, share: float) -> TimedSide:
    """The step takes longer, and makes the same calls."""
    return _longer(side, 1 + share)


def _longer(side: TimedSide, factor: float) -> TimedSide:
    if side.activity and side.profiled:
        return TimedSide.as_recorded(replace(side.activity, times_ns=side.activity.times_ns * factor))
    return replace(side, times_ns=[time * factor for time in side.times_ns])
