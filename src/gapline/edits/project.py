"""Questions that take more than one of the user's files. They go by names, and so err towards finding too much."""

import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import LOOPS, PythonFile, below, key_of, only_part, root_name

_IMPORT = re.compile(r"^\s*(?:from|import)\s(?:.*\([^)]*|.*)", re.MULTILINE)
_DEFINITION = re.compile(r"\bdef\s+(?=(\w+))")
_KEEPS = re.compile(r"\b([A-Z]\w*|dict|partial)$")  # what it is given
SETS_UP = ("__init__", "__post_init__", "setup")
_CALLED_AS_IT_IS = re.compile(r"@(staticmethod|classmethod|torch\.(no_grad|inference_mode|enable_grad))\b")


def files_that_name(sources: Sources, name: str) -> list[str]:
    word = re.compile(rf"\b{re.escape(name)}\b".encode())
    return [path for path in sources.python_files if word.search(sources.read(path))]


def module_of(path: str) -> str:
    """The last part of the name by which a file is imported."""
    file = PurePosixPath(path)
    return file.parent.name if file.stem == "__init__" else file.stem


def importers(sources: Sources, path: str) -> list[str]:
    """The other files that import it, whether or not they ran."""
    others = [each for each in sources.python_files if each != path]
    return [each for each in others if module_of(path) in _words_of_imports(sources, each)]


def readers_elsewhere(editing: Editing, name: cst.Name) -> list[str]:
    """The files that may read a global of this one."""
    if editing.file.owner(name) is not None:
        return []
    naming = files_that_name(editing.sources, name.value)
    return [path for path in importers(editing.sources, editing.file.path) if path in naming]


def _words_of_imports(sources: Sources, path: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(sources.text(path)))))


def files_in_use(evidence: Evidence, naming: str = "") -> list[str]:
    """Those of the step and those that they import, whether or not that code ran. `naming` is a pattern."""
    sources, found = evidence.sources, list(evidence.paths)
    for path in found:
        imported = _words_of_imports(sources, path)
        found += [each for each in sources.python_files if module_of(each) in imported and each not in found]
    return [path for path in found if re.search(naming, sources.text(path))]


def is_of_the_users(editing: Editing, imported: str) -> bool:
    """Whether a dotted name leads through one of the files in use."""
    return not set(imported.split(".")).isdisjoint(map(module_of, files_in_use(editing.evidence)))


def editings_in_use(editing: Editing, naming: str) -> Iterator[Editing]:
    """Of the files in use that have that pattern, in the same version as this one."""
    return (Editing(editing.evidence, editing.sources, path) for path in files_in_use(editing.evidence, naming))


def functions_reached(editing: Editing, node: cst.CSTNode) -> Iterator[tuple[Editing, cst.FunctionDef]]:
    """The user's, in any file, that it names or that those name in turn, whether or not they ran."""
    found, paths = [node], files_in_use(editing.evidence)
    for each in found:
        for own, function in _defined_in(editing, paths, {name.value for name in below(each, cst.Name)}):
            if function not in found and not editing.file.is_in(node, function):
                found.append(function)
                yield own, function


def functions_named(editing: Editing, name: str) -> Iterator[tuple[Editing, cst.FunctionDef]]:
    """In any file that is in use."""
    return _defined_in(editing, files_in_use(editing.evidence), {name})


def _defined_in(editing: Editing, paths: list[str], names: set[str]) -> Iterator[tuple[Editing, cst.FunctionDef]]:
    """A file is parsed only if its text defines one of them."""
    for path in paths:
        if names.intersection(_DEFINITION.findall(editing.evidence.sources.text(path))):
            own = Editing(editing.evidence, editing.sources, path)
            yield from ((own, function) for name in sorted(names) for function in own.file.functions_named(name))


def _callers(editing: Editing) -> Iterator[tuple[PythonFile, Any]]:
    """The statements that lead to the function that holds the step's loop."""
    for line in map(SourceLine.parse, editing.evidence.observed.outer[:-1]):
        own = Editing(editing.evidence, editing.sources, line.path)
        yield own.file, own.file.statement_at(own.now(line))


