"""Runs a step's statements as one compiled call.

                                         @jax.jit
key, noise = jax.random.split(key)       def step(key, weights):
slope = gradient(weights, noise)    →        ...the same statements...
weights = weights - 0.1 * slope              return key, weights
                                         key, weights = step(key, weights)
"""

from collections.abc import Iterator
from functools import partial
from keyword import iskeyword
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.variables import is_read_outside
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import is_called_in_a_loop, readers_elsewhere
from gapline.edits.purity import require_pure
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below, key_of
from gapline.edits.values import spelled
from gapline.libraries.jax.edits.callees import seen_under
from gapline.libraries.jax.edits.tracing import NoWorkOfJax, TracedRun

_PATTERNS = ("launch_bound", "unfused_elementwise", "host_bound", "unexplained_time", "readback_in_loop")
_FEWEST_CALLS = 2  # of JAX, where one compiled call is to take their place
_COMMENT = "Compiled as a whole, so that XLA can fuse its operations and launch them together."
_OPERATIONS = (cst.Call, cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.Subscript, cst.AugAssign)


class _Run(NamedTuple):
    statements: list[Any]
    trace: TracedRun
    results: list[str]


def offers(evidence: Evidence) -> Iterator[Edit]:
    lines = [line for lead in evidence.leads if lead.pattern in _PATTERNS for line in lead.lines]
    if not evidence.observed.steps:
        for line in evidence.lines_of("jax", "launch_bound", "unfused_elementwise")[:1]:
            apply = partial(_decorate, evidence, line)
            yield Edit("Compile the function with `jax.jit`", line, Grade.ROUNDING, apply, stage=Stage.LAUNCHES)
    elif lines and evidence.own_loop and any(_plan(evidence, evidence.sources)):
        apply = partial(_compile, evidence)
        yield Edit("Compile the step with `jax.jit`", evidence.own_loop, Grade.ROUNDING, apply, stage=Stage.LAUNCHES)


