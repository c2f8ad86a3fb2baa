"""Enough of Numba's typing to see what makes a float32 a float64: a Python float, or an integer that it meets."""

import ast
import re
from collections.abc import Iterator, Mapping
from enum import IntEnum

from gapline.kernels.editing.files import EditedFile
from gapline.kernels.editing.values import definition

_INTEGERS = re.compile(r"(?:\w+\.)*(?:u?int\d*|len|range|round|grid|gridsize)")
_MATHEMATICS = re.compile(r"(?:math|np|numpy)\.\w+")
_MIXING = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Mod, ast.FloorDiv)


class Sort(IntEnum):
    """A variable has the highest of all that it is given."""

    UNKNOWN = 0
    INTEGER = 1
    FLOAT = 2


class Typing:
    def __init__(self, file: EditedFile, function: ast.FunctionDef, arguments: Mapping[str, str]) -> None:
        self._file, self._function, self._arguments = file, function, arguments
        self._names = {name: _sort_of(dtype) for name, dtype in arguments.items()}
        self._own = {each.arg for each in function.args.args}
        self._own |= {
            node.id for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        for target, value in list(self._assignments()) * 3:  # a loop hands its later values to earlier lines
            if isinstance(target, ast.Name):
                self._names[target.id] = max(self._names.get(target.id, Sort.UNKNOWN), self.sort(value))

    def _assignments(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        for node in ast.walk(self._function):
            match node:
                case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) | ast.For(ast.Tuple(names), ast.Tuple(values)):
                    yield from zip(names, values, strict=False)
                case ast.Assign([ast.Tuple(names)], value):
                    yield from ((name, value) for name in names)
                case ast.Assign(targets, value):
                    yield from ((target, value) for target in targets)
                case ast.AugAssign(target, _, value) | ast.For(target, value):
                    yield target, value

    def sort(self, node: ast.AST) -> Sort:
        """Of an array, that of its elements."""
        match node:
            case ast.Constant(value):
                return {int: Sort.INTEGER, float: Sort.FLOAT}.get(type(value), Sort.UNKNOWN)
            case ast.Name(name) if name in self._own:
                return self._names.get(name, Sort.UNKNOWN)
            case ast.Name() if isinstance(found := definition(self._file, node), ast.expr):
                return self.sort(found)
            case ast.Attribute(_, "pi" | "e" | "tau" | "inf") | ast.BinOp(_, ast.Div()):
                return Sort.FLOAT
            case ast.Attribute(_, "shape" | "size" | "x" | "y" | "z"):
                return Sort.INTEGER
            case ast.Subscript(inner) | ast.UnaryOp(_, inner):
                return self.sort(inner)
            case ast.BinOp(one, _, other) | ast.IfExp(_, one, other):
                sorts = {self.sort(one), self.sort(other)}
                return max(sorts) if Sort.FLOAT in sorts else min(sorts)
            case ast.Call(function, arguments):
                return self._result(ast.unparse(function), node, arguments)
        return Sort.UNKNOWN

    def _result(self, name: str, call: ast.Call, arguments: list[ast.expr]) -> Sort:
        if _INTEGERS.fullmatch(name):
            return Sort.INTEGER
        if name in ("abs", "min", "max"):
            return max(map(self.sort, arguments), default=Sort.UNKNOWN)
        if name.endswith(".array"):
            return _sort_of(ast.unparse(call).rpartition(",")[2])
        return Sort.FLOAT if _MATHEMATICS.fullmatch(name) or "float" in name else Sort.UNKNOWN

    def _is_constant(self, node: ast.AST) -> bool:
        """Numba works such a part out as it compiles, so it is narrowed as a whole."""
        match node:
            case ast.Name(name):
                return name not in self._own and isinstance(definition(self._file, node), ast.expr)
            case ast.BinOp(left, _, right):
                return self._is_constant(left) and self._is_constant(right)
            case ast.UnaryOp(_, inner):
                return self._is_constant(inner)
            case ast.Call(function, arguments) if (
                _MATHEMATICS.fullmatch(name := ast.unparse(function)) and "float" not in name
            ):
                return all(map(self._is_constant, arguments))
        return isinstance(node, ast.Constant) or (isinstance(node, ast.Attribute) and self.sort(node) == Sort.FLOAT)

    def widening(self) -> Iterator[ast.AST]:
        """The expressions that must be made float32."""
        into_floats = {
            value
            for target, value in self._assignments()
            if isinstance(target, ast.Name) and self.sort(target) == Sort.FLOAT
        }
        for statement in self._function.body:
            yield from self._widening(statement, into_floats)

    def _widening(self, node: ast.AST, into_floats: set[ast.expr]) -> Iterator[ast.AST]:
        parent, sort = self._file.parents[node], self.sort(node)
        if isinstance(parent, ast.Call) and node is parent.func:
            return
        is_cast = isinstance(parent, ast.Call) and ast.unparse(parent.func).endswith("float32")
        if is_cast and (self._is_constant(node) or isinstance(node, ast.Name)):
            return
        is_wide = (
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and self._arguments.get(node.id) == "float64"
        )
        is_narrow = "float32" in ast.unparse(definition(self._file, node) or ast.Constant(0)) and isinstance(
            node, ast.Name
        )
        if (sort == Sort.FLOAT and (is_wide or (self._is_constant(node) and not is_narrow))) or (
            sort == Sort.INTEGER
            and not isinstance(getattr(node, "ctx", None), ast.Store)
            and (node in into_floats or self._meets_a_float(node, parent))
        ):
            yield node
        else:
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr | ast.stmt):
                    yield from self._widening(child, into_floats)

    def _meets_a_float(self, node: ast.AST, parent: ast.AST) -> bool:
        match parent:
            case ast.BinOp(_, op) if isinstance(op, _MIXING):
                return self.sort(parent) == Sort.FLOAT
            case ast.AugAssign(target, op) if isinstance(op, _MIXING):
                return self.sort(target) == Sort.FLOAT
            case ast.Call(function) if ast.unparse(function) in ("min", "max") or _MATHEMATICS.fullmatch(
                ast.unparse(function)
            ):
                return self.sort(parent) == Sort.FLOAT and "float" not in ast.unparse(function)
            case ast.IfExp(test):
                return node is not test and self.sort(parent) == Sort.FLOAT
        return False


def _sort_of(dtype: str) -> Sort:
    return Sort.FLOAT if "float" in dtype else Sort.INTEGER if "int" in dtype else Sort.UNKNOWN
