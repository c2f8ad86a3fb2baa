"""Runs a step's statements as one CUDA graph.

output = model(data)             @cuda_graph
loss = criterion(output)         def step(data):
loss.backward()             →        ...the same statements...
optimizer.step()                     return loss
                                 loss = step(data)
"""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import libcst as cst

from gapline.edits.added_files import with_added_file
from gapline.edits.evidence import Evidence
from gapline.edits.flow import flow_of
from gapline.edits.graphs import helper
from gapline.edits.graphs.enablers import as_if_made
from gapline.edits.graphs.obstacles import returned_by, uploads_to_a_model
from gapline.edits.graphs.regions import GraphRegion, best_regions, keeps_its_value, read_back_in
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.graphs.variables import bind_first, is_read_outside, signature
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below, only_part

_STARVING = ("host_bound", "unexplained_time", "readback_in_loop", "sync_in_loop", "pageable_copy")
_REPLAY_NS, _LEAST_GAIN = 80_000, 0.1  # about what `fewest_launches` take, and the share of a step that is worth a try
_NOTE = "It adds cuda_graph.py, which records again whenever a shape, a mode or a number changes."


def offers(rules: GraphRules, evidence: Evidence, lines: list[SourceLine]) -> Iterator[Edit]:
    """`lines` are those of the findings that it answers. Another may have been given the launches' time."""
    observed = evidence.observed
    launches = max((facts.launches for facts in observed.lines.values()), default=0) / max(observed.steps, 1)
    if (launches / rules.fewest_launches - 1) * _REPLAY_NS > _LEAST_GAIN * evidence.step_ns:
        lines = lines or evidence.lines_of(rules.spelling.library, *_STARVING)
    if lines and not any(b"cuda_graph" in evidence.sources.read(path) for path in evidence.paths):
        line, apply = evidence.own_loop or lines[0], partial(_graph, rules, evidence)
        grade = max((Grade.ROUNDING, *(each.grade(evidence) for each in rules.enablers)), key=lambda each: each.rank)
        yield Edit("Run the step as one CUDA graph", line, grade, apply, _NOTE, Stage.LAUNCHES, replays=True)


def _graph(rules: GraphRules, evidence: Evidence, sources: Sources) -> Sources:
    rules.require_a_fit_program(evidence)
    _require_a_fit_program(rules, evidence)
    for enabler in rules.enablers:
        sources = enabler.rewritten(evidence, sources)
    regions = best_regions(rules, as_if_made(rules.enablers, evidence), sources)
    # From the bottom up, so that each is still found from its file's start.
    for region in sorted(regions, key=lambda each: -each.line):
        lines = sorted(each.line for each in regions if each.editing.file is region.editing.file)
        name = "step" if len(lines) == 1 else f"step_part_{lines.index(region.line) + 1}"
        sources = _with_a_graph(region.moved_to(sources), name)
    for region in regions:
        sources = _with_the_helper(region, regions, sources)
    return sources


def _with_a_graph(region: GraphRegion, name: str) -> Sources:
    evidence, file = region.editing.evidence, region.editing.file
    count = _move_host_work_below(region)
    carried = _set_attributes_below(region) | _pass_uploads_in(region)
    _return_below(region)
    editing = Editing(evidence, region.editing.done(), file.path)
    statements = editing.file.run_of_statements(region.line, count)
    return _in_a_function(region.rules, editing, region.form._replace(statements=statements), name, carried)


def _with_the_helper(region: GraphRegion, regions: list[GraphRegion], sources: Sources) -> Sources:
    file = region.editing.file
    part = next((each.form.helper for each in regions if each.form.helper), region.rules.helper)
    names = sorted({each.form.decorator for each in regions if each.editing.file is file})
    package = region.editing.function_facts(file.function_of(region.statements[0])).package
    editing = Editing(region.editing.evidence, sources, file.path)
    return with_added_file(editing, helper.NAME, helper.helper_from(part), names, package)


def _require_a_fit_program(rules: GraphRules, evidence: Evidence) -> None:
    observed = evidence.observed
    if observed.ranks > 1:
        raise Refusal("all ranks of a job would have to record at once")
    if observed.memory > rules.most_memory:
        raise Refusal("the GPU has too little memory left for a graph's own")


def _move_host_work_below(region: GraphRegion) -> int:
    """Gives how many statements the region then has."""
    editing, count = region.editing, len(region.statements)
    for statement in region.put_after:
        moved = Editing(editing.evidence, editing.sources, editing.file.path)
        arrays = read_back_in(region.rules, editing, statement)
        changing = [array for array in arrays if not keeps_its_value(region, array, statement)]
        taken = [_taken_now(region, moved, statement, array) for array in changing]
        if taken:
            editing.change(statement, partial(_with_body, editing.statements("; ".join(taken))[0].body))
            moved.change(statement, lambda each: each.with_changes(leading_lines=()))
        else:
            editing.remove(statement)
            count -= 1
        editing.insert_after(region.statements[-1], editing.file.code(moved.changed(statement)))
    return count


def _with_body(body: Any, statement: Any) -> Any:
    return statement.with_changes(body=body)


