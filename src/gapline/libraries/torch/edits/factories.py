"""Makes a tensor on the GPU, where each step made it on the host and waited for its upload.

torch.zeros(n).to(device)      →      torch.zeros(n, device=device)
x[torch.randperm(n)]           →      x[torch.randperm(n, device=x.device)]
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs.hoisting import indexed_by
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import PythonFile, below, keyword, method_call, only_part
from gapline.libraries.torch.edits.spelling import SPELLING
from gapline.libraries.torch.inside import DRAWS

_FACTORIES = tuple(f"torch.{name}" for name in ("zeros", "ones", "full", "eye", "arange", "linspace", *DRAWS))
_TIED_TO_THE_HOST = ("device", "generator", "out", "pin_memory", "requires_grad")
_ON_THE_HOST = ("numpy", "host tensor", "pinned")
# These would wait there, go back to the host, or draw numbers that the comparison of results cannot pin.
_NOT_ON_A_GPU = re.compile(
    r"^(item|tolist|numpy|cpu|type|pin_memory|nonzero|unique)$|normal|uniform|bernoulli|multinomial|random|exponential"
)
_COMMENT = "Made on the GPU, as an upload would wait for it in every step."


class _Upload(NamedTuple):
    call: cst.Call | None  # that is then needless. An index has none
    device: str
    made: list[cst.Call]  # all the tensors from which the uploaded one is computed


def offers(evidence: Evidence) -> Iterator[Edit]:
    if evidence.leads_of("torch") and (found := lines(evidence)):
        apply = partial(rewritten, evidence)
        yield Edit("Make the tensor on the GPU", found[0], grade(evidence), apply, stage=Stage.WAITS)


def grade(evidence: Evidence) -> Grade:
    for line in lines(evidence):
        editing = Editing(evidence, evidence.sources, line.path)
        made = (call for upload in _uploads_at(editing, line.number) for call in upload.made)
        if any(editing.file.dotted(call).removeprefix("torch.") in DRAWS for call in made):
            return Grade.OTHER_RANDOM_NUMBERS
    return Grade.ROUNDING


def lines(evidence: Evidence) -> list[SourceLine]:
    """Those that then upload nothing any more."""
    found = sorted({*evidence.lines_that("host"), *evidence.lines_that("uploads")})
    return [line for line in found if _is_freed(Editing(evidence, evidence.sources, line.path), line.number)]


def _is_freed(editing: Editing, line: int) -> bool:
    file, uploads = editing.file, list(_uploads_at(editing, line))
    head = file.head_of(file.statement_at(line))
    moved = [name for name in file.variables_in(*head) if _through_a_variable(editing, name)]
    if not (uploads or moved) or "reads back" in editing.facts(*head).does:
        return False
    done = [*moved, *(call for each in uploads for call in (each.call, *each.made) if call)]
    rest = [node for part in head for node in below(part, cst.BaseExpression) if not _is_within(file, node, done)]
    return not any(_is_of_the_hosts(editing, node, moved) for node in rest)


def _is_of_the_hosts(editing: Editing, node: Any, moved: list[cst.Name]) -> bool:
    file, method = editing.file, method_call(node)
    if SPELLING.is_upload(file, node):
        receiver = method.receiver if method else None
        receiver = receiver.value if isinstance(receiver, cst.Subscript) else receiver
        return not (receiver and (receiver in moved or editing.held(receiver).kind == "tensor"))
    if isinstance(node, cst.Call):
        return _can_be_made_there(editing, node)
    is_a_list = isinstance(node, cst.List) and isinstance(file.parent(node), cst.Index)
    return is_a_list or editing.held(node).kind in _ON_THE_HOST


def rewritten(evidence: Evidence, sources: Sources) -> Sources:
    return rewritten_at(evidence, lines(evidence), _rewrite, sources)


def _rewrite(editing: Editing, at: list[int]) -> None:
    uploads = list({each.made[0]: each for line in at for each in _uploads_at(editing, line)}.values())
    for upload in uploads:
        _make_there(editing, upload)
    if uploads:
        editing.explain(uploads[0].made[0], _COMMENT)


def _make_there(editing: Editing, upload: _Upload) -> None:
    for call in upload.made:
        if editing.file.dotted(call) == "torch.tensor":
            editing.change(call, partial(_as_full, editing))
        editing.set_argument(call, "device", upload.device)
    if upload.call and upload.call not in upload.made:
        editing.change(upload.call, lambda call: call.func.value)


def _as_full(editing: Editing, call: Any) -> cst.Call:
    value = call.args[0].value
    shape, number = ("(1,)", value.elements[0].value) if isinstance(value, cst.List) else ("()", value)
    arguments = [cst.Arg(editing.expression(shape)), call.args[0].with_changes(value=number), *call.args[1:]]
    return cst.Call(editing.expression(f"{editing.module_name('torch')}.full"), arguments)


def _uploads_at(editing: Editing, line: int) -> Iterator[_Upload]:
    file = editing.file
    for node in (each for part in file.head_of(file.statement_at(line)) for each in below(part, cst.BaseExpression)):
        if isinstance(node, cst.Name):
            if file.is_variable(node) and file.is_bound_here(node) and (upload := _through_a_variable(editing, node)):
                yield upload
        elif SPELLING.is_upload(file, node) and _is_one_number(editing, node):
            yield _Upload(node, file.code(keyword(node, "device").value), [node])  # type: ignore[arg-type, union-attr, list-item]
        elif (device := _bound_for(editing, node)) and (made := _made_of(editing, node)):
            is_an_index = isinstance(file.parent(node), cst.Index)
            yield _Upload(None if is_an_index else file.parent(file.parent(node)), device, made)


def _bound_for(editing: Editing, value: cst.CSTNode) -> str:
    """The device to which it is uploaded, or that of the tensor which it indexes."""
    file = editing.file
    if array := indexed_by(editing, value):
        return f"{file.code(array)}.device" if editing.held(array).kind == "tensor" else ""
    method = method_call(call := file.parent(file.parent(value)))
    is_uploaded = method and method.receiver is value and SPELLING.is_upload(file, call) and not file.dotted(call)
    return _device_of(editing, call) if is_uploaded else ""


def _through_a_variable(editing: Editing, name: cst.Name) -> _Upload | None:
    """One that is only an index, or only uploaded, later in the block that sets it."""
    file = editing.file
    target, *uses = file.mentions(name) or [name]
    statement, value = file.statement_of(target), file.assigned_to(target)
    if not (uses and value and isinstance(only_part(statement), cst.Assign)) or any(map(file.is_bound_here, uses)):
        return None
    devices, made = [_bound_for(editing, each) for each in uses], _made_of(editing, value)
    are_indices = all(isinstance(file.parent(each), cst.Index) for each in uses)
    is_alone = len(only_part(statement).targets) == 1  # type: ignore[union-attr]
    if not (made and is_alone and all(devices) and (are_indices or len(uses) == 1)):
        return None
    block, user = list(getattr(file.parent(statement), "body", ())), file.statement_of(uses[0])
    if user not in block or not only_part(user) or file.is_conditional(uses[0], user):
        return None
    between = block[block.index(statement) : block.index(user)]
    bound = {
        each.value for each in file.variables_in(*between) if file.is_bound_here(each) or file.is_changed_here(each)
    }
    leaves = any(any(below(each, cst.Return | cst.Continue | cst.Break | cst.Raise)) for each in between)  # type: ignore[arg-type]
    is_comprehended = any(isinstance(each, cst.BaseComp | cst.Lambda) for each in file.around(uses[0]))
    is_known = devices[0].partition(".")[0] not in bound and not (leaves or is_comprehended)
    return _Upload(None, devices[0], made) if is_known else None


def _made_of(editing: Editing, value: Any) -> list[cst.Call]:
    """The tensors from which it is computed, if all of them can be made on the GPU."""
    made = [each for each in below(value, cst.Call) if _can_be_made_there(editing, each)]
    return made if made and _needs_nothing_else(editing, value, made) else []


def _device_of(editing: Editing, upload: Any) -> str:
    if upload.func.attr.value == "cuda":
        return "" if upload.args else '"cuda"'
    if len(upload.args) != 1 or upload.args[0].star:
        return ""
    value = upload.args[0].value
    is_named_so = keyword(upload, "device") or (isinstance(value, cst.Attribute) and value.attr.value == "device")
    is_a_device = is_named_so or isinstance(value, cst.SimpleString) or editing.held(value).kind == "device"
    return editing.file.code(value) if is_a_device else ""


def _can_be_made_there(editing: Editing, call: cst.Call) -> bool:
    is_tied = any(keyword(call, name) for name in _TIED_TO_THE_HOST) or any(each.star == "**" for each in call.args)
    return not is_tied and (editing.file.dotted(call) in _FACTORIES or _is_one_number(editing, call))


def _is_one_number(editing: Editing, call: Any) -> bool:
    """As `torch.tensor(0.5)` is, or `torch.tensor([1])`."""
    if editing.file.dotted(call) != "torch.tensor" or not call.args or call.args[0].keyword:
        return False
    value = call.args[0].value
    value = value.elements[0].value if isinstance(value, cst.List) and len(value.elements) == 1 else value
    return isinstance(value.expression if isinstance(value, cst.UnaryOperation) else value, cst.Integer | cst.Float)


def _needs_nothing_else(editing: Editing, value: cst.BaseExpression, made: list[cst.Call]) -> bool:
    """But numbers, and PyTorch's functions of those tensors."""
    file = editing.file
    calls = [call for call in below(value, cst.Call) if not _is_within(file, call, made)]
    names = [name for name in file.variables_in(value) if not _is_within(file, name, made)]
    if any(_NOT_ON_A_GPU.search(file.code(call.func).rpartition(".")[2]) for call in calls):
        return False
    return all(any(file.is_in(each, call) for each in made) for call in calls) and all(
        file.dotted(name).partition(".")[0] == "torch" or editing.held(file.whole_path(name)).is_a_number
        for name in names
    )


def _is_within(file: PythonFile, node: cst.CSTNode, calls: list[Any]) -> bool:
    return any(file.is_in(node, call) for call in calls)
