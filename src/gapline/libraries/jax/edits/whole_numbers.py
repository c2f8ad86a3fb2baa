"""What the source and the observed steps say of the size of a whole number, which Python does not limit."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst

from gapline.edits.project import editings_in_use, functions_named
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import alternatives, below, parameters_for, root_name
from gapline.edits.values import held_by, measured_by, spelled

MULTIPLYING = (cst.Multiply, cst.Power, cst.LeftShift, cst.MultiplyAssign, cst.PowerAssign, cst.LeftShiftAssign)
MULTIPLYING_FUNCTIONS = re.compile(r"pow|math\.prod|numpy\.(prod|power|multiply|square)")
KEEPS_IT_WHOLE = re.compile(r"int|round|abs|min|max|sum|math\.(floor|ceil)|numpy\.u?int\d+")
_GIVES_A_SIZE = re.compile(r"\b(shape|size|ndim|nbytes|item|tolist|\w*_count|process_index)\b")
_GIVES_A_FRACTION = re.compile(r"float|math\.(?!floor|ceil|prod)\w+|numpy\.(pi|e|float\d+|sqrt|exp|log|sin|cos)")
_LARGE = 1 << 16  # its square needs more than 32 bits


def is_an_array(editing: Editing, node: cst.CSTNode) -> bool:
    """Surely, and one of JAX's, beside which a whole number has 32 bits with no `jax.jit` too."""
    held, name = held_by(editing, node), editing.file.dotted(node)
    match node:
        case cst.BinaryOperation(left=left, right=right):
            return is_an_array(editing, left) or is_an_array(editing, right)
        case cst.UnaryOperation(expression=inner):
            return is_an_array(editing, inner)
        case cst.Call(func=function) if name.startswith("jax.") or held_by(editing, function).kind == "jitted":
            return not _GIVES_A_SIZE.search(name)
        case cst.Call(func=function):
            return is_an_array(editing, function)
        case cst.Attribute(value=owner, attr=attribute) if not held.kind:
            return not _GIVES_A_SIZE.fullmatch(attribute.value) and is_an_array(editing, owner)
        case cst.Subscript(value=owner):
            return is_an_array(editing, owner)
    return held.kind == "jax" or held.leaves.startswith("jax")


def may_be_whole(editing: Editing, node: Any, under: tuple[str, ...] = ()) -> bool:
    """`under` are the variables that led here, as one may be computed from itself."""
    file = editing.file
    if isinstance(node, cst.Float) or _GIVES_A_FRACTION.fullmatch(file.dotted(node)) or is_an_array(editing, node):
        return False
    if isinstance(node, cst.BinaryOperation):
        are_whole = all(may_be_whole(editing, each, under) for each in (node.left, node.right))
        return are_whole and not isinstance(node.operator, cst.Divide)
    if isinstance(node, cst.UnaryOperation):
        return may_be_whole(editing, node.expression, under)
    if isinstance(node, cst.Subscript):
        return held_by(editing, node.value).kind != "numpy" or not any(below(node, cst.Slice))
    if not isinstance(node, cst.Name | cst.Attribute) or file.code(node) in under:
        return True
    if kind := held_by(editing, node).kind:
        return kind in ("int", "collection", "tree")
    values, under = file.values_of(node), (*under, file.code(node))
    is_given = isinstance(node, cst.Name) and file.is_a_parameter(node)
    return is_given or not values or any(not each or may_be_whole(editing, each, under) for each in values)


def may_have_64_bits(editing: Editing, node: cst.CSTNode) -> bool:
    """Of what was seen to be NumPy's array."""
    held = held_by(editing, node)
    return held.kind == "numpy" and held.dtype in ("", "int64", "uint64")


def is_a_count(editing: Editing, node: Any) -> bool:
    """It is computed from a variable that holds a single number, where a call or an item may as well be a batch."""
    if not may_be_whole(editing, node):
        return False
    if isinstance(node, cst.Name | cst.Attribute):
        held, is_of_a_batch = held_by(editing, node), held_by(editing, root_name(node) or node).leaves
        return held.kind == "int" or not (held.kind or is_of_a_batch)
    return any(is_a_count(editing, each) for each in _operands(editing, node))


def may_begin_as_a_count(editing: Editing, variable: cst.CSTNode) -> bool:
    """As in `tokens = jnp.float32(tokens)`, where only the array was seen."""
    return len(_stores(editing, variable)) > 1 and any(
        is_a_count(own, value) and any(own.held(name).kind == "int" for name in own.file.variables_in(value))
        for own, value in _values_behind(editing, variable)
    )


def may_be_large(editing: Editing, node: cst.CSTNode) -> bool:
    """In any step, by all that it is computed from. A number that only ever grows by one is not."""
    sources = sources_of(editing, node, lambda own, each: may_be_whole(own, each) and not _is_cut_down(own, each))
    return any(_is_large_itself(own, each) for own, each in sources)


def _is_cut_down(editing: Editing, node: cst.CSTNode) -> bool:
    user = editing.file.parent(node)
    return isinstance(user, cst.BinaryOperation) and isinstance(user.operator, cst.Modulo) and user.left is node


