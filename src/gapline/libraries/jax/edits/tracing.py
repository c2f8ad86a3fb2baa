"""Whether `jax.jit` can trace a statement once for all steps, and what must then be handed to it in each."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from gapline.edits.evidence import Held
from gapline.edits.model import Refusal
from gapline.edits.project import functions_reached
from gapline.edits.purity import objects_read, require_constant_contents, require_constant_since
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, key_of, only_part, root_name
from gapline.edits.values import (
    assigned_items,
    ends_alike,
    held_by,
    is_a_part,
    is_a_path,
    may_lead_to,
    spelled,
)
from gapline.libraries.jax.edits.callees import HARMLESS, LIBRARIES, needs_values, traced_under
from gapline.libraries.jax.edits.overflow import require_32_bits, require_an_array_throughout
from gapline.libraries.jax.edits.sizes import is_a_late_setting, is_a_size
from gapline.libraries.jax.edits.trees import require_only_numbers
from gapline.libraries.jax.edits.whole_numbers import may_begin_to_move

UPLOADS = frozenset({"jax.numpy.asarray", "jax.numpy.array", "jax.device_put"})
_KEEPING = (cst.Assign, cst.Element, cst.DictElement)
_NOT_MOVED = (cst.IfExp, cst.BooleanOperation, cst.NamedExpr, cst.Yield, cst.Await, cst.FormattedString)


class NoWorkOfJax(Refusal):
    """Of which its owner need not hear."""


@dataclass
class TracedRun:
    """Of a run of statements, in a function that would be defined before `anchor`."""

    editing: Editing
    anchor: cst.CSTNode
    bound: dict[str, cst.CSTNode] = field(default_factory=dict)  # variables, attributes and items, by their code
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
        if not all(is_a_path(self.editing, each) and self._may_hold_a_result(each, in_place) for each in targets):
            raise NoWorkOfJax(f"{file.where(statement)} assigns something other than JAX's arrays")
        only_uploads = not self.bound and self._is_left_to_the_host(part.value)
        if not in_place and (only_uploads or not self.is_of_jax(part.value)):
            raise NoWorkOfJax(f"{file.where(statement)} computes nothing with JAX")
        handed_in = set(self.from_the_host)
        for node in (*targets[:in_place], part.value):
            self._read(node)
        new = [each for each in self.from_the_host if each not in handed_in]
        callees = traced_under(self.editing, statement, self.anchor, new)
        require_32_bits(self.editing, statement, [each for each in new if not self.from_the_host[each]], callees)
        for node in self.from_the_host:
            self._require_nothing_shared(node, self.bound if node in new else {})
        for target in targets:
            self._require_apart(target)
            self.bound[self._code(target)] = target
        self.mentions += targets[in_place:]

    def so_far(self) -> "TracedRun":
        gathered: Any = self.bound, self.arrays, self.from_the_host, self.mentions
        return TracedRun(self.editing, self.anchor, *map(copy, gathered))

    def _held(self, node: cst.CSTNode) -> Held:
        return held_by(self.editing, node)

    def _code(self, node: cst.CSTNode) -> str:
        return spelled(self.editing.file, node)

    def holds_arrays(self, node: cst.CSTNode) -> bool:
        held = self._held(node)
        return held.kind == "jax" or held.leaves in ("jax", "jax in another order")

    def can_come_out(self, node: cst.CSTNode) -> bool:
        """As it was. `jax.jit` makes an array of a number, and sorts a dict."""
        return self._held(node).kind == "jax" or self._held(node).leaves == "jax"

    def _may_hold_a_result(self, target: cst.CSTNode, in_place: bool) -> bool:
        kind = self._held(target).kind
        if in_place or not isinstance(target, cst.Name):
            return kind == "jax" or (not in_place and self.can_come_out(target))
        return self.holds_arrays(target) or kind in ("", "pure") or self.editing.file.code(target) == "_"

    def _is_a_variable(self, node: cst.CSTNode) -> bool:
        """One that holds JAX's arrays, or that the run has bound."""
        if not is_a_path(self.editing, node) or self._is_inner(root_name(node)):
            return False
        is_an_attributes_name = isinstance(node, cst.Name) and not self.editing.file.is_variable(node)
        return not is_an_attributes_name and (self._code(node) in self.bound or self.holds_arrays(node))

    def _is_inner(self, name: Any) -> bool:
        return isinstance(self.editing.file.owner(name), cst.BaseComp | cst.Lambda)

    def is_of_jax(self, node: cst.CSTNode) -> bool:
        file = self.editing.file
        is_named = any(self._is_inner(name) or LIBRARIES.match(file.dotted(name)) for name in file.variables_in(node))
        calls_it = any(self._held(call.func).kind == "jitted" for call in below(node, cst.Call))
        return is_named or calls_it or any(map(self._is_a_variable, below(node, cst.BaseExpression)))

    def _read(self, node: Any) -> None:
        file = self.editing.file
        if self._is_read_through_its_owner(node):
            self._read(node.value)
        elif self._is_a_variable(node):
            self.mentions.append(node)
            if isinstance(file.parent(node), _KEEPING) and assigned_items(file, node):
                raise Refusal(f"{file.where(node)} keeps {file.code(node)}, of which `jax.jit` would give a copy")
            if self._code(node) not in self.bound:
                self._require_up_to_date(node)
                require_only_numbers(self.editing, node)
                require_an_array_throughout(self.editing, node)
                self.arrays.setdefault(self._code(node), node)
        elif self._is_left_to_the_host(node):
            self._pass(node, is_static=False)
        elif _is_a_value(file, node) and not self.is_of_jax(node):
            self._take_from_the_host(node)
        elif isinstance(node, _NOT_MOVED) or (isinstance(node, cst.Call) and needs_values(self.editing, node)):
            raise Refusal(f"{file.where(node)} needs a value that `jax.jit` would hide")
        elif isinstance(node, cst.Slice) and any(self._changes(name) for name in file.variables_in(node)):
            raise Refusal(f"{file.where(node)} takes another slice in each step")
        else:
            for child in node.children:
                self._read(child)

    def _is_read_through_its_owner(self, node: Any) -> bool:
        """A tree is passed whole, unless the program assigns its items one by one."""
        if not (isinstance(node, cst.Attribute) or (key_of(node) is not None and self._is_a_variable(node))):
            return False
        file, owners = self.editing.file, list(filter(self._is_a_variable, below(node.value, cst.BaseExpression)))
        if isinstance(node, cst.Attribute) or any(self._code(each) in self.bound for each in owners):
            return bool(owners)
        return bool(owners) and not assigned_items(file, node.value)

    def _require_apart(self, target: cst.CSTNode) -> None:
        """Within the function, a part is a variable of its own, which its whole knows nothing of."""
        code = self._code(target)
        wholes = [each for each in (*self.bound, *self.arrays) if is_a_part(code, each)]
        namesakes = [each for each, node in self.bound.items() if each != code and ends_alike(node, target)]
        if shared := wholes or namesakes or [each for each in self.bound if is_a_part(each, code)]:
            raise Refusal(f"{self.editing.file.where(target)} uses both {code} and {shared[0]}")

    def _require_up_to_date(self, read: cst.CSTNode) -> None:
        """It is read before the call, and so must not lead to a part that is stored only after it."""
        code = self._code(read)
        for stored, target in self.bound.items():
            may_be_an_alias = isinstance(target, cst.Subscript) and may_lead_to(self.editing, read, target)
            if is_a_part(stored, code) or may_be_an_alias or ends_alike(read, target):
                raise Refusal(f"{self.editing.file.where(read)} reads {code}, which may hold {stored}")

    def _is_left_to_the_host(self, node: Any) -> bool:
        """An upload takes what `jax.jit` does not, such as a tensor, an image or a table."""
        file = self.editing.file
        if not (isinstance(node, cst.Call) and file.dotted(node) in UPLOADS and node.args) or _is_repeated(file, node):
            return False
        data, names = node.args[0].value, file.variables_in(node.args[0])
        if self.is_of_jax(data) or any(map(self._is_a_variable, below(node, cst.BaseExpression))):
            return False
        kinds = {self._held(each).kind for name in names for each in (name, file.whole_path(name))}
        is_unknown = not kinds <= {"int", "float", "numpy", ""} or "" in {self._held(name).kind for name in names}
        return bool(self._calls_in(data)) or "foreign array" in kinds or (is_unknown and bool(self._changing(data)))

    def _calls_in(self, node: cst.CSTNode) -> list[cst.Call]:
        return [call for call in below(node, cst.Call) if not HARMLESS.fullmatch(self.editing.file.dotted(call))]

    def _changing(self, node: cst.CSTNode) -> list[cst.Name]:
        return [name for name in self.editing.file.variables_in(node) if not self._is_constant(name)]

    def _changes(self, name: cst.Name) -> bool:
        path = self.editing.file.whole_path(name)
        return any(held.is_a_number and not held.same for held in map(self._held, (name, path)))

    def _take_from_the_host(self, node: cst.BaseExpression) -> None:
        """A constant stays where it is. Anything else is computed as before, and passed."""
        file = self.editing.file
        names, calls, changing = file.variables_in(node), self._calls_in(node), self._changing(node)
        if not calls and "stateful" in {self._held(each).kind for each in (node, *names)}:
            raise Refusal(f"{file.where(node)} has a state, which a trace would not move on")
        is_data = self._held(node).kind in ("numpy", "foreign array") or self._held(node).leaves
        if not (calls or changing or is_data):
            return
        if calls and _is_repeated(file, node):
            raise Refusal(f"{file.where(node)} would be computed only once")
        is_static = self._is_static(node, changing)
        for each in [] if is_static else _leaves(node):
            if self._held(each).is_foreign:
                raise Refusal(f"{file.where(node)} reads {file.code(each)}, which `jax.jit` cannot take")
            require_only_numbers(self.editing, each)
        self._pass(node, is_static)

    def _pass(self, node: cst.CSTNode, is_static: bool) -> None:
        file = self.editing.file
        if not all(isinstance(each, cst.Name) for each in self.bound.values()):
            for path in map(file.whole_path, file.variables_in(node)):
                self._require_up_to_date(_without_its_method(file, path))
        self.from_the_host[node] = is_static

    def _is_static(self, node: cst.BaseExpression, changing: list[cst.Name]) -> bool:
        """Each new value of such an argument is compiled for. So it is one only where `jax.jit` needs that."""
        file = self.editing.file
        if (held := self._held(node)).kind == "text":
            return held.same
        if held.is_a_number and held.is_a_mask and isinstance(node, cst.Name | cst.Attribute):  # a bool, so far
            may_be_an_array = any(each and self.is_of_jax(each) for each in file.values_of(node))
            return not (may_be_an_array or may_begin_to_move(self.editing, node))
        owners = [node.value] if file.is_called(node) and isinstance(node, cst.Attribute) else []
        is_frozen = any(self._held(each).kind in ("pure", "jitted") for each in (node, *owners))
        if is_frozen or file.is_called(node):
            bindings = [each for name in changing for each in file.mentions(name) if file.is_bound_here(each)]
            is_given = is_a_path(self.editing, node)
            is_given &= all(isinstance(file.parent(each), cst.Param) for each in bindings)
            if not (is_given and (is_frozen or file.code(node).startswith("self."))):
                raise Refusal(f"{file.where(node)} reads {file.code(node)}, which may change")
            return True
        if held.is_none:
            return is_a_late_setting(self.editing, node)
        return is_a_size(self.editing, node, changing)

    def _is_constant(self, name: cst.Name) -> bool:
        file = self.editing.file
        if (owner := file.owner(name)) and not file.is_in(file.parent(self.anchor), owner):
            return False
        with suppress(Refusal):
            require_constant_since(self.editing, name, self.anchor)
            for each in objects_read(file, name):
                require_constant_contents(self.editing, each, self.anchor)
            return True
        return False

    def _require_nothing_shared(self, of_the_host: cst.CSTNode, bound_before: dict[str, cst.CSTNode]) -> None:
        """Its calls will come after all the run's arrays are read, and before any is bound."""
        file, calls = self.editing.file, list(below(of_the_host, cst.Call))
        items = [code for code, node in self.arrays.items() if isinstance(node, cst.Subscript)]
        for path in map(file.whole_path, file.variables_in(*self._calls_in(of_the_host))):
            given = self._code(_without_its_method(file, path))
            if any(is_a_part(each, given) for each in items):
                raise Refusal(f"{file.where(path)} may change {given} amid the statements")
        for own, function in (each for call in calls for each in functions_reached(self.editing, call)):
            for name in own.file.variables_in(function.body):
                if name.value == "self" or own.file.owner(name) is not function:
                    path = own.file.parent(name) if name.value == "self" else name
                    code = own.file.code(path)
                    is_read = any(each == code or is_a_part(each, code) for each in self.arrays)
                    is_bound = any(each == code or is_a_part(each, code) for each in bound_before)
                    if is_bound or (is_read and (own.file.is_stored_to(path) or own.file.is_changed_here(path))):
                        raise Refusal(f"{own.file.where(name)} uses {code} amid the statements")


def _leaves(target: Any) -> list[cst.CSTNode]:
    if isinstance(target, cst.Tuple | cst.List | cst.Dict):
        return [leaf for each in target.elements for leaf in _leaves(each.value)]
    return [target]


def _without_its_method(file: PythonFile, path: cst.CSTNode) -> cst.CSTNode:
    return path.value if isinstance(path, cst.Attribute) and file.is_called(path) else path


def _is_repeated(file: PythonFile, node: cst.CSTNode) -> bool:
    return any(isinstance(each, cst.BaseComp | cst.Lambda) for each in file.around(node))


def _is_a_value(file: PythonFile, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Name):
        return file.is_variable(node)
    return isinstance(node, cst.BaseExpression) and not isinstance(node, cst.StarredElement)
