"""Computes before the steps what each of them computed from arrays that never change."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.array_calls import Effect, effect_of, operands_of_operator
from gapline.edits.constants import require_constant
from gapline.edits.evidence import Evidence
from gapline.edits.flow import bound_before
from gapline.edits.model import Edit, Grade, Refusal
from gapline.edits.naming import name_for
from gapline.edits.project import readers_elsewhere
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sharing import Sharing, may_run_during
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below, method_call, only_part

_LEAST_OF_A_LINE, _LEAST_OF_ALL = 0.01, 0.05  # the GPU's time, as shares of the step
_MOST_MEMORY = 0.8  # of the GPU's
# Under these, the same expression may give something else, or run at another time.
_CHANGE_ITS_MEANING = (cst.With, cst.Try, cst.Lambda, cst.BaseComp, cst.FunctionDef, cst.ClassDef, cst.Assert)
_NOTE = "The results stay in the GPU's memory from then on."


def offers(kind: str, evidence: Evidence) -> Iterator[Edit]:
    """No finding leads to it, as a trace does not show what a kernel reads. `kind` is that of the library's arrays."""
    if not (evidence.own_loop and evidence.observed.steps):
        return
    editing, saved_ns = Editing(evidence, evidence.sources, evidence.own_loop.path), dict[SourceLine, float]()
    for location, traced in evidence.traced.items():
        line = SourceLine.parse(location)
        if line.path == editing.file.path and traced.gpu_ns >= _LEAST_OF_A_LINE * evidence.step_ns:
            operations = sum(_operations(editing, each) for each in _invariants_at(kind, editing, line.number))
            if operations:
                saved_ns[line] = traced.gpu_ns * min(operations / max(traced.launches, 1), 1)
    if saved_ns and sum(saved_ns.values()) >= _LEAST_OF_ALL * evidence.step_ns:
        apply = partial(rewritten_at, evidence, list(saved_ns), partial(_compute_once, kind))
        costliest = max(saved_ns, key=saved_ns.__getitem__)
        yield Edit("Compute it once, before the steps", costliest, Grade.IDENTICAL, apply, _NOTE)


def _invariants_at(kind: str, editing: Editing, line: int) -> list[cst.CSTNode]:
    """The outermost."""
    file, loop, statement = editing.file, editing.step_loop, editing.file.statement_at(line)
    if not (loop and only_part(statement) and file.is_in(statement, loop)) or any(below(loop, cst.Yield)):
        return []
    found: list[cst.CSTNode] = []
    for node in below(statement, cst.BaseExpression):
        is_within_another = any(file.is_in(node, outer) for outer in found)
        if not is_within_another and _is_computed(kind, editing, node) and _can_move(editing, node):
            found.append(node)
    return found


def _operands(editing: Editing, node: cst.CSTNode) -> list[cst.CSTNode]:
    """Of an operation that gives a new array, and the same one each time. Anything else has none."""
    if not isinstance(node, cst.Call):
        return operands_of_operator(node)
    method = None if editing.file.dotted(node) else method_call(node)
    given: list[cst.CSTNode] = [*([method.receiver] if method else []), *(each.value for each in node.args)]
    converts_a_result = method and method.name in ("float", "double") and _operands(editing, method.receiver)
    return given if converts_a_result or effect_of(editing, node) is Effect.COMPUTES else []


def _operations(editing: Editing, node: cst.CSTNode) -> int:
    operands = _operands(editing, node)
    return bool(operands) + sum(_operations(editing, each) for each in operands)


def _is_computed(kind: str, editing: Editing, node: cst.CSTNode) -> bool:
    """From arrays and numbers that were the same in each observed step, and by nothing that could raise where the loop
    has no steps, as an index, a maximum or a division of numbers may."""
    operands = _operands(editing, node)
    others = [each for each in operands if not _is_a_fixed_array(kind, editing, each)]
    return len(others) < len(operands) and all(_is_a_fixed_number(editing, each) for each in others)


def _is_a_fixed_array(kind: str, editing: Editing, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Attribute) and node.attr.value == "T":
        return _is_a_fixed_array(kind, editing, node.value)
    if isinstance(node, cst.Name):
        held = editing.held(node)
        return held.kind == kind and held.same and not held.needs_a_gradient
    return _is_computed(kind, editing, node)


