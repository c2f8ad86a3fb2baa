"""Finds the run of statements that one CUDA graph can hold, and that launches the most."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Refusal
from gapline.edits.purity import SIDE_EFFECTS
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below, method_call, only_part
from gapline.libraries.torch.edits.spelling import SPELLING

_FEWEST_LAUNCHES, _LEAST_SHARE = 8, 0.3  # a graph's own launch and copies cost about as much as that many
_WHY_NOT = {
    "waits": "waits for the GPU",
    "host": "works on the host's memory",
    "varies": "does other work, or has other shapes or numbers, from step to step",
}
_LEAVES_OR_DEFINES = (
    *(cst.Return, cst.Break, cst.Continue, cst.Yield, cst.Await, cst.Raise, cst.Try, cst.Del, cst.Assert),
    *(cst.Global, cst.Nonlocal, cst.FunctionDef, cst.ClassDef, cst.Import, cst.ImportFrom),
)
_KEEPS_OR_TELLS = ("append", "extend", "put", "write", "log", "info", "add_scalar", "synchronize", "record")
_SAME_IN_EVERY_STEP = ("zero_grad", "unscale_", "train", "eval", "requires_grad_")


class Region(NamedTuple):
    editing: Editing
    statements: list[Any]
    put_after: list[Any]  # those of them that read a value back, which can wait until the graph has run

    @property
    def launches(self) -> int:
        return sum(_launches(self.editing, each) for each in self.statements)


def best_region(evidence: Evidence, sources: Sources) -> Region:
    regions, reasons = [], []
    for editing, block in _blocks(evidence, sources):
        start = 0
        for end, statement in enumerate([*block, None]):
            reason = statement and _why_not(editing, statement, block[start:end])
            if statement is None or (reason and not _can_wait(editing, statement, block[end + 1 :])):
                regions.append(_trimmed(editing, block[start:end]))
                reasons += [(_launches(editing, statement), reason)] if statement else []
                start = end + 1
    total = max((facts.launches for facts in evidence.observed.lines.values()), default=0)
    least = max(_FEWEST_LAUNCHES * evidence.observed.steps, _LEAST_SHARE * total, 1)
    for region in sorted(regions, key=lambda region: -region.launches):
        if region.launches >= least and _holds_its_backward_pass(region):
            return region
    raise Refusal(
        max(reasons)[1] if reasons else "no run of the user's own statements launches most of the step's work"
    )


def _blocks(evidence: Evidence, sources: Sources) -> Iterator[tuple[Editing, list[Any]]]:
    """Those that run in every step, outermost first. A model's own functions have their backward pass elsewhere."""
    called = [first for first, facts in evidence.functions() if facts.callers and not facts.in_library_call]
    for line in [*filter(None, [evidence.own_loop]), *called]:
        editing = Editing(evidence, sources, line.path)
        top = editing.step_loop if line == evidence.own_loop else editing.file.function_at(editing.now(line))
        function = top if top is None or isinstance(top, cst.FunctionDef) else editing.file.function_of(top)
        for block in below(top, cst.IndentedBlock) if top else ():
            if editing.file.function_of(block) is function and any(map(editing.runs_in_every_step, block.body)):
                yield editing, list(block.body)


def _launches(editing: Editing, statement: Any) -> int:
    """With nothing observed, a statement counts if a finding names it, or if it is a part of training."""
    if editing.evidence.observed.steps:
        return editing.facts(statement).launches
    named = {
        editing.now(line)
        for line in editing.evidence.lines_of("torch", "launch_bound")
        if line.path == editing.file.path
    }
    trains = any(getattr(method_call(call), "name", "") in ("backward", "step") for call in below(statement, cst.Call))
    return bool(trains or named.intersection(editing.file.lines(statement)))


def _why_not(editing: Editing, statement: Any, earlier: list[Any]) -> str:
    file, facts = editing.file, editing.facts(statement)
    calls = list(below(statement, cst.Call))
    if not editing.evidence.observed.steps and any(
        SPELLING.read_back(file, call) or SPELLING.is_upload(file, call) for call in calls
    ):
        return f"{file.where(statement)} copies between the host and the GPU"
    if reason := next((words for what, words in _WHY_NOT.items() if what in facts.does), None):
        return f"{_innermost(editing, statement, facts.does)} {reason}"
    if other := next((each for each in below(statement, cst.CSTNode) if isinstance(each, _LEAVES_OR_DEFINES)), None):
        return f"{file.where(other)} cannot be moved into a function"
    if effect := next(_effects(editing, statement), None):
        return f"{effect} has an effect that a graph would not repeat"
    bound = {name.value for name in file.variables_in(*earlier, statement) if file.is_bound_here(name)}
    for node in below(statement, cst.BaseExpression):
        held = editing.held(node) if isinstance(node, cst.Name | cst.Attribute) else None
        if held and held.kind in ("int", "float") and not held.same and file.code(node) not in bound:
            return f"{file.where(node)} reads {file.code(node)}, a number that changes from step to step"
    part = only_part(statement)
    method = method_call(getattr(part, "value", None))
    idle = editing.evidence.observed.steps and not facts.launches and isinstance(part, cst.Expr | cst.AugAssign)
    if idle and not (method and method.name in _SAME_IN_EVERY_STEP):
        return f"{file.where(statement)} only changes something on the host"
    return ""


