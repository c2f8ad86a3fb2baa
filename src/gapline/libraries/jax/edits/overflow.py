"""A whole number that is passed to `jax.jit` has 32 bits from then on, and may outgrow them only in a late step.

So each is followed through the code that would be traced, until it meets an array or a fraction.
So is NumPy's array of them, whose values are data, and so may be of any size.
"""

import re
from typing import Any

import libcst as cst

from gapline.edits.model import Refusal
from gapline.edits.purity import is_jitted
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import all_parameters, below, key_of, method_call, parameters_for
from gapline.edits.values import held_by, measured_by
from gapline.libraries.jax.edits.whole_numbers import (
    KEEPS_IT_WHOLE,
    MULTIPLYING,
    MULTIPLYING_FUNCTIONS,
    is_a_count,
    is_an_array,
    may_be_large,
    may_be_whole,
    may_begin_as_a_count,
    may_have_64_bits,
)

_TAKES_A_SEED = re.compile(r"jax\.random\.(PRNGKey|key|fold_in)")
_TAKES_ANY_SIZE = re.compile(rf"{_TAKES_A_SEED.pattern}|jax\.numpy\.(array|asarray|full\w*|b?float\d+|u?int\d+)")
_HOLDS_ITS_ITEMS = re.compile(r"tuple|list|dict|zip|enumerate|reversed")
_CONVERTS = re.compile(r"jax\.numpy\.(b?float\d+|(array|asarray|astype)(?=\(.*(float|dtype)))", re.DOTALL)
_REARRANGES = re.compile(r"reshape|ravel|flatten|squeeze|transpose|swapaxes|repeat|take|copy|min|max|get|values|items")
_COMPUTES = re.compile(r"(cum)?(sum|prod)|dot|trace|mean|std|var|clip|round|arg\w+|searchsorted|astype|view")
_PASSING_ON = (
    *(cst.UnaryOperation, cst.BooleanOperation, cst.Subscript, cst.Attribute),
    *(cst.Element, cst.StarredElement, cst.DictElement, cst.Tuple, cst.List, cst.Dict, cst.BaseComp),
)
_BINDING = (cst.Assign, cst.AnnAssign, cst.NamedExpr, cst.For, cst.CompFor)

Traced = list[tuple[Editing, Any]]


def require_32_bits(editing: Editing, statement: Any, passed: list[cst.CSTNode], functions: Traced) -> None:
    """`passed` are the statement's expressions that the host computes, and `functions` all that it would trace."""
    traced = [(editing, statement), *functions]
    flow, of_arrays = _Flow(traced), _FlowOfArrays(traced)
    for node in passed:
        if _may_not_fit(editing, node):
            raise _refusal(editing, node)
        if may_be_whole(editing, node):
            flow.follow(editing, node, is_a_count(editing, node))
        of_arrays.follow(editing, node, is_sure=False)


def require_an_array_throughout(editing: Editing, variable: cst.CSTNode) -> None:
    if may_begin_as_a_count(editing, variable):
        raise _refusal(editing, variable)


def _refusal(editing: Editing, node: cst.CSTNode) -> Refusal:
    where = editing.file.where(node)
    return Refusal(f"{where} computes a whole number, which may outgrow the 32 bits of an argument")


def _may_not_fit(editing: Editing, node: cst.CSTNode) -> bool:
    """Where it goes straight to JAX's arithmetic, the unchanged program has the same limit."""
    file, user = editing.file, editing.file.parent(node)
    if isinstance(user, cst.Arg):
        call = file.parent(user)
        if _TAKES_A_SEED.fullmatch(file.dotted(call)) and not isinstance(node, cst.Name | cst.Attribute):
            return True
        has_the_same_limit = is_an_array(editing, call) and not _TAKES_ANY_SIZE.fullmatch(file.dotted(call))
        has_the_same_limit &= not isinstance(call.func, cst.Call)  # as `jax.grad(loss)` is, which runs Python
    elif isinstance(user, cst.BinaryOperation | cst.AugAssign):
        has_the_same_limit = is_an_array(editing, user.target if isinstance(user, cst.AugAssign) else user)
    else:
        has_the_same_limit = isinstance(user, cst.Index | cst.Slice)
    return not has_the_same_limit and may_be_large(editing, node)


