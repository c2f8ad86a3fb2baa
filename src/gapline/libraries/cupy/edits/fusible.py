"""The expressions, updates and runs of statements that can each become one kernel."""

from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.array_calls import Effect, effect_of, may_write, operands_of_operator
from gapline.edits.flow import flow_of
from gapline.edits.model import Refusal
from gapline.edits.project import functions_reached, readers_elsewhere
from gapline.edits.purity import require_no_effect
from gapline.edits.rewriting import Editing
from gapline.edits.sharing import Sharing
from gapline.edits.syntax import PythonFile, below, only_part
from gapline.libraries.cupy.edits.elementwise import chain_of, is_on_the_gpu

FEWEST_OPERATIONS = 2  # the call of a fused function costs the host more than one launch, and less than two
_UPDATES = (cst.AddAssign, cst.SubtractAssign, cst.MultiplyAssign, cst.DivideAssign)
_RUN_LATER = (cst.Lambda, cst.BaseComp)
_MAY_CATCH = (cst.Try, cst.With)


class Fusible(NamedTuple):
    assignments: tuple[Any, ...]  # those just above it, whose values nothing else needs
    last: Any  # an expression, or an update in place

    @property
    def values(self) -> list[Any]:
        last = self.last.value if isinstance(self.last, cst.AugAssign) else self.last
        return [*(each.value for each in self.assignments), last]

    def operands(self, editing: Editing) -> list[cst.CSTNode]:
        """In the order in which they are evaluated, and with the variables of its own assignments."""
        return [operand for value in self.values for operand in chain_of(editing, value).operands]

    def operations(self, editing: Editing) -> int:
        return isinstance(self.last, cst.AugAssign) + sum(chain_of(editing, each).operations for each in self.values)


@lru_cache(maxsize=64)
def fusible_in(editing: Editing, block: Any) -> list[Fusible]:
    """The longest, among a block's own statements."""
    file, found = editing.file, list[Fusible]()
    for at, statement in reversed(list(enumerate(block.body))):
        for node in below(part, cst.CSTNode) if (part := only_part(statement)) else ():
            is_taken = any(file.is_in(node, own) for each in found for own in (*each.assignments, each.last))
            if not is_taken and (longest := _longest_ending_in(editing, node, block.body[:at])):
                found.append(longest)
    return found


def _longest_ending_in(editing: Editing, node: cst.CSTNode, above: Any) -> Fusible | None:
    is_an_expression = isinstance(node, cst.BaseExpression) and chain_of(editing, node).operations
    if not (is_an_expression or isinstance(node, cst.AugAssign)) or not _can_run(editing, fusible := Fusible((), node)):
        return None
    for statement in reversed(above):
        longer = Fusible((only_part(statement), *fusible.assignments), node)
        if not (_only_feeds(editing, longer.assignments[0], fusible) and _can_run(editing, longer)):
            break
        fusible = longer
    return fusible if fusible.operations(editing) >= FEWEST_OPERATIONS else None


def _only_feeds(editing: Editing, assignment: Any, fusible: Fusible) -> bool:
    """Whether it is element-wise too, and nothing but those operations can read its value."""
    file, last = editing.file, editing.file.statement_of(fusible.last)
    if not (isinstance(assignment, cst.Assign) and len(assignment.targets) == 1):
        return False
    name = assignment.targets[0].target
    if not (isinstance(name, cst.Name) and chain_of(editing, assignment.value).operations):
        return False
    mentions, later = file.mentions(name), [*fusible.assignments, last]
    around = [outer for each in (*mentions, fusible.last) for outer in file.around(each)]
    is_deferred = any(isinstance(each, _RUN_LATER) for each in around)
    is_shared = any(file.function_of(each) is not file.function_of(name) for each in mentions)
    if is_deferred or is_shared or readers_elsewhere(editing, name) or file.is_conditional(fusible.last, last):
        return False
    flow, operands = flow_of(file, later), fusible.operands(editing)
    is_only_an_operand = all(each in operands for each in _reads_in(editing, name, later))
    # After an error amid them, the variable has the value that it had got by then.
    may_catch = any(isinstance(each, _MAY_CATCH) for each in file.around(last))
    is_done_with = (name.value in flow.always_bound and not may_catch) or _is_done_with_after(editing, name, last)
    return name.value in flow.needed and is_only_an_operand and is_done_with


def _reads_in(editing: Editing, name: cst.Name, nodes: list[Any]) -> list[cst.Name]:
    file = editing.file
    return [each for each in file.variables_in(*nodes) if each in file.mentions(name) and file.is_read_here(each)]


def _is_done_with_after(editing: Editing, name: cst.Name, statement: cst.CSTNode) -> bool:
    """Only its block's own statements use the variable, up to there, and they bind it before they read it."""
    file, block = editing.file, list(editing.file.parent(statement).body)
    until = list(filter(only_part, block[: block.index(statement) + 1]))
    return set(file.mentions(name)) <= set(file.variables_in(*until)) and name.value not in flow_of(file, until).needed


