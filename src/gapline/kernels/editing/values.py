"""Works out what a launch's grid and block come to, from the file alone, with some of their numbers changed."""

import ast
import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from gapline.kernels.editing.files import EditedFile

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
    ast.Pow: lambda a, b: a ** min(b, 64),
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (int, float, min, max, tuple, math.ceil, math.floor)},
    "cdiv": lambda a, b: -(-a // b),
}
_DEEPEST = 30  # names within names
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)


def definition(file: EditedFile, node: ast.AST) -> ast.expr | ast.FunctionDef | None:
    """What a name, or an attribute of `self`, stands for, if the file gives it only one value."""
    is_own = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    if not (isinstance(node, ast.Name) or is_own):
        return None
    name = ast.unparse(node)
    for scope in (each for each in file.around(node) if isinstance(each, ast.ClassDef if is_own else _SCOPES)):
        if found := _bindings(file, scope).get(name):
            return found[0] if len(found) == 1 else None
    return None


@lru_cache(maxsize=64)  # a grid is worked out at many sizes, and each of its names would walk the whole scope
def _bindings(file: EditedFile, scope: ast.AST) -> dict[str, list[Any]]:
    """By name, with None for each that is no plain assignment. A class has those of all its methods."""
    found = defaultdict[str, list[Any]](list)
    for node in ast.walk(scope):
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
        name = ast.unparse(node) if is_stored else node.arg if isinstance(node, ast.arg) else getattr(node, "name", "")
        if isinstance(node, ast.Global | ast.Nonlocal):
            for shared in node.names:
                found[shared] += None, None
        elif name and node is not scope and (isinstance(scope, ast.ClassDef) or scope is _scope_of(file, node)):
            found[name].append(node if isinstance(node, ast.FunctionDef) else _assigned(file, node))
    return found


def _scope_of(file: EditedFile, node: ast.AST) -> ast.AST:
    return next(each for each in file.around(file.parents[node]) if isinstance(each, _SCOPES))


def _assigned(file: EditedFile, target: ast.AST) -> ast.expr | None:
    parent = file.parents[target]
    if isinstance(parent, ast.Tuple) and isinstance(values := _assigned(file, parent), ast.Tuple):
        return values.elts[parent.elts.index(target)] if len(values.elts) == len(parent.elts) else None  # type: ignore[arg-type]
    return parent.value if isinstance(parent, ast.Assign | ast.AnnAssign) else None


def resolved(file: EditedFile, node: ast.AST) -> ast.AST:
    """Past names, and past a constant index into a tuple."""
    for _ in range(_DEEPEST):
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            whole, at = resolved(file, node.value), node.slice.value
            if not (isinstance(whole, ast.Tuple) and isinstance(at, int) and at < len(whole.elts)):
                break
            node = whole.elts[at]
        elif found := definition(file, node):
            node = found
        else:
            break
    return node


def returned(node: ast.AST) -> ast.expr | None:
    """By a function that is one expression."""
    if isinstance(node, ast.FunctionDef) and isinstance(last := node.body[-1], ast.Return):
        return last.value if len(node.body) == 1 + bool(ast.get_docstring(node)) else None
    return node.body if isinstance(node, ast.Lambda) else None


class Evaluation:
    """What the file does not settle, such as an array's size, gets a number by chance, the same for the same seed."""

    def __init__(self, file: EditedFile, seed: int = 0, changes: Mapping[ast.AST, Any] | None = None) -> None:
        self._file, self._seed, self._changes = file, seed, changes or {}
        self.is_constant = True

    def of(self, node: ast.AST, given: Mapping[str, Any] | None = None, depth: int = 0) -> Any:
        """`given` has the arguments of the function that it is in. A change may be a value, or other code."""
        if node in self._changes:
            change = self._changes[node]
            return Evaluation(self._file, self._seed).of(change) if isinstance(change, ast.AST) else change
        if isinstance(node, ast.Name) and given and node.id in given:
            return given[node.id]
        value = (
            self._worked_out(node, lambda inner: self.of(inner, given, depth + 1), depth) if depth < _DEEPEST else None
        )
        if value is None:
            self.is_constant = False
            return random.Random(f"{self._seed} {ast.unparse(node)}").randrange(2000, 200_000)
        return value

    def _worked_out(self, node: ast.AST, of: Callable[[ast.AST], Any], depth: int) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(of, items))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](of(left), of(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](of(operand))
            case ast.Subscript(value, at) if isinstance(whole := of(value), tuple | dict):
                return whole[of(at)]
            case ast.Call(function, arguments, []) if returned(called := resolved(self._file, function)):
                return self.call(called, list(map(of, arguments)), depth)
            case ast.Call(function, arguments, []) if (name := ast.unparse(function).rpartition(".")[2]) in _FUNCTIONS:
                return _FUNCTIONS[name](*map(of, arguments))
        found = definition(self._file, node)
        return self.of(found, None, depth + 1) if isinstance(found, ast.expr) else None

    def call(self, function: Any, arguments: list[Any], depth: int = 0) -> Any:
        body = returned(function)
        assert body
        return self.of(body, dict(zip((each.arg for each in function.args.args), arguments, strict=False)), depth + 1)
