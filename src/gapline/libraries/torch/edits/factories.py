"""Makes a tensor on the GPU, where each step made it on the host and waited for its upload.

torch.zeros(n).to(device)      →      torch.zeros(n, device=device)
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Stage
from gapline.edits.rewriting import Editing, rewritten_at
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import PythonFile, below, keyword, method_call
from gapline.libraries.torch.edits.spelling import SPELLING
from gapline.libraries.torch.inside import DRAWS

_FACTORIES = tuple(f"torch.{name}" for name in ("zeros", "ones", "full", "eye", "arange", "linspace", *DRAWS))
_TIED_TO_THE_HOST = ("device", "generator", "out", "pin_memory", "requires_grad")
_COMMENT = "Made on the GPU, as an upload would wait for it in every step."


class _Upload(NamedTuple):
    call: cst.Call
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
    found = []
    for line in sorted({*evidence.lines_that("host"), *evidence.lines_that("uploads")}):
        editing = Editing(evidence, evidence.sources, line.path)
        uploads = [call for call in editing.file.calls_at(line.number) if SPELLING.is_upload(editing.file, call)]
        found += [line] if uploads and len(uploads) == len(list(_uploads_at(editing, line.number))) else []
    return found


def rewritten(evidence: Evidence, sources: Sources) -> Sources:
    return rewritten_at(evidence, lines(evidence), _rewrite, sources)


def _rewrite(editing: Editing, at: list[int]) -> None:
    uploads = list({each.call: each for line in at for each in _uploads_at(editing, line)}.values())
    for upload in uploads:
        _make_there(editing, upload)
    if uploads:
        editing.explain(uploads[0].call, _COMMENT)


def _make_there(editing: Editing, upload: _Upload) -> None:
    for call in upload.made:
        if editing.file.dotted(call) == "torch.tensor":
            editing.change(call, partial(_as_full, editing))
        editing.set_argument(call, "device", upload.device)
    if upload.call not in upload.made:
        editing.change(upload.call, lambda call: call.func.value)


def _as_full(editing: Editing, call: Any) -> cst.Call:
    value = call.args[0].value
    shape, number = ("(1,)", value.elements[0].value) if isinstance(value, cst.List) else ("()", value)
    arguments = [cst.Arg(editing.expression(shape)), call.args[0].with_changes(value=number), *call.args[1:]]
    return cst.Call(editing.expression(f"{editing.module_name('torch')}.full"), arguments)


def _uploads_at(editing: Editing, line: int) -> Iterator[_Upload]:
    file = editing.file
    for call in (each for each in file.calls_at(line) if SPELLING.is_upload(file, each)):
        if (device := keyword(call, "device")) and _is_one_number(editing, call):
            yield _Upload(call, file.code(device.value), [call])
        elif (method := method_call(call)) and not file.dotted(call) and (where := _device_of(editing, call)):
            made = [each for each in below(method.receiver, cst.Call) if _can_be_made_there(editing, each)]
            if made and _needs_nothing_else(editing, method.receiver, made):
                yield _Upload(call, where, made)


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


def _is_one_number(editing: Editing, call: cst.Call) -> bool:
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
    return all(any(file.is_in(each, call) for each in made) for call in calls) and all(
        file.dotted(name).partition(".")[0] == "torch" or editing.held(file.whole_path(name)).is_a_number
        for name in names
    )


def _is_within(file: PythonFile, node: cst.CSTNode, calls: list[cst.Call]) -> bool:
    return any(file.is_in(node, call) for call in calls)
