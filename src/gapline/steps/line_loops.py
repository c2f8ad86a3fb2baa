"""The outermost loop that the marks of the user's lines show."""

from collections.abc import Iterator

import numpy as np

from gapline.base.locations import split_location
from gapline.steps.sequence import FEWEST_ITERATIONS, CallSequence, Repeat
from gapline.trace.arrays import Array
from trace_tables.columns import Labels, Table
from trace_tables.places import LINES_DOMAIN, NO_LINE

_MORE_OFTEN = 1.5  # a line that runs this many times as often as another is in a loop inside that one's
_FAMILIAR = 0.9  # of all the calls, which the usual iteration must make too
_MOST_TRIED = 50  # lines, from the rarest


def loop_of_lines(marks: Table, pid: int, calls: CallSequence) -> Repeat | None:
    rows = np.flatnonzero(marks["domain"].among(LINES_DOMAIN) & (marks["pid"] == pid))
    if not len(rows):
        return None
    threads, counts = np.unique(marks["tid"][rows], return_counts=True)
    rows = rows[marks["tid"][rows] == threads[counts.argmax()]]
    visits, times = marks["name"][rows].canonical(), marks["time_ns"][rows]
    runs = np.bincount(visits.codes) * np.array([name != NO_LINE for name in visits.names])
    for line, holds_a_loop in _once_an_iteration(visits, runs):
        loop = _iterations(runs[visits.codes], runs[line], visits.codes, times, calls)
        if loop is not None and loop.calls > len(calls) / 2 and _are_alike(loop, calls):
            return Repeat(loop.starts, loop.ends, holds_a_loop=holds_a_loop)
    return None


def _once_an_iteration(visits: Labels, runs: Array) -> Iterator[tuple[int, bool]]:
    """Lines that run once in each turn of a loop, and whether that holds another. A line that runs less often than
    others is such a one if it is the head of their loop, and not if it is under an `if` among them."""
    lines = np.flatnonzero(runs >= FEWEST_ITERATIONS)
    for line in lines[np.argsort(runs[lines], kind="stable")][:_MOST_TRIED].tolist():
        inner = runs >= _MORE_OFTEN * runs[line]
        if not inner.any() or _is_the_head(line, inner, visits):
            yield line, bool(inner.any())


def _is_the_head(line: int, inner: Array, visits: Labels) -> bool:
    """A loop's head lies above both the line with which its body begins and that with which it last ended."""
    file, number = split_location(visits.names[line])
    below = inner & np.array([other == file and at > number for other, at in map(split_location, visits.names)])
    own, others = np.flatnonzero(visits.codes[:-1] == line)[1:], np.flatnonzero(inner[visits.codes])
    before = others[(np.searchsorted(others, own) - 1).clip(min=0)]
    return bool((below[visits.codes[own + 1]] & below[visits.codes[before]]).mean() > 0.5)


def _are_alike(loop: Repeat, calls: CallSequence) -> bool:
    """A loop over experiments or models has no steps of its own."""
    usual = np.argsort(loop.ends - loop.starts, kind="stable")[len(loop) // 2]
    familiar = np.isin(calls.token[loop.starts[0] : loop.ends[-1]], calls.token[loop.starts[usual] : loop.ends[usual]])
    return bool(familiar.mean() >= _FAMILIAR)


def _iterations(runs: Array, turns: int, line: Array, times: Array, calls: CallSequence) -> Repeat | None:
    """`runs` has, for each mark, how often its line runs. The first line that runs in each turn begins it."""
    opens = times[line == line[np.argmax(runs == turns)]]
    left = np.append(times, np.iinfo(np.int64).max)[np.flatnonzero(runs >= turns)[-1] + 1]
    bounds = np.searchsorted(calls.time, np.append(opens, left))
    bounds[-1] = min(bounds[-1], bounds[-2] + np.diff(bounds[:-1]).max())
    return Repeat(bounds[:-1], bounds[1:]) if (np.diff(bounds) > 0).all() else None
