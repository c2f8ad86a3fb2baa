"""One steady step of each of a trace's loops, however many were recorded, and which loops of two traces go together."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cached_property
from statistics import median_high, median_low

import numpy as np

from gapline.analysis.line_calls import calls_by_line
from gapline.compare.activity import Activities, Activity, Finding, Split, Steps
from gapline.steps.profile import StepProfile
from gapline.steps.table import STEADY, are_marked, step_of_calls
from gapline.trace import notes
from gapline.trace.arrays import NONE, codes, covered, groups

_NESTED = 4  # an inner loop runs at least this often in a step of the outer one
_SAME_FACTOR = 0.25


class Traced(Activities):
    @cached_property
    def marked(self) -> bool:
        return are_marked(self.trace.plain())

    @cached_property
    def loops(self) -> list[Activity]:
        """The longest first, or none if most of the GPU's work is in no loop."""
        found = [self._step(loop) for loop in self.diagnosis.kinds if loop.is_a_loop]
        looped = sum(work.launches for one in found for work in one.works.values())
        return found if self.marked or looped >= len(self.work) / 2 else []

    def _step(self, loop: StepProfile) -> Activity:
        marks = self.trace.marks
        steady = self.trace.steps[self.trace.steps["kind"] == STEADY]
        own = steady[steady["loop"] == loop.loop]
        spans = own["start_ns"].to_numpy(), own["end_ns"].to_numpy()
        meanwhile = covered(spans, steady["start_ns"].to_numpy(), steady["end_ns"].to_numpy())
        steps = steady[steady["pid"].isin(loop.pids) & (meanwhile > steady["duration_ns"] / 2)]  # of all its ranks
        findings = {
            (one.pattern, one.location or f"{one.range} {one.call}"): Finding(
                one.count / loop.count,
                one.step_saving_ns if one.trusted else None,
                one.call,
                {one.location: 1},
                one.range,
                one.step_high_ns if one.trusted else None,
            )
            for one in self.diagnosis.findings_in(loop)
        }
        split = Split(self.trace, self.work, step_of_calls(self.trace.calls, steps), steps["step_ns"].to_numpy())
        activity = split.activity(np.arange(len(steps)), findings, np.mean)  # work that comes now and then counts too
        timed_ns = notes.timed_blocks(marks, loop.pid) if loop.timing else []
        line, launch_ns = notes.step_line(marks, loop.pid), _launch_calls(loop)
        facts = Steps(loop.count, len(loop.pids), line, timed_ns, launch_ns, loop.settings, calls_by_line(loop))
        return replace(activity, steps=facts, waited_ns=min(loop.time.waiting_for_kernels_ns, activity.busy_ns))


def _launch_calls(loop: StepProfile) -> dict[str, float]:
    calls, names = loop.calls, loop.calls.trace.kernels["name"]
    kernel, launches = calls.of_kernel(codes(names), NONE), np.flatnonzero(calls.kernel != NONE)
    return {
        names.cat.categories[kernel[rows[0]]]: max(float(np.median(loop.graph.cost[rows])), 1)
        for rows in groups(launches, kernel)
    }


def paired_loops(old: Traced, new: Traced) -> Iterator[tuple[Activity, Activity]]:
    """Each of the head's, with the base's that has most launches in common."""
    left = list(old.loops)
    for head in new.loops[: len(left)]:
        common = [
            sum(min(one.works[key].count, head.works[key].count) for key in one.works.keys() & head.works)
            for one in left
        ]
        if max(common) or (old.marked and new.marked):
            yield _following_lines(left.pop(int(np.argmax(common))), head), head


def _following_lines(base: Activity, head: Activity) -> Activity:
    """The base under the head's line numbers. That needs no source: a line is known by its calls and its place."""
    assert base.steps and head.steps
    old, new, moved = list(base.steps.lines), list(head.steps.lines), dict[str, str]()
    did, does = ([line.does for line in side.lines.values()] for side in (base.steps, head.steps))
    for _, first, last, start, end in SequenceMatcher(None, did, does, autojunk=False).get_opcodes():
        was, now = old[first:last], new[start:end]
        moved |= zip(was, now, strict=True) if len(was) == len(now) else {at: at for at in was if at in now}
    findings = {(pattern, moved.get(at, f"gone {at}")): one for (pattern, at), one in base.findings.items()}
    lines = {moved.get(at, f"gone {at}"): line for at, line in base.steps.lines.items()}
    return replace(base, findings=findings, steps=replace(base.steps, lines=lines))


def factor_between(base: Activity, head: Activity) -> float:
    """How many of the base's steps make one of the head's, going by their usual kernel.

    One side may have been cut into steps at an inner loop, and a trace with no loop may have lasted for longer.
    Then most of each side's work has the same factor. Else the work itself differs, and nothing is scaled.
    """
    ratios = {key: head.works[key].count / work.count for key, work in base.works.items() if key in head.works}
    middles = (middle(ratios.values() or [1]) for middle in (median_low, median_high))
    factor = min(middles, key=lambda ratio: abs(np.log(ratio)))
    agreeing = [key for key, ratio in ratios.items() if math.isclose(ratio, factor, rel_tol=_SAME_FACTOR)]
    for works in (base.works, head.works):
        if 2 * sum(works[key].total_ns for key in agreeing) < sum(work.total_ns for work in works.values()):
            return 1
    if base.steps and head.steps and base.steps.line and head.steps.line:
        return factor if base.steps.line != head.steps.line and max(factor, 1 / factor) >= _NESTED else 1
    return factor if abs(factor - 1) > 0.02 else 1


def scaled(activity: Activity, factor: float) -> Activity:
    """The factor is a guess, so a count must then move by half to mean anything."""
    counts = Counter({name: count * factor for name, count in activity.counts.items()})
    works = {key: replace(work, count=work.count * factor) for key, work in activity.works.items()}
    launches = Counter({key: work.count for key, work in works.items()})
    return replace(
        activity,
        **{name: getattr(activity, name) * factor for name in ("times_ns", "busy_ns", "waited_ns", "transfer_ns")},
        counts=counts,
        unsure=Counter({name: count / 2 for name, count in (counts | launches).items()}),
        works=works,
        findings={
            key: replace(old, count=old.count * factor, saving_ns=old.saving_ns and old.saving_ns * factor)
            for key, old in activity.findings.items()
        },
        steps=activity.steps and replace(activity.steps, timed_ns=[], lines={}),
    )
