"""Has a kernel's arguments converted once, where Numba did so at every launch.

Unlike a graph, that lets a number change from step to step, and the host do anything between two launches.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import libcst as cst

from gapline.edits.added_files import with_added_file
from gapline.edits.evidence import Evidence
from gapline.edits.launches import is_surely_a_launch, launch_in
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_in_use
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import PythonFile, below, keyword

_ADDED = Path(__file__).with_name("quick_launch.py")
_STARVING = ("launch_bound", "host_bound", "unexplained_time", "readback_in_loop", "sync_in_loop", "pageable_copy")
_LAUNCH_NS, _ARGUMENT_NS = 15_000, 5_000  # about what Numba takes for each
_LEAST_GAIN = 0.05  # the share of a step that is worth a try
_NOTE = f"It adds {_ADDED.name}, which leaves to Numba any launch that it does not know."


def offers(evidence: Evidence) -> Iterator[Edit]:
    launches = list(_launches(evidence))
    cost_ns = sum(visits * (_LAUNCH_NS + _ARGUMENT_NS * len(call.args)) for _, call, visits in launches)
    is_starved = any(lead.pattern in _STARVING for lead in evidence.leads)
    if is_starved and cost_ns > _LEAST_GAIN * evidence.step_ns * evidence.observed.steps:
        names = {name.value for _, call, _ in launches for name in below(call.func.children[0], cst.Name)}
        if kernels := _kernels(evidence, names):
            apply = partial(_decorate, evidence, kernels)
            title = "Convert the kernels' arguments once"
            answers = tuple(evidence.leads_of("numba", "launch_bound"))  # in part: a graph saves this work too
            yield Edit(title, launches[0][0], Grade.IDENTICAL, apply, _NOTE, Stage.LAUNCHES, answers=answers)


def _launches(evidence: Evidence) -> Iterator[tuple[SourceLine, cst.Call, int]]:
    """Those that ran, and how often. `forall` launches a copy of its kernel, which a decorator does not reach."""
    for path in evidence.paths:
        editing = Editing(evidence, evidence.sources, path)
        for call in below(editing.file.module, cst.Call):
            line, launch = editing.file.line(call), launch_in(call)
            if launch and not launch.is_by_forall and editing.visits(line) and is_surely_a_launch(editing, call):
                yield SourceLine(path, line), call, editing.visits(line)


def _kernels(evidence: Evidence, launched: set[str]) -> dict[str, set[str]]:
    """Their names, by file. If none has a name of `launched`, the step holds them in variables, and may launch any."""
    found = {}
    for path in files_in_use(evidence, r"\bjit\b"):
        file = Editing(evidence, evidence.sources, path).file
        found[path] = {each.name.value for each in below(file.module, cst.FunctionDef) if _is_a_kernel(file, each)}
    named = {path: names & launched for path, names in found.items() if names & launched}
    return named or {path: names for path, names in found.items() if names}


def _is_a_kernel(file: PythonFile, function: cst.FunctionDef) -> bool:
    if len(function.decorators) != 1:
        return False
    jit = function.decorators[0].decorator
    is_a_device_function = isinstance(jit, cst.Call) and keyword(jit, "device")
    return file.dotted(jit).endswith("cuda.jit") and not is_a_device_function


def _decorate(evidence: Evidence, kernels: dict[str, set[str]], sources: Sources) -> Sources:
    if paths := files_in_use(evidence, r"\.recompile\("):
        raise Refusal(f"{paths[0]} compiles a kernel anew")
    for path, names in kernels.items():
        editing = Editing(evidence, sources, path)
        if editing.file.free_name(_ADDED.stem) != _ADDED.stem:
            raise Refusal(f"{path} has a {_ADDED.stem} already")
        for function in below(editing.file.module, cst.FunctionDef):
            if function.name.value in names and _is_a_kernel(editing.file, function):
                editing.decorate(function, _ADDED.stem)
        sources = with_added_file(editing, _ADDED.name, _ADDED.read_bytes(), [_ADDED.stem], package=None)
    return sources
