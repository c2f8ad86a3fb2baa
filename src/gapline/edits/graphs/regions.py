"""Finds the runs of statements that a CUDA graph can hold, and that launch the most."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.obstacles import callees, obstacle, read_too_soon
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.graphs.runs import StatementRun, runs_in
from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below

_LEAST_SHARE, _LEAST_OWN_SHARE = 0.3, 0.1  # of the step's launches, for all graphs together and for each
LEAST_GAIN = 0.1  # the share of a step that is worth a try
_IF_ESTIMATED = 0.75  # so that one graph for both passes wins over a pair, whose backward launches are a guess
_MOST_CALLS = 2  # in a step, of a model's own function. More are those of its layers, which would each need a graph
_TAKES_MODELS_APART = (
    r"jit\.(script|trace)|onnx\.export|to_(onnx|torchscript)|torch\.(export|fx|func|vmap)\b|functorch"
    r"|(?<!\bre)\.compile\b"
)


class GraphRegion(NamedTuple):
    rules: GraphRules
    editing: Editing
    form: GraphForm
    run: StatementRun

    @property
    def statements(self) -> list[Any]:
        return self.form.statements

    @property
    def line(self) -> int:
        return self.editing.file.line(self.statements[0])

    @property
    def launches(self) -> float:
        return self.form.worth * sum(_launches(self.rules, self.editing, each) for each in self.run.held)

    @property
    def times_entered(self) -> int:
        return self.editing.times_entered(self.editing.file.parent(self.statements[0]))

    def moved_to(self, sources: Sources) -> "GraphRegion":
        """In a version that has changed only below it."""
        editing = Editing(self.editing.evidence, sources, self.editing.file.path)
        statements = editing.file.run_of_statements(self.line, len(self.statements))
        new = dict(zip(_parts_of(self.statements), _parts_of(statements), strict=True))
        run = StatementRun(*([new[node] for node in nodes] for nodes in self.run))
        return GraphRegion(self.rules, editing, self.form._replace(statements=statements), run)

    def runs(self, line: SourceLine) -> bool:
        """Whether its graph does the work of that line of the unchanged program."""
        own = [(self.editing, each) for each in self.run.held]
        own += [pair for each in self.run.held for pair in callees(self.editing, each)]
        return any(line.path == its.file.path and its.now(line) in its.file.lines(node) for its, node in own)

    def holds(self, other: "GraphRegion") -> bool:
        """Whether the other's work, or a part of it, is done within this one."""
        called = [function for each in self.statements for _, function in callees(self.editing, each)]
        file = other.editing.file
        return any(file.is_in(theirs, own) for theirs in other.statements for own in (*self.statements, *called))


def _parts_of(statements: list[Any]) -> list[Any]:
    nodes = (node for each in statements for node in below(each, cst.CSTNode))
    return [node for node in nodes if isinstance(node, cst.BaseStatement | cst.BaseExpression)]