def is_called_in_a_loop(editing: Editing) -> bool:
    """Whether the function that holds the step's loop is, as for each epoch."""
    return any(file.loops_around(statement) for file, statement in _callers(editing))


def require_one_end(editing: Editing, loop: Any, needed: list[cst.Name], *, for_callers: bool = False) -> None:
    """For a statement after the loop, which reads the `needed` variables. A `try` may be there for Ctrl-C."""
    file = editing.file
    own = [node for node in below(loop, cst.CSTNode) if isinstance(node, cst.Return | cst.Yield)]
    ways_out = [file.where(node) for node in (*own, *filter(None, [loop.orelse]))]
    for each, statement in [(file, loop), *(_callers(editing) if for_callers else ())]:
        ways_out += [each.where(node) for node in each.around(statement) if isinstance(node, cst.Try)]
    if ways_out:
        raise Refusal(f"{ways_out[0]} may end the loop, and pass over what must follow it")
    for name in needed:
        mentions = file.mentions(name)
        bindings = [each for each in mentions if file.is_bound_here(each)]
        is_read_anyway = any(file.line(each) > file.lines(loop)[-1] for each in mentions)
        if bindings and all(file.is_in(each, loop) for each in bindings) and not is_read_anyway:
            raise Refusal(f"{name.value} has no value after a loop with no steps")


def holders_of(editing: Editing, name: cst.Name) -> list[cst.Name]:
    """Where its array comes from or is put, as `model` after `u = model.u` or `model = Model(u)`. Or its parameter."""
    file, found = editing.file, list[cst.Name | None]()
    for mention in file.mentions_with_aliases(name):
        parent, statement = file.parent(mention), only_part(file.statement_of(mention))
        is_given = isinstance(parent, cst.Arg) and _KEEPS.search(file.code(file.parent(parent).func))
        if isinstance(parent, cst.Param):
            found.append(mention)
        elif isinstance(value := file.assigned_to(mention), cst.Attribute | cst.Subscript):
            found.append(root_name(value))
        elif isinstance(statement, cst.Assign) and file.is_read_here(mention):
            target = statement.targets[0].target
            is_put_into = statement.value is mention and isinstance(target, cst.Attribute)
            if is_given or is_put_into or isinstance(parent, cst.Element | cst.DictElement):
                found.append(root_name(target))
    return [each for each in found if each]


def calls_of(editing: Editing, function: str) -> list[cst.Call]:
    """Of anything by that name, in one file. Refuses if the name is used in another way, which may hide a call."""
    file, calls = editing.file, []
    for name in (each for each in below(file.module, cst.Name) if each.value == function):
        path, parent = file.with_its_owner(name), file.parent(name)
        is_imported = isinstance(parent, cst.ImportAlias) and not parent.asname
        if file.is_called(path):
            calls.append(file.parent(path))
        elif not (is_imported or isinstance(parent, cst.FunctionDef)):
            raise Refusal(f"not all the callers of {function} can be told, as at {file.where(name)}")
    return calls


