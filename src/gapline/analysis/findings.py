"""A saving as a row of the findings table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gapline.analysis.patterns.candidate import Candidate, Context
from gapline.analysis.patterns.host_time import lines_of_host_work
from gapline.analysis.replay.steps import Kind
from gapline.analysis.savings import Saving
from gapline.capture.probe.lines.marker import NOTES_DOMAIN, SLOWED
from gapline.trace.arrays import NONE, Array, groups, heaviest

COLUMNS = {
    "pattern": "str",
    "range": "str",
    "location": "str",
    "count": "int64",
    "saving_ns": "Int64",
    "alone_ns": "Int64",
    "wall_ns": "int64",
    "trusted": "bool",
    "doubt": "str",
    "outermost": "str",
    "other_locations": "str",
    "form": "str",
    "library": "str",
    "call": "str",
    "spent_ns": "int64",
    "bytes": "int64",
    "processes": "int64",
    "pid": "int64",
    "sample_start_ns": "int64",
    "sample_end_ns": "int64",
}
_LOCATION_SEPARATOR = "; "

_MAIN_LINE_SHARE = 0.3  # a line with less of a finding than this is not where it is
_MOST_OTHER_LINES = 4


def row_of(saving: Saving, context: Context, experiment: int) -> dict[str, Any]:
    site, steps, paths = saving.site, context.steps, context.paths
    candidate, rows = site.candidate, site.candidate.every
    spent = _spent(candidate, context)
    lines = _lines(candidate, context, spent)
    main = lines[0][0] if lines and lines[0][1] >= _MAIN_LINE_SHARE else ""
    others = [line for line, share in lines if line != main and share >= 0.1][:_MOST_OTHER_LINES]
    call = heaviest(context.name[candidate.steps], np.ones(len(candidate.steps)))[0][0]
    sample = _sample(candidate, context)
    over_the_bus = (steps.kind[rows] == Kind.UPLOAD) | (steps.kind[rows] == Kind.DOWNLOAD)
    return {
        "pattern": candidate.pattern,
        "range": paths.text(site.path),
        "location": main,
        "count": len(candidate.steps),
        "saving_ns": saving.saving_ns if saving.trusted else None,
        "alone_ns": saving.alone_ns if saving.trusted else None,
        "wall_ns": site.wall_ns,
        "trusted": saving.trusted,
        "doubt": saving.doubt,
        "outermost": paths.text(paths.outermost(site.path) if experiment == NONE else experiment),
        "other_locations": _LOCATION_SEPARATOR.join(others),
        "form": "slowed" if candidate.pattern == "host_bound" and _slowed(candidate, context) else candidate.form,
        "library": context.libraries.around(rows),
        "call": steps.trace.calls["name"].cat.categories[call],
        "spent_ns": int(spent.sum()),
        "bytes": int(steps.bytes[rows[over_the_bus]].sum()),
        "processes": 1,
        "pid": steps.pid,
        "sample_start_ns": int(steps.start[sample[0]]),
        "sample_end_ns": int(steps.end[sample[-1]]),
    }


def _slowed(candidate: Candidate, context: Context) -> bool:
    """Whether the line marks said that they were slowing the program's own code."""
    steps, marks = context.steps, context.steps.trace.marks
    times = marks["time_ns"][
        (marks["domain"] == NOTES_DOMAIN) & (marks["name"] == SLOWED) & (marks["pid"] == steps.pid)
    ]
    ends, noted = steps.start[candidate.steps], np.sort(times.to_numpy())
    starts = ends - context.program.costs.think[candidate.steps]
    return bool((np.searchsorted(noted, ends) > np.searchsorted(noted, starts)).any())


def _sample(candidate: Candidate, context: Context) -> Array:
    """A few occurrences in a row that took a typical time, to picture."""
    rows = candidate.steps
    count = min(30 if candidate.pattern == "launch_bound" else 6, len(rows) - 1)
    firsts = np.arange(len(rows) - count)
    part = context.layout.part[rows]
    while count > 1 and not (part[firsts] == part[firsts + count]).any():
        count -= 1
    if (together := part[firsts] == part[firsts + count]).any():
        firsts = firsts[together]
    spans = context.steps.start[rows[firsts + count]] - context.steps.start[rows[firsts]]
    first = firsts[np.argsort(spans, kind="stable")[(len(spans) - 1) // 2]]
    return rows[first : first + count + 1]


def _spent(candidate: Candidate, context: Context) -> Array:
    """The host time of each of a candidate's calls."""
    rows, steps, think = candidate.every, context.steps, context.program.costs.think
    if candidate.pattern == "host_bound":
        return think[rows]
    own = steps.end[rows] - steps.start[rows] + context.staging[rows]
    return (
        own + think[rows] * ~np.isin(rows, candidate.extras, kind="table")
        if candidate.pattern == "launch_bound"
        else own
    )


def _lines(candidate: Candidate, context: Context, spent: Array) -> list[tuple[str, float]]:
    if candidate.pattern == "host_bound":
        return lines_of_host_work(context, candidate.steps)
    rows = candidate.every
    if not context.located[rows].any():
        return []
    names = context.steps.trace.calls["location"].cat.categories
    shares = heaviest(context.location[rows], _with_the_unmarked(rows, context, spent))
    lines = [(names[code], share) for code, share in shares if names[code]]
    if candidate.pattern in ("readback_in_loop", "pageable_copy"):  # the copy's line, not its wait's
        copies = {names[code] for code in np.unique(context.location[candidate.steps])} - {""}
        if len(copies) == 1:
            return [(copies.pop(), 1.0), *lines]
    return lines


def _with_the_unmarked(rows: Array, context: Context, spent: Array) -> Array:
    """Each call's time, with that of unmarked calls given to the marked ones of their thread, function and kernel.
    Calls with none such keep theirs, so that a few marked calls do not speak for a thread that has no lines."""
    weights, marked = np.maximum(spent, 1).astype(float), context.located[rows]
    keys = (context.steps.thread[rows], context.name[rows], context.kernel_name[rows])
    for alike in groups(np.arange(len(rows)), *keys):
        if known := weights[alike[marked[alike]]].sum():
            weights[alike] *= marked[alike] * weights[alike].sum() / known
    return weights


def locations_of(finding: Mapping[Any, Any]) -> list[str]:
    """A finding's line, and then its further ones."""
    return [each for each in (finding["location"], *finding["other_locations"].split(_LOCATION_SEPARATOR)) if each]
