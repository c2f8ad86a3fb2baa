"""Finds the runs of statements that a CUDA graph can hold, and that launch the most."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.obstacles import LEAVES_OR_DEFINES, callees, obstacle, read_too_soon, uploads_to_a_model
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import Sources
from gapline.edits.syntax import LOOPS, below, method_name, only_part

_LEAST_SHARE, _LEAST_OWN_SHARE = 0.3, 0.1  # of the step's launches, for all graphs together and for each
_MOST_CALLS = 2  # in a step, of a model's own function. More are those of its layers, which would each need a graph
_TAKES_MODELS_APART = (
    r"jit\.(script|trace)|onnx\.export|to_(onnx|torchscript)|torch\.(export|fx|func|vmap)\b|functorch"
    r"|(?<!\bre)\.compile\b|\bDataParallel"
)
_UNSTEADY = frozenset({"varies", "sometimes"})
_LOGGING_METHODS = re.compile(r"append|extend|update|write|log|info|debug|add_scalars?|set_postfix|set_description")
_LOGGING_FUNCTIONS = re.compile(
    r"print|len|float|int|round|sum|min|max|abs|str|dict|(math|time|logging|tqdm)\..*|numpy\.\w+|(wandb|mlflow)\.log.*"
)


class GraphRegion(NamedTuple):
    rules: GraphRules
    editing: Editing
    form: GraphForm
    put_after: list[Any]  # those of its statements that are for the host, and can wait until the graph has run

    @property
    def statements(self) -> list[Any]:
        return self.form.statements

    @property
    def line(self) -> int:
        return self.editing.file.line(self.statements[0])

    @property
    def held_statements(self) -> list[Any]:
        return [each for each in self.statements if each not in self.put_after]

    @property
    def launches(self) -> float:
        return self.form.worth * sum(_launches(self.rules, self.editing, each) for each in self.held_statements)

    @property
    def times_entered(self) -> int:
        return self.editing.times_entered(self.editing.file.parent(self.statements[0]))

    def moved_to(self, sources: Sources) -> "GraphRegion":
        """In a version that has changed only below it."""
        editing = Editing(self.editing.evidence, sources, self.editing.file.path)
        statements = editing.file.run_of_statements(self.line, len(self.statements))
        put_after = [new for old, new in zip(self.statements, statements, strict=True) if old in self.put_after]
        return GraphRegion(self.rules, editing, self.form._replace(statements=statements), put_after)

    def holds(self, other: "GraphRegion") -> bool:
        """Whether the other's work, or a part of it, is done within this one."""
        called = [function for each in self.statements for _, function in callees(self.editing, each)]
        file = other.editing.file
        return any(file.is_in(theirs, own) for theirs in other.statements for own in (*self.statements, *called))


def best_regions(rules: GraphRules, evidence: Evidence, sources: Sources) -> list[GraphRegion]:
    """None lies within another."""
    regions, obstacles = list[GraphRegion](), list[tuple[float, str]]()
    for editing, block in _blocks(evidence, sources):
        for statements in _runs(rules, editing, block, obstacles):
            regions += _regions(rules, editing, statements)
    total = max((facts.launches for facts in evidence.observed.lines.values()), default=0)
    chosen: list[GraphRegion] = []
    for region in sorted(regions, key=_merit)[::-1]:
        least = max(rules.fewest_launches * region.form.worth * region.times_entered, _LEAST_OWN_SHARE * total, 1)
        if region.launches < least or any(each.holds(region) or region.holds(each) for each in chosen):
            continue
        if reason := read_too_soon(rules, region.editing, region.held_statements):
            obstacles.append((region.launches, reason))
        else:
            chosen.append(region)
    if chosen and sum(each.launches for each in chosen) >= _LEAST_SHARE * total:
        return chosen
    raise Refusal(max(obstacles)[1] if obstacles else "no run of your own statements launches most of the step's work")


