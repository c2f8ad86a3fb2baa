"""The tables of a trace's report. Each is cut to a few rows, however long the trace."""

from collections.abc import Iterable

import pandas as pd

from gapline.analysis import breakdown
from gapline.base.text import code, shorten
from gapline.base.units import byte_size, number, percent, plural, time_unit
from gapline.render.advice import TITLES
from gapline.render.markdown import folded, table
from gapline.trace.model import Trace
from gapline.trace.paths import SEPARATOR, Paths

CAUSES = {
    "wait": "coming back from a wait",
    "copy": "a blocking copy",
    "alloc": "allocation",
    "launch": "launch overhead",
    "queued": "the GPU's turnaround between operations",
    "dependency": "waiting for another stream or device",
    "load": "compilation or module load",
    "profiler": "the profiler itself",
    "api": "other CUDA calls",
    "host": "host code",
    "unified_memory": "unified-memory faults",
    "unknown": "work whose launch is not in the trace",
}

_SHOWN_ROWS, _FOLDED_ROWS = 8, 25
_LONGEST_PATH = 64


def range_name(path: str) -> str:
    """A long path loses its middle, as its ends say most."""
    parts = [shorten(part, _LONGEST_PATH - 16) for part in path.split(SEPARATOR)]
    dropped = 0
    while len(parts) - dropped > 2 and len(SEPARATOR.join([parts[0], *parts[1 + dropped :]])) > _LONGEST_PATH:
        dropped += 1
    return code(SEPARATOR.join([parts[0], *["…"][:dropped], *parts[1 + dropped :]]))


def _cut(headings: list[str], rows: Iterable[list[str]], align: str, total: int, noun: str) -> str:
    """The first rows, with some more folded away. A column that is empty throughout is left out."""
    kept = [row for row, _ in zip(rows, range(_SHOWN_ROWS + _FOLDED_ROWS), strict=False)]
    used = [any(row[column] for row in kept) for column in range(len(headings))]

    def only_used(cells: Iterable[str]) -> list[str]:
        return [cell for cell, filled in zip(cells, used, strict=True) if filled]

    def draw(part: list[list[str]]) -> str:
        return table(only_used(headings), map(only_used, part), "".join(only_used(align)))

    if len(kept) <= _SHOWN_ROWS + 2:
        return draw(kept) if kept else ""
    more = f"The next {len(kept) - _SHOWN_ROWS}, of {plural(total, noun)}"
    return f"{draw(kept[:_SHOWN_ROWS])}\n\n{folded(more, draw(kept[_SHOWN_ROWS:]))}"


def _unit(largest_ns: float) -> tuple[str, float]:
    """The smaller rows of a table would be all zeros in seconds."""
    return time_unit(max(largest_ns / 100 if largest_ns >= 1e9 else largest_ns, 1e3))


def _in_unit(ns: object, size: float) -> str:
    return "no figure" if pd.isna(ns) else number(float(ns) / size)  # type: ignore[call-overload, arg-type]


def findings_table(findings: pd.DataFrame) -> str:
    unit, size = _unit(findings["saving_ns"].fillna(0).max())
    rows = (
        [
            str(rank),
            TITLES[row["pattern"]],
            range_name(row["range"]),
            code(shorten(row["location"])),
            f"{row['count']:,}",
            _in_unit(row["saving_ns"], size),
            percent(row["saving_ns"] / max(row["wall_ns"], 1)) if row["trusted"] else "",
        ]
        for rank, row in enumerate(findings.to_dict("records"), 1)
    )
    headings = ["", "Finding", "Range", "Line", "Count", f"Saving ({unit})", "Of its loop's time"]
    return _cut(headings, rows, "rlllrrr", len(findings), "finding")


def time_table(trace: Trace) -> str:
    busy, causes = trace.devices["busy_ns"].sum(), breakdown.idle_by_cause(trace)
    window = max(busy + causes.sum(), 1)
    unit, size = _unit(window)
    slight = causes[causes < 0.005 * window] if (causes < 0.005 * window).sum() > 1 else causes.iloc[:0]
    parts = [("Busy", busy), *((f"Idle: {CAUSES[str(cause)]}", ns) for cause, ns in causes.drop(slight.index).items())]
    if len(slight):
        parts.append((f"Idle: {len(slight)} smaller causes", slight.sum()))
    rows = [[label, number(ns / size), percent(ns / window)] for label, ns in parts]
    return table(["GPU", f"Time ({unit})", "Share"], rows, "lrr")


