"""Where one thread waited for another, as PyTorch's main thread does for the backward pass.

A trace does not record locks or joins. They show when a thread is silent while others work, and carries on when they
fall silent.
"""

import numpy as np

from gapline.simulate.calls import Calls
from gapline.trace.arrays import NONE, Array, groups, last_before, pick

_CALLS_IN_A_SILENCE = 3  # other threads make this many calls while one waits for them
_LONG_SILENCE_NS = 1_000_000  # or they pause for longer than any framework does between two calls


def woken_by(calls: Calls) -> Array:
    """For each call, the call of another thread that it followed, or NONE."""
    place = _place_in_its_process(calls)
    resumes = (calls.previous == NONE) | (place - place[calls.previous] > _CALLS_IN_A_SILENCE)
    waker = last_before(np.ones(len(calls), bool), calls.column("pid"))
    has_returned = (waker != NONE) & (calls.end[waker] <= calls.start)
    wakers_next = pick(calls.following, waker, NONE)
    falls_silent = (
        (wakers_next == NONE)
        | (place[wakers_next] - place >= _CALLS_IN_A_SILENCE)
        | (calls.start[wakers_next] - calls.end > _LONG_SILENCE_NS)
    )
    return np.where(resumes & has_returned & falls_silent, waker, NONE)


def _place_in_its_process(calls: Calls) -> Array:
    place = np.empty(len(calls), np.int64)
    for own in groups(np.arange(len(calls)), calls.column("pid")):
        place[own] = np.arange(len(own))
    return place
