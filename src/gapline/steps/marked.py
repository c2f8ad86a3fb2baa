"""The steps that a trace marks itself: those of `gapline run --steps`, of an inference server, or of torch.profiler."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gapline.steps.processes import PROFILER_STEP
from gapline.trace.arrays import NEVER, Array
from gapline.trace.model import Trace
from gapline.trace.notes import ATTRIBUTED_STEP, DOMAIN, END_OF_STEPS, TRACED_STEP
from trace_tables.columns import Table

PREFILL, DECODE, MIXED = PASSES = "prefill", "decode", "mixed"

# How many requests a pass has of each sort: in vLLM, in its older releases, and in TensorRT-LLM.
_COUNTED = re.compile(
    r"execute_(?:\d+_)?context_(\d+).*?_generation_(\d+)|execute_new_(\d+)_cached_(\d+)"
    r"|.*_forward_step \d+: (\d+) ctx reqs, (?:\d+ ctx tokens, )?(\d+) gen reqs"
)
# SGLang's. The passes of a draft model are part of the step that verifies them.
_NAMED = re.compile(r"step\[(\w+)")
_MODES = {"EXTEND": PREFILL, "SPLIT_PREFILL": PREFILL, "MIXED": MIXED}
_MODES |= dict.fromkeys(("DECODE", "VERIFY", "TARGET_VERIFY"), DECODE)


class LoopTurns(NamedTuple):
    """Those of one loop, as the host made them."""

    start: Array
    end: Array
    attributed: Array
    name: Array  # of its kind, where that is marked
    source: str  # gapline, server or profiler; empty for a loop that was found

    def take(self, rows: Array) -> "LoopTurns":
        return LoopTurns(self.start[rows], self.end[rows], self.attributed[rows], self.name[rows], self.source)


def plain_turns(start: Array, end: Array, source: str = "") -> LoopTurns:
    return LoopTurns(start, end, np.zeros(len(start), bool), np.full(len(start), "", object), source)


def marked_turns(tables: Mapping[str, Table], pid: int) -> LoopTurns | None:
    sources = ((_of_gapline, "marks"), (_of_a_server, "ranges"), (_of_the_profiler, "ranges"))
    found = (read(tables[table], pid) for read, table in sources)
    return next((turns for turns in found if not turns.attributed.all()), None)


def are_marked(trace: Trace, pids: Array | None = None) -> bool:
    """In any of those processes, or else of all that make calls."""
    tables = trace.plain("marks", "ranges")
    return any(marked_turns(tables, pid) for pid in (trace.calls["pid"].unique() if pids is None else pids))


def _of_gapline(marks: Table, pid: int) -> LoopTurns:
    own = marks["domain"].among(DOMAIN) & marks["name"].among(TRACED_STEP, ATTRIBUTED_STEP, END_OF_STEPS)
    own = np.flatnonzero(own & (marks["pid"] == pid))
    begins, times = np.flatnonzero(~marks["name"][own[:-1]].among(END_OF_STEPS)), marks["time_ns"][own]
    attributed = marks["name"][own[begins]].among(ATTRIBUTED_STEP)
    return plain_turns(times[begins], times[begins + 1], "gapline")._replace(attributed=attributed)


def _of_the_profiler(ranges: Table, pid: int) -> LoopTurns:
    rows = np.flatnonzero(ranges["name"].each(lambda name: name.startswith(PROFILER_STEP)) & (ranges["pid"] == pid))
    return _one_after_another(ranges, rows, "profiler")


def _of_a_server(ranges: Table, pid: int) -> LoopTurns:
    """A pass may have two such ranges. The outer holds more of its step, and the inner tells better what it is."""
    rows = np.flatnonzero(ranges["name"].each(lambda name: bool(_pass_of(name))) & (ranges["pid"] == pid))
    reached = np.append(NEVER, np.maximum.accumulate(ranges["end_ns"][rows]))[:-1]
    outer = ranges["start_ns"][rows] >= reached
    names = np.array([_pass_of(name) for name in ranges["name"][rows[np.roll(outer, -1)]].tolist()], object)
    return _one_after_another(ranges, rows[outer], "server")._replace(name=names)


def _one_after_another(ranges: Table, rows: Array, source: str) -> LoopTurns:
    start = ranges["start_ns"][rows]
    return plain_turns(start, np.append(start[1:], ranges["end_ns"][rows[-1:]]), source)


def _pass_of(range_name: str) -> str:
    if counted := _COUNTED.match(range_name):
        new, running = (bool(count.strip("0")) for count in counted.groups() if count)
        return MIXED if new and running else PREFILL if new else DECODE if running else ""
    named = _NAMED.match(range_name)
    return _MODES.get(named[1], "") if named else ""
