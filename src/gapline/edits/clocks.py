"""Where a program takes the time, which would leave out the GPU's work if an edit took a wait away."""

import re
from collections.abc import Iterator

import libcst as cst

from gapline.edits.project import files_in_use, functions_reached
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below

_CLOCKS = re.compile(r"time\.(time|perf_counter|monotonic|process_time|thread_time|clock_gettime)|timeit\.|datetime\.")


def clocks_below(file: PythonFile, node: cst.CSTNode) -> list[cst.Call]:
    return [call for call in below(node, cst.Call) if _CLOCKS.match(file.dotted(call))]


def clocks_in(editing: Editing) -> Iterator[tuple[Editing, cst.Call]]:
    """In any file that is in use."""
    for path in files_in_use(editing.evidence, "time"):
        other = Editing(editing.evidence, editing.sources, path)
        yield from ((other, call) for call in clocks_below(other.file, other.file.module))


def clock_in_a_step(editing: Editing, loop: cst.CSTNode) -> str:
    """The line of one that any step may read, if only a rare one."""
    places = [loop, *(function for _, function in functions_reached(editing, loop))]
    for other, clock in clocks_in(editing):
        if other.facts(clock).visits or any(other.file.is_in(clock, each) for each in places):
            return other.file.where(clock)
    return ""
