"""JAX copies on threads of its own, and learns through a host function that a copy is done."""

import numpy as np

from gapline.simulate.calls import CallKind, Calls
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array, pick


def called_back(calls: Calls) -> Array:
    events = calls.are(CallKind.EVENT_RECORD, CallKind.STREAM_WAIT)
    return ~calls.on_a_launching_thread & pick(calls.kind == CallKind.HOST_FUNCTION, calls.next_with(~events), False)


def waiting_share(step: StepProfile, copies: Array) -> Array:
    """The program's thread stays on the line of such a copy from the last launch before it to the first after it. Gives
    that time as a share of the CPU time before each call."""
    calls, origins = step.calls, step.origins
    if not len(copies := copies[called_back(calls)[copies]]):
        return np.zeros(len(calls))
    around_a_copy = np.isin(calls.launches_before, calls.launches_before[copies])
    on_its_line = np.isin(origins.cpu_line, origins.line[copies]).mean(axis=1)
    launched_there = np.isin(origins.line, origins.line[copies]) & calls.on_a_launching_thread
    return on_its_line * (around_a_copy & ~launched_there)
