"""A model's layers repeat, but are no steps. Where a trace has too few passes to show their loop, or passes that
differ too much, each pass is found from its layers."""

from itertools import pairwise

import numpy as np

from gapline.steps.processes import Does
from gapline.steps.sequence import CallSequence, Repeat
from gapline.trace.arrays import NONE, Array
from gapline.trace.kernel_classes import ATTENTION, CONVOLUTION, NORMALISATION, PRODUCT

_MOST_LAYERS = 200  # in a row. The deepest models in use have about 130
_MOST_ALIKE = 4  # runs of one attention or normalisation kernel in a layer. With more, it is a whole model


def are_layers(loop: Repeat, calls: CallSequence) -> bool:
    runs = loop.runs
    if runs.period > _MOST_LAYERS * loop.period or loop.mostly(calls.update):
        return False
    return _are_different_modules(loop, calls) or (_look_like_layers(loop, calls) and _have_a_head(runs, calls))


def _are_different_modules(loop: Repeat, calls: CallSequence) -> bool:
    """torch.profiler numbers each module, so each layer has other frames. A loop's are the same each time."""
    middles = (loop.starts + loop.ends) // 2
    frames, same_call = calls.frame[middles], np.diff(calls.token[middles]) == 0
    differ = (np.diff(frames) != 0) & (frames[1:] != NONE) & (frames[:-1] != NONE)
    return bool(len(loop) > 2 and (differ & same_call).mean() > 0.5)


def _look_like_layers(loop: Repeat, calls: CallSequence) -> bool:
    if loop.mostly(lambda body: calls.do(Does.UPLOADS | Does.READS, body)):
        return False
    body = slice(loop.starts[len(loop) // 2], loop.ends[len(loop) // 2])
    attends, normalises = calls.launch((ATTENTION,), body), calls.launch((NORMALISATION,), body)
    is_a_block = attends.any() or (normalises.any() and calls.launch((PRODUCT, CONVOLUTION), body).any())
    return bool(is_a_block and np.bincount(calls.token[body][attends | normalises]).max() <= _MOST_ALIKE)


def _have_a_head(runs: Repeat, calls: CallSequence) -> bool:
    """A pass embeds its input, or has a head. A loop that only runs one block again and again has neither."""
    reach = int(runs.period)
    around = [np.arange(max(start - reach, 0), start) for start in runs.starts[:1]]
    around += [np.arange(end, min(end + reach, len(calls))) for end in runs.ends[-1:]]
    return all(calls.do(Does.COMPUTES, rows).any() for rows in around)


def passes_around(layers: list[Repeat], loops: list[Repeat], calls: CallSequence) -> list[Repeat]:
    """The passes as one more loop. A loop that lies inside them, as an optimiser's over its parameters, is dropped."""
    runs = [each.runs for each in layers]
    starts, ends = (np.sort(np.concatenate([getattr(each, edge) for each in runs])) for edge in ("starts", "ends"))
    steps = [loop for loop in loops if loop.mostly(calls.hands_over.__getitem__)]
    taken = np.flatnonzero(sum((loop.covers(len(calls)) for loop in steps), np.zeros(len(calls), bool)))
    limits = np.concatenate([[NONE], taken, [len(calls)]])
    stretch = np.searchsorted(limits, starts)
    bounds: list[tuple[int, int]] = []
    for number in np.unique(stretch).tolist():
        own = stretch == number
        bounds += pairwise(_bounds(starts[own], ends[own], limits[number - 1] + 1, limits[number], calls))
    passes = Repeat(*np.array(bounds).T)
    inside = passes.covers(len(calls))
    return [*(loop for loop in loops if not inside[loop.starts].any()), passes]


def _bounds(starts: Array, ends: Array, first: int, last: int, calls: CallSequence) -> list[int]:
    """Of the passes among some calls that are in no step, given their runs of layers."""
    trains = bool(calls.update(slice(starts[0], last)).any())
    after = zip(ends.tolist(), [*starts[1:].tolist(), last], strict=True)
    cuts = [_end_of_pass(np.arange(*between), calls, trains) for between in after]
    opening = _opening(first, starts[0], calls.time[ends[0] - 1] - calls.time[starts[0]], calls)
    return [opening, *filter(None, cuts[:-1]), cuts[-1] or last]


def _end_of_pass(between: Array, calls: CallSequence, trains: bool) -> int | None:
    """After the optimiser. With none, after the result is read, or else before the next input goes up."""
    if trains:
        updates = between[calls.update(between)]
        return int(updates[-1]) + 1 if len(updates) else None
    if (reads := calls.do(Does.READS, between)).any():
        first = int(reads.argmax())
        return int(between[first] + np.append(reads[first:], False).argmin())
    uploads = between[calls.do(Does.UPLOADS, between)]
    return int(uploads[0]) if len(uploads) else None


def _opening(first: int, layers: int, layers_ns: int, calls: CallSequence) -> int:
    """What comes before the last wait, or before a pause that outlasts the layers, is set-up."""
    before = np.arange(first, layers)
    sets_up = calls.do(Does.READS, before) | (calls.time[before + 1] - calls.time[before] > layers_ns)
    return int(before[sets_up].max(initial=first - 1)) + 1
