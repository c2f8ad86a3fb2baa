"""Makes one kernel of element-wise operations in a row.

t = a * b
u = t / (c + 1)      →      u = compute_u(a, b, c)
"""

import ast
import textwrap
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import libcst as cst

from gapline.edits.added_files import with_added_file
from gapline.edits.evidence import Evidence
from gapline.edits.flow import flow_of
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.naming import name_for
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sharing import all_calls_of
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import PythonFile, below, only_part
from gapline.libraries.cupy.edits.elementwise import leeway_of, operations_in, parameters_of
from gapline.libraries.cupy.edits.fusible import FEWEST_OPERATIONS, Fusible, fusible_in

_GUARD = Path(__file__).with_name("guarded_fuse.py")
_NOTE = f"It adds {_GUARD.name}, which runs the operations as written for arguments that `cupy.fuse` would get wrong."
_COMMENT = "One kernel for all these element-wise operations, and so one pass over memory."
_WHERE_IT_IS_OPTIONAL = """
try:
    from cupy import fuse
except ImportError:
    def fuse():
        return lambda function: function
"""


def offers(evidence: Evidence) -> Iterator[Edit]:
    """One edit for all the step's lines, as a finding names only the costliest."""
    large, small = evidence.lines_of("cupy", "unfused_elementwise"), evidence.lines_of("cupy", "launch_bound")
    if not (named := [*large, *small]):
        return
    costly = [line for line, facts in evidence.traced.items() if (facts.launches if small else facts.passes)]
    lines = [*named, *(SourceLine.parse(line) for line in costly if line in evidence.observed.lines)]
    editings = {line.path: Editing(evidence, evidence.sources, line.path) for line in lines}
    lines = list(dict.fromkeys([*lines, *(each for line in lines for each in _callers(editings[line.path], line))]))
    if lines := [line for line in lines if any(_to_fuse(editings[line.path], [line.number]))]:
        first = next((line for line in named if line in lines), named[0])
        stage = Stage.KERNELS if large else Stage.LAUNCHES  # where a graph, which comes first, may make it needless
        is_observed = bool(evidence.observed.steps)
        apply = partial(rewritten_at, evidence, lines, _fuse_with_a_guard if is_observed else _fuse)
        yield Edit(
            "Fuse the element-wise operations", first, Grade.ROUNDING, apply, note=_NOTE * is_observed, stage=stage
        )


def _callers(editing: Editing, line: SourceLine) -> list[SourceLine]:
    """Of an element-wise function, whose operations may be fused with theirs."""
    function = editing.file.function_of(editing.file.statement_at(line.number))
    callers = editing.function_facts(function).callers if function and operations_in(editing, function) else ()
    return [each for each in map(SourceLine.parse, callers) if each.path == line.path]


def _to_fuse(editing: Editing, lines: list[int]) -> tuple[list[cst.FunctionDef], list[Fusible]]:
    """A line's whole function, if it is nothing but such operations, or else what the line has a part in."""
    file, functions, fusibles = editing.file, [], list[Fusible]()
    for statement in map(file.statement_at, sorted(lines)):
        function = file.function_of(statement)
        if any("fuse" in file.code(each) or "jit" in file.code(each) for each in getattr(function, "decorators", ())):
            continue
        if function and _can_be_decorated(editing, function):
            functions.append(function)
        elif only_part(statement):
            beside = fusible_in(editing, file.parent(statement))
            fusibles += [each for each in beside if statement in map(file.statement_of, each.values)]
    return list(dict.fromkeys(functions)), list(dict.fromkeys(fusibles))


def _can_be_decorated(editing: Editing, function: cst.FunctionDef) -> bool:
    """A fused function takes no keyword, has no array as a default, and cannot be pickled."""
    if function.decorators or operations_in(editing, function) < FEWEST_OPERATIONS:
        return False
    try:
        calls = all_calls_of(editing, function)
    except Refusal:
        return False
    given = [[not (each.keyword or each.star) for each in call.args] for call in calls]
    return bool(calls) and all(each == [True] * len(function.params.params) for each in given)


def _fuse_with_a_guard(editing: Editing, lines: list[int]) -> Sources:
    _fuse(editing, lines)
    package = editing.function_facts(editing.file.function_of(editing.file.statement_at(lines[0]))).package
    return with_added_file(editing, _GUARD.name, _GUARD.read_bytes(), [_GUARD.stem], package)


def _fuse(editing: Editing, lines: list[int]) -> None:
    functions, fusibles = _to_fuse(editing, lines)
    if not (functions or fusibles):
        raise Refusal("another edit has changed those lines")
    fuse, defined = _name_of_decorator(editing), dict[tuple[str, str], str]()
    for function in functions:
        if not _runs_only_within(editing, function, fusibles):
            editing.decorate(function, _decorator(editing, fuse, parameters_of(editing, function)))
            editing.explain(function, _COMMENT)
    for fusible in fusibles:
        operands, body = _as_a_function(editing, fusible)
        decorator = _decorator(editing, fuse, operands, in_place=isinstance(fusible.last, cst.AugAssign))
        definition = f"({', '.join(operands)}):\n{textwrap.indent(body, '    ')}"
        if (key := (decorator, definition)) not in defined:
            comment, name = f"# {_COMMENT}\n" * (not defined), _name_for_function(editing.file, fusible.last)
            defined[key] = editing.new_name(name, *(f"{name}_from_{each}" for each in sorted(operands, key=len)))
            editing.insert_after_imports(f"\n\n{comment}@{decorator}\ndef {defined[key]}{definition}")
        _retire_what_is_left_behind(editing, fusible)
        _call_in_place_of(editing, fusible, f"{defined[key]}({', '.join(map(editing.file.code, operands.values()))})")


