"""Which variables go into a graph's function, and which come out."""

import math
import re
from typing import Any

import libcst as cst

from gapline.edits.flow import Flow, bound_before, flow_of
from gapline.edits.graphs.obstacles import changed_by_callees
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.model import Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below, method_call, only_part

_MOST_COPIED = 1 << 20  # elements, which take no longer to copy than a launch does


def signature(rules: GraphRules, editing: Editing, statements: list[Any], flow: Flow) -> tuple[list[str], list[str]]:
    """The variables that go in, and those that come out."""
    file = editing.file
    function, in_a_loop = file.function_of(statements[0]), bool(file.loops_around(file.parent(statements[0])))
    results = []
    for name, node in flow.bound.items():
        outlives_the_call = file.owner(node) is not function
        is_carried = name in flow.needed and (in_a_loop or outlives_the_call)
        if is_carried or (outlives_the_call and function) or is_read_outside(editing, node, statements):
            results.append(name)
    given = [name for name, node in flow.needed.items() if name in flow.bound or _is_new_in_each_step(editing, node)]
    remade = [name for name, node in flow.needed.items() if _is_made_anew_at_times(rules, editing, node, statements)]
    given += [name for name in remade if name not in given]
    given += [name for name in results if name not in flow.always_bound and name not in given]
    changed = {
        name.value
        for name in file.variables_in(*statements)
        if file.is_changed_here(name) and editing.held(name).kind != "collection"  # which would come out as a copy
    }
    results += [name for name in given if name in changed and name not in results]
    return given, results


def is_read_outside(editing: Editing, name: cst.Name, statements: list[Any]) -> bool:
    file = editing.file
    for mention in file.mentions(name):
        is_used = file.is_read_here(mention) or isinstance(only_part(file.statement_of(mention)), cst.Del)
        is_inside = any(file.is_in(mention, statement) for statement in statements)
        is_apart = _is_past(editing, mention, statements[0]) or has_its_own_value(editing, mention, statements[0])
        if is_used and not (is_inside or is_apart):
            return True
    calls = below(file.function_of(statements[0]) or file.module, cst.Call)
    reading_all = (call.func for call in calls if not call.args and file.dotted(call) in ("locals", "vars"))
    start = file.line([statements[0], *file.loops_around(statements[0])][-1])
    return any(file.line(each) >= start for each in reading_all)


def _is_past(editing: Editing, name: cst.Name, region: Any) -> bool:
    """It is a local variable that is read above the region, and no loop leads back there."""
    file = editing.file
    is_run_where_it_stands = not any(isinstance(each, cst.Lambda | cst.GeneratorExp) for each in file.around(name))
    is_local = file.function_of(name) is file.function_of(region) is file.owner(name)
    comes_again = any(file.is_in(region, loop) for loop in file.loops_around(name))
    return is_run_where_it_stands and is_local and file.line(name) < file.line(region) and not comes_again


def has_its_own_value(editing: Editing, name: cst.Name, region: Any) -> bool:
    """It is bound above, in a loop or block that the region is no part of, as an evaluation's `output` is."""
    file = editing.file
    inner: Any = name
    for outer in file.around(name):
        if file.is_in(region, outer) or isinstance(outer, cst.FunctionDef | cst.Lambda):
            break
        if isinstance(outer, cst.For) and inner is outer.body:
            bound = {each.value for each in file.variables_in(outer.target) if file.is_bound_here(each)}
        elif isinstance(outer, cst.IndentedBlock):
            bound = flow_of(file, outer.body[: list(outer.body).index(inner)]).always_bound
        else:
            bound = set()
        if name.value in bound:
            return True
        inner = outer
    return False


def _is_new_in_each_step(editing: Editing, name: cst.Name) -> bool:
    """Such a tensor is copied into the graph. All else is read where it lies."""
    file, held, loop = editing.file, editing.held(name), editing.step_loop
    if held.kind:
        return not held.same
    return bool(loop) and any(file.is_bound_here(each) and file.is_in(each, loop) for each in file.mentions(name))


