"""Leaves a value on the GPU until the host needs it.

total += loss.item()         total += loss.detach().double()
print(total)           →     print(float(total))
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import Callee, files_in_use, files_that_name, is_called_in_a_loop, readers_elsewhere
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import alternatives, below, method_call, method_name, only_part, root_name
from gapline.edits.waits import require_no_need_of_its_wait

_PATTERNS = ("readback_in_loop", "logging_in_loop")
_MOST_MOVES = 4  # of one value: out of a function, into a variable, and on into a sum
_READ_TOGETHER = 1000  # items of a log. Each keeps 512 bytes of the GPU's memory, and each reading is one wait
_LEFT = "Left on the GPU, so that the host need not wait for it in every step."
_STRUCTURES = (
    cst.Tuple,
    cst.List,
    cst.Dict,
    cst.Element,
    cst.DictElement,
    cst.ListComp,
    cst.DictComp,
    cst.IfExp,
    cst.Arg,
)
_READ_BACK = '''

def NAME(values):
    """Turns the scalars that were left on the GPU into numbers, in place."""
    if isinstance(values, (list, dict)):
        for key in values if isinstance(values, dict) else range(len(values)):
            values[key] = NAME(values[key])
    elif type(values) is tuple:
        return tuple(map(NAME, values))
    return values.item() if isinstance(values, TYPE) and not values.ndim else values
'''


class _Read(NamedTuple):
    call: cst.Call
    array: cst.BaseExpression


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    """One edit for the lines of all findings, as any wait that is left costs what the others did."""
    leads = evidence.leads_of(spelling.library, *_PATTERNS)
    editings = {line: Editing(evidence, evidence.sources, line.path) for lead in leads for line in lead.lines}
    if lines := [line for line, editing in editings.items() if _reads_in(spelling, editing, line.number)]:
        title, apply = "Read the value back only where it is needed", partial(_put_off_all, spelling, evidence, lines)
        answers = tuple(lead for lead in leads if set(lead.lines) & set(lines))
        yield Edit(title, lines[0], Grade.ROUNDING, apply, stage=Stage.WAITS, answers=answers)


def _put_off_all(spelling: Spelling, evidence: Evidence, lines: list[SourceLine], sources: Sources) -> Sources:
    refusals = []
    for line in lines:
        try:
            sources = _put_off(spelling, evidence, sources, sources.now(line), _MOST_MOVES)
        except Refusal as refusal:
            refusals.append(refusal)
    if len(refusals) == len(lines):
        raise refusals[0]
    return sources


def _reads_in(spelling: Spelling, editing: Editing, line: int) -> list[_Read]:
    found: list[_Read] = []
    for call in editing.file.calls_at(line):
        array = spelling.read_back(editing.file, call)
        if not array or isinstance(array, cst.BaseNumber | cst.BaseString):
            continue
        inside_another = any(editing.file.is_in(call, other.call) for other in found)
        plain_number = editing.held(array).is_a_number and not _was_left(editing, array)
        if not (inside_another or plain_number):
            found.append(_Read(call, array))
    return found


def _was_left(editing: Editing, array: cst.CSTNode) -> bool:
    """By this edit, whose readback the line did not have when it was observed."""
    was = editing.sources.originally(SourceLine(editing.file.path, editing.file.line(array)))
    line = (editing.sources.original(was.path) or b"").splitlines()[was.number - 1].decode(errors="replace")
    return not re.search(rf"\b(float|int)\({re.escape(editing.file.code(array))}\)", line)


def _put_off(spelling: Spelling, evidence: Evidence, sources: Sources, line: SourceLine, moves: int) -> Sources:
    """Moves the readbacks of a line, as it is now, to where their values are used, and on from there if need be."""
    editing = Editing(evidence, sources, line.path)
    file, reads = editing.file, _reads_in(spelling, editing, line.number)
    statement = only_part(file.statement_at(line.number))
    needed = Refusal(f"the host needs the value in every step, at {sources.originally(line)}")
    if not (reads and statement and moves):
        raise needed
    collection = _collection_in(editing, statement, reads)
    if not (collection or isinstance(statement, cst.Assign | cst.AugAssign | cst.Return)):
        raise needed
    for read in reads:
        _require_an_array(editing, read)
    require_no_need_of_its_wait(editing, statement)
    is_whole_value = getattr(statement, "value", None) is reads[0].call
    if name := _sum_in(editing, statement, reads):
        moved = _keep_sum(spelling, editing, name, reads)
    elif collection:
        moved = _keep_collection(spelling, editing, collection, reads)
    elif is_whole_value and (name := _only_target(statement)):
        moved = _keep_variable(spelling, editing, name, reads[0])
    elif is_whole_value and isinstance(statement, cst.Return):
        return _keep_result(spelling, editing, reads[0], moves)
    else:
        raise needed
    if moves == _MOST_MOVES:
        editing.explain(statement, _LEFT)
    return _onwards(spelling, editing, [node for node in moved if editing.runs_in_every_step(node)], moves)


def _only_target(statement: cst.CSTNode) -> cst.Name | None:
    targets = [each.target for each in statement.targets] if isinstance(statement, cst.Assign) else []
    return targets[0] if len(targets) == 1 and isinstance(targets[0], cst.Name) else None


def _require_an_array(editing: Editing, read: _Read) -> None:
    """`float(x)` takes a number too, such as a part of the loss that an option leaves at 0."""
    file = editing.file
    if file.dotted(read.call) in ("float", "int"):
        values = file.values_of(read.array) if isinstance(read.array, cst.Name) else alternatives(read.array)
        if any(isinstance(value, cst.BaseNumber) for value in values):
            raise Refusal(f"{file.code(read.array)} may be a plain number, at {file.where(read.call)}")


def _onwards(spelling: Spelling, editing: Editing, nodes: list[cst.CSTNode], moves: int) -> Sources:
    lines = {editing.sources.originally(SourceLine(editing.file.path, editing.file.line(node))) for node in nodes}
    sources = editing.done()
    for line in sorted(lines):
        sources = _put_off(spelling, editing.evidence, sources, sources.now(line), moves - 1)
    return sources


def _reached_through(editing: Editing, node: cst.CSTNode, top: cst.CSTNode, kinds: tuple[type, ...]) -> bool:
    while node is not top:
        parent: Any = editing.file.parent(node)
        decides = getattr(parent, "test", None) is node or getattr(parent, "key", None) is node
        node = parent
        if decides or not (parent is top or isinstance(parent, kinds)):
            return False
    return True


def _sum_in(editing: Editing, statement: Any, reads: list[_Read]) -> cst.Name | None:
    """`total` of `total += x.item()`, or of `total = total * 0.9 + x.item()`."""
    adds_in_place = isinstance(statement, cst.AugAssign)
    target = statement.target if adds_in_place else _only_target(statement)
    if not isinstance(target, cst.Name):
        return None
    own = [name for name in editing.file.variables_in(statement.value) if name.value == target.value]
    terms = [*(read.call for read in reads), *own]
    arithmetic = all(_reached_through(editing, term, statement, (cst.BinaryOperation,)) for term in terms)
    return target if arithmetic and (adds_in_place or own) else None


def _collection_in(editing: Editing, statement: cst.CSTNode, reads: list[_Read]) -> cst.Name | None:
    value = getattr(statement, "value", None)
    if isinstance(statement, cst.Expr) and (method := method_call(value)) and method.name in ("append", "extend"):
        top, holder = statement.value, method.receiver
    elif isinstance(statement, cst.Assign) and isinstance(target := statement.targets[0].target, cst.Subscript):
        top, holder = statement, target.value  # type: ignore[assignment]
    else:
        return None
    if not all(_reached_through(editing, call, top, _STRUCTURES) for call, _ in reads):
        return None
    name = root_name(holder)
    if not name or any(below(holder, cst.Attribute)) or editing.held(name).kind not in ("collection", ""):
        raise Refusal(f"any code may read {editing.file.code(holder)}, and expects numbers there")
    return name


def _keep_sum(spelling: Spelling, editing: Editing, name: cst.Name, reads: list[_Read]) -> list[cst.CSTNode]:
    file, statement = editing.file, editing.file.statement_of(name)
    counts = any(below(statement, cst.Comparison)) or re.search(r"\.eq\(|\bint\(", file.code(statement))
    whole = editing.held(name).kind == "int" if editing.held(name).kind else bool(counts)
    begins = [each for each in file.mentions(name) if file.is_bound_here(each) and not file.is_in(each, statement)]
    begins_anew = any(map(file.loops_around, begins)) or is_called_in_a_loop(editing)
    if spelling.sums_in_float32 and isinstance(only_part(statement), cst.AugAssign) and not (whole or begins_anew):
        raise Refusal(f"{name.value} sums the whole run, for which float32 has too few digits")
    is_narrow = spelling.lacks_float64 and files_in_use(editing.evidence, spelling.lacks_float64)
    summed = spelling.summed_narrowly if is_narrow else spelling.summed
    for call, array in reads:
        editing.replace(call, "{0}" if whole else summed, array)
    return _read_at_uses(spelling, editing, name, "int" if whole else "float")


def _keep_variable(spelling: Spelling, editing: Editing, name: cst.Name, read: _Read) -> list[cst.CSTNode]:
    editing.replace(read.call, spelling.kept(read.array), read.array)
    whole = editing.file.dotted(read.call) == "int" or editing.held(name).kind == "int"
    return _read_at_uses(spelling, editing, name, "int" if whole else "float")


def _read_at_uses(spelling: Spelling, editing: Editing, name: cst.Name, conversion: str) -> list[cst.CSTNode]:
    """Gives the uses outside the name's own statement, which then read it back."""
    file, statement, uses = editing.file, editing.file.statement_of(name), list[cst.CSTNode]()
    _require_private(editing, name)
    for mention in (each for each in file.mentions(name) if not file.is_in(each, statement)):
        parent = file.parent(mention)
        if isinstance(parent, cst.AugAssign) and parent.target is mention:
            if not editing.runs_in_every_step(mention):  # from here on it is a number again
                editing.insert_before(mention, f"{name.value} = {conversion}({name.value})")
        elif file.is_bound_here(mention):
            _require_a_number(spelling, editing, mention, statement)
        elif file.is_read_here(mention):
            if not (isinstance(parent, cst.Arg) and file.dotted(file.parent(parent)) == conversion):
                editing.replace(mention, f"{conversion}({{}})")
            uses.append(mention)
    return uses


