"""Statements amid a graph's work that are for the host, and can wait until the graph has run."""

import math
import re
from typing import Any

import libcst as cst

from gapline.edits.clocks import clocks_below
from gapline.edits.graphs.obstacles import LEAVES_OR_DEFINES, changed_by_callees, functions_called, is_measured
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import LOOPS, PythonFile, below, method_name, only_part

_UNSTEADY = frozenset({"varies", "sometimes"})
_LOGGING_METHODS = re.compile(r"append|extend|update|write|log|info|debug|add_scalars?|set_postfix|set_description")
_LOGGING_FUNCTIONS = re.compile(
    r"print|len|float|int|round|sum|min|max|abs|str|dict|(math|time|logging|tqdm)\..*|numpy\.\w+|(wandb|mlflow)\.log.*"
)


def can_wait(rules: GraphRules, editing: Editing, statement: Any, waiting: list[Any]) -> bool:
    """Whether it logs values, counts, or fetches the next batch. Those that are `waiting` came before it."""
    arrays = taken_by(rules, editing, statement)
    if not (_only_logs(rules, editing, statement, waiting) or _fetches(editing, statement)):
        return False
    names = [name for name in _outside(editing, statement, arrays) if editing.held(name).kind in rules.on_the_gpu]
    read = [name for name in names if not (_is_written(editing, name) or is_measured(editing, name))]
    return all(_is_a_result(rules, editing, name, statement) for name in read)


def must_follow(rules: GraphRules, editing: Editing, statement: Any, waiting: Any) -> bool:
    """Whether the statement, or a function that it calls, uses what the waiting one changes, or the reverse."""
    file, functions = editing.file, functions_called(editing, [statement])
    for name in _outside(editing, waiting, taken_by(rules, editing, waiting)):
        part = "" if file.is_called(file.parent(name)) else _attribute_of(editing, name)
        is_written = _is_written(editing, name)
        for other in (each for each in file.variables_in(statement) if each.value == name.value):
            is_a_method = file.is_called(file.parent(other)) and not editing.held(file.parent(other)).kind
            is_apart = part and _attribute_of(editing, other) not in ("", part) and not is_a_method
            if not is_apart and (is_written or _is_written(editing, other)):
                return True
        is_read_whole = editing.held(name).kind == rules.on_the_gpu[0] and not is_measured(editing, name)
        if is_read_whole and math.prod(editing.held(name).shape) > 1 and _is_handed_on(editing, name, statement):
            return True
        if is_written and any(_names(editing, own, function, name, part) for own, function in functions):
            return True
        if changed_by_callees(editing, [statement], {part or name.value}):
            return True
    return False


def _is_handed_on(editing: Editing, name: cst.Name, statement: Any) -> bool:
    """To a function, which might change it in place."""
    same = (each for each in editing.file.variables_in(statement) if each.value == name.value)
    return any(isinstance(editing.file.parent(each), cst.Arg) for each in same)


def _names(editing: Editing, its_file: PythonFile, function: cst.FunctionDef, name: cst.Name, attribute: str) -> bool:
    """Whether the function mentions that variable, or any attribute by that name."""
    is_mentioned = any(its_file.is_in(each, function) for each in editing.file.mentions(name))
    return is_mentioned or any(each.attr.value == attribute for each in below(function, cst.Attribute))


def _attribute_of(editing: Editing, name: cst.Name) -> str:
    parent = editing.file.parent(name)
    return parent.attr.value if isinstance(parent, cst.Attribute) else ""


def keeps_its_value(rules: GraphRules, editing: Editing, array: Any, statement: Any, later: list[Any]) -> bool:
    """From the statement, through the later ones. A function that is given it might change it."""
    file = editing.file
    if not (isinstance(array, cst.Name) and _is_a_result(rules, editing, array, statement)):
        return False
    mentions = [name for name in file.variables_in(*later) if name.value == array.value]
    return not file.aliases(array) and not any(
        _is_written(editing, name) or isinstance(file.parent(name), cst.Arg) for name in mentions
    )


def taken_by(rules: GraphRules, editing: Editing, statement: Any) -> list[cst.BaseExpression]:
    """The tensors that a simple statement reads back whenever it runs."""
    file, found = editing.file, list[cst.BaseExpression]()
    for call in below(statement, cst.Call) if only_part(statement) else ():
        array = rules.spelling.read_back(file, call)
        if not array and rules.on_the_host and isinstance(only_part(statement), cst.Expr):
            array = rules.spelling.downloaded(file, call)
        if array and not editing.held(array).is_a_number:
            found += [] if any(file.is_in(array, outer) for outer in found) else [array]
    conditional = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda)
    return [] if any(isinstance(each, conditional) for array in found for each in file.around(array)) else found