def _is_made_anew_at_times(rules: GraphRules, editing: Editing, name: cst.Name, statements: list[Any]) -> bool:
    """A small tensor that the observed steps shared. Each new one would need a graph of its own."""
    held = editing.held(name)
    if not rules.on_the_host or held.kind not in ("", rules.on_the_gpu[0]) or math.prod(held.shape) > _MOST_COPIED:
        return False
    is_remade = held.kind and (_is_replaced_by_a_step(editing, name) or _is_a_remade_table(editing, name, statements))
    may_be_new = is_remade or _is_of_a_rare_call(editing, name)
    return may_be_new and not changed_by_callees(editing, statements, {name.value})


def _is_of_a_rare_call(editing: Editing, name: cst.Name) -> bool:
    """The probe follows a function's variables only for as long as each step calls it."""
    function = editing.file.function_of(name)
    if not function or editing.file.owner(name) is not function or name.value == "self":
        return False
    return bool(editing.function_facts(function).callers) and not any(
        map(editing.runs_in_every_step, function.body.body)
    )


def _is_replaced_by_a_step(editing: Editing, name: cst.Name) -> bool:
    """As points are that every tenth step draws. A parameter stands for any tensor like it in the step's call."""
    file, line = editing.file, editing.evidence.own_loop
    if not line:
        return False
    steps = Editing(editing.evidence, editing.sources, line.path)
    loop, names = steps.step_loop, [name]
    if file.is_a_parameter(name):
        callers = map(SourceLine.parse, editing.function_facts(file.function_of(name)).callers)
        calls = [steps.file.statement_at(steps.now(each)) for each in callers if each.path == line.path]
        names += [each for each in steps.file.variables_in(*calls) if steps.held(each) == editing.held(name)]
    bound = filter(steps.file.is_bound_here, steps.file.variables_in(loop.body)) if loop else ()
    replaced = (each for each in bound if not steps.file.is_changed_here(each))
    return any(mention in names for each in replaced for mention in steps.file.mentions(each))


def _is_a_remade_table(editing: Editing, name: cst.Name, statements: list[Any]) -> bool:
    """An outer loop makes it, and its rows are only read."""
    file = editing.file
    bindings = [each for each in file.mentions(name) if file.is_bound_here(each)]
    is_made_anew = any(file.is_in(each, loop) for each in bindings for loop in file.loops_around(statements[0]))
    code = "".join(
        file.code(each) for mention in file.mentions(name) for each in file.head_of(file.statement_of(mention))
    )
    if not is_made_anew or re.search(r"requires_grad|Parameter", code):
        return False
    own = [each for each in file.variables_in(*statements) if each.value == name.value]
    return all(_is_indexed(editing, each) and not file.is_changed_here(each) for each in own)


def _is_indexed(editing: Editing, node: Any) -> bool:
    """As in `x[rows]` or `x.long()[rows]`."""
    file = editing.file
    while (method := method_call(call := file.parent(file.parent(node)))) and method.receiver is node:
        node = call
    return isinstance(file.parent(node), cst.Subscript)


def bind_first(editing: Editing, statement: Any, arguments: list[cst.Name]) -> None:
    """Under other options a branch may leave a variable unbound, and an argument must have a value."""
    file, function = editing.file, editing.file.function_of(statement)
    bound = bound_before(file, statement)
    if names := [each.value for each in arguments if each.value not in bound and file.owner(each) is function]:
        for name in names:
            if re.search(rf"""["']{name}["'] +(not +)?in +(locals|globals|vars|dir)\(\)""", file.code(file.module)):
                raise Refusal(f"the program asks whether {name} has a value, and the graph would need it to have one")
        body = function.body.body if function else file.module.body
        naming = (each for each in body if any(name.value in names for name in file.variables_in(each)))
        first = min(next(naming), next(each for each in body if file.is_in(statement, each)), key=file.line)
        editing.insert_before(first, f"{' = '.join(names)} = None")
