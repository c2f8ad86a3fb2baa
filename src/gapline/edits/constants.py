"""Makes an upload or an allocation once, where every step made the same one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below, method_name, only_part

_PATTERNS = ("pageable_copy", "alloc_in_loop", "round_trip")
# Calls that give the same for the same arguments.
_PURE = ("torch.tensor", "torch.from_numpy", "torch.as_tensor", "torch.Tensor", "numpy.array", "numpy.asarray", "len")
_PURE_METHODS = ("to", "cuda", "type", "float", "half", "long", "astype")


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of(spelling.library, *_PATTERNS):
        editing = Editing(evidence, evidence.sources, line.path)
        if any(_may_be_constant(editing, call) for call in _made_at(spelling, editing, line.number)):
            apply = partial(_make_once, spelling, evidence, line)
            yield Edit("Make it once, before the steps", line, Grade.IDENTICAL, apply, stage=Stage.COPIES)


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
    scope = loops[-1 if editing.step_loop not in loops else 0] if loops else file.function_of(call)
    return pure and not any(scope and file.is_in(each, scope) for each in bindings)


def _make_once(spelling: Spelling, evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    file = editing.file
    calls = [call for call in _made_at(spelling, editing, editing.now(line)) if _may_be_constant(editing, call)]
    if not calls:
        raise Refusal("another edit has changed that line")
    for call in (call for call in calls if not any(call is not other and file.is_in(call, other) for other in calls)):
        anchor, allocates = before_the_steps(editing, call), spelling.name_of(file, call) in spelling.allocations
        for variable in file.variables_in(call):
            require_constant(editing, variable, anchor, [call])
        statement = only_part(file.statement_of(call))
        target = statement.targets[0].target if isinstance(statement, cst.Assign) and statement.value is call else None
        _require_reusable(editing, call, target, allocates=allocates)
        first = next((name.value for name in file.variables_in(call) if not file.dotted(name)), "constant")
        name = editing.new_name(
            f"{first}_on_gpu" if not allocates else f"{file.code(target) if target else 'spare'}_buffer"
        )
        editing.insert_before(anchor, f"# Made once, as it is the same in every step.\n{name} = {file.code(call)}")
        editing.replace(call, name)
    return editing.done()


def before_the_steps(editing: Editing, node: cst.CSTNode) -> Any:
    """The statement before which code runs once for many steps: the step's loop, or the function that it calls."""
    file, function = editing.file, editing.file.function_of(node)
    if editing.step_loop and file.is_in(node, editing.step_loop) and function is file.function_of(editing.step_loop):
        return editing.step_loop
    if loops := file.loops_around(node):
        return loops[-1]
    if function is None or isinstance(file.parent(file.parent(function)), cst.ClassDef):
        raise Refusal("a method has no place for what is made once")
    return function


def require_constant(editing: Editing, name: cst.Name, anchor: cst.CSTNode, but_in: list[cst.CSTNode]) -> None:
    """From the anchor on, nothing may bind the variable, change what it holds, or hand that to code that could."""
    file = editing.file
    if file.dotted(name):
        return
    is_array = editing.held(name).kind not in ("int", "float", "") or not editing.evidence.observed.steps
    if isinstance(file.parent(name), cst.Attribute) and isinstance(
        file.parent(file.parent(name)), cst.Arg | cst.Attribute
    ):
        is_array |= editing.held(file.parent(name)).kind not in ("int", "float", "")
    for mention in file.mentions(name):
        if any(file.is_in(mention, node) for node in but_in):
            continue
        function = file.function_of(mention)
        elsewhere = function is not None and not file.is_in(file.parent(anchor), function)
        later = file.line(mention) >= file.line(anchor)
        may_run = elsewhere or (later if isinstance(anchor, cst.FunctionDef) else file.is_in(mention, anchor))
        parent = file.parent(mention)
        handed_on = is_array and not (
            isinstance(parent, cst.Attribute) and parent.attr.value in ("shape", "dtype", "size")
        )
        if isinstance(parent, cst.Param) and file.owner(mention) is not anchor:
            continue
        if may_run and (file.is_bound_here(mention) or file.is_changed_here(mention) or handed_on):
            raise Refusal(f"{file.where(mention)} may change {name.value}")


def _require_reusable(editing: Editing, call: cst.Call, target: cst.CSTNode | None, *, allocates: bool) -> None:
    """An upload must stay as it came, and a buffer must be done with when its step ends."""
    file = editing.file
    if target is None:
        in_place = isinstance(parent := file.parent(call), cst.Attribute) and parent.attr.value.endswith("_")
        if allocates or in_place or isinstance(parent, cst.Return):
            raise Refusal("what is made there may be changed or kept")
        return
    if not isinstance(target, cst.Name):
        raise Refusal(f"any code may change or keep {file.code(target)}")
    for mention in file.mentions(target):
        parent = file.parent(mention)
        appended = method_name(file.parent(parent)) in ("append", "put")
        kept = appended or isinstance(parent, cst.Assign | cst.Return | cst.Yield | cst.Element | cst.DictElement)
        if file.is_read_here(mention) and (kept or (not allocates and file.is_changed_here(mention))):
            raise Refusal(f"{file.where(mention)} changes or keeps {target.value}")
