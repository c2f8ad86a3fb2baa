"""Where gradients may flow around some statements, which decides the kind of graph that they can have."""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from gapline.edits.flow import flow_of
from gapline.edits.graphs.obstacles import callees, returned_by
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.graphs.sinking import taken_by
from gapline.edits.graphs.variables import has_its_own_value
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import PythonFile, below, keyword, method_call, method_name, root_name
from gapline.libraries.torch.edits import new_tensors

_TRAINS = r"\bbackward\b|\bautograd\b|\boptim\b|\bTrainer\b|\.fit\("
_CUT_OFF = ("detach", "data", "item", "shape", "size")
_HOLD_THEIR_PARTS = (cst.Element, cst.DictElement, cst.List, cst.Tuple, cst.Dict, cst.BaseComp, cst.IfExp)


def forward_runs(editing: Editing, statements: list[Any]) -> Iterator[list[Any]]:
    """To autograd, no result of a graph comes from another. So one whose gradient is asked for ends a run."""
    asked, run = _asked_for_their_gradient(editing, statements[0]), list[Any]()
    for statement in statements:
        bound = flow_of(editing.file, [statement]).bound.keys()
        is_asked = not asked.isdisjoint(bound)
        fits = _is_forward_work(editing, statement) and not (is_asked and len(bound) > 1)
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


def _asked_for_their_gradient(editing: Editing, beside: Any) -> set[str]:
    file, asked = editing.file, list[cst.CSTNode]()
    for call in below(file.function_of(beside) or file.module, cst.Call):
        if _takes_a_gradient(editing, call):
            asked += [inputs] if (inputs := keyword(call, "inputs")) else call.args[1:2]
        elif method_name(call) in ("retain_grad", "register_hook"):
            asked.append(call.func)
        elif any(
            _takes_a_gradient(editing, inner)
            for function in file.functions_behind(call.func)
            for inner in below(function, cst.Call)
        ):
            asked += call.args
    names = file.variables_in(*asked)
    return {name.value for name in names if _carries_gradients(editing, name, {name.value})}


def _takes_a_gradient(editing: Editing, call: cst.Call) -> bool:
    return editing.file.dotted(call) == "torch.autograd.grad"


def gradients_are_kept(editing: Editing, statements: list[Any]) -> bool:
    """As in `history.append(p.grad)`. A graph of the backward pass would write the next step's into the same tensor."""
    if "backward" not in editing.facts(*statements).does:
        return False
    for path in files_in_use(editing.evidence, r"\.grad\b"):
        file = Editing(editing.evidence, editing.sources, path).file
        for gradient in (each for each in below(file.module, cst.Attribute) if each.attr.value == "grad"):
            if (place := _put_away_in(file, file.widest_view(gradient))) and _outlasts_a_step(editing, file, place):
                return True
    return False


def _put_away_in(file: PythonFile, value: cst.CSTNode) -> cst.CSTNode | None:
    """The variable, list or attribute that gets it, alone or among others."""
    user = next(each for each in file.around(value) if not isinstance(each, _HOLD_THEIR_PARTS))
    if isinstance(user, cst.Arg) and (method := method_call(file.parent(user))):
        return method.receiver if method.name in ("append", "extend", "update") else None
    return user.targets[0].target if isinstance(user, cst.Assign) else None


def _outlasts_a_step(editing: Editing, file: PythonFile, place: cst.CSTNode) -> bool:
    """What another function collects in a variable of its own, as an optimizer does, is taken to be for its own use."""
    function, root, steps = file.function_of(place), root_name(place), editing.step_loop
    if not (function and root) or root.value == "self" or file.owner(root) is not function:
        return True
    return bool(steps and file is editing.file and function is file.function_of(steps))


def _is_forward_work(editing: Editing, statement: Any) -> bool:
    clears = any(method_name(call) == "zero_grad" for call in below(statement, cst.Call))
    return not (
        clears or backward_passes(editing, statement) or editing.facts(statement).does & {"backward", "optimizer"}
    )


def can_be_detached(rules: GraphRules, editing: Editing, statements: list[Any]) -> bool:
    """Their results are detached, so no gradient can flow back into them, nor out of them to what came before."""
    file, first, does = editing.file, statements[0], editing.facts(*statements).does
    step = editing.step_loop if editing.step_loop in file.loops_around(first) else file.function_of(first)
    if "backward" not in does and editing.evidence.observed.steps:  # which may begin later, or under another option
        return not (editing.evidence.lines_that("backward") or files_in_use(editing.evidence, _TRAINS))
    block = list(file.parent(first).body)
    before = [each for each in block[: block.index(first)] if not taken_by(rules, editing, each)]
    made_before = {
        name.value for each in before if "autograd" in editing.facts(each).does for name in _bound(editing, each)
    }
    is_fed = any(_carries_gradients(editing, name, made_before) for name in flow_of(file, statements).needed.values())
    return not is_fed and not _feeds_a_later_pass(editing, statements, step or file.module)


