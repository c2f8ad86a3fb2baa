"""Pairs the steps and the outermost ranges of two traces."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from gapline.compare.activity import WHOLE, Activities, Activity
from gapline.compare.pairs import Pair, Paired, Timed
from gapline.compare.reasons import graphs_traced_differently
from gapline.compare.result import Note, Unpaired
from gapline.compare.steps import factor_between, loops_of, paired_loops, scaled
from gapline.trace.model import Trace

_LOSSES = ("dropped_events", "launches_without_kernels", "copies_without_work", "invalid_rows")
_MEASURED = re.compile("bytes|retries|dynamo")  # what a run notes beside its settings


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
        paired.complete = False
        paired.notes.append(Note(paired.workload, "incomplete", "", *lost))


def pair_traces(base: Trace, head: Trace, min_change: float) -> Paired:
    paired = Paired("", profiled=True, gpus=[gpu_of(base), gpu_of(head)])
    same_gpu = not paired.note_difference("gpu", *paired.gpus)
    was, now = (dict(trace.meta.to_numpy().tolist()) for trace in (base, head))
    for part in ("driver", "nsys"):
        paired.note_difference("version", was.get(f"{part}_version", ""), now.get(f"{part}_version", ""), part)
    pair_ranges(paired, base, head, min_change, same_gpu=same_gpu, may_be_cut=True)
    return paired


def pair_ranges(
    paired: Paired, base: Trace, head: Trace, min_change: float, *, same_gpu: bool, may_be_cut: bool
) -> None:
    """`may_be_cut` says that the captures may have lasted for different numbers of steps."""
    note_losses(paired, base, head)
    old, new = (Activities(trace, isolate=False, min_share=min_change) for trace in (base, head))
    marked, loops = old.marked and new.marked, (loops_of(old), loops_of(new))
    steps = list(paired_loops(*loops, marked))

    def add(name: str, before: Activity, after: Activity, factor: float = 1) -> None:
        if graphs_traced_differently(before, after):
            paired.notes.append(Note(paired.workload, "graphs", name, "", ""))
        if factor != 1:
            paired.notes.append(Note(paired.workload, "length", name, "1", f"{factor:.2f}"))
            before = scaled(before, factor)
        paired.pairs.append(replace(_pair(name, before, after), same_gpu=same_gpu, scaled=factor != 1))

    # Marked steps are followed by attributed ones, which slow the ranges in them.
    if not (steps and (old.marked or new.marked)):
        paired.unpaired += [Unpaired(paired.workload, name, "added") for name in new.ranges if name not in old.ranges]
        paired.unpaired += [Unpaired(paired.workload, name, "removed") for name in old.ranges if name not in new.ranges]
        for name in (name for name in new.ranges if name in old.ranges):
            add(name, old.ranges[name], new.ranges[name])
    # A range that is new, or runs more often than the others, shows its cost only in the step.
    rates = [len(new.instances.get(name, ())) / len(rows) for name, rows in old.instances.items()]
    rearranged = new.instances.keys() != old.instances.keys() or max(rates, default=0) >= 2 * min(rates, default=1)
    escapes = old.escapes_ranges or new.escapes_ranges
    for number, (before, after) in enumerate(steps if escapes or rearranged or not paired.pairs else (), 1):
        assert before.steps and after.steps
        name = WHOLE if number == 1 else f"rank {after.steps.rank}" if after.steps.rank > 0 else f"loop {number}"
        add(name, before, after, factor_between(before, after, marked))
        for setting in _changes(before.steps.settings, after.steps.settings) if number == 1 else ():
            paired.notes.append(Note(paired.workload, "setting", *setting))
    recounted = any(old.steps and new.steps and old.steps.count != new.steps.count for old, new in steps)
    if escapes and not (base.devices.empty or head.devices.empty) and (not steps or (recounted and not may_be_cut)):
        # A range of one side alone is other work, unless it merely names work that the other has in no range.
        unshared = old.ranges.keys() ^ new.ranges.keys() if old.escapes_ranges == new.escapes_ranges else set()
        before, after = old.whole(unshared), new.whole(unshared)
        add(WHOLE, before, after, factor_between(before, after, False) if may_be_cut else 1)
        if bool(loops[0]) != bool(loops[1]):
            paired.notes.append(Note(paired.workload, "loop", "", *("steps" * bool(each) for each in loops)))


def _pair(name: str, base: Activity, head: Activity) -> Pair:
    if not base.steps and len(base.times_ns) == len(head.times_ns) > 1:  # the same instances
        base, head = (replace(side, unsure=Counter()) for side in (base, head))
    if not (base.steps and head.steps and base.steps.timed_ns and head.steps.timed_ns):
        return Pair(name, "", Timed(base.times_ns.tolist(), base), Timed(head.times_ns.tolist(), head))
    # The host moved by as much as its launch calls did, and as the traced steps disagree with the timed ones.
    old, new = Timed(base.steps.timed_ns, base), Timed(head.steps.timed_ns, head)
    disagreement = new.ns / old.ns / (median(head.times_ns) / median(base.times_ns))
    shifts = (abs(math.log(ratio)) for ratio in (head.steps.launch_ns / base.steps.launch_ns, disagreement))
    return Pair(name, "", old, new, timed=True, host_shift=sum(shifts))


def _changes(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, str, str]]:
    """The libraries' settings that differ, by their innermost names."""
    if isinstance(old, list) and isinstance(new, list):
        for both in zip(old, new, strict=False):
            yield from _changes(*both, name)
    elif isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in (key for key in old if key in new and not _MEASURED.search(key)):
            yield from _changes(old[key], new[key], key)
    elif old != new:
        yield name, str(old), str(new)
