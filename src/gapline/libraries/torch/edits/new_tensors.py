"""Finds the attributes and globals that get a new tensor in each step. `kept_tensors.py` lets a graph follow those."""

from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.obstacles import callees
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import below
from gapline.libraries.torch.edits.host_constants import only_doing


def lines(evidence: Evidence) -> list[SourceLine]:
    """That set or read one. A library's, such as a normalised weight, counts for the line that leads there."""
    found = only_doing(evidence, "keeps")
    for location, facts in evidence.observed.lines.items():
        if facts.launches and not facts.itself & {"host", "uploads", "waits"}:
            line = SourceLine.parse(location)
            editing = Editing(evidence, evidence.sources, line.path)
            head = editing.file.head_of(editing.file.statement_at(line.number))
            new = (node for part in head for node in below(part, cst.BaseExpression) if _is_new(editing, node))
            if not all(_is_a_result_of_the_loop(editing, node) for node in new):
                found.append(line)
    return found


def are_left_by(editing: Editing, statements: list[Any]) -> bool:
    """Whether a function that they call leaves a result in one."""
    stored = (
        (other, node)
        for statement in statements
        for other, function in callees(editing, statement)
        for node in below(function, cst.BaseExpression)
        if other.file.is_stored_to(node)
    )
    return "keeps" in editing.facts(*statements).does or any(_is_new(other, node) for other, node in stored)


def _is_a_result_of_the_loop(editing: Editing, node: Any) -> bool:
    """The edit itself makes a variable of that, as of `self.loss`."""
    file, loop = editing.file, editing.step_loop
    same = [each for each in below(loop, cst.Attribute) if file.code(each) == file.code(node)] if loop else []
    stored = list(filter(file.is_stored_to, same))
    return node in same and bool(stored) and all("autograd" in editing.facts(each).does for each in stored)


def _is_new(editing: Editing, node: Any) -> bool:
    file, held = editing.file, editing.held(node)
    if held.kind != "tensor" or held.same:
        return False
    if isinstance(node, cst.Attribute):
        return file.code(node.value) == "self" or file.is_stored_to(node)
    return (
        isinstance(node, cst.Name) and file.is_variable(node) and bool(file.function_of(node)) and not file.owner(node)
    )
