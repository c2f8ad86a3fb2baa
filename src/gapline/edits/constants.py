"""Makes an upload or an allocation once, where every step made the same one."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.array_calls import OF_THE_FORM
from gapline.edits.evidence import Evidence, LineFacts
from gapline.edits.kernel_arguments import may_be_written
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_in_use, require_unchanging_parts
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import LOOPS, PythonFile, below, method_name, only_part

_PATTERNS = ("pageable_copy", "alloc_in_loop", "round_trip")
# Calls that give the same for the same arguments.
_PURE = ("torch.tensor", "torch.from_numpy", "torch.as_tensor", "torch.Tensor", "numpy.array", "numpy.asarray", "len")
_PURE_METHODS = ("to", "cuda", "type", "float", "half", "long", "astype")
_CHOOSES_A_GPU = r"Device\(.*\)\.use\(|with .*\b([dD]evice\(|gpus\[)|\b(select_device|setDevice|set_device)\("


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    """One edit for all those of a function, as each alone may be too small to show a gain."""
    by_function = defaultdict(list)
    for line in evidence.lines_of(spelling.library, *_PATTERNS):
        editing = Editing(evidence, evidence.sources, line.path)
        if _constants_at(spelling, editing, line.number):
            by_function[line.path, editing.file.function_of(editing.file.statement_at(line.number))].append(line)
    for named in by_function.values():
        lines = list(dict.fromkeys([*named, *_lines_beside(spelling, evidence, named[0])]))
        apply = partial(rewritten_at, evidence, lines, partial(_make_once, spelling))
        answers = tuple(lead for lead in evidence.leads_of(spelling.library, *_PATTERNS) if lead.lines[0] in lines)
        title = "Make it once, before the steps"
        yield Edit(title, named[0], Grade.IDENTICAL, apply, stage=Stage.COPIES, answers=answers)


def _lines_beside(spelling: Spelling, evidence: Evidence, line: SourceLine) -> Iterator[SourceLine]:
    """The others of its block that were seen to upload a constant."""
    editing = Editing(evidence, evidence.sources, line.path)
    file = editing.file
    for statement in filter(only_part, file.parent(file.statement_at(line.number)).body):
        own = SourceLine(line.path, file.line(statement))
        if "host" in evidence.traced.get(str(own), LineFacts()).does and _constants_at(spelling, editing, own.number):
            yield own


def _constants_at(spelling: Spelling, editing: Editing, line: int) -> list[cst.Call]:
    """The outermost."""
    calls = [call for call in _made_at(spelling, editing, line) if _may_be_constant(editing, call)]
    return [call for call in calls if not any(call is not other and editing.file.is_in(call, other) for other in calls)]


def _made_at(spelling: Spelling, editing: Editing, line: int) -> list[cst.Call]:
    file = editing.file
    calls = file.calls_at(line)
    return [
        call for call in calls if spelling.is_upload(file, call) or spelling.name_of(file, call) in spelling.allocations
    ]


def _may_be_constant(editing: Editing, call: cst.Call) -> bool:
    """At first sight, which spares its owner a refusal for each batch that is uploaded."""
    file, loops = editing.file, editing.file.loops_around(call)
    inner = [each for each in below(call, cst.Call) if each is not call]
    pure = all(file.dotted(each) in _PURE or method_name(each) in _PURE_METHODS for each in inner)
    bindings = [each for name in file.variables_in(call) for each in file.mentions(name) if file.is_bound_here(each)]
    outermost = loops[-1] if loops else file.function_of(call)
    scope = editing.step_loop if editing.step_loop in loops else outermost
    return pure and not any(scope and file.is_in(each, scope) for each in bindings)


def _make_once(spelling: Spelling, editing: Editing, lines: list[int]) -> None:
    calls = dict.fromkeys(call for line in lines for call in _constants_at(spelling, editing, line))
    refusals, moved = [], defaultdict[cst.CSTNode, list[str]](list)
    for call in sorted(calls, key=editing.file.line):
        try:
            anchor = before_the_steps(editing, call)
            name = _name_for_constant(spelling, editing, call, anchor)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        moved[anchor].append(f"{name} = {editing.file.code(call)}")
        editing.replace(call, name)
    if not moved:
        raise refusals[0] if refusals else Refusal("another edit has changed that line")
    for anchor, assignments in moved.items():
        editing.insert_before(anchor, "\n".join(["# Made once, as it is the same in every step.", *assignments]))


def _name_for_constant(spelling: Spelling, editing: Editing, call: cst.Call, anchor: cst.CSTNode) -> str:
    """Refuses unless it is one."""
    file = editing.file
    allocates = spelling.name_of(file, call) in spelling.allocations
    for variable in file.variables_in(call):
        require_constant(editing, variable, anchor, [call])
    statement = only_part(file.statement_of(call))
    target = statement.targets[0].target if isinstance(statement, cst.Assign) and statement.value is call else None
    _require_reusable(editing, call, target, allocates=allocates)
    if allocates:
        return editing.new_name(f"{file.code(target) if target else 'spare'}_buffer")
    first = next((name.value for name in file.variables_in(call) if not file.dotted(name)), "constant")
    return editing.new_name(f"{first}_on_gpu")


def before_the_steps(editing: Editing, node: cst.CSTNode) -> Any:
    """The statement before which code runs once for many steps: the step's loop, or the function that it calls."""
    file, function = editing.file, editing.file.function_of(node)
    if editing.step_loop and file.is_in(node, editing.step_loop) and function is file.function_of(editing.step_loop):
        return editing.step_loop
    if loops := file.loops_around(node):
        return loops[-1]
    if function is None or file.is_method(function):
        raise Refusal("a method has no place for what is made once")
    names = file.variables_in(node)
    if given := next((name for name in names if file.owner(name) is function), None):
        raise Refusal(f"{given.value} has no value before {function.name.value} is called")
    if paths := files_in_use(editing.evidence, _CHOOSES_A_GPU):
        raise Refusal(f"{paths[0]} chooses a GPU, perhaps only after {function.name.value} is defined")
    return function