def _decorate(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    """With only a trace, nothing tells which variables hold arrays."""
    editing = Editing(evidence, sources, line.path)
    file, function = editing.file, editing.file.function_of(editing.file.statement_at(editing.now(line)))
    if function is None or function.decorators or file.is_method(function):
        raise Refusal("only a plain function can take `jax.jit` as it stands")
    require_pure(editing, function)
    if branch := next(below(function, cst.If), None) or next(below(function, cst.While), None):
        raise Refusal(f"{file.where(branch)} may branch on a value that `jax.jit` would hide")
    editing.decorate(function, f"{editing.module_name('jax')}.jit")
    editing.explain(function, _COMMENT)
    return editing.done()


def _plan(evidence: Evidence, sources: Sources) -> tuple[list[_Run], list[Refusal]]:
    """From the loop inwards. The refusals are for statements with calls of the user's that might have gained."""
    editing = Editing(evidence, sources, getattr(evidence.own_loop, "path", ""))
    runs, refusals = list[_Run](), list[Refusal]()
    blocks = [(editing, editing.step_loop.body)] if editing.step_loop else []
    for editing, block in blocks:
        left = list(block.body) if isinstance(block, cst.IndentedBlock) else []
        while left:
            run, refusal = _longest_run(editing, left)
            if run and _calls_in(run) >= _FEWEST_CALLS:
                runs.append(run)
                left = left[len(run.statements) :]
                continue
            statement = left.pop(0)
            blocks += [each for each in _blocks_under(editing, statement) if all(each[1] is not e for _, e in blocks)]
            if refusal and not (run or isinstance(refusal, NoWorkOfJax)) and any(seen_under(editing, statement)):
                refusals.append(refusal)
    return runs, refusals


def _blocks_under(editing: Editing, statement: Any) -> Iterator[tuple[Editing, Any]]:
    """Those that run in every step, outside any trace."""
    if isinstance(statement, cst.With | cst.For | cst.If | cst.Else):
        if editing.times_entered(statement.body) >= editing.evidence.observed.steps - 1:
            yield editing, statement.body
        if isinstance(statement, cst.If):
            yield from _blocks_under(editing, statement.orelse)
    elif isinstance(statement, cst.SimpleStatementLine):
        for own, function in seen_under(editing, statement):
            if isinstance(function, cst.FunctionDef) and not own.function_facts(function).in_library_call:
                yield own, function.body


def _longest_run(editing: Editing, statements: list[Any]) -> tuple[_Run | None, Refusal | None]:
    """From the first. All that it binds for other code must come out of `jax.jit` as it was."""
    trace, best = TracedRun(editing, _anchor(editing, statements[0])), None
    for count, statement in enumerate(statements, 1):
        try:
            trace.add(statement)
        except Refusal as refusal:
            return best, refusal
        results = [code for code in trace.bound if _is_needed(trace, code, statements[:count])]
        if results and all(trace.can_come_out(trace.bound[code]) for code in results):
            best = _Run(statements[:count], trace.so_far(), results)
    return best, None


def _is_needed(trace: TracedRun, code: str, statements: list[Any]) -> bool:
    editing, node = trace.editing, trace.bound[code]
    given = editing.file.variables_in(*trace.arrays.values(), *trace.from_the_host)
    if not isinstance(node, cst.Name) or any(code == each.value for each in given):
        return True
    is_shared = editing.file.owner(node) is not editing.file.function_of(node)
    return is_shared or is_read_outside(editing, node, statements) or bool(readers_elsewhere(editing, node))


def _anchor(editing: Editing, statement: Any) -> cst.CSTNode:
    """The statement before which the function is defined. Each new definition would be compiled anew."""
    file, loops = editing.file, editing.file.loops_around(statement)
    if loops and editing.step_loop in loops and not is_called_in_a_loop(editing):
        return loops[-1]  # type: ignore[no-any-return]
    return next(each for each in file.module.body if file.is_in(statement, each))


def _calls_in(run: _Run) -> int:
    """At the least. A function that is not compiled makes many."""
    editing, file, outside = run.trace.editing, run.trace.editing.file, run.trace.from_the_host
    nodes = [node for statement in run.statements for node in below(statement, cst.CSTNode)]
    work = [node for node in nodes if isinstance(node, _OPERATIONS) and run.trace.is_of_jax(node)]
    work = [node for node in work if not any(file.is_in(node, each) for each in outside)]
    called = [node.func for node in work if isinstance(node, cst.Call)]
    is_one_call = all(editing.held(each).kind == "jitted" or file.dotted(each).startswith("jax.") for each in called)
    return len(work) + (not is_one_call)


def _compile(evidence: Evidence, sources: Sources) -> Sources:
    runs, refusals = _plan(evidence, sources)
    if not runs:
        raise refusals[0] if refusals else Refusal("another edit has changed those lines")
    for path in dict.fromkeys(run.trace.editing.file.path for run in runs):
        editing = Editing(evidence, sources, path)
        own = [run for run in runs if run.trace.editing.file.path == path]
        for run in sorted(own, key=lambda each: editing.file.line(each.statements[0])):
            _in_a_function(editing, run)
            editing.retired |= run.trace.bound.keys() - run.results
        sources = editing.done()
    return sources


def _in_a_function(editing: Editing, run: _Run) -> None:
    file, trace = editing.file, run.trace
    inner, names = Editing(editing.evidence, editing.sources, file.path), dict[object, str]()

    def name_for(node: cst.CSTNode) -> str:
        """A call may give something else each time."""
        key = node if any(below(node, cst.Call)) else spelled(file, node)
        if key not in names:
            part = node.attr.value if isinstance(node, cst.Attribute) else str(key_of(node) or "")
            plain = "size" if trace.from_the_host.get(node) else "given"
            wanted = part if part.isidentifier() and not iskeyword(part) else plain
            is_free = wanted == part and all(wanted != each.value for each in own_names)
            is_free = is_free and wanted not in names.values()
            names[key] = node.value if isinstance(node, cst.Name) else wanted if is_free else inner.new_name(wanted)
        return names[key]

    own_names = file.variables_in(*run.statements)
    for node in (*trace.mentions, *trace.from_the_host):
        inner.replace(node, name_for(node))
    given = {name_for(node): file.code(node) for node in (*trace.arrays.values(), *trace.from_the_host)}
    static = dict.fromkeys(name_for(node) for node, is_static in trace.from_the_host.items() if is_static)
    decorator = f"{editing.module_name('jax')}.jit"
    if static:
        decorator = f"{editing.module_name('functools')}.partial({decorator}, static_argnames={list(static)})"
    name, returned = editing.new_name("step", "compiled_step"), [name_for(trace.bound[code]) for code in run.results]
    first, *rest = [inner.changed(each) for each in run.statements]
    blank = next((at for at, line in enumerate(first.leading_lines) if line.comment), len(first.leading_lines))
    (definition,) = editing.statements(f"# {_COMMENT}\n@{decorator}\ndef {name}({', '.join(given)}):\n    pass")
    body = [first.with_changes(leading_lines=first.leading_lines[blank:]), *rest]
    body += editing.statements(f"return {', '.join(returned)}")
    editing.put_before(trace.anchor, [definition.with_changes(body=cst.IndentedBlock(body))])
    results = [file.code(trace.bound[code]) for code in run.results]
    (call,) = editing.statements(f"{', '.join(results)} = {name}({', '.join(given.values())})")
    editing.put_in_place_of(run.statements[0], call.with_changes(leading_lines=first.leading_lines[:blank]))
    for statement in run.statements[1:]:
        editing.remove(statement)
