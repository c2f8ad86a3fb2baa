"""The marks of gapline's probe: the Python stacks in them, and how they pass through a profiler that has no marks."""

import re
from functools import cache
from urllib.parse import unquote

import numpy as np

from trace_tables.columns import concatenate, keep, length, select
from trace_tables.events import Events
from trace_tables.frames import CallTree, Frame

# torch.profiler and jax.profiler get each mark as a range that is named so, with the domain and the text URL-encoded.
_AS_RANGE = re.compile(r"gapline-mark/([^/]*)/([^/]*)")
_FRAMES_DOMAIN = "frames"
_FRAME = re.compile(r"(?P<library>@?)(?P<file>.*):(?P<line>-?\d{1,9}):(?P<function>.*)")


def restore(events: Events) -> None:
    """Turns such ranges back into marks."""
    found = []
    for table in (events.ranges, events.operators):
        is_mark = table["name"].each(lambda name: bool(_AS_RANGE.fullmatch(name)))
        if is_mark.any():
            found.append(select({column: table[column] for column in ("start", "thread", "name")}, is_mark))
            keep(table, ~is_mark)
    if found:
        marks = concatenate(found[-1:])  # Kineto has a range among its operators too
        names = marks["name"].canonical()
        marks["domain"] = names.renamed(lambda name: unquote(name.split("/")[1]))
        marks["name"] = names.renamed(lambda name: unquote(name.split("/")[2]))
        events.marks = marks
        if not length(events.stacks):
            add_stacks(events)


def add_stacks(events: Events) -> None:
    marks, tree = select(events.marks, events.marks["domain"].among(_FRAMES_DOMAIN)), CallTree()
    frame_of = cache(_frame)
    frames = marks["name"].canonical().each(lambda text: tree.stack(filter(None, map(frame_of, text.split("\n")))), int)
    events.stacks = {"start": marks["start"], "thread": marks["thread"], "frame": frames.astype(np.int32)}
    events.frames = tree.table()


def _frame(text: str) -> Frame | None:
    match = _FRAME.fullmatch(text)
    return match and Frame(match["file"], int(match["line"]), match["function"], not match["library"], exact=True)
