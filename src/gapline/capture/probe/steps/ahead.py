"""Whether the user's code has another loop to run once a given one ends."""

import dis
from collections.abc import Iterator
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..sources import Paths
from .loops import Loop, loops_of


def loop_lies_ahead(loop: Loop, stack: list[FrameType], paths: Paths) -> bool:
    """Further down in its function or in a caller, or in a function that is named there."""
    ahead: list[tuple[CodeType, dict[str, Any], int]] = []
    for frame in stack:
        if not paths.of(frame).startswith("@"):
            line = loop.lines[-1] if frame.f_code is loop.code else frame.f_lineno or 0
            ahead.append((frame.f_code, frame.f_globals, line))
        if frame.f_code is loop.code:
            break
    seen = {code for code, _, _ in ahead}
    for code, scope, line in ahead:  # which grows
        if _last_loop(code) > line:
            return True
        for function in _functions({name for name, last in _names(code).items() if last > line}, scope):
            if function.__code__ not in seen and paths.of_own_file(function.__code__.co_filename):
                seen.add(function.__code__)
                ahead.append((function.__code__, function.__globals__, 0))
    return False


@cache
def _last_loop(code: CodeType) -> int:
    """Its first line. A loop of one line is a comprehension, as a rule."""
    return max((loop.lines[0] for loop in loops_of(code) if len(loop.lines) > 1), default=0)


@cache
def _names(code: CodeType) -> dict[str, int]:
    """The globals and attributes that it reads, each with the last line that does."""
    reads = (each for each in dis.get_instructions(code) if each.opcode in dis.hasname and "LOAD" in each.opname)
    return {each.argval: (each.positions and each.positions.lineno) or 0 for each in reads}


def _functions(names: set[str], scope: dict[str, Any]) -> Iterator[FunctionType]:
    """Those of these names in a module, and in the classes and modules that it holds. It runs none of their code."""
    holders = [each for each in list(scope.values()) if type(each) in (type, ModuleType)]
    for members in (scope, *map(vars, holders)):
        yield from (function for name in names if type(function := members.get(name)) is FunctionType)
