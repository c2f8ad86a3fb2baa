"""Builds the timeline of a recording: a group for each process, with its steps, findings, threads and streams."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import Diagnosis
from gapline.base.text import terminal
from gapline.base.units import plural
from gapline.report.timeline.events import Strings, events, split, taken, track
from gapline.report.timeline.model import IDLE, WORK, Events, FrameTree, Group, Timeline, Track
from gapline.report.timeline.occurrences import times_of
from gapline.report.timeline.steps import drawn_steps
from gapline.report.timeline.tables import ON_A_THREAD, TableEvents
from gapline.trace.arrays import NEVER, NONE, Array, by_key, interval_at, pick, union
from gapline.trace.span import span_of

_MOST_TRACKS = 32  # of a process's streams, or of its threads: a screenful. The less busy ones share one more
_OTHER_STREAMS = np.iinfo(np.int32).max
_RUNS_AHEAD = 0.1  # of a step: if its work typically ends so much later than its calls, the GPU gets a track of steps


def timeline_of(diagnosis: Diagnosis, *, every_rank: bool = False) -> Timeline:
    """Of a large job it has the ranks that were simulated, unless `every_rank`."""
    return _Builder(diagnosis, every_rank).timeline()


def process_name(pid: int, rank: int) -> str:
    return f"Rank {rank}" if rank != NONE else f"Process {pid}" if pid != NONE else "No process"


def ranks_left_out(diagnosis: Diagnosis) -> set[int]:
    """By their pids."""
    in_jobs = {pid for kind in diagnosis.kinds for pid in kind.pids}
    return in_jobs.difference(*(kind.sample.pids.tolist() for kind in diagnosis.kinds))


class _Builder:
    def __init__(self, diagnosis: Diagnosis, every_rank: bool) -> None:
        self._diagnosis, self._trace, self._strings = diagnosis, diagnosis.trace, Strings()
        self._origin, self._end = span_of(diagnosis.trace)
        self._tables = TableEvents(diagnosis, self._strings, self._origin)
        self._left_out = set() if every_rank else ranks_left_out(diagnosis)
        self._tracks: dict[int, list[Track]] = defaultdict(list)  # by pid
        self._of_shared_gpus: list[Group] = []

    def timeline(self) -> Timeline:
        steps, work = drawn_steps(self._diagnosis, self._strings, self._origin), self._tables.work()
        self._add_steps(steps, work)
        self._add_findings()
        self._add_threads()
        self._add_streams(work)
        for (pid,), waits in split(self._tables.waiting_for_ranks(), "pid"):
            self._add(pid, "Waiting for ranks", ("waiting",), waits)
        self._add_idle_time()
        groups = (*self._processes(), *self._of_shared_gpus)
        frames = _frame_tree(self._trace.frames)
        return Timeline(groups, steps, self._origin, self._end - self._origin, self._strings.texts(), frames)

    def _processes(self) -> Iterator[Group]:
        """First comes the rank that the others wait for, and last any process that gives the GPU no work."""
        streams, diagnosis = self._trace.streams, self._diagnosis
        ranks = dict(zip(streams["pid"].tolist(), streams["rank"].tolist(), strict=True))
        late = [each.rank for each in diagnosis.found if each.fix.pattern.across_ranks and each.rank != NONE]
        late = (late or [seen.rank for seen in diagnosis.observed if seen.pattern == "late_rank"])[:1]
        main = [kind.pid for kind in diagnosis.kinds[:1]]

        def order(pid: int) -> tuple[int, ...]:
            return ranks.get(pid) not in late, pid not in main, pid not in ranks, ranks.get(pid, NONE), pid

        for pid in sorted(self._tracks, key=order):
            note = "the others wait for it" * (ranks.get(pid) in late)
            yield Group(process_name(pid, ranks.get(pid, NONE)), tuple(self._tracks[pid]), pid, note)

    def _add(self, pid: int, label: str, kinds: tuple[str, ...], *parts: Events, device: int = NONE) -> None:
        if pid not in self._left_out and (made := track(label, kinds, *parts, device=device)):
            self._tracks[int(pid)].append(made)

    def _add_steps(self, steps: Events, work: Events) -> None:
        every = {key: steps[key] for key in ("start", "end", "kind", "name", "step", "pid")}
        launched = pick(self._trace.calls["start_ns"].to_numpy(), work["call"], NEVER) - self._origin
        for (pid,), on_host in split(every, "pid"):
            own = work["pid"] == pid
            on_gpu = _steps_on_the_gpu(on_host, launched[own], work["start"][own], work["end"][own])
            has_work = on_gpu["end"] > on_gpu["start"]
            lag, length = (on_gpu["end"] - on_host["end"])[has_work], on_host["end"] - on_host["start"]
            self._add(pid, "Steps", ("step",), on_host)
            if len(lag) and np.median(lag) > _RUNS_AHEAD * np.median(length):
                self._add(pid, "Steps on the GPU", ("step",), taken(on_gpu, has_work))

    def _add_findings(self) -> None:
        """Each occurrence, with the CPU time before it that its fix saves."""
        of_process = defaultdict(list)
        for number, finding in enumerate(self._diagnosis.found):
            calls, match = finding.step.calls, finding.match
            start, end = times_of(finding)
            saved_cpu = np.where(start == calls.start, finding.step.origins.cpu * match.cpu, 0).astype(np.int64)
            start, end = start - saved_cpu - self._origin, end - self._origin
            name, line = self._strings.numbers([f"{number + 1}. {finding.title}", finding.location])
            for pid, own in by_key(calls.column("pid")[match.every]):
                times = union(start[match.every[own]], end[match.every[own]])
                of_process[pid].append(events(*times, "finding", name, line=line, finding=number))
        for pid, parts in of_process.items():
            self._add(pid, "Findings", ("finding",), *parts)

    def _add_threads(self) -> None:
        """The main thread first, and then those that make most calls."""
        threads: dict[tuple[int, ...], dict[str, Events]] = defaultdict(dict)
        for name, every in self._tables.on_threads().items():
            for thread, own in split(every, "pid", "tid"):
                if name != "overhead" or thread in threads:  # the profiler has threads of its own
                    threads[thread][name] = own

        def order(thread: tuple[int, ...]) -> tuple[int, ...]:
            pid, tid = thread
            return pid, tid != pid, -len(threads[thread].get("calls", {}).get("start", ())), tid

        for pid, own_threads in groupby(sorted(threads, key=order), itemgetter(0)):
            tids = [tid for _, tid in own_threads]
            titled = {"Main thread" if tid == pid else f"Thread {tid}": [tid] for tid in tids[:_MOST_TRACKS]}
            for whose, some in (titled | {"Other threads'": tids[_MOST_TRACKS:]}).items():
                for name, kinds in ON_A_THREAD.items():
                    parts = (threads[pid, tid][name] for tid in some if name in threads[pid, tid])
                    self._add(pid, f"{whose} {name}", kinds, *parts)

    def _add_streams(self, work: Events) -> None:
        for (pid, device), own in split(work, "pid", "device"):
            streams = pd.Series(own["stream"]).value_counts().index
            if len(less_busy := streams[_MOST_TRACKS:]):
                own["stream"] = np.where(np.isin(own["stream"], less_busy), _OTHER_STREAMS, own["stream"])
            for (stream,), some in split(own, "stream"):
                whose = plural(len(less_busy), "other stream") if stream == _OTHER_STREAMS else f"stream {stream}"
                self._add(pid, f"GPU {device} {whose}", WORK, some, device=device)

    def _add_idle_time(self) -> None:
        """It goes under the one process that uses the GPU, or else in a group of its own."""
        for (device,), gaps in split(self._tables.idle_time(), "device"):
            users = [pid for pid, tracks in self._tracks.items() if any(each.device == device for each in tracks)]
            if len(users) == 1:
                self._add(users[0], f"GPU {device} idle", IDLE, gaps, device=device)
            elif users and (shared := track(f"GPU {device} idle", IDLE, gaps, device=device)):
                self._of_shared_gpus.append(Group(f"GPU {device}, all processes", (shared,)))


def _steps_on_the_gpu(steps: Events, launched: Array, start: Array, end: Array) -> Events:
    """Each step from the first to the last of the work that it launched. One with none ends before it starts."""
    step = interval_at(steps["start"], steps["end"], launched)
    inside = step != NONE
    first, last = np.full(len(steps["start"]), -NEVER), np.full(len(steps["start"]), NEVER)
    np.minimum.at(first, step[inside], start[inside])
    np.maximum.at(last, step[inside], end[inside])
    return steps | {"start": first, "end": last}


def _frame_tree(frames: pd.DataFrame) -> FrameTree:
    places = zip(*(frames[name].tolist() for name in ("function", "file", "line")), strict=True)
    texts = (terminal(f"{function} ({file}:{line})" if file else function) for function, file, line in places)
    return FrameTree(tuple(frames["parent"].tolist()), tuple(texts), tuple(frames["own"].tolist()))
