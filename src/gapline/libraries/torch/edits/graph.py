"""PyTorch's rules for the edit that runs a step as one CUDA graph."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.graphs import function
from gapline.edits.graphs.enablers import Enabler
from gapline.edits.graphs.obstacles import empty_collection_set_by, functions_called
from gapline.edits.graphs.rules import GraphForm, GraphRules
from gapline.edits.model import Edit, Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.syntax import below, method_call, method_name, only_part
from gapline.libraries.torch.edits import factories, host_constants, list_indices, new_tensors, settings
from gapline.libraries.torch.edits.forward_runs import clears_gradients, forward_runs
from gapline.libraries.torch.edits.gradients import backward_passes, can_be_detached, gradients_are_kept
from gapline.libraries.torch.edits.spelling import SPELLING

_OLDEST_TORCH = (2, 4)
_BOTH_PASSES = 2  # a backward pass launches about as much as the forward one
_TWO_GRAPHS = "CUDA graphs launch this and its backward pass, as Python was too slow."
_TWO_PASSES = Path(__file__).with_name("two_passes.py")
_NO_CHECKS = "Where the checks of `torch.distributions` are in its way, they go, and a bad argument raises no error."
# The weights, their rate, or what the backward pass must find.
_OF_THE_UPDATE = re.compile(r"""(parameters|state_dict|retain_grad|register_hook)\(|\[["']lr["']\] *[-+*/]?=[^=]""")
_SWITCHES = ("train", "eval", "requires_grad_")


@dataclass(frozen=True)
class TorchRules(GraphRules):
    def require_a_fit_program(self, evidence: Evidence) -> None:
        version = evidence.observed.versions.get("torch")
        if version and tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
            raise Refusal("that needs PyTorch 2.4 or later")

    def belonging(self, editing: Editing, statements: list[Any], working: list[Any]) -> list[Any]:
        """So that it leaves all as it found it: the `train()` beside an `eval()`, and the start of a list it fills."""
        names = ["zero_grad", *(("backward", "step") if not editing.evidence.observed.steps else ())]
        between = statements[statements.index(working[0]) : statements.index(working[-1])] if working else []
        if any(method_name(call) in _SWITCHES for each in between + working for call in below(each, cst.Call)):
            names += _SWITCHES
        mentions = editing.file.variables_in(*between, *working)
        filled = {name.value for name in mentions if editing.file.is_changed_here(name)}
        return [
            each
            for each in statements
            if method_name(getattr(only_part(each), "value", None)) in names or empty_collection_set_by(each) in filled
        ]

    def must_stay(self, editing: Editing, statement: Any) -> bool:
        called = (file.code(function) for file, function in functions_called(editing, [statement]))
        is_part_of_the_update = any(
            map(_OF_THE_UPDATE.search, (editing.file.code(only_part(statement) or statement), *called))
        )
        return is_part_of_the_update or bool(backward_passes(editing, statement))

    def forms(self, editing: Editing, statements: list[Any]) -> Iterator[GraphForm]:
        """Where one graph cannot hold both passes, each run of forward work gets a pair of graphs."""
        if not (statements := _before_a_scalers_own_state(editing, statements)):
            return
        does = editing.facts(*statements).does
        if editing.evidence.observed.steps and "autograd" not in does:
            if not does & {"backward", "optimizer"}:  # an optimizer alone is better fused
                yield GraphForm(statements, "cuda_graph_for_inference")
            return
        if can_be_detached(self, editing, statements) and not gradients_are_kept(editing, statements):
            yield GraphForm(statements)
            return
        worth = _BOTH_PASSES if editing.evidence.lines_that("backward") else 1
        for run in forward_runs(self, editing, statements):
            if "autograd" in editing.facts(*run).does:
                clearing = tuple(filter(clears_gradients, run))
                yield GraphForm(run, "cuda_graph_with_backward", _TWO_GRAPHS, worth, _TWO_PASSES, clearing)


def _before_a_scalers_own_state(editing: Editing, statements: list[Any]) -> list[Any]:
    """A `GradScaler` notes on the host what it has unscaled, until its `update()`."""
    calls = [getattr(only_part(each), "value", None) for each in statements]
    for at, call in enumerate(calls):
        if (method := method_call(call)) and method.name == "unscale_" and editing.facts(statements[at]).launches:
            ending = f"{editing.file.code(method.receiver)}.update("
            if not any(ending in editing.file.code(each) for each in statements[at:]):
                return statements[:at]
    return statements


_RULES = TorchRules(
    SPELLING,
    Path(__file__).with_name("cuda_graph.py"),
    fewest_launches=8,
    on_the_gpu=("tensor", "model", "2D model"),
    on_the_host=("numpy", "host tensor", "pinned"),
    uploading="{module}.as_tensor({0}).to({1}, non_blocking=True)",
    device_of=("{0}.device", "next({0}.parameters()).device"),
    copied="{0}.clone()",
    in_place=("data", "grad"),
    setting_up=("zero_grad", "unscale_", *_SWITCHES),
    gives_a_result=True,
    enablers=(
        Enabler(list_indices.lines, list_indices.rewritten),
        Enabler(factories.lines, factories.rewritten, factories.grade),
        Enabler(host_constants.lines, helper=Path(__file__).with_name("uploaded_once.py")),
        Enabler(new_tensors.lines, helper=Path(__file__).with_name("kept_tensors.py")),
        Enabler(partial(host_constants.only_doing, word="checks"), settings.without_checks, note=_NO_CHECKS),
    ),
)


def offers(evidence: Evidence) -> Iterator[Edit]:
    return function.offers(_RULES, evidence, evidence.lines_of("torch", "launch_bound", "unfused_optimizer"))
