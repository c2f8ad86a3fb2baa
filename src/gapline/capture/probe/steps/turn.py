"""Times a program's short turns, as blocks of steps. `capture/step_times.py` makes one figure of them."""

from collections.abc import Callable, Collection
from itertools import pairwise
from time import perf_counter_ns
from typing import NamedTuple

from . import gpu
from .follower import Script, next_step
from .timing import Block, block_steps, longest_period

# A program that has stood still is slower by a fifth for some steps, and with many threads by far more for this long.
_COLD_NS = 100e6
_MOST_COLD_BLOCKS = 2  # a short program must have steps enough
_TURN_NS, _MOST_BLOCKS = 150e6, 3


class TurnBlock(NamedTuple):
    """All steps are in one, and so is any time between two runs of the loop, as an edit may move time there."""

    turn: int  # from 1
    end: int  # how many steps the program's turns have had, with these
    steps: int
    total_ns: int
    step_ns: float  # of those that do not find the GPU idle
    longest_ns: int  # that one step took the host
    longest_at: int
    is_warm: bool


class Turns:
    def __init__(self, periods: Collection[int], tell: Callable[[TurnBlock], object]) -> None:
        self._periods, self._tell = periods, tell
        self._turns, self._done, self._step_ns = 0, 0, 0.0
        self._lag_ns = 0  # for which the GPU works on after a step that found it idle, and that read nothing back

    def take(self) -> Script[None]:
        """Begins and ends as a step begins."""
        self._turns += 1
        single = yield from self._cold(1)  # which finds the GPU idle, as no later step does
        self._lag_ns = max(self._lag_ns, single.tail_ns)
        if 0 < self._step_ns < _COLD_NS / 2:  # the first turn does not count, and needs no more
            yield from self._cold(min(int(_COLD_NS / self._step_ns), _MOST_COLD_BLOCKS * block_steps(self._step_ns)))
        began = perf_counter_ns()
        for _ in range(_MOST_BLOCKS):
            yield from self._warm(single)
            if perf_counter_ns() - began > _TURN_NS:
                return

    def _cold(self, steps: int) -> Script[Block]:
        block = yield from _run(steps)
        self._note(block, block.step_ns, is_warm=False)
        return block

    def _warm(self, single: Block) -> Script[None]:
        expected_ns = self._step_ns or single.step_ns
        steps = block_steps(expected_ns, longest_period(self._periods, min(expected_ns, single.step_ns)))
        block = yield from _run(single.lead_in + steps)
        host_ns = sum(block.durations[single.lead_in :])
        # The GPU's work for the step that leads in is in that time too.
        self._step_ns = (host_ns + block.tail_ns - min(self._lag_ns, block.step_ns) * single.lead_in) / steps
        self._note(block, self._step_ns, is_warm=True)

    def _note(self, block: Block, step_ns: float, *, is_warm: bool) -> None:
        longest_ns = max(block.durations)
        longest_at = self._done + block.durations.index(longest_ns)
        self._done += block.steps
        total_ns = block.host_ns + block.tail_ns
        self._tell(TurnBlock(self._turns, self._done, block.steps, total_ns, step_ns, longest_ns, longest_at, is_warm))


def _run(steps: int) -> Script[Block]:
    starts = [perf_counter_ns()]
    for _ in range(steps):
        yield from next_step()
        starts.append(perf_counter_ns())
    gpu.wait()
    return Block([end - start for start, end in pairwise(starts)], perf_counter_ns() - starts[-1])
