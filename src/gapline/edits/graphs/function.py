"""Runs a step's statements as one CUDA graph.

output = model(data)             @cuda_graph
loss = criterion(output)         def step(data):
loss.backward()             →        ...the same statements...
optimizer.step()                     return loss
                                 loss = step(data)
"""

import re
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import libcst as cst

from gapline.edits.added_files import with_added_file
from gapline.edits.evidence import Evidence
from gapline.edits.flow import flow_of
from gapline.edits.graphs import helper
from gapline.edits.graphs.enablers import Enabler, as_if_made
from gapline.edits.graphs.hoisting import as_an_argument
from gapline.edits.graphs.obstacles import returned_by
from gapline.edits.graphs.regions import LEAST_GAIN, GraphRegion, best_regions
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.graphs.sinking import keeps_its_value, taken_by
from gapline.edits.graphs.variables import bind_first, is_read_outside, signature
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below, only_part

_WAITING = ("readback_in_loop", "sync_in_loop")
_REPLAY_NS = 80_000  # about what `fewest_launches` take
_NOTE = "It adds cuda_graph.py, which records again whenever a shape, a mode or a number changes."


def offers(rules: GraphRules, evidence: Evidence, lines: list[SourceLine]) -> Iterator[Edit]:
    """`lines` are those of the findings that it answers. Another may have been given the launches' time."""
    observed, library = evidence.observed, rules.spelling.library
    launches = max((facts.launches for facts in observed.lines.values()), default=0) / max(observed.steps, 1)
    # Most of what a wait costs is the time in which the host then launches onto an idle GPU.
    after_waits_ns = sum(lead.saving_ns for lead in evidence.leads_of(library, *_WAITING)) * bool(rules.on_the_host)
    if max((launches / rules.fewest_launches - 1) * _REPLAY_NS, after_waits_ns) > LEAST_GAIN * evidence.step_ns:
        lines = lines or evidence.lines_of(library, "host_bound", "unexplained_time", "pageable_copy", *_WAITING)
    if lines and not any(b"cuda_graph" in evidence.sources.read(path) for path in evidence.paths):
        line, apply = evidence.own_loop or lines[0], partial(_graph, rules, evidence)
        grade = max((Grade.ROUNDING, *(each.grade(evidence) for each in rules.enablers)), key=lambda each: each.rank)
        note = " ".join([_NOTE, *(each.note for each in rules.enablers if each.note and each.lines(evidence))])
        yield Edit("Run the step as one CUDA graph", line, grade, apply, note, Stage.LAUNCHES, replays=True)


def _planned(rules: GraphRules, evidence: Evidence, sources: Sources) -> tuple[list[GraphRegion], list[Enabler]]:
    """With only the enablers that those regions need."""
    enablers = [each for each in rules.enablers if each.lines(evidence)]
    while True:
        enabled = _enabled(enablers, evidence, sources)
        regions = best_regions(rules, as_if_made(enablers, evidence), enabled)
        needed = [each for each in enablers if any(any(map(region.runs, each.lines(evidence))) for region in regions)]
        if enabled.changed == _enabled(needed, evidence, sources).changed:
            return regions, needed
        enablers = needed


def _enabled(enablers: list[Enabler], evidence: Evidence, sources: Sources) -> Sources:
    return reduce(lambda version, enabler: enabler.rewritten(evidence, version), enablers, sources)


def _graph(rules: GraphRules, evidence: Evidence, sources: Sources) -> Sources:
    rules.require_a_fit_program(evidence)
    _require_a_fit_program(rules, evidence)
    regions, enablers = _planned(rules, evidence, sources)
    sources = regions[0].editing.sources
    # From the bottom up, so that each is still found from its file's start.
    for region in sorted(regions, key=lambda each: -each.line):
        lines = sorted(each.line for each in regions if each.editing.file is region.editing.file)
        name = "step" if len(lines) == 1 else f"step_part_{lines.index(region.line) + 1}"
        sources = _with_a_graph(region.moved_to(sources), name)
    parts = [rules.helper, *(each.form.helper for each in regions), *(each.helper for each in enablers)]
    content = helper.helper_from(*filter(None, parts))
    for region in regions:
        sources = _with_the_helper(region, regions, content, sources)
    return sources


def _with_a_graph(region: GraphRegion, name: str) -> Sources:
    evidence, file, run = region.editing.evidence, region.editing.file, region.run
    block = file.parent(region.statements[0])
    number = list(below(file.module, cst.IndentedBlock)).index(block)  # which nothing below its start changes
    start = list(block.body).index(region.statements[0]) + len(run.put_before)
    for statement in run.put_before:
        region.editing.insert_before(region.statements[0], file.code(statement).lstrip())
        region.editing.remove(statement)
    carried = _set_attributes_below(region) | _pass_inputs_in(region)
    count = _move_host_work_below(region) - len(run.put_before)
    _return_below(region)
    editing = Editing(evidence, region.editing.done(), file.path)
    statements = list(list(below(editing.file.module, cst.IndentedBlock))[number].body[start : start + count])
    return _in_a_function(region.rules, editing, region.form._replace(statements=statements), name, carried)


