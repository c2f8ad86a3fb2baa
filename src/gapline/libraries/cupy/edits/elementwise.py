"""Which of an expression's operations `cupy.fuse` does just as CuPy does them one by one."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.array_calls import ELEMENTWISE, OF_THE_FORM, Effect, effect_of, operands_of_operator
from gapline.edits.model import Refusal
from gapline.edits.purity import require_pure
from gapline.edits.rewriting import Editing
from gapline.edits.sharing import plain_function
from gapline.edits.syntax import below, method_call, method_name, only_part, root_name

_A_TYPE = re.compile(r"(cp|xp|cupy|np|numpy)\.(float|int)(32|64)")
_OF_NO_ARRAY = (*OF_THE_FORM, "item", "get", "tolist", "asnumpy")
_A_NARROW_TYPE = re.compile(r"bool_?|u?int(8|16)")
_GIVES_A_MASK = re.compile(r"is(nan|finite|close|in|\w*inf)|logical_\w+|greater|less|(\w+_)?equal|signbit|any|all")
_BITWISE = (cst.BitAnd, cst.BitOr, cst.BitXor, cst.BitInvert)


class Chain(NamedTuple):
    """Of an expression: what it takes that is no such operation and no literal, and how many operations it has."""

    operands: list[cst.CSTNode]
    operations: int
    leading: int  # how many of the operands are evaluated before the first operation


def chain_of(editing: Editing, node: cst.CSTNode) -> Chain:
    """Arithmetic on numbers stays with Python, which has other types and errors."""
    if not any(below(node, cst.Name)):
        return Chain([], 0, 0)
    parts = _parts(editing, node)
    is_on_the_host = any(editing.held(part).kind in ("numpy", "collection") for part in parts)
    if is_on_the_host or not (parts and is_on_the_gpu(editing, node) and _keeps_its_type(editing, node)):
        return Chain([node], 0, 1)
    chains = [chain_of(editing, part) for part in parts]
    first = next((at for at, each in enumerate(chains) if each.operations), len(chains))
    operands, leading = (
        [each for chain in chains for each in chain.operands],
        sum(each.leading for each in chains[: first + 1]),
    )
    return Chain(operands, sum(each.operations for each in chains) + 1, leading)


@lru_cache(maxsize=256)
def operations_in(editing: Editing, function: cst.FunctionDef) -> int:
    """Of a function that is nothing but such operations on its arguments. Any other has none."""
    file, parameters = editing.file, function.params
    parts: list[Any] = [only_part(each) for each in function.body.body[bool(function.get_docstring()) :]]
    if file.is_method(function) or parameters.kwonly_params:
        return 0
    if not all(isinstance(part, cst.Assign | cst.Return) and part.value for part in parts):
        return 0
    bodies = [each.body for each in (function, *file.functions_behind(function))]
    if any(each.value == function.name.value for each in file.variables_in(*bodies)):  # it calls itself
        return 0
    chains = [chain_of(editing, part.value) for part in parts]
    names = [each for chain in chains for each in chain.operands]
    targets = [each.target for part in parts for each in getattr(part, "targets", ())]
    if not all(isinstance(each, cst.Name) and file.owner(each) is function for each in (*names, *targets)):
        return 0
    try:
        require_pure(editing, function)
    except Refusal:
        return 0
    return sum(each.operations for each in chains)


def is_on_the_gpu(editing: Editing, node: Any) -> bool:
    """Surely an array there. With nothing observed, anything may be."""
    if parts := _parts(editing, node):
        return any(is_on_the_gpu(editing, part) for part in parts)
    if editing.held(node).kind or isinstance(node, cst.BaseNumber):
        return editing.held(node).kind == "cupy"
    if not editing.evidence.observed.steps:
        return isinstance(node, cst.Name | cst.Attribute | cst.Subscript)
    if name := _function_of_cupy(editing, node):
        takes_an_array = any(is_on_the_gpu(editing, each.value) for each in node.args)
        return name not in _OF_NO_ARRAY and (
            takes_an_array or effect_of(editing, node) in (Effect.COMPUTES, Effect.MAKES)
        )
    if isinstance(node, cst.Subscript):
        return is_on_the_gpu(editing, node.value) or editing.held(node.value).leaves == "cupy"
    method = method_call(node)
    return bool(method and method.name not in _OF_NO_ARRAY and is_on_the_gpu(editing, method.receiver))


def _function_of_cupy(editing: Editing, node: cst.CSTNode) -> str:
    """`fft.fft` of `cp.fft.fft(x)`. A global `xp` stands for CuPy or for NumPy."""
    file = editing.file
    root = root_name(node.func) if isinstance(node, cst.Call) else None
    if not root or file.owner(root) is not None:
        return ""
    is_cupy = file.dotted(root) == "cupy" or root.value in ("xp", "cp")
    return file.code(cst.ensure_type(node, cst.Call).func).partition(".")[2] if is_cupy else ""


def _parts(editing: Editing, node: Any) -> list[cst.CSTNode]:
    """Of an element-wise operation, or of a call of a function of nothing else. Anything else has none."""
    if not isinstance(node, cst.Call):
        return [] if isinstance(getattr(node, "operator", None), cst.MatrixMultiply) else operands_of_operator(node)
    if any(each.keyword or each.star for each in node.args):
        return []
    given: list[cst.CSTNode] = [each.value for each in node.args]
    if (method := method_call(node)) and method.name == "astype" and len(given) == 1:
        return [method.receiver] if _A_TYPE.fullmatch(editing.file.code(given[0])) else []
    if function := plain_function(editing, node.func):
        return given if len(given) == len(function.params.params) and operations_in(editing, function) else []
    return given if ELEMENTWISE.get(_function_of_cupy(editing, node)) == len(given) else []


def _keeps_its_type(editing: Editing, node: Any) -> bool:
    """Fused, a number takes the narrowest type that it can, so that `mask * 0.1` is float16. And `2 ** a` raises."""
    operator, parts = getattr(node, "operator", None), _parts(editing, node)
    if isinstance(operator, cst.Power) and not is_on_the_gpu(editing, parts[0]):
        return False
    if function := plain_function(editing, getattr(node, "func", node)):
        given = zip(parameters_of(editing, function).values(), parts, strict=True)
        arrays = [part for parameter, part in given if is_on_the_gpu(editing, parameter)]
        lacks_an_array = not all(is_on_the_gpu(editing, each) for each in arrays)
        return not (lacks_an_array or any(_may_be_narrow(editing, each) for each in parts))
    if _gives_a_mask(node) or isinstance(operator, _BITWISE):
        arrays = [each for each in parts if is_on_the_gpu(editing, each)]
        return arrays == parts or not all(_may_be_narrow(editing, each) for each in arrays)
    return not _may_be_narrow(editing, node)


def leeway_of(editing: Editing, operands: dict[str, cst.CSTNode]) -> dict[str, list[str]]:
    """For `guarded_fuse`, which checks at run time that all other operands are the wide arrays that they seem."""
    numbers = [name for name, each in operands.items() if not is_on_the_gpu(editing, each)]
    narrow = [name for name, each in operands.items() if name not in numbers and _may_be_narrow(editing, each)]
    return {"may_be_numbers": numbers, "may_be_narrow": narrow}


def parameters_of(editing: Editing, function: cst.FunctionDef) -> dict[str, cst.CSTNode]:
    """Each as an operand in the function's body."""
    file, names = editing.file, [each.name for each in function.params.params]
    return {name.value: next(filter(file.is_read_here, file.mentions(name)), name) for name in names}