def _sliced(node: Any) -> Any:
    return _sliced(node.value) if isinstance(node, cst.Subscript) and not isinstance(key_of(node), str) else node


class _Flow:
    """Where `is_sure` is false, the value may as well be an array, and counts only where it was seen to be a number."""

    def __init__(self, traced: Traced) -> None:
        kinds = cst.FunctionDef | cst.Lambda
        nodes = {node: own for own, code in traced for node in below(code, cst.CSTNode)}
        self._functions = [(own, node) for node, own in nodes.items() if isinstance(node, kinds)]
        self._calls = [(own, node) for node, own in nodes.items() if isinstance(node, cst.Call)]
        self._followed: set[tuple[cst.CSTNode, bool]] = set()

    def follow(self, editing: Editing, node: cst.CSTNode, is_sure: bool) -> None:
        if (node, is_sure) in self._followed:
            return
        self._followed.add((node, is_sure))
        user = editing.file.parent(node)
        if isinstance(user, cst.BinaryOperation | cst.AugAssign):
            self._through_arithmetic(editing, node, user, is_sure)
        elif isinstance(user, cst.Arg):
            self._through_a_call(editing, user, is_sure)
        elif isinstance(user, cst.Return | cst.Lambda):
            self._out_of(user if isinstance(user, cst.Lambda) else editing.file.function_of(user), is_sure)
        elif isinstance(user, cst.Param):
            self._into(editing, user.name, is_sure, is_the_one=True)
        elif isinstance(user, _BINDING):
            for target in [each.target for each in getattr(user, "targets", [user])]:
                is_the_one = isinstance(target, cst.Name) and not isinstance(user, cst.For | cst.CompFor)
                for name in editing.file.variables_in(target):
                    self._into(editing, name, is_sure, is_the_one)
        elif isinstance(user, _PASSING_ON) or (isinstance(user, cst.IfExp) and node is not user.test):
            self.follow(editing, user, is_sure)

    def _through_arithmetic(self, editing: Editing, node: cst.CSTNode, operation: Any, is_sure: bool) -> None:
        in_place = isinstance(operation, cst.AugAssign)
        left, right = (operation.target, operation.value) if in_place else (operation.left, operation.right)
        other, operator = right if node is left else left, operation.operator
        if isinstance(operator, cst.Divide | cst.DivideAssign):
            return
        if is_sure and may_have_64_bits(editing, _sliced(other)):
            raise _refusal(editing, operation)
        if not may_be_whole(editing, other):
            return
        multiplies, adds = isinstance(operator, MULTIPLYING), isinstance(operator, cst.Add | cst.AddAssign)
        if (multiplies and is_sure) or ((multiplies or (adds and is_sure)) and may_be_large(editing, other)):
            raise _refusal(editing, operation)
        if not in_place:
            self.follow(editing, operation, is_sure)
        elif isinstance(left, cst.Name):
            self._into(editing, left, is_sure, is_the_one=True)

    def _through_a_call(self, editing: Editing, given: cst.Arg, is_sure: bool) -> None:
        call = editing.file.parent(given)
        name = editing.file.dotted(call)
        if is_sure and MULTIPLYING_FUNCTIONS.fullmatch(name) and all(may_be_whole(editing, e.value) for e in call.args):
            raise _refusal(editing, call)
        if KEEPS_IT_WHOLE.fullmatch(name) or _HOLDS_ITS_ITEMS.fullmatch(name):
            self.follow(editing, call, is_sure)
            return
        named = self._named_by(call)
        for own, function in named or self._hidden_behind(editing, call):
            parameters = parameters_for(function, call, given) if named else all_parameters(function)
            for parameter in parameters:
                self._into(own, parameter.name, is_sure, is_the_one=bool(named) and len(parameters) == 1)

    def _named_by(self, call: cst.Call) -> Traced:
        """As `loss` is by `loss(x)` and by `jax.grad(loss)(x)`. A wrapper with more arguments may shift them."""
        function = call.func
        while isinstance(function, cst.Call) and function.args and all(each.keyword for each in function.args[1:]):
            function = function.args[0].value
        name = getattr(function.attr if isinstance(function, cst.Attribute) else function, "value", None)
        defined = [(own, each) for own, each in self._functions if isinstance(each, cst.FunctionDef)]
        return [(own, each) for own, each in defined if each.name.value == name]

    def _hidden_behind(self, editing: Editing, call: cst.Call) -> Traced:
        """Any, unless it is compiled already or is an operation on arrays."""
        file = editing.file
        is_compiled = any(is_jitted(file, each) for each in file.functions_named(file.code(call.func)))
        is_compiled |= held_by(editing, call.func).kind == "jitted"
        is_an_operation = file.dotted(call).startswith(("jax.numpy.", "jax.random.", "jax.nn."))
        return [] if is_compiled or is_an_operation else self._functions

    def _out_of(self, function: Any, is_sure: bool) -> None:
        for own, call in self._calls:
            named = self._named_by(call)
            if any(each is function for _, each in named or self._hidden_behind(own, call)):
                self.follow(own, call, is_sure and bool(named))

    def _into(self, editing: Editing, variable: cst.Name, is_sure: bool, is_the_one: bool) -> None:
        """`is_the_one` is whether the variable gets that very value. What it was seen to hold was its last."""
        file, held = editing.file, held_by(editing, variable)
        mentions = file.mentions(variable)
        reads = list(filter(file.is_read_here, mentions))
        if is_sure and is_the_one:
            if not may_be_whole(editing, variable):
                rebound = [each for each in mentions if file.is_bound_here(each) and each is not variable]
                last = max((file.lines(file.statement_of(each))[-1] for each in rebound), default=0)
                reads = [each for each in reads if file.line(each) <= last]
        elif held.kind in ("int", "collection") and (is_sure or not held.same):
            is_sure = not held.leaves
        else:
            return
        for each in reads:
            self.follow(editing, each, is_sure)


