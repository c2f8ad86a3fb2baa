"""What a statement amid a graph's work takes from the host, and can be computed before that work begins.

output = model(x)                            def step(x, y_on_gpu):
loss = criterion(output, y.to(device))   →       ...
                                             step(x, y.to(device))
"""

import re
from typing import Any

import libcst as cst

from gapline.edits.flow import bound_before
from gapline.edits.graphs.obstacles import changed_by_callees, functions_called, is_a_changing_number, is_measured
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.model import Refusal
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import below, method_call, only_part, root_name

_PURE = re.compile(
    r"(torch(\.cuda|\.autograd)?|numpy(\.random)?|math|random)\.(?!.*(seed|shuffle|load|save|set_))\w*[^\W_]"
    r"|len|int|float|min|max|abs|round"
)
_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide)
# With these, a tensor would be rounded otherwise than a number is.
_OTHER_PRECISIONS = r"float16|float64|\b(half|double|autocast)\b"
_DRAWS = re.compile(r"rand|normal|bernoulli|multinomial|poisson|dropout")
_LEAVE_THE_GPU = ("cpu", "numpy", "tolist", "item", "to")
_EVALUATED_LATER = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda, cst.NamedExpr)


def can_go_first(rules: GraphRules, editing: Editing, statement: Any, earlier: list[Any], taken: list[Any]) -> bool:
    """Whether an assignment can move above the `earlier` statements, of which the `taken` parts go there too."""
    part, file = only_part(statement), editing.file
    if not isinstance(part, cst.Assign) or editing.facts(statement).does & {"autograd", "reads back"}:
        return False
    targets = [each for target in part.targets for each in below(target.target, cst.BaseExpression)]
    if not all(isinstance(each, cst.Name | cst.Tuple) for each in targets):
        return False
    mentions = [mention for name in file.variables_in(*part.targets) for mention in file.mentions(name)]
    passed = [*earlier, *(function for _, function in functions_called(editing, earlier))]
    if any(file.is_in(mention, each) for mention in mentions for each in passed):
        return False
    return _is_pure(rules, editing, part.value) and _is_ready(rules, editing, part.value, earlier, taken)


def inputs_of(rules: GraphRules, editing: Editing, statement: Any, earlier: list[Any], taken: list[Any]) -> list[Any]:
    """All of its uploads, its indices on the host, and its changing numbers or the slices by them. Or else none."""
    file, found = editing.file, list[Any]()
    for node in below(statement, cst.BaseExpression):
        is_within = any(file.is_in(node, each) for each in found)
        if not is_within and any(test(rules, editing, node) for test in (_is_an_index, _is_fetched, _is_a_factor)):
            found.append(node)
    for node in found:
        own = _calls_before(editing, node, found) if only_part(statement) else [statement]
        is_pure = _is_pure(rules, editing, node) or not (earlier or own)
        if not (is_pure and _always_runs(editing, node, statement)):
            return []
        if not _is_ready(rules, editing, node, earlier + own, taken + found):
            return []
        if not (_is_fetched(rules, editing, node) or _device_for(rules, editing, node, [*earlier, statement])):
            return []
    return found


def fields_of(rules: GraphRules, editing: Editing, statement: Any, earlier: list[Any], taken: list[Any]) -> list[Any]:
    """As `batch.text`, where each step has a new `batch`. A graph copies in only the arguments that are tensors."""
    file = editing.file
    fields = [node for node in below(statement, cst.Attribute) if _is_a_field(rules, editing, node)]
    fields = [node for node in fields if not any(file.is_in(node, each) for each in taken)]
    return [
        node
        for node in fields
        if _always_runs(editing, node, statement)
        and _is_ready(rules, editing, node, [*earlier, *_calls_before(editing, node, taken + fields)], taken + fields)
    ]


def _is_a_field(rules: GraphRules, editing: Editing, node: Any) -> bool:
    held, file = editing.held(node), editing.file
    is_new = isinstance(node, cst.Attribute) and held.kind == rules.on_the_gpu[0] and not held.same
    if not is_new or file.code(node.value) == "self":
        return False
    return not any(
        file.is_stored_to(file.parent(each)) for each in file.mentions(node.value) if not file.is_bound_here(each)
    )


def as_an_argument(rules: GraphRules, editing: Editing, node: Any, held: list[Any]) -> str:
    """`held` are the graph's statements."""
    code = editing.file.code(node.with_changes(lpar=(), rpar=()))
    if _is_fetched(rules, editing, node) or _is_a_field(rules, editing, node):
        return editing.file.code(node)
    if not (device := _device_for(rules, editing, node, held)):
        raise Refusal(f"{editing.file.where(node)} reads {code}, which changes from step to step")
    return rules.uploading.format(code, device, module=editing.file.name_for(rules.spelling.arrays))