class Callee(NamedTuple):
    """A function whose result an edit changes, and so all of whose calls must be known."""

    path: str
    name: str
    is_method: bool

    @staticmethod
    def of(editing: Editing, function: cst.FunctionDef) -> "Callee":
        file, sources = editing.file, editing.sources
        callee = Callee(file.path, function.name.value, file.is_method(function))
        paths = files_that_name(sources, callee.name)
        namesakes = re.findall(
            rf"\bdef {callee.name}\b", "\n".join(map(sources.text, paths if callee.is_method else [file.path]))
        )
        wrapped = not all(_CALLED_AS_IT_IS.match(file.code(each).strip()) for each in function.decorators)
        called_by_a_library = callee.name in ("forward", "__call__") or not any(
            callee.calls_in(Editing(editing.evidence, sources, path)) for path in paths
        )
        if len(namesakes) > 1 or wrapped or called_by_a_library:
            raise Refusal(f"not all the callers of {callee.name} can be told")
        return callee

    def calls_in(self, editing: Editing) -> list[cst.Call]:
        """Those whose result is used."""
        file = editing.file
        if file.path != self.path and not self.is_method and file.functions_named(self.name):
            return []
        used = [call for call in calls_of(editing, self.name) if not isinstance(file.parent(call), cst.Expr)]
        return [call for call in used if self._is_called_by(editing, call)]

    def _is_called_by(self, editing: Editing, call: cst.Call) -> bool:
        file, imported = editing.file, editing.file.dotted(call)
        on_an_object = isinstance(call.func, cst.Attribute) and not imported
        if self.is_method != on_an_object:
            return False
        if self.is_method:
            is_sure = file.code(call.func) == f"self.{self.name}" or editing.facts(call).visits > 0
        else:
            is_sure = (
                f".{imported}".endswith(f".{module_of(self.path)}.{self.name}") if imported else file.path == self.path
            )
        if not is_sure:
            raise Refusal(f"not all the callers of {self.name} can be told, as at {file.where(call)}")
        return True


def changes_of(file: PythonFile, wanted: str, set_up_by: float = math.inf) -> Iterator[cst.CSTNode]:
    """Of an attribute, a key or a global by that name, other than where it is first set up, as up to that line."""
    names = [each for each in below(file.module, cst.Name) if each.value == wanted]
    attributes = [path for name in names if (path := file.with_its_owner(name)) is not name]
    globals_ = [name for name in names if file.is_variable(name) and file.owner(name) is None]
    items = [each for each in below(file.module, cst.Subscript) if key_of(each) == wanted]
    for node in (*attributes, *globals_, *items):
        function = file.function_of(node)
        if function and function.name is node:  # a definition belongs to the code around it
            function = file.function_of(file.parent(function))
        is_early = not file.loops_around(node) and file.line(node) < set_up_by
        sets_up = function.name.value in SETS_UP if function else is_early
        if not sets_up and (file.is_stored_to(node) or file.is_changed_here(node)):
            yield node


def require_unchanging_parts(editing: Editing, name: cst.Name, anchor: cst.CSTNode) -> None:
    """From the anchor on, no code may change the `rate` of `args.rate` or `options["rate"]`, under any name."""
    file, path = editing.file, editing.file.whole_path(name)
    paths = [path.value if file.is_called(path) and isinstance(path, cst.Attribute) else path]
    if editing.held(name).kind == "numpy":  # which is still `self.table` after `table = self.table`
        paths += file.values_of(name)
    module, _, imported = file.dotted(name).rpartition(".")
    if module and module.rpartition(".")[2] in map(module_of, files_in_use(editing.evidence)):
        _require_unchanging(editing, imported, anchor)
    for node in paths:
        while isinstance(node, cst.Attribute | cst.Subscript):
            part = node.attr.value if isinstance(node, cst.Attribute) else key_of(node)
            if isinstance(part, str):
                _require_unchanging(editing, part, anchor)
            node = node.value


def _require_unchanging(editing: Editing, part: str, anchor: cst.CSTNode) -> None:
    for own in editings_in_use(editing, rf"\b{re.escape(part)}\b"):
        file, path = own.file, own.file.path
        for change in changes_of(file, part, math.inf if isinstance(anchor, LOOPS) else _running_line(editing, path)):
            beside_it = path == editing.file.path and file.function_of(change) is editing.file.function_of(anchor)
            if not (beside_it and file.line(change) < file.line(anchor)):
                raise Refusal(f"{file.where(change)} may change {part}")


def _running_line(editing: Editing, path: str) -> float:
    """Of a script, in which the steps were seen. What is kept from then on is still there for the lines below."""
    lines = [SourceLine.parse(each) for each in editing.evidence.observed.outer[:1]]
    return next((editing.now(line) for line in lines if line.path == path), math.inf)
