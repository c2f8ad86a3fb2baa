"""Finds a process's loops, and chooses the one whose iteration is the step among those that lie inside each other."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gapline.steps.layers import are_layers, passes_around
from gapline.steps.processes import Does
from gapline.steps.repeats import repeats_in
from gapline.steps.sequence import FEWEST_ITERATIONS, CallSequence, Repeat
from gapline.trace.arrays import Array
from gapline.trace.kernel_classes import CONVOLUTION, PRODUCT

_MOST_LOOPS = 24  # each takes a pass over the calls, and a later one holds too few of them to matter
_RIVAL_SHARE = 0.8  # an outer loop must hold about as many calls as the best of its rivals
_LONGEST_STEP_NS = 250_000_000  # a longer iteration is an epoch or a request, if it has steps inside
_FILLS_AN_EPOCH = 1 / 3  # of its calls, as evaluation may have the rest
_FILLS_BETWEEN_REPORTS = 0.97  # of the calls from one time that a program logs or checks to the next
_MANY = 200  # more iterations than a step has of anything
_MOST_UPDATES = 8  # of one step, as a GAN's critic has several
_USUALLY_TRACED = 1.2  # times as long as with no profiler


def find_loops(calls: CallSequence, of_lines: Repeat | None, step_ns: float | None) -> list[Repeat]:
    """`of_lines` is the outermost loop that the user's lines show. With `step_ns`, the first is one that fits that."""
    free = np.ones(len(calls), bool)
    loops: list[Repeat] = []
    layers: list[Repeat] = []
    for attempt in range(_MOST_LOOPS):
        if not (rivals := _with_lines(repeats_in(calls.token, free), of_lines, free)):
            break
        named = _nearest(rivals, calls, step_ns) if step_ns and not attempt else None
        loop = _up_to_the_update(named or _outermost_step(rivals, calls), calls, free)
        free &= ~loop.covers(len(calls))
        if not named and are_layers(loop, calls):
            layers.append(loop)
        elif loop.mostly(lambda body: calls.do(Does.COMPUTES, body)):  # a model's weights also go up in a loop
            loops.append(loop)
    return passes_around(layers, loops, calls) if layers else loops


def _up_to_the_update(loop: Repeat, calls: CallSequence, free: Array) -> Repeat:
    """Evaluation begins as a training step does, so a loop that leads into it seems to end with a forward pass."""
    last = slice(loop.starts[-1], loop.ends[-1])
    after = int(calls.update(last)[::-1].argmax())
    if not calls.launch((PRODUCT, CONVOLUTION), slice(last.stop - after, last.stop)).any():
        return loop
    starts, ends = loop.starts - after, loop.ends - after
    whole = (starts >= 0) & free[starts] & calls.update(ends - 1)
    return Repeat(starts[whole], ends[whole]) if whole.sum() >= max(len(loop) - 1, 1) else loop


def _with_lines(rivals: list[Repeat], of_lines: Repeat | None, free: Array) -> list[Repeat]:
    """From the longest period. Calls alone cannot show a loop that does nothing but run an inner one, or whose
    iterations differ much in length."""
    if of_lines is not None and free[of_lines.starts[0] : of_lines.ends[-1]].all():
        same = [each for each in rivals if abs(len(each) - len(of_lines)) <= 1 and each.calls > of_lines.calls / 2]
        chosen = replace(same[0], holds_a_loop=of_lines.holds_a_loop) if same else of_lines
        rivals = [chosen, *(each for each in rivals if each not in same)]
    return sorted(rivals, key=lambda loop: -loop.period)


def fits(step_ns: float, busy_ns: Any, traced_ns: Any) -> Any:
    """Whether a time with no profiler can be that of a traced step. The GPU's work takes about as long either way.
    The host was never seen slowed six times, and on another day it may be a third slower."""
    return (step_ns >= 0.9 * busy_ns) & (step_ns >= traced_ns / 6) & (step_ns <= traced_ns * 4 / 3)


def _nearest(rivals: list[Repeat], calls: CallSequence, step_ns: float) -> Repeat | None:
    most, distances = max(loop.calls for loop in rivals), {}
    for loop in rivals:
        on_gpu = calls.gpu_ns[loop.starts[0] : loop.ends[-1]].mean() * loop.period
        traced = max(loop.usual_ns(calls), on_gpu, 1)  # the host may run far ahead
        if loop.calls >= _FILLS_AN_EPOCH * most and fits(step_ns, on_gpu, traced):
            distances[loop] = abs(math.log(max(traced / _USUALLY_TRACED, on_gpu) / step_ns))
    return min(distances, key=distances.__getitem__, default=None)


def _outermost_step(rivals: list[Repeat], calls: CallSequence) -> Repeat:
    most = max(loop.calls for loop in rivals)
    step = next(loop for loop in rivals if loop.calls >= _RIVAL_SHARE * most)
    for inner in rivals[rivals.index(step) + 1 :]:
        if _only_groups(step, inner, calls):
            step = inner
    return step


def _only_groups(outer: Repeat, inner: Repeat, calls: CallSequence) -> bool:
    """Whether the outer loop is no more than a number of steps: an epoch, a request, or the steps between two logs."""
    filled, turns = len(inner) * inner.period / outer.calls, outer.period / inner.period
    if filled < _FILLS_AN_EPOCH or are_layers(inner, calls):
        return False
    is_long, outside = outer.usual_ns(calls) > _LONGEST_STEP_NS, ~inner.covers(len(calls))
    if inner.mostly(calls.update) and inner.mostly(lambda body: calls.do(Does.COMPUTES, body) & ~calls.update(body)):
        has_all_updates = not outer.mostly(lambda body: calls.update(body) & outside[body])
        return turns > _MOST_UPDATES or (turns >= FEWEST_ITERATIONS and (is_long or has_all_updates))
    if outer.mostly(calls.update):  # so the inner ones are micro-batches
        return False
    hands_over = inner.mostly(calls.hands_over.__getitem__)
    if is_long:
        return hands_over or turns >= _MANY
    if turns >= _MANY:
        return hands_over
    reports = outer.mostly(lambda body: calls.do(Does.READS, body) & outside[body])
    only_varies = not outer.mostly(outside.__getitem__)  # as when every other step sweeps the other way
    is_chance = np.ptp(outer.ends - outer.starts) >= inner.period  # as when prefills come about evenly
    return (
        hands_over
        and (reports or only_varies or is_chance)
        and filled >= _FILLS_BETWEEN_REPORTS
        and not outer.holds_a_loop
    )