def _is_an_index(rules: GraphRules, editing: Editing, node: Any) -> bool:
    """A variable with integers on the host, which no other branch makes a slice or None."""
    file, held = editing.file, editing.held(node)
    if not (isinstance(node, cst.Name) and held.kind in rules.on_the_host[:-1] and held.shape and not held.is_a_mask):
        return False
    bindings = [each for each in file.mentions(node) if file.is_bound_here(each)]
    is_plain = len(bindings) == 1 and not (isinstance(file.parent(bindings[0]), cst.Param) or file.may_be_none(node))
    array = indexed_by(editing, node)
    is_plain = is_plain and bool(file.name_for(rules.spelling.arrays))
    return is_plain and bool(array) and editing.held(array).kind == rules.on_the_gpu[0]


def indexed_by(editing: Editing, index: cst.CSTNode) -> Any:
    """`x` of `x[index]` or `x.long()[index]`."""
    file = editing.file
    if not isinstance(file.parent(index), cst.Index):
        return None
    array = file.parent(file.parent(file.parent(index))).value
    while (method := method_call(array)) and method.name not in _LEAVE_THE_GPU:
        array = method.receiver
    return array


def _is_fetched(rules: GraphRules, editing: Editing, node: Any) -> bool:
    file = editing.file
    if rules.spelling.is_upload(file, node):
        source = node.args[0] if file.dotted(node) else node.func
        names = (name for name in file.variables_in(source) if not is_measured(editing, name))
        paths = (path for name in names for path in (name, file.parent(name)))
        return not any(editing.held(path).kind in rules.on_the_gpu for path in paths if file.code(path) != "self")
    if not isinstance(node, cst.Subscript) or editing.held(node.value).kind != rules.on_the_gpu[0]:
        return False
    return not file.is_stored_to(node) and _has_a_changing_number(editing, *node.slice)


def _has_a_changing_number(editing: Editing, *nodes: Any) -> bool:
    file = editing.file
    paths = map(file.whole_path, file.variables_in(*nodes))
    return any(is_a_changing_number(editing, path, file.statement_of(path)) for path in paths)


def _is_a_factor(rules: GraphRules, editing: Editing, node: Any) -> bool:
    """A changing number in arithmetic with a tensor, as a loss's weight is. A tensor of one element does the same."""
    operation = editing.file.parent(node)
    if not (isinstance(operation, cst.BinaryOperation) and isinstance(operation.operator, _ARITHMETIC)):
        return False
    other = operation.right if node is operation.left else operation.left
    return (
        _is_a_number(editing, node)
        and _has_a_changing_number(editing, node)
        and _is_a_tensor(rules, editing, other)
        and bool(editing.file.name_for(rules.spelling.arrays))
        and not files_in_use(editing.evidence, _OTHER_PRECISIONS)
    )


def _is_a_number(editing: Editing, node: Any) -> bool:
    if isinstance(node, cst.BinaryOperation):
        return _is_a_number(editing, node.left) and _is_a_number(editing, node.right)
    if isinstance(node, cst.UnaryOperation):
        return _is_a_number(editing, node.expression)
    return isinstance(node, cst.Integer | cst.Float) or editing.held(node).is_a_number


def _is_a_tensor(rules: GraphRules, editing: Editing, node: Any) -> bool:
    if isinstance(node, cst.BinaryOperation):
        return _is_a_tensor(rules, editing, node.left) or _is_a_tensor(rules, editing, node.right)
    if isinstance(node, cst.UnaryOperation):
        return _is_a_tensor(rules, editing, node.expression)
    if not isinstance(node, cst.Call):
        return editing.held(node).kind == rules.on_the_gpu[0]
    if (method := method_call(node)) and method.name in (*_LEAVE_THE_GPU, "size", "numel", "dim"):
        return False
    is_the_librarys = editing.file.dotted(node).startswith(f"{rules.spelling.arrays}.")
    is_of_a_tensor = bool(method and _is_a_tensor(rules, editing, method.receiver))
    return is_the_librarys or is_of_a_tensor or editing.held(node.func).kind in rules.on_the_gpu[1:]


def _device_for(rules: GraphRules, editing: Editing, node: Any, statements: list[Any]) -> str:
    """The code for that of an index's array, or for a number that of a tensor or a model which the statements read."""
    file = editing.file
    if array := indexed_by(editing, node):
        paths = [array]
    else:
        always = ((name, each) for each in statements for name in file.variables_in(each))
        names = [name for name, each in always if not (file.is_conditional(name, each) or file.may_be_none(name))]
        paths = [path for name in names for path in (name, file.parent(name))]
    parts = [each for statement in statements for each in below(statement, cst.BaseExpression)]
    stored = tuple(f"{file.code(each)}." for each in parts if file.is_stored_to(each))
    for path in (each for each in paths if editing.held(each).kind in rules.on_the_gpu):
        if not f"{file.code(path)}.".startswith(stored):
            return rules.device_of[editing.held(path).kind != rules.on_the_gpu[0]].format(file.code(path))
    return ""