def _feeds_a_later_pass(editing: Editing, statements: list[Any], step: cst.CSTNode) -> bool:
    """Whether what they compute may go into a backward pass below them, or in a caller. It is followed by its names."""
    file, end = editing.file, editing.file.lines(statements[-1])[-1]
    passes = set(editing.evidence.lines_that("backward"))
    if _leaves_a_pass_undone(editing, statements):
        passes |= _lines_with_a_backward_pass(editing)
    others = passes - _lines_of_its_work(editing, step)
    attributes = (each for statement in statements for each in below(statement, cst.Attribute))
    is_handed_out = any(file.is_stored_to(each) and each.attr.value not in ("data", "grad") for each in attributes)
    if new_tensors.are_left_by(editing, statements):  # where any code can find them
        own = {line for statement in statements for line in _lines_of_its_work(editing, statement)}
        if _lines_with_a_backward_pass(editing) - own:
            return True
    if others and (returned_by(statements[-1]) or is_handed_out):
        return True
    fed, fed_below = {name.value for name in _bound(editing, *statements)}, set[str]()
    later = (each for each in below(step, cst.BaseStatement) if file.line(each) > end)
    for statement in (each for each in later if isinstance(each, cst.SimpleStatementLine | cst.For)):
        bound = {name.value for name in _bound(editing, *file.head_of(statement))}
        read = [name for name in file.variables_in(*file.head_of(statement)) if file.is_read_here(name)]
        read = [name for name in read if name.value in fed_below or not has_its_own_value(editing, name, statements[0])]
        if any(_carries_gradients(editing, name, fed) for name in read):
            is_seen = "backward" in editing.facts(statement).does or (others and returned_by(statement))
            if is_seen or backward_passes(editing, statement, *file.functions_behind(statement)):
                return True
            fed, fed_below = fed | bound, fed_below | bound
        elif file.parent(statement) is file.parent(statements[0]) and not isinstance(statement, cst.For):
            fed -= bound
    return False


def _leaves_a_pass_undone(editing: Editing, statements: list[Any]) -> bool:
    """As with a GAN's `fake`, which the discriminator's update reads only as `fake.detach()`."""
    file, code = editing.file, "".join(map(editing.file.code, statements))
    targets = (each.target for statement in statements for each in below(statement, cst.AssignTarget))
    for name in (file.code(each) for each in targets if "autograd" in editing.facts(each).does):
        uses = re.findall(rf"\b{re.escape(name)}\b(?! *=[^=])(\.detach\b|\.data\b)?", code)
        if uses and all(uses):
            return True
    return "retain_graph" in code


def _lines_with_a_backward_pass(editing: Editing) -> set[SourceLine]:
    """Whether or not they ran."""
    evidence = editing.evidence
    files = (Editing(evidence, evidence.sources, path) for path in files_in_use(evidence, r"\.backward\("))
    return {
        SourceLine(each.file.path, each.file.line(call))
        for each in files
        for call in backward_passes(each, each.file.module)
    }


def _lines_of_its_work(editing: Editing, function: Any) -> set[SourceLine]:
    """Its own, those that lead to it, and those that it leads to."""
    callers = editing.function_facts(function).callers if isinstance(function, cst.FunctionDef) else ()
    return set(map(SourceLine.parse, callers)) | {
        own.sources.originally(SourceLine(own.file.path, line))
        for own, node in [(editing, function), *callees(editing, function)]
        for line in own.file.lines(node)
    }


def _bound(editing: Editing, *statements: Any) -> list[cst.Name]:
    """With the objects that they put something into."""
    file = editing.file
    stored = (name for name in file.variables_in(*statements) if file.is_stored_to(file.whole_path(name)))
    filled = (
        name
        for name in file.variables_in(*statements)
        if editing.held(name).kind == "collection" and file.is_changed_here(name)
    )
    return [*stored, *filled, *filter(file.is_bound_here, file.variables_in(*statements))]


def _carries_gradients(editing: Editing, name: cst.Name, among: set[str]) -> bool:
    user = editing.file.parent(name)
    return name.value in among and not (isinstance(user, cst.Attribute) and user.attr.value in _CUT_OFF)


def backward_passes(editing: Editing, *nodes: cst.CSTNode) -> list[cst.Call]:
    calls = [call for node in nodes for call in below(node, cst.Call)]
    return [call for call in calls if editing.file.code(call.func).endswith((".backward", "autograd.grad"))]
