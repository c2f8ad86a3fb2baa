"""Pairs the steps and the outermost ranges of two traces."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from gapline.compare.activity import WHOLE, Activity
from gapline.compare.pairs import Pair, Paired, Timed
from gapline.compare.reasons import graphs_traced_differently
from gapline.compare.result import Note, Unpaired
from gapline.compare.steps import Traced, factor_between, paired_loops, scaled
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


def pair_traces(old: Traced, new: Traced) -> Paired:
    paired = Paired("", profiled=True, gpus=[gpu_of(old.trace), gpu_of(new.trace)])
    same_gpu = not paired.note_difference("gpu", *paired.gpus)
    was, now = (dict(side.trace.meta.to_numpy().tolist()) for side in (old, new))
    profilers = ("torch.profiler" if "torch.profiler" in meta.values() else "nsys" for meta in (was, now))
    for part in () if paired.note_difference("profiler", *profilers) else ("driver", "nsys"):
        paired.note_difference("version", was.get(f"{part}_version", ""), now.get(f"{part}_version", ""), part)
    pair_parts(paired, old, new, same_gpu=same_gpu, may_be_cut=True)
    return paired


def pair_parts(paired: Paired, old: Traced, new: Traced, *, same_gpu: bool, may_be_cut: bool) -> None:
    """`may_be_cut` says that the captures may have lasted for different numbers of steps."""
    note_losses(paired, old.trace, new.trace)
    steps = list(paired_loops(old, new))

    def add(name: str, before: Activity, after: Activity, factor: float = 1) -> None:
        if graphs_traced_differently(before, after):
            paired.notes.append(Note(paired.workload, "graphs", name, "", ""))
        if paired.note_difference("length", "1", "1" if factor == 1 else f"{factor:.2f}", name):
            before = scaled(before, factor)
        paired.pairs.append(replace(_pair(name, before, after), same_gpu=same_gpu, scaled=factor != 1))

    # Marked steps are followed by attributed ones, which slow the ranges in them.
    if not (wanted := bool(steps) and (old.marked or new.marked)):
        paired.unpaired += [Unpaired(paired.workload, name, "added") for name in new.ranges if name not in old.ranges]
        paired.unpaired += [Unpaired(paired.workload, name, "removed") for name in old.ranges if name not in new.ranges]
        for name in (name for name in new.ranges if name in old.ranges):
            add(name, old.ranges[name], new.ranges[name])
        # A range that is new, or runs more often than the others now, shows its cost only in the step.
        rates = [len(new.instances.get(name, ())) / len(rows) for name, rows in old.instances.items()]
        wanted = bool(paired.pairs) and (old.ranges.keys() != new.ranges.keys() or max(rates) >= 2 * min(rates))
    escapes = old.escapes_ranges or new.escapes_ranges
    for number, (before, after) in enumerate(steps if wanted or escapes else (), 1):
        assert before.steps and after.steps
        add(WHOLE if number == 1 else f"loop {number}", before, after, factor_between(before, after))
        for name, was, now in _settings(before.steps.settings, after.steps.settings):
            paired.note_difference("setting", was, now, name)
    recounted = any(before.steps and after.steps and before.steps.count != after.steps.count for before, after in steps)
    timed = not (old.trace.devices.empty or new.trace.devices.empty)  # a whole trace's time is that of its GPU work
    if escapes and timed and (not steps or (recounted and not may_be_cut)):
        # A range of one side alone is other work, unless it merely names work that the other has in no range.
        unshared = old.ranges.keys() ^ new.ranges.keys() if old.escapes_ranges == new.escapes_ranges else set()
        before, after = old.whole(unshared), new.whole(unshared)
        add(WHOLE, before, after, factor_between(before, after) if may_be_cut else 1)
        paired.note_difference("loop", "steps" * bool(old.loops), "steps" * bool(new.loops))


def _pair(name: str, base: Activity, head: Activity) -> Pair:
    if not base.steps and len(base.times_ns) == len(head.times_ns) > 1:  # the same instances
        base, head = (replace(side, unsure=Counter()) for side in (base, head))
    if not (base.steps and head.steps and base.steps.timed_ns and head.steps.timed_ns):
        return Pair(name, "", Timed(base.times_ns.tolist(), base), Timed(head.times_ns.tolist(), head))
    # The host moved by as much as the same launches did, and as the traced steps disagree with the timed ones.
    old, new = Timed(base.steps.timed_ns, base), Timed(head.steps.timed_ns, head)
    disagreement = new.ns / old.ns / (median(head.times_ns) / median(base.times_ns))
    was, now = base.steps.launch_ns, head.steps.launch_ns
    launches = median([now[kernel] / was[kernel] for kernel in was.keys() & now] or [1])
    shifts = (abs(math.log(ratio)) for ratio in (launches, disagreement))
    return Pair(name, "", old, new, timed=True, host_shift=sum(shifts))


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
