"""Which parts of a long timeline the page keeps, and what it says of the rest."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from gapline.base.units import duration, percent, plural
from gapline.report.explorer.model import LeftOut
from gapline.report.timeline.events import taken
from gapline.report.timeline.model import IDLE, Events, Interval, Timeline, Track
from gapline.trace.arrays import NEVER, NONE, Array, covered, interval_at, pick, union

MOST_EVENTS = 1_500_000  # about 6 MB, which a browser draws within a second

_KEPT_SHARE = 0.25  # of those, for a trace that has more
_EVEN_PLACES = 5

Intervals = tuple[Array, Array]


def shortened(timeline: Timeline, wanted: Sequence[Interval], most: float) -> tuple[Timeline, tuple[LeftOut, ...]]:
    """Keeps whole steps from the start of each wanted interval, and from a few even places, unless all events fit."""
    rows = [row for group in timeline.groups for track in group.tracks for row in track.rows]
    count = sum(len(row["start"]) for row in rows)
    if count <= most:
        return timeline, ()
    steps = taken(timeline.steps, timeline.steps["pid"] == timeline.groups[0].pid)
    busiest = max((row["start"] for row in rows), key=len)
    kept = _windows(busiest, steps, wanted, _KEPT_SHARE * most / count)
    groups = tuple(
        replace(group, tracks=tuple(filter(None, (_within(track, kept) for track in group.tracks))))
        for group in timeline.groups
    )
    return replace(timeline, groups=groups), tuple(_left_out(timeline, steps, kept))


def _windows(clock: Array, steps: Events, wanted: Sequence[Interval], share: float) -> Intervals:
    """Each has as many of the clock's ticks as any other, and together they have `share` of them."""
    places = np.searchsorted(clock, [start for start, _ in wanted])
    places = np.append(places, np.linspace(0, len(clock), _EVEN_PLACES)).astype(np.int64)
    ticks = max(int(len(clock) * share / len(places)), 2)
    first = (places - ticks // 4).clip(0, max(len(clock) - ticks - 1, 0))
    start, end = clock[first], clock[(first + ticks).clip(max=len(clock) - 1)]
    # A wanted interval may begin on a quiet stretch, long before the next tick.
    start[: len(wanted)] = np.minimum(start[: len(wanted)], [begins for begins, _ in wanted])
    ticks_in_step = np.searchsorted(clock, steps["end"]) - np.searchsorted(clock, steps["start"])
    steps = taken(steps, ticks_in_step * share <= ticks)  # a longer one would take far more than its part
    first, last = (interval_at(steps["start"], steps["end"], times) for times in (start, end))
    start = np.where(first == NONE, start, pick(steps["start"], first))
    return union(start, np.maximum(end, pick(steps["end"], last, NEVER)))


def _within(track: Track, kept: Intervals) -> Track | None:
    """Steps and findings are few, and whatever leads to one must find it, so they all stay."""
    if track.kinds in (("step",), ("finding",)):
        return track
    rows = (taken(row, covered(kept, row["start"], np.maximum(row["end"], row["start"] + 1)) > 0) for row in track.rows)
    filled = tuple(row for row in rows if len(row["start"]))
    return replace(track, rows=filled) if filled else None


def _left_out(timeline: Timeline, steps: Events, kept: Intervals) -> Iterator[LeftOut]:
    starts, ends = np.append(0, kept[1]), np.append(kept[0], timeline.duration_ns)
    gpus = [track.rows[0] for group in timeline.groups for track in group.tracks_of(*IDLE)]
    idle_ns = sum((covered((gaps["start"], gaps["end"]), starts, ends) for gaps in gpus), np.zeros(len(starts)))
    counts = np.searchsorted(steps["start"], ends) - np.searchsorted(steps["start"], starts)
    for start, end, idle, count in zip(starts.tolist(), ends.tolist(), idle_ns, counts.tolist(), strict=True):
        if end > start:
            said = (
                f"Left out: {duration(end - start)}",
                plural(count, "step") if count else "",
                f"GPU idle {percent(idle / len(gpus) / (end - start))}" if count and gpus else "",
            )
            yield LeftOut(start, end, tuple(filter(None, said)))
