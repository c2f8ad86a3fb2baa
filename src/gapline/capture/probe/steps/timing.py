"""Times steps once they are steady, in blocks that begin and end with a wait for the GPU."""

from collections.abc import Collection
from itertools import pairwise
from time import perf_counter_ns
from typing import NamedTuple

from . import gpu
from .follower import Script, next_step
from .periods import long_steps
from .tally import median

_BLOCKS, _MOST_BLOCKS = 4, 12
_BLOCK_NS = 100e6
_SLOW_BLOCKS_NS = 1.5e9  # three blocks that take this long are enough
_SLOW_STEP_NS = 250e6
_NO_TAIL = 0.01  # of a step
_LONGEST_PERIOD_NS = 50e6  # that a block is stretched to hold, as a short program must have steps enough
_RARE = 10  # steps. The traced ones hold work that comes more often


class Block(NamedTuple):
    durations: list[int]  # of each step, on the host
    tail_ns: int  # how long the GPU worked on after the host had done

    @property
    def steps(self) -> int:
        return len(self.durations)

    @property
    def host_ns(self) -> int:
        return sum(self.durations)

    @property
    def lead_in(self) -> int:
        """The first step after a wait finds the GPU idle, so it is not counted. Slow ones that all find it so are."""
        return int(self.step_ns < _SLOW_STEP_NS or self.tail_ns > _NO_TAIL * self.step_ns)

    @property
    def step_ns(self) -> float:
        return (self.host_ns + self.tail_ns) / self.steps


class TimedSteps(NamedTuple):
    steps: int
    step_ns: list[int]  # the mean of each block
    host_ns: float  # what a step takes the host, which may run ahead of the GPU
    median_ns: float = 0  # and what most steps take it


def time_steps(periods: Collection[int] = (), *, usual_only: bool = False) -> Script[TimedSteps]:
    """Begins and ends as a step begins.

    Work that comes with one of the `periods` is in every block alike. With `usual_only`, it is in none if it is long
    enough for `RareWork` to tell of.
    """
    blocks: list[Block] = []
    latest, most_steps = (yield from _single_step()), float("inf")
    quickest_ns, stalls_to_skip = latest.step_ns, _MOST_BLOCKS if usual_only else 0
    while not (steady := steady_blocks(blocks)):
        period = longest_period(periods, quickest_ns)
        steps = int(min(block_steps(latest.step_ns, period), most_steps))
        if not (block := (yield from _block(steps, latest.lead_in)) or (yield from _block(steps, latest.lead_in))):
            most_steps = max(steps // 2, 1)  # the loop's runs are too short for this many
        elif stalls_to_skip and _has_rare_work(block, period, quickest_ns):
            most_steps, stalls_to_skip = min(most_steps, period // 4 * 2), stalls_to_skip - 1
        else:
            blocks.append(latest := block)
            quickest_ns = min(quickest_ns, block.step_ns)
    # The tail of the step that leads in is in the host's time, so as much of the last one's belongs to the step after.
    overlap_ns = (yield from _single_step()).tail_ns if latest.lead_in else 0
    step_ns = [round(block.step_ns - min(overlap_ns, block.tail_ns) / block.steps) for block in steady]
    steps = sum(block.steps for block in steady)
    median_ns = median([ns for block in steady for ns in block.durations])
    return TimedSteps(steps, step_ns, sum(block.host_ns for block in steady) / steps, median_ns)


def block_steps(step_ns: float, period: int = 1) -> int:
    """Few enough for a short program, and even, as steps often alternate between quick and slow."""
    fewest = 4 if step_ns < _SLOW_STEP_NS else 2 if step_ns < 1e9 else 1
    most = max(24, _BLOCK_NS / 4 / step_ns)
    steps = max(fewest, int(min(_BLOCK_NS / step_ns, most)) // 2 * 2)
    return max(round(steps / period), 1) * period


def longest_period(periods: Collection[int], step_ns: float) -> int:
    """Of those that a block can hold, as the shorter ones tend to divide it."""
    return max((each for each in periods if each >= _RARE and each * step_ns <= _LONGEST_PERIOD_NS), default=1)


def _has_rare_work(block: Block, period: int, usual_ns: float) -> bool:
    """More long steps than the period explains are the loop's own pace, as with a loader's bursts."""
    return period > 1 and 0 < len(list(long_steps(block.durations, usual_ns))) < block.steps / period + 1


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
    starts = [perf_counter_ns()]
    for _ in range(lead_in + steps):
        if not (yield from next_step()):
            return None
        starts.append(perf_counter_ns())
    gpu.wait()
    tail_ns = perf_counter_ns() - starts[-1]
    return Block([end - start for start, end in pairwise(starts[lead_in:])], tail_ns)
