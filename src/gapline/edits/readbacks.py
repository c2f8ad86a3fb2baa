"""Leaves a value on the GPU until the host needs it.

total += loss.item()         total += loss.detach().double()
print(total)           →     print(float(total))
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below, method_call, only_part, root_name

_PATTERNS = ("readback_in_loop", "logging_in_loop")
_MOST_MOVES = 4  # of one value: out of a function, into a variable, and on into a sum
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


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    """One edit for all of a finding's lines, as any wait that is left costs what the others did."""
    for lead in evidence.leads_of(spelling.library, *_PATTERNS):
        lines = [
            line
            for line in lead.lines
            if _reads_in(spelling, Editing(evidence, evidence.sources, line.path), line.number)
        ]
        if lines:
            apply = partial(_put_off_all, spelling, evidence, lines)
            yield Edit(
                "Read the value back only where it is needed", lines[0], Grade.ROUNDING, apply, stage=Stage.WAITS
            )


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


def _reads_in(spelling: Spelling, editing: Editing, line: int) -> list[tuple[cst.Call, cst.BaseExpression]]:
    """Each readback, with the array that it reads."""
    found: list[tuple[cst.Call, cst.BaseExpression]] = []
    for call in editing.file.calls_at(line):
        array = spelling.read_back(editing.file, call)
        if array and not isinstance(array, cst.BaseNumber | cst.BaseString):
            inside_another = any(editing.file.is_in(call, other) for other, _ in found)
            plain_number = editing.held(array).kind in ("int", "float") and not _was_left(editing, array)
            found += [] if inside_another or plain_number else [(call, array)]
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
    value = getattr(statement, "value", None)
    if name := _sum_in(editing, statement, reads):
        moved = _keep_sum(spelling, editing, name, reads)
    elif name := _collection_in(editing, statement, reads):
        moved = _keep_collection(spelling, editing, name, reads)
    elif (
        isinstance(statement, cst.Assign) and value is reads[0][0] and isinstance(statement.targets[0].target, cst.Name)
    ):
        moved = _keep_variable(spelling, editing, statement, reads[0])
    elif isinstance(statement, cst.Return) and value is reads[0][0]:
        return _keep_result(spelling, editing, reads[0], moves)
    else:
        raise needed
    if moves == _MOST_MOVES:
        editing.explain(statement, "Left on the GPU, so that the host need not wait for it in every step.")
    return _onwards(spelling, editing, [node for node in moved if editing.runs_in_every_step(node)], moves)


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


def _sum_in(
    editing: Editing, statement: cst.CSTNode, reads: list[tuple[cst.Call, cst.BaseExpression]]
) -> cst.Name | None:
    if isinstance(statement, cst.AugAssign):
        target = statement.target
    elif isinstance(statement, cst.Assign) and len(statement.targets) == 1:
        target = statement.targets[0].target
        if editing.file.code(target) not in {name.value for name in editing.file.variables_in(statement.value)}:
            return None
    else:
        return None
    own = [name for name in editing.file.variables_in(statement.value) if name.value == editing.file.code(target)]
    arithmetic = all(
        _reached_through(editing, node, statement, (cst.BinaryOperation,)) for node in [*dict(reads), *own]
    )
    return target if arithmetic and isinstance(target, cst.Name) else None


def _collection_in(
    editing: Editing, statement: cst.CSTNode, reads: list[tuple[cst.Call, cst.BaseExpression]]
) -> cst.Name | None:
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


def _keep_sum(
    spelling: Spelling, editing: Editing, name: cst.Name, reads: list[tuple[cst.Call, cst.BaseExpression]]
) -> list[cst.CSTNode]:
    file, statement = editing.file, editing.file.statement_of(name)
    counts = any(below(statement, cst.Comparison)) or re.search(r"\.eq\(|\bint\(", file.code(statement))
    whole = editing.held(name).kind == "int" if editing.held(name).kind else bool(counts)
    for call, array in reads:
        editing.replace(call, "{0}" if whole else spelling.summed, array)
    return _read_at_uses(editing, name, "int({})" if whole else "float({})", statement)


def _keep_variable(
    spelling: Spelling, editing: Editing, statement: cst.Assign, read: tuple[cst.Call, cst.BaseExpression]
) -> list[cst.CSTNode]:
    name = cst.ensure_type(statement.targets[0].target, cst.Name)
    editing.replace(read[0], spelling.kept, read[1])
    return _read_at_uses(editing, name, _conversion(editing, read[0], name), statement)


def _conversion(editing: Editing, call: cst.Call, name: cst.CSTNode | None = None) -> str:
    whole = editing.file.dotted(call) == "int" or (name is not None and editing.held(name).kind == "int")
    return "int({})" if whole else "float({})"


def _read_at_uses(editing: Editing, name: cst.Name, conversion: str, but_in: cst.CSTNode) -> list[cst.CSTNode]:
    file, wrapped = editing.file, list[cst.CSTNode]()
    _require_private(editing, name)
    for mention in file.mentions(name):
        parent = file.parent(mention)
        if isinstance(parent, cst.Param):
            raise Refusal(f"{name.value} comes from the function's caller")
        if isinstance(parent, cst.Comparison) and isinstance(parent.comparisons[0].operator, cst.Is | cst.IsNot):
            continue
        if isinstance(parent, cst.AugAssign) and parent.target is mention and not file.is_in(mention, but_in):
            if not editing.runs_in_every_step(mention):  # from here on it is a number again
                editing.insert_before(mention, f"{name.value} = {conversion.format(name.value)}")
        elif file.is_read_here(mention) and not file.is_in(mention, but_in):
            if not (isinstance(parent, cst.Arg) and file.dotted(file.parent(parent)) == conversion[:-4]):
                editing.replace(mention, conversion)
            wrapped.append(mention)
    if any(
        isinstance(getattr(file.parent(file.parent(each)), "value", None), cst.Name)
        for each in file.mentions(name)
        if file.is_bound_here(each)
    ):
        raise Refusal(f"{name.value} may also hold None, or another variable's value")
    return wrapped


