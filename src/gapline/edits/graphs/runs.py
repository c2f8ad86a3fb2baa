"""Parts a block into runs of statements, each of which one CUDA graph can hold once the host's work is out of it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.graphs.hoisting import can_go_first, fields_of, inputs_of
from gapline.edits.graphs.obstacles import obstacle
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.graphs.sinking import can_wait, must_follow, taken_by
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import below

_ONLY_SETS_A_MODE = re.compile(r"[\w.]*\b(no_grad|inference_mode|autocast)\(.*\)")


class StatementRun(NamedTuple):
    statements: list[Any]
    put_before: list[Any]  # those of them that go above the graph
    put_after: list[Any]  # and below it, which may stand in a `with`
    passed_in: list[Any]  # expressions that become the graph's arguments

    @staticmethod
    def of(*statements: Any) -> "StatementRun":
        return StatementRun(list(statements), [], [], [])

    @property
    def held(self) -> list[Any]:
        return [each for each in self.statements if each not in self.put_before and each not in self.put_after]

    def followed_by(self, other: "StatementRun") -> "StatementRun":
        return StatementRun(*(own + more for own, more in zip(self, other, strict=True)))

    def cut_to(self, statements: list[Any]) -> "StatementRun":
        within = {node for each in statements for node in below(each, cst.CSTNode)}
        return StatementRun(*([node for node in nodes if node in within] for nodes in self))


def runs_in(rules: GraphRules, editing: Editing, block: list[Any]) -> Iterator[tuple[StatementRun, Any]]:
    """Each with the statement that ends it, if no graph can hold that."""
    run = StatementRun.of()
    for statement in block:
        if placed := _placed(rules, editing, statement, run):
            run = run.followed_by(placed)
        else:
            placed = _placed(rules, editing, statement, StatementRun.of()) if run.statements else None
            yield run, None if placed else statement
            run = placed or StatementRun.of()
    yield run, None


def _placed(rules: GraphRules, editing: Editing, statement: Any, run: StatementRun) -> StatementRun | None:
    """The statement as it can go on the run."""
    alone, passed = StatementRun.of(statement), [each for each in run.statements if each not in run.put_before]
    can_join = not any(must_follow(rules, editing, statement, each) for each in run.put_after)
    if not obstacle(rules, editing, statement, run.held):
        return _with_inputs(rules, editing, statement, [], run) if can_join else None
    if rules.on_the_host and editing.evidence.observed.steps:
        inputs = inputs_of(rules, editing, statement, passed, run.passed_in) if can_join else []
        fits = inputs and not obstacle(rules, editing, statement, run.held, inputs)
        are_shared = fits and all(isinstance(each, cst.Name) for each in inputs)  # and so uploaded only once
        if not are_shared and can_go_first(rules, editing, statement, passed, run.passed_in):
            return alone._replace(put_before=[statement])
        if fits:
            return _with_inputs(rules, editing, statement, inputs, run)
    taken = taken_by(rules, editing, statement)
    can_be_taken = not any(must_follow(rules, editing, array, each) for array in taken for each in run.put_after)
    if can_be_taken and can_wait(rules, editing, statement, run.put_after):
        return alone._replace(put_after=[statement])
    return _placed_one_by_one(rules, editing, statement, run) if can_join else None


def _with_inputs(
    rules: GraphRules, editing: Editing, statement: Any, inputs: list[Any], run: StatementRun
) -> StatementRun:
    passed = [each for each in run.statements if each not in run.put_before]
    fields = fields_of(rules, editing, statement, passed, run.passed_in + inputs) if rules.on_the_host else []
    return StatementRun.of(statement)._replace(passed_in=inputs + fields)


def _placed_one_by_one(rules: GraphRules, editing: Editing, block: Any, run: StatementRun) -> StatementRun | None:
    """The statements of a `with` that changes nothing for the host's work."""
    if not (isinstance(block, cst.With) and isinstance(block.body, cst.IndentedBlock)):
        return None
    if not all(_ONLY_SETS_A_MODE.fullmatch(editing.file.code(each).strip(", ")) for each in block.items):
        return None
    inner = StatementRun.of()
    for statement in block.body.body:
        placed = _placed(rules, editing, statement, run.followed_by(inner))
        if not placed or placed.put_before or any(below(statement, cst.Return)):
            return None
        if any(editing.file.is_stored_to(each) for each in below(statement, cst.Attribute)):
            return None
        inner = inner.followed_by(placed)
    return inner._replace(statements=[block]) if inner.held else None
