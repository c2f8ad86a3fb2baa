"""A trace's tables as events. These have the further columns that say which track each belongs to."""

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.report.names import CAUSES
from gapline.report.timeline.callers import Callers
from gapline.report.timeline.events import Strings, events, joined, taken
from gapline.report.timeline.model import CALLS, KIND, Events
from gapline.trace import notes
from gapline.trace.arrays import Array, among, codes, in_memory
from gapline.trace.kernel_classes import identified
from trace_tables.places import LINES_DOMAIN
from trace_tables.schema import GPU_WORK

# The tracks that a thread can have, in order, with their kinds of event.
ON_A_THREAD = {
    "lines": ("line",),
    "ranges": ("range",),
    "operators": ("operator",),
    "calls": CALLS,
    "marks": ("note",),
    "overhead": ("note",),
}
_OUR_DOMAINS = (LINES_DOMAIN, "frames", notes.DOMAIN)


class TableEvents:
    def __init__(self, diagnosis: Diagnosis, strings: Strings, origin: int) -> None:
        self._trace, self._strings, self._origin = diagnosis.trace, strings, origin
        self._callers = Callers(diagnosis, strings)

    def on_threads(self) -> dict[str, Events]:
        """With `pid` and `tid`, for each of `ON_A_THREAD`."""
        trace, lines = self._trace, self._callers.lines()
        ranges, operators = trace.ranges, trace.operators
        # Under nsys, each operator is a range too.
        is_an_operator = ranges["start_ns"].isin(operators["start_ns"]) & ranges["end_ns"].isin(operators["end_ns"])
        return {
            "lines": lines | {edge: lines[edge] - self._origin for edge in ("start", "end")},
            "ranges": self._named(ranges[~is_an_operator], "range"),
            "operators": self._named(operators, "operator", frame=operators["frame"].to_numpy()),
            "calls": self._calls(),
            "marks": self._named(trace.marks[~among(trace.marks["domain"], *_OUR_DOMAINS)], "note"),
            "overhead": self._named(trace.overhead, "note"),
        }

    def work(self) -> Events:
        """Kernels, copies, memsets and graphs, with `pid`, `device` and `stream`."""
        filled = [name for name in GPU_WORK if len(self._trace[name])]
        return joined([self._work(name) for name in filled or GPU_WORK[:1]])

    def idle_time(self) -> Events:
        """With `device`."""
        gaps = self._trace.gaps
        causes, cause = gaps["cause"].cat.categories, codes(gaps["cause"])
        kind = np.array([KIND.get(f"idle-{each}", KIND["idle"]) for each in causes], np.int8)[cause]
        names = self._strings.chosen([CAUSES.get(each, each) for each in causes], cause)
        return events(*self._times(gaps), kind, names, **_columns(gaps, "device"), **self._callers.of_gaps())

    def waiting_for_ranks(self) -> Events:
        """With `pid`."""
        collectives = self._trace.collectives
        start, waiting = self._times(collectives)[0], collectives["waiting_ns"].to_numpy()
        names = [f"{name} waits for the last rank" for name in collectives["name"].cat.categories]
        name = self._strings.chosen(names, codes(collectives["name"]))
        pid = self._trace.kernels["pid"].to_numpy()[collectives["kernel"].to_numpy()]
        return taken(events(start, start + waiting, "waiting", name, pid=pid), waiting > 0)

    def _times(self, table: pd.DataFrame) -> tuple[Array, Array]:
        start, end = ("time_ns", "time_ns") if "time_ns" in table else ("start_ns", "end_ns")
        return table[start].to_numpy() - self._origin, table[end].to_numpy() - self._origin

    def _named(self, table: pd.DataFrame, kind: str | Array, **more: Array) -> Events:
        return events(
            *self._times(table), kind, self._strings.of(table["name"]), **_columns(table, "pid", "tid"), **more
        )

    def _calls(self) -> Events:
        calls, rows = self._trace.calls, np.arange(len(self._trace.calls), dtype=np.int32)
        kind = np.full(len(calls), KIND["call"], np.int8)
        kind[among(calls["kind"], "launch", "graph_launch", "copy", "memset")] = KIND["launch"]
        kind[calls["blocking"].to_numpy() | among(calls["kind"], "alloc", "free")] = KIND["blocked"]
        return self._named(calls, kind, call=rows, **self._callers.of_calls(rows))

    def _work(self, name: str) -> Events:
        table, strings = self._trace[name], self._strings
        more = _columns(table, "pid", "device", "stream", "call") | self._callers.of_calls(table["call"].to_numpy())
        if name == "kernels":
            readable = strings.of(identified(table[["full_name"]])["kernel"])
            return events(*self._times(table), "kernel", readable, signature=strings.of(table["full_name"]), **more)
        if name == "graphs":
            return events(*self._times(table), "kernel", strings.number("Graph"), **more)
        names = self._copy_names(table) if name == "memcpys" else strings.number("Memset")
        return events(*self._times(table), "copy", names, **_columns(table, "bytes"), **more)

    def _copy_names(self, copies: pd.DataFrame) -> Array:
        pageable = in_memory(copies, "pageable")
        names = [f"Copy {way}{memory}" for way in copies["direction"].cat.categories for memory in ("", ", pageable")]
        return self._strings.chosen(names, 2 * codes(copies["direction"]) + pageable)


def _columns(table: pd.DataFrame, *names: str) -> Events:
    return {name: table[name].to_numpy() for name in names}
