"""A timeline in Chrome's trace event format, which Perfetto opens."""

import gzip
import io
from collections.abc import Iterator
from functools import cache
from itertools import count, islice, repeat
from typing import Any

import msgspec
import numpy as np

from gapline.report.timeline.model import CALLS, KINDS, Events, Group, Timeline

_KINDS = tuple(KINDS)
_MOST_FRAMES, _BATCH = 12, 20_000

Event = dict[str, Any]


def chrome_trace(timeline: Timeline) -> bytes:
    every, buffer = _Writer(timeline).events(), io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=3, mtime=0) as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for number, batch in enumerate(iter(lambda: list(islice(every, _BATCH)), [])):
            file.write(b",\n" * bool(number) + msgspec.json.encode(batch)[1:-1])
        file.write(b"]}\n")
    return buffer.getvalue()


class _Writer:
    """A group is a process, and a track a thread. The format lets a thread's events nest, but not overlap."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._strings = timeline, (*timeline.strings, "")
        self._tids, self._flows = count(len(timeline.groups) + 1), count(1)
        self._stack = cache(self._frames)

    def events(self) -> Iterator[Event]:
        for pid, group in enumerate(self._timeline.groups, 1):
            yield from _named("process", {"pid": pid}, group.title, pid)
            yield from self._group(pid, group)

    def _group(self, pid: int, group: Group) -> Iterator[Event]:
        calls: dict[int, Event] = {}
        for track in group.tracks:
            for depth, row in enumerate(track.rows):
                if not (depth and _inside(row, track.rows[depth - 1])):
                    thread = {"pid": pid, "tid": next(self._tids)}
                    yield from _named("thread", thread, track.label, thread["tid"])
                for call, event in self._slices(row, thread):
                    yield event
                    if event["cat"] in CALLS:
                        calls[call] = thread | {"ts": event["ts"]}
                    elif call in calls:
                        flow = {"name": "launch", "cat": "launch", "id": next(self._flows)}
                        yield flow | calls[call] | {"ph": "s"}
                        yield flow | thread | {"ph": "f", "bp": "e", "ts": event["ts"]}

    def _slices(self, row: Events, thread: Event) -> Iterator[tuple[int, Event]]:
        names, strings = ["start", "end", "kind", "name", "call", "line", "operator", "frame", "bytes"], self._strings
        for first in range(0, len(row["start"]), _BATCH):
            columns = [row[name][first : first + _BATCH].tolist() if name in row else repeat(-1) for name in names]
            for start, end, kind, name, call, line, operator, frame, size in zip(*columns, strict=False):
                known = {"line": strings[line], "operator": strings[operator], "frames": self._stack(frame)}
                args = {key: value for key, value in (known | {"bytes": max(size, 0)}).items() if value}
                times = {"ph": "X", "ts": start / 1e3, "dur": (end - start) / 1e3}
                yield call, {"name": strings[name], "cat": _KINDS[kind], **times, **thread, "args": args}

    def _frames(self, frame: int) -> str:
        frames, stack = self._timeline.frames, list[str]()
        while frame >= 0 and len(stack) < _MOST_FRAMES:
            stack.append(frames.text[frame])
            frame = frames.parent[frame]
        return " < ".join(stack)


def _named(what: str, ids: Event, name: str, order: int) -> Iterator[Event]:
    yield {"ph": "M", "name": f"{what}_name", **ids, "args": {"name": name}}
    yield {"ph": "M", "name": f"{what}_sort_index", **ids, "args": {"sort_index": order}}


def _inside(row: Events, above: Events) -> bool:
    outer = np.searchsorted(above["start"], row["start"], "right") - 1
    return bool(((outer >= 0) & (row["end"] <= above["end"][outer])).all())
