"""Whether `jax.jit` can trace the user's functions that a statement leads to, with their branches that did not run."""

import re
from collections.abc import Iterator
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use
from gapline.edits.purity import is_jitted, require_pure
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below, method_name
from gapline.edits.values import held_by
from gapline.libraries.jax.edits.branches import condition_of, is_known_to_a_trace, needs_a_hidden_value, reads_an_array
from gapline.libraries.jax.edits.overflow import Traced

LIBRARIES = re.compile(r"(jax|optax|equinox|haiku|chex|flax(?!\.nnx))(\.|$)")
_NEEDS_VALUES = re.compile(r"jax\.(device_get|block_until_ready|(debug|profiler|config)\..*)")
_READS_BACK = ("item", "tolist", "block_until_ready")
_COMPUTES = re.compile(r"int|float|min|max|round|numpy\.\w+")
HARMLESS = re.compile(r"len|range|zip|enumerate|reversed|tuple|list|dict|sum|abs|functools\.partial|math\.\w+")


def traced_under(editing: Editing, statement: Any, anchor: cst.CSTNode, handed_in: list[cst.CSTNode]) -> Traced:
    """The functions that it names, and those that it was seen to lead to. Refuses if one cannot be traced."""
    file, callees = editing.file, []
    calls = [call for each in handed_in for call in below(each, cst.Call)]
    traced = [name for name in below(statement, cst.Name) if not any(file.is_in(name, call) for call in calls)]
    outside = file.functions_behind(*calls) if calls else []
    seen = [(own, each) for own, each in seen_under(editing, statement) if each not in outside]
    named = [(editing, each) for name in traced for each in file.functions_named(name.value)]
    for own, function in dict.fromkeys([*named, *seen]):
        if not is_jitted(own.file, function):
            for each, reached in require_pure(own, function, anchor):
                _require_traceable(each, reached)
                callees.append((each, reached))
    return callees


def seen_under(editing: Editing, statement: Any) -> Iterator[tuple[Editing, Any]]:
    """The user's functions and lambdas that ran under it, but for a generator's, which feeds it."""
    path = editing.file.path
    lines = {str(editing.sources.originally(SourceLine(path, line))) for line in editing.file.lines(statement)}
    found, feeding = [], set[str]()
    for first, facts in editing.evidence.functions():
        if lines.intersection(facts.callers):
            own = editing if first.path == path else Editing(editing.evidence, editing.sources, first.path)
            lambdas = [each for each in below(own.file.module, cst.Lambda) if own.file.line(each) == own.now(first)]
            for each in filter(None, [own.file.function_at(own.now(first)), *lambdas]):
                if any(below(each, cst.Yield)):
                    feeding |= {str(own.sources.originally(SourceLine(first.path, n))) for n in own.file.lines(each)}
                elif not own.file.is_in(each, statement):
                    found.append((own, each, facts.callers))
    return ((own, each) for own, each, callers in found if feeding.isdisjoint(callers))


def _require_traceable(editing: Editing, function: Any) -> None:
    """What ran is tried before the edit is kept. What did not run must need no value."""
    file = editing.file
    for node in below(function.body, cst.CSTNode):
        if isinstance(node, cst.Name | cst.Attribute) and _may_have_a_state(editing, node):
            raise Refusal(f"{file.where(node)} has a state, which a trace would not move on")
        if isinstance(node, cst.Expr) and isinstance(node.value, cst.Call) and _is_of_a_library(editing, node.value):
            raise Refusal(f"{file.where(node)} has an effect that would happen only once")
        if isinstance(node, cst.BaseExpression) and held_by(editing, node).kind == "foreign array":
            raise Refusal(f"{file.where(node)} reads {file.code(node)}, which is another library's array")
        test = condition_of(node)
        chooses = test and not is_known_to_a_trace(editing, test)
        if _may_not_have_run(editing, node) and (chooses or _leaves_the_trace(editing, node)):
            raise Refusal(f"{file.where(node)} did not run, and may need a value that `jax.jit` would hide")
        if chooses and reads_an_array(editing, test):  # which `late and x.max() > 9` does only with another option
            raise Refusal(f"{file.where(node)} needs a value that `jax.jit` would hide")


def _may_not_have_run(editing: Editing, node: cst.CSTNode) -> bool:
    """A line that ran may have taken the other side of `a if test else b`."""
    if not isinstance(node, cst.BaseExpression | cst.BaseStatement | cst.BaseSmallStatement | cst.CompIf):
        return False
    choices = (each for each in editing.file.around(node) if isinstance(each, cst.IfExp))
    return any(not editing.file.is_in(node, each.test) for each in choices) or not editing.facts(node).visits


def _leaves_the_trace(editing: Editing, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Call) and needs_values(editing, node):
        are_known = node.args and all(is_known_to_a_trace(editing, each.value) for each in node.args)
        return not (are_known and _COMPUTES.fullmatch(editing.file.dotted(node)))
    return needs_a_hidden_value(editing, node)


def _may_have_a_state(editing: Editing, node: cst.Name | cst.Attribute) -> bool:
    """So may any library's object from outside the function, of which a method is called."""
    file, kind, method = editing.file, editing.held(node).kind, editing.file.parent(node)
    if kind or not (isinstance(node, cst.Name) and isinstance(method, cst.Attribute) and file.is_called(method)):
        return kind == "stateful"
    owner = file.owner(node)
    is_local = node.value == "self" or isinstance(owner, cst.BaseComp | cst.Lambda) or owner is file.function_of(node)
    is_from_outside = file.is_variable(node) and not (is_local or file.dotted(node))
    was_seen = editing.function_facts(file.function_of(node)).callers
    return bool(is_from_outside and was_seen) and not files_in_use(editing.evidence, rf"def {method.attr.value}\b")


def needs_values(editing: Editing, call: cst.Call) -> bool:
    reads_back = _NEEDS_VALUES.fullmatch(editing.file.dotted(call)) or method_name(call) in _READS_BACK
    return bool(reads_back) or _is_of_a_library(editing, call)


def _is_of_a_library(editing: Editing, call: cst.Call) -> bool:
    """Or of Python, other than those that are known to take JAX's arrays as they are traced."""
    name, file = editing.file.dotted(call), editing.file
    if not name or LIBRARIES.match(name) or HARMLESS.fullmatch(name) or isinstance(file.parent(call), cst.Raise):
        return False
    own = {part for path in editing.sources.python_files for part in path.removesuffix(".py").split("/")}
    return own.isdisjoint(name.split(".")[:2])