def _is_a_fixed_number(editing: Editing, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name) and editing.file.is_variable(node):
        return editing.held(node).is_a_number and editing.held(node).same
    if isinstance(getattr(node, "operator", None), cst.Add | cst.Subtract | cst.Multiply | cst.Minus):
        return all(_is_a_fixed_number(editing, each) for each in _operands(editing, node))
    return isinstance(node, cst.BaseNumber | cst.Name)


def _can_move(editing: Editing, node: cst.CSTNode) -> bool:
    file, loop = editing.file, editing.step_loop
    if any(isinstance(each, _CHANGE_ITS_MEANING) and file.is_in(each, loop) for each in file.around(node)):
        return False
    if any(file.line(each) < file.line(node) for each in below(loop, cst.Continue)):  # which makes it conditional
        return False
    try:
        for name in file.variables_in(node):
            if editing.held(name).kind:
                _require_fixed(editing, name)
        return not Sharing(editing, node).writes
    except Refusal:
        return False


def _require_fixed(editing: Editing, name: cst.Name) -> None:
    """It has its value before the loop, and no step can change that, under any name."""
    file, loop = editing.file, editing.step_loop
    reads: list[cst.CSTNode] = [each for each in file.mentions(name) if not file.is_bound_here(each)]
    require_constant(editing, name, loop, reads)
    may_be_unbound = file.owner(name) is file.function_of(loop) and name.value not in bound_before(file, loop)
    if may_be_unbound or file.may_be_none(name) or readers_elsewhere(editing, name):
        raise Refusal(f"{name.value} may have no value, or another")
    if editing.held(name).is_a_number:
        return
    shared = Sharing(editing, name)
    may_be_none = any(file.code(each) == "None" for each in shared.origins)
    if may_be_none or any(may_run_during(editing, each, loop) for each in shared.writes):
        raise Refusal(f"{name.value} may change")


def _compute_once(kind: str, editing: Editing, lines: list[int]) -> None:
    file = editing.file
    nodes = list(dict.fromkeys(node for line in sorted(lines) for node in _invariants_at(kind, editing, line)))
    if not nodes:
        raise Refusal("another edit has changed those lines")
    if editing.evidence.observed.memory * (1 + len(nodes)) > _MOST_MEMORY:  # none is larger than all that is in use
        raise Refusal("the GPU may have no memory to keep the results")
    names, moved = dict[str, str](), list[Any]()
    for node in nodes:
        statement, code = file.statement_of(node), file.code(node.with_changes(lpar=(), rpar=()))
        target = _variable_for(editing, node)
        if target and _holds_nothing_else(editing, target):
            moved.append(
                statement.with_changes(leading_lines=[each for each in statement.leading_lines if each.comment])
            )
            editing.remove(statement)
            continue
        if code not in names:
            names[code] = editing.new_name(f"fixed_{target.value}" if target else name_for(file, node))
            moved += editing.statements(f"{names[code]} = {file.code(editing.expression(code))}")
        editing.swap(node, names[code])
    comment = cst.EmptyLine(comment=cst.Comment("# Computed once, as it is the same in every step."))
    moved[0] = moved[0].with_changes(leading_lines=[comment, *moved[0].leading_lines])
    editing.put_before(editing.step_loop, moved)


def _variable_for(editing: Editing, node: cst.CSTNode) -> cst.Name | None:
    part = editing.file.parent(node)
    targets = [each.target for each in part.targets] if isinstance(part, cst.Assign) else []
    return targets[0] if len(targets) == 1 and isinstance(targets[0], cst.Name) else None


def _holds_nothing_else(editing: Editing, variable: cst.Name) -> bool:
    """Not even what an earlier run of the loop left there: all its other mentions lie below it, in its block."""
    file, statement = editing.file, editing.file.statement_of(variable)
    others = [each for each in file.mentions(variable) if each is not variable]
    are_below = all(
        file.is_in(each, file.parent(statement)) and file.line(each) > file.line(statement) for each in others
    )
    return are_below and not any(map(file.is_bound_here, others))
