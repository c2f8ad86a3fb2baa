"""Edits of programs that use Numba, outside their kernels."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path

import libcst as cst

from gapline.edits import constants, rare_downloads, reductions, round_trips, waits
from gapline.edits.evidence import Evidence
from gapline.edits.graphs import from_a_trace
from gapline.edits.kernel_arguments import may_be_written
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import Spelling
from gapline.edits.syntax import PythonFile, below
from gapline.libraries.numba.edits import launches

SPELLING = Spelling(
    "numba",
    arrays="cupy",
    array_type="cupy.ndarray",
    downloads=frozenset({".copy_to_host"}),
    uploads=frozenset({"numba.cuda.to_device"}),
    allocations=frozenset({"numba.cuda.device_array", "numba.cuda.device_array_like", "numba.cuda.pinned_array"}),
    waits=frozenset({"numba.cuda.synchronize", ".synchronize"}),
)
_GRAPHS = from_a_trace.InPlaceRules(
    SPELLING, Path(__file__).with_name("cuda_graph.py"), fewest_launches=1, on_the_gpu=("numba", "cupy"), most_memory=1
)


def _launch_at(editing: Editing, line: int) -> cst.Call | None:
    return next((call for call in editing.file.calls_at(line) if isinstance(call.func, cst.Subscript)), None)


def _host_arguments(editing: Editing, launch: cst.Call | None) -> list[cst.Name]:
    given = [each.value for each in (launch.args if launch else ())]
    return [name for name in given if isinstance(name, cst.Name) and editing.held(name).kind == "numpy"]


def _launches_on_host_arrays(evidence: Evidence) -> Iterator[Edit]:
    """One edit for all launches, as they may share arrays."""
    lines = []
    for line in evidence.lines_of("numba"):
        editing = Editing(evidence, evidence.sources, line.path)
        lines += [line] if _host_arguments(editing, _launch_at(editing, line.number)) else []
    if lines:
        apply = partial(_keep_on_gpu, evidence, lines[0])
        yield Edit("Keep the kernels' arrays on the GPU", lines[0], Grade.IDENTICAL, apply, stage=Stage.COPIES)


def _keep_on_gpu(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    """An array that a kernel writes is copied back when the loop ends."""
    editing = Editing(evidence, sources, line.path)
    file, first = editing.file, _launch_at(editing, editing.now(line))
    if first is None:
        raise Refusal("another edit has changed that line")
    anchor, refusals, copied_back = constants.before_the_steps(editing, first), [], []
    comment = "# Numba would copy a host array in and back at every launch.\n"
    cuda = editing.module_name("numba.cuda")
    for name, places in (uses := _host_arrays_in(editing, anchor)).items():
        written = any(may_be_written(editing, each) for each in places)
        try:
            constants.require_constant(editing, places[0], anchor, [*places])
            if written:
                _require_unread_until_its_end(file, places[0], anchor)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        new = editing.new_name(f"{name}_on_gpu")
        editing.insert_before(anchor, f"{comment}{new} = {cuda}.to_device({name})")
        for each in places:
            editing.replace(each, new)
        if written:
            editing.insert_after(anchor, f"{new}.copy_to_host({name})")
            copied_back.append(f"{name} in the loop")
        comment = ""
    if len(refusals) == len(uses):
        raise refusals[0]
    return reduce(Sources.retiring, copied_back, editing.done())


def _require_unread_until_its_end(file: PythonFile, name: cst.Name, loop: cst.CSTNode) -> None:
    """A handler, as for Ctrl-C, would find the array as it was before the loop."""
    leaves = any(isinstance(node, cst.Return | cst.Yield) for node in below(loop, cst.CSTNode))
    is_guarded = any(isinstance(node, cst.Try) for node in file.around(loop))
    if isinstance(loop, cst.FunctionDef) or leaves or is_guarded or getattr(loop, "orelse", None):
        raise Refusal(f"there is no one place at which {name.value} could be copied back")
    for alias in file.aliases(name):
        if mention := next(constants.mentions_from(file, alias, loop), None):
            raise Refusal(f"{file.where(mention)} may read {name.value} as {alias.value}")


def _host_arrays_in(editing: Editing, anchor: cst.CSTNode) -> dict[str, list[cst.Name]]:
    """Each with the places where a launch takes it."""
    uses = defaultdict(list)
    for launch in (call for call in below(anchor, cst.Call) if isinstance(call.func, cst.Subscript)):
        for name in _host_arguments(editing, launch):
            uses[name.value].append(name)
    return uses


EDITORS = (
    partial(rare_downloads.offers, SPELLING),
    *(partial(each.offers, SPELLING) for each in (constants, round_trips, reductions, waits)),
    _launches_on_host_arrays,
    launches.offers,
    partial(from_a_trace.offers, _GRAPHS),
)