def require_constant(editing: Editing, name: cst.Name, anchor: cst.CSTNode, but_in: list[cst.CSTNode]) -> None:
    """From the anchor on, nothing may bind the variable, change what it holds, or hand that to code that could."""
    file = editing.file
    if file.is_conditional(name, anchor) or (isinstance(anchor, cst.FunctionDef) and file.may_be_none(name)):
        raise Refusal(f"{file.where(name)} may run only under a condition, without which it could fail")
    require_unchanging_parts(editing, name, anchor)
    if file.dotted(name) and not any(map(file.is_stored_to, mentions_from(file, name, anchor))):
        return
    is_array = _may_be_an_array(editing, name)
    for mention in mentions_from(file, name, anchor):
        if any(file.is_in(mention, node) for node in but_in):
            continue
        handed_on = is_array and getattr(getattr(file.parent(mention), "attr", None), "value", "") not in OF_THE_FORM
        if file.is_bound_here(mention) or file.is_changed_here(mention) or handed_on:
            raise Refusal(f"{file.where(mention)} may change {name.value}")
    for alias in file.aliases(name) if is_array else ():
        if change := next(filter(file.is_changed_here, mentions_from(file, alias, anchor)), None):
            raise Refusal(f"{file.where(change)} may change {alias.value}, and with it {name.value}")


def _may_be_an_array(editing: Editing, name: cst.Name) -> bool:
    """Or an object, of which an array is taken."""
    kinds = {editing.held(node).kind for node in (name, editing.file.parent(name))}
    return bool(kinds - {"int", "float", ""}) or not editing.evidence.observed.steps


def mentions_from(file: PythonFile, name: cst.Name, anchor: cst.CSTNode) -> Iterator[cst.Name]:
    """Those that may run while the anchor's loop does, or after its function is defined."""
    for mention in file.mentions(name):
        if isinstance(file.parent(mention), cst.Param) and file.owner(mention) is not anchor:
            continue
        function = file.function_of(mention)
        in_another_function = function is not None and not file.is_in(file.parent(anchor), function)
        is_below = not isinstance(anchor, LOOPS) and file.line(mention) >= file.line(anchor)
        if in_another_function or is_below or file.is_in(mention, anchor):
            yield mention


def _require_reusable(editing: Editing, call: cst.Call, target: cst.CSTNode | None, *, allocates: bool) -> None:
    """An upload must stay as it came, and a buffer must be done with when its step ends."""
    file = editing.file
    if target is None:
        in_place = isinstance(parent := file.parent(call), cst.Attribute) and parent.attr.value.endswith("_")
        if allocates or in_place or isinstance(parent, cst.Return) or may_be_written(editing, call):
            raise Refusal("what is made there may be changed or kept")
        return
    if not isinstance(target, cst.Name):
        raise Refusal(f"any code may change or keep {file.code(target)}")
    for mention in file.mentions(target):
        parent = file.parent(mention)
        appended = method_name(file.parent(parent)) in ("append", "put")
        kept = appended or isinstance(parent, cst.Assign | cst.Return | cst.Yield | cst.Element | cst.DictElement)
        is_changed = file.is_changed_here(mention) or may_be_written(editing, file.whole_path(mention))
        if file.is_read_here(mention) and (kept or (is_changed and not allocates)):
            raise Refusal(f"{file.where(mention)} changes or keeps {target.value}")