def _require_a_number(spelling: Spelling, editing: Editing, binding: cst.Name, edited: cst.CSTNode) -> None:
    """Each use converts the variable, whichever assignment gave it its value."""
    file = editing.file
    if isinstance(file.parent(binding), cst.Param):
        raise Refusal(f"{binding.value} comes from the function's caller")
    for value in alternatives(file.assigned_to(binding)):
        is_arithmetic = isinstance(value, cst.BaseNumber | cst.UnaryOperation | cst.BinaryOperation)
        names = {name.value for name in file.variables_in(value)} if value else set()
        is_resumed = isinstance(value, cst.Subscript) and file.line(binding) < file.line(edited)
        is_read_back = value is not None and spelling.read_back(file, value)
        if not (is_read_back or is_resumed or (is_arithmetic and (not names or binding.value in names))):
            raise Refusal(f"{binding.value} may also hold something other than a number, at {file.where(binding)}")


def _keep_collection(spelling: Spelling, editing: Editing, name: cst.Name, reads: list[_Read]) -> list[cst.CSTNode]:
    file, helper = editing.file, editing.file.free_name("read_back")
    _require_private(editing, name)
    for read in reads:
        editing.replace(read.call, spelling.kept(read.array), read.array)
    uses = [mention for mention in file.mentions(name) if _needs_numbers(editing, mention, name)]
    for use in uses:
        if editing.runs_in_every_step(use):
            raise Refusal(f"the host needs the values in every step, at {file.where(use)}")
        part: cst.CSTNode = use  # no more of it is read back than is looked at, as it may grow long
        while isinstance(outer := file.parent(part), cst.Subscript) and outer.value is part:
            part = outer
        editing.replace(part, f"{helper}({{}})")
    if _read_now_and_then(editing, name, helper) or uses:
        module, _, name_of_type = spelling.array_type.partition(".")
        array_type = f"{editing.module_name(module)}.{name_of_type}"
        editing.insert_after_imports(_READ_BACK.replace("NAME", helper).replace("TYPE", array_type))
    return []


