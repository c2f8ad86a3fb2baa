"""Times steps once they are steady, in blocks that begin and end with a wait for the GPU."""

from time import perf_counter_ns
from typing import NamedTuple

from . import gpu
from .follower import Script, next_step

_BLOCKS, _MOST_BLOCKS = 4, 12
_BLOCK_NS = 100e6
_SLOW_BLOCKS_NS = 1.5e9  # three blocks that take this long are enough


class Block(NamedTuple):
    steps: int
    host_ns: int
    tail_ns: int  # how long the GPU worked on after the host had done

    @property
    def step_ns(self) -> float:
        return (self.host_ns + self.tail_ns) / self.steps


class TimedSteps(NamedTuple):
    steps: int
    step_ns: list[int]  # the mean of each block
    host_ns: float  # what a step takes the host, which may run ahead of the GPU


def time_steps() -> Script[TimedSteps]:
    """Begins and ends as a step begins."""
    blocks: list[Block] = []
    latest, most_steps = (yield from _single_step()), float("inf")
    while not (steady := steady_blocks(blocks)):
        steps = int(min(block_steps(latest.step_ns), most_steps))
        # The first step after a wait finds the GPU idle, as no other does, so it is not counted.
        if block := (yield from _block(steps, lead_in=1)) or (yield from _block(steps, lead_in=1)):
            blocks.append(latest := block)
        else:
            most_steps = max(steps // 2, 1)  # the loop's runs are too short for this many
    # The tail of that first step is in the host's time, so as much of the last one's belongs to the step after.
    overlap_ns = (yield from _single_step()).tail_ns
    step_ns = [round(block.step_ns - min(overlap_ns, block.tail_ns) / block.steps) for block in steady]
    steps = sum(block.steps for block in steady)
    return TimedSteps(steps, step_ns, sum(block.host_ns for block in steady) / steps)


def time_turn(last: TimedSteps | None) -> Script[TimedSteps]:
    """One block, steady or not, with any time between two runs of the loop: an edit may move time there."""
    first = yield from _single_step()  # which finds the GPU idle, as no other step does
    steps = block_steps(last.step_ns[0] if last else first.step_ns)
    yield from next_step()
    began = perf_counter_ns()
    for _ in range(steps):
        yield from next_step()
    host_ns = perf_counter_ns() - began
    gpu.wait()
    tail_ns = perf_counter_ns() - began - host_ns
    return TimedSteps(steps, [round((host_ns + max(tail_ns - first.tail_ns, 0)) / steps)], host_ns / steps)


def block_steps(step_ns: float) -> int:
    """Few enough for a short program, and even, as steps often alternate between quick and slow."""
    fewest = 4 if step_ns < 250e6 else 2 if step_ns < 1e9 else 1
    most = max(24, _BLOCK_NS / 4 / step_ns)
    return max(fewest, int(min(_BLOCK_NS / step_ns, most)) // 2 * 2)


def steady_blocks(blocks: list[Block]) -> list[Block]:
    """The latest blocks, if their first half agrees with their second. The longer that takes, the less is asked."""
    if len(blocks) >= _MOST_BLOCKS:
        return blocks[_BLOCKS:]
    spent_ns = [block.step_ns * block.steps for block in blocks]
    count = _BLOCKS - 1 if sum(spent_ns[1 - _BLOCKS :]) > _SLOW_BLOCKS_NS else _BLOCKS
    if len(blocks) < count:
        return []
    latest = blocks[-count:]
    early, late = (sum(block.step_ns for block in half) for half in (latest[: count // 2], latest[-(count // 2) :]))
    tolerance = 0.05 + 0.02 * (len(blocks) - count) + 0.05 * min(sum(spent_ns[-count:]) / 1e9, 2)
    return latest if abs(early - late) <= tolerance * min(early, late) else []


def _single_step() -> Script[Block]:
    while not (block := (yield from _block(1, lead_in=0))):
        pass
    return block


def _block(steps: int, lead_in: int) -> Script[Block | None]:
    """None if the loop was left before its end."""
    gpu.wait()
    for step in range(lead_in + steps):
        if step == lead_in:
            began = perf_counter_ns()
        if not (yield from next_step()):
            return None
    ended = perf_counter_ns()
    gpu.wait()
    return Block(steps, ended - began, perf_counter_ns() - ended)
