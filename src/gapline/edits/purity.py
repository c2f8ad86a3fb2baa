"""Whether a function can be traced once and its trace reused, as `jax.jit` and `cupy.fuse` do."""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from gapline.edits.constants import mentions_from
from gapline.edits.model import Refusal
from gapline.edits.project import editings_in_use, files_in_use, functions_named, module_of, require_unchanging_parts
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, method_name, only_part, parameters_for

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
    is_changed = editing.held(name).kind != "jax" and _may_be_changed(editing, name)
    if is_changed or is_bound_anew:
        raise Refusal(f"it reads {name.value}, which may change, and a trace would keep the first value")
    require_unchanging_parts(editing, name, anchor)


def _may_be_changed(editing: Editing, name: cst.Name) -> bool:
    """In place, under any of its names, or by a function or an object that it is handed to, such as a scheduler."""
    file, held = editing.file, editing.held(name)
    mentions = file.mentions_with_aliases(name)
    if not file.dotted(name) and any(map(file.is_changed_here, mentions)):
        return True
    found: dict[cst.CSTNode, Editing] = dict.fromkeys([] if held.is_a_number else mentions, editing)
    waiting = list(found)
    for mention in waiting:
        for own, holder in _handed_to(found[mention], mention):
            if _changes_an_item(own.file, holder, held.kind in ("numpy", "collection")):
                return True
            waiting += [holder] * (holder not in found)
            found[holder] = own
    return False


def _handed_to(editing: Editing, value: cst.CSTNode) -> Iterator[tuple[Editing, cst.CSTNode]]:
    """The mentions of the parameter or the attribute that gets it."""
    file, user = editing.file, editing.file.parent(value)
    if isinstance(user, cst.Arg) and isinstance(call := file.parent(user), cst.Call):
        if file.dotted(call) == "vars":
            yield editing, call
        called = file.code(call.func).rpartition(".")[2]
        takers = list(functions_named(editing, called))
        for own, kind in _classes_named(editing, called):
            takers += [(own, each) for each in below(kind, cst.FunctionDef) if each.name.value == "__init__"]
            fields = (each.target for each in below(kind, cst.AnnAssign) if not own.file.function_of(each))
            yield from _attributes_named(own, set(map(own.file.code, fields)))
        for own, function in takers:
            for parameter in parameters_for(function, call, user):
                yield from ((own, each) for each in own.file.mentions_with_aliases(parameter.name))
    elif isinstance(assignment := only_part(file.statement_of(value)), cst.Assign | cst.AnnAssign):
        kept_in = {each.attr.value for each in below(assignment, cst.Attribute) if file.assigned_to(each) is value}
        yield from _attributes_named(editing, kept_in)


def _attributes_named(editing: Editing, names: set[str]) -> Iterator[tuple[Editing, cst.Attribute]]:
    attributes = below(editing.file.module, cst.Attribute) if names else ()
    return ((editing, each) for each in attributes if each.attr.value in names)


def _classes_named(editing: Editing, name: str) -> Iterator[tuple[Editing, cst.ClassDef]]:
    for own in editings_in_use(editing, rf"\bclass {re.escape(name)}\b"):
        yield from ((own, each) for each in below(own.file.module, cst.ClassDef) if each.name.value == name)


def _changes_an_item(file: PythonFile, holder: cst.CSTNode, is_a_container: bool) -> bool:
    """An attribute is followed by its name instead, and `x += 1` is most often of a number."""
    parent = file.parent(holder)
    if isinstance(parent, cst.Attribute) and not (file.is_called(parent) or parent.attr.value == "__dict__"):
        return False
    return file.is_changed_here(holder) and (is_a_container or not isinstance(parent, cst.AugAssign))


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
