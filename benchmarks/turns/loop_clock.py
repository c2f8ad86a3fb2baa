"""`tick()` goes first in a loop's body. After a warm-up it times blocks of steps, prints their median, and exits."""

import os
import signal
from statistics import median
from time import perf_counter

from gapline.capture.probe.steps import gpu

_BLOCK_S, _WARM_UP_BLOCKS, _BLOCKS = 0.2, 4, 9
_block: list[float] = []
_step_s: list[float] = []


def tick() -> None:
    _block.append(perf_counter())
    if len(_block) > 4 and _block[-1] - _block[0] > _BLOCK_S:
        gpu.wait()
        _step_s.append((perf_counter() - _block[0]) / (len(_block) - 1))
        _block[:] = [perf_counter()]
    if len(_step_s) == _WARM_UP_BLOCKS + _BLOCKS:
        print(f"\n{median(_step_s[_WARM_UP_BLOCKS:]) * 1e3:.4f} ms alone", flush=True)
        os.killpg(0, signal.SIGKILL)
