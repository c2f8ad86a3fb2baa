"""Pairs the outermost ranges of two traces."""

from collections import Counter

from gapline.compare.activity import WHOLE, Activities, Activity
from gapline.compare.lengths import aligned_ranges, aligned_wholes
from gapline.compare.pairs import Pair, Paired, Timed
from gapline.compare.reasons import graphs_traced_differently
from gapline.compare.result import Note, Unpaired
from gapline.trace.model import Trace

_LOSSES = ("dropped_events", "launches_without_kernels", "copies_without_work", "invalid_rows")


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
    paired.unpaired += [Unpaired(paired.workload, name, "added") for name in new.ranges if name not in old.ranges]
    paired.unpaired += [Unpaired(paired.workload, name, "removed") for name in old.ranges if name not in new.ranges]

    def add(name: str, before: Activity, after: Activity, scaled: bool = False) -> None:
        if graphs_traced_differently(before, after):
            paired.notes.append(Note(paired.workload, "graphs", name, "", ""))
        paired.pairs.append(Pair(name, "", _timed(before), _timed(after), same_gpu=same_gpu, scaled=scaled))

    for name, activity in new.ranges.items():
        if name in old.ranges:
            add(name, *aligned_ranges(old.ranges[name], activity))
    timed = not (base.devices.empty or head.devices.empty)  # a whole trace's time is that of its GPU work
    woven = _woven(old, new) | _woven(new, old)
    costly = any(side.ranges[name].findings for side in (old, new) for name in woven & side.ranges.keys())
    if timed and (old.escapes_ranges or new.escapes_ranges or costly):
        # A range of one side alone is other work, unless it merely names work that the other has in no range.
        unshared = old.ranges.keys() ^ new.ranges.keys() if old.escapes_ranges == new.escapes_ranges else set()
        before, after, factor = old.whole(unshared - woven, woven), new.whole(unshared - woven, woven), None
        if may_be_cut:
            before, after, factor = aligned_wholes(before, after)
        if factor:
            paired.notes.append(Note(paired.workload, "length", "", "1", f"{factor:.2f}"))
        add(WHOLE, before, after, scaled=bool(factor))


def _woven(one: Activities, other: Activities) -> set[str]:
    """The ranges that one side runs far more often, within a loop that both run. One instance does not show that."""
    oftener = {name for name in one.ranges if one.rate(name) >= 2 * other.rate(name)}
    return one.woven(oftener, apart_from=one.ranges.keys() - other.ranges.keys())


def _timed(activity: Activity) -> Timed:
    return Timed(activity.times_ns.tolist(), activity)