def _taken_now(region: GraphRegion, moved: Editing, statement: Any, array: cst.BaseExpression) -> str:
    """The assignment that keeps a tensor's present value, for a readback that is `moved` below."""
    editing, file, part = region.editing, region.editing.file, only_part(statement)
    target = part.targets[0].target if isinstance(part, cst.Assign) else None
    if isinstance(target, cst.Name) and file.parent(file.parent(array)) is getattr(part, "value", None):
        name = target.value
    else:
        name = editing.new_name(f"{array.value if isinstance(array, cst.Name) else 'value'}_now")
    moved.replace(array, name)
    return f"{name} = " + ("{0}" if isinstance(array, cst.Call) else region.rules.copied).format(file.code(array))


def _set_attributes_below(region: GraphRegion) -> dict[str, str]:
    """`self.loss = ...` becomes a variable, and the attribute is set once the graph has run.

    Gives the attributes that are read first, by the names of their variables.
    """
    editing, file = region.editing, region.editing.file
    own = [each for each in region.statements if each not in region.put_after]
    attributes = [node for statement in own for node in below(statement, cst.Attribute)]
    stored: dict[str, cst.Attribute] = {}
    carried = {}
    for node in attributes:
        assigned = isinstance(only_part(file.statement_of(node)), cst.Assign) and file.is_stored_to(node)
        if assigned and node.attr.value not in region.rules.in_place:
            stored.setdefault(file.code(node), node)
    for path, first in stored.items():
        name = editing.new_name(first.attr.value)
        for node in (node for node in attributes if file.code(node) == path):
            is_read = isinstance(file.parent(node), cst.AugAssign) or not file.is_stored_to(node)
            if is_read and file.line(node) <= file.lines(file.statement_of(first))[-1]:
                if file.is_conditional(node, next(each for each in own if file.is_in(node, each))):
                    raise Refusal(f"{file.where(node)} carries {path} from one step to the next, if it has a value")
                carried[name] = path
            editing.replace(node, name)
        editing.insert_after(region.statements[-1], f"{path} = {name}")
    return carried


def _return_below(region: GraphRegion) -> None:
    """Unless nothing is left to do between the graph and the return."""
    editing, last, file = region.editing, region.statements[-1], region.editing.file
    attributes = [node for statement in region.statements for node in below(statement, cst.Attribute)]
    bound = flow_of(file, region.statements).bound.values()
    is_shared = any(
        is_read_outside(editing, name, region.statements) or file.owner(name) is not file.function_of(last)
        for name in bound
    )
    if (returned := returned_by(last)) and (region.put_after or any(map(file.is_stored_to, attributes)) or is_shared):
        name = editing.new_name("result")
        target = cst.AssignTarget(cst.Name(name))
        editing.change(returned, lambda each: cst.Assign([target], each.value))
        editing.insert_after(last, f"return {name}")


def _pass_uploads_in(region: GraphRegion) -> dict[str, str]:
    """Gives their code, by the names of the parameters that stand for them."""
    editing, passed = region.editing, {}
    for value in uploads_to_a_model(region.rules, editing, region.statements[0]):
        passed[name := editing.new_name("on_gpu")] = editing.file.code(value)
        editing.replace(value, name)
    return passed


def _in_a_function(rules: GraphRules, editing: Editing, form: GraphForm, name: str, carried: dict[str, str]) -> Sources:
    statements = form.statements
    first, flow = statements[0], flow_of(editing.file, statements)
    given, results = signature(editing, statements, flow)
    given += [name for name in carried if name in flow.needed and name not in given]
    if returns := returned_by(statements[-1]):
        results = []
    elif rules.gives_a_result and not results:
        results = [name for name in flow.bound if name in flow.always_bound][-1:]
    bind_first(editing, first, [flow.needed.get(name) or flow.bound[name] for name in given if name not in carried])
    name, returned = editing.new_name(name, f"graphed_{name}"), ", ".join(results)
    _define(editing, form, f"def {name}({', '.join(given)})", returned)
    taker = "return " if returns else f"{returned} = " if results else ""
    editing.insert_after(first, f"\n{taker}{name}({', '.join(carried.get(each, each) for each in given)})")
    return reduce(Sources.retiring, flow.bound.keys() - results, editing.done())


def _define(editing: Editing, form: GraphForm, head: str, returned: str) -> None:
    """In the statements' place. Blank lines above them stay above, and their comments go in with them."""
    first, *rest = form.statements
    (definition,) = editing.statements(f"# {form.comment}\n@{form.decorator}\n{head}:\n    pass")
    blank = next((at for at, line in enumerate(first.leading_lines) if line.comment), len(first.leading_lines))
    body = [first.with_changes(leading_lines=first.leading_lines[blank:]), *rest]
    body += editing.statements(f"return {returned}") if returned else []
    above = [*first.leading_lines[:blank], *definition.leading_lines]
    editing.put_in_place_of(first, definition.with_changes(leading_lines=above, body=cst.IndentedBlock(body)))
    for statement in rest:
        editing.remove(statement)