def _needs_numbers(editing: Editing, mention: cst.Name, filled: cst.Name) -> bool:
    """Refuses where other code could get at the collection, and so at the arrays that are put into it later."""
    file = editing.file
    path, parent = file.whole_path(mention), file.parent(mention)
    if file.is_bound_here(mention):
        is_made_here = isinstance(file.assigned_to(mention), cst.List | cst.Dict | cst.DictComp | cst.ListComp)
        if isinstance(parent, cst.Param) or not is_made_here:
            raise Refusal(f"other code may hold {mention.value} too, and expects numbers there")
    fills = file.is_stored_to(path) or method_name(file.parent(path)) in ("append", "extend", "clear")
    counts = isinstance(parent, cst.Arg) and file.dotted(file.parent(parent)) == "len"
    if fills or counts or not file.is_read_here(mention):
        return False
    loops = file.loops_around(filled)
    after_the_loop = loops and file.line(mention) > file.lines(loops[0])[-1] and not file.loops_around(mention)
    if not (after_the_loop or _only_looks(editing, mention)):
        raise Refusal(f"{mention.value} is handed on at {file.where(mention)}, to code that expects numbers there")
    return True


def _read_now_and_then(editing: Editing, name: cst.Name, helper: str) -> bool:
    """Or a long run would fill the GPU's memory. Tells whether the collection can grow, and so needs it."""
    file, path = editing.file, editing.file.whole_path(name)
    holder = file.code(path.value)
    if isinstance(path, cst.Subscript) and not file.variables_in(*path.slice):
        return False
    latest = f"{holder}[-{_READ_TOGETHER}:]"
    appends = method_name(file.parent(path)) == "append"
    reading = f"{latest} = {helper}({latest})" if appends else f"{helper}({holder})"
    test = f"if len({holder}) % {_READ_TOGETHER} == 0:  # or a long run would fill the GPU's memory"
    editing.insert_after(name, f"{test}\n    {reading}")
    return True


