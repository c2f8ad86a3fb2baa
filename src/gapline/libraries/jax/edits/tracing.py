"""Whether `jax.jit` can trace a statement once for all steps, and what must then be handed to it in each."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use, functions_reached
from gapline.edits.purity import is_jitted, require_constant_since, require_pure
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import PythonFile, below, method_name, only_part, root_name
from gapline.libraries.jax.edits.overflow import require_32_bits, require_an_array_throughout

_LIBRARIES = re.compile(r"(jax|optax|equinox|haiku|chex|flax(?!\.nnx))(\.|$)")
_NEEDS_VALUES = re.compile(r"jax\.(device_get|block_until_ready|(debug|profiler|config)\..*)")
_READS_BACK = ("item", "tolist", "block_until_ready")
_HARMLESS = re.compile(r"len|range|zip|enumerate|reversed|tuple|list|dict|sum|abs|functools\.partial|math\.\w+")
_TAKES_SIZES = re.compile(r"\b(a?range|zeros|ones|eye|reshape|split|one_hot|permutation)$")
_CHOOSING = (cst.If, cst.IfExp, cst.While, cst.Assert, cst.BooleanOperation)
_NOT_MOVED = (cst.IfExp, cst.BooleanOperation, cst.NamedExpr, cst.Yield, cst.Await, cst.FormattedString)


class NoWorkOfJax(Refusal):
    """Of which its owner need not hear."""


@dataclass
class TracedRun:
    """Of a run of statements, in a function that would be defined before `anchor`."""

    editing: Editing
    anchor: cst.CSTNode
    bound: dict[str, cst.CSTNode] = field(default_factory=dict)  # variables and attributes, by their code
    arrays: dict[str, cst.CSTNode] = field(default_factory=dict)  # those that it reads before it binds them
    from_the_host: dict[cst.CSTNode, bool] = field(default_factory=dict)  # expressions, and whether each is static
    mentions: list[cst.CSTNode] = field(default_factory=list)  # of `bound` and `arrays`

    def add(self, statement: Any) -> None:
        """Refuses one that cannot be traced."""
        file, part = self.editing.file, only_part(statement)
        if not isinstance(part, cst.Assign | cst.AugAssign):
            raise NoWorkOfJax(f"{file.where(statement)} is no plain assignment")
        in_place = isinstance(part, cst.AugAssign)
        targets = [leaf for each in getattr(part, "targets", [part]) for leaf in _leaves(each.target)]
        if not all(_is_a_path(each) and self._may_hold_a_result(each, in_place) for each in targets):
            raise NoWorkOfJax(f"{file.where(statement)} assigns something other than JAX's arrays")
        if not self.is_of_jax(part.value) and not in_place:
            raise NoWorkOfJax(f"{file.where(statement)} computes nothing with JAX")
        handed_in = set(self.from_the_host)
        for node in (*targets[:in_place], part.value):
            self._read(node)
        new = [each for each in self.from_the_host if each not in handed_in]
        callees = self._pure_callees(statement, new)
        require_32_bits(self.editing, statement, [each for each in new if not self.from_the_host[each]], callees)
        for node in self.from_the_host:
            self._require_nothing_shared(node, self.bound if node in new else {})
        self.bound |= {file.code(each): each for each in targets}
        self.mentions += targets[in_place:]

    def so_far(self) -> "TracedRun":
        gathered: Any = self.bound, self.arrays, self.from_the_host, self.mentions
        return TracedRun(self.editing, self.anchor, *map(copy, gathered))

    def holds_arrays(self, node: cst.CSTNode) -> bool:
        held = self.editing.held(node)
        return held.kind == "jax" or held.leaves in ("jax", "jax in another order")

    def can_come_out(self, node: cst.CSTNode) -> bool:
        """As it was. `jax.jit` makes an array of a number, and sorts a dict."""
        return self.editing.held(node).kind == "jax" or self.editing.held(node).leaves == "jax"

    def _may_hold_a_result(self, target: cst.CSTNode, in_place: bool) -> bool:
        kind = self.editing.held(target).kind
        if in_place or isinstance(target, cst.Attribute):
            return kind == "jax" or (not in_place and self.can_come_out(target))
        return self.holds_arrays(target) or kind in ("", "pure") or self.editing.file.code(target) == "_"

    def _is_a_variable(self, node: cst.CSTNode) -> bool:
        """One that holds JAX's arrays, or that the run has bound."""
        if not _is_a_path(node) or self._is_inner(root_name(node)):
            return False
        is_an_attributes_name = isinstance(node, cst.Name) and not self.editing.file.is_variable(node)
        return not is_an_attributes_name and (self.editing.file.code(node) in self.bound or self.holds_arrays(node))

    def _is_inner(self, name: Any) -> bool:
        return isinstance(self.editing.file.owner(name), cst.BaseComp | cst.Lambda)

    def is_of_jax(self, node: cst.CSTNode) -> bool:
        file = self.editing.file
        is_named = any(self._is_inner(name) or _LIBRARIES.match(file.dotted(name)) for name in file.variables_in(node))
        calls_it = any(self.editing.held(call.func).kind == "jitted" for call in below(node, cst.Call))
        return is_named or calls_it or any(map(self._is_a_variable, below(node, cst.BaseExpression)))

    def _read(self, node: Any) -> None:
        file = self.editing.file
        if isinstance(node, cst.Attribute) and any(map(self._is_a_variable, below(node.value, cst.BaseExpression))):
            self._read(node.value)
        elif self._is_a_variable(node):
            self.mentions.append(node)
            if file.code(node) not in self.bound:
                require_an_array_throughout(self.editing, node)
                self.arrays.setdefault(file.code(node), node)
        elif _is_a_value(file, node) and not self.is_of_jax(node):
            self._take_from_the_host(node)
        elif isinstance(node, _NOT_MOVED) or (isinstance(node, cst.Call) and _needs_values(self.editing, node)):
            raise Refusal(f"{file.where(node)} needs a value that `jax.jit` would hide")
        elif isinstance(node, cst.Slice) and any(self._changes(name) for name in file.variables_in(node)):
            raise Refusal(f"{file.where(node)} takes another slice in each step")
        else:
            for child in node.children:
                self._read(child)

    def _changes(self, name: cst.Name) -> bool:
        path = self.editing.file.whole_path(name)
        return any(held.is_a_number and not held.same for held in map(self.editing.held, (name, path)))

    def _take_from_the_host(self, node: cst.BaseExpression) -> None:
        """A constant stays where it is. Anything else is computed as before, and passed."""
        editing, file = self.editing, self.editing.file
        names = file.variables_in(node)
        calls = [call for call in below(node, cst.Call) if not _HARMLESS.fullmatch(file.dotted(call))]
        if not calls and "stateful" in {editing.held(each).kind for each in (node, *names)}:
            raise Refusal(f"{file.where(node)} has a state, which a trace would not move on")
        changing = [name for name in names if not self._is_constant(name)]
        is_data = editing.held(node).kind == "numpy" or editing.held(node).leaves
        if not (calls or changing or is_data):
            return
        if any(isinstance(each, cst.BaseComp | cst.Lambda) for each in file.around(node)) and calls:
            raise Refusal(f"{file.where(node)} would be computed only once")
        self.from_the_host[node] = self._is_static(node, changing)

    def _is_static(self, node: cst.BaseExpression, changing: list[cst.Name]) -> bool:
        """Each new value of such an argument is compiled for. So it is one only where `jax.jit` needs that."""
        editing, file = self.editing, self.editing.file
        owners = [node.value] if file.is_called(node) and isinstance(node, cst.Attribute) else []
        is_frozen = any(editing.held(each).kind in ("pure", "jitted") for each in (node, *owners))
        if is_frozen or file.is_called(node):
            bindings = [each for name in changing for each in file.mentions(name) if file.is_bound_here(each)]
            is_given = _is_a_path(node) and all(isinstance(file.parent(each), cst.Param) for each in bindings)
            if not (is_given and (is_frozen or file.code(node).startswith("self."))):
                raise Refusal(f"{file.where(node)} reads {file.code(node)}, which may change")
            return True
        helds = [editing.held(file.whole_path(name)) for name in changing]
        return bool(helds) and all(each.kind == "int" and each.same for each in helds) and _is_a_size(file, node)

    def _is_constant(self, name: cst.Name) -> bool:
        file = self.editing.file
        if (owner := file.owner(name)) and not file.is_in(file.parent(self.anchor), owner):
            return False
        with suppress(Refusal):
            require_constant_since(self.editing, name, self.anchor)
            return True
        return False

    def _require_nothing_shared(self, of_the_host: cst.CSTNode, bound_before: dict[str, cst.CSTNode]) -> None:
        """Its calls will come after all the run's arrays are read, and before any is bound."""
        calls = below(of_the_host, cst.Call)
        for own, function in (each for call in calls for each in functions_reached(self.editing, call)):
            for name in own.file.variables_in(function.body):
                if name.value == "self" or own.file.owner(name) is not function:
                    path = own.file.parent(name) if name.value == "self" else name
                    code = own.file.code(path)
                    if code in bound_before or (code in self.arrays and own.file.is_stored_to(path)):
                        raise Refusal(f"{own.file.where(name)} uses {code} amid the statements")

    def _pure_callees(self, statement: Any, handed_in: list[cst.CSTNode]) -> list[tuple[Editing, Any]]:
        """Both those that it names, and those that it was seen to lead to. Refuses if one cannot be traced."""
        file, callees = self.editing.file, []
        calls = [call for each in handed_in for call in below(each, cst.Call)]
        traced = [name for name in below(statement, cst.Name) if not any(file.is_in(name, call) for call in calls)]
        outside = file.functions_behind(*calls) if calls else []
        seen = [(own, each) for own, each in seen_under(self.editing, statement) if each not in outside]
        named = [(self.editing, each) for name in traced for each in file.functions_named(name.value)]
        for own, function in dict.fromkeys([*named, *seen]):
            if not is_jitted(own.file, function):
                for each, reached in require_pure(own, function, self.anchor if own.file is file else None):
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
        needs_values = isinstance(node, _CHOOSING) or (isinstance(node, cst.Call) and _needs_values(editing, node))
        if needs_values and not editing.facts(node).visits:
            raise Refusal(f"{file.where(node)} did not run, and may need a value that `jax.jit` would hide")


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


