"""Whether a function can be traced once and its trace reused, as `jax.jit` and `cupy.fuse` do."""

import re

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.syntax import PythonFile, below, method_name

_SIDE_EFFECTS = re.compile(r"print$|open$|input$|next$|(time|datetime|random|numpy\.random|logging|wandb|mlflow|os)\.")


def require_pure(file: PythonFile, function: cst.FunctionDef, seen: frozenset[cst.CSTNode] = frozenset()) -> None:
    """It has no effect but its result, and reads nothing but its arguments and constants."""
    for node in below(function.body, cst.CSTNode):
        changes = isinstance(node, cst.Name) and file.is_variable(node) and file.is_changed_here(node)
        outlives = changes and isinstance(node, cst.Name) and not _is_own_scratch(file, node, function)
        calls = isinstance(node, cst.Call) and has_an_effect(file, node)
        if outlives or calls or isinstance(node, cst.Global | cst.Nonlocal | cst.Yield):
            raise Refusal(f"{file.where(node)} has an effect that would happen only once")
    for name in file.variables_in(function.body):
        owner = file.owner(name)
        if file.dotted(name) or (owner and file.is_in(owner, function)):
            continue
        mentions = file.mentions(name)
        bindings = [each for each in mentions if file.is_bound_here(each)]
        if len(bindings) > 1 or any(map(file.loops_around, bindings)) or any(map(file.is_changed_here, mentions)):
            raise Refusal(f"it reads {name.value}, which may change, and a trace would keep the first value")
        called = file.parent(bindings[0]) if bindings else None
        if isinstance(called, cst.FunctionDef) and called is not function and called not in seen:
            require_pure(file, called, seen | {function})


def has_an_effect(file: PythonFile, call: cst.Call) -> bool:
    """Outside the arrays. `logger.log(x)` stands as a statement, and `x.log()` does not."""
    logs = method_name(call) in ("write", "log", "info", "add_scalar") and isinstance(file.parent(call), cst.Expr)
    return logs or bool(_SIDE_EFFECTS.match(file.dotted(call)))


def _is_own_scratch(file: PythonFile, name: cst.Name, function: cst.FunctionDef) -> bool:
    """A local variable that is no parameter, or JAX's `x.at[i].set(...)`, which changes nothing."""
    owner, given = file.owner(name), any(isinstance(file.parent(each), cst.Param) for each in file.mentions(name))
    return ".at[" in file.code(file.whole_path(name)) or bool(owner and file.is_in(owner, function) and not given)
