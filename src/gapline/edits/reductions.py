"""Reduces an array on the GPU, where it was downloaded only to be reduced.

host = grid.get()
error = np.abs(host).max()    →    error = cp.abs(grid).max().item()
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from gapline.edits.array_calls import OF_THE_FORM, is_elementwise_everywhere
from gapline.edits.constants import mentions_from
from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import holders_of, readers_elsewhere
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import below, method_call, method_name, only_part
from gapline.edits.waits import require_work_in_order

_REDUCTIONS = frozenset(["max", "min", "sum", "mean", "any", "all", "argmax", "argmin", "count_nonzero", "linalg.norm"])
_ALIASES = {"cupy": "cp", "jax.numpy": "jnp"}


class Download(NamedTuple):
    call: cst.Call
    array: cst.BaseExpression
    name: cst.Name | None  # that gets it, unless it is used at once
    into_a_buffer: bool = False  # which is there without the download


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of(spelling.library):
        editing = Editing(evidence, evidence.sources, line.path)
        download = download_at(spelling, editing, line.number)
        if download and any(_reduction_of(editing, use) for use in _uses(editing, download)):
            note = "It needs CuPy, which is installed." * (spelling.arrays.partition(".")[0] != spelling.library)
            apply = partial(_reduce_on_gpu, spelling, evidence, line)
            yield Edit("Reduce the array on the GPU", line, Grade.ROUNDING, apply, note, Stage.COPIES)


def download_at(spelling: Spelling, editing: Editing, line: int) -> Download | None:
    file = editing.file
    for call in file.calls_at(line):
        parent, method = file.parent(call), method_call(call)
        if array := spelling.downloaded(file, call):
            target = parent.targets[0].target if isinstance(parent, cst.Assign) and len(parent.targets) == 1 else None
            return Download(call, array, target if isinstance(target, cst.Name) else None)
        into_a_buffer = method and spelling.name_of(file, call) in spelling.downloads and isinstance(parent, cst.Expr)
        if into_a_buffer and method and call.args and isinstance(buffer := call.args[0].value, cst.Name):
            return Download(call, method.receiver, buffer, into_a_buffer=True)
    return None


def _uses(editing: Editing, download: Download) -> list[cst.CSTNode]:
    if not download.name:
        return [download.call]
    return [each for each in uses_of(editing, download) if download.into_a_buffer or editing.file.is_read_here(each)]


def uses_of(editing: Editing, download: Download) -> list[cst.Name]:
    """Of the variable that gets it. A buffer's are also those of its views, and of all that holds it."""
    file, name = editing.file, download.name
    if not name:
        return []
    mentions = file.mentions_with_aliases(name) if download.into_a_buffer else file.mentions(name)
    uses = [each for each in mentions if each is not name and not _needs_no_contents(editing, each, download)]
    return uses + (holders_of(editing, name) if download.into_a_buffer else [])


def _needs_no_contents(editing: Editing, use: cst.Name, download: Download) -> bool:
    """Before its loop, a variable holds nothing that was downloaded. But other code may keep a buffer, and read it."""
    file, parent, loops = editing.file, editing.file.parent(use), editing.file.loops_around(download.call)
    if download.into_a_buffer and isinstance(parent, cst.Attribute) and parent.attr.value in OF_THE_FORM:
        return True
    taker = file.dotted(file.parent(parent)) if isinstance(parent, cst.Arg) else ""
    is_only_read = isinstance(parent, cst.Attribute) or taker.partition(".")[0] in ("numpy", "numba", "cupy", "len")
    is_written = file.is_bound_here(use) or file.is_changed_here(use)
    is_above = loops and file.function_of(use) is file.function_of(loops[-1]) and file.line(use) < file.line(loops[-1])
    return bool(is_above) and (is_written or is_only_read or not download.into_a_buffer)


def _reduction_of(editing: Editing, node: cst.CSTNode) -> cst.Call | None:
    """The call that makes one number of it, after nothing but element-wise work."""
    file = editing.file
    while True:
        parent = file.parent(node)
        call = file.parent(parent) if isinstance(parent, cst.Arg | cst.Attribute) else None
        if isinstance(parent, cst.BinaryOperation | cst.UnaryOperation | cst.Comparison | cst.ComparisonTarget):
            node = parent
        elif not isinstance(call, cst.Call):
            return None
        elif isinstance(parent, cst.Attribute):
            return call if parent.attr.value in _REDUCTIONS and not call.args else None
        elif is_elementwise_everywhere((function := file.dotted(call)).removeprefix("numpy."), call):
            node = call
        else:
            reduces = function.startswith("numpy.") and function.removeprefix("numpy.") in _REDUCTIONS
            return call if reduces and len(call.args) == 1 else None