def _keep_collection(
    spelling: Spelling, editing: Editing, name: cst.Name, reads: list[tuple[cst.Call, cst.BaseExpression]]
) -> list[cst.CSTNode]:
    file, helper, wrapped = editing.file, "", list[cst.CSTNode]()
    _require_private(editing, name)
    for call, array in reads:
        editing.replace(call, spelling.kept, array)
    loops = file.loops_around(name)
    for mention in file.mentions(name):
        path, parent = file.whole_path(mention), file.parent(mention)
        binding = file.parent(parent)
        if isinstance(parent, cst.Param) or (
            file.is_bound_here(mention)
            and not isinstance(getattr(binding, "value", None), cst.List | cst.Dict | cst.DictComp | cst.ListComp)
        ):
            raise Refusal(f"other code may hold {name.value} too, and expects numbers there")
        stores = file.is_stored_to(path) or (
            isinstance(path, cst.Attribute) and path.attr.value in ("append", "extend", "clear")
        )
        if stores or not file.is_read_here(mention) or (isinstance(parent, cst.Arg) and file.dotted(binding) == "len"):
            continue
        after_the_loop = (
            bool(loops) and file.line(mention) > file.lines(loops[0])[-1] and not file.loops_around(mention)
        )
        if not (after_the_loop or _only_looks(editing, mention)):
            raise Refusal(f"{name.value} is handed on at {file.where(mention)}, to code that expects numbers there")
        helper = helper or file.free_name("read_back")
        editing.replace(mention, f"{helper}({{}})")
        wrapped.append(mention)
    if needed := next((each for each in wrapped if editing.runs_in_every_step(each)), None):
        raise Refusal(f"the host needs the values in every step, at {file.where(needed)}")
    if helper:
        module, _, name_of_type = spelling.array_type.partition(".")
        array_type = f"{editing.module_name(module)}.{name_of_type}"
        editing.insert_after_imports(_READ_BACK.replace("NAME", helper).replace("TYPE", array_type))
    return []


def _only_looks(editing: Editing, mention: cst.Name) -> bool:
    """Whether a use keeps no hold of the collection, through which later items could be read."""
    parent = editing.file.parent(editing.file.whole_path(mention))
    if isinstance(parent, cst.Arg):
        function = editing.file.dotted(editing.file.parent(parent))
        return bool(re.fullmatch(r"[a-z]+|(jax|numpy|statistics|json|matplotlib|torch\.(save|tensor)).*", function))
    return isinstance(parent, cst.For | cst.CompFor | cst.FormattedStringExpression | cst.BinaryOperation | cst.If)


def _keep_result(
    spelling: Spelling, editing: Editing, read: tuple[cst.Call, cst.BaseExpression], moves: int
) -> Sources:
    function = editing.file.function_of(read[0])
    assert function
    if len(list(below(function, cst.Return))) > 1:
        raise Refusal(f"{function.name.value} returns in several places")
    editing.replace(read[0], spelling.kept, read[1])
    editing.explain(read[0], "Left on the GPU, so that the host need not wait for it in every step.")
    conversion, sources = _conversion(editing, read[0]), editing.done()
    for path in files_that_name(sources, function.name.value):
        caller = Editing(editing.evidence, sources, path)
        used = [
            call for call in calls_of(caller, function.name.value) if not isinstance(caller.file.parent(call), cst.Expr)
        ]
        for call in used:
            caller.replace(call, conversion)
        sources = _onwards(spelling, caller, [call for call in used if caller.runs_in_every_step(call)], moves)
    return sources


def files_that_name(sources: Sources, name: str) -> list[str]:
    word = re.compile(rf"\b{re.escape(name)}\b".encode())
    return [path for path in sources.unchanged().python_files if word.search(sources.read(path))]


def calls_of(editing: Editing, function: str) -> list[cst.Call]:
    """In one file. Refuses if the name is used in any other way, as not all calls are then known."""
    file, calls = editing.file, []
    names = [name for name in below(file.module, cst.Name) if name.value == function]
    defined = sum(isinstance(file.parent(name), cst.FunctionDef) for name in names)
    for name in names:
        parent = file.parent(name)
        path = parent if isinstance(parent, cst.Attribute) and parent.attr is name else name
        if (
            isinstance(call := file.parent(path), cst.Call)
            and call.func is path
            and (path is name or function != "step")
        ):
            calls.append(call)
        elif (
            defined > 1 or not isinstance(parent, cst.FunctionDef | cst.ImportAlias) or getattr(parent, "asname", None)
        ):
            raise Refusal(f"not all the callers of {function} can be told, as at {file.where(name)}")
    return calls


def _require_private(editing: Editing, name: cst.Name) -> None:
    if editing.file.owner(name) is None:
        module = editing.file.path.rpartition("/")[2].removesuffix(".py")
        importing = re.compile(rf"^\s*(from|import)\b.*\b{re.escape(module)}\b".encode(), re.MULTILINE)
        for path in set(files_that_name(editing.sources, name.value)) - {editing.file.path}:
            if importing.search(editing.sources.read(path)):
                raise Refusal(f"{path} may read {name.value} too")
