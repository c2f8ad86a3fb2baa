"""Follows an array's memory through a file's variables, lists and functions, to where it is made and is written."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

import libcst as cst

from gapline.edits.array_calls import OF_THE_FORM, Effect, effect_of, is_an_array
from gapline.edits.model import Refusal
from gapline.edits.project import calls_of, readers_elsewhere
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import below, method_call, only_part

_FUSES = re.compile(r"([\w.]+\.|guarded_)?fuse(\(.*\))?", re.DOTALL)
_OPERATORS = (cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget)
_LISTS = (cst.List, cst.Tuple, cst.ListComp)
_GOING_THROUGH = ("zip", "enumerate", "reversed")
_ONLY_LOOKING = (cst.Expr, cst.Index, cst.Slice, cst.If, cst.While, cst.Assert, cst.FormattedStringExpression)


class Sharing:
    """All that may share memory with an expression, in whichever order the statements run.

    Refuses where that memory comes from, or goes to, code that it cannot follow, as an attribute or another file.
    """

    def __init__(self, editing: Editing, node: cst.CSTNode) -> None:
        self._editing, self._file = editing, editing.file
        self._followed: set[tuple[str, cst.CSTNode]] = set()
        self.origins: list[cst.CSTNode] = []  # the expressions that make it, and all else that its variables hold
        self.writes: list[cst.CSTNode] = []  # to it, or to a list that holds it
        self._comes_from(node)
        self._goes_to(node)

    def reaches(self, expression: cst.CSTNode) -> bool:
        return ("to", expression) in self._followed

    def _lose_track(self, node: cst.CSTNode) -> NoReturn:
        raise Refusal(f"{self._file.where(node)} may share the array with other code")

    def _is_new(self, direction: str, node: cst.CSTNode) -> bool:
        is_new = (direction, node) not in self._followed
        self._followed.add((direction, node))
        return is_new

    def _held_by(self, target: Any) -> None:
        """A variable, an item of one, or several that it is unpacked to."""
        if isinstance(target, cst.Tuple | cst.List):
            for each in target.elements:
                self._held_by(each.value)
        elif isinstance(target, cst.Subscript):
            self._held_by(target.value)
        elif not isinstance(target, cst.Name) or readers_elsewhere(self._editing, target):
            self._lose_track(target)
        elif self._is_new("variable", target):
            self._follow_variable(target)

    def _follow_variable(self, name: cst.Name) -> None:
        file, mentions = self._file, self._file.mentions(name)
        self._followed.update(("variable", each) for each in mentions)
        if isinstance(file.owner(name), cst.ClassDef) or not any(map(file.is_bound_here, mentions)):
            self._lose_track(name)
        for mention in mentions:
            if file.is_read_here(mention):
                self._goes_to(mention)
            elif file.is_bound_here(mention):
                self._bound_at(mention)

    def _bound_at(self, target: cst.CSTNode) -> None:
        parent = self._file.parent(target)
        if value := self._opposite(parent):
            self._comes_from(value)
        elif isinstance(parent, cst.Element | cst.Tuple | cst.List):
            self._bound_at(parent)
        elif isinstance(parent, cst.For | cst.CompFor):
            self._comes_from(parent.iter)
        elif isinstance(parent, cst.Param):
            for call in self._calls_of(self._file.parent(self._file.parent(parent))):
                given = [each.value for each in call.args if self._parameter_for(each) is parent]
                self._come_from(given or filter(None, [parent.default]))
        elif isinstance(parent, cst.AssignTarget):
            self._comes_from(self._file.parent(parent).value)
            self._goes_to(self._file.parent(parent).value)  # in `a = b = zeros(9)`
        elif not isinstance(parent, cst.Del):
            self._lose_track(target)

    def _come_from(self, values: Iterable[cst.CSTNode]) -> None:
        for value in values:
            self._comes_from(value)

    def _comes_from(self, value: Any) -> None:
        if not self._is_new("from", value):
            return
        if isinstance(value, cst.Name) and self._file.is_variable(value):
            self._held_by(value)
        elif isinstance(value, cst.Subscript) or (isinstance(value, cst.Attribute) and value.attr.value == "T"):
            self._comes_from(value.value)
        elif isinstance(value, _LISTS):
            self._come_from([value.elt] if isinstance(value, cst.ListComp) else [each.value for each in value.elements])
        elif self._joins_lists(value):
            self._come_from([value.left, value.right])
        elif isinstance(value, cst.Call):
            self._comes_from_a_call(value)
        elif isinstance(value, (*_OPERATORS, cst.BaseNumber, cst.BaseString, cst.Name)):
            self.origins.append(value)
        else:
            self._lose_track(value)

    def _comes_from_a_call(self, call: cst.Call) -> None:
        effect, method = effect_of(self._editing, call), method_call(call)
        if self._file.dotted(call) in _GOING_THROUGH:
            self._come_from(each.value for each in call.args)
        elif effect is Effect.VIEWS:
            self._comes_from(method.receiver if method and not self._file.dotted(call) else call.args[0].value)
        elif effect is Effect.UNKNOWN:
            self._come_from(each.value for each in below(self._function_of(call), cst.Return) if each.value)
        else:
            self.origins.append(call)

    def _goes_to(self, node: Any) -> None:
        if self._is_new("to", node):
            self._is_used_by(node, self._file.parent(node))

    def _is_used_by(self, node: cst.CSTNode, user: cst.CSTNode) -> None:
        if isinstance(user, cst.Attribute):
            self._goes_to_an_attribute(user)
        elif isinstance(user, cst.Arg):
            self._goes_to_a_call(user)
        elif isinstance(user, cst.AssignTarget | cst.AugAssign | cst.Assign):
            self._goes_to_an_assignment(node, self._file.parent(user) if isinstance(user, cst.AssignTarget) else user)
        elif self._file.is_stored_to(node):  # as one of several targets
            self._lose_track(node)
        elif target := user.target if isinstance(user, cst.For | cst.CompFor) else self._opposite(user):
            self._held_by(target)
        elif isinstance(user, cst.Return):
            for call in self._calls_of(self._file.function_of(user)):
                self._goes_to(call)
        elif isinstance(user, (cst.Subscript, cst.Element, *_LISTS)) or self._joins_lists(user):
            self._goes_to(user)
        elif not isinstance(user, _OPERATORS + _ONLY_LOOKING):
            self._lose_track(node)

    def _goes_to_an_assignment(self, node: cst.CSTNode, statement: Any) -> None:
        """A store into an array copies the value, and one into a list keeps it."""
        is_update = isinstance(statement, cst.AugAssign)
        if node is not statement.value:
            self.writes.append(node)
        for target in [statement.target] if is_update else [each.target for each in statement.targets]:
            if is_update:
                copies = not (self._is_a_list(target) or self._is_a_list(statement.value))
            else:
                copies = isinstance(target, cst.Subscript) and is_an_array(self._editing, target.value)
            if not copies:
                self._held_by(target)
                self._comes_from(statement.value)

    def _goes_to_an_attribute(self, path: cst.Attribute) -> None:
        name, call = path.attr.value, self._file.parent(path)
        if name == "T":
            self._goes_to(path)
        elif not self._file.is_called(path):
            if name not in OF_THE_FORM or self._file.is_stored_to(path):
                self._lose_track(path)
        elif name in ("append", "reverse", "fill"):
            self.writes.append(path)
            self._come_from(each.value for each in call.args)
        else:
            self._passes_through(call)

    def _goes_to_a_call(self, given: cst.Arg) -> None:
        call = self._file.parent(given)
        if not isinstance(call, cst.Call):
            self._lose_track(given)
        if (method := method_call(call)) and method.name == "append" and not self._file.dotted(call):
            self._held_by(method.receiver)
        elif self._file.dotted(call) in _GOING_THROUGH:
            self._goes_to(call)
        elif isinstance(call.func, cst.Name) and not self._file.dotted(call):
            self._held_by(self._parameter_for(given).name)
        else:
            self._passes_through(call)

    def _passes_through(self, call: cst.Call) -> None:
        effect = effect_of(self._editing, call)
        if effect is Effect.UNKNOWN:
            self._lose_track(call)
        if effect is Effect.VIEWS:
            self._goes_to(call)

    def _opposite(self, element: cst.CSTNode) -> cst.CSTNode | None:
        """`d` for the `b` of `a, b = c, d`, and `b` for its `d`."""
        part = only_part(self._file.statement_of(element))
        sides: list[Any] = [*(each.target for each in part.targets), part.value] if isinstance(part, cst.Assign) else []
        if [type(each) for each in sides] != [cst.Tuple] * 2 or any(
            any(below(each, cst.StarredElement)) for each in sides
        ):
            return None
        pairs = zip(*(each.elements for each in sides), strict=False)
        return next((pair[pair[0] is element].value for pair in pairs if element in pair), None)

    def _is_a_list(self, node: cst.CSTNode) -> bool:
        values = [node, *self._file.values_of(node)] if isinstance(node, cst.Name) else [node]
        return self._editing.held(node).kind == "collection" or any(isinstance(each, _LISTS) for each in values)

    def _joins_lists(self, node: cst.CSTNode) -> bool:
        return isinstance(node, cst.BinaryOperation) and (self._is_a_list(node.left) or self._is_a_list(node.right))

    def _function_of(self, call: cst.Call) -> cst.FunctionDef:
        return plain_function(self._editing, call.func) or self._lose_track(call)

    def _calls_of(self, function: Any) -> list[cst.Call]:
        return all_calls_of(self._editing, function) or self._lose_track(function)

    def _parameter_for(self, given: cst.Arg) -> cst.Param:
        call = self._file.parent(given)
        parameters = self._function_of(call).params
        by_position = [*parameters.posonly_params, *parameters.params]
        if given.keyword:
            found = [each for each in (*by_position, *parameters.kwonly_params) if each.name.deep_equals(given.keyword)]
        else:
            found = by_position[call.args.index(given) :]
        return found[0] if found and not any(each.star for each in call.args) else self._lose_track(call)


def plain_function(editing: Editing, name: cst.CSTNode) -> cst.FunctionDef | None:
    """The one that a name surely stands for, if a call simply runs it to its end."""
    file = editing.file
    if not isinstance(name, cst.Name) or file.owner(name) is not None or file.dotted(name):
        return None
    bindings = [file.parent(each) for each in file.mentions(name) if file.is_bound_here(each)]
    if len(bindings) != 1 or not isinstance(function := bindings[0], cst.FunctionDef):
        return None
    is_wrapped = any(not _FUSES.fullmatch(file.code(each.decorator)) for each in function.decorators)
    is_put_off = function.asynchronous or any(below(function, cst.Yield))
    return None if is_wrapped or is_put_off or file.parent(function) is not file.module else function


def all_calls_of(editing: Editing, function: Any) -> list[cst.Call]:
    """Empty if there may be others."""
    is_plain = isinstance(function, cst.FunctionDef) and plain_function(editing, function.name) is function
    return calls_of(editing, function.name.value) if is_plain and not readers_elsewhere(editing, function.name) else []


def may_run_during(editing: Editing, node: cst.CSTNode, loop: cst.CSTNode, under: tuple[object, ...] = ()) -> bool:
    """In the loop, or in a function that the loop, or a caller that cannot be told, may call."""
    file, function = editing.file, editing.file.function_of(node)
    if file.is_in(node, loop) or any(isinstance(each, cst.Lambda | cst.GeneratorExp) for each in file.around(node)):
        return True
    if function is None or function in under:
        return False
    calls = all_calls_of(editing, function)
    return not calls or any(may_run_during(editing, call, loop, (*under, function)) for call in calls)
