"""Finds the runs of statements that are a forward pass, or a part of one, and can have a pair of graphs."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import libcst as cst

from gapline.edits.flow import flow_of
from gapline.edits.graphs.obstacles import callees, functions_called
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.project import editings_in_use, functions_reached
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, method_name, only_part
from gapline.libraries.torch.edits.gradients import backward_passes, carries_gradients, differentiated_by, is_fed

_USES_GRADIENTS = re.compile(r"(backward|\bstep|\bunscale_|\bclip_grad\w+)$")


def forward_runs(rules: GraphRules, editing: Editing, statements: list[Any]) -> Iterator[list[Any]]:
    """One that holds its derivatives comes with its parts. A `zero_grad()` amid a run can go above it."""
    for is_forward, group in groupby(statements, lambda each: _is_forward_work(editing, each)):
        if is_forward:
            for run in _parted_at_clearing(editing, list(group)):
                if "backward" in editing.facts(*run).does and _holds_its_derivatives(rules, editing, run):
                    yield run
                yield from map(_trimmed, _parted_at_derivatives(editing, run))


def clears_gradients(statement: Any) -> bool:
    part = only_part(statement)
    return isinstance(part, cst.Expr) and method_name(part.value) == "zero_grad"


def _is_forward_work(editing: Editing, statement: Any) -> bool:
    """It may take a derivative, but adds to no gradient."""
    does, code = editing.facts(statement).does, [(editing.file, statement)]
    if "backward" in does:
        code += functions_called(editing, [statement])
        if not any(differentiated_by(file, node) for file, node in code):
            return False
    if "optimizer" in does or _calls([node for _, node in code], "backward"):
        return False
    return clears_gradients(statement) or not _calls([statement], "zero_grad")


def _calls(nodes: list[Any], ending: str) -> bool:
    return any(method_name(call).endswith(ending) for node in nodes for call in below(node, cst.Call))


def _parted_at_clearing(editing: Editing, statements: list[Any]) -> Iterator[list[Any]]:
    """At each `zero_grad()` that cannot go first."""
    run: list[Any] = []
    for statement in statements:
        if clears_gradients(statement) and not (run and _can_clear_first(editing, statement, run)):
            yield _trimmed(run)
            run = []
        else:
            run.append(statement)
    yield _trimmed(run)


def _trimmed(run: list[Any]) -> list[Any]:
    places = [at for at, each in enumerate(run) if not clears_gradients(each)]
    return run[places[0] : places[-1] + 1] if places else []


def _can_clear_first(editing: Editing, statement: Any, earlier: list[Any]) -> bool:
    """The earlier statements may come to call any other function, as a hook is called."""
    file = editing.file
    if any(file.code(each.value) != "True" for each in below(statement, cst.Arg)):  # which zeroes them in place
        return False
    names = [name for name in file.variables_in(*earlier) if file.is_bound_here(name) or file.is_changed_here(name)]
    if {name.value for name in names} & {name.value for name in file.variables_in(statement)}:
        return False
    code = earlier + [function for _, function in functions_called(editing, earlier)]
    code += [function for each in code for _, function in functions_reached(editing, each)]
    if any(_USES_GRADIENTS.search(file.code(call.func)) for each in code for call in below(each, cst.Call)):
        return False
    for other in editings_in_use(editing, r"\.grad\b"):
        own = other.file
        functions = (each for each in below(own.module, cst.CSTNode) if isinstance(each, cst.FunctionDef | cst.Lambda))
        others = [each for each in functions if not file.is_in(statement, each)]
        if _names_a_gradient(own, others + (earlier if own.path == file.path else [])):
            return False
    return True


def _names_a_gradient(file: PythonFile, nodes: list[Any]) -> bool:
    attributes = (each for node in nodes for each in below(node, cst.Attribute))
    return any(each.attr.value == "grad" and not file.dotted(each).startswith("torch.") for each in attributes)


def _holds_its_derivatives(rules: GraphRules, editing: Editing, run: list[Any]) -> bool:
    """All the way from their inputs, and so with the model. And no other code takes one by a result of the run."""
    asked, bound = _asked_for_their_gradient(editing, run[0], but_in=run), flow_of(editing.file, run).bound
    code = [(editing, each) for each in run] + [pair for each in run for pair in callees(editing, each)]
    called = (own.held(call.func).kind for own, node in code for call in below(node, cst.Call))
    has_the_model = any(kind in rules.on_the_gpu[1:] for kind in called)
    return has_the_model and asked.isdisjoint(bound) and not is_fed(rules, editing, run)


def _parted_at_derivatives(editing: Editing, statements: list[Any]) -> Iterator[list[Any]]:
    """To autograd, no result of a graph comes from another. So one whose gradient is asked for ends a run."""
    asked = _asked_for_their_gradient(editing, statements[0], but_in=[]) if statements else set()
    run: list[Any] = []
    for statement in statements:
        bound = flow_of(editing.file, [statement]).bound.keys()
        is_asked = not asked.isdisjoint(bound)
        is_a_derivative = backward_passes(editing, statement) or "backward" in editing.facts(statement).does
        fits = not is_a_derivative and not (is_asked and len(bound) > 1)
        fits = fits and not _changes_an_earlier_result(editing, statement, run)
        run += [statement] if fits else []
        if is_asked or not fits:
            yield run
            run = []
    yield run


def _changes_an_earlier_result(editing: Editing, statement: Any, run: list[Any]) -> bool:
    """In place, as `loss += penalty` does. Its gradient could not flow back out of a graph's copy."""
    file, needed = editing.file, flow_of(editing.file, [*run, statement]).needed
    changed = (name for name in file.variables_in(statement) if name.value in needed and file.is_changed_here(name))
    earlier = (each for name in changed for each in file.mentions(name) if file.line(each) < file.line(statement))
    return any(file.is_bound_here(each) and "autograd" in editing.facts(each).does for each in earlier)


def _asked_for_their_gradient(editing: Editing, beside: Any, but_in: list[Any]) -> set[str]:
    file, asked = editing.file, list[cst.CSTNode]()
    for call in below(file.function_of(beside) or file.module, cst.Call):
        if method_name(call) in ("retain_grad", "register_hook"):
            asked.append(call.func)
        elif not any(file.is_in(call, each) for each in but_in):
            is_a_helper = any(differentiated_by(file, each) for each in file.functions_behind(call.func))
            asked += call.args if is_a_helper else differentiated_by(file, call)
    names = file.variables_in(*asked)
    return {name.value for name in names if carries_gradients(editing, name, {name.value})}
