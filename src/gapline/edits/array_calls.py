"""What a call of NumPy, CuPy or PyTorch does with the arrays that it is given."""

import re
from enum import Enum, auto

import libcst as cst

from gapline.edits.project import functions_named
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import keyword, method_call

_LIBRARY = re.compile(r"(?:numpy|cupy|torch)\.(?:linalg\.|nn\.functional\.)?([\w.]+)")
_HAS_NO_KERNEL = re.compile(r"(numpy|cupy|math)\..+|min|max|sum|round|zip|enumerate|isinstance")  # of the user's
# Element-wise functions, with the number of their operands. One more would be where the result is written.
_IN_EVERY_LIBRARY = (  # under NumPy's name and with its meaning
    dict.fromkeys(("abs", "sqrt", "square", "exp", "log", "log1p", "sin", "cos", "tanh", "isnan", "isfinite"), 1)
    | dict.fromkeys(("minimum", "maximum"), 2)
    | {"where": 3}
)
ELEMENTWISE = (
    _IN_EVERY_LIBRARY
    | dict.fromkeys(("absolute", "negative", "reciprocal", "sign", "floor", "ceil", "logical_not"), 1)
    | dict.fromkeys(("expm1", "log2", "log10", "tan", "arctan", "sinh", "cosh"), 1)
    | dict.fromkeys(("add", "subtract", "multiply", "divide", "true_divide", "power", "hypot", "arctan2"), 2)
    | dict.fromkeys(("logical_and", "logical_or"), 2)
)
OF_THE_FORM = ("shape", "dtype", "size", "ndim", "device", "nbytes")  # attributes that need none of its elements
_COMPUTING = (
    ELEMENTWISE
    | dict.fromkeys(("sigmoid", "relu", "rsqrt"), 1)
    | dict.fromkeys(("pow", "dot", "matmul", "mm", "outer", "astype", "softmax", "cumsum"), 2)
    | dict.fromkeys(("sum", "mean", "std", "var", "prod", "any", "all", "count_nonzero", "norm"), 2)
    | dict.fromkeys(("clip", "clamp"), 3)
)
_READING = dict.fromkeys(("max", "min", "argmax", "argmin", "roll", "stack", "concatenate", "cat", "save", "load"), 2)
_READING |= dict.fromkeys(("clone", "get", "asnumpy", "item", "tolist", "numel", "dim"), 1) | {"size": 2}
_MAKING = re.compile(
    r"(zeros|ones|empty|full|rand|randn)(_like)?|arange|linspace|eye|array|tensor|loadtxt|randint|random\.(?!shuffle)\w+"
)
_VIEWING = (
    *("asarray", "ascontiguousarray", "as_tensor", "from_numpy", "reshape", "ravel", "flatten", "view", "transpose"),
    *("t", "permute", "squeeze", "unsqueeze", "detach", "contiguous", "to", "cuda", "cpu", "numpy", "float", "double"),
    "copy",  # which of a list has the same items
)
_READING_BUILTINS = ("len", "range", "float", "int", "bool", "abs", "print")
_ARRAYS = ("cupy", "numpy", "tensor", "host tensor")


class Effect(Enum):
    COMPUTES = auto()  # a new array, the same for the same operands, and also of empty ones
    MAKES = auto()  # a new array
    READS = auto()  # and gives nothing that shares their memory
    VIEWS = auto()  # its result may share their memory
    UNKNOWN = auto()


def effect_of(editing: Editing, call: cst.Call) -> Effect:
    imported, method = editing.file.dotted(call), method_call(call)
    if imported in _READING_BUILTINS:
        return Effect.READS
    if any(each.star for each in call.args) or any(keyword(call, each) for each in ("out", "inplace", "copy")):
        return Effect.UNKNOWN
    operands = sum(not each.keyword for each in call.args)
    if function := _LIBRARY.fullmatch(imported):
        return Effect.MAKES if _MAKING.fullmatch(function[1]) else _effect_by_name(function[1], operands)
    if imported or not method:
        return Effect.UNKNOWN
    if is_an_array(editing, method.receiver):
        return Effect.MAKES if method.name == "copy" else _effect_by_name(method.name, operands + 1)
    # It may be a queue's `get`, a set's `add`, or the user's own.
    effect = _effect_by_name(method.name, operands + 1)
    may_keep_them = effect is not Effect.VIEWS and editing.file.variables_in(*call.args)
    is_unknown = effect is Effect.UNKNOWN or may_keep_them or any(functions_named(editing, method.name))
    return Effect.UNKNOWN if is_unknown else Effect.VIEWS


def is_elementwise_everywhere(name: str, call: cst.Call) -> bool:
    """In NumPy, CuPy, PyTorch and JAX, with a new array as its result. `where` of only a mask gives indices."""
    operands = [each for each in call.args if not each.keyword or each.keyword.value in ("input", "other")]
    return len(operands) == _IN_EVERY_LIBRARY.get(name) and not keyword(call, "out")


def may_write(editing: Editing, call: cst.Call) -> bool:
    """To an array, as a kernel or a callback may. What a function of the user's does is not counted."""
    file, method, name = editing.file, method_call(call), editing.file.last_name(call.func)
    if effect_of(editing, call) is not Effect.UNKNOWN:
        return False
    if not (_HAS_NO_KERNEL.fullmatch(file.dotted(call)) or (method and is_an_array(editing, method.receiver))):
        return not any(functions_named(editing, name))
    has_an_output = name in _COMPUTING or any(each.star for each in call.args) or keyword(call, "out") is not None
    return has_an_output or isinstance(file.parent(call), cst.Expr)


def _effect_by_name(name: str, operands: int) -> Effect:
    if operands <= _COMPUTING.get(name, -1):
        return Effect.COMPUTES
    if operands <= _READING.get(name, -1):
        return Effect.READS
    return Effect.VIEWS if name in _VIEWING else Effect.UNKNOWN


def operands_of_operator(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Of one that gives a new array. Anything else has none."""
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus | cst.BitInvert):
        return [node.expression]
    if isinstance(node, cst.Comparison) and len(node.comparisons) == 1:
        asks_otherwise = isinstance(node.comparisons[0].operator, cst.Is | cst.IsNot | cst.In | cst.NotIn)
        return [] if asks_otherwise else [node.left, node.comparisons[0].comparator]
    return []


def is_an_array(editing: Editing, node: cst.CSTNode) -> bool:
    """Surely, and so no list or other object that holds arrays."""
    file = editing.file
    if isinstance(node, cst.Subscript) or (isinstance(node, cst.Attribute) and node.attr.value == "T"):
        return is_an_array(editing, node.value)
    if isinstance(node, cst.BinaryOperation):
        return is_an_array(editing, node.left) or is_an_array(editing, node.right)
    if isinstance(node, cst.Call):
        return effect_of(editing, node) in (Effect.COMPUTES, Effect.MAKES)
    if kind := editing.held(node).kind:
        return kind in _ARRAYS
    values = file.values_of(node) if isinstance(node, cst.Name) else []
    return bool(values) and all(
        isinstance(each, cst.Call) and file.dotted(each) and is_an_array(editing, each) for each in values
    )
