"""Pairs the kinds of step of two traces: their loops, their outermost ranges or, with no loop, the whole of each."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median, median_high, median_low
from typing import Any

import numpy as np

from gapline.compare.activity import StepActivity
from gapline.compare.kernel_runs import WHOLE_GRAPH
from gapline.compare.pairs import Pair, Paired, TimedSide
from gapline.compare.result import Note, Unpaired
from gapline.compare.traced import Traced
from gapline.steps.profile import StepProfile
from gapline.steps.true_time import MOST_LOST
from gapline.trace import notes
from gapline.trace.arrays import NONE, among, codes, groups
from gapline.trace.model import Trace, meta_of

_LOSSES = ("dropped_events", "launches_without_kernels", "copies_without_work", "invalid_rows")
_MEASURED = re.compile("bytes|retries|dynamo")  # what a run notes beside its settings
_NESTED = 4  # an inner loop runs at least this often in a step of the outer one
_SAME_FACTOR = 0.25  # a capture that is cut in mid-step catches some kernels once more than others
_SAME_LENGTH = 0.02  # closer than this, scaling would only cost the counts their certainty


def gpu_of(trace: Trace) -> str:
    """A slice of a GPU has the name of the whole, so the number of multiprocessors is part of the answer."""
    models = Counter(zip(trace.devices["name"].astype(str), trace.devices["sm_count"], strict=True))
    return ", ".join(
        f"{f'{count} × ' if count > 1 else ''}{name or 'an unnamed GPU'}{f' ({sms} SMs)' if sms > 0 else ''}"
        for (name, sms), count in sorted(models.items())
    )


def note_losses(paired: Paired, base: Trace, head: Trace) -> None:
    losses = {*_LOSSES, "no_gpu_data"} if base.devices.empty != head.devices.empty else set(_LOSSES)
    lost = [", ".join(sorted(set(trace.health["check"]) & losses)) for trace in (base, head)]
    if any(lost):
        paired.notes.append(Note(paired.workload, "incomplete", "", *lost))
    if _share_lost(head) > _share_lost(base) + MOST_LOST:  # which would pass for work that was saved
        reason = "the profiler lost the kernels of many of its launches. Record it again"
        paired.unpaired.append(Unpaired(paired.workload, "" if paired.workload else "the capture", "failed", reason))


def _share_lost(trace: Trace) -> float:
    lost = trace.health["count"][trace.health["check"] == "launches_without_kernels"].sum()
    return float(lost / max(among(trace.calls["kind"], "launch", "graph_launch").sum(), 1))


def pair_traces(old: Traced, new: Traced) -> Paired:
    paired = Paired("", one_process=True, gpus=[gpu_of(old.trace), gpu_of(new.trace)])
    paired.note_difference("gpu", *paired.gpus)
    was, now = meta_of(old.trace), meta_of(new.trace)
    profilers = (meta.get("profiler", "nsys") for meta in (was, now))
    for part in () if paired.note_difference("profiler", *profilers) else ("driver", "nsys"):
        paired.note_difference("version", was.get(f"{part}_version", ""), now.get(f"{part}_version", ""), part)
    pair_kinds(paired, old, new, may_be_cut=True)
    return paired


def pair_kinds(paired: Paired, old: Traced, new: Traced, *, may_be_cut: bool) -> None:
    """`may_be_cut` says that the captures may have lasted for different numbers of steps."""
    note_losses(paired, old.trace, new.trace)
    loops = list(_alike(old.loops, new.loops, surely=old.marked and new.marked))
    for number, (base, head) in enumerate(loops, 1):
        _add(paired, head.step.name or (f"loop {number}" if number > 1 else ""), base, head, _factor(base, head))
    compared = {"", *(one.step.name for both in loops for one in both)}
    _list_unpaired(paired, *({one.step.name for one in side.loops} - compared for side in (old, new)))
    # Marked steps are followed by attributed ones, which slow the ranges in them.
    if not (loops and (old.marked or new.marked)):
        _pair_ranges(paired, old.ranges, new.ranges)
    if not loops or (not may_be_cut and any(base.step.count != head.step.count for base, head in loops)):
        for base, head in _alike(old.wholes, new.wholes, surely=not paired.unpaired):
            _add(paired, "", base, head, _factor(base, head) if may_be_cut else 1)
            paired.note_difference("loop", "steps" * bool(old.loops), "steps" * bool(new.loops))


def _list_unpaired(paired: Paired, removed: set[str], added: set[str]) -> None:
    for status, names in (("added", added), ("removed", removed)):
        paired.unpaired += [Unpaired(paired.workload, name, status) for name in sorted(names)]


def _pair_ranges(paired: Paired, old: dict[str, list[TimedSide]], new: dict[str, list[TimedSide]]) -> None:
    taken = {pair.name for pair in paired.pairs}  # by the kinds of step that have their names from these ranges
    _list_unpaired(paired, old.keys() - new.keys(), new.keys() - old.keys())
    for name in (name for name in new if name in old and name not in taken):
        for number, (base, head) in enumerate(zip(old[name], new[name], strict=False), 1):
            if base.activity and head.activity and len(base.times_ns) == len(head.times_ns):
                base, head = (TimedSide.as_recorded(side.without_doubt()) for side in (base.activity, head.activity))
            paired.pairs.append(Pair(name, f"process={number}" * (number > 1), base, head))
            _note_graphs(paired, name, base.activity, head.activity)


def _alike(
    old: list[StepActivity], new: list[StepActivity], *, surely: bool
) -> Iterator[tuple[StepActivity, StepActivity]]:
    """Each of the head's, with the base's of its name, or else the one that has most launches in common with it.

    If they `surely` go together, they need have none in common.
    """
    left, names = list(old), {head.step.name for head in new}
    for head in new:
        name = head.step.name
        rivals = [base for base in left if name and base.step.name == name]
        is_named = bool(rivals)
        rivals = rivals or [base for base in left if not base.step.name or not (name or base.step.name in names)]
        common = [_launches_in_common(base, head) for base in rivals]
        if rivals and (any(common) or surely or is_named):
            base = rivals[int(np.argmax(common))]
            left = [other for other in left if other is not base]
            yield base, head


def _launches_in_common(base: StepActivity, head: StepActivity) -> float:
    shared = base.kernels.keys() & head.kernels.keys()
    return sum(min(base.kernels[key].count.mean, head.kernels[key].count.mean) for key in shared)


def _factor(base: StepActivity, head: StepActivity) -> float:
    """How many of the base's steps make one of the head's, going by their usual kernel.

    One side may have been cut into steps at an inner loop, and a trace with no loop may have lasted for longer.
    Then most of each side's work has the same factor. Else the work itself differs, and nothing is scaled.
    """
    old, new = base.kernels, head.kernels
    ratios = {key: new[key].count.mean / runs.count.mean for key, runs in old.items() if key in new}
    middles = (middle(ratios.values() or [1]) for middle in (median_low, median_high))
    factor = min(middles, key=lambda ratio: abs(math.log(ratio)))
    agreeing = [key for key, ratio in ratios.items() if math.isclose(ratio, factor, rel_tol=_SAME_FACTOR)]
    for kernels in (old, new):
        if 2 * sum(kernels[key].total_ns for key in agreeing) < sum(runs.total_ns for runs in kernels.values()):
            return 1
    was_at, now_at = (notes.step_line(side.step.trace.marks, side.step.pid) for side in (base, head))
    if was_at and now_at:
        return factor if was_at != now_at and max(factor, 1 / factor) >= _NESTED else 1
    return factor if abs(factor - 1) > _SAME_LENGTH else 1


def _add(paired: Paired, name: str, base: StepActivity, head: StepActivity, factor: float) -> None:
    _note_graphs(paired, name, base, head)
    for setting, was, now in _settings(base.step.settings, head.step.settings):
        paired.note_difference("setting", was, now, setting)
    old, new = _timed(base), _timed(head)
    if paired.note_difference("length", "1", "1" if factor == 1 else f"{factor:.2f}", name):
        stretched = TimedSide.as_recorded(base.scaled(factor))
        paired.pairs.append(Pair(name, "", stretched, TimedSide.as_recorded(head), scaled=True))
    elif old and new:
        # The host moved by as much as the same launches did, and as the traced steps disagree with the timed ones.
        disagreement = new.ns / old.ns / (median(head.times_ns) / median(base.times_ns))
        was_ns, now_ns = _launch_calls(base.step), _launch_calls(head.step)
        launches = median([now_ns[kernel] / was_ns[kernel] for kernel in was_ns.keys() & now_ns] or [1])
        paired.pairs.append(Pair(name, "", old, new, host_shift=abs(math.log(launches)) + abs(math.log(disagreement))))
    else:
        paired.pairs.append(Pair(name, "", TimedSide.as_recorded(base), TimedSide.as_recorded(head)))


def _timed(activity: StepActivity) -> TimedSide | None:
    step = activity.step
    blocks = notes.timed_blocks(step.trace.marks, step.pid) if step.timing else []
    return TimedSide(blocks, activity) if blocks else None


def _launch_calls(step: StepProfile) -> dict[str, float]:
    """How long the call takes that launches each kernel, which tells how quick the host was."""
    calls, names = step.calls, step.trace.kernels["name"]
    kernel = calls.of_kernel(codes(names), NONE)
    return {
        names.cat.categories[kernel[rows[0]]]: max(float(np.median(step.graph.cost[rows])), 1)
        for rows in groups(np.flatnonzero(calls.kernel != NONE), kernel)
    }


def graphs_traced_differently(base: StepActivity, head: StepActivity) -> bool:
    """Whether both launch graphs, and only one side was traced node by node."""
    launched = all({"cudaGraphLaunch", "cuGraphLaunch"} & side.counts.keys() for side in (base, head))
    return launched and (WHOLE_GRAPH in base.kernels) != (WHOLE_GRAPH in head.kernels)


def _note_graphs(paired: Paired, name: str, base: StepActivity | None, head: StepActivity | None) -> None:
    if base and head and graphs_traced_differently(base, head):
        paired.notes.append(Note(paired.workload, "graphs", name, "", ""))


def _settings(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, str, str]]:
    """The libraries' settings on both sides, by their innermost names."""
    if isinstance(old, list) and isinstance(new, list):
        for both in zip(old, new, strict=False):
            yield from _settings(*both, name)
    elif isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in (key for key in old if key in new and not _MEASURED.search(key)):
            yield from _settings(old[key], new[key], key)
    else:
        yield name, str(old), str(new)
