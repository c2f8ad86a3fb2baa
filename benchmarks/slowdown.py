"""A recorded measurement, made slower by arithmetic, to see whether the diff would catch it."""

from dataclasses import replace

from gapline.compare.pairs import Timed


def slower_kernels(side: Timed, share: float) -> Timed:
    if (was := side.activity) is None:
        return side
    works = {key: replace(work, rounds_ns=work.rounds_ns * (1 + share)) for key, work in was.works.items()}
    gpu_ns = min(was.busy_ns, side.ns) * (1 + share)  # traced kernels can take longer than the whole timed step
    step_ns, waited_ns = side.ns * (1 + share * (1 - side.exposed)), was.waited_ns * (1 + share)
    if gpu_ns > step_ns:  # the GPU then sets the pace, if the host did before
        step_ns = waited_ns = gpu_ns
    now = replace(was, works=works, busy_ns=was.busy_ns * (1 + share), waited_ns=waited_ns)
    return Timed([time * (step_ns / side.ns) for time in side.times_ns], now)


def slower_host_code(side: Timed, share: float) -> Timed:
    """The step takes longer, and makes the same calls."""
    return replace(side, times_ns=[time * (1 + share) for time in side.times_ns])
