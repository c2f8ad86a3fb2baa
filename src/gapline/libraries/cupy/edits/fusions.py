"""Makes one kernel of an expression's element-wise operations.

u = a * b / (c + 1)      →      u = fused(a, b, c)
"""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_that_name, functions_reached
from gapline.edits.purity import require_no_effect, require_pure
from gapline.edits.reductions import ELEMENTWISE
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below, method_call, only_part, root_name

# Operations. Where the host sets the pace, the call of a fused function costs what two launches do.
_FEWEST_OF_LARGE_ARRAYS, _FEWEST = 2, 3
_COMMENT = "One kernel for all these element-wise operations, and so one pass over memory."
_FUNCTIONS = (*ELEMENTWISE, "absolute", "tan", "arctan2", "sinh", "cosh", "floor", "ceil", "sign", "power")
_A_TYPE = re.compile(r"(cp|xp|cupy|np|numpy)\.(float|int)(32|64)")
_OF_NO_ARRAY = ("shape", "size", "ndim", "dtype", "nbytes", "item", "get", "tolist")
_WHERE_IT_IS_OPTIONAL = """
try:
    from cupy import fuse
except ImportError:
    def fuse():
        return lambda function: function
"""


class _Chain(NamedTuple):
    """Of an expression: what it takes that is no such operation and no literal, and how many operations it has."""

    operands: list[cst.CSTNode]
    operations: int


def offers(evidence: Evidence) -> Iterator[Edit]:
    """One edit for all the step's lines, as a finding names only the costliest."""
    large = evidence.lines_of("cupy", "unfused_elementwise")
    if not (named := [*large, *evidence.lines_of("cupy", "launch_bound")]):
        return
    traced = [SourceLine.parse(line) for line, facts in evidence.traced.items() if facts.launches > 1]
    own = [line for line in traced if str(line) in evidence.observed.lines]
    fewest = _FEWEST_OF_LARGE_ARRAYS if large else _FEWEST
    editings = {line: Editing(evidence, evidence.sources, line.path) for line in [*named, *own]}
    if lines := [line for line, editing in editings.items() if _fusible(editing, line.number, fewest)]:
        apply = partial(rewritten_at, evidence, lines, partial(_fuse, fewest))
        first = next((line for line in named if line in lines), named[0])
        stage = Stage.KERNELS if large else Stage.LAUNCHES  # where a graph, which comes first, may make it needless
        yield Edit("Fuse the element-wise operations", first, Grade.ROUNDING, apply, stage=stage)


def _function_of_cupy(editing: Editing, node: cst.CSTNode) -> str:
    """`fft.fft` of `cp.fft.fft(x)`. A global `xp` stands for CuPy or for NumPy."""
    file = editing.file
    root = root_name(node.func) if isinstance(node, cst.Call) else None
    if not root or file.owner(root) is not None:
        return ""
    is_cupy = file.dotted(root) == "cupy" or root.value in ("xp", "cp")
    return file.code(cst.ensure_type(node, cst.Call).func).partition(".")[2] if is_cupy else ""


def _parts(editing: Editing, node: Any) -> list[cst.CSTNode]:
    """Of an element-wise operation. Anything else has none."""
    if isinstance(node, cst.BinaryOperation) and not isinstance(node.operator, cst.MatrixMultiply):
        return [node.left, node.right]
    if isinstance(node, cst.UnaryOperation) and not isinstance(node.operator, cst.Not):
        return [node.expression]
    if isinstance(node, cst.Comparison) and len(node.comparisons) == 1:
        asks_otherwise = isinstance(node.comparisons[0].operator, cst.Is | cst.IsNot | cst.In | cst.NotIn)
        return [] if asks_otherwise else [node.left, node.comparisons[0].comparator]
    if not isinstance(node, cst.Call) or any(each.keyword or each.star for each in node.args):
        return []
    given: list[cst.CSTNode] = [each.value for each in node.args]
    if (method := method_call(node)) and method.name == "astype" and len(given) == 1:
        return [method.receiver] if _A_TYPE.fullmatch(editing.file.code(given[0])) else []
    name = _function_of_cupy(editing, node)
    count = 3 if name == "where" else 2 if name in ("minimum", "maximum", "arctan2", "power") else 1
    return given if name in _FUNCTIONS and len(given) == count else []


def _is_an_array(editing: Editing, node: Any) -> bool:
    """Surely, and on the GPU. With nothing observed, anything may be."""
    if parts := _parts(editing, node):
        return any(_is_an_array(editing, part) for part in parts)
    if editing.held(node).kind or isinstance(node, cst.BaseNumber):
        return editing.held(node).kind == "cupy"
    if not editing.evidence.observed.steps:
        return isinstance(node, cst.Name | cst.Attribute | cst.Subscript)
    if name := _function_of_cupy(editing, node):
        return name != "asnumpy" and name not in _OF_NO_ARRAY and any(_is_an_array(editing, a.value) for a in node.args)
    if isinstance(node, cst.Subscript):
        return _is_an_array(editing, node.value)
    return bool((method := method_call(node)) and method.name not in _OF_NO_ARRAY and _is_an_array(editing, method[0]))


