"""Pairs the loops of two traces, by one steady step of each, however many were recorded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from statistics import median_high, median_low

import numpy as np

from gapline.analysis.findings import findings_of, one_for_each_cause
from gapline.analysis.loops import DiagnosedLoop
from gapline.compare.activity import Activities, Activity, Finding, Line, Steps
from gapline.simulate.calls import Kind
from gapline.trace import notes
from gapline.trace.arrays import NONE, groups

_COUNTED = {
    "launches": (Kind.KERNEL, Kind.GRAPH),
    "waits": (Kind.WAIT,),
    "allocations": (Kind.ALLOC,),
    "uploads": (Kind.UPLOAD,),
    "downloads": (Kind.DOWNLOAD,),
}
_NUDGE = 0.05
_NESTED = 4  # an inner loop runs at least this often in a step of the outer one


def loops_of(side: Activities) -> list[Activity]:
    """The longest first, or none if most of the GPU's work is in no loop."""
    found = [_one_step(side, loop) for loop in side.diagnosis.loops if loop.scope.loop != NONE]
    looped = sum(sum(work.launches for work in one.works.values()) for one in found)
    return found if side.marked or looped >= side.operations / 2 else []


def _one_step(side: Activities, diagnosed: DiagnosedLoop) -> Activity:
    scope, loop, marks = diagnosed.scope, diagnosed.loop, side.diagnosis.trace.marks
    findings = {
        (one.pattern, one.location or f"{one.range} {one.call}"): Finding(
            one.count / scope.count, one.step_saving_ns if one.trusted else None, one.call, {one.location: 1}, one.range
        )
        for one in one_for_each_cause(findings_of(diagnosed))
    }
    lines, does = {}, loop.calls.trace.calls["name"].to_numpy()[loop.calls.row]
    flags = {name: loop.calls.are(*kinds) for name, kinds in _COUNTED.items()} | {
        "pageable_copies": loop.calls.pageable
    }
    kernel = loop.calls.of_kernel(loop.calls.trace.kernels["name"].to_numpy(), "")
    for rows in sorted(groups(np.flatnonzero(loop.origins.line != NONE), loop.origins.line), key=lambda rows: rows[0]):
        counts = Counter({name: loop.mean(rows[own[rows]]) for name, own in flags.items()})
        lines[loop.places.lines[loop.origins.line[rows[0]]]] = Line(frozenset([*does[rows], *kernel[rows]]), counts)
    slower = diagnosed.prices.fixed(())
    slower.duration[loop.computes] += (_NUDGE * slower.duration[loop.computes]).astype(np.int64)
    waited_ns = diagnosed.scale * (diagnosed.simulation.step_ns(slower) - diagnosed.prices.step_ns()) / _NUDGE
    steps = Steps(
        scope.count,
        int(loop.calls.column("rank")[0]),
        notes.step_line(marks, scope.pid),
        notes.timed_blocks(marks, scope.pid) if diagnosed.timing else [],
        loop.graph.typical.launch_ns,
        loop.settings,
        lines,
    )
    activity = side.of_loop(scope.loop)
    return replace(activity, findings=findings, steps=steps, waited_ns=min(max(waited_ns, 0), activity.busy_ns))


def paired_loops(old: list[Activity], new: list[Activity], marked: bool) -> Iterator[tuple[Activity, Activity]]:
    """Each of the head's with the base's of its rank that has most kernels in common."""
    left = list(old)
    for head in new:
        alike = {at: len(base.works.keys() & head.works) for at, base in enumerate(left) if _rank(base) == _rank(head)}
        if alike and (alike[best := max(alike, key=alike.__getitem__)] or marked):
            yield _following_lines(left.pop(best), head), head


def _rank(activity: Activity) -> int:
    return activity.steps.rank if activity.steps else NONE


def _following_lines(base: Activity, head: Activity) -> Activity:
    """The base under the head's line numbers. No source is needed: a line is known by its calls and its place."""
    assert base.steps and head.steps
    old, new, moved = list(base.steps.lines), list(head.steps.lines), dict[str, str]()
    did, does = ([line.does for line in side.lines.values()] for side in (base.steps, head.steps))
    for _, first, last, start, end in SequenceMatcher(None, did, does, autojunk=False).get_opcodes():
        edited = old[first:last], new[start:end]
        moved |= (
            zip(*edited, strict=True)
            if last - first == end - start
            else {at: at for at in edited[0] if at in edited[1]}
        )
    findings = {(pattern, moved.get(at, at)): finding for (pattern, at), finding in base.findings.items()}
    lines = {moved.get(at, f"{at} at base"): line for at, line in base.steps.lines.items()}
    return replace(base, findings=findings, steps=replace(base.steps, lines=lines))


def factor_between(base: Activity, head: Activity, marked: bool) -> float:
    """How many of the base's steps make one of the head's, going by their usual kernel.

    One side may have been cut into steps at an inner loop, and a trace with no loop may have lasted for longer.
    """
    ratios = [head.works[key].count / work.count for key, work in base.works.items() if key in head.works] or [1]
    factor = min(median_low(ratios), median_high(ratios), key=lambda ratio: abs(np.log(ratio)))
    if marked and base.steps and head.steps:
        return factor if base.steps.line != head.steps.line and max(factor, 1 / factor) >= _NESTED else 1
    return factor if abs(factor - 1) > 0.02 else 1


def scaled(activity: Activity, factor: float) -> Activity:
    """The factor is a guess, so counts must then double to mean anything."""
    counts = Counter({name: count * factor for name, count in activity.counts.items()})
    works = {key: replace(work, count=work.count * factor) for key, work in activity.works.items()}
    return replace(
        activity,
        **{name: getattr(activity, name) * factor for name in ("times_ns", "busy_ns", "waited_ns", "transfer_ns")},
        counts=counts,
        unsure=counts + Counter({key: work.count for key, work in works.items()}),
        works=works,
        findings={
            key: replace(old, count=old.count * factor, saving_ns=old.saving_ns and old.saving_ns * factor)
            for key, old in activity.findings.items()
        },
        steps=activity.steps and replace(activity.steps, timed_ns=[], lines={}),
    )
