"""Where a program may change a dict, a list or an array of the host's in place, or anything that it holds.

Variables are linked by each assignment, loop, call and return. Globals, attributes and functions go by their names.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.project import editings_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, below, key_of, method_call

_ANY = None  # as a key
_DEEPEST = 4  # keys, as `x = [x]` would have no end
_COPIES = re.compile(r"list|tuple|dict|sorted|reversed|iter|filter|copy\.copy|itertools\.\w+|collections\.\w+")
_GIVES_AN_ITEM = re.compile(r"next|min|max|random\.choice")
_STORES_ITS_LAST_ARGUMENT = ("append", "insert", "setdefault")

_Keys = tuple[str | int | None, ...]


class _Part(NamedTuple):
    """An expression has under the keys `at` what the variable has under the keys `of`."""

    variable: Hashable
    of: _Keys = ()
    at: _Keys = ()


class Change(NamedTuple):
    node: cst.CSTNode  # the expression whose value is changed
    stored: list[Any]  # what is put into it, with None for what is not written out


def changes_within(editing: Editing, path: cst.CSTNode) -> Iterator[tuple[Editing, Change]]:
    """Under any name and in any file, whenever they run."""
    files = [(own, _links_of(own.file)) for own in editings_in_use(editing, "")]
    reached = [(part.variable, part.of) for part in _parts(editing.file, path)]
    # First to where it comes from, and from there to wherever that goes
    for links in ([each.sources for _, each in files], [each.targets for _, each in files]):
        known = set(reached)
        for variable, keys in reached:
            for part, other in (link for each in links for link in each.get(variable, ())):
                found = _keys_in(part, keys)
                if found is not None and len(found) <= _DEEPEST and (other, found) not in known:
                    known.add((other, found))
                    reached.append((other, found))
    for own, each in files:
        for variable, keys in reached:
            yield from ((own, change) for part, change in each.changes.get(variable, ()) if _keys_in(part, keys) == ())


def _keys_in(part: _Part, keys: _Keys) -> _Keys | None:
    """Where the expression has what its variable has under those keys, or a piece of that."""
    differ = any(_ANY not in pair and pair[0] != pair[1] for pair in zip(part.of, keys, strict=False))
    return None if differ else part.at + keys[len(part.of) :]


def _item(parts: list[_Part], key: Any = _ANY) -> list[_Part]:
    fitting = [each for each in parts if not each.at or _ANY in (key, each.at[0]) or key == each.at[0]]
    return [each._replace(at=each.at[1:]) if each.at else each._replace(of=(*each.of, key)) for each in fitting]


def _under(parts: list[_Part], *keys: Any) -> list[_Part]:
    return [each._replace(at=keys + each.at) for each in parts]


def _copied(parts: list[_Part]) -> list[_Part]:
    return _under(_item(parts), _ANY)


def _last_name(file: PythonFile, path: cst.CSTNode) -> str:
    return (file.dotted(path) or file.code(path)).rpartition(".")[2]


def _parts(file: PythonFile, node: Any) -> list[_Part]:
    """Those that it may share with variables."""
    match node:
        case cst.Name() if file.is_variable(node):
            owner = None if file.dotted(node) else file.owner(node)
            is_a_field = isinstance(owner, cst.ClassDef)
            return [_Part(("attribute" if is_a_field else owner, _last_name(file, node)))]
        case cst.Attribute(attr=cst.Name(value="__dict__")) | cst.NamedExpr():
            return _parts(file, node.value)
        case cst.Attribute():
            return [_Part((None if file.dotted(node) else "attribute", node.attr.value))]
        case cst.Subscript():
            whole, is_a_slice = _parts(file, node.value), isinstance(node.slice[0].slice, cst.Slice)
            return whole if is_a_slice else _item(whole, key_of(node))
        case cst.Tuple() | cst.List() | cst.Dict():
            return [part for at, each in enumerate(node.elements) for part in _parts_of_an_element(file, each, at)]
        case cst.ListComp(elt=item) | cst.GeneratorExp(elt=item) | cst.DictComp(value=item):
            return _under(_parts(file, item), _ANY)
        case cst.IfExp(body=one, orelse=other) | cst.BooleanOperation(left=one, right=other):
            return _parts(file, one) + _parts(file, other)
        case cst.BinaryOperation(operator=cst.Add() | cst.BitOr()):
            return _copied(_parts(file, node.left) + _parts(file, node.right))
        case cst.Call():
            return _parts_of_a_result(file, node)
    return []


def _parts_of_an_element(file: PythonFile, element: Any, position: int) -> list[_Part]:
    parts = _parts(file, element.value)
    if isinstance(element, cst.DictElement):
        return _under(parts, getattr(element.key, "evaluated_value", _ANY))
    if isinstance(element, cst.Element):
        return _under(parts, _position_in(file.parent(element), position))
    return _copied(parts)


def _position_in(sequence: Any, position: int) -> int | None:
    is_fixed = isinstance(sequence, cst.Tuple) and all(isinstance(each, cst.Element) for each in sequence.elements)
    return position if is_fixed else _ANY


def _parts_of_a_result(file: PythonFile, call: cst.Call) -> list[_Part]:
    name, method = file.dotted(call), method_call(call)
    given = [_parts(file, each.value) for each in call.args]
    if name in ("vars", "getattr", "tqdm.tqdm") and given:
        return given[0]
    if name in ("zip", "enumerate"):
        first = int(name == "enumerate")
        return [part for at, each in enumerate(given, first) for part in _under(_item(each), _ANY, at)]
    if _COPIES.fullmatch(name):
        return _parts_of_arguments(file, call)
    if _GIVES_AN_ITEM.fullmatch(name) and given:
        return _item(given[0])
    found = [_Part(("result", _last_name(file, call.func)))]
    if method and method.name in ("get", "pop", "setdefault") and call.args:
        found += _item(_parts(file, method.receiver), getattr(call.args[0].value, "evaluated_value", _ANY))
    elif method and method.name in ("values", "copy", "items"):
        found += _under(_item(_parts(file, method.receiver)), _ANY, *[1] * (method.name == "items"))
    return found


def _parts_of_arguments(file: PythonFile, call: cst.Call) -> list[_Part]:
    """As `dict` and `update` take them."""
    found = []
    for each in call.args:
        parts = _parts(file, each.value)
        found += _under(parts, each.keyword.value) if each.keyword else _copied(parts)
    return found


def _arguments(function: str, position: int, keyword: str) -> list[_Part]:
    """Those that a parameter may get."""
    by_position, by_keyword = _Part(("argument", function, position)), _Part(("keyword", function, keyword))
    return [by_position, by_keyword, _Part(("argument", function, "unpacked"))]


class _Links:
    """Of one file, by variable."""

    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self.sources: dict[Hashable, list[tuple[_Part, Hashable]]] = defaultdict(list)
        self.targets: dict[Hashable, list[tuple[_Part, Hashable]]] = defaultdict(list)
        self.changes: dict[Hashable, list[tuple[_Part, Change]]] = defaultdict(list)
        for node in below(file.module, cst.CSTNode):
            self._add(node)

    def _add(self, node: cst.CSTNode) -> None:
        file = self._file
        match node:
            case cst.AssignTarget():
                self._assign(node.target, _parts(file, file.parent(node).value))
            case cst.AnnAssign() | cst.NamedExpr():
                self._assign(node.target, _parts(file, node.value))
            case cst.For() | cst.CompFor():
                self._assign(node.target, _item(_parts(file, node.iter)))
            case cst.AugAssign():
                self._assign(node.target, _copied(_parts(file, node.value)))
                self._change(node.target, [node.value])
            case cst.Subscript() if file.is_stored_to(node):
                user = file.parent(node)
                is_only_changed = isinstance(user, cst.AugAssign | cst.Del)
                self._change(node.value, [] if is_only_changed else [file.assigned_to(node)])
            case cst.Return() | cst.Yield() if function := file.function_of(node):
                self._add_a_result(function, node)
            case cst.FunctionDef() | cst.Lambda():
                self._add_parameters(node)
            case cst.ClassDef():
                self._add_fields(node)
            case cst.Call():
                self._add_a_call(node)

    def _add_a_result(self, function: cst.FunctionDef, result: cst.Return | cst.Yield) -> None:
        parts = _parts(self._file, result.value)
        is_a_property = any("property" in self._file.code(each) for each in function.decorators)
        variable = ("attribute" if is_a_property else "result", function.name.value)
        self._link(_under(parts, _ANY) if isinstance(result, cst.Yield) else parts, variable)

    def _add_fields(self, kind: cst.ClassDef) -> None:
        """Of a dataclass."""
        file = self._file
        fields = [each.target for each in below(kind, cst.AnnAssign) if not file.function_of(each)]
        for position, field in enumerate(fields):
            self._assign(field, _arguments(kind.name.value, position, file.code(field)))

    def _add_parameters(self, function: Any) -> None:
        file, user = self._file, self._file.parent(function)
        if isinstance(function, cst.Lambda):
            name = _last_name(file, user.targets[0].target) if isinstance(user, cst.Assign) else ""
            self._link(_parts(file, function.body), ("result", name))
        else:
            name = function.name.value
            name = file.parent(user).name.value if name == "__init__" and file.is_method(function) else name
        every = [each for each in function.params.children if isinstance(each, cst.Param)]
        for position, each in enumerate(each for each in every if each.name.value not in ("self", "cls")):
            given = _arguments(name, position, each.name.value)
            given = [_Part(("argument", name, "any"), at=(_ANY,))] if each.star else given
            self._assign(each.name, given + _parts(file, each.default))

    def _add_a_call(self, call: cst.Call) -> None:
        file, method, name = self._file, method_call(call), _last_name(self._file, call.func)
        for position, each in enumerate(call.args):
            parts = _item(_parts(file, each.value)) if each.star else _parts(file, each.value)
            by_position = ("argument", name, "unpacked" if each.star else position)
            self._link(parts, ("keyword", name, each.keyword.value) if each.keyword else by_position)
            self._link(parts, ("argument", name, "any"))
            if each.keyword and name.endswith("Namespace"):
                self._link(parts, ("attribute", each.keyword.value))
            if file.is_changed_here(each.value):
                self._change(each.value, [])
        if method and file.is_changed_here(method.receiver):
            if method.name in _STORES_ITS_LAST_ARGUMENT and call.args:
                self._assign(method.receiver, _under(_parts(file, call.args[-1].value), _ANY))
                self._change(method.receiver, [call.args[-1].value])
            else:
                self._assign(method.receiver, _parts_of_arguments(file, call))
                self._change(method.receiver, [each.value for each in call.args if method.name in ("update", "extend")])

    def _assign(self, target: Any, parts: list[_Part]) -> None:
        if isinstance(target, cst.Tuple | cst.List):
            for position, each in enumerate(target.elements):
                is_one = isinstance(each, cst.Element)
                self._assign(each.value, _item(parts, _position_in(target, position)) if is_one else _copied(parts))
        else:
            for place in _parts(self._file, target):
                self._link(_under(parts, *place.of), place.variable)

    def _link(self, parts: list[_Part], variable: Hashable) -> None:
        for part in parts:
            self.targets[part.variable].append((part, variable))
            self.sources[variable].append((_Part(variable, of=part.at, at=part.of), part.variable))

    def _change(self, node: cst.CSTNode, stored: list[Any]) -> None:
        for part in _parts(self._file, node):
            self.changes[part.variable].append((part, Change(node, stored)))


_links_of = lru_cache(maxsize=64)(_Links)
