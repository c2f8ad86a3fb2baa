"""Which calls launch a kernel that is written in Python: `kernel[grid, block](...)` and `kernel.forall(n)(...)`."""

from typing import NamedTuple

import libcst as cst

from gapline.edits.project import functions_named
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import keyword, method_call

_PLACE_OF_THE_STREAM = 2  # in both forms


class WrittenLaunch(NamedTuple):
    kernel: cst.BaseExpression
    stream: cst.CSTNode | None
    is_by_forall: bool


def launch_in(call: cst.CSTNode | None) -> WrittenLaunch | None:
    """By its form alone, which a call from a table of functions has too."""
    configured = call.func if isinstance(call, cst.Call) else None
    if isinstance(configured, cst.Subscript):
        stream = next(iter(configured.slice[_PLACE_OF_THE_STREAM:]), None)
        return WrittenLaunch(configured.value, stream.slice if stream else None, is_by_forall=False)
    if isinstance(configured, cst.Call) and (method := method_call(configured)) and method.name == "forall":
        by_position = [each for each in configured.args if not each.keyword]
        given = keyword(configured, "stream") or next(iter(by_position[_PLACE_OF_THE_STREAM:]), None)
        return WrittenLaunch(method.receiver, given.value if given else None, is_by_forall=True)
    return None


def is_surely_a_launch(editing: Editing, call: cst.Call) -> bool:
    """As `kernel[shape](x)` is, and `savers[kind](x)` is not."""
    if not (launch := launch_in(call)) or editing.held(launch.kernel).kind == "collection":
        return False
    if not isinstance(call.func, cst.Subscript) or len(call.func.slice) > 1:
        return True
    name = editing.file.code(launch.kernel).rpartition(".")[2]
    return any(function.decorators for _, function in functions_named(editing, name))
