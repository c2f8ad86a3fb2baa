"""PyTorch's rules for the edit that runs a step as one CUDA graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs import function
from gapline.edits.graphs.regions import read_back_in
from gapline.edits.graphs.rules import GraphRules
from gapline.edits.model import Edit, Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import below, method_name, only_part
from gapline.libraries.torch.edits import list_indices
from gapline.libraries.torch.edits.spelling import SPELLING

_OLDEST_TORCH = (2, 4)
_SWITCHES = ("train", "eval", "requires_grad_")


@dataclass(frozen=True)
class TorchRules(GraphRules):
    def require_a_fit_program(self, evidence: Evidence) -> None:
        version = evidence.observed.versions.get("torch")
        if version and tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
            raise Refusal("that needs PyTorch 2.4 or later")

    def belonging(self, editing: Editing, statements: list[Any], working: list[Any]) -> list[Any]:
        """A graph that holds `eval()` takes the `train()` beside it too, so that it leaves the model as it found it."""
        names = ["zero_grad", *(("backward", "step") if not editing.evidence.observed.steps else ())]
        between = statements[statements.index(working[0]) : statements.index(working[-1])] if working else []
        if any(method_name(call) in _SWITCHES for each in between + working for call in below(each, cst.Call)):
            names += _SWITCHES
        return [each for each in statements if method_name(getattr(only_part(each), "value", None)) in names]

    def must_stay(self, editing: Editing, statement: Any) -> bool:
        return bool(_backward_passes(editing, statement))

    def can_stand_alone(self, editing: Editing, statements: list[Any]) -> bool:
        """Their results are detached, so no gradient can flow back into them, nor out of them to what came before."""
        file, first, does = editing.file, statements[0], editing.facts(*statements).does
        if "autograd" not in does:
            return not does & {"backward", "optimizer"}  # an optimizer alone is better fused
        step = editing.step_loop if editing.step_loop in file.loops_around(first) else file.function_of(first)
        passes = _backward_passes(editing, step or file.module)
        if not all(any(file.is_in(call, each) for each in statements) for call in passes):
            return False
        if "backward" not in does:  # which may begin later
            in_functions = _backward_passes(editing, *file.functions_behind(step or file.module))
            return not (in_functions or editing.evidence.lines_that("backward"))
        block = list(file.parent(first).body)
        before = [each for each in block[: block.index(first)] if not read_back_in(self, editing, each)]
        return "autograd" not in editing.facts(*before).does


def _backward_passes(editing: Editing, *nodes: cst.CSTNode) -> list[cst.Call]:
    calls = [call for node in nodes for call in below(node, cst.Call)]
    return [call for call in calls if editing.file.code(call.func).endswith((".backward", "autograd.grad"))]


_RULES = TorchRules(
    SPELLING,
    Path(__file__).with_name("cuda_graph.py"),
    fewest_launches=8,
    on_the_gpu=("tensor", "model", "2D model"),
    copied="{0}.clone()",
    in_place=("data", "grad"),
    setting_up=("zero_grad", "unscale_", *_SWITCHES),
    gives_a_result=True,
)


def offers(evidence: Evidence) -> Iterator[Edit]:
    """Lists as indices become slices with it, whether or not that gains anything by itself."""
    lines = evidence.lines_of("torch", "launch_bound", "unfused_optimizer")
    for edit in function.offers(_RULES, list_indices.as_if_sliced(evidence), lines):
        yield replace(edit, apply=lambda sources, apply=edit.apply: apply(list_indices.sliced(evidence, sources)))  # type: ignore[misc]
