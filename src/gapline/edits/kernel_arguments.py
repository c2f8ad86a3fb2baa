"""What a kernel that is written in Python, and launched as `kernel[grid, block](...)`, may do to its arguments."""

import libcst as cst

from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import PythonFile


def may_be_written(editing: Editing, argument: cst.CSTNode) -> bool:
    """Whether it is given to a kernel that may write to it."""
    file = editing.file
    given = file.parent(argument)
    launch = file.parent(given)
    if not (isinstance(given, cst.Arg) and isinstance(getattr(launch, "func", None), cst.Subscript)):
        return False
    name, position = file.code(launch.func.value).rpartition(".")[2], launch.args.index(given)
    if given.keyword or not name.isidentifier() or any(each.star for each in launch.args):
        return True
    files = [Editing(editing.evidence, editing.sources, path).file for path in files_in_use(editing.evidence, name)]
    kernels = [(each, kernel) for each in files for kernel in each.functions_named(name)]
    return not kernels or any(_may_write(*each, position) for each in kernels)


def _may_write(file: PythonFile, kernel: cst.FunctionDef, position: int) -> bool:
    if position >= len(kernel.params.params):
        return True
    array = kernel.params.params[position].name
    mentions = [mention for each in (array, *file.aliases(array)) for mention in file.mentions(each)]
    return any(file.is_changed_here(each) or _is_handed_on(file, each) for each in mentions)


def _is_handed_on(file: PythonFile, array: cst.Name) -> bool:
    """It, or a row of it, to a function that may write there."""
    user = file.parent(path := file.whole_path(array))
    if not isinstance(user, cst.Arg) or isinstance(path, cst.Attribute):
        return False
    function = file.dotted(file.parent(user))
    return not (function.isalpha() or function.startswith("math."))
