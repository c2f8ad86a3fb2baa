"""Seeded timelines on a coarse clock, so that ties abound, against references that try every nanosecond."""

import random
from itertools import count
from typing import NamedTuple

import pytest
from support.exports import Export, assert_same_tables, global_id

from trace_tables import gaps

SEEDS = range(40)
THREADS = [(1, 1), (1, 2), (1, 3), (2, 5), (2, 6)]
CAUSES = {
    "cudaLaunchKernel": "launch",
    "cudaMemcpy": "copy",
    "cudaMalloc": "alloc",
    "cuStreamSynchronize": "wait",
    "cuModuleLoad": "load",
    "cudaGetDevice": "api",
}


class Event(NamedTuple):
    start: int
    end: int
    thread: tuple
    name: str


class Work(NamedTuple):
    start: int
    end: int
    device: int
    call: Event | None


class Timeline:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.calls, self.work, self.ranges, self.lines, self.flushes = [], [], [], [], []
        for thread in rng.sample(THREADS, rng.randint(1, len(THREADS))):
            self._add_calls(rng, thread)
            for _ in range(rng.choice([0, 2, 12])):
                start = rng.randrange(-20, 200, rng.choice([1, 10]))
                self.ranges.append(Event(start, start + rng.choice([0, 3, 10, 40, 200]), thread, rng.choice("abcd")))
            for time in rng.sample(range(200), rng.choice([0, 10])):
                self.lines.append(Event(time, time, thread, rng.choice(["a.py:1", "a.py:2", "-"])))
            for time in rng.sample(range(200), 2):
                self.flushes.append(Event(time, time + rng.randint(1, 9), thread, "CUPTI Buffer flush"))
        self.work.append(Work(100, 101, 0, None))

    def _add_calls(self, rng, thread):
        now = -10
        while (now := now + rng.randint(0, 15)) < 200:
            call = Event(now, now + rng.randint(1, 8), thread, rng.choice(list(CAUSES)))
            self.calls.append(call)
            now = call.end
            if CAUSES[call.name] in ("launch", "copy"):
                start = call.start + rng.randint(0, 30)
                self.work.append(Work(start, start + rng.randint(0, 8), rng.randrange(2), call))

    def export(self, rng=None):
        """With `rng`, every id and the way that each name is stored are drawn at random."""
        export = Export(lambda: iter(rng.sample(range(1, 1 << 32), 500)) if rng else count(1))
        lines_domain = rng.randint(2, 99) if rng else 1
        launches = {call: export.call(f"{call.name}_v2", call.start, call.end, call.thread) for call in self.calls}
        for start, end, device, call in self.work:
            add = export.copy if call and call.name == "cudaMemcpy" else export.kernel
            add(start, end, launches.get(call), device=device, pid=call.thread[0] if call else 1)
        for start, end, thread, name in self.ranges:
            how = {"kind": rng.choice([59, 60]), "registered": rng.random() < 0.5} if rng else {}
            export.nvtx(name, start, end, thread, **how)
        for pid in (1, 2):
            export.nvtx("lines", -50, thread=(pid, 9), kind=75, domain=lines_domain + pid)
        for time, _, thread, name in self.lines:
            export.nvtx(name, time, thread=thread, kind=34, domain=lines_domain + thread[0])
        for start, end, thread, name in self.flushes:
            ids = {"globalTid": global_id(*thread), "nameId": export.string(name)}
            export.add("PROFILER_OVERHEAD", start=start, end=end, **ids)
        return export

    def range_at(self, thread, time):
        """The path, and whether it is borrowed."""
        order = sorted(self.ranges, key=lambda event: (event.start, -event.end, event.thread, event.name))
        opened = [event for event in order if event.thread[0] == thread[0] and event.start <= time < event.end]
        for owner in (thread, (thread[0], thread[0]), opened and opened[-1].thread):
            if names := [event.name for event in opened if event.thread == owner]:
                return " > ".join(names), owner != thread
        return "", False

    def line_at(self, thread, time):
        passed = sorted(mark for mark in self.lines if mark.thread == thread and mark.start <= time)
        return passed[-1].name.strip("-") if passed else ""

    def idle_times(self, device):
        work = [one for one in self.work if one.device == device]
        window = range(min(one.start for one in work), max(one.end for one in work))
        return [time for time in window if not any(one.start <= time < one.end for one in work)]

    def explain(self, device, time):
        """The cause, range and line of one idle nanosecond."""
        work = [one for one in self.work if one.device == device]
        following = min(
            (one for one in work if one.start > time),
            key=lambda one: (one.start, (one.call.start, -one.call.end, one.call.thread) if one.call else (-99,)),
        )
        if not (launch := following.call):
            return "unknown", "", ""
        if time >= launch.end:
            began = max(one.end for one in work if one.end <= time)
            cause, call = "queued" if launch.end <= began else "launch", launch
        else:
            call, flush = (
                next((one for one in events if one.thread == launch.thread and one.start <= time < one.end), None)
                for events in (self.calls, self.flushes)
            )
            cause = "profiler" if flush else CAUSES[call.name] if call else "host"
        when = call.start if call else time
        return cause, self.range_at(launch.thread, when)[0], self.line_at(launch.thread, when)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_idle_nanosecond_has_the_references_cause(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(gaps, "_CHUNK", 3)
    timeline = Timeline(seed)
    trace = timeline.export().read(tmp_path)
    assert set(trace.devices.device) == {one.device for one in timeline.work}
    for device in trace.devices.itertuples():
        pieces = trace.gaps[trace.gaps.device == device.device]
        assert device.busy_ns + pieces.duration_ns.sum() == device.end_ns - device.start_ns
        found = [
            (time, (piece.cause, piece.range, piece.location))
            for piece in pieces.itertuples()
            for time in range(piece.start_ns, piece.end_ns)
        ]
        assert found == [(time, timeline.explain(device.device, time)) for time in timeline.idle_times(device.device)]


@pytest.mark.parametrize("seed", SEEDS)
def test_ranges_and_lines_equal_the_reference(seed, tmp_path):
    timeline = Timeline(seed)
    trace = timeline.export().read(tmp_path)
    assert len(trace.calls) == len(timeline.calls)
    for call in trace.calls.itertuples():
        assert (call.range, call.range_inferred) == timeline.range_at((call.pid, call.tid), call.start_ns)
        assert call.location == timeline.line_at((call.pid, call.tid), call.start_ns)
        assert call.range.split(" > ")[-1] == trace.ranges.name.get(call.range_id, "")
    found = [(row.start_ns, row.tid, row.range) for row in (*trace.kernels.itertuples(), *trace.memcpys.itertuples())]
    assert sorted(found) == sorted(
        (start, call.thread[1], timeline.range_at(call.thread, call.start)[0]) if call else (start, -1, "")
        for start, _, _, call in timeline.work
    )
    ranges = list(trace.ranges.itertuples())
    for inner in (one for one in ranges if one.duration_ns):
        holders = [one for one in ranges[: inner.Index] if one.tid == inner.tid and one.end_ns >= inner.end_ns]
        outer = holders[-1] if holders else None
        expected = (outer.Index, outer.depth + 1, f"{outer.range} > {inner.name}") if outer else (-1, 0, inner.name)
        assert (inner.parent, inner.depth, inner.range) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_row_order_column_order_and_id_values_change_nothing(seed, tmp_path):
    timeline, rng = Timeline(seed), random.Random(seed)
    assert_same_tables(timeline.export().read(tmp_path), timeline.export(rng).read(tmp_path, rng.shuffle))
