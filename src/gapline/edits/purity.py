"""Whether a function can be traced once and its trace reused, as `jax.jit` and `cupy.fuse` do."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.callers import always, runs_apart_from
from gapline.edits.constants import mentions_from
from gapline.edits.containers import changes_within, is_being_set_up
from gapline.edits.model import Refusal
from gapline.edits.project import functions_named, is_of_the_users, require_unchanging_parts
from gapline.edits.rewriting import Editing
from gapline.edits.sharing import plain_function
from gapline.edits.syntax import PythonFile, below, method_name, root_name
from gapline.edits.values import held_by

_SIDE_EFFECTS = re.compile(r"print$|open$|input$|next$|(time|datetime|random|numpy\.random|logging|wandb|mlflow|os)\.")
_NEVER_CHANGED_IN_PLACE = ("int", "float", "text", "jax", "jitted", "pure")


def require_pure(editing: Editing, function: Any, anchor: cst.CSTNode | None = None) -> list[tuple[Editing, Any]]:
    """It has no effect but its result, and reads nothing but its arguments and constants. Nor does what it calls.

    `anchor` is the statement, of any file, from which on a trace is kept. Gives all the functions that it reaches.
    """
    reached, waiting = {function: editing}, [function]
    for each in waiting:
        own = reached[each]
        require_no_effect(own, each)
        for name in _read_from_outside(own, each):
            require_constant_since(own, name, anchor if anchor and own.file.is_in(anchor, own.file.module) else each)
            for other, called in _functions_behind(own, name):
                waiting += [called] * (called not in reached)
                reached.setdefault(called, other)
        _require_constant_objects(own, each, anchor or function)
    return [(own, each) for each, own in reached.items()]


def _require_constant_objects(editing: Editing, function: Any, anchor: cst.CSTNode) -> None:
    """An object's attribute is not traced, even if the object is a local, as in `for group in groups: group.rate`."""
    file = editing.file
    for name in filter(file.is_read_here, file.variables_in(function)):
        objects, held = objects_read(file, name), held_by(editing, name)
        if _is_local(file, name, function):
            if len(objects) == 1 or held.kind == "jax" or held.leaves:
                continue
            if not file.is_a_parameter(name):
                require_unchanging_parts(editing, name, function)
            objects = objects if name.value == "self" or _is_a_given_object(editing, name) else objects[1:]
        for each in objects:
            require_constant_contents(editing, each, anchor)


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
    is_of_jax = ".at[" in file.code(file.whole_path(name)) or editing.held(name).kind == "jax"
    return is_of_jax or (_is_local(file, name, function) and not file.is_a_parameter(name))


def _is_local(file: PythonFile, name: cst.Name, function: cst.FunctionDef) -> bool:
    owner = file.owner(name)
    return owner is not None and file.is_in(owner, function)


def _read_from_outside(editing: Editing, function: cst.FunctionDef) -> Iterator[cst.Name]:
    """The user's own variables and modules, and objects that it is given, such as a method's own."""
    file = editing.file
    for name in file.variables_in(function.body):
        if imported := file.dotted(name):
            if is_of_the_users(editing, imported):
                yield name
        elif name.value == "self" or not _is_local(file, name, function) or _is_a_given_object(editing, name):
            yield name


def _is_a_given_object(editing: Editing, name: cst.Name) -> bool:
    """As settings are, which a trace does not take apart."""
    file, held = editing.file, editing.held(name)
    is_opaque = held.kind in ("", "collection") and not held.leaves and file.whole_path(name) is not name
    return file.is_a_parameter(name) and is_opaque and bool(editing.function_facts(file.function_of(name)).callers)


def require_constant_since(editing: Editing, name: cst.Name, anchor: cst.CSTNode) -> None:
    """It is bound once, or only before the anchor. It is not plainly changed, nor are the parts that are read here."""
    file, mentions = editing.file, editing.file.mentions(name)
    bindings = [each for each in mentions if file.is_bound_here(each)]
    is_bound_once = len(bindings) < 2 and not any(map(file.loops_around, bindings))
    is_bound_once &= all(_is_bound_by_its_owner(file, each) for each in bindings)
    is_bound_anew = not is_bound_once and any(map(file.is_bound_here, mentions_from(file, name, anchor)))
    can_change = editing.held(name).kind != "jax" and not file.dotted(name)
    is_changed = can_change and any(map(file.is_changed_here, file.mentions_with_aliases(name)))
    if is_changed or is_bound_anew:
        raise Refusal(f"it reads {name.value}, which may change, and a trace would keep the first value")
    require_unchanging_parts(editing, name, anchor)


def require_constant_contents(editing: Editing, path: cst.CSTNode, anchor: cst.CSTNode) -> None:
    """Nothing may change it in place, under any name, while a trace that is begun at the anchor is kept."""
    file, root = editing.file, root_name(path)
    if held_by(editing, path).kind in _NEVER_CHANGED_IN_PLACE or (root and _is_code(editing, root)):
        return
    for own, (changed, _) in changes_within(editing, path):
        is_harmless = held_by(own, changed).kind in _NEVER_CHANGED_IN_PLACE or is_being_set_up(own, changed)
        if not (is_harmless or always(own, changed, partial(runs_apart_from, anchor))):
            where = own.file.where(changed)
            raise Refusal(f"it reads {file.code(path)}, which {where} may change, and a trace would keep it as it was")


def objects_read(file: PythonFile, name: cst.Name) -> list[cst.CSTNode]:
    """`self` and `self.groups` for the `self` of `self.groups[0].get("rate")`."""
    steps = [each for each in file.around(name) if file.is_in(each, file.whole_path(name))]
    return [name, *(each for each in steps if isinstance(each, cst.Attribute) and not file.is_called(each))]


def _is_code(editing: Editing, name: cst.Name) -> bool:
    """A function, or something of a library's, as `xp` is after `xp = cupy`."""
    file = editing.file
    values = [name] if file.dotted(name) else file.values_of(name)
    imported = [file.dotted(each) if isinstance(each, cst.Name) else "" for each in values]
    is_a_librarys = bool(imported) and all(each and not is_of_the_users(editing, each) for each in imported)
    return is_a_librarys or plain_function(editing, name) is not None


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
        named = list(functions_named(editing, file.last_name(path)))
    return ((own, function) for own, function in named if not is_jitted(own.file, function))