def _merit(region: GraphRegion) -> tuple[float, ...]:
    """Of equal ones, one graph for a whole inner loop is better than one for each turn, and a model is left as it is.

    Then comes the innermost, whose own variables stay in sight.
    """
    editing = region.editing
    in_a_model = editing.function_facts(editing.file.function_of(region.statements[0])).in_library_call
    return region.launches, -region.times_entered, not in_a_model


def _runs(rules: GraphRules, editing: Editing, block: list[Any], obstacles: list[Any]) -> Iterator[list[Any]]:
    """Those between the statements that no graph can hold. The reasons for that go to `obstacles`."""
    start = 0
    for end, statement in enumerate(block):
        reason = obstacle(rules, editing, statement, block[start:end])
        if reason and uploads_to_a_model(rules, editing, statement) and not obstacle(rules, editing, statement, []):
            yield block[start:end]
            start = end
        elif reason and not _can_wait(rules, editing, statement, block[end + 1 :]):
            yield block[start:end]
            is_simple = isinstance(statement, cst.SimpleStatementLine)  # or a statement within it says more
            obstacles.append((_launches(rules, editing, statement) * is_simple, reason))
            start = end + 1
    yield block[start:]


def _blocks(evidence: Evidence, sources: Sources) -> Iterator[tuple[Editing, list[Any]]]:
    """Those that run in most steps, outermost first."""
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
                entered = editing.times_entered(block)
                is_usual = entered > 1 or any(map(editing.runs_in_every_step, block.body))
                if file.function_of(block) is function and is_usual and entered <= most:
                    yield editing, list(block.body)


def _launches(rules: GraphRules, editing: Editing, statement: Any) -> int:
    """With nothing observed, a statement counts if a finding names it."""
    if editing.evidence.observed.steps:
        return editing.facts(statement).launches
    named = editing.evidence.lines_of(rules.spelling.library, "launch_bound")
    return any(line.path == editing.file.path and editing.now(line) in editing.file.lines(statement) for line in named)


def _can_wait(rules: GraphRules, editing: Editing, statement: Any, later: list[Any]) -> bool:
    """Whether it logs values or fetches the next batch, and the work after it does without."""
    file, arrays = editing.file, read_back_in(rules, editing, statement)
    if not (_only_logs(rules, editing, statement, arrays) or _fetches(editing, statement)):
        return False
    working = [
        at
        for at, each in enumerate(later)
        if _launches(rules, editing, each) and not obstacle(rules, editing, each, later)
    ]
    passed = [each for each in later[: max(working, default=-1) + 1] if not read_back_in(rules, editing, each)]
    used = {name.value for name in file.variables_in(*passed)}
    written = {name.value for name in file.variables_in(*passed) if _is_written(editing, name)}
    for name in _outside(editing, statement, arrays):
        if name.value in (used if _is_written(editing, name) else written):
            return False
        is_on_gpu = editing.held(name).kind in rules.on_the_gpu and not _is_written(editing, name)
        if is_on_gpu and not _is_a_result(rules, editing, name, statement):
            return False
    return True


def _is_written(editing: Editing, name: cst.Name) -> bool:
    return editing.file.is_bound_here(name) or editing.file.is_changed_here(name)


def _outside(editing: Editing, statement: Any, arrays: list[cst.BaseExpression]) -> list[cst.Name]:
    """Its variables but for those of the arrays, whose values are taken where it stands."""
    file = editing.file
    return [name for name in file.variables_in(statement) if not any(file.is_in(name, array) for array in arrays)]


def _fetches(editing: Editing, statement: Any) -> bool:
    does = editing.facts(statement).does
    return isinstance(only_part(statement), cst.Assign) and "host" in does and not does & {"autograd", *_UNSTEADY}


