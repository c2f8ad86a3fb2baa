"""Where a program takes the time, which would leave out the GPU's work if an edit took a wait away."""

import re
from collections.abc import Iterator

import libcst as cst

from gapline.edits.project import editings_in_use, files_in_use, functions_reached
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below

_CLOCKS = re.compile(r"time\.(time|perf_counter|monotonic|process_time|thread_time|clock_gettime)|timeit\.|datetime\.")
_IS_NO_FUNCTION = re.compile(r"datetime\.(?!.*now$)")  # but a type or a time zone


def clocks_below(file: PythonFile, node: cst.CSTNode) -> list[cst.CSTNode]:
    """Those that are called, and those that are handed on, as by `now = time.perf_counter`."""
    paths = (file.whole_path(name) for name in file.variables_in(node) if not file.is_bound_here(name))
    clocks = (path for path in paths if _CLOCKS.match(file.dotted(path)))
    return [path for path in clocks if file.is_called(path) or not _IS_NO_FUNCTION.match(file.dotted(path))]


def clocks_in(editing: Editing) -> Iterator[tuple[Editing, cst.CSTNode]]:
    """In any file that is in use."""
    for other in editings_in_use(editing, "time"):
        yield from ((other, clock) for clock in clocks_below(other.file, other.file.module))


def clock_in_a_step(editing: Editing, loop: cst.CSTNode) -> str:
    """The line of one that any step may read, if only a rare one."""
    clocks = list(clocks_in(editing))
    places = _code_behind(editing, loop) if clocks else []
    for other, clock in clocks:
        is_given_away = isinstance(other.file.parent(clock), cst.Arg | cst.Element | cst.DictElement)
        if is_given_away or other.facts(clock).visits or any(other.file.is_in(clock, each) for each in places):
            return other.file.where(clock)
    return ""


def _code_behind(editing: Editing, loop: cst.CSTNode) -> list[cst.CSTNode]:
    """With what it runs under another name, or under none, as a `with` does."""
    paths = files_in_use(editing.evidence)
    found, followed = [loop, *(function for _, function in functions_reached(editing, loop))], set[str]()
    for place in found:
        names = _called_in(place) - followed
        followed |= names
        naming = [path for path in paths if any(name in editing.sources.text(path) for name in names)]
        files = (Editing(editing.evidence, editing.sources, path).file for path in naming)
        behind = [each for file in files for each in _standing_for(file, names)]
        found += [each for each in dict.fromkeys(behind) if each not in found and not editing.file.is_in(loop, each)]
    return found


def _called_in(code: cst.CSTNode) -> set[str]:
    """A value such as the `clock` of `now = clock` is called if `now` is."""
    used = [code, *(call.func for call in below(code, cst.Call))]
    used += [each.decorator for each in below(code, cst.Decorator)]
    names = (each.attr if isinstance(each, cst.Attribute) else each for each in used)
    managers = {"__enter__", "__exit__"} if any(below(code, cst.WithItem)) else set()
    return {name.value for name in names if isinstance(name, cst.Name)} | managers


def _standing_for(file: PythonFile, names: set[str]) -> Iterator[cst.CSTNode]:
    """What is assigned to one of them. Of a class, its bases and its special methods."""
    for name in (each for each in below(file.module, cst.Name) if each.value in names):
        parent = file.parent(name)
        if isinstance(parent, cst.FunctionDef):
            yield parent
        elif isinstance(parent, cst.ClassDef):
            yield from (each.value for each in parent.bases)
            yield from (each for each in below(parent, cst.FunctionDef) if each.name.value.startswith("__"))
        elif value := file.assigned_to(file.with_its_owner(name)):
            yield value