class _FlowOfArrays(_Flow):
    """Here `is_sure` is whether it may be or hold NumPy's array of 64 bits, by what was last seen on its way."""

    def follow(self, editing: Editing, node: cst.CSTNode, is_sure: bool) -> None:
        file, held, user = editing.file, held_by(editing, node), editing.file.parent(node)
        if held.kind == "numpy" or held.leaves == "mixed":
            is_sure = held.kind != "numpy" or may_have_64_bits(editing, node)
            if not is_sure:
                return
        elif held.kind not in ("", "collection") or is_an_array(editing, node) or measured_by(file, node):
            return
        if is_sure and _is_computed_on(editing, node):
            raise _refusal(editing, node)
        if isinstance(node, cst.Attribute) and file.is_called(node) and _REARRANGES.fullmatch(node.attr.value):
            self.follow(editing, user, is_sure)
        else:
            super().follow(editing, node, is_sure)

    def _through_arithmetic(self, editing: Editing, node: cst.CSTNode, operation: Any, is_sure: bool) -> None:
        """It is refused, or the result is JAX's."""

    def _into(self, editing: Editing, variable: cst.Name, is_sure: bool, is_the_one: bool) -> None:
        file = editing.file
        is_a_guess = isinstance(file.parent(variable), cst.Param) and not is_the_one
        for each in filter(file.is_read_here, file.mentions(variable)):
            self.follow(editing, each, is_sure and not is_a_guess)


def _is_computed_on(editing: Editing, array: cst.CSTNode) -> bool:
    """With all its 64 bits, which are cut down as it meets an array of JAX's."""
    file, user = editing.file, editing.file.parent(array)
    match user:
        case cst.BinaryOperation(left=one, right=other) | cst.AugAssign(target=one, value=other):
            return not (is_an_array(editing, one) or is_an_array(editing, other))
        case cst.Comparison() | cst.ComparisonTarget():
            whole = user if isinstance(user, cst.Comparison) else file.parent(user)
            orders = any(re.search("[<>]", file.code(each.operator)) for each in whole.comparisons)
            sides = [whole.left, *(each.comparator for each in whole.comparisons)]
            return orders and not any(is_an_array(editing, each) for each in sides)
        case cst.Attribute() if method := method_call(call := file.parent(user)):
            return bool(_COMPUTES.fullmatch(method.name)) and not re.search(r"astype\(.*int32", file.code(call))
        case cst.Arg() if isinstance(call := file.parent(user), cst.Call):
            with_arguments = f"{file.dotted(call)}({''.join(map(file.code, call.args[1:]))})"
            converts = bool(_CONVERTS.match(with_arguments)) and "int32" not in with_arguments
            return converts or file.dotted(call) in ("sum", "pow", "divmod")
    return False