def _only_logs(rules: GraphRules, editing: Editing, statement: Any, arrays: list[cst.BaseExpression]) -> bool:
    """Any other code might look at the weights, or stop the program, and would then do so one update later."""
    file, nodes = editing.file, list(below(statement, cst.CSTNode))
    if any(isinstance(node, (*LEAVES_OR_DEFINES, *LOOPS)) for node in nodes) or rules.must_stay(editing, statement):
        return False
    names = _outside(editing, statement, arrays)
    if isinstance(statement, cst.If):  # which may not have run, so nothing but its text tells what it does
        reads_back = any(rules.spelling.read_back(file, node) for node in nodes)
        return reads_back and all(_logs(editing, name) or _is_plain(rules, editing, name, statement) for name in names)
    called = [name for name in names if file.is_called(file.whole_path(name))]
    is_steady = not editing.facts(statement).does & _UNSTEADY
    return bool(arrays) and is_steady and all(_logs(editing, each) for each in called)


def _logs(editing: Editing, name: cst.Name) -> bool:
    file, path = editing.file, editing.file.whole_path(name)
    if imported := file.dotted(path):
        return bool(_LOGGING_FUNCTIONS.fullmatch(imported))
    call = file.parent(path)
    return file.is_called(path) and bool(call.args and _LOGGING_METHODS.fullmatch(method_name(call)))


def _is_plain(rules: GraphRules, editing: Editing, name: cst.Name, statement: Any) -> bool:
    """A number, a length, or a result of this step."""
    file, path = editing.file, editing.file.whole_path(name)
    is_counted = isinstance(user := file.parent(path), cst.Arg) and file.dotted(file.parent(user)) == "len"
    return is_counted or editing.held(path).is_a_number or _is_a_result(rules, editing, name, statement)


def _is_a_result(rules: GraphRules, editing: Editing, name: cst.Name, statement: Any) -> bool:
    """A tensor that the statements above have computed, and so no weight under another name."""
    file, block = editing.file, list(editing.file.parent(statement).body)
    above = file.variables_in(*block[: block.index(statement)])
    bindings = [each for each in above if each.value == name.value and file.is_bound_here(each)]
    return (
        editing.held(name).kind == rules.on_the_gpu[0]
        and bool(bindings)
        and all(editing.facts(each).launches for each in bindings)
    )


def keeps_its_value(region: GraphRegion, array: cst.BaseExpression, statement: Any) -> bool:
    """From the statement to the region's end. A function that is given it might change it."""
    editing, file = region.editing, region.editing.file
    if not (isinstance(array, cst.Name) and _is_a_result(region.rules, editing, array, statement)):
        return False
    later = file.variables_in(*region.statements[region.statements.index(statement) + 1 :])
    mentions = [name for name in later if name.value == array.value]
    is_unshared = not file.aliases(array)
    return is_unshared and not any(
        _is_written(editing, name) or isinstance(file.parent(name), cst.Arg) for name in mentions
    )


def read_back_in(rules: GraphRules, editing: Editing, statement: Any) -> list[cst.BaseExpression]:
    """The tensors that a simple statement reads back whenever it runs."""
    file, found = editing.file, list[cst.BaseExpression]()
    for call in below(statement, cst.Call) if only_part(statement) else ():
        array = rules.spelling.read_back(file, call)
        if array and not editing.held(array).is_a_number:
            found += [] if any(file.is_in(array, outer) for outer in found) else [array]
    conditional = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda)
    return [] if any(isinstance(each, conditional) for array in found for each in file.around(array)) else found


def _regions(rules: GraphRules, editing: Editing, statements: list[Any]) -> Iterator[GraphRegion]:
    waiting = [each for at, each in enumerate(statements) if obstacle(rules, editing, each, statements[:at])]

    def trimmed(run: list[Any]) -> list[Any]:
        """From the first statement that works on the GPU to the last."""
        working = [each for each in run if _launches(rules, editing, each) and each not in waiting]
        working += [each for each in rules.belonging(editing, run, working) if each not in waiting]
        places = [at for at, each in enumerate(run) if each in working]
        return run[places[0] : places[-1] + 1] if places else []

    whole = trimmed(statements)
    for form in rules.forms(editing, whole) if whole else ():
        if kept := trimmed(form.statements):
            yield GraphRegion(
                rules, editing, form._replace(statements=kept), [each for each in kept if each in waiting]
            )