def _runs_only_within(editing: Editing, function: cst.FunctionDef, fusibles: list[Fusible]) -> bool:
    """In the steps. Then it is traced as a part of those."""
    file = editing.file
    within = [each for fusible in fusibles for each in _own_names(editing, fusible)]
    uses = [each for each in file.mentions(function.name) if file.is_read_here(each) and editing.facts(each).visits]
    return bool(uses) and all(each in within for each in uses)


def _name_of_decorator(editing: Editing) -> str:
    """With nothing observed the edit is only a suggestion, and nothing is known that a guard could check."""
    file = editing.file
    if editing.evidence.observed.steps:
        if file.free_name(_GUARD.stem) != _GUARD.stem and f"import {_GUARD.stem}" not in file.module.code:
            raise Refusal(f"{file.path} has a {_GUARD.stem} of its own")
        return _GUARD.stem
    if file.surely_imports("cupy"):
        return f"{file.name_for('cupy')}.fuse"
    if "from cupy import fuse" not in file.module.code:
        if file.free_name("fuse") != "fuse":
            raise Refusal(f"{file.path} has a fuse of its own")
        editing.insert_after_imports(_WHERE_IT_IS_OPTIONAL)
    return "fuse"


def _decorator(editing: Editing, name: str, operands: dict[str, cst.CSTNode], in_place: bool = False) -> str:
    leeway = leeway_of(editing, operands) if name == _GUARD.stem else {}
    arguments = [f'{keyword}="{" ".join(names)}"' for keyword, names in leeway.items() if names]
    return f"{name}({', '.join(arguments + ['in_place=True'] * in_place)})"


def _name_for_function(file: PythonFile, last: cst.CSTNode) -> str:
    """After where its result goes. It is also its kernel's name, in C."""
    user = file.parent(last)
    if isinstance(last, cst.AugAssign):
        name = f"update_{name_for(file, last.target)}"
    elif isinstance(user, cst.AugAssign):
        name = f"change_of_{name_for(file, user.target)}"
    elif isinstance(user, cst.Assign):
        name = f"compute_{name_for(file, user.targets[0].target)}"
    elif isinstance(user, cst.Return) and (function := file.function_of(last)):
        name = f"result_of_{function.name.value.strip('_')}"
    elif isinstance(user, cst.Arg):
        name = f"input_of_{name_for(file, file.parent(user).func)}"
    else:
        name = f"compute_{name_for(file, last)}"
    return name if name.isascii() else "fused"


def _own_names(editing: Editing, fusible: Fusible) -> list[cst.Name]:
    """The variables that its function will name as they are."""
    file = editing.file
    handed_in = file.variables_in(*(each for each in fusible.operands(editing) if not isinstance(each, cst.Name)))
    return [each for each in file.variables_in(*fusible.assignments, *fusible.values) if each not in handed_in]


def _as_a_function(editing: Editing, fusible: Fusible) -> tuple[dict[str, cst.CSTNode], str]:
    """What is given for each of its parameters, and its body. A call may give something else each time."""
    file, last, names, given = editing.file, fusible.last, dict[object, str](), dict[str, cst.CSTNode]()
    inner, updates = Editing(editing.evidence, editing.sources, file.path), isinstance(last, cst.AugAssign)
    taken = {each.value for each in _own_names(editing, fusible)}
    for operand in [*([last.target] if updates else []), *fusible.operands(editing)]:
        code, line = file.code(operand), file.line(file.statement_of(operand))
        if any(file.code(each.targets[0].target) == code and file.line(each) < line for each in fusible.assignments):
            continue
        if (key := operand if any(below(operand, cst.Call)) else code) not in names:
            if isinstance(operand, cst.Name) and file.is_variable(operand):
                names[key] = operand.value
            else:
                wanted = name_for(file, operand)
                numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
                names[key] = next(each for each in numbered if each not in taken)
            taken.add(names[key])
            given[names[key]] = operand
        inner.replace(operand, names[key])
    lines = [file.code(inner.changed(each)) for each in (*fusible.assignments, last)]
    lines[-1] = f"{lines[-1]}\nreturn {next(iter(given))}" if updates else f"return ({lines[-1]})"
    return given, ast.unparse(ast.parse("\n".join(lines)))


def _retire_what_is_left_behind(editing: Editing, fusible: Fusible) -> None:
    """A variable that is also bound further up now ends a step with that value, which nothing reads."""
    file = editing.file
    rebound = flow_of(file, [file.statement_of(fusible.last)]).bound
    targets = [each.targets[0].target for each in fusible.assignments]
    for name in targets:
        is_bound_above = any(file.is_bound_here(each) and each not in targets for each in file.mentions(name))
        if is_bound_above and name.value not in rebound:
            editing.retired.add(name.value)


def _call_in_place_of(editing: Editing, fusible: Fusible, call: str) -> None:
    """The comments of the assignments that go stay above it."""
    if isinstance(fusible.last, cst.AugAssign):
        target = cst.AssignTarget(fusible.last.target)  # as a sum that begins as a number is bound anew
        editing.change(fusible.last, lambda _: cst.Assign([target], editing.expression(call)))
    else:
        editing.swap(fusible.last, call)
    if gone := [editing.file.statement_of(each) for each in fusible.assignments]:
        last, above = editing.file.statement_of(fusible.last), list[Any]()
        for statement in gone:
            above += [line for line in statement.leading_lines if line.comment or statement is gone[0]]
            above += [cst.EmptyLine(comment=each) for each in below(statement.trailing_whitespace, cst.Comment)]
            editing.remove(statement)
        above += [line for line in last.leading_lines if line.comment]
        editing.change(last, lambda each: each.with_changes(leading_lines=above))