def _only_looks(editing: Editing, mention: cst.Name) -> bool:
    """Whether a use keeps no hold of the collection, through which later items could be read."""
    parent = editing.file.parent(editing.file.whole_path(mention))
    if isinstance(parent, cst.Arg):
        function = editing.file.dotted(editing.file.parent(parent))
        return bool(re.fullmatch(r"[a-z]+|(jax|numpy|statistics|json|matplotlib|torch\.(save|tensor)).*", function))
    return isinstance(parent, cst.For | cst.CompFor | cst.FormattedStringExpression | cst.BinaryOperation | cst.If)


def _keep_result(spelling: Spelling, editing: Editing, read: _Read, moves: int) -> Sources:
    function = editing.file.function_of(read.call)
    assert function
    returns = [each for each in below(function, cst.Return) if editing.file.function_of(each) is function]
    if len(returns) > 1 or editing.file.is_conditional(read.call, function):
        raise Refusal(f"{function.name.value} returns in several places")
    callee, conversion = Callee.of(editing, function), editing.file.dotted(read.call)
    editing.replace(read.call, spelling.kept(read.array), read.array)
    editing.explain(read.call, _LEFT)
    sources = editing.done()
    for path in files_that_name(sources, callee.name):
        caller = Editing(editing.evidence, sources, path)
        calls = callee.calls_in(caller)
        for call in calls:
            caller.replace(call, f"{conversion}({{}})" if conversion else "{0}.item()")
        sources = _onwards(spelling, caller, [call for call in calls if caller.runs_in_every_step(call)], moves)
    return sources


def _require_private(editing: Editing, name: cst.Name) -> None:
    if readers := readers_elsewhere(editing, name):
        raise Refusal(f"{readers[0]} may read {name.value} too")
