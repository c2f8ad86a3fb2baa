"""Drops a download whose array is only uploaded again."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import Callee, files_that_name
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import PythonFile, root_name

_COMMENT = "It stays on the GPU, where it is used next."


def offers(spelling: Spelling, evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of(spelling.library, "round_trip"):
        file = Editing(evidence, evidence.sources, line.path).file
        if any(spelling.downloaded(file, call) for call in file.calls_at(line.number)):
            apply = partial(_keep_on_gpu, spelling, evidence, line)
            yield Edit("Keep the array on the GPU", line, Grade.IDENTICAL, apply, stage=Stage.COPIES)


def _keep_on_gpu(spelling: Spelling, evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    file = editing.file
    download = next((call for call in file.calls_at(editing.now(line)) if spelling.downloaded(file, call)), None)
    if download is None:
        raise Refusal("another edit has taken its download away")
    value: cst.CSTNode = download
    while isinstance(file.parent(value), cst.IfExp):
        value = file.parent(value)
    user, function = file.parent(value), file.function_of(value)
    if isinstance(user, cst.Assign) and isinstance(name := user.targets[0].target, cst.Name):
        _require_no_snapshot(file, spelling.downloaded(file, download))
        _convert_other_uses(spelling, editing, name, download)
    elif isinstance(user, cst.Return) and function:
        callee = Callee.of(editing, function)
        for path in files_that_name(sources, callee.name):
            caller = Editing(evidence, sources, path)
            for call in callee.calls_in(caller):
                if not spelling.is_uploaded(caller.file, call):
                    raise Refusal(f"{caller.file.where(call)} uses the array on the host")
    elif not spelling.is_uploaded(file, value):
        raise Refusal("the array is used on the host")
    detached = spelling.library == "torch" and "numpy" in file.code(download.func).rpartition(".")[2]
    if detached:
        raise Refusal("the array passes through NumPy, whose code would have to be rewritten")
    editing.replace(download, "{0}", spelling.downloaded(file, download))
    editing.explain(download, _COMMENT)
    return editing.done()


def _require_no_snapshot(file: PythonFile, array: cst.CSTNode | None) -> None:
    """A download is a copy, and what stays on the GPU is the array itself."""
    name = root_name(array) if array else None
    for mention in file.mentions(name) if name else ():
        if file.is_changed_here(mention):
            raise Refusal(f"{file.where(mention)} changes {mention.value}, of which the download is a copy")


def _is_in_the_other_arm(file: PythonFile, use: cst.Name, download: cst.Call) -> bool:
    """Of `f(x) if option else download`, where an option that never changes lets only one arm run."""
    choice = file.parent(download)
    if not (isinstance(choice, cst.IfExp) and isinstance(choice.test, cst.Name) and file.is_in(use, choice)):
        return False
    bindings = [each for each in file.mentions(choice.test) if file.is_bound_here(each)]
    outlives_it = file.owner(use) is not None or file.owner(choice.test) is None
    is_fixed = outlives_it and len(bindings) == 1 and not file.loops_around(bindings[0])
    return is_fixed and not file.is_in(use, download)


def _convert_other_uses(spelling: Spelling, editing: Editing, name: cst.Name, download: cst.Call) -> None:
    """Those outside the step get the download. It must take any array, as the variable may hold either kind."""
    file = editing.file
    for mention in file.mentions(name):
        if not file.is_read_here(mention) or spelling.is_uploaded(file, mention):
            continue
        if _is_in_the_other_arm(file, mention, download):
            continue
        may_be_no_download = isinstance(file.parent(download), cst.IfExp) or file.may_be_none(name)
        if editing.runs_in_every_step(mention) or file.is_changed_here(mention) or may_be_no_download:
            raise Refusal(f"{file.where(mention)} uses the array on the host")
        if spelling.library == "cupy":
            editing.replace(mention, f"{editing.module_name('cupy')}.asnumpy({{}})")
        elif spelling.name_of(file, download) == ".cpu":
            editing.replace(mention, "{0}.cpu()")
        else:
            raise Refusal(f"{file.where(mention)} uses the array on the host")