def sources_of(
    editing: Editing, node: cst.CSTNode, is_followed: Callable[[Editing, cst.CSTNode], bool] = lambda *_: True
) -> Iterator[tuple[Editing, cst.CSTNode]]:
    """The node, and all that it may be computed from."""
    found, waiting = {node}, [(editing, node)]
    for own, each in waiting:
        if is_followed(own, each):
            yield own, each
            for other, source in [*((own, operand) for operand in _operands(own, each)), *_values_behind(own, each)]:
                if source not in found:
                    found.add(source)
                    waiting.append((other, source))


def may_begin_to_move(editing: Editing, node: cst.CSTNode) -> bool:
    """And then be new in each step, as `max(0, step - 100)` is, though the observed steps shared one value."""
    for own, each in sources_of(editing, node, lambda own, each: not measured_by(own.file, each)):
        held = held_by(own, each)
        if (held.is_a_number and not (held.same or held.is_a_mask)) or "random." in own.file.dotted(each):
            return True
        if any(_may_be_in_a_step(own, update) for update, _ in _updates(own, each)):
            return True
    return False


def _may_be_in_a_step(editing: Editing, node: cst.CSTNode) -> bool:
    function, loop = editing.file.function_of(node), editing.step_loop
    return editing.file.is_in(node, loop) if loop and editing.file.function_of(loop) is function else bool(function)


def _is_large_itself(editing: Editing, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Integer):
        return node.evaluated_value >= _LARGE
    if isinstance(node, cst.Name | cst.Attribute | cst.Subscript):
        return _is_accumulated(editing, node)
    operator = getattr(node, "operator", None)
    if not (isinstance(operator, MULTIPLYING) or MULTIPLYING_FUNCTIONS.fullmatch(editing.file.dotted(node))):
        return False
    is_written_out = all(isinstance(each, cst.Integer) for each in _operands(editing, node))
    return is_a_count(editing, node) or (is_written_out and not isinstance(operator, cst.Multiply))


def _operands(editing: Editing, node: Any) -> list[Any]:
    name = editing.file.dotted(node)
    match node:
        case cst.BinaryOperation(left=left, right=right):
            return [left, right]
        case cst.UnaryOperation(expression=inner):
            return [inner]
        case cst.IfExp():
            return alternatives(node)
        case cst.Tuple() | cst.List() | cst.Dict():
            return [each.value for each in node.elements]
        case cst.Call() if KEEPS_IT_WHOLE.fullmatch(name) or MULTIPLYING_FUNCTIONS.fullmatch(name):
            return [each.value for each in node.args]
    return []


def _stores(editing: Editing, path: Any) -> list[Any]:
    """An attribute may be set under another name of its object."""
    file = editing.file
    if isinstance(path, cst.Name):
        same: list[Any] = file.mentions(path)
    elif isinstance(path, cst.Attribute):
        same = [each for each in below(file.module, cst.Attribute) if each.attr.value == path.attr.value]
    elif isinstance(path, cst.Subscript):
        same = [each for each in below(file.module, cst.Subscript) if spelled(file, each) == spelled(file, path)]
    else:
        return []
    return list(filter(file.is_stored_to, same))


def _is_accumulated(editing: Editing, path: Any) -> bool:
    growing = (cst.Add, cst.AddAssign, *MULTIPLYING)
    updates = (each for each, by in _updates(editing, path) if by != "1" and not _is_cut_down(editing, each))
    return any(isinstance(each.operator, growing) for each in updates)


def _updates(editing: Editing, path: Any) -> Iterator[tuple[Any, str]]:
    """The operation and its other operand, in `tokens += rows` or `tokens = (tokens + rows) % size`."""
    file = editing.file
    for store in _stores(editing, path):
        if isinstance(change := file.parent(store), cst.AugAssign):
            yield change, file.code(change.value)
        for operation in below(value, cst.BinaryOperation) if (value := file.assigned_to(store)) else ():
            others = [code for code in map(file.code, (operation.left, operation.right)) if code != file.code(store)]
            if len(others) == 1:
                yield operation, others[0]


def _values_behind(editing: Editing, node: Any) -> Iterator[tuple[Editing, cst.CSTNode]]:
    """What a call may return, or a variable be given."""
    file = editing.file
    if isinstance(node, cst.Call):
        for own, function in functions_named(editing, file.last_name(node.func)):
            yield from ((own, each.value) for each in below(function, cst.Return) if each.value)
    for store in _stores(editing, node):
        binder = file.parent(store)
        if value := file.assigned_to(store):
            yield editing, value
        if isinstance(binder, cst.Param) and isinstance(owner := file.owner(store), cst.FunctionDef):
            yield from _arguments_for(editing, owner, binder)
        elif isinstance(binder, cst.For) and isinstance(binder.iter, cst.Call) and len(binder.iter.args) == 3:
            yield from ((editing, each.value) for each in binder.iter.args)  # a range that counts in strides


def _arguments_for(
    editing: Editing, function: cst.FunctionDef, parameter: cst.Param
) -> Iterator[tuple[Editing, cst.CSTNode]]:
    for own in editings_in_use(editing, rf"\b{function.name.value}\("):
        for call in below(own.file.module, cst.Call):
            if own.file.code(call.func).rpartition(".")[2] == function.name.value:
                fitting = [each for each in call.args if parameter in parameters_for(function, call, each)]
                yield from ((own, each.value) for each in fitting)