def _calls_before(editing: Editing, node: Any, taken: list[Any]) -> list[Any]:
    """Those of its own statement that end before it begins, and stay in the graph."""
    file = editing.file
    order = list(below(file.statement_of(node), cst.BaseExpression))
    calls = (each for each in order[: order.index(node)] if isinstance(each, cst.Call) and not file.is_in(node, each))
    return [call for call in calls if not any(file.is_in(call, each) for each in taken)]


def _always_runs(editing: Editing, node: Any, statement: Any) -> bool:
    """Or is an index that is there, with its array, whichever branch is taken."""
    file = editing.file
    within = [each for each in file.around(node) if file.is_in(each, statement)]
    if any(isinstance(each, _EVALUATED_LATER) for each in within):
        return False
    if isinstance(statement, cst.SimpleStatementLine):
        return only_part(statement) is not None
    array = indexed_by(editing, node) if isinstance(node, cst.Name) else None
    is_there = isinstance(array, cst.Name) and {node.value, array.value} <= bound_before(file, statement)
    return is_there and not file.may_be_none(array)  # type: ignore[arg-type]


def _is_pure(rules: GraphRules, editing: Editing, value: Any) -> bool:
    """It changes nothing but the host's generators, which the work that it passes does not use."""
    file, arrays = editing.file, (rules.on_the_gpu[0], *rules.on_the_host, "collection")
    for call in below(value, cst.Call):
        method = method_call(call)
        if method and not file.dotted(call):
            root = root_name(method.receiver)
            is_of_an_array = not root or any(editing.held(each).kind in arrays for each in (method.receiver, root))
            if method.name.endswith("_") or not is_of_an_array or _DRAWS.search(method.name):
                return False
            continue
        is_an_alias = isinstance(call.func, cst.Name) and not file.dotted(call)  # as `Tensor = torch.cuda.FloatTensor`
        values = file.values_of(call.func) if is_an_alias else [call]  # type: ignore[arg-type]
        names = [file.dotted(each) if each else "" for each in values] or [""]
        if not all(_PURE.fullmatch(name) and not (name.startswith("torch") and _DRAWS.search(name)) for name in names):
            return False
    return not (any(below(value, cst.NamedExpr)) or any(map(file.is_changed_here, file.variables_in(value))))


def _is_ready(rules: GraphRules, editing: Editing, value: Any, earlier: list[Any], taken: list[Any]) -> bool:
    """Whether the earlier code leaves all that it reads as it is."""
    file = editing.file
    names = [name for name in file.variables_in(value) if not file.dotted(name)]
    others = [name for name in file.variables_in(*earlier) if not any(file.is_in(name, each) for each in taken)]
    written = {name.value for name in others if file.is_bound_here(name) or file.is_changed_here(name)}
    handed_on = {name.value for name in others if isinstance(file.parent(name), cst.Arg) or _is_asked(editing, name)}
    measured = [name for name in names if editing.held(name).shape and is_measured(editing, name)]
    for name in names:
        held = editing.held(file.whole_path(name))
        shared = {name.value, *(each.value for each in file.aliases(name))}
        is_fixed = held.is_a_number or held.kind == "device" or name in measured
        if shared & written or (shared & handed_on and not is_fixed):
            return False
    kinds = {editing.held(each).kind for each in below(value, cst.BaseExpression) if each not in measured}
    paths = (file.whole_path(name) for name in names if name not in measured)
    are_numbers = all(editing.held(each).is_a_number for each in paths)
    is_of_the_hosts = are_numbers or editing.facts(value).does & {"host", "uploads"}
    changes_arrays = editing.facts(*earlier).does & {"backward", "optimizer"} or any(map(file.is_changed_here, others))
    if changes_arrays and not (is_of_the_hosts and kinds.isdisjoint(rules.on_the_gpu)):  # it may read the weights
        return False
    code = [*map(file.code, earlier), *(own.code(each) for own, each in functions_called(editing, earlier))]
    draws = any("random" in file.dotted(call) for call in below(value, cst.Call))
    if draws and any("random" in each for each in code):
        return False
    return not changed_by_callees(editing, earlier, {name.value for name in below(value, cst.Name)})


def _is_asked(editing: Editing, name: cst.Name) -> bool:
    """By a method of its own, which may change it. What a user's method changes is looked for there."""
    return editing.file.is_called(editing.file.parent(name)) and name.value != "self"
