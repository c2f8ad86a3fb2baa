"""What keeps a statement out of a CUDA graph."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any

import libcst as cst

from gapline.edits.flow import flow_of
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.project import changes_of
from gapline.edits.purity import has_an_effect
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine
from gapline.edits.syntax import PythonFile, below, method_call, method_name, only_part

_OBSERVED = {
    "sparse": "has a sparse product that sorts its matrix each time, and so waits for the GPU",
    "reads back": "waits for the GPU",
    "host": "works on the host's memory",
    "uploads": "uploads a Python list or number each time",
    "cublas": "calls cuSPARSE, cuSOLVER, cuRAND or cuBLAS for more than a product, which CuPy cannot record",
    "waits": "waits for the GPU",
    "varies": "does other work, or has other shapes or numbers, from step to step",
}
LEAVES_OR_DEFINES = (
    *(cst.Return, cst.Break, cst.Continue, cst.Yield, cst.Await, cst.Raise, cst.Try, cst.Del, cst.Assert),
    *(cst.Global, cst.Nonlocal, cst.FunctionDef, cst.ClassDef, cst.Import, cst.ImportFrom),
)
_LOOK_AT_THEIR_FUNCTION = ("super()", "locals()", "vars()", "eval(", "exec(")
_MOST_TURNS = 4  # of an inner loop, each of which can have a graph of its own
_OF_THE_SHAPE = ("shape", "size", "numel")
_FILLS = ("append", "extend")
_KEEPS_OR_WAITS = (*_FILLS, "put", "synchronize", "record")


def obstacle(
    rules: GraphRules, editing: Editing, statement: Any, earlier: list[Any], passed_in: Sequence[Any] = ()
) -> str:
    """In words, or nothing. `earlier` would be in the same graph, and `passed_in` be computed before that."""
    harmless = {node for each in passed_in for node in below(each, cst.Call)}
    if rules.on_the_host:
        harmless |= set(calls_on_its_own_lists(editing, statement, earlier, empty_collection_set_by, _FILLS))
    harmless |= set(rules.harmless_calls(editing, statement, earlier))
    found = chain(
        rules.obstacles(editing, statement),
        _observed(rules, editing, statement, passed_in, harmless),
        _in_its_syntax(rules, editing, statement, harmless),
        _effects_of_its_callees(editing, statement),
        _changing_numbers(editing, statement, earlier, passed_in),
    )
    return next(found, "")


def empty_collection_set_by(statement: Any) -> str:
    """The variable of `outputs = []`."""
    part = only_part(statement)
    if not (isinstance(part, cst.Assign) and isinstance(part.value, cst.List | cst.Dict) and not part.value.elements):
        return ""
    target = part.targets[0].target
    return target.value if isinstance(target, cst.Name) else ""


def calls_on_its_own_lists(
    editing: Editing, statement: Any, earlier: list[Any], set_by: Callable[[Any], object], names: Collection[str]
) -> list[cst.Call]:
    """Of the methods with those names. `set_by` gives the variable to which a statement assigns a new list."""
    own = set(map(set_by, [*earlier, *below(statement, cst.SimpleStatementLine)]))
    calls = ((call, method_call(call)) for call in below(statement, cst.Call))
    return [
        call for call, method in calls if method and method.name in names and editing.file.code(method.receiver) in own
    ]


def _observed(
    rules: GraphRules, editing: Editing, statement: Any, passed_in: Sequence[Any], harmless: set[cst.Call]
) -> Iterator[str]:
    file, facts, part = editing.file, editing.facts(statement), only_part(statement)
    if not editing.evidence.observed.steps:
        if any(
            rules.spelling.read_back(file, call) or rules.spelling.is_upload(file, call)
            for call in below(statement, cst.Call)
        ):
            yield f"{file.where(statement)} copies between the host and the GPU"
        return
    does = _done_without(rules, editing, statement, passed_in) if passed_in else facts.does
    yield from (f"{_cause(editing, statement, what)} {words}" for what, words in _OBSERVED.items() if what in does)
    if "sometimes" in does and _is_beside_steady_work(editing, statement):
        yield f"{_cause(editing, statement, 'sometimes')} works in only some of the steps"
    binds_nothing = isinstance(part, cst.Expr | cst.AugAssign) and part.value not in harmless
    if binds_nothing and not facts.launches and method_name(getattr(part, "value", None)) not in rules.setting_up:
        yield f"{file.where(statement)} only changes something on the host"


def _is_beside_steady_work(editing: Editing, statement: Any) -> bool:
    """And not in a block that runs as a whole in some steps, if several times over."""
    file, block = editing.file, editing.file.parent(statement)
    if editing.times_entered(block) < editing.evidence.observed.steps:
        return False
    loops = file.loops_around(block)
    if not loops or loops[0] is editing.step_loop:
        return True
    return any(facts.launches and "sometimes" not in facts.does for facts in map(editing.facts, loops[0].body.body))


def _done_without(rules: GraphRules, editing: Editing, statement: Any, passed_in: Sequence[Any]) -> frozenset[str]:
    """What a line did with the host is put down to those parts of it, unless something else there tells of that."""
    file, does = editing.file, editing.facts(statement).does
    outside = {node for each in passed_in for node in below(each, cst.BaseExpression)}
    rest = [
        node for node in below(statement, cst.BaseExpression) if node not in outside and not file.is_stored_to(node)
    ]
    with_the_host = any(
        rules.spelling.read_back(file, node) or editing.held(node).kind in rules.on_the_host for node in rest
    )
    explained = set() if with_the_host or "reads back" in does else {"host", "uploads", "waits"}
    with_inputs = {file.statement_of(each) for each in passed_in}
    others = [editing.facts(node).does for node in rest if file.statement_of(node) not in with_inputs]
    others += [other.facts(function).does - {"varies"} for other, function in callees(editing, statement)]
    if any(is_a_changing_number(editing, node, statement) for node in outside):
        explained.add("varies")
    return (does - explained).union(*(does & each for each in others))


def _cause(editing: Editing, statement: Any, what: str) -> str:
    """The innermost of the user's lines that does it, which is the one that its owner would change."""
    doing, own = editing.evidence.lines_that(what), _original_lines(editing, statement)
    found = [line for line in doing if str(line) in own][:1]
    for other, function in callees(editing, statement):
        lines = other.file.lines(function)
        found += [line for line in doing if line.path == other.file.path and other.now(line) in lines][:1]
    return str(found[-1]) if found else editing.file.where(statement)


