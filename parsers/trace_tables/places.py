"""Where in the program a thread was at a given time: in which ranges, in which Python stack, and on which line."""

import numpy as np

from trace_tables import ids, operators
from trace_tables.arrays import NONE, Array, by_key, nothing, pick
from trace_tables.columns import NOWHERE, Labels, Piecewise, Table, length, select
from trace_tables.events import Events
from trace_tables.nesting import Nesting, inherited
from trace_tables.paths import PathTexts

LINES_DOMAIN = "lines"
NO_LINE = "-"


class Places:
    def __init__(self, events: Events) -> None:
        """Also gives the ranges their paths, depths and parents, and the operators their parents and frames."""
        self._ranges, self._nesting = events.ranges, Nesting(events.ranges)
        self._paths = PathTexts(events.ranges, self._nesting, events.name)
        self._ranges_of = dict(by_key(ids.pid(events.ranges["thread"])))
        self._lent: dict[int, Piecewise] = {}
        self._stacks = _by_thread(events.stacks, events.stacks["frame"])
        self._operators = operators.nest(events.operators, events.name) if length(events.operators) else None
        self.add_frames(events.operators)

        marks, frames = select(events.marks, events.marks["domain"].among(LINES_DOMAIN)), events.frames
        marked, own = marks["name"].canonical(), np.flatnonzero(frames["own"])
        files, lines = frames["file"][own].tolist(), frames["line"][own].tolist()
        locations = Labels.of([NO_LINE, *marked.names, *map("{}:{}".format, files, lines)])
        self._locations, codes = ["", *locations.names[1:]], locations.codes[1:] - 1
        self._lines = _by_thread(marks, codes[marked.codes])
        of_frames = nothing(len(frames["own"]))
        of_frames[own] = codes[len(marked.names) :]
        self._own_lines = inherited(of_frames, frames["parent"])

    def at(self, thread: int, times: Array) -> Table:
        """The thread's `state` of ranges, whether that is `inferred` from another thread, and its `line`."""
        states = self._nesting.threads.get(thread, NOWHERE).at(times)
        inferred = states == NONE
        if inferred.any():
            states[inferred] = self._lent_by(int(ids.pid(thread))).at(times[inferred])
            inferred &= states != NONE
        lines = self._lines.get(thread, NOWHERE).at(times)
        if thread in self._stacks:
            lines = np.where(lines == NONE, pick(self._own_lines, self._stacks[thread].at(times)), lines)
        return {"state": states, "inferred": inferred, "line": lines}

    def add_to(self, calls: Table) -> None:
        """Puts each call in its ranges and its operator, and on its line, by the time that it began."""
        count = len(calls["start"])
        found = {"state": nothing(count), "inferred": np.zeros(count, bool), "line": nothing(count)}
        for thread, rows in by_key(calls["thread"]):
            for name, values in self.at(thread, calls["start"][rows]).items():
                found[name][rows] = values
        calls.update(self.describe(found["state"], found["line"]), range_inferred=found["inferred"])
        if self._operators:
            calls["operator"] = nothing(count)
            for thread, rows in by_key(calls["thread"]):
                calls["operator"][rows] = self._operators.at(thread, calls["start"][rows])

    def add_frames(self, table: Table) -> None:
        """Gives each row the Python stack in which it began."""
        if self._stacks:
            table["frame"] = nothing(len(table["start"]))
            for thread, rows in by_key(table["thread"]):
                table["frame"][rows] = self._stacks.get(thread, NOWHERE).at(table["start"][rows])

    def changes(self, thread: int) -> list[Array]:
        """The times at which the thread's place may change."""
        own = (pieces.get(thread, NOWHERE) for pieces in (self._nesting.threads, self._lines, self._stacks))
        return [pieces.times for pieces in (self._lent_by(int(ids.pid(thread))), *own)]

    def describe(self, states: Array, lines: Array) -> Table:
        return {
            "range": self._paths.of(states),
            "location": Labels(lines + 1, self._locations),
            "range_id": pick(self._nesting.innermost, states),
        }

    def _lent_by(self, pid: int) -> Piecewise:
        """The state that a thread with no open range borrows: the main thread's, else that of the newest range."""
        if pid not in self._lent:
            rows = self._ranges_of.get(pid)
            self._lent[pid] = NOWHERE if rows is None else self._merge(pid, rows)
        return self._lent[pid]

    def _merge(self, pid: int, rows: Array) -> Piecewise:
        threads = self._ranges["thread"][rows]
        if threads.min() == threads.max():
            return self._nesting.threads[int(threads[0])]
        # Were all the process's ranges on one thread, the newest would be the innermost.
        times = {name: self._ranges[name][rows] for name in ("start", "end")}
        together = Nesting(times | {"thread": np.zeros(len(rows), np.int8)})
        moments = together.threads[0].times
        states = self._nesting.threads.get(pid << 32 | pid, NOWHERE).at(moments)
        free = np.flatnonzero((states == NONE) & (together.innermost != NONE))
        for thread, own in by_key(threads[together.innermost[free]]):
            states[free[own]] = self._nesting.threads[thread].at(moments[free[own]])
        return Piecewise(moments, states)


def _by_thread(table: Table, values: Array) -> dict[int, Piecewise]:
    return {thread: Piecewise(table["start"][rows], values[rows]) for thread, rows in by_key(table["thread"])}