def _is_written(editing: Editing, name: cst.Name) -> bool:
    return editing.file.is_bound_here(name) or editing.file.is_changed_here(name)


def _outside(editing: Editing, statement: Any, arrays: list[cst.BaseExpression]) -> list[cst.Name]:
    """Its variables but for those of the arrays, whose values are taken where it stands."""
    file = editing.file
    return [name for name in file.variables_in(statement) if not any(file.is_in(name, array) for array in arrays)]


def _fetches(editing: Editing, statement: Any) -> bool:
    does = editing.facts(statement).does
    is_more = does & {"autograd", "reads back", *_UNSTEADY}
    return isinstance(only_part(statement), cst.Assign) and "host" in does and not is_more


def _only_logs(rules: GraphRules, editing: Editing, statement: Any, waiting: list[Any]) -> bool:
    """Any other code might look at the weights, or stop the program, and would then do so one update later."""
    file, nodes = editing.file, list(below(statement, cst.CSTNode))
    if any(isinstance(node, (*LEAVES_OR_DEFINES, *LOOPS)) for node in nodes) or rules.must_stay(editing, statement):
        return False
    arrays = taken_by(rules, editing, statement)
    names = [name for name in _outside(editing, statement, arrays) if not is_measured(editing, name)]
    results = [name for name in names if rules.on_the_host and _is_a_result(rules, editing, name, statement)]
    if any(_is_written(editing, name) for name in results if not arrays):
        return False
    if isinstance(statement, cst.If):  # which may not have run, so nothing but its text tells what it does
        is_wanted = bool(results) or any(rules.spelling.read_back(file, node) for node in nodes)
        fits = all(_logs(editing, each) or _is_plain(rules, editing, each, statement) for each in names)
    else:
        is_wanted = bool(arrays or (results and isinstance(only_part(statement), cst.Expr)))
        called = [name for name in names if file.is_called(file.whole_path(name)) and name not in results]
        unsteady = _UNSTEADY if arrays else {"sometimes"}  # as only arrays that it takes stay in the graph
        fits = all(_logs(editing, each) for each in called) and not editing.facts(statement).does & unsteady
    return fits and (is_wanted or _only_counts(editing, statement, waiting))


def _only_counts(editing: Editing, statement: Any, waiting: list[Any]) -> bool:
    """Or goes on with a number that is still to be read back. A clock would time other work."""
    file, part = editing.file, only_part(statement)
    pending = {name.value for name in file.variables_in(*waiting) if file.is_bound_here(name)}
    numbers = {name.value for name in file.variables_in(statement) if editing.held(name).is_a_number}
    counts = isinstance(part, cst.AugAssign) and editing.held(part.target).is_a_number
    is_timed = clocks_below(file, statement)
    stored = (each for each in below(statement, cst.BaseExpression) if file.is_stored_to(each))
    sets_an_option = not all(re.fullmatch(r"(self\.)?\w+", file.code(each)) for each in stored)  # which a library reads
    return bool(counts or pending & numbers) and not (is_timed or sets_an_option or editing.facts(statement).launches)


def _logs(editing: Editing, name: cst.Name) -> bool:
    file, path = editing.file, editing.file.whole_path(name)
    if imported := file.dotted(path):
        return bool(_LOGGING_FUNCTIONS.fullmatch(imported))
    call = file.parent(path)
    return file.is_called(path) and bool(call.args and _LOGGING_METHODS.fullmatch(method_name(call)))


def _is_plain(rules: GraphRules, editing: Editing, name: cst.Name, statement: Any) -> bool:
    """A number, or a result of this step."""
    return editing.held(editing.file.whole_path(name)).is_a_number or _is_a_result(rules, editing, name, statement)


def _is_a_result(rules: GraphRules, editing: Editing, name: cst.Name, statement: Any) -> bool:
    """A tensor that the statements above have computed, and so no weight under another name."""
    file, block = editing.file, list(editing.file.parent(statement).body)
    above = file.variables_in(*block[: block.index(statement)])
    bindings = [each for each in above if each.value == name.value and file.is_bound_here(each)]
    return (
        editing.held(name).kind == rules.on_the_gpu[0]
        and _attribute_of(editing, name) != "grad"
        and bool(bindings)
        and all(editing.facts(each).launches for each in bindings)
    )
