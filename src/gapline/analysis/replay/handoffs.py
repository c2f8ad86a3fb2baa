"""Where one thread waited for another, as PyTorch's main thread does for the backward pass.

A trace does not record locks or joins. They show as turns: a thread is silent while others work, and carries on
when they fall silent.
"""

import numpy as np

from gapline.analysis.replay.steps import Steps
from gapline.trace.arrays import NEVER, NONE, Array, pick

_CALLS_IN_A_TURN = 4
_LONG_SILENCE_NS = 1_000_000


def handoffs(steps: Steps, part: Array) -> dict[int, list[int]]:
    """For each step that begins a turn, the other threads' steps that it followed."""
    found: dict[int, list[int]] = {}
    if len(steps.threads) < 2:
        return found
    position = np.arange(len(steps))
    resumes = np.flatnonzero((steps.previous == NONE) | (position - steps.previous > _CALLS_IN_A_TURN))
    for own in steps.threads:
        last = pick(own, np.searchsorted(own, resumes) - 1, NONE)
        active = (last > steps.previous[resumes]) & (pick(steps.end, last, NEVER) <= steps.start[resumes])
        taker, giver = resumes[active], last[active]
        back = steps.following[giver]
        usual_pause = np.median(steps.start[own[1:]] - steps.end[own[:-1]]) if len(own) > 1 else 0
        silent = (
            (back == NONE)
            | (back - taker >= _CALLS_IN_A_TURN)
            | (part[back] != part[giver])
            | (steps.start[back] - steps.end[taker] > max(_LONG_SILENCE_NS, 20 * usual_pause))
        )
        for step, source in zip(taker[silent].tolist(), giver[silent].tolist(), strict=True):
            if part[step] == part[source]:
                found.setdefault(step, []).append(source)
    return found