def places_table(trace: Trace, paths: Paths) -> str:
    places = breakdown.idle_by_place(trace, paths, _SHOWN_ROWS)
    places = places[places["sum"] >= 0.005 * (trace.devices["end_ns"] - trace.devices["start_ns"]).sum()]
    if not (places["range"].any() or places["location"].astype(str).any()):
        return ""
    unit, size = _unit(places["sum"].max())
    rows = (
        [CAUSES[row["cause"]], range_name(row["range"]), code(shorten(row["location"]))]
        + [number(row[column] / size) for column in ("sum", "max")]
        for row in places.to_dict("records")
    )
    return _cut(["Idle because of", "Range", "Line", f"Time ({unit})", f"Longest ({unit})"], rows, "lllrr", 0, "")


def ranges_table(ranges: pd.DataFrame) -> str:
    if ranges.empty:
        return ""
    unit, size = _unit(ranges["wall_ns"].max())
    longest = ranges.sort_values("wall_ns", ascending=False, kind="stable").head(_SHOWN_ROWS + _FOLDED_ROWS)
    rows = (
        [
            range_name(row["range"]),
            f"{row['instances']:,}",
            number(row["wall_ns"] / size),
            percent(row["busy_ns"] / max(row["wall_ns"], 1)),
            number(row["replayed_ns"] / size),
            "" if row["trusted"] and row["saving_ns"] == 0 else _in_unit(row["saving_ns"], size),
        ]
        for row in longest.to_dict("records")
    )
    headings = ["Range", "Runs", f"Time ({unit})", "GPU busy", f"Replayed ({unit})", f"All fixes save ({unit})"]
    return _cut(headings, rows, "lrrrrr", len(ranges), "range")


def kernels_table(trace: Trace, paths: Paths) -> str:
    kernels = breakdown.kernels_by_range(trace, paths)
    if kernels.empty:
        return ""
    (unit, size), total = _unit(kernels["ns"].max()), max(kernels["ns"].sum(), 1)
    rows = (
        [
            code(shorten(row["name"], 48)),
            range_name(row["range"]),
            f"{row['count']:,}",
            number(row["ns"] / size),
            percent(row["ns"] / total),
            number(row["ns"] / row["count"] / 1e3),
        ]
        for row in kernels.head(_SHOWN_ROWS + _FOLDED_ROWS).to_dict("records")
    )
    return _cut(
        ["Kernel", "Range", "Runs", f"Time ({unit})", "Share", "Mean (µs)"], rows, "llrrrr", len(kernels), "row"
    )


def copies_table(trace: Trace, paths: Paths) -> str:
    copies = breakdown.copies_by_range(trace, paths)
    if copies.empty:
        return ""
    unit, size = _unit(copies["ns"].max())
    rows = (
        [
            f"{row['direction']} {row['memory']}".strip(),
            range_name(row["range"]),
            f"{row['count']:,}",
            byte_size(row["bytes"]),
            number(row["ns"] / size),
            number(row["bytes"] / max(row["ns"], 1)),
        ]
        for row in copies.head(_SHOWN_ROWS + _FOLDED_ROWS).to_dict("records")
    )
    return _cut(["Copy", "Range", "Count", "Size", f"Time ({unit})", "GB/s"], rows, "llrrrr", len(copies), "row")


def host_ranges_table(trace: Trace, paths: Paths) -> str:
    """For a trace that has ranges and nothing else."""
    totals = breakdown.time_by_range(trace, paths)
    if totals.empty:
        return ""
    unit, size = _unit(totals["duration_ns"].max())
    longest = totals.nlargest(_SHOWN_ROWS + _FOLDED_ROWS, "duration_ns")
    rows = (
        [range_name(paths.text(path)), f"{count:,}", number(ns / size), number(ns / count / size)]
        for path, count, ns in longest.itertuples()
    )
    return _cut(["Range", "Runs", f"Time ({unit})", f"Mean ({unit})"], rows, "lrrr", len(totals), "range")
