"""When a piece of the user's code may run, by the calls that lead to it. It goes by names."""

import re
from collections.abc import Callable
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.project import SETS_UP, calls_of, editings_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import LOOPS, below

_STARTS_THE_PROGRAM = re.compile(r"\b(?:app\.run|typer\.run|fire\.Fire|tyro\.cli)\((\w+)")

_Test = Callable[[Editing, cst.CSTNode], bool | None]


def always(editing: Editing, node: cst.CSTNode, holds: _Test, under: tuple[cst.CSTNode, ...] = ()) -> bool:
    """Where `holds` cannot tell, it is asked of each call of the function around the node."""
    if (answer := holds(editing, node)) is not None:
        return answer
    file, function = editing.file, editing.file.function_of(node)
    if not function or function in under:
        return bool(function)
    if function.name.value in SETS_UP and file.is_method(function):
        calls = _makers_of(editing, file.parent(file.parent(function)))
        calls += _all_calls_of(editing, function) if function.name.value == "setup" else []
    elif not (calls := _all_calls_of(editing, function)):
        return False
    return all(always(own, call, holds, (*under, function)) for own, call in calls)


def runs_apart_from(anchor: cst.CSTNode, editing: Editing, node: cst.CSTNode) -> bool | None:
    """For `always`: never while the anchor runs if that is a loop, and else only before the steps."""
    file, function = editing.file, editing.file.function_of(node)
    if any(isinstance(each, cst.Lambda | cst.GeneratorExp) for each in file.around(node)):
        return False
    if isinstance(anchor, LOOPS):
        if file.is_in(node, anchor):
            return False
        if not function or function is file.function_of(anchor):
            return True
    elif _runs_once(editing, function) and is_above_the_steps(editing, [node, *file.loops_around(node)][-1]):
        return True
    if not function or editing.facts(node).visits or _goes_on_later(editing, function):
        return False
    return None


def is_above_the_steps(editing: Editing, node: cst.CSTNode) -> bool:
    """In a function or a script that was running as the steps were seen, or at the top of an imported file."""
    file, function = editing.file, editing.file.function_of(node)
    outer = map(SourceLine.parse, editing.evidence.observed.outer)
    lines = [editing.now(each) for each in outer if each.path == file.path]
    running = [line for line in lines if file.function_of(file.statement_at(line)) is function]
    return file.lines(node)[-1] < min(running) if running else function is None


def _goes_on_later(editing: Editing, function: cst.FunctionDef) -> bool:
    """After its call has ended, as a generator does."""
    yields = any(editing.file.function_of(each) is function for each in below(function, cst.Yield))
    return yields or bool(function.asynchronous)


def _runs_once(editing: Editing, function: Any, under: tuple[cst.CSTNode, ...] = ()) -> bool:
    if function is None:
        return True
    calls = _all_calls_of(editing, function)
    if len(calls) != 1 or function in under:
        return not calls and function.name.value in _STARTS_THE_PROGRAM.findall(editing.file.module.code)
    own, call = calls[0]
    is_repeated = any(isinstance(each, (*LOOPS, cst.BaseComp, cst.Lambda)) for each in own.file.around(call))
    return not is_repeated and _runs_once(own, own.file.function_of(call), (*under, function))


def _all_calls_of(editing: Editing, function: cst.FunctionDef) -> list[tuple[Editing, cst.Call]]:
    """Empty if there may be others, as there must be where only a namesake calls it, by `super().step()`."""
    name = function.name.value
    try:
        calls = [(own, call) for own in editings_in_use(editing, rf"\b{name}\b") for call in calls_of(own, name)]
    except Refusal:
        return []
    callers = (own.file.function_of(call) for own, call in calls)
    return calls if any(not each or each.name.value != name for each in callers) else []


def _makers_of(editing: Editing, kind: cst.ClassDef) -> list[tuple[Editing, cst.Call]]:
    """The calls of the class, and of those that derive from it."""
    found, names = [], [kind.name.value]
    for name in names:
        for own in editings_in_use(editing, rf"\b{name}\b"):
            file = own.file
            found += [(own, call) for call in below(file.module, cst.Call) if file.last_name(call.func) == name]
            for each in below(file.module, cst.ClassDef):
                if each.name.value not in names and any(file.last_name(base.value) == name for base in each.bases):
                    names.append(each.name.value)
    return found
