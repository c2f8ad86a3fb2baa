"""Which parts of a long trace the page keeps, and what it says of the rest."""

from collections.abc import Iterator, Sequence

import numpy as np

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.units import duration, percent, plural
from gapline.report.explorer.model import Interval
from gapline.report.explorer.tracks import OUR_DOMAINS, TABLES, Windows
from gapline.trace.arrays import NEVER, among, pick, union

MOST_EVENTS = 1_500_000

_KEPT_SHARE = 0.25  # of those, for a trace that has more
_EVEN_PLACES = 5


def kept_windows(diagnosis: Diagnosis, wanted: Sequence[Interval], most: float) -> Windows | None:
    """Whole steps from the start of each wanted interval, and from a few even places. None if all the events fit."""
    marks = diagnosis.trace.marks
    starts = [diagnosis.trace[name]["start_ns"] for name in TABLES if name != "marks"]
    starts.append(marks["time_ns"][~among(marks["domain"], *OUR_DOMAINS)])
    count = sum(map(len, starts))
    if count <= most:
        return None
    clock = max(starts, key=len).to_numpy()
    places = np.searchsorted(clock, [start for start, _ in wanted])
    places = np.append(places, np.linspace(0, len(clock), _EVEN_PLACES)).astype(np.int64)
    length = max(int(len(clock) * _KEPT_SHARE * most / count / len(places)), 2)
    first = (places - length // 4).clip(0, max(len(clock) - length - 1, 0))
    start, end = clock[first], clock[(first + length).clip(max=len(clock) - 1)]
    steps = diagnosis.steps
    steps = steps[(steps["loop"] == 0) & (steps["calls"] < _KEPT_SHARE * most / len(places))]
    opens, closes = steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy()
    first, last = (np.searchsorted(opens, times, "right") - 1 for times in (start, end))
    start = np.where(start < pick(closes, first, NEVER), pick(opens, first), start)
    return union(start, np.maximum(end, pick(closes, last, NEVER)))


def left_out(diagnosis: Diagnosis, windows: Windows, whole: Interval) -> Iterator[tuple[int, int, str]]:
    """Each interval between the windows, with its steps and the GPUs' idle time."""
    trace, steps = diagnosis.trace, diagnosis.steps[diagnosis.steps["loop"] == 0]

    def within(table_name: str, start: int, end: int) -> int:
        starts, ends = (trace[table_name][edge].to_numpy() for edge in ("start_ns", "end_ns"))
        rows = (starts < end) & (ends > start)
        return int((ends[rows].clip(max=end) - starts[rows].clip(min=start)).sum())

    for start, end in zip([whole[0], *windows[1].tolist()], [*windows[0].tolist(), whole[1]], strict=True):
        if end > start:
            count, open_ns = int(steps["start_ns"].between(start, end, "left").sum()), within("devices", start, end)
            said = (
                f"Left out: {duration(end - start)}",
                count and plural(count, "step"),
                open_ns and f"GPU idle {percent(within('gaps', start, end) / open_ns)}",
            )
            yield start, end, ", ".join(map(str, filter(None, said)))