def _reduce_on_gpu(spelling: Spelling, evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    file, download = editing.file, download_at(spelling, editing, editing.now(line))
    if not download:
        raise Refusal("another edit has taken its download away")
    if readers := download.name and readers_elsewhere(editing, download.name):
        raise Refusal(f"{readers[0]} may read the array too")
    foreign = spelling.arrays.partition(".")[0] != spelling.library
    if foreign and evidence.observed.steps and spelling.arrays not in evidence.observed.installed:
        raise Refusal("that takes CuPy, which is not installed")
    module, uses = editing.module_name(spelling.arrays, _ALIASES.get(spelling.arrays, "")), _uses(editing, download)
    if len(uses) > 1 and any(method_name(call) != "detach" for call in below(download.array, cst.Call)):
        raise Refusal("the array has no name on the GPU, so it would be computed anew for each use")
    on_gpu, reductions = f"{module}.asarray({{}})" if foreign else "{0}", dict[cst.Call, None]()
    own_on_gpu = (foreign and _viewed_once(editing, download, module)) or on_gpu
    for use in uses:
        reduction = _reduction_of(editing, use)
        if not reduction or (download.name and not _follows_at_once(spelling, editing, download, use)):
            raise Refusal(f"{file.where(use)} needs the array on the host")
        if evidence.observed.steps and not editing.facts(reduction).visits:
            raise Refusal(f"{file.where(use)} did not run, and the GPU's functions do not take all that NumPy's do")
        reductions[reduction] = None
        editing.replace(use, own_on_gpu, download.array)
    for reduction in reductions:
        _translate(spelling, editing, reduction, download, module, on_gpu)
    editing.explain(next(iter(reductions)), "Reduced on the GPU, so that one number is downloaded and not the array.")
    if not download.name:
        return editing.done()
    editing.remove(file.statement_of(download.call))
    return editing.done().retiring(download.name.value)


def _viewed_once(editing: Editing, download: Download, module: str) -> str:
    """The name of a view that is made before the loop, if the array stays the same, as making one is slow."""
    file, array, loops = editing.file, download.array, editing.file.loops_around(download.call)
    if not (isinstance(array, cst.Name) and loops) or file.is_conditional(array, loops[0]):
        return ""
    if any(map(file.is_bound_here, mentions_from(file, array, loops[0]))):
        return ""
    try:
        require_work_in_order(editing)  # as each new view would wait for the array's stream
    except Refusal:
        return ""
    name = editing.new_name(f"{array.value}_view")
    editing.insert_before(loops[0], f"{name} = {module}.asarray({array.value})  # the same memory")
    return name


def _translate(
    spelling: Spelling, editing: Editing, reduction: cst.Call, download: Download, module: str, on_gpu: str
) -> None:
    file, own = editing.file, getattr(download.name, "value", "")
    if any(editing.held(name).kind == "numpy" for name in file.variables_in(reduction) if name.value != own):
        raise Refusal(f"{file.where(reduction)} also uses another array on the host")
    for call in (call for call in below(reduction, cst.Call) if call is not download.call):
        if array := spelling.downloaded(file, call):
            editing.replace(call, on_gpu, array)
        elif (function := file.dotted(call)).startswith("numpy."):
            editing.replace(call.func, module + function.removeprefix("numpy"))
    if not spelling.read_back(file, file.parent(file.parent(reduction))):
        editing.replace(reduction, _as_it_was(spelling, editing, download))


def _as_it_was(spelling: Spelling, editing: Editing, download: Download) -> str:
    """The template for a result on the host. A Python number would raise where NumPy's only warns, as at `1 / x`."""
    if spelling.name_of(editing.file, download.call) == ".cpu":
        return "{0}.cpu()"
    numpy = editing.module_name("numpy", "np") if "NUMPY" in spelling.in_numpy else ""
    return f"{spelling.in_numpy.replace('NUMPY', numpy)}[()]"


def _follows_at_once(spelling: Spelling, editing: Editing, download: Download, use: cst.CSTNode) -> bool:
    """With only waits and other uses between, none of which touches the array on the GPU."""
    file, first = editing.file, editing.file.statement_of(download.call)
    block = list(file.parent(first).body)
    below_it = block[block.index(first) + 1 :]
    own = next((at for at, each in enumerate(below_it) if file.is_in(use, each)), None)
    if own is None:
        return False
    on_gpu = {name.value for name in file.variables_in(download.array)}
    earlier = [name for name in file.variables_in(*below_it[: own + 1]) if file.line(name) < file.line(use)]
    return not on_gpu.intersection(name.value for name in earlier) and all(
        spelling.name_of(file, getattr(only_part(each), "value", each)) in spelling.waits
        or any(variable.value == file.code(use) for variable in file.variables_in(each))
        for each in below_it[:own]
    )
