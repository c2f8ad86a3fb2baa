"""Whether a function can be traced once and its trace reused, as `jax.jit` and `cupy.fuse` do."""

import re
from collections.abc import Iterator

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use, module_of, require_unchanging_parts
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, method_name

_SIDE_EFFECTS = re.compile(r"print$|open$|input$|next$|(time|datetime|random|numpy\.random|logging|wandb|mlflow|os)\.")


def require_pure(editing: Editing, function: cst.FunctionDef) -> None:
    """It has no effect but its result, and reads nothing but its arguments and constants. Nor does what it calls."""
    reached = {function: editing}
    waiting = [function]
    for each in waiting:
        own = reached[each]
        require_no_effect(own.file, each)
        for name in _read_from_outside(own, each):
            _require_constant(own, name, each)
            for other, called in _functions_behind(own, name):
                waiting += [called] * (called not in reached)
                reached.setdefault(called, other)


def has_an_effect(file: PythonFile, call: cst.Call) -> bool:
    """Outside the arrays. `logger.log(x)` stands as a statement, and `x.log()` does not."""
    logs = method_name(call) in ("write", "log", "info", "add_scalar") and isinstance(file.parent(call), cst.Expr)
    return logs or bool(_SIDE_EFFECTS.match(file.dotted(call)))


def require_no_effect(file: PythonFile, function: cst.FunctionDef) -> None:
    changed = filter(file.is_changed_here, file.variables_in(function.body))
    effects = [
        *(name for name in changed if not _is_own_scratch(file, name, function)),
        *(call for call in below(function.body, cst.Call) if has_an_effect(file, call)),
        *(
            node
            for node in below(function.body, cst.CSTNode)
            if isinstance(node, cst.Global | cst.Nonlocal | cst.Yield)
        ),
    ]
    if effects:
        raise Refusal(f"{file.where(effects[0])} has an effect that would happen only once")


def _is_own_scratch(file: PythonFile, name: cst.Name, function: cst.FunctionDef) -> bool:
    """A local variable that is no parameter, or JAX's `x.at[i].set(...)`, which changes nothing."""
    given = any(isinstance(file.parent(each), cst.Param) for each in file.mentions(name))
    return ".at[" in file.code(file.whole_path(name)) or (_is_local(file, name, function) and not given)


def _is_local(file: PythonFile, name: cst.Name, function: cst.FunctionDef) -> bool:
    owner = file.owner(name)
    return owner is not None and file.is_in(owner, function)


def _read_from_outside(editing: Editing, function: cst.FunctionDef) -> Iterator[cst.Name]:
    """The user's own variables and modules, and a method's object."""
    file, own_modules = editing.file, set(map(module_of, files_in_use(editing.evidence)))
    for name in file.variables_in(function.body):
        if imported := file.dotted(name):
            if own_modules.intersection(imported.split(".")):
                yield name
        elif name.value == "self" or not _is_local(file, name, function):
            yield name


def _require_constant(editing: Editing, name: cst.Name, function: cst.FunctionDef) -> None:
    file, mentions = editing.file, editing.file.mentions(name)
    bindings = [each for each in mentions if file.is_bound_here(each)]
    is_bound_anew = len(bindings) > 1 or any(map(file.loops_around, bindings))
    if not file.dotted(name) and (is_bound_anew or any(map(file.is_changed_here, mentions))):
        raise Refusal(f"it reads {name.value}, which may change, and a trace would keep the first value")
    require_unchanging_parts(editing, name, function)


def _functions_behind(editing: Editing, name: cst.Name) -> Iterator[tuple[Editing, cst.FunctionDef]]:
    """Those that `f`, `module.f` or `thing.f` may stand for."""
    file, path = editing.file, editing.file.whole_path(name)
    last = (file.dotted(path) or file.code(path)).rpartition(".")[2]
    is_of_this_file = path is name and not file.dotted(name)
    for other in [file.path] if is_of_this_file else files_in_use(editing.evidence, rf"\bdef {re.escape(last)}\b"):
        own = Editing(editing.evidence, editing.sources, other)
        yield from ((own, function) for function in own.file.functions_named(last))
