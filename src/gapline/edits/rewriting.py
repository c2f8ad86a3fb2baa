"""Changes to one Python file, gathered and then made at once. What they do not touch stays as it was."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence, FunctionFacts, Held, LineFacts
from gapline.edits.model import Refusal
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import LOOPS, PythonFile, keyword, parsed

_NEEDS_NO_BRACKETS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


class Editing:
    """A file as earlier edits have left it, with the evidence moved to its present lines."""

    def __init__(self, evidence: Evidence, sources: Sources, path: str) -> None:
        if not (path.endswith(".py") and sources.exists(path)):
            raise Refusal(f"{path} is not a Python file that is at hand")
        self.evidence, self.sources = evidence, sources
        self.file: PythonFile = parsed(path, sources.read(path))
        self._changes: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        self._before: dict[cst.CSTNode, list[Any]] = defaultdict(list)
        self._after: dict[cst.CSTNode, list[Any]] = defaultdict(list)
        self._named: set[str] = set()
        self._imported: set[str] = set()
        self._removed: set[cst.CSTNode] = set()
        self._inserted: set[cst.CSTNode] = set()
        self.retired: set[str] = set()  # variables that are meant to hold something else afterwards
        self._facts = {
            sources.now(line).number: facts
            for location, facts in evidence.observed.lines.items()
            if (line := SourceLine.parse(location)).path == path
        }

    def now(self, line: SourceLine) -> int:
        return self.sources.now(line).number

    def facts(self, *nodes: cst.CSTNode) -> LineFacts:
        """Of all their lines together. A compound statement's head counts too, but its body is not under it."""
        found = [self._facts[line] for node in nodes for line in self.file.lines(node) if line in self._facts]
        does = frozenset().union(*(each.does for each in found))
        return LineFacts(max((each.visits for each in found), default=0), sum(each.launches for each in found), does)

    def visits(self, line: int) -> int:
        return self._facts.get(line, LineFacts()).visits

    def times_entered(self, block: Any) -> int:
        """In all observed steps. A loop's head is visited more often than that, and a line after a `break` less."""
        return min(filter(None, (self.visits(self.file.line(each)) for each in block.body)), default=0)

    def runs_in_every_step(self, node: cst.CSTNode) -> bool:
        """With nothing observed, whether no condition stands between it and its loop."""
        statement, steps = self.file.statement_of(node), self.evidence.observed.steps
        if steps:
            return self.visits(self.file.line(statement)) >= steps - 1
        around = [each for each in self.file.around(statement) if isinstance(each, (cst.If, *LOOPS))]
        return bool(around) and around[0] is self.step_loop

    def function_facts(self, function: cst.FunctionDef | None) -> FunctionFacts:
        line = self.file.first_line(function)
        was = self.sources.originally(SourceLine(self.file.path, line)) if line else f"{self.file.path}:0"
        return self.evidence.observed.functions.get(str(was), FunctionFacts())

    def held(self, node: cst.CSTNode) -> Held:
        """What a variable, or an attribute of one, was seen to hold."""
        return self.function_facts(self.file.function_of(node)).variables.get(self.file.code(node), Held("", False))

    @property
    def step_loop(self) -> Any:
        line = self.evidence.own_loop
        if not line or line.path != self.file.path:
            return None
        return next(iter(self.file.loops_around(self.file.statement_at(self.now(line)))), None)

    def change(self, node: cst.CSTNode, how: Callable[[Any], Any]) -> None:
        """`how` gets the node with any changes inside it made."""
        self._changes[node].append(how)

    def replace(self, node: cst.CSTNode, template: str, inner: cst.CSTNode | None = None) -> None:
        """By an expression, in which `{}` is the node, or an `inner` one as it was, and `{0}` is that in brackets."""

        def replaced(changed: Any) -> cst.BaseExpression:
            part = inner or changed.with_changes(lpar=(), rpar=())
            code = self.file.code(part)
            tight = code if isinstance(part, _NEEDS_NO_BRACKETS) or getattr(part, "lpar", None) else f"({code})"
            return self.expression(
                template.replace("{0}", tight) if "{0}" in template else template.replace("{}", code)
            )

        self.change(node, replaced)

    def swap(self, node: cst.CSTNode, code: str) -> None:
        """For a name or a call, which needs the node's brackets only where they part it from a keyword."""
        old, around = re.escape(self.file.code(node)), self.file.code(self.file.parent(node))
        touches_a_keyword = re.search(rf"\w{old}|{old}\w", around)
        new = self.expression(f"({code})" if touches_a_keyword else code)
        self.change(node, lambda _: new)

    def expression(self, code: str) -> Any:
        """It may have been broken over lines inside a call's brackets."""
        bracketed: Any = cst.parse_expression(f"({code})", self.file.module.config_for_parsing)
        return bracketed if "\n" in code else bracketed.with_changes(lpar=bracketed.lpar[1:], rpar=bracketed.rpar[:-1])

    def set_argument(self, call: cst.Call, name: str, code: str) -> None:
        """`{}` in the code is the value that it had, or None."""

        def with_argument(call: cst.Call) -> cst.Call:
            if old := keyword(call, name):
                value = self.expression(code.replace("{}", self.file.code(old.value)))
                return call.with_changes(
                    args=[each.with_changes(value=value) if each is old else each for each in call.args]
                )
            new = self.expression(f"f({name}={code})").args[0]
            if not call.args:
                return call.with_changes(args=[new])
            *first, last = call.args
            between = first[-1].comma if first else cst.MaybeSentinel.DEFAULT
            if isinstance(last.comma, cst.Comma) and not first:
                between = last.comma.with_changes(whitespace_after=call.whitespace_before_args)
            new = new.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
            last = last.with_changes(comma=between, whitespace_after_arg=cst.SimpleWhitespace(""))
            return call.with_changes(args=[*first, last, new])

        self.change(call, with_argument)

    def statements(self, code: str) -> list[Any]:
        """Its blocks take the file's own indentation and line ends."""
        module = cst.parse_module(textwrap.dedent(code).rstrip() + "\n")
        first, *rest = module.body
        above = [line.with_changes(indent=bool(line.comment)) for line in (*module.header, *first.leading_lines)]
        return [first.with_changes(leading_lines=above), *rest]

    def put_in_place_of(self, statement: cst.CSTNode, new: cst.CSTNode) -> None:
        self._inserted.add(new)
        self.change(statement, lambda _: new)

    def insert_before(self, node: cst.CSTNode, code: str) -> None:
        self.put_before(node, self.statements(code))

    def put_before(self, node: cst.CSTNode, statements: list[Any]) -> None:
        self._before[self.file.statement_of(node)] += statements

    def insert_after(self, node: cst.CSTNode, code: str) -> None:
        self._after[self.file.statement_of(node)] += self.statements(code)

    def insert_after_imports(self, code: str) -> None:
        """After those above the first definition or loop, as a setting between them may have to come first."""
        file, body = self.file, self.file.module.body
        rest = [each for each in body if isinstance(each, (cst.FunctionDef, cst.ClassDef, *LOOPS))]
        if imports := [each for each in file.top_imports if not rest or file.line(each) < file.line(rest[0])]:
            self.insert_after(imports[-1], code)
        else:
            self.insert_before(body[bool(file.module.get_docstring())], code)

    def new_name(self, *wanted: str) -> str:
        """The first that neither the file nor this edit has."""
        self._named.add(name := self.file.free_name(*wanted, but_not=self._named))
        return name

    def module_name(self, module: str, usual: str = "") -> str:
        """It is imported if need be."""
        if name := self.file.name_for(module):
            return name
        name = self.file.free_name(usual or module, module) if usual else module
        if (statement := f"import {module}" + f" as {name}" * (name != module)) not in self._imported:
            self._imported.add(statement)
            self.insert_after_imports(statement)
        return name

    def decorate(self, function: cst.FunctionDef, code: str) -> None:
        decorator = cst.Decorator(cst.parse_expression(code))
        self.change(function, lambda each: each.with_changes(decorators=[decorator, *each.decorators]))

    def remove(self, statement: cst.CSTNode) -> None:
        self._removed.add(statement)

    def explain(self, node: cst.CSTNode, comment: str) -> None:
        """On a line of its own, above the node's statement."""
        statement, line = self.file.statement_of(node), cst.EmptyLine(comment=cst.Comment(f"# {comment}"))
        if isinstance(self.file.parent(statement), cst.If):  # an `elif`
            return
        self.change(statement, lambda each: each.with_changes(leading_lines=[*each.leading_lines, line]))

    def done(self) -> Sources:
        changed = self.sources.with_file(self.file.path, self.changed(self.file.module).bytes)
        return reduce(Sources.retiring, self.retired, changed)

    def changed(self, node: cst.CSTNode) -> Any:
        return node.visit(_Changer(self))

    def result_for(self, original: cst.CSTNode, updated: Any) -> Any:
        for how in self._changes.get(original, ()):
            updated = how(updated)
        if isinstance(updated, cst.Module | cst.IndentedBlock):
            return self._spaced(updated)
        before, after = self._before.get(original, []), self._after.get(original, [])
        if not (before or after or original in self._removed):
            return updated
        kept = [] if original in self._removed else [updated]
        if kept and before:  # blank lines above it stay above, and its comments stay with it
            blank = next((at for at, line in enumerate(updated.leading_lines) if line.comment), None)
            above = list(updated.leading_lines[:blank])
            before = [before[0].with_changes(leading_lines=[*above, *before[0].leading_lines]), *before[1:]]
            kept = [updated.with_changes(leading_lines=updated.leading_lines[len(above) :])]
        self._inserted.update(before, after)
        return cst.FlattenSentinel([*before, *kept, *after])

    def _spaced(self, block: Any) -> Any:
        """With blank lines between a definition and its neighbour, where one of the two is new."""
        wanted, body = 2 if isinstance(block, cst.Module) else 1, list(block.body[:1])
        for pair in pairwise(block.body):
            below, is_new = pair[1], not self._inserted.isdisjoint(pair)
            if is_new and any(isinstance(each, cst.FunctionDef | cst.ClassDef) for each in pair):
                missing = wanted - sum(not line.comment for line in below.leading_lines)
                below = below.with_changes(
                    leading_lines=[*[cst.EmptyLine(indent=False)] * missing, *below.leading_lines]
                )
            body.append(below)
        return block.with_changes(body=body)


def rewritten_at(
    evidence: Evidence,
    lines: Sequence[SourceLine],
    rewrite: Callable[[Editing, list[int]], Sources | None],
    sources: Sources,
) -> Sources:
    """`rewrite` is given each file of those lines once, with their present numbers.

    One that adds a file gives the new version itself.
    """
    for path in dict.fromkeys(line.path for line in lines):
        editing = Editing(evidence, sources, path)
        sources = rewrite(editing, [editing.now(line) for line in lines if line.path == path]) or editing.done()
    return sources


class _Changer(cst.CSTTransformer):
    def __init__(self, editing: Editing) -> None:
        super().__init__()
        self._editing = editing

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self._editing.result_for(original_node, updated_node)
