"""Has NumPy convert a list, which PyTorch does one number at a time, even where it is a list of arrays.

torch.FloatTensor(states)      →      torch.FloatTensor(as_array(states, torch.float32))
"""

import re
from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.syntax import below, keyword, root_name

_MAKES_A_TENSOR = re.compile(r"torch\.(tensor|as_tensor|(?:cuda\.)?(|Float|Double|Long|Int|Byte|Bool)Tensor)")
_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Long": "int64", "Int": "int32", "Byte": "uint8", "Bool": "bool"},
    "": "get_default_dtype()",
}
_OPTIONS = ("dtype", "device", "requires_grad")
_COMMENT = "# PyTorch converts a list one number at a time. What NumPy would convert differently stays a list."
_AS_ARRAY = """

def {name}(values, dtype=None):
    {comment}
    first, depth = values, 0
    while type(first) in (list, tuple) and first:
        first, depth = first[0], depth + 1
    is_an_array = type(first) is {np}.ndarray
    if not (depth and (is_an_array or type(first) in (bool, int, float) or isinstance(first, {np}.generic))):
        return values
    try:
        if dtype is {torch}.int64 and depth == 2 and isinstance(first, (int, {np}.integer)):  # twice NumPy's speed
            pack = {struct}.Struct(f"{{len(values[0])}}q").pack
            return {np}.frombuffer(bytearray().join([pack(*row) for row in values]), "int64").reshape(len(values), -1)
        tensor, leaves = {torch}.from_numpy({np}.array(values)), values
        if dtype is None:
            for _ in range(depth - 1):
                leaves = [leaf for row in leaves for leaf in row]
            if len({{leaf.dtype for leaf in leaves}} if is_an_array else set(map(type, leaves))) > 1:
                return values
            dtype = {{float: {torch}.get_default_dtype(), int: {torch}.int64}}.get(type(first), tensor.dtype)
        only_rounds = dtype.is_floating_point and not tensor.is_complex()
        only_widens = tensor.dtype != {torch}.bool and {torch}.promote_types(tensor.dtype, dtype) == dtype
        return tensor.to(dtype).numpy() if only_rounds or only_widens or tensor.dtype == dtype else values
    except (AttributeError, RuntimeError, TypeError, ValueError, {struct}.error):
        return values
"""


def offers(evidence: Evidence) -> Iterator[Edit]:
    """After a graph, whose edit knows PyTorch's own calls but not the added function."""
    named = dict.fromkeys(line for lead in evidence.leads if lead.pattern == "host_bound" for line in lead.lines)
    if lines := [
        line for line in named if _conversions_at(Editing(evidence, evidence.sources, line.path), line.number)
    ]:
        apply = partial(rewritten_at, evidence, lines, _rewrite)
        yield Edit("Convert the list with NumPy", lines[0], Grade.IDENTICAL, apply, stage=Stage.POLISH)


def _rewrite(editing: Editing, at: list[int]) -> None:
    file, calls = editing.file, dict.fromkeys(call for line in at for call in _conversions_at(editing, line))
    if not calls:
        raise Refusal("another edit has changed those lines")
    torch, name = editing.module_name("torch"), _added_function(editing)
    if not name:
        name = editing.new_name("as_array")
        numpy, struct = editing.module_name("numpy", "np"), editing.module_name("struct", "struct")
        editing.insert_after_imports(
            _AS_ARRAY.format(name=name, comment=_COMMENT, np=numpy, struct=struct, torch=torch)
        )
    for call in calls:
        if given := keyword(call, "dtype"):
            dtype = f", {file.code(given.value)}"
        elif (kind := file.dotted(call).rpartition(".")[2]).endswith("Tensor"):
            dtype = f", {torch}.{_DTYPES[kind.removesuffix('Tensor')]}"
        else:
            dtype = ""
        values = call.args[0].value
        editing.replace(values, f"{name}({'{0}' if isinstance(values, cst.Tuple) else '{}'}{dtype})")


def _added_function(editing: Editing) -> str:
    """In an earlier round."""
    functions = (each for each in editing.file.module.body if isinstance(each, cst.FunctionDef))
    return next((each.name.value for each in functions if _COMMENT in editing.file.code(each)), "")


def _conversions_at(editing: Editing, line: int) -> list[cst.Call]:
    """All but `torch.tensor` keep the array's memory, which cannot grow."""
    file = editing.file
    if file.function_of(file.statement_at(line)) and files_in_use(editing.evidence, r"jit\.script|to_torchscript"):
        return []  # TorchScript cannot compile the added function
    calls = [call for call in file.calls_at(line) if _MAKES_A_TENSOR.fullmatch(file.dotted(call)) and _is_plain(call)]
    if calls and files_in_use(editing.evidence, r"\.resize_(as_)?\("):
        calls = [call for call in calls if file.dotted(call) == "torch.tensor"]
    return [call for call in calls if _may_be_a_list(editing, call.args[0].value)]


def _is_plain(call: cst.Call) -> bool:
    """Several numbers are a shape, and an array cannot be pinned as it is converted. The dtype is read twice."""
    if not call.args or call.args[0].keyword or call.args[0].star:
        return False
    dtype = keyword(call, "dtype")
    are_known = all(each.keyword and each.keyword.value in _OPTIONS for each in call.args[1:])
    return are_known and not (dtype and any(below(dtype.value, cst.Call)))


def _may_be_a_list(editing: Editing, value: cst.BaseExpression) -> bool:
    """One that is written out is short, but may hold long ones."""
    if isinstance(value, cst.List | cst.Tuple):
        return any(_may_be_a_list(editing, each.value) or _is_an_array(editing, each.value) for each in value.elements)
    if isinstance(value, cst.Call):
        is_converted = editing.file.dotted(value).startswith(("numpy.", "torch."))
        return not is_converted and editing.file.code(value.func) != _added_function(editing)
    if root := root_name(value):
        return editing.held(value).kind in ("", "collection") and not _is_an_array(editing, root)
    return isinstance(value, cst.ListComp)


def _is_an_array(editing: Editing, node: cst.CSTNode) -> bool:
    return editing.held(node).kind == "numpy"
