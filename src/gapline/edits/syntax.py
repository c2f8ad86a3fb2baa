"""A Python file as a concrete syntax tree, and the questions that edits ask of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import chain, count
from typing import Any, NamedTuple, TypeVar, cast

import libcst as cst
from libcst import metadata

from gapline.edits.model import Refusal

Node = TypeVar("Node", bound=cst.CSTNode)
LOOPS = (cst.For, cst.While)
_STATEMENTS = (cst.SimpleStatementLine, cst.BaseCompoundStatement)
_CHANGING_METHODS = (
    *("fill", "set", "copy_to_device", "sort", "resize", "put", "reverse"),
    *("append", "extend", "insert", "update", "setdefault", "pop", "popleft", "remove", "discard", "clear"),
)
_CHANGE_THEIR_FIRST_ARGUMENT = ("shuffle", "copyto", "fill_diagonal", "setattr")
_WRITES_INTO_AN_ARRAY = re.compile(r"(numpy|cupy)\.(put\w*|place|\w+\.at)")
_VIEWING_METHODS = ("view", "reshape", "ravel", "flatten", "squeeze", "unsqueeze", "detach", "numpy")
_VIEWING_FUNCTIONS = ("torch.from_numpy", "torch.as_tensor", "numpy.asarray")


class MethodCall(NamedTuple):
    receiver: cst.BaseExpression
    name: str


def method_call(node: cst.CSTNode | None) -> MethodCall | None:
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        return MethodCall(node.func.value, node.func.attr.value)
    return None


def method_name(node: cst.CSTNode | None) -> str:
    return method.name if (method := method_call(node)) else ""


def below(node: cst.CSTNode, kind: Callable[..., Node]) -> Iterator[Node]:
    """In the order of the source, with the node itself."""
    wanted = cast(type[Node], kind)  # typed as a callable, so that it may be abstract
    return (each for each in _all_below(node) if isinstance(each, wanted))


@lru_cache(maxsize=1 << 18)  # LibCST builds a node anew to list its children
def _all_below(node: cst.CSTNode) -> tuple[cst.CSTNode, ...]:
    return node, *chain.from_iterable(map(_all_below, node.children))


def root_name(node: cst.CSTNode) -> cst.Name | None:
    """`log` of `log["loss"].values`."""
    while isinstance(node, cst.Attribute | cst.Subscript):
        node = node.value
    return node if isinstance(node, cst.Name) else None


def alternatives(value: cst.CSTNode | None) -> list[cst.CSTNode | None]:
    """`a` and `b` of `a if test else b`."""
    return [*alternatives(value.body), *alternatives(value.orelse)] if isinstance(value, cst.IfExp) else [value]


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((each for each in call.args if each.keyword and each.keyword.value == name), None)


def key_of(node: cst.CSTNode) -> str | int | None:
    """Of an item, if it is written out."""
    index = node.slice[0] if isinstance(node, cst.Subscript) and len(node.slice) == 1 else None
    key = getattr(getattr(getattr(index, "slice", None), "value", None), "evaluated_value", None)
    return key if isinstance(key, str | int) else None


def all_parameters(function: Any) -> list[cst.Param]:
    return [each for each in function.params.children if isinstance(each, cst.Param)]


def parameters_for(function: Any, call: cst.Call, given: cst.Arg) -> list[cst.Param]:
    """Those that may take the argument."""
    by_position = [*function.params.posonly_params, *function.params.params]
    every = all_parameters(function)
    if given.keyword:
        found = [each for each in every if each.name.value == given.keyword.value]
    elif any(each.star for each in call.args):
        found = []
    else:
        is_bound = bool(by_position) and by_position[0].name.value in ("self", "cls")
        is_bound &= getattr(call.args[0].value, "value", None) != "self"
        found = by_position[call.args.index(given) + is_bound :][:1]
    return found or every


def only_part(statement: cst.CSTNode) -> cst.BaseSmallStatement | None:
    """Of a line that is one simple statement."""
    return statement.body[0] if isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1 else None


@lru_cache(maxsize=1024)  # all files in use, as their nodes are told apart by identity
def parsed(path: str, content: bytes) -> PythonFile:
    try:
        return PythonFile(path, cst.parse_module(content))
    except (cst.ParserSyntaxError, SyntaxError, UnicodeError, RecursionError):
        raise Refusal(f"{path} cannot be read as Python") from None


class PythonFile:
    def __init__(self, path: str, module: cst.Module) -> None:
        self.path, self.module = path, module
        self._wrapper = metadata.MetadataWrapper(module, unsafe_skip_copy=True)

    def _of(self, provider: Any) -> Any:
        return self._wrapper.resolve(provider)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def lines(self, node: cst.CSTNode) -> range:
        place = self._of(metadata.PositionProvider)[node]
        return range(place.start.line, place.end.line + 1)

    def line(self, node: cst.CSTNode) -> int:
        return self.lines(node)[0]

    def where(self, node: cst.CSTNode) -> str:
        return f"{self.path}:{self.line(node)}"

    def parent(self, node: cst.CSTNode) -> Any:
        return self._of(metadata.ParentNodeProvider).get(node)

    def around(self, node: cst.CSTNode) -> Iterator[Any]:
        """Innermost first."""
        while (node := self.parent(node)) is not None:
            yield node

    def is_in(self, node: cst.CSTNode, outer: cst.CSTNode) -> bool:
        return node is outer or any(each is outer for each in self.around(node))

    def statement_of(self, node: cst.CSTNode) -> Any:
        return next(each for each in (node, *self.around(node)) if isinstance(each, _STATEMENTS))

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((each for each in self.around(node) if isinstance(each, cst.FunctionDef)), None)

    def is_method(self, function: cst.CSTNode) -> bool:
        return isinstance(self.parent(self.parent(function)), cst.ClassDef)

    def is_conditional(self, node: cst.CSTNode, top: cst.CSTNode) -> bool:
        """Whether `top` can run without it, other than by a loop with no turns."""
        for outer in self.around(node):
            chooses = isinstance(outer, cst.If | cst.IfExp | cst.BooleanOperation | cst.MatchCase | cst.ExceptHandler)
            if chooses or outer is top:
                return chooses
        return False

    def loops_around(self, node: cst.CSTNode) -> list[Any]:
        """In its own function, innermost first, and with the node itself."""
        function = self.function_of(node)
        loops = (each for each in (node, *self.around(node)) if isinstance(each, LOOPS))
        return [loop for loop in loops if self.function_of(loop) is function]

    def statement_at(self, line: int) -> Any:
        """The innermost."""
        holding = [each for each in self._statements if line in self.lines(each)]
        if not holding:
            raise Refusal(f"{self.path} has no statement at line {line}, so it may have changed")
        return holding[-1]

    def run_of_statements(self, line: int, count: int) -> list[Any]:
        """So many of one block, of which the first begins at the line."""
        first = next(each for each in self._statements if self.line(each) == line)
        block = list(self.parent(first).body)
        return block[block.index(first) :][:count]

    def head_of(self, statement: cst.CSTNode) -> list[cst.CSTNode]:
        """Its parts, less any block below it."""
        blocks = cst.BaseSuite | cst.Else | cst.If | cst.ExceptHandler | cst.Finally
        return [part for part in statement.children if not isinstance(part, blocks)]

    def calls_at(self, line: int) -> list[cst.Call]:
        """Outer ones first."""
        return [call for part in self.head_of(self.statement_at(line)) for call in below(part, cst.Call)]

    def first_line(self, function: cst.FunctionDef | None) -> int:
        """As Python counts it, from its first decorator."""
        return self.line(function.decorators[0] if function.decorators else function) if function else 0

    def function_at(self, line: int) -> cst.FunctionDef | None:
        return next((each for each in below(self.module, cst.FunctionDef) if self.first_line(each) == line), None)

    def functions_named(self, name: str) -> list[cst.FunctionDef]:
        return [each for each in self._statements if isinstance(each, cst.FunctionDef) and each.name.value == name]

    def functions_behind(self, *nodes: cst.CSTNode) -> list[cst.FunctionDef]:
        """Those of this file that they name, and that those name in turn."""
        found = list(nodes)
        for node in found:
            for name in dict.fromkeys(each.value for each in below(node, cst.Name)):
                named = self.functions_named(name)
                found += [each for each in named if each not in found and not self.is_in(nodes[0], each)]
        return cast(list[cst.FunctionDef], found[len(nodes) :])

    @cached_property
    def _statements(self) -> list[cst.BaseStatement]:
        return list(below(self.module, cst.BaseStatement))

    def dotted(self, node: cst.CSTNode) -> str:
        """What an imported or built-in name stands for: `numpy.abs` for `np.abs`, and `float` for `float`."""
        node = node.func if isinstance(node, cst.Call) else node
        if not (root := root_name(node)):
            return ""
        rest = self.code(node).removeprefix(root.value)
        bindings = self._bindings(root)
        if bindings and all(isinstance(each, metadata.BuiltinAssignment) for each in bindings):
            return root.value + rest
        return self._imports[root.value] + rest if root.value in self._imports else ""

    def last_name(self, path: cst.CSTNode) -> str:
        """`step` of `self.model.step`. An imported name counts as it was defined."""
        return (self.dotted(path) or self.code(path)).rpartition(".")[2]

    @cached_property
    def _imports(self) -> dict[str, str]:
        names = {}
        for statement in below(self.module, cst.Import):
            for alias in statement.names:
                top = alias.evaluated_name.partition(".")[0]
                names[alias.evaluated_alias or top] = alias.evaluated_name if alias.asname else top
        for source in below(self.module, cst.ImportFrom):
            for alias in () if isinstance(source.names, cst.ImportStar) else source.names:
                package = self.code(source.module) if source.module else ""
                names[alias.evaluated_alias or alias.evaluated_name] = f"{package}.{alias.evaluated_name}"
        return names

    def name_for(self, module: str) -> str | None:
        """What the whole file calls a module, if it imports it at the top level."""
        top = {name.value for each in self.top_imports for name in below(each, cst.Name)}
        return next((name for name, target in self._imports.items() if target == module and name in top), None)

    def surely_imports(self, module: str) -> bool:
        """And does not hand it to a variable, such as an `xp` that another option makes NumPy."""
        name = self.name_for(module)
        uses = [each for each in self._variables.get(name or "", []) if not self.is_bound_here(each)]
        is_handed_on = any(not isinstance(self.parent(each), cst.Attribute) for each in uses)
        return bool(name) and not is_handed_on and "get_array_module" not in self.module.code

    @cached_property
    def top_imports(self) -> list[cst.SimpleStatementLine]:
        lines = (each for each in self.module.body if isinstance(each, cst.SimpleStatementLine))
        return [each for each in lines if isinstance(each.body[0], cst.Import | cst.ImportFrom)]

    def free_name(self, *wanted: str, but_not: Iterable[str] = ()) -> str:
        taken = {name.value for name in below(self.module, cst.Name) if self.is_variable(name)}.union(but_not)
        numbered = (f"{wanted[0]}_{number}" for number in count(2))
        return next(name for names in (wanted, numbered) for name in names if name not in taken)

    def is_variable(self, name: cst.Name) -> bool:
        """And not an attribute, a keyword argument or a constant."""
        parent = self.parent(name)
        if isinstance(parent, cst.Attribute | cst.Arg):
            return parent.value is name
        return name.value not in ("True", "False", "None") and name in self._of(metadata.ScopeProvider)

    def variables_in(self, *nodes: cst.CSTNode) -> list[cst.Name]:
        return [name for node in nodes for name in below(node, cst.Name) if self.is_variable(name)]

    def is_bound_here(self, name: cst.Name) -> bool:
        context = self._of(metadata.ExpressionContextProvider).get(name)
        imported = any(isinstance(each, cst.ImportAlias) for each in self.around(name))
        return imported or context in (metadata.ExpressionContext.STORE, metadata.ExpressionContext.DEL)

    def is_a_parameter(self, name: cst.Name) -> bool:
        """Or the default of one."""
        return any(isinstance(self.parent(each), cst.Param) for each in self.mentions(name))

    def is_read_here(self, name: cst.Name) -> bool:
        parent = self.parent(name)
        if isinstance(parent, cst.AugAssign) and parent.target is name:
            return True
        return not (self.is_bound_here(name) or isinstance(parent, cst.NameItem))

    def owner(self, name: cst.Name) -> cst.CSTNode | None:
        """The function, comprehension or class that a variable belongs to, or None for a global."""
        parent = self.parent(name)
        if isinstance(parent, cst.FunctionDef | cst.ClassDef):
            return self.function_of(parent)
        return next((getattr(each.scope, "node", None) for each in self._bindings(name)), None)

    def _bindings(self, name: cst.Name) -> Any:
        scope = self._of(metadata.ScopeProvider).get(name)
        return scope[name.value] if scope is not None else ()

    def mentions(self, name: cst.Name) -> list[cst.Name]:
        """Every place where the same variable is read or bound."""
        owner = self.owner(name)
        return [each for each in self._variables.get(name.value, []) if self.owner(each) is owner]

    @cached_property
    def _variables(self) -> dict[str, list[cst.Name]]:
        found: dict[str, list[cst.Name]] = {}
        for name in self.variables_in(self.module):
            found.setdefault(name.value, []).append(name)
        return found

    def assigned_to(self, target: cst.CSTNode) -> cst.CSTNode | None:
        """The value that it gets, or a parameter's default. None where that is not written out, as in a `for`."""
        parent = self.parent(target)
        if isinstance(parent, cst.Element) and isinstance(values := self.assigned_to(self.parent(parent)), cst.Tuple):
            pairs = zip(self.parent(parent).elements, values.elements, strict=False)
            return next((value.value for each, value in pairs if each is parent), None)
        if isinstance(parent, cst.AssignTarget):
            return cast(cst.CSTNode, self.parent(parent).value)
        return (
            parent.default
            if isinstance(parent, cst.Param)
            else parent.value
            if isinstance(parent, cst.AnnAssign)
            else None
        )

    def values_of(self, path: cst.Name | cst.Attribute) -> list[cst.CSTNode | None]:
        """All that this file may assign to a variable, or to an attribute that is spelled the same."""
        same = self.mentions(path) if isinstance(path, cst.Name) else self._attributes.get(self.code(path), [])
        return [value for each in same if self.is_stored_to(each) for value in alternatives(self.assigned_to(each))]

    def may_be_none(self, path: cst.Name | cst.Attribute) -> bool:
        return any(isinstance(value, cst.Name) and value.value == "None" for value in self.values_of(path))

    @cached_property
    def _attributes(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for attribute in below(self.module, cst.Attribute):
            found.setdefault(self.code(attribute), []).append(attribute)
        return found

    def aliases(self, name: cst.Name) -> list[cst.Name]:
        """The other variables that may share its memory, as `row` and `grid` do after `row = grid[0]`."""
        pairs = [
            (target, viewed)
            for target in self.variables_in(self.module)
            if self.is_stored_to(target)
            for viewed in filter(None, map(self._viewed_by, alternatives(self.assigned_to(target))))
        ]
        found, known = [name], set(self.mentions(name))
        while new := [other for pair in pairs if known.intersection(pair) for other in pair if other not in known]:
            found += new
            known.update(mention for each in new for mention in self.mentions(each))
        return found[1:]

    def mentions_with_aliases(self, name: cst.Name) -> list[cst.Name]:
        return [mention for each in (name, *self.aliases(name)) for mention in self.mentions(each)]

    def viewed_in(self, call: cst.CSTNode) -> cst.CSTNode | None:
        """`x` of `x.reshape(-1)` and `np.asarray(x)`."""
        method, imported = method_call(call), self.dotted(call) if isinstance(call, cst.Call) else ""
        is_a_viewing_method = method and method.name in _VIEWING_METHODS
        is_of_numpy = is_a_viewing_method and imported.startswith("numpy.")  # as `np.ravel(x)` is
        if isinstance(call, cst.Call) and call.args and (imported in _VIEWING_FUNCTIONS or is_of_numpy):
            return call.args[0].value
        return method.receiver if method and is_a_viewing_method else None

    def _viewed_by(self, value: Any) -> cst.Name | None:
        if viewed := value.value if isinstance(value, cst.Subscript) else self.viewed_in(value):
            return self._viewed_by(viewed)
        return value if isinstance(value, cst.Name) and self.is_variable(value) and not self.dotted(value) else None

    def widest_view(self, node: cst.CSTNode) -> Any:
        """`x.data.view(-1)` for its `x`."""
        while isinstance(parent := self.parent(node), cst.Attribute) and parent.value is node:
            if parent.attr.value not in ("data", *_VIEWING_METHODS):
                break
            node = self.parent(parent) if self.is_called(parent) else parent
        return node

    def with_its_owner(self, name: cst.Name) -> Any:
        """`model.train` for its `train`."""
        parent = self.parent(name)
        return parent if isinstance(parent, cst.Attribute) and parent.attr is name else name

    def whole_path(self, node: cst.CSTNode) -> Any:
        """`log["loss"].append` for its `log`."""
        while isinstance(parent := self.parent(node), cst.Attribute | cst.Subscript) and parent.value is node:
            node = parent
        return node

    def is_called(self, node: cst.CSTNode) -> bool:
        return getattr(self.parent(node), "func", None) is node

    def is_stored_to(self, node: cst.CSTNode) -> bool:
        context = self._of(metadata.ExpressionContextProvider).get(node)
        return context in (metadata.ExpressionContext.STORE, metadata.ExpressionContext.DEL)

    def is_changed_here(self, node: cst.CSTNode) -> bool:
        """Whether what it holds is plainly changed in place. A function that is given it may change it too."""
        path = self.whole_path(node)
        user = self.parent(path)
        if isinstance(user, cst.AugAssign) and user.target is path:
            return True
        if isinstance(user, cst.Arg):
            call = self.parent(user)
            changes_first = self.code(call.func).rpartition(".")[2] in _CHANGE_THEIR_FIRST_ARGUMENT
            changes_first |= bool(_WRITES_INTO_AN_ARRAY.fullmatch(self.dotted(call)))
            if keyword(call, "out") is user or (changes_first and call.args[0] is user):
                return True
        if path is node:
            return False
        method = path.attr.value if isinstance(path, cst.Attribute) and self.is_called(path) else ""
        if method == "update" and len(user.args) > 1 and isinstance(self.parent(user), cst.Assign):
            return False  # as an optimiser of Optax, which gives its new state
        return method.endswith("_") or method in _CHANGING_METHODS or self.is_stored_to(path)
