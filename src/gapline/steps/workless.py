"""Whether the steps that gapline traced are those of a loop that does something other than use the GPU."""

from gapline.trace.model import Trace
from gapline.trace.notes import TRACED_STEP, notes

_STRAY = 0.1  # of the steps. A loop may well train in one step of four, and only act in the others


def steps_lack_work(trace: Trace) -> bool:
    """Not if nsys recorded no call at all. Another thread may launch late, so each of its calls counts as a step."""
    marks, calls = notes(trace.marks).sort_values("time_ns"), trace.calls
    traced = (marks["name"] == TRACED_STEP).to_numpy()
    if calls.empty or not traced.any() or marks["tid"].nunique() > 1:
        return False
    work = calls[calls["kind"].isin(["launch", "graph_launch", "copy", "memset"])]
    own = work["tid"] == marks["tid"].iloc[0]
    places = set(marks["time_ns"].searchsorted(work["start_ns"][own]).tolist())
    working = sum(traced[place - 1] for place in places if place) + (~own).sum()
    return bool(working <= _STRAY * traced.sum())