def best_regions(rules: GraphRules, evidence: Evidence, sources: Sources) -> list[GraphRegion]:
    """None lies within another.

    An update that was seen only once may be too rare for the compared steps to replay it. So no other block gets a
    graph beside it, and the edit is then dropped for having no replay.
    """
    blocks = list(_blocks(evidence, sources))
    usual = [(editing, block) for editing, block in blocks if _is_usual(editing, block)]
    updates = [each for each in blocks if each not in usual and "backward" in each[0].facts(*each[1].body).does]
    refusals = []
    for candidates in (usual, *([each] for each in updates)):
        try:
            return _best_in(rules, evidence, candidates)
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _best_in(rules: GraphRules, evidence: Evidence, blocks: list[tuple[Editing, Any]]) -> list[GraphRegion]:
    regions, obstacles = list[GraphRegion](), list[tuple[float, str]]()
    for editing, block in blocks:
        for run, stop in runs_in(rules, editing, list(block.body)):
            regions += _regions(rules, editing, run)
            if stop:
                is_simple = isinstance(stop, cst.SimpleStatementLine)  # or a statement within it says more
                obstacles.append((_launches(rules, editing, stop) * is_simple, obstacle(rules, editing, stop, [])))
    total = max((facts.launches for facts in evidence.observed.lines.values()), default=0)
    chosen: list[GraphRegion] = []
    for region in sorted(regions, key=_merit)[::-1]:
        least = max(rules.fewest_launches * region.form.worth * region.times_entered, _LEAST_OWN_SHARE * total, 1)
        if region.launches < least or any(each.holds(region) or region.holds(each) for each in chosen):
            continue
        if reason := read_too_soon(rules, region.editing, region.run.held):
            obstacles.append((region.launches, reason))
        else:
            chosen.append(region)
    share = sum(each.launches for each in chosen) / max(total, 1)
    saving_ns = share * sum(lead.saving_ns for lead in evidence.leads_of(rules.spelling.library, "launch_bound"))
    if chosen and (share >= _LEAST_SHARE or saving_ns >= LEAST_GAIN * evidence.step_ns):
        return chosen
    raise Refusal(max(obstacles)[1] if obstacles else "no run of your own statements launches most of the step's work")


def _merit(region: GraphRegion) -> tuple[float, ...]:
    """Of equal ones, one graph for a whole inner loop is better than one for each turn, and a model is left as it is.

    Then comes the innermost, whose own variables stay in sight.
    """
    editing = region.editing
    in_a_model = editing.function_facts(editing.file.function_of(region.statements[0])).in_library_call
    launches = region.launches * (_IF_ESTIMATED if region.form.worth > 1 else 1)
    return launches, -region.times_entered, not in_a_model


def _blocks(evidence: Evidence, sources: Sources) -> Iterator[tuple[Editing, Any]]:
    """Those of a step, outermost first."""
    models_may_change = not files_in_use(evidence, _TAKES_MODELS_APART)
    called = {first: facts.in_library_call for first, facts in evidence.functions() if facts.callers}
    for line in [
        *filter(None, [evidence.own_loop]),
        *(each for each in called if models_may_change or not called[each]),
    ]:
        editing = Editing(evidence, sources, line.path)
        file, most = editing.file, _MOST_CALLS * evidence.observed.steps if called.get(line) else math.inf
        if top := editing.step_loop if line == evidence.own_loop else file.function_at(editing.now(line)):
            function = top if isinstance(top, cst.FunctionDef) else file.function_of(top)
            for block in below(top, cst.IndentedBlock):
                if file.function_of(block) is function and editing.times_entered(block) <= most:
                    yield editing, block


def _is_usual(editing: Editing, block: Any) -> bool:
    return editing.times_entered(block) > 1 or any(map(editing.runs_in_every_step, block.body))


def _launches(rules: GraphRules, editing: Editing, statement: Any) -> int:
    """With nothing observed, a statement counts if a finding names it."""
    if editing.evidence.observed.steps:
        return editing.facts(statement).launches
    named = editing.evidence.lines_of(rules.spelling.library, "launch_bound")
    return any(line.path == editing.file.path and editing.now(line) in editing.file.lines(statement) for line in named)


def _regions(rules: GraphRules, editing: Editing, run: StatementRun) -> Iterator[GraphRegion]:
    def trimmed(statements: list[Any]) -> list[Any]:
        """From the first that works on the GPU to the last."""
        working = [each for each in statements if _launches(rules, editing, each) and each in run.held]
        working += [each for each in rules.belonging(editing, statements, working) if each in run.held]
        places = [at for at, each in enumerate(statements) if each in working]
        return statements[places[0] : places[-1] + 1] if places else []

    whole = trimmed(run.statements)
    for form in rules.forms(editing, whole) if whole else ():
        if kept := trimmed(form.statements):
            first = [each for each in kept if each in run.put_before or each in form.put_before]
            own = run.cut_to(kept)._replace(put_before=first)
            yield GraphRegion(rules, editing, form._replace(statements=kept), own)