def _gives_a_mask(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Comparison) or bool(_GIVES_A_MASK.fullmatch(method_name(node)))


def _may_be_narrow(editing: Editing, node: Any) -> bool:
    """A mask or an array of small whole numbers, or what is made from nothing wider."""
    parts = _parts(editing, node)
    if _gives_a_mask(node) or (parts and method_name(node) == "astype"):
        return _gives_a_mask(node)
    if parts and (function := plain_function(editing, getattr(node, "func", node))):
        return any(_may_be_narrow(editing, each.value) for each in below(function, cst.Return))
    if parts:
        values = parts[1:] if _function_of_cupy(editing, node) == "where" else parts
        return all(_may_be_narrow(editing, each) for each in values if is_on_the_gpu(editing, each))
    # What was observed is only the last value of a step, under one option.
    given = editing.file.values_of(node) if isinstance(node, cst.Name | cst.Attribute) else []
    is_said_to_be = any(_is_written_as_narrow(editing, each) for each in (node, *given) if each)
    inside = below(node, cst.BaseExpression)
    return is_said_to_be or any(
        _A_NARROW_TYPE.fullmatch(editing.held(each).dtype) or _gives_a_mask(each) for each in inside
    )


def _is_written_as_narrow(editing: Editing, value: cst.CSTNode) -> bool:
    types = [editing.file.code(each.value) for each in value.args] if isinstance(value, cst.Call) else []
    return _gives_a_mask(value) or any(_A_NARROW_TYPE.fullmatch(each.rpartition(".")[2].strip("'\"")) for each in types)
