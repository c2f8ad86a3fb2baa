"""Sorts the steps of one loop into kinds, and names the kinds, where no server's ranges have."""

import numpy as np

from gapline.steps.marked import DECODE, PREFILL
from gapline.steps.processes import Does
from gapline.steps.sequence import FEWEST_ITERATIONS, CallSequence, Repeat
from gapline.trace.arrays import Array
from gapline.trace.kernel_classes import ATTENTION, CONVOLUTION, PRODUCT

TRAINING, EVALUATION = "training", "evaluation"

_MOST_KINDS = 8  # more names of ranges around one loop are those of its items, such as requests or files
_ANOTHER_KIND = 3  # times the GPU's work, with no step in between. Batches that only differ in size fill that gap
_SAME_WORK = 0.8  # of a step's GPU time


def kinds_among(steps: Repeat, busy_ns: Array, calls: CallSequence) -> Array:
    """A name for each step. They are all empty if the steps are of one kind."""
    if (names := _by_range(steps, calls)) is not None:
        return names
    if np.ptp(steps.ends - steps.starts) and (trains := _train(steps, calls)).any():
        alone = ~trains & (_count(calls.do(Does.COMPUTES), steps) > 0)
        if alone.sum() >= FEWEST_ITERATIONS:
            return np.where(alone, EVALUATION, TRAINING).astype(object)
    elif (heavy := _are_prefills(steps, busy_ns, calls)).any():
        return np.where(heavy, PREFILL, DECODE).astype(object)
    return np.full(len(steps), "", object)


def names_of(loops: list[Repeat], calls: CallSequence) -> list[str]:
    """For a process's loops. Only a contrast between two gives a name."""
    bodies = [slice(loop.starts[len(loop) // 2], loop.ends[len(loop) // 2]) for loop in loops]
    names = [TRAINING * bool(calls.train(body).any()) for body in bodies]
    if any(names):
        models = [calls.launch((PRODUCT, CONVOLUTION), body).any() for body in bodies]
        names = [name or EVALUATION * bool(is_a_model) for name, is_a_model in zip(names, models, strict=True)]
        return names if EVALUATION in names else [""] * len(loops)
    most = max(range(len(loops)), key=lambda number: len(loops[number]))
    for number, (loop, body) in enumerate(zip(loops, bodies, strict=True)):
        leads_to_them = np.isin(loop.ends[:, None] + np.arange(int(loops[most].period)), loops[most].starts).any()
        if number != most and leads_to_them and _is_a_prefill(body, bodies[most], calls):
            names[number], names[most] = PREFILL, DECODE
    return names


def _by_range(steps: Repeat, calls: CallSequence) -> Array | None:
    """By the range that holds nearly all of each step. A step that no common range holds goes with the most."""
    outermost = calls.process["outermost"].canonical()
    within = steps.starts + np.array([[0.1], [0.5], [0.9]]) * (steps.ends - steps.starts)
    early, middle, late = outermost.codes[within.astype(np.int64).clip(max=len(calls) - 1)]
    held = (early == middle) & (middle == late)
    counts = np.bincount(middle[held], minlength=len(outermost.names))
    if not 1 < np.count_nonzero(counts >= FEWEST_ITERATIONS) <= _MOST_KINDS:
        return None
    name = np.where(held & (counts[middle] >= FEWEST_ITERATIONS), middle, counts.argmax())
    texts = (text.strip(" _-#:=") for text in outermost.names)
    return np.array(["" if text.lower() == "step" else text for text in texts], object)[name]


def _train(steps: Repeat, calls: CallSequence) -> Array:
    flags, looped = np.zeros(len(calls), bool), slice(steps.starts[0], steps.ends[-1])
    flags[looped] = calls.train(looped)
    return _count(flags, steps) > 0


def _count(flags: Array, steps: Repeat) -> Array:
    so_far = np.append(0, np.cumsum(flags, dtype=np.int32))
    return so_far[steps.ends] - so_far[steps.starts]


def _are_prefills(steps: Repeat, busy_ns: Array, calls: CallSequence) -> Array:
    """Passes of a model with attention that are far heavier than its others. A step that does the usual work and then
    more, as to evaluate now and then, is no other kind."""
    heavy, order = np.zeros(len(steps), bool), np.argsort(busy_ns, kind="stable")
    order = order[busy_ns[order] > 0]
    rises = busy_ns[order[1:]] / busy_ns[order[:-1]]
    if rises.max(initial=0) >= _ANOTHER_KIND:
        parts = np.split(order, [rises.argmax() + 1])
        light_one, heavy_one = (
            slice(steps.starts[row], steps.ends[row]) for row in (own[len(own) // 2] for own in parts)
        )
        if len(parts[0]) >= FEWEST_ITERATIONS and _is_a_prefill(heavy_one, light_one, calls):
            heavy[parts[1]] = True
    return heavy


def _is_a_prefill(step: slice, usual: slice, calls: CallSequence) -> bool:
    decodes = calls.hold(ATTENTION, usual) or calls.do(Does.RUNS_A_GRAPH, usual).any()
    is_heavier = calls.gpu_ns[step].sum() >= _ANOTHER_KIND * calls.gpu_ns[usual].sum()
    infers = calls.hold(ATTENTION, step) and not calls.train(step).any()
    return bool(decodes and is_heavier and infers and not _contains(step, usual, calls))


def _contains(step: slice, other: slice, calls: CallSequence) -> bool:
    """Whether a step has most of another's work: the same kernels, for about as long."""

    def work(body: slice) -> Array:
        return calls.token[body].astype(np.int64) << 8 | np.log2(calls.gpu_ns[body] + 1).astype(np.int64)

    shared = np.isin(work(other), work(step) + np.array([[-1], [0], [1]]))
    return bool(calls.gpu_ns[other][shared].sum() >= _SAME_WORK * calls.gpu_ns[other].sum())