def _original_lines(editing: Editing, statement: Any) -> set[str]:
    path = editing.file.path
    return {str(editing.sources.originally(SourceLine(path, line))) for line in editing.file.lines(statement)}


@lru_cache(maxsize=256)  # each test of a statement asks for them
def callees(editing: Editing, statement: Any) -> list[tuple[Editing, cst.FunctionDef]]:
    """The user's functions that it was seen to lead to, outermost first."""
    own, found = _original_lines(editing, statement), []
    editing_of = cache(partial(Editing, editing.evidence, editing.sources))
    for first, facts in sorted(editing.evidence.functions(), key=lambda each: len(each[1].callers)):
        if own.intersection(facts.callers):
            other = editing_of(first.path)
            if function := other.file.function_at(other.now(first)):
                found.append((other, function))
    return found


def functions_called(editing: Editing, nodes: list[Any]) -> list[tuple[PythonFile, cst.FunctionDef]]:
    """Those that they were seen to lead to, and those of their own file that they name."""
    named = [(editing.file, function) for function in editing.file.functions_behind(*nodes)] if nodes else []
    return named + [(other.file, function) for each in nodes for other, function in callees(editing, each)]


def is_measured(editing: Editing, name: cst.Name) -> bool:
    """As in `len(x)` or `x.size(0)`, which do not read what it holds."""
    file, parent = editing.file, editing.file.parent(name)
    user = file.parent(file.whole_path(name))
    if isinstance(user, cst.Arg) and file.dotted(file.parent(user)) == "len":
        return True
    return isinstance(parent, cst.Attribute) and parent.attr.value in _OF_THE_SHAPE and bool(editing.held(name).shape)


def changed_by_callees(editing: Editing, nodes: list[Any], names: set[str]) -> bool:
    """Whether a function that they call changes an attribute, a key or an outer variable by one of those names."""
    for file, function in functions_called(editing, nodes):
        outer = [each for each in file.variables_in(function.body) if file.owner(each) is not function]
        if any(each.value in names and (file.is_bound_here(each) or file.is_changed_here(each)) for each in outer):
            return True
        named = [name for name in names if name in file.code(function)]
        if any(file.is_in(change, function) for name in named for change in changes_of(file, name)):
            return True
    return False


def _in_its_syntax(rules: GraphRules, editing: Editing, statement: Any, harmless: set[cst.Call]) -> Iterator[str]:
    """An assertion is tested for each state before that gets a graph. Its handler would miss the results so far."""
    file = editing.file
    staying = () if any(isinstance(each, cst.Try) for each in file.around(statement)) else cst.Assert
    for node in (each for each in below(statement, cst.CSTNode) if each not in harmless):
        if isinstance(node, LEAVES_OR_DEFINES) and not (isinstance(node, staying) or node is returned_by(statement)):
            yield f"{file.where(node)} cannot be moved into a function"
        elif isinstance(node, cst.Call):
            if isinstance(node.func, cst.Name) and file.code(node).startswith(_LOOK_AT_THEIR_FUNCTION):
                yield f"{file.where(node)} cannot be moved into a function"
            if has_an_effect(file, node) or method_name(node) in _KEEPS_OR_WAITS:
                yield f"{file.where(node)} has an effect that a graph would not repeat"
        elif (
            isinstance(node, cst.Attribute)
            and file.is_stored_to(node)
            and not _may_store(rules, editing, node, statement)
        ):
            yield f"{file.where(node)} sets an attribute, which a graph would not repeat"


def returned_by(statement: Any) -> cst.Return | None:
    part = only_part(statement)
    return part if isinstance(part, cst.Return) and part.value else None


