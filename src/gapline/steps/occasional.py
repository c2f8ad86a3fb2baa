"""Work that some steps add to the usual step, such as a line of a log or an average of the weights."""

import numpy as np

from gapline.trace.arrays import Array, groups, numbered


def steps_that_add_work(work: Array, step: Array, line: Array) -> list[int]:
    """Of launches in their order: a number for each one's kernel and shape, its step and its line.

    Half of the steps or more must be alike, and the others must launch all that those do. The lines of a traced step
    are borrowed from others, which may lack the added work. So that is told from more turns of a loop by its order too.
    """
    if not len(work):
        return []
    steps = list(groups(np.arange(len(work)), step))
    counts = [np.bincount(work[rows], minlength=work.max() + 1) for rows in steps]
    fewest = min(counts, key=np.sum)
    is_usual = [np.array_equal(each, fewest) for each in counts]
    if 2 * sum(is_usual) < len(steps):
        return []
    context = numbered(work, np.roll(work, 1), line)
    usual = np.concatenate([context[rows] for rows, flag in zip(steps, is_usual, strict=True) if flag])
    return [
        int(step[rows[0]])
        for rows, own in zip(steps, counts, strict=True)
        if (own >= fewest).all() and 0 < (own - fewest).sum() < 2 * np.isin(context[rows], usual, invert=True).sum()
    ]
