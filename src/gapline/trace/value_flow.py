"""How soon the host needs a value that it has read back, by where the source lets it go."""

import ast
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum

from gapline.base.locations import split_location
from gapline.trace.source_lines import SourceLines

_Loop = ast.For | ast.While
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Need(IntEnum):
    LATER = 0  # it is only kept, summed or shown
    TO_STOP = 1  # it also decides whether the loop ends
    AT_ONCE = 2  # it decides what the step does, or goes into what is uploaded next


def need_for(source: SourceLines, stack: Sequence[str], uploading: Collection[str]) -> Need:
    """`stack` has the lines that lead to the readback, outermost first, and `uploading` all that lead to an upload."""
    need, parts = Need.LATER, [True]
    for file, number in map(split_location, reversed(stack)):
        if not (around := source.statements_around(file, number)):
            break
        flow = _ValueFlow({line for name, line in map(split_location, uploading) if name == file})
        flow.follow(around, parts)
        need, parts = max(need, flow.need), flow.returned
        if not any(parts):
            break
    return need


class _ValueFlow:
    """Of a value through one turn of a loop, or else through the rest of a function."""

    def __init__(self, uploading: set[int]) -> None:
        self.need = Need.LATER
        self.returned: list[bool] = []  # which parts of the function's result hold it
        self._uploading, self._holders = uploading, set[str]()

    def follow(self, around: list[ast.stmt], parts: list[bool]) -> None:
        """The innermost of some statements makes the value, in the flagged parts of its result."""
        origin = next(each for each in around if each.lineno == around[-1].lineno)  # as in `if x.item(): break`
        if isinstance(value := _value_of(origin), ast.Tuple):
            parts = [any(isinstance(node, ast.Call) for node in ast.walk(part)) for part in value.elts]
        scope = next((each for each in reversed(around) if isinstance(each, _Loop | _Function)), origin)
        in_a_loop = isinstance(scope, _Loop)
        statements = list(_in_every_turn([scope], around))
        at = statements.index(origin)
        self._pass_on(origin, parts, in_a_loop)
        for statement in statements[at + 1 :] + statements[: at + 1] * in_a_loop:
            value = _value_of(statement)
            parts = list(map(self._holds, value.elts if isinstance(value, ast.Tuple) else [value]))
            if any(parts) and statement.lineno in self._uploading:
                self.need = Need.AT_ONCE
            self._pass_on(statement, parts, in_a_loop)

    def _pass_on(self, statement: ast.stmt, parts: list[bool], in_a_loop: bool) -> None:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                self._assign(target, parts)
        elif not any(parts):
            return
        elif isinstance(statement, ast.AugAssign | ast.AnnAssign):
            self._assign(statement.target, [True])
        elif isinstance(statement, ast.Return) and not in_a_loop:
            self.returned = parts
        elif isinstance(statement, ast.If | ast.Assert | _Loop):
            self.need = max(self.need, Need.TO_STOP if _only_stops(statement, in_a_loop) else Need.AT_ONCE)

    def _assign(self, target: ast.expr, parts: list[bool]) -> None:
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        for each, holds in zip(
            targets, parts if len(parts) == len(targets) else [any(parts)] * len(targets), strict=True
        ):
            if holds:
                self._holders.add(ast.unparse(each))
            else:
                self._holders.discard(ast.unparse(each))

    def _holds(self, value: ast.AST | None) -> bool:
        if value is None or (isinstance(value, ast.Compare) and isinstance(value.ops[0], ast.Is | ast.IsNot)):
            return False
        if isinstance(value, ast.Name | ast.Attribute | ast.Subscript) and ast.unparse(value) in self._holders:
            return True
        return any(map(self._holds, ast.iter_child_nodes(value)))


def _in_every_turn(block: list[ast.stmt], around: list[ast.stmt]) -> Iterator[ast.stmt]:
    """In order. What lies under a test such as `step % 100 == 0` may wait for the value."""
    for statement in block:
        is_rare = isinstance(statement, ast.If) and any(isinstance(each, ast.Mod) for each in ast.walk(statement.test))
        if statement in around or not (is_rare or isinstance(statement, _Function | ast.ClassDef)):
            yield statement
            yield from _in_every_turn(list(_inner(statement)), around)


def _inner(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _inner(child)


def _value_of(statement: ast.stmt) -> ast.expr | None:
    return next((getattr(statement, part) for part in ("test", "iter", "value") if hasattr(statement, part)), None)


def _only_stops(statement: ast.stmt, in_a_loop: bool) -> bool:
    if not isinstance(statement, ast.If):
        return isinstance(statement, ast.Assert | ast.While)
    last = statement.body[-1]
    exits = isinstance(last, ast.Expr) and ast.unparse(last).startswith(("sys.exit(", "exit("))
    return exits or isinstance(last, ast.Raise | ast.Break) or (in_a_loop and isinstance(last, ast.Return))