def _chain(editing: Editing, node: cst.CSTNode) -> _Chain:
    """Arithmetic on numbers stays with Python, which has other types and errors."""
    if not any(below(node, cst.Name)):
        return _Chain([], 0)
    parts = _parts(editing, node)
    is_on_the_host = any(editing.held(part).kind in ("numpy", "collection") for part in parts)
    if is_on_the_host or not (parts and _is_an_array(editing, node)):
        return _Chain([node], 0)
    chains = [_chain(editing, part) for part in parts]
    return _Chain([each for chain in chains for each in chain.operands], sum(each.operations for each in chains) + 1)


def _fusible(editing: Editing, line: int, fewest: int) -> list[cst.CSTNode]:
    """The whole function, if it is nothing but such operations, or else the line's outermost such expressions."""
    file, statement = editing.file, editing.file.statement_at(line)
    function = file.function_of(statement)
    if any("fuse" in file.code(each) or "jit" in file.code(each) for each in getattr(function, "decorators", ())):
        return []
    if function and _is_nothing_else(editing, function, fewest):
        return [function]
    found: list[cst.CSTNode] = []
    for node in below(statement, cst.BaseExpression) if only_part(statement) else ():
        if not any(file.is_in(node, outer) for outer in found) and _chain(editing, node).operations >= fewest:
            found.append(node)
    return [node for node in found if _calls_change_nothing(editing, node)]


def _calls_change_nothing(editing: Editing, expression: cst.CSTNode) -> bool:
    """They will all come before its operations, and no longer between them."""
    try:
        for own, function in functions_reached(editing, expression):
            require_no_effect(own, function)
    except Refusal:
        return False
    return True


def _is_nothing_else(editing: Editing, function: cst.FunctionDef, fewest: int) -> bool:
    file = editing.file
    parts: list[Any] = [only_part(each) for each in function.body.body[bool(function.get_docstring()) :]]
    if function.decorators or file.is_method(function) or function.params.kwonly_params:
        return False
    if not all(isinstance(part, cst.Assign | cst.Return) and part.value for part in parts):
        return False
    chains = [_chain(editing, part.value) for part in parts]
    names = [each for chain in chains for each in chain.operands]
    is_plain = all(isinstance(each, cst.Name) and file.owner(each) is function for each in names)
    return is_plain and sum(each.operations for each in chains) >= fewest and _can_be_traced(editing, function)


def _can_be_traced(editing: Editing, function: cst.FunctionDef) -> bool:
    """A fused function takes no keyword, under whichever name it is called."""
    try:
        require_pure(editing, function)
    except Refusal:
        return False
    paths, own = files_that_name(editing.sources, function.name.value), function.params.params
    files = [Editing(editing.evidence, editing.sources, path).file for path in paths]
    given = [each for file in files for each in below(file.module, cst.Arg)]
    keywords = {each.keyword.value for each in given if each.keyword}
    return keywords.isdisjoint(each.name.value for each in own) and not any(each.star == "**" for each in given)


def _fuse(fewest: int, editing: Editing, lines: list[int]) -> None:
    nodes = dict.fromkeys(node for line in sorted(lines) for node in _fusible(editing, line, fewest))
    if not nodes:
        raise Refusal("another edit has changed those lines")
    file, decorator, defined = editing.file, _decorator(editing), dict[str, str]()
    for node in nodes:
        if isinstance(node, cst.FunctionDef):
            editing.decorate(node, decorator)
            editing.explain(node, _COMMENT)
            continue
        parameters, given, body = _as_a_function(editing, node)
        if (definition := f"({', '.join(parameters)}):\n    return {body}") not in defined:
            comment = f"# {_COMMENT}\n" * (not defined)
            defined[definition] = editing.new_name("fused")
            editing.insert_after_imports(f"\n\n{comment}@{decorator}\ndef {defined[definition]}{definition}")
        call = f"{defined[definition]}({', '.join(given)})"
        touches_a_keyword = re.search(rf"\w{re.escape(file.code(node))}", file.code(file.statement_of(node)))
        editing.change(node, partial(_instead, editing.expression(f"({call})" if touches_a_keyword else call)))


def _instead(new: cst.CSTNode, _: cst.CSTNode) -> cst.CSTNode:
    return new


def _decorator(editing: Editing) -> str:
    """Given no array of CuPy's, a fused function runs as written."""
    file = editing.file
    if file.surely_imports("cupy"):
        return f"{file.name_for('cupy')}.fuse()"
    if "from cupy import fuse" not in file.module.code:
        if file.free_name("fuse") != "fuse":
            raise Refusal(f"{file.path} has a fuse of its own")
        editing.insert_after_imports(_WHERE_IT_IS_OPTIONAL)
    return "fuse()"


def _as_a_function(editing: Editing, expression: cst.CSTNode) -> tuple[list[str], list[str], str]:
    """Its parameters, what is given for them, and its body. A call may give something else each time."""
    file, names, given = editing.file, dict[object, str](), []
    inner = Editing(editing.evidence, editing.sources, file.path)
    for operand in _chain(editing, expression).operands:
        code = file.code(operand)
        if (key := operand if any(below(operand, cst.Call)) else code) not in names:
            is_a_variable = isinstance(operand, cst.Name) and file.is_variable(operand)
            names[key] = operand.value if is_a_variable else inner.new_name(f"x{len(names)}")  # type: ignore[attr-defined]
            given.append(code)
        inner.replace(operand, names[key])
    return list(names.values()), given, ast.unparse(ast.parse(f"({file.code(inner.changed(expression))})"))
