"""When a trace begins and ends, or the part of it that the user names."""

from gapline.base.errors import GaplineError
from gapline.trace.model import Trace, meta_of

_LONGEST_TRACE_DAYS = 10  # far beyond any recording, and far within what 64 bits of nanoseconds can add up


def span_of(trace: Trace, from_s: float | None = None, to_s: float | None = None) -> tuple[int, int]:
    tables = [table for table in (trace.calls, trace.devices, trace.ranges) if len(table)]
    times = [int(time) for table in tables for time in (table["start_ns"].min(), table["end_ns"].max())] or [0]
    # The simulation adds times up, and those of a damaged trace would overflow.
    if max(times) - min(times) > _LONGEST_TRACE_DAYS * 86_400e9:
        raise GaplineError(
            f"The trace's times span over {_LONGEST_TRACE_DAYS} days, so it is damaged. Export it again."
        )
    meta = meta_of(trace)
    times += [int(meta[name]) for name in ("start_ns", "end_ns") if name in meta]
    begin, seconds = min(times), (max(times) - min(times)) / 1e9
    first, last = from_s or 0, seconds if to_s is None else min(to_s, seconds)
    if from_s and from_s >= seconds:
        raise GaplineError(f"The part to diagnose begins at {from_s:g} s, but the trace ends at {seconds:.3g} s.")
    if (from_s, to_s) != (None, None) and not 0 <= first < last:
        raise GaplineError(
            f"The part to diagnose must begin before it ends, between 0 and the trace's {seconds:.3g} s."
        )
    return begin + round(first * 1e9), max(times) if to_s is None else begin + round(last * 1e9)
