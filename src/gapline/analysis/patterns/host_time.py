"""In which range and on which line a thread spent its time between calls."""

import numpy as np
import pandas as pd

from gapline.analysis.patterns.candidate import Context
from gapline.capture.probe.lines.marker import DOMAIN, NO_LINE
from gapline.trace.arrays import NONE, Array, among, codes, groups, heaviest, pick

_SAMPLES = (np.arange(7) + 0.5) / 7
_FEWEST_MARKS_OF_A_HOT_LINE = 500


def ranges_of_host_work(context: Context, rows: Array) -> Array:
    """The innermost range that holds most of the host time before each step."""
    steps, paths, ranges = context.steps, context.paths, context.steps.trace.ranges
    think, found = context.program.costs.think[rows], np.full(len(rows), NONE)
    middle, tid = steps.start[rows] - think // 2, steps.column("tid")[rows]
    in_process = ranges["pid"].to_numpy() == steps.pid
    for own in groups(np.arange(len(rows)), tid):
        opened = np.flatnonzero(in_process & (ranges["tid"].to_numpy() == tid[own[0]]))
        held = pick(opened, np.searchsorted(paths.start[opened], middle[own], "right") - 1, NONE)
        while True:
            within = np.minimum(pick(paths.end, held, 0), steps.start[rows[own]])
            within -= np.maximum(pick(paths.start, held, 0), steps.start[rows[own]] - think[own])
            if not (outward := (held != NONE) & (within < think[own] / 2)).any():
                break
            held[outward] = paths.parent[held[outward]]
        found[own] = held
    borrowed = (found == NONE) & (steps.column("range_inferred")[rows] | context.layout.isolated)
    return np.where(borrowed, pick(paths.roots, context.range_id[rows], NONE), found)


def lines_of_host_work(context: Context, rows: Array) -> list[tuple[str, float]]:
    """Each line with its share of the host time before the steps."""
    names, think = context.steps.trace.marks["name"].cat.categories, context.program.costs.think[rows]
    sampled = sampled_lines(context, rows).ravel()
    shares = heaviest(np.where(sampled == NONE, _hot_line(context, rows), sampled), np.repeat(think, len(_SAMPLES)))
    return [(names[code], share) for code, share in shares if code != NONE]


def _hot_line(context: Context, rows: Array) -> int:
    """A hot loop soon goes unmarked. Until it does, its lines are marked far more often than any other."""
    steps, marks = context.steps, _line_marks(context)
    marks = marks[marks["tid"].isin(np.unique(steps.column("tid")[rows])) & (marks["name"] != NO_LINE)]
    times, ends = marks["time_ns"].to_numpy(), steps.start[rows]
    stretch = np.searchsorted(ends, times).clip(max=len(rows) - 1)
    within = (times <= ends[stretch]) & (times >= (ends - context.program.costs.think[rows])[stretch])
    counts = np.bincount(codes(marks["name"])[within], minlength=1)
    return int(counts.argmax()) if counts.max() >= max(_FEWEST_MARKS_OF_A_HOT_LINE, 5 * len(rows)) else NONE


def _line_marks(context: Context) -> pd.DataFrame:
    marks = context.steps.trace.marks
    return marks[(marks["domain"] == DOMAIN) & (marks["pid"] == context.steps.pid)]


def is_off_cuda_lines(context: Context, rows: Array) -> Array:
    """Whether the host time before each step went on a line that never calls CUDA."""
    return _calls_cuda(context, rows, unmarked=True)[:, 1:-1].sum(axis=1) == 0


def is_on_cuda_lines(context: Context, rows: Array) -> Array:
    """Whether most of it went on lines that do."""
    return _calls_cuda(context, rows, unmarked=False).mean(axis=1) > 0.5


def _calls_cuda(context: Context, rows: Array, unmarked: bool) -> Array:
    trace = context.steps.trace
    calling = trace.marks["name"].cat.categories.isin(trace.calls["location"].cat.categories)
    sampled = sampled_lines(context, rows)
    return pick(calling, sampled.ravel(), unmarked).reshape(sampled.shape)


def sampled_lines(context: Context, rows: Array) -> Array:
    """The thread's last mark at a few moments of the host time before each step, as codes of the marks' names."""
    steps, marks = context.steps, _line_marks(context)
    think, tid = context.program.costs.think[rows], steps.column("tid")[rows]
    times = steps.start[rows, None] - (think[:, None] * _SAMPLES).astype(np.int64)
    line = np.full(times.shape, NONE)
    for own in groups(np.arange(len(rows)), tid):
        left = marks[marks["tid"] == tid[own[0]]]
        last = np.searchsorted(left["time_ns"].to_numpy(), times[own].ravel(), "right") - 1
        named = np.where(among(left["name"], NO_LINE), NONE, codes(left["name"]))
        line[own] = pick(named, last, NONE).reshape(-1, len(_SAMPLES))
    return line
