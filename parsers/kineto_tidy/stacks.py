"""Python stacks, from the calls that torch.profiler traced or, in the oldest files, from each operator's own."""

import json
import re

import numpy as np

from kineto_tidy import files
from trace_tables import frames
from trace_tables.arrays import NONE, Array
from trace_tables.columns import Table, length, select
from trace_tables.events import Events
from trace_tables.frames import CallTree, Frame

_FRAME = re.compile(r"(?P<file>.*)\((?P<line>-?\d{1,9})\): (?P<function>.*)", re.DOTALL)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def add(events: Events, python: Table, operators: Table) -> None:
    if length(python):
        frames.add_stacks(events, python, _of_calls)
    else:
        frames.add_stacks(events, select(operators, ~operators["stack"].among("", '""')), _stated)


def _of_calls(calls: Table, parents: Array, tree: CallTree) -> Array:
    """A traced call has its function's first line, or if it was running already, the line that it was at."""
    outermost = map(_FRAME.fullmatch, set(calls["name"][parents == NONE].tolist()))
    scripts = {match["file"].removeprefix("./") for match in outermost if match and match["function"] == "<module>"}
    named = [_frame(name, scripts, exact=False) for name in calls["name"].names]
    rows = [NONE] * (len(parents) + 1)  # the last stands for no parent
    for row, (parent, code) in enumerate(zip(parents.tolist(), calls["name"].codes.tolist(), strict=True)):
        rows[row] = tree.child(rows[parent], named[code])
    return np.array(rows[:-1], np.int32)


def _stated(operators: Table, _parents: Array, tree: CallTree) -> Array:
    def stack(quoted: str) -> int:
        innermost_first = json.loads(quoted).split(";") if quoted.startswith('"') else []
        return tree.stack(_frame(text, set(), exact=True) for text in reversed(innermost_first) if text)

    return operators["stack"].canonical().each(stack, np.int32)


def _frame(text: str, scripts: set[str], *, exact: bool) -> Frame:
    if not (match := _FRAME.fullmatch(text)):  # a built-in function, or "nn.Module: Linear_0"
        return Frame("", NONE, _ADDRESS.sub("", text), own=False, exact=False)
    file, own = files.describe(match["file"], scripts)
    return Frame(file, int(match["line"]), match["function"], own, exact)