def _innermost(editing: Editing, statement: Any, does: frozenset[str]) -> str:
    """The last line on the way to the cause, which is the one that its owner would change."""
    what, own = next(each for each in _WHY_NOT if each in does), _lines_of(editing, statement)
    found = [line for line in own if what in editing.evidence.observed.lines.get(line, editing.facts()).does]
    for first, facts in sorted(editing.evidence.functions(), key=lambda each: len(each[1].callers)):
        if own.intersection(facts.callers):
            other = Editing(editing.evidence, editing.sources.unchanged(), first.path)
            function = other.file.function_at(first.number)
            found += [
                str(line)
                for line in editing.evidence.lines_that(what)
                if function and line.path == first.path and line.number in other.file.lines(function)
            ][:1]
    return found[-1] if found else editing.file.where(statement)


def _lines_of(editing: Editing, statement: Any) -> set[str]:
    path = editing.file.path
    return {str(editing.sources.originally(SourceLine(path, line))) for line in editing.file.lines(statement)}


def _effects(editing: Editing, statement: Any) -> Iterator[str]:
    """In the statement, and on the lines of the user's functions that it ran."""
    file, lines = editing.file, _lines_of(editing, statement)
    for node in below(statement, cst.Attribute):
        user = file.parent(node)
        on_the_gpu = node.attr.value in ("data", "grad") or (
            isinstance(user, cst.AugAssign) and editing.facts(node).launches
        )
        if (
            file.is_stored_to(node)
            and not on_the_gpu
            and not (isinstance(only_part(statement), cst.Assign) and editing.facts(node).launches)
        ):
            yield file.where(node)
    places = [(editing, call) for call in below(statement, cst.Call)]
    for first, facts in editing.evidence.functions():
        if lines.intersection(facts.callers):
            other = Editing(editing.evidence, editing.sources, first.path)
            function = other.file.function_at(other.now(first))
            calls = below(function, cst.Call) if function else ()
            places += [
                (other, call)
                for call in calls
                if (other.facts(call).visits and not method_call(call))
                or (other.facts(call).visits and other.file.dotted(call))
            ]
    for where, call in places:
        name = where.file.dotted(call)
        if (
            (SIDE_EFFECTS.match(name) and (name != "next" or where is editing))
            or name.endswith("synchronize")
            or getattr(method_call(call), "name", "") in _KEEPS_OR_TELLS
        ):
            yield where.file.where(call)


def _can_wait(editing: Editing, statement: Any, later: list[Any]) -> bool:
    """Whether it only reads values back for the host, which the statements after it do without."""
    file, part = editing.file, only_part(statement)
    arrays = read_back_in(editing, statement)
    if (
        not arrays
        or not isinstance(part, cst.Assign | cst.AugAssign | cst.Expr)
        or "varies" in editing.facts(statement).does
    ):
        return False
    others = [name for name in file.variables_in(statement) if not any(file.is_in(name, array) for array in arrays)]
    going_on = [each for each in later[: _last_that_launches(editing, later) + 1] if not read_back_in(editing, each)]
    mentioned = {
        name.value: file.is_bound_here(name) for name in sorted(file.variables_in(*going_on), key=file.is_bound_here)
    }
    clash = any(
        name.value in mentioned and (mentioned[name.value] or file.is_bound_here(name) or file.is_changed_here(name))
        for name in others
    )
    return not clash and not any(editing.held(name).kind in ("tensor", "model", "2D model") for name in others)


def _last_that_launches(editing: Editing, statements: list[Any]) -> int:
    return max(
        (
            at
            for at, each in enumerate(statements)
            if _launches(editing, each) and not _why_not(editing, each, statements[:at])
        ),
        default=-1,
    )


def read_back_in(editing: Editing, statement: Any) -> list[cst.BaseExpression]:
    """Those that happen whenever it runs."""
    file, found = editing.file, list[cst.BaseExpression]()
    for call in below(statement, cst.Call) if only_part(statement) else ():
        array = SPELLING.read_back(file, call)
        if (
            array
            and editing.held(array).kind not in ("int", "float")
            and not any(file.is_in(array, each) for each in found)
        ):
            found.append(array)
    conditional = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda)
    return [] if any(isinstance(each, conditional) for array in found for each in file.around(array)) else found


def _trimmed(editing: Editing, statements: list[Any]) -> Region:
    def works(statement: Any) -> bool:
        clears = getattr(method_call(getattr(only_part(statement), "value", None)), "name", "") == "zero_grad"
        return bool(clears or _launches(editing, statement)) and not read_back_in(editing, statement)

    working = [at for at, each in enumerate(statements) if works(each)]
    kept = statements[working[0] : working[-1] + 1] if working else []
    return Region(
        editing, kept, [each for each in kept if read_back_in(editing, each) and _why_not(editing, each, kept)]
    )


def _holds_its_backward_pass(region: Region) -> bool:
    """Its results are detached, so no gradient can flow back into it, nor out of it to what came before."""
    editing, file = region.editing, region.editing.file
    does, loops = editing.facts(*region.statements).does, file.loops_around(region.statements[0])
    scope = editing.step_loop if editing.step_loop in loops else file.function_of(region.statements[0])
    passes = [
        call
        for call in below(scope or file.module, cst.Call)
        if file.code(call.func).endswith((".backward", "autograd.grad"))
    ]
    outside = [call for call in passes if not any(file.is_in(call, each) for each in region.statements)]
    if "backward" in does:
        block = list(file.parent(region.statements[0]).body)
        before = [each for each in block[: block.index(region.statements[0])] if not read_back_in(editing, each)]
        return "autograd" in does and not outside and "autograd" not in editing.facts(*before).does
    if "optimizer" in does and "autograd" not in does:  # which its `fused=True` serves better
        return False
    return "autograd" not in does or not (outside or editing.evidence.lines_that("backward"))
