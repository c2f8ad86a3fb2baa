"""`tick()` goes first in a loop. It warms up, waits for its turn, prints the median step of some blocks, and exits."""

import atexit
import os
import signal
from itertools import count
from statistics import median
from time import perf_counter

from clock import take_turn

from gapline.capture.probe.steps import gpu

_STEPS_BEFORE_ITS_TURN = 12  # which compile, and record graphs
_FEWEST_STEPS, _MOST_STEPS, _BLOCK_S = 4, 100, 0.12
_WARM_UP_BLOCKS, _BLOCKS = 3, 7  # the first use up the batches that were made while it waited
_ticks = count()
_block: list[float] = []
_step_s: list[float] = []


def tick() -> None:
    if (done := next(_ticks)) < _STEPS_BEFORE_ITS_TURN:
        return
    if done == _STEPS_BEFORE_ITS_TURN:
        gpu.wait()
        take_turn()
    _block.append(perf_counter())
    if len(_block) > _MOST_STEPS or (len(_block) > _FEWEST_STEPS and _block[-1] - _block[0] > _BLOCK_S):
        gpu.wait()
        _step_s.append((perf_counter() - _block[0]) / (len(_block) - 1))
        _block[:] = [perf_counter()]
    if len(_step_s) == _WARM_UP_BLOCKS + _BLOCKS or sum(_step_s[_WARM_UP_BLOCKS:]) * _FEWEST_STEPS > 1:
        _tell()
        os.killpg(0, signal.SIGKILL)


@atexit.register
def _tell() -> None:
    if counted := _step_s[_WARM_UP_BLOCKS:]:
        print(
            f"\nblocks {[round(each * 1e3, 3) for each in _step_s]}\n{median(counted) * 1e3:.4f} ms alone", flush=True
        )
