"""The tree of Python calls, in which each node is a whole stack."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from trace_tables import schema
from trace_tables.arrays import NONE, Array, changes, pick
from trace_tables.columns import Labels, Table, concatenate, length, select, sort
from trace_tables.events import Events
from trace_tables.nesting import Nesting


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    own: bool
    exact: bool


class CallTree:
    def __init__(self) -> None:
        self._rows: dict[tuple[int, Frame], int] = {}

    def child(self, parent: int, frame: Frame) -> int:
        return self._rows.setdefault((parent, frame), len(self._rows))

    def stack(self, outermost_first: Iterable[Frame]) -> int:
        row = NONE
        for frame in outermost_first:
            row = self.child(row, frame)
        return row

    def table(self) -> Table:
        table: Table = {"parent": np.array([parent for parent, _ in self._rows], np.int32)}
        for place, name in enumerate(Frame._fields):
            values, kind = [frame[place] for _, frame in self._rows], schema.type_of(name)
            table[name] = Labels.of(map(str, values)) if kind is str else np.array(values, kind)
        return table


def add_stacks(events: Events, spans: Table, frames_of: Callable[[Table, Array, CallTree], Array]) -> None:
    """From spans that nest as calls do. `frames_of` takes them and their parents, and gives each its frame."""
    spans = select(spans, spans["start"] < spans["end"])
    if not length(spans):
        return
    sort(spans, "start", "-end")
    nesting, tree, parts = Nesting(spans), CallTree(), []
    frames = frames_of(spans, nesting.parents(events.name, "Python calls"), tree)
    for thread, states in nesting.threads.items():
        last_at_its_time = np.append(states.times[1:] != states.times[:-1], True)
        times, innermost = states.times[last_at_its_time], pick(nesting.innermost, states.values[last_at_its_time])
        current = pick(frames, innermost)
        moved = changes(current)
        parts.append({"start": times[moved], "thread": np.full(moved.sum(), thread), "frame": current[moved]})
    events.stacks, events.frames = concatenate(parts), tree.table()
