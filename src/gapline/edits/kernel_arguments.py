"""What a kernel that is written in Python may do to its arguments."""

import libcst as cst

from gapline.edits.launches import launch_in
from gapline.edits.project import functions_named
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile


def may_be_written(editing: Editing, argument: cst.CSTNode, under: tuple[cst.CSTNode, ...] = ()) -> bool:
    """Whether it is given to a kernel that may write to it, at once or through functions other than those `under`."""
    file = editing.file
    given = file.parent(argument)
    call = file.parent(given)
    if not (isinstance(given, cst.Arg) and isinstance(call, cst.Call)):
        return False
    launch, position = launch_in(call), call.args.index(given)
    name = file.code(launch.kernel if launch else call.func).rpartition(".")[2]
    functions = list(functions_named(editing, name))
    is_by_position = not (given.keyword or any(each.star for each in call.args))
    if launch:
        is_known = functions and is_by_position
        return not is_known or any(_may_write(own.file, function, position) for own, function in functions)
    for own, function in functions:
        parameters = [*function.params.posonly_params, *function.params.params, *function.params.kwonly_params]
        if is_by_position:  # a method may or may not be given its own object
            parameters = parameters[position:][: 1 + own.file.is_method(function)]
        uses = [own.file.whole_path(use) for each in parameters for use in own.file.mentions(each.name)]
        if function not in under and any(may_be_written(own, use, (*under, function)) for use in uses):
            return True
    return False


def _may_write(file: PythonFile, kernel: cst.FunctionDef, position: int) -> bool:
    if position >= len(kernel.params.params):
        return True
    array = kernel.params.params[position].name
    mentions = file.mentions_with_aliases(array)
    return any(file.is_changed_here(each) or _is_handed_on(file, each) for each in mentions)


def _is_handed_on(file: PythonFile, array: cst.Name) -> bool:
    """It, or a row of it, to a function that may write there."""
    user = file.parent(path := file.whole_path(array))
    if not isinstance(user, cst.Arg) or isinstance(path, cst.Attribute):
        return False
    function = file.dotted(file.parent(user))
    return not (function.isalpha() or function.startswith("math."))
