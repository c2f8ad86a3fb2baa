"""Where gradients may flow around some statements, which decides the kind of graph that they can have."""

import re
from typing import Any

import libcst as cst

from gapline.edits.flow import flow_of
from gapline.edits.graphs.obstacles import callees, returned_by
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.graphs.sinking import taken_by
from gapline.edits.graphs.variables import has_its_own_value, signature
from gapline.edits.project import editings_in_use, files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import PythonFile, below, keyword, method_call, only_part, root_name
from gapline.libraries.torch.edits import new_tensors

_TRAINS = r"\bbackward\b|\bautograd\b|\boptim\b|\bTrainer\b|\.fit\("
_REQUIRES_A_GRADIENT = re.compile(r"requires_grad( *= *True|_\((True)?\))|\bParameter\(")
_CUT_OFF = ("detach", "data", "item", "shape", "size")
_HOLD_THEIR_PARTS = (cst.Element, cst.DictElement, cst.List, cst.Tuple, cst.Dict, cst.BaseComp, cst.IfExp)


def gradients_are_kept(editing: Editing, statements: list[Any]) -> bool:
    """As in `history.append(p.grad)`. A graph of the backward pass would write the next step's into the same tensor."""
    if "backward" not in editing.facts(*statements).does:
        return False
    for own in editings_in_use(editing, r"\.grad\b"):
        file = own.file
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


def can_be_detached(rules: GraphRules, editing: Editing, statements: list[Any]) -> bool:
    """Their results are detached, so no gradient can flow back into them, nor out of them to what came before."""
    file, first, does = editing.file, statements[0], editing.facts(*statements).does
    step = editing.step_loop if editing.step_loop in file.loops_around(first) else file.function_of(first)
    if "backward" not in does and editing.evidence.observed.steps:  # which may begin later, or under another option
        return not (editing.evidence.lines_that("backward") or files_in_use(editing.evidence, _TRAINS))
    if is_fed(rules, editing, statements) or _is_given_a_leaf(rules, editing, statements):
        return False
    return not _feeds_a_later_pass(editing, statements, step or file.module)


def is_fed(rules: GraphRules, editing: Editing, statements: list[Any]) -> bool:
    """With a result that autograd has recorded above them."""
    file, first = editing.file, statements[0]
    block = list(file.parent(first).body)
    before = [each for each in block[: block.index(first)] if not taken_by(rules, editing, each)]
    made_before = {
        name.value for each in before if "autograd" in editing.facts(each).does for name in _bound(editing, each)
    }
    return any(carries_gradients(editing, name, made_before) for name in flow_of(file, statements).needed.values())


def _is_given_a_leaf(rules: GraphRules, editing: Editing, statements: list[Any]) -> bool:
    """An argument that requires a gradient, as a differential equation's points do. Its copy would get that."""
    file, flow = editing.file, flow_of(editing.file, statements)
    given, _ = signature(rules, editing, statements, flow)
    tensors = (node for name, node in flow.needed.items() if name in given and editing.held(node).kind == "tensor")
    by = file.variables_in(*(inputs for each in statements for inputs in differentiated_by(file, each)))
    for mention in (each for name in tensors for each in file.mentions(name)):
        setting = file.assigned_to(mention) or (file.is_changed_here(mention) and only_part(file.statement_of(mention)))
        code = map(file.code, [setting, *file.functions_behind(setting)] if setting else [])
        if mention in by or any(map(_REQUIRES_A_GRADIENT.search, code)):
            return True
    return False


def differentiated_by(file: PythonFile, node: cst.CSTNode) -> list[cst.Arg]:
    """The inputs of each `torch.autograd.grad` in it."""
    calls = (call for call in below(node, cst.Call) if file.dotted(call) == "torch.autograd.grad")
    return [each for call in calls for each in [keyword(call, "inputs"), *call.args[1:2]] if each]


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
        if any(carries_gradients(editing, name, fed) for name in read):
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


def carries_gradients(editing: Editing, name: cst.Name, among: set[str]) -> bool:
    user = editing.file.parent(name)
    return name.value in among and not (isinstance(user, cst.Attribute) and user.attr.value in _CUT_OFF)


def backward_passes(editing: Editing, *nodes: cst.CSTNode) -> list[cst.Call]:
    calls = [call for node in nodes for call in below(node, cst.Call)]
    return [call for call in calls if editing.file.code(call.func).endswith((".backward", "autograd.grad"))]
