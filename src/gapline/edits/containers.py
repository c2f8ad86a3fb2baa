"""Where a program may change a dict, a list or an array of the host's in place, or anything that it holds.

Variables are linked by each assignment, loop, call and return. Globals, attributes and functions go by their names.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.array_calls import Effect, effect_of
from gapline.edits.project import SETS_UP, editings_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile, all_parameters, below, key_of, method_call

_ANY = None  # as a key
_DEEPEST = 5  # keys, as `x = [x]` would have no end
_COPIES = re.compile(r"list|tuple|dict|sorted|reversed|iter|filter|copy\.copy|itertools\.\w+|collections\.\w+")
_GIVES_AN_ITEM = re.compile(r"next|min|max|random\.choice")
_STORES_ITS_LAST_ARGUMENT = ("append", "insert", "setdefault")
_ARRAY_MODULES = ("numpy", "cupy", "torch", "jax.numpy")  # whose `append` and `sort` give a new array
_HAS_NO_FIELDS = re.compile(r"(typing|abc|flax|equinox)\.")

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
    # Two calls of anything else, such as `np.zeros`, give results that have nothing to do with each other.
    defined = set[Hashable]().union(*(each.defined for _, each in files))
    of_libraries = set[Hashable]().union(*(each.called for _, each in files)) - defined
    # First to where it comes from, and from there to wherever that goes
    for links in ([each.sources for _, each in files], [each.targets for _, each in files]):
        known = set(reached)
        for variable, keys in reached:
            for part, other in (link for each in links for link in each.get(variable, ())):
                found = None if other in of_libraries else _keys_in(part, keys)
                if found is not None and len(found) <= _DEEPEST and (other, found) not in known:
                    known.add((other, found))
                    reached.append((other, found))
    for own, each in files:
        for variable, keys in reached:
            yield from ((own, change) for part, change in each.changes.get(variable, ()) if _keys_in(part, keys) == ())


def is_being_set_up(editing: Editing, changed: cst.CSTNode) -> bool:
    """By a constructor that has made it, and so before any other code can have read it."""
    file, function = editing.file, editing.file.function_of(changed)
    if not (function and function.name.value in SETS_UP):
        return False
    if file.code(changed) in ("self", "self.__dict__", "vars(self)"):
        return True
    if isinstance(changed, cst.Name) and file.is_a_parameter(changed):
        return False
    values = file.values_of(changed) if isinstance(changed, cst.Name | cst.Attribute) else []
    return bool(values) and all(each and file.is_in(each, function) and _is_new(editing, each) for each in values)


def _is_new(editing: Editing, value: cst.CSTNode) -> bool:
    """Though its items need not be."""
    is_an_array = isinstance(value, cst.Call) and effect_of(editing, value) is Effect.MAKES
    return is_an_array or all(part.at for part in _parts(editing.file, value))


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


def _parts(file: PythonFile, node: Any) -> list[_Part]:
    """Those that it may share with variables."""
    match node:
        case cst.Attribute(attr=cst.Name(value="__dict__" | "T")) | cst.NamedExpr():
            return _parts(file, node.value)
        case cst.Name() | cst.Attribute():
            return _variable_of(file, node)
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


def _variable_of(file: PythonFile, path: cst.Name | cst.Attribute) -> list[_Part]:
    imported = file.dotted(path)
    if imported in _ARRAY_MODULES or (isinstance(path, cst.Name) and not file.is_variable(path)):
        return []
    if isinstance(path, cst.Attribute):
        return [_Part((None if imported else "attribute", path.attr.value))]
    owner = None if imported else file.owner(path)
    return [_Part(("attribute" if isinstance(owner, cst.ClassDef) else owner, file.last_name(path)))]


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
    if viewed := file.viewed_in(call):
        return _parts(file, viewed)
    if name in ("vars", "getattr", "tqdm.tqdm") and given:
        return given[0]
    if name in ("zip", "enumerate"):
        first = int(name == "enumerate")
        return [part for at, each in enumerate(given, first) for part in _under(_item(each), _ANY, at)]
    if _COPIES.fullmatch(name):
        return _parts_of_arguments(file, call)
    if _GIVES_AN_ITEM.fullmatch(name) and given:
        return _item(given[0])
    found = [_Part(("result", file.last_name(call.func)))]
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


def _arguments(function: str, *keys: str | int | None) -> list[_Part]:
    """Those that its calls give at those positions or keywords."""
    return [_Part(("arguments", function), of=(key,)) for key in keys]


def _called_object(kind: str) -> str:
    """The name under which the `__call__` of that class goes."""
    return f"{kind}()"


def _takers_of(file: PythonFile, call: cst.Call) -> tuple[list[str], Sequence[cst.Arg]]:
    """The names of the functions or classes that get its arguments, and those arguments, less any `self`."""
    name, method = file.last_name(call.func), method_call(call)
    if file.dotted(call) == "functools.partial" and call.args:
        return [file.last_name(call.args[0].value)], call.args[1:]
    classes = [each for each in file.around(call) if isinstance(each, cst.ClassDef)]
    if not method:
        return [each.name.value for each in classes] if name == "cls" else [name], call.args
    owner = file.last_name(method.receiver)
    if name == "__init__" and file.dotted(method.receiver) == "super":
        return [file.last_name(base.value) for each in classes for base in each.bases], call.args
    is_unbound = owner[:1].isupper() and bool(call.args) and file.code(call.args[0].value) == "self"
    return [owner if name == "__init__" else name], call.args[is_unbound:]


class _Links:
    """Of one file, by variable."""

    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self.sources: dict[Hashable, list[tuple[_Part, Hashable]]] = defaultdict(list)
        self.targets: dict[Hashable, list[tuple[_Part, Hashable]]] = defaultdict(list)
        self.changes: dict[Hashable, list[tuple[_Part, Change]]] = defaultdict(list)
        self.defined: set[Hashable] = set()  # the results of its functions
        self.called: set[Hashable] = set()  # and of its calls
        for node in below(file.module, cst.CSTNode):
            self._add(node)

    def _add(self, node: cst.CSTNode) -> None:
        file = self._file
        match node:
            case cst.AssignTarget():
                self._add_an_assignment(node.target, file.parent(node).value)
            case cst.AnnAssign() | cst.NamedExpr():
                self._add_an_assignment(node.target, node.value)
            case cst.For() | cst.CompFor():
                self._assign(node.target, _item(_parts(file, node.iter)))
            case cst.AugAssign():
                self._assign(node.target, _copied(_parts(file, node.value)))
                self._change(node.target, [node.value])
            case cst.Subscript() | cst.Attribute() if file.is_stored_to(node):
                self._add_a_store(node)
            case cst.Return() | cst.Yield() if function := file.function_of(node):
                self._add_a_result(function, node)
            case cst.FunctionDef() | cst.Lambda():
                self._add_a_function(node)
            case cst.ClassDef():
                self._add_a_class(node)
            case cst.Call():
                self._add_a_call(node)

    def _add_an_assignment(self, target: cst.CSTNode, value: Any) -> None:
        file = self._file
        self._assign(target, _parts(file, value))
        if isinstance(value, cst.Call):  # which may make an object that is then called
            self._pass_arguments(file.last_name(target), _called_object(file.last_name(value.func)))

    def _add_a_store(self, target: cst.Subscript | cst.Attribute) -> None:
        """An attribute is a variable of its own. So setting it counts as a change only of an item that has it."""
        if isinstance(target, cst.Subscript):
            is_only_changed = isinstance(self._file.parent(target), cst.AugAssign | cst.Del)
            self._change(target.value, [] if is_only_changed else [self._file.assigned_to(target)])
        elif isinstance(target.value, cst.Subscript):
            self._change(target.value, [])

    def _add_a_result(self, function: cst.FunctionDef, result: cst.Return | cst.Yield) -> None:
        parts = _parts(self._file, result.value)
        is_a_property = any("property" in self._file.code(each) for each in function.decorators)
        variable = ("attribute" if is_a_property else "result", function.name.value)
        self._link(_under(parts, _ANY) if isinstance(result, cst.Yield) else parts, variable)

    def _add_a_class(self, kind: cst.ClassDef) -> None:
        """Its arguments go to its fields, as those of a dataclass do, or to the classes that it derives from."""
        file, name = self._file, kind.name.value
        fields = [each.target for each in below(kind, cst.AnnAssign) if not file.function_of(each)]
        inherits_fields = not all(_HAS_NO_FIELDS.match(file.dotted(each.value)) for each in kind.bases)
        for position, field in enumerate(fields):
            self._assign(field, _arguments(name, _ANY if inherits_fields else position, file.code(field)))
        has_a_constructor = any(each.name.value == "__init__" for each in below(kind, cst.FunctionDef))
        for base in (file.last_name(each.value) for each in kind.bases):
            self._pass_arguments(_called_object(name), _called_object(base))
            if not has_a_constructor:
                self._pass_arguments(name, base)

    def _pass_arguments(self, called: str, taker: str) -> None:
        self._link([_Part(("arguments", called))], ("arguments", taker))

    def _add_a_function(self, function: Any) -> None:
        file, user, parameters = self._file, self._file.parent(function), all_parameters(function)
        if isinstance(function, cst.Lambda):
            name = file.last_name(user.targets[0].target) if isinstance(user, cst.Assign) else ""
            self._link(_parts(file, function.body), ("result", name))
        else:
            name = function.name.value
        self.defined.add(("result", name))
        if file.is_method(function):
            kind = file.parent(user).name.value
            name = {"__init__": kind, "__call__": _called_object(kind)}.get(name, name)
            if parameters and parameters[0].name.value == "self":
                self._assign(parameters[0].name, [_Part(("receiver", name))])
            parameters = [each for each in parameters if each.name.value not in ("self", "cls")]
        for position, each in enumerate(parameters):
            given = _under(_arguments(name, _ANY), _ANY) if each.star else _arguments(name, position, each.name.value)
            self._assign(each.name, given + _parts(file, each.default))

    def _add_a_call(self, call: cst.Call) -> None:
        file, method = self._file, method_call(call)
        self.called.add(("result", file.last_name(call.func)))
        self._add_arguments(call)
        if method:  # One way only, or the `self` of a method `update` would come from every dict that is updated
            self._link(_parts(file, method.receiver), ("receiver", method.name), both_ways=False)
        for each in call.args:
            if each.keyword and file.last_name(call.func).endswith("Namespace"):
                self._link(_parts(file, each.value), ("attribute", each.keyword.value))
            if file.is_changed_here(each.value):
                self._change(each.value, [])
        if method and file.is_changed_here(method.receiver):
            if method.name in _STORES_ITS_LAST_ARGUMENT and call.args:
                self._assign(method.receiver, _under(_parts(file, call.args[-1].value), _ANY))
                self._change(method.receiver, [call.args[-1].value])
            else:
                self._assign(method.receiver, _parts_of_arguments(file, call))
                self._change(method.receiver, [each.value for each in call.args if method.name in ("update", "extend")])

    def _add_arguments(self, call: cst.Call) -> None:
        file, (names, given) = self._file, _takers_of(self._file, call)
        for position, each in enumerate(given):
            parts = _item(_parts(file, each.value)) if each.star else _parts(file, each.value)
            is_counted = not any(earlier.star for earlier in given[: position + 1])
            key = each.keyword.value if each.keyword else position if is_counted else _ANY
            for name in names:
                self._link(_under(parts, key), ("arguments", name))

    def _assign(self, target: Any, parts: list[_Part]) -> None:
        if isinstance(target, cst.Tuple | cst.List):
            for position, each in enumerate(target.elements):
                is_one = isinstance(each, cst.Element)
                self._assign(each.value, _item(parts, _position_in(target, position)) if is_one else _copied(parts))
        else:
            for place in _parts(self._file, target):
                self._link(_under(parts, *place.of), place.variable)

    def _link(self, parts: list[_Part], variable: Hashable, *, both_ways: bool = True) -> None:
        for part in parts:
            self.targets[part.variable].append((part, variable))
            if both_ways:
                self.sources[variable].append((_Part(variable, of=part.at, at=part.of), part.variable))

    def _change(self, node: cst.CSTNode, stored: list[Any]) -> None:
        for part in _parts(self._file, node):
            self.changes[part.variable].append((part, Change(node, stored)))


_links_of = lru_cache(maxsize=1024)(_Links)
