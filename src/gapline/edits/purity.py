"""Whether a function can be traced once and its trace reused, as `jax.jit` and `cupy.fuse` do."""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from gapline.edits.constants import mentions_from
from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use, functions_named, module_of, require_unchanging_parts
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, method_name

_SIDE_EFFECTS = re.compile(r"print$|open$|input$|next$|(time|datetime|random|numpy\.random|logging|wandb|mlflow|os)\.")


def require_pure(editing: Editing, function: Any, anchor: cst.CSTNode | None = None) -> list[tuple[Editing, Any]]:
    """It has no effect but its result, and reads nothing but its arguments and constants. Nor does what it calls.

    `anchor` is the statement of its file from which on a trace is kept. Gives all the functions that it reaches.
    """
    reached = {function: editing}
    waiting, own_modules = [function], set(map(module_of, files_in_use(editing.evidence)))
    for each in waiting:
        own = reached[each]
        require_no_effect(own, each)
        for name in _read_from_outside(own, each, own_modules):
            require_constant_since(own, name, anchor if anchor and own.file is editing.file else each)
            for other, called in _functions_behind(own, name):
                waiting += [called] * (called not in reached)
                reached.setdefault(called, other)
    return [(own, each) for each, own in reached.items()]


def is_jitted(file: PythonFile, function: Any) -> bool:
    """Then it is traced only once as it is."""
    return any("jit" in file.code(each) for each in getattr(function, "decorators", ()))


def has_an_effect(file: PythonFile, call: cst.Call) -> bool:
    """Outside the arrays. `logger.log(x)` stands as a statement, and `x.log()` does not."""
    logs = method_name(call) in ("write", "log", "info", "add_scalar") and isinstance(file.parent(call), cst.Expr)
    return logs or bool(_SIDE_EFFECTS.match(file.dotted(call)))


def require_no_effect(editing: Editing, function: Any) -> None:
    file = editing.file
    changed = filter(file.is_changed_here, file.variables_in(function.body))
    effects = [
        *(name for name in changed if not _is_own_scratch(editing, name, function)),
        *(call for call in below(function.body, cst.Call) if has_an_effect(file, call)),
        *(
            node
            for node in below(function.body, cst.CSTNode)
            if isinstance(node, cst.Global | cst.Nonlocal | cst.Yield)
        ),
    ]
    if effects:
        raise Refusal(f"{file.where(effects[0])} has an effect that would happen only once")


def _is_own_scratch(editing: Editing, name: cst.Name, function: cst.FunctionDef) -> bool:
    """A local variable that is no parameter, or one of JAX's arrays, which never change."""
    file = editing.file
    given = any(isinstance(file.parent(each), cst.Param) for each in file.mentions(name))
    is_of_jax = ".at[" in file.code(file.whole_path(name)) or editing.held(name).kind == "jax"
    return is_of_jax or (_is_local(file, name, function) and not given)


def _is_local(file: PythonFile, name: cst.Name, function: cst.FunctionDef) -> bool:
    owner = file.owner(name)
    return owner is not None and file.is_in(owner, function)


def _read_from_outside(editing: Editing, function: cst.FunctionDef, own_modules: set[str]) -> Iterator[cst.Name]:
    """The user's own variables and modules, and objects that it is given, such as a method's own."""
    file = editing.file
    for name in file.variables_in(function.body):
        if imported := file.dotted(name):
            if own_modules.intersection(imported.split(".")):
                yield name
        elif name.value == "self" or not _is_local(file, name, function) or _is_a_given_object(editing, name):
            yield name


def _is_a_given_object(editing: Editing, name: cst.Name) -> bool:
    """As settings are, which a trace does not take apart."""
    file, held = editing.file, editing.held(name)
    is_given = any(isinstance(file.parent(each), cst.Param) for each in file.mentions(name))
    is_opaque = held.kind in ("", "collection") and not held.leaves and file.whole_path(name) is not name
    return is_given and is_opaque and bool(editing.function_facts(file.function_of(name)).callers)


def require_constant_since(editing: Editing, name: cst.Name, anchor: cst.CSTNode) -> None:
    """It is bound once, or only before the anchor. Neither it nor the parts of it that are read here change."""
    file, mentions = editing.file, editing.file.mentions(name)
    bindings = [each for each in mentions if file.is_bound_here(each)]
    is_bound_once = len(bindings) < 2 and not any(map(file.loops_around, bindings))
    is_bound_once &= all(_is_bound_by_its_owner(file, each) for each in bindings)
    is_bound_anew = not is_bound_once and any(map(file.is_bound_here, mentions_from(file, name, anchor)))
    is_changed = editing.held(name).kind != "jax" and _may_be_changed(file, name)
    if is_bound_anew or (is_changed and not file.dotted(name)):
        raise Refusal(f"it reads {name.value}, which may change, and a trace would keep the first value")
    require_unchanging_parts(editing, name, anchor)


def _may_be_changed(file: PythonFile, name: cst.Name) -> bool:
    """In place, under any of its names, or by a function of this file that it is given to."""
    for mention in file.mentions_with_aliases(name):
        call = file.parent(file.parent(mention)) if isinstance(file.parent(mention), cst.Arg) else None
        takers = file.functions_named(file.code(call.func).rpartition(".")[2]) if isinstance(call, cst.Call) else []
        inside = [each for taker in takers for own in taker.params.params for each in file.mentions(own.name)]
        changed = [each for each in filter(file.is_changed_here, inside) if _changes_an_item(file, each)]
        if file.is_changed_here(mention) or changed:
            return True
    return False


def _changes_an_item(file: PythonFile, name: cst.Name) -> bool:
    """An attribute is followed by its name, and `x += 1` is most often of a number."""
    parent = file.parent(name)
    return isinstance(parent, cst.Subscript) or (file.is_called(parent) and isinstance(parent, cst.Attribute))


def _is_bound_by_its_owner(file: PythonFile, name: cst.Name) -> bool:
    """And not under `global` or `nonlocal`."""
    around = getattr(file.function_of(name), "body", file.module)
    declared = [each for each in below(around, cst.NameItem) if each.name.value == name.value]
    return file.function_of(name) is None or not declared


def _functions_behind(editing: Editing, name: cst.Name) -> Iterator[tuple[Editing, cst.FunctionDef]]:
    """Those that `f`, `module.f` or `thing.f` may stand for."""
    file, path = editing.file, editing.file.whole_path(name)
    if path is name and not file.dotted(name):
        named = [(editing, function) for function in file.functions_named(name.value)]
    else:
        named = list(functions_named(editing, (file.dotted(path) or file.code(path)).rpartition(".")[2]))
    return ((own, function) for own, function in named if not is_jitted(own.file, function))
