"""A trace's events as tracks, in a group for each process."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.report.explorer.callers import Callers
from gapline.report.explorer.events import Strings, events, taken, track
from gapline.report.explorer.model import KIND, Events, Group, Track
from gapline.report.findings import times_of
from gapline.report.names import CAUSES
from gapline.report.timeline import blocked
from gapline.steps.table import STEADY
from gapline.trace import notes
from gapline.trace.arrays import NONE, Array, among, codes, groups, pick, union
from gapline.trace.kernel_classes import identified
from gapline.trace.model import Trace
from trace_tables.places import LINES_DOMAIN
from trace_tables.schema import GPU_WORK

ON_THREADS = ("ranges", "operators", "calls", "marks", "overhead")
TABLES = (*ON_THREADS, *GPU_WORK, "gaps")

OUR_DOMAINS = (LINES_DOMAIN, "frames", notes.DOMAIN)

Windows = tuple[Array, Array]


class Tracks:
    def __init__(self, diagnosis: Diagnosis, strings: Strings) -> None:
        self._diagnosis, self._trace, self._strings = diagnosis, diagnosis.trace, strings
        self._callers = Callers(diagnosis, strings)

    def groups(self, windows: Windows | None, origin: int) -> Iterator[Group]:
        """The events that reach into the windows, or all, with times that count from the origin."""
        trace, threads, streams = self._trace, defaultdict(dict), defaultdict(dict)  # type: ignore[var-annotated]
        for name in ON_THREADS:
            for (pid, tid), rows in _split(trace[name], self._shown(name, windows), "pid", "tid"):
                if name != "overhead" or tid in threads.get(pid, ()):  # the profiler has threads of its own
                    threads[pid].setdefault(tid, {})[name] = rows
        for name in GPU_WORK:
            for (pid, *stream), rows in _split(trace[name], self._shown(name, windows), "pid", "device", "stream"):
                streams[pid].setdefault(tuple(stream), {})[name] = rows
        idle = {device: self._idle(device, rows) for (device,), rows in self._gaps(windows)}
        users = {device: [pid for pid in streams if any(device == on for on, _ in streams[pid])] for device in idle}
        ranks = _ranks(trace)
        for pid in sorted({*threads, *streams}, key=lambda pid: (pid not in streams, ranks.get(pid, NONE), pid)):
            tracks = [
                track("Steps", self._steps(pid, windows)),
                track("Findings", *self._findings(pid, windows)),
                *self._threads(pid, threads[pid], windows),
                *(
                    track(f"GPU {device} stream {stream}", *(self._work(*each) for each in tables.items()))
                    for (device, stream), tables in sorted(streams[pid].items())
                ),
                track("Waiting for ranks", _within(self._waiting(pid), windows)),
                *(idle.pop(device) for device in list(idle) if users[device] == [pid]),
            ]
            yield _group(process_name(pid, ranks.get(pid, NONE)), tracks, origin)
        yield from (_group(f"GPU {device}, all processes", [gaps], origin) for device, gaps in idle.items())

    def _shown(self, name: str, windows: Windows | None) -> Array:
        """Of a large job, only the ranks that were simulated."""
        rows, loops = _chosen(self._trace, name, windows), self._diagnosis.kinds
        hidden = {pid for step in loops for pid in step.pids}.difference(*(step.sample.pids for step in loops))
        key, streams = "device" if name == "gaps" else "pid", self._trace.streams
        shown = streams[key][~streams["pid"].isin(hidden)]
        return rows[np.isin(self._trace[name][key].to_numpy()[rows], shown)] if hidden else rows

    def _gaps(self, windows: Windows | None) -> Iterator[tuple[tuple[int, ...], Array]]:
        return _split(self._trace.gaps, self._shown("gaps", windows), "device")

    def _idle(self, device: int, rows: Array) -> Track | None:
        gaps = self._trace.gaps
        causes, cause = gaps["cause"].cat.categories, codes(gaps["cause"])[rows]
        kind = np.array([KIND.get(f"idle-{each}", KIND["idle"]) for each in causes], np.int8)[cause]
        name = self._strings.chosen([CAUSES.get(each, each) for each in causes], cause)
        callers = self._callers.of_gaps(rows)
        del callers["call"]
        return track(f"GPU {device} idle", events(*_times(gaps, rows), kind, name, **callers))

    def _waiting(self, pid: int) -> Events:
        every = self._trace.collectives
        own = every[(pick(self._trace.kernels["pid"].to_numpy(), every["kernel"].to_numpy()) == pid)]
        start, waiting = own["start_ns"].to_numpy(), own["waiting_ns"].to_numpy()
        names = self._strings.numbers(f"{name} waits for the last rank" for name in own["name"])
        return taken(events(start, start + waiting, "waiting", names), waiting > 0)

    def _steps(self, pid: int, windows: Windows | None) -> Events:
        steps = self._diagnosis.steps
        own = steps[steps["pid"] == pid]
        rows = _reaching(*_times(own), windows)
        numbers, kinds = own.groupby("loop").cumcount().to_numpy()[rows] + 1, own["kind"].iloc[rows]
        names = (
            f"Step {number}" + f" ({kind.replace('_', '-')})" * (kind != STEADY)
            for number, kind in zip(numbers, kinds, strict=True)
        )
        return events(*_times(own, rows), "step", self._strings.numbers(names))

    def _findings(self, pid: int, windows: Windows | None) -> Iterator[Events]:
        """Each occurrence, with the CPU time before it that its fix saves."""
        for number, finding in enumerate(self._diagnosis.found):
            calls, match, cpu = finding.step.calls, finding.match, finding.step.origins.cpu
            rows = match.every[calls.column("pid")[match.every] == pid]
            start, end = times_of(finding)
            start, end = union((start - (cpu * match.cpu * (start == calls.start)).astype(np.int64))[rows], end[rows])
            name, line = self._strings.numbers([f"{number + 1}. {finding.fix.pattern.title}", finding.location])
            yield _within(events(start, end, "finding", name, line=line, finding=number), windows)

    def _threads(self, pid: int, own: dict[int, dict[str, Array]], windows: Windows | None) -> Iterator[Track | None]:
        """The main thread first, and then those that make most calls."""
        for tid in sorted(own, key=lambda tid: (tid != pid, -len(own[tid].get("calls", ())), tid)):
            thread = "Main thread" if tid == pid else f"Thread {tid}"
            yield track(f"{thread} lines", *(_within(each, windows) for each in self._callers.lines(pid, tid)))
            for name, rows in own[tid].items():
                yield track(f"{thread} {name}", self._on_thread(name, rows))

    def _on_thread(self, name: str, rows: Array) -> Events:
        table = self._trace[name]
        names = self._strings.of(table["name"], rows)
        if name == "calls":
            kind = np.where(blocked(table)[rows], np.int8(KIND["blocked"]), np.int8(KIND["call"]))
            return events(*_times(table, rows), kind, names, **self._callers.of_calls(rows))
        frames = {"frame": table["frame"].to_numpy()[rows]} if "frame" in table else {}
        return events(*_times(table, rows), "range", names, **frames)

    def _work(self, name: str, rows: Array) -> Events:
        table = self._trace[name]
        more = self._callers.of_calls(table["call"].to_numpy()[rows])
        more |= {"bytes": table["bytes"].to_numpy()[rows]} if "bytes" in table else {}
        kind = "copy" if "bytes" in table else "kernel"
        return events(*_times(table, rows), kind, work_names(self._trace, name, rows, self._strings), **more)


def work_names(trace: Trace, table: str, rows: Array, strings: Strings) -> Array | int:
    if table == "kernels":
        return strings.of(identified(trace.kernels[["full_name"]].iloc[rows])["kernel"], np.arange(len(rows)))
    if table == "memcpys":
        copies = trace.memcpys.iloc[rows]
        pageable = among(copies["src_kind"], "pageable") | among(copies["dst_kind"], "pageable")
        names = [f"Copy {way}{memory}" for way in copies["direction"].cat.categories for memory in ("", ", pageable")]
        return strings.chosen(names, 2 * codes(copies["direction"]) + pageable)
    return strings.number("Memset" if table == "memsets" else "Graph")


def process_name(pid: int, rank: int) -> str:
    return f"Rank {rank}" if rank != NONE else f"Process {pid}" if pid != NONE else "No process"


def _reaching(start: Array, end: Array, windows: Windows | None) -> Array:
    if windows is None:
        return np.arange(len(start))
    inside = np.zeros(len(start), bool)
    for first, last in zip(*windows, strict=True):
        inside |= (start < last) & (end > first)
    return np.flatnonzero(inside)


def _within(some: Events, windows: Windows | None) -> Events:
    return taken(some, _reaching(some["start"], some["end"], windows))


def _times(table: pd.DataFrame, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
    start, end = ("time_ns", "time_ns") if "time_ns" in table else ("start_ns", "end_ns")
    return table[start].to_numpy()[rows], table[end].to_numpy()[rows]


def _chosen(trace: Trace, name: str, windows: Windows | None) -> Array:
    table = trace[name]
    rows = _reaching(*_times(table), windows)
    if name == "marks":
        return rows[~among(table["domain"], *OUR_DOMAINS)[rows]]
    if name == "ranges":  # under nsys, an operator may be a range too
        start, end = (np.isin(*pair) for pair in zip(_times(table, rows), _times(trace.operators), strict=True))
        return rows[~(start & end)]
    return rows


def _split(table: pd.DataFrame, rows: Array, *keys: str) -> Iterator[tuple[tuple[int, ...], Array]]:
    columns = [table[key].to_numpy() for key in keys]
    return ((tuple(int(column[own[0]]) for column in columns), own) for own in groups(rows, *columns) if len(own))


def _ranks(trace: Trace) -> dict[int, int]:
    pid, rank = (trace.streams[name].tolist() for name in ("pid", "rank"))
    return dict(zip(pid, rank, strict=True))


def _group(title: str, tracks: list[Track | None], origin: int) -> Group:
    def moved(row: Events) -> Events:
        return row | {"start": row["start"] - origin, "end": row["end"] - origin} if origin else row

    return Group(title, tuple(Track(each.label, tuple(map(moved, each.rows))) for each in tracks if each))