def _needs_values(editing: Editing, call: cst.Call) -> bool:
    reads_back = _NEEDS_VALUES.fullmatch(editing.file.dotted(call)) or method_name(call) in _READS_BACK
    return bool(reads_back) or _is_of_a_library(editing, call)


def _is_of_a_library(editing: Editing, call: cst.Call) -> bool:
    """Or of Python, other than those that are known to take JAX's arrays as they are traced."""
    name, file = editing.file.dotted(call), editing.file
    if not name or _LIBRARIES.match(name) or _HARMLESS.fullmatch(name) or isinstance(file.parent(call), cst.Raise):
        return False
    own = {part for path in editing.sources.python_files for part in path.removesuffix(".py").split("/")}
    return own.isdisjoint(name.split(".")[:2])


def _leaves(target: Any) -> list[cst.CSTNode]:
    if isinstance(target, cst.Tuple | cst.List):
        return [leaf for each in target.elements for leaf in _leaves(each.value)]
    return [target]


def _is_a_path(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.Name) or (isinstance(node, cst.Attribute) and _is_a_path(node.value))


def _is_a_value(file: PythonFile, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name):
        return file.is_variable(node)
    return isinstance(node, cst.BaseExpression) and not isinstance(node, cst.StarredElement)


def _is_a_size(file: PythonFile, node: cst.CSTNode) -> bool:
    user = file.parent(node)
    if isinstance(user, cst.Arg) and _TAKES_SIZES.search(file.code(file.parent(user).func)):
        return True
    return isinstance(node, cst.Tuple) or isinstance(user, cst.Slice)
