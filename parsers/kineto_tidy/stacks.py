"""Python stacks, from the calls that torch.profiler traced or, in the oldest files, from each operator's own."""

import json
import re

import numpy as np

from kineto_tidy import files
from trace_tables.arrays import NONE, Array, changes, pick
from trace_tables.columns import Table, concatenate, length, select, sort
from trace_tables.events import Events
from trace_tables.frames import CallTree, Frame
from trace_tables.nesting import Nesting

_FRAME = re.compile(r"(?P<file>.*)\((?P<line>-?\d{1,9})\): (?P<function>.*)")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def add(events: Events, python: Table, operators: Table) -> None:
    traced = length(python) > 0
    spans = python if traced else select(operators, ~operators["stack"].among("", '""'))
    spans = select(spans, spans["start"] < spans["end"])
    if not length(spans):
        return
    sort(spans, "start", "-end")
    nesting, tree = Nesting(spans), CallTree()
    frames = _of_calls(spans, nesting.parents(events.name, "Python calls"), tree) if traced else _stated(spans, tree)
    parts = []
    for thread, steps in nesting.threads.items():
        last = np.append(steps.times[1:] != steps.times[:-1], True)
        times, current = steps.times[last], pick(frames, pick(nesting.innermost, steps.values[last]))
        moved = changes(current)
        parts.append({"start": times[moved], "thread": np.full(moved.sum(), thread), "frame": current[moved]})
    events.stacks, events.frames = concatenate(parts), tree.table()


def _of_calls(calls: Table, parents: Array, tree: CallTree) -> Array:
    """A traced call has its function's first line, or if it was running already, the line that it was at."""
    outermost = map(_FRAME.fullmatch, set(calls["name"][parents == NONE].tolist()))
    scripts = {match["file"].removeprefix("./") for match in outermost if match and match["function"] == "<module>"}
    named = [_frame(name, scripts, exact=False) for name in calls["name"].names]
    frames = [NONE] * (len(parents) + 1)  # the last stands for no parent
    for row, (parent, code) in enumerate(zip(parents.tolist(), calls["name"].codes.tolist(), strict=True)):
        frames[row] = tree.child(frames[parent], named[code])
    return np.array(frames[:-1], np.int32)


def _stated(operators: Table, tree: CallTree) -> Array:
    def stack(quoted: str) -> int:
        innermost_first = json.loads(quoted).split(";") if quoted.startswith('"') else []
        return tree.stack(_frame(text, set(), exact=True) for text in reversed(innermost_first) if text)

    return operators["stack"].canonical().each(stack, np.int32)


def _frame(text: str, scripts: set[str], *, exact: bool) -> Frame:
    if not (match := _FRAME.fullmatch(text)):  # a built-in function, or "nn.Module: Linear_0"
        return Frame("", NONE, _ADDRESS.sub("", text), own=False, exact=False)
    file, own = files.describe(match["file"], scripts)
    return Frame(file, int(match["line"]), match["function"], own, exact)
