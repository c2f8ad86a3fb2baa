"""Where one thread waited for another, as PyTorch's main thread does for the backward pass.

A trace does not record locks or joins. They show when a thread is silent while others work, and carries on when they
fall silent.
"""

import numpy as np

from gapline.simulate.calls import Calls, last_before
from gapline.trace.arrays import NONE, Array, groups, pick

_CALLS_IN_A_SILENCE = 3  # other threads make this many calls while one waits for them
_LONG_SILENCE_NS = 1_000_000


def woken_by(calls: Calls) -> Array:
    """For each call, the call of another thread that it followed, or NONE."""
    pid, every = calls.column("pid"), np.arange(len(calls))
    position = np.empty(len(calls), np.int64)
    for own in groups(every, pid):
        position[own] = np.arange(len(own))
    giver = last_before(np.ones(len(calls), bool), pid)
    resumes = (calls.previous == NONE) | (position - position[calls.previous] > _CALLS_IN_A_SILENCE)
    back = pick(calls.following, giver, NONE)
    silent = (back == NONE) | (position[back] - position >= _CALLS_IN_A_SILENCE)
    silent |= calls.start[back] - calls.end > _LONG_SILENCE_NS
    return np.where(resumes & silent & (giver != NONE) & (calls.end[giver] <= calls.start), giver, NONE)