def _may_store(rules: GraphRules, editing: Editing, attribute: cst.Attribute, statement: Any) -> bool:
    """A tensor that changes in place stays the same object, and a plain assignment can move below the graph."""
    in_place = isinstance(editing.file.parent(attribute), cst.AugAssign)
    can_move = isinstance(only_part(statement), cst.Assign)
    return attribute.attr.value in rules.in_place or bool((in_place or can_move) and editing.facts(attribute).launches)


def _effects_of_its_callees(editing: Editing, statement: Any) -> Iterator[str]:
    """On the lines that ran. What else they change in Python's objects, cuda_graph.py notices by itself."""
    for other, function in callees(editing, statement):
        for count in (each.target for each in below(function, cst.AugAssign) if other.runs_in_every_step(each)):
            held = other.held(count)
            if isinstance(count, cst.Attribute) and held.is_a_number and not held.same:
                yield f"{other.file.where(count)} counts on the host, which a graph would not repeat"
        for call in below(function, cst.Call):
            if other.file.dotted(call) == "next":  # it cannot see a generator move, and a new one has not
                has_effect = not isinstance(call.args[0].value, cst.Call | cst.GeneratorExp)
            else:
                tells = has_an_effect(other.file, call) or method_name(call) == "synchronize"
                has_effect = tells and other.facts(call).visits > 0
            if has_effect:
                yield f"{other.file.where(call)} has an effect that a graph would not repeat"


def _changing_numbers(editing: Editing, statement: Any, earlier: list[Any], passed_in: Sequence[Any]) -> Iterator[str]:
    file = editing.file
    flow = flow_of(file, [*earlier, statement])
    own = {
        name.value for name in file.variables_in(*earlier, statement) if file.is_bound_here(name)
    } - flow.needed.keys()
    for node in below(statement, cst.BaseExpression):
        is_read = isinstance(node, cst.Name | cst.Attribute) and not any(file.is_in(node, each) for each in passed_in)
        if is_read and file.code(node) not in own and is_a_changing_number(editing, node, statement):
            yield f"{file.where(node)} reads {file.code(node)}, a number that changes from step to step"


def is_a_changing_number(editing: Editing, node: Any, statement: Any) -> bool:
    """Between two runs of the statement. The probe looks once in a step, and so misses an inner loop's count."""
    file, held = editing.file, editing.held(node)
    if isinstance(node, cst.Name) and not file.is_variable(node):  # as in `optimizer.step`
        return False
    if not (held.is_a_number and held.same and isinstance(node, cst.Name)):
        return held.is_a_number and not held.same
    loops = file.loops_around(file.parent(statement))
    often = [each for each in loops if editing.times_entered(each.body) > _MOST_TURNS * editing.evidence.observed.steps]
    names = [node]
    for name in names:
        for binding in filter(file.is_bound_here, file.mentions(name)):
            if any(file.is_in(binding, loop) for loop in often) and not file.is_in(binding, statement):
                if not (value := file.assigned_to(binding)):  # as in a `for`, or with `+=`
                    return True
                numbers = (each for each in file.variables_in(value) if editing.held(each).is_a_number)
                names += [each for each in numbers if each not in names]
    return False


def read_too_soon(rules: GraphRules, editing: Editing, statements: list[Any]) -> str:
    """What the statements assign is set only after them, too late for a function that they call."""
    file, called = editing.file, functions_called(editing, statements)
    targets = [name for each in statements for name in below(each, cst.Name) if _is_set_anew(rules, editing, name)]
    for its_file, function in called:
        for target in targets:
            readers = file.mentions(target) if file.is_variable(target) else _attributes_named(function, target.value)
            if any(its_file.is_in(each, function) and not its_file.is_stored_to(each) for each in readers):
                return f"{function.name.value} reads {target.value}, which {file.where(target)} sets"
    for target in filter(file.is_variable, targets):
        for reader in filter(file.is_read_here, file.mentions(target)):
            if _is_in_a_callback(file, reader, statements):
                return f"{file.where(reader)} may read {target.value} as soon as {file.where(target)} has set it"
    return ""


def _is_in_a_callback(file: PythonFile, name: cst.Name, statements: list[Any]) -> bool:
    """Such as a hook, which may come to run amid the statements although they do not name it."""
    function = next((each for each in file.around(name) if isinstance(each, cst.FunctionDef | cst.Lambda)), None)
    if not function or file.is_in(statements[0], function) or any(file.is_in(function, each) for each in statements):
        return False
    if isinstance(function, cst.Lambda) or file.is_method(function):
        return True
    return any(each is not function.name and not file.is_called(each) for each in file.mentions(function.name))


def _is_set_anew(rules: GraphRules, editing: Editing, name: cst.Name) -> bool:
    file, path = editing.file, editing.file.with_its_owner(name)
    if path is name:
        return file.is_variable(name) and file.is_bound_here(name)
    return (
        isinstance(file.parent(path), cst.AssignTarget | cst.Element)
        and file.is_stored_to(path)
        and name.value not in rules.in_place
    )


def _attributes_named(node: cst.CSTNode, name: str) -> list[cst.Attribute]:
    return [each for each in below(node, cst.Attribute) if each.attr.value == name]
