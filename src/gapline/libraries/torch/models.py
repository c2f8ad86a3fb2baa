"""The model of a training step, which a CUDA graph may hold where none can hold the whole step."""

import numpy as np

from gapline.libraries.torch import CALLING_A_MODULE
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import changes

_PASSES = 2  # forward and backward. A second call would overwrite what the first kept for its backward pass


def graphable_call(step: StepProfile, match: Match) -> str:
    """The user's line that calls a module which makes most of the launches, the same in each step, with no wait."""
    frames, frame_of_call = np.unique(step.origins.frame, return_inverse=True)
    callers, caller_of_frame = np.unique([_caller(step, frame) for frame in frames.tolist()], return_inverse=True)
    caller = caller_of_frame[frame_of_call]
    most = np.bincount(caller[match.calls]).argmax()
    inside = caller == most
    rows = np.flatnonzero(inside & step.calls.computes)
    between_waits = rows[changes(np.cumsum(step.graph.blocks)[rows], step.instance[rows])]
    is_graphable = (
        step.trains
        and inside[match.calls].mean() > 0.5
        and not step.graph.blocks[inside].any()
        and round(step.per_step(between_waits)) <= _PASSES
        and len(step.variants_among(inside & step.calls.computes, step.instance)) == 1
    )
    return str(callers[most]) if is_graphable else ""


def _caller(step: StepProfile, frame: int) -> str:
    """Of the outermost module, unless a library calls that."""
    stack = step.places.stack(frame)
    depth = next((depth for depth, each in enumerate(stack) if each.file.endswith(CALLING_A_MODULE)), 0)
    return f"{stack[depth - 1].file}:{stack[depth - 1].line}" if depth and stack[depth - 1].own else ""