def _with_the_helper(region: GraphRegion, regions: list[GraphRegion], content: bytes, sources: Sources) -> Sources:
    file = region.editing.file
    names = sorted({each.form.decorator for each in regions if each.editing.file is file})
    package = region.editing.function_facts(file.function_of(region.statements[0])).package
    editing = Editing(region.editing.evidence, sources, file.path)
    return with_added_file(editing, helper.NAME, content, names, package)


def _require_a_fit_program(rules: GraphRules, evidence: Evidence) -> None:
    observed = evidence.observed
    if observed.ranks > 1:
        raise Refusal("all ranks of a job would have to record at once")
    if observed.memory > rules.most_memory:
        raise Refusal("the GPU has too little memory left for a graph's own")


def _move_host_work_below(region: GraphRegion) -> int:
    """Gives how many statements the region then has."""
    editing, count = region.editing, len(region.statements)
    for statement in region.run.put_after:
        moved = Editing(editing.evidence, editing.sources, editing.file.path)
        later = [each for each in region.statements if editing.file.lines(each)[-1] >= editing.file.line(statement)]
        later = [each for each in later if each is not statement]
        arrays = taken_by(region.rules, editing, statement)
        changing = [each for each in arrays if not keeps_its_value(region.rules, editing, each, statement, later)]
        taken = [_taken_now(region, moved, statement, array) for array in changing]
        if taken:
            editing.change(statement, partial(_with_body, editing.statements("; ".join(taken))[0].body))
            moved.change(statement, lambda each: each.with_changes(leading_lines=()))
        else:
            editing.remove(statement)
            count -= statement in region.statements
        editing.insert_after(region.statements[-1], editing.file.code(moved.changed(statement)))
    return count


def _with_body(body: Any, statement: Any) -> Any:
    return statement.with_changes(body=body)


def _taken_now(region: GraphRegion, moved: Editing, statement: Any, array: cst.BaseExpression) -> str:
    """The assignment that keeps a tensor's present value, for a readback that is `moved` below."""
    editing, file, part = region.editing, region.editing.file, only_part(statement)
    target = part.targets[0].target if isinstance(part, cst.Assign) else None
    is_its_value = file.parent(file.parent(array)) is getattr(part, "value", None)
    if isinstance(target, cst.Name) and is_its_value and _is_set_only_here(region, target):
        name = target.value
    else:
        name = editing.new_name(f"{array.value if isinstance(array, cst.Name) else 'value'}_now")
    moved.replace(array, name)
    spelling = region.rules.spelling
    is_new = isinstance(array, cst.Call | cst.BinaryOperation) and spelling.kept(array) == spelling.detached
    return f"{name} = " + ("{0}" if is_new else region.rules.copied).format(file.code(editing.changed(array)))


def _is_set_only_here(region: GraphRegion, target: cst.Name) -> bool:
    """And not read above, so that it can stand for the tensor until that is read back."""
    file = region.editing.file
    first, *others = (each for each in file.variables_in(*region.statements) if each.value == target.value)
    return first is target and not any(map(file.is_bound_here, others))


def _set_attributes_below(region: GraphRegion) -> dict[str, str]:
    """`self.loss = ...` becomes a variable, and the attribute is set once the graph has run.

    Gives the attributes that are read first, by the names of their variables.
    """
    editing, file = region.editing, region.editing.file
    taken = [array for each in region.run.put_after for array in taken_by(region.rules, editing, each)]
    own = sorted(region.run.held + taken, key=file.line)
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
    if (returned := returned_by(last)) and (
        region.run.put_after or any(map(file.is_stored_to, attributes)) or is_shared
    ):
        name = editing.new_name("result")
        target = cst.AssignTarget(cst.Name(name))
        editing.change(returned, lambda each: cst.Assign([target], each.value))
        editing.insert_after(last, f"return {name}")


def _pass_inputs_in(region: GraphRegion) -> dict[str, str]:
    """Gives their code, by the names of the parameters that stand for them."""
    editing, passed, shared = region.editing, dict[str, str](), dict[str, str]()
    for value in region.run.passed_in:
        if not (name := shared.get(code := editing.file.code(value), "")):
            held = [(each.value, editing.held(each)) for each in editing.file.variables_in(value)]
            arrays = [name for name, each in held if each.kind and not each.is_a_number]
            source = next(iter(arrays or [name for name, each in held if not each.same and each.kind]), "value")
            suffix = "part" if isinstance(value, cst.Subscript) else "on_gpu"
            name = editing.new_name(code.replace(".", "_") if re.fullmatch(r"\w+\.\w+", code) else f"{source}_{suffix}")
            passed[name] = as_an_argument(region.rules, editing, value, region.run.held)
        if isinstance(value, cst.Name | cst.Attribute):
            shared[code] = name
        editing.replace(value, name)
    return passed


def _in_a_function(rules: GraphRules, editing: Editing, form: GraphForm, name: str, carried: dict[str, str]) -> Sources:
    statements = form.statements
    first, flow = statements[0], flow_of(editing.file, statements)
    given, results = signature(rules, editing, statements, flow)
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
    editing.retired |= flow.bound.keys() - results
    return editing.done()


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
