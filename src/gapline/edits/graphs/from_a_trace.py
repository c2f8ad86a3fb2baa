"""The graph's edit for libraries whose operations the probe cannot watch. The trace says what each line does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import libcst as cst
from msgspec import structs

from gapline.edits.evidence import Evidence, LineFacts
from gapline.edits.graphs import function
from gapline.edits.graphs.obstacles import callees, calls_on_its_own_lists
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.launches import launch_in
from gapline.edits.model import Edit, Refusal
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below, only_part

_THREADS = r"(?m)^\s*(from|import)\s.*\b(threading|concurrent|ThreadPool)\b"
_CHANGE_A_LIST = ("append", "extend", "insert", "reverse", "pop")


@dataclass(frozen=True)
class InPlaceRules(GraphRules):
    for_products: Path | None = None  # the part of the added file with which a graph can hold cuBLAS's

    def require_a_fit_program(self, evidence: Evidence) -> None:
        if paths := files_in_use(evidence, _THREADS):
            raise Refusal(f"{paths[0]} has threads, whose work on the GPU would fail during a recording")

    def obstacles(self, editing: Editing, statement: Any) -> Iterator[str]:
        if "product" in editing.facts(statement).does and not self.for_products:
            yield f"{editing.file.where(statement)} has a matrix product, which only CuPy's graphs can hold"
        for own, node in [(editing, statement), *callees(editing, statement)]:
            for part in below(node, cst.BaseExpression):
                if (own is editing or own.facts(part).visits) and (
                    words := _what_no_graph_repeats(own, part, own is editing)
                ):
                    yield f"{own.file.where(part)} {words}"

    def harmless_calls(self, editing: Editing, statement: Any, earlier: list[Any]) -> list[Any]:
        return calls_on_its_own_lists(editing, statement, earlier, _list_set_by, _CHANGE_A_LIST)

    def belonging(self, editing: Editing, statements: list[Any], working: list[Any]) -> list[Any]:
        """Those that make the lists that it uses, as a graph cannot change one that it is given."""
        used = {name.value for name in editing.file.variables_in(*working)}
        last = statements.index(working[-1]) if working else 0
        return [each for each in statements[:last] if _list_set_by(each) in used]

    def forms(self, editing: Editing, statements: list[Any]) -> Iterator[GraphForm]:
        if "product" in editing.facts(*statements).does:
            yield GraphForm(statements, "cuda_graph_with_products", helper=self.for_products)
        else:
            yield GraphForm(statements)


def _list_set_by(statement: Any) -> str:
    """The variable of `activations = [x]`."""
    part = only_part(statement)
    if not (isinstance(part, cst.Assign) and isinstance(part.value, cst.List | cst.ListComp)):
        return ""
    target = part.targets[0].target
    return target.value if isinstance(target, cst.Name) else ""


def _what_no_graph_repeats(editing: Editing, node: cst.CSTNode, can_move: bool) -> str:
    """`can_move` is whether an assignment can be put below the graph."""
    file = editing.file
    if isinstance(node, cst.Call) and file.dotted(node).startswith("cupy.random."):
        return "draws random numbers, which a graph would draw only once"
    if (launch := launch_in(node)) and launch.stream and file.code(launch.stream) != "0":
        return "launches on a stream of its own, and only the default stream's work is recorded"
    if not isinstance(node, cst.Name | cst.Attribute) or isinstance(file.parent(node), cst.Param):
        return ""
    kind, given = editing.held(node).kind, file.parent(node)
    if kind == "numpy" and isinstance(given, cst.Arg) and launch_in(file.parent(given)):
        return f"gives a kernel {file.code(node)}, which is in the host's memory"
    is_an_array = kind in ("cupy", "numba")  # which the helper binds anew after each replay
    is_in_place = isinstance(file.parent(node), cst.AugAssign) and not editing.held(node).is_a_number
    if isinstance(node, cst.Attribute) and file.is_stored_to(node) and not (can_move or is_in_place or is_an_array):
        return "sets an attribute, which a graph would not repeat"
    return ""


def offers(rules: GraphRules, evidence: Evidence) -> Iterator[Edit]:
    lines = evidence.lines_of(rules.spelling.library, "launch_bound")
    return function.offers(rules, _with_traced_facts(evidence), lines)


def _with_traced_facts(evidence: Evidence) -> Evidence:
    """A traced call counts for its own line, and for each that was seen to lead to its function."""
    observed, lines = evidence.observed, dict(evidence.observed.lines)
    for location, traced in evidence.traced.items():
        line = SourceLine.parse(location)
        if location in observed.lines and evidence.sources.exists(line.path):
            editing = Editing(evidence, evidence.sources, line.path)
            around = editing.file.function_of(editing.file.statement_at(line.number))
            for each in {location, *editing.function_facts(around).callers}:
                facts = lines.get(each, LineFacts())
                launches = facts.launches + traced.launches * observed.steps
                itself = traced.does if each == location else facts.itself
                lines[each] = LineFacts(facts.visits, launches, facts.does | traced.does, itself)
    return replace(evidence, observed=structs.replace(observed, lines=lines))