def _can_run(editing: Editing, fusible: Fusible) -> bool:
    """Its operands will all be evaluated before its operations, and no longer between them."""
    file, operands = editing.file, fusible.operands(editing)
    beside = _beside(editing, fusible.last) if fusible.assignments else []
    later, overtaking = [*operands[1:], *beside], [*operands[chain_of(editing, fusible.values[0]).leading :], *beside]
    binds = any(any(below(each, cst.NamedExpr)) for each in (*operands, *later))
    if binds or any(map(file.is_changed_here, file.variables_in(*later))):
        return False
    try:
        for node in (*fusible.values, *later):
            for own, function in functions_reached(editing, node):
                require_no_effect(own, function)
    except Refusal:
        return False
    if any(_may_change_an_array(editing, each) for each in overtaking):
        return False
    return not isinstance(fusible.last, cst.AugAssign) or _can_update(editing, fusible.last, operands)


def _may_change_an_array(editing: Editing, node: cst.CSTNode) -> bool:
    """Less plainly than by a store into an argument or a global: by a kernel, a callback, or through a view."""
    for own, code in [(editing, node), *((own, function.body) for own, function in functions_reached(editing, node))]:
        file = own.file
        changed = filter(file.is_changed_here, file.variables_in(code))
        bindings = [each for name in changed for each in file.mentions(name) if not file.is_read_here(each)]
        if not all(_is_new(own, file.assigned_to(each)) for each in bindings):
            return True
        if any(may_write(own, call) for call in below(code, cst.Call)):
            return True
    return False


def _is_new(editing: Editing, value: cst.CSTNode | None) -> bool:
    if isinstance(value, cst.Call):
        return effect_of(editing, value) not in (Effect.VIEWS, Effect.UNKNOWN)
    return isinstance(value, cst.BaseNumber) or bool(value and operands_of_operator(value))


def _beside(editing: Editing, node: cst.CSTNode) -> list[cst.CSTNode]:
    """The calls of its statement that end before it begins."""
    file = editing.file
    nodes = list(below(file.statement_of(node), cst.CSTNode))
    return [each for each in nodes[: nodes.index(node)] if isinstance(each, cst.Call) and not file.is_in(node, each)]


def _can_update(editing: Editing, update: cst.AugAssign, operands: list[cst.CSTNode]) -> bool:
    """One kernel reads some elements after it has written others, so no other operand may overlap the target."""
    target = update.target
    has_a_call = any(below(target, cst.Call))  # which would run twice, as the result is assigned to the target
    if has_a_call or not (isinstance(update.operator, _UPDATES) and _is_in_place(editing, target)):
        return False
    others = [each for each in operands if not (each.deep_equals(target) or _stays_a_number(editing, each, target))]
    if updated := _sharing(editing, target):
        return not any(map(updated.reaches, others))
    are_apart = all((own := _sharing(editing, each)) and not own.reaches(target) for each in others)
    return isinstance(target, cst.Attribute) and are_apart


def _stays_a_number(editing: Editing, operand: cst.CSTNode, target: cst.CSTNode) -> bool:
    """One element of an array is a view of it."""
    values = editing.file.values_of(operand) if isinstance(operand, cst.Name | cst.Attribute) else []
    picked_from = [each.value for each in values if isinstance(each, cst.Subscript)]
    return editing.held(operand).is_a_number and not any(map(target.deep_equals, picked_from))


def _is_in_place(editing: Editing, target: cst.CSTNode) -> bool:
    """An array of indices picks a copy."""
    if not (editing.evidence.observed.steps and is_on_the_gpu(editing, target)):
        return False
    if not isinstance(target, cst.Subscript):
        return isinstance(target, cst.Name | cst.Attribute)
    indices = [each.slice.value for each in target.slice if isinstance(each.slice, cst.Index)]
    is_of_a_list = editing.held(target.value).kind == "collection"
    are_plain = is_of_a_list or all(_is_no_array(editing.file, each) for each in indices)
    return are_plain and (isinstance(target.value, cst.Name) or _is_in_place(editing, target.value))


def _is_no_array(file: PythonFile, index: cst.CSTNode) -> bool:
    """Under any option: a literal, or the counter of a loop."""
    if not isinstance(index, cst.Name):
        return isinstance(index, cst.Integer | cst.Ellipsis)
    binders = [file.parent(each) for each in file.mentions(index) if file.is_bound_here(each)]
    return bool(binders) and all(isinstance(each, cst.For) and file.dotted(each.iter) == "range" for each in binders)


def _sharing(editing: Editing, node: cst.CSTNode) -> Sharing | None:
    try:
        return Sharing(editing, node)
    except Refusal:
        return None
