"""Edits that only tell PyTorch to do the same work in another way."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import files_in_use, files_that_name
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import PythonFile, below, keyword, method_call, method_name, only_part

_WORTH_COMPILING = 0.1  # of the step, since compiling takes longer than all other trials together
_LOADS_AN_OPTIMIZER = r"(?i)opt\w*\.load_state_dict\(|\.load_state_dict\(.*opt"
_FUSED = "Fused, its step is one kernel for all the weights."
_FUSING = """\
# {comment}
if type({name}) in ({torch}.optim.Adam, {torch}.optim.AdamW) and not {name}.state:
    for {group} in {name}.param_groups:
        if all(each.is_cuda and each.is_floating_point() for each in {group}["params"]):
            {group}.update(fused=True, foreach=None)
"""
_NEED_THE_USUAL_LAYOUT = r"parameters_to_vector|safetensors"
_TURNS_TF32_OFF = {"torch.set_float32_matmul_precision": '"high"', "torch.backends.cuda.matmul.allow_tf32": "True"}


def _set(evidence: Evidence, line: SourceLine, statement: str, comment: str, sources: Sources) -> Sources:
    """For the whole program, as it starts."""
    for path in evidence.paths:
        editing = Editing(evidence, sources, path)
        if (torch := editing.file.name_for("torch")) or path == line.path:
            editing.insert_after_imports(f"\n# {comment}\n{torch or editing.module_name('torch')}.{statement}")
            return editing.done()
    raise Refusal("no file of the program's imports torch")


def _tf32(evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of("torch", "full_precision")[:1]:
        apply, note = partial(_allow_tf32, evidence, line), "A product is then right to about three digits."
        yield Edit(
            "Let matrix products use TF32",
            line,
            Grade.LOWER_PRECISION,
            apply,
            note,
            stage=Stage.SETTINGS,
            setting="TF32",
            answers=tuple(evidence.leads_of("torch", "full_precision")),
        )


def _allow_tf32(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    before = sources
    for path in evidence.paths:
        editing = Editing(evidence, sources, path)
        for call in below(editing.file.module, cst.Call):
            if (value := _TURNS_TF32_OFF.get(editing.file.dotted(call))) and call.args:
                editing.replace(call.args[0].value, value)
        for assignment in below(editing.file.module, cst.Assign):
            if value := _TURNS_TF32_OFF.get(editing.file.dotted(assignment.targets[0].target)):
                editing.replace(assignment.value, value)
        sources = editing.done()
    comment = "Float32 products run on the tensor cores, in TF32."
    if sources != before:
        return sources
    return _set(evidence, line, 'set_float32_matmul_precision("high")', comment, sources)


def _benchmarking(evidence: Evidence) -> Iterator[Edit]:
    """No trace shows its gain. That takes a GPU that sets the pace, and shapes that are not searched for anew."""
    lines, texts = evidence.lines_that("convolution"), map(evidence.sources.text, evidence.paths)
    chosen = evidence.observed.cudnn_benchmark or any(
        re.search(r"deterministic|cudnn\.benchmark", each) for each in texts
    )
    starved = sum(lead.saving_ns for lead in evidence.leads_of("torch", "launch_bound", "host_bound"))
    if lines and not (chosen or starved > evidence.step_ns / 4 or set(lines) & set(evidence.lines_that("varies"))):
        comment = "cuDNN times its algorithms once for each shape, and keeps the quickest."
        apply = partial(_set, evidence, lines[0], "backends.cudnn.benchmark = True", comment)
        title, note = "Let cuDNN time its algorithms", "The last digits then differ from run to run."
        yield Edit(title, lines[0], Grade.ROUNDING, apply, note, Stage.POLISH, "`cudnn.benchmark`")


def _attention(evidence: Evidence) -> Iterator[Edit]:
    if lines := [line for line in evidence.lines_that("cudnn attention") if line in evidence.lines_that("varies")]:
        comment = "cuDNN plans its attention anew for each length, and the other back ends do not."
        apply = partial(_set, evidence, lines[-1], "backends.cuda.enable_cudnn_sdp(False)", comment)
        title, setting = "Use another attention back end than cuDNN's", "`enable_cudnn_sdp(False)`"
        note = "The gain is for steps with a new length. Those whose length has come before gain little or nothing."
        yield Edit(title, lines[-1], Grade.OTHER_RANDOM_NUMBERS, apply, note, Stage.SETTINGS, setting)


def _validation(evidence: Evidence) -> Iterator[Edit]:
    for package in ("torch.distributions", "torchmetrics"):
        leads = [
            lead
            for lead in evidence.leads_of("torch", "readback_in_loop", "logging_in_loop")
            if f"{package.replace('.', '/')}/" in lead.frames
        ]
        if lines := tuple(line for lead in leads for line in lead.lines):
            apply, note = partial(_skip_checks, evidence, package, lines[0]), "A bad argument then raises no error."
            title = f"Skip the checks of `{package}`, which wait for the GPU"
            yield Edit(
                title, lines[0], Grade.IDENTICAL, apply, note, Stage.COPIES, "`validate_args=False`", tuple(leads)
            )


def without_checks(evidence: Evidence, sources: Sources) -> Sources:
    """Of distributions' arguments, for a graph."""
    return _skip_checks(evidence, "torch.distributions", evidence.lines_that("checks")[0], sources)


def _skip_checks(evidence: Evidence, package: str, line: SourceLine, sources: Sources) -> Sources:
    for path in evidence.paths:
        editing = Editing(evidence, sources, path)
        for call in below(editing.file.module, cst.Call):
            name = editing.file.dotted(call)
            is_metric = package == "torchmetrics" and name.rpartition(".")[2][:1].isupper() and "Collection" not in name
            if name.startswith(f"{package}.") and (keyword(call, "validate_args") or is_metric):
                editing.set_argument(call, "validate_args", "False")
        sources = editing.done()
    if package == "torchmetrics":
        return sources
    comment = "Checking a distribution's arguments waits for the GPU."
    return _set(evidence, line, "distributions.Distribution.set_default_validate_args(False)", comment, sources)


def _fused_optimizers(evidence: Evidence) -> Iterator[Edit]:
    steps = evidence.lines_that("optimizer") + evidence.lines_of("torch", "unfused_optimizer")
    made = [SourceLine.parse(each.line) for each in evidence.observed.optimizers if each.unfused and each.name != "SGD"]
    for path in evidence.paths if steps and not evidence.observed.steps else ():
        file = Editing(evidence, evidence.sources, path).file
        calls = (
            call
            for call in below(file.module, cst.Call)
            if file.dotted(call) in ("torch.optim.Adam", "torch.optim.AdamW")
        )
        made += [SourceLine(path, file.line(call)) for call in calls]
    if made and steps:
        apply = partial(_fuse_optimizers, evidence, list(dict.fromkeys(made)))
        yield Edit(
            "Fuse the optimizer's step",
            made[0],
            Grade.ROUNDING,
            apply,
            stage=Stage.LAUNCHES,
            setting="`fused=True`",
            answers=tuple(evidence.leads_of("torch", "unfused_optimizer")),
        )


def _fuse_optimizers(evidence: Evidence, lines: list[SourceLine], sources: Sources) -> Sources:
    if clipping := files_that_name(sources, "gradient_clip_val"):
        raise Refusal(f"Lightning, in {clipping[0]}, cannot clip a fused optimizer's gradients in mixed precision")
    if (resuming := files_in_use(evidence, _LOADS_AN_OPTIMIZER)) and files_in_use(evidence, "GradScaler"):
        raise Refusal(f"{resuming[0]} loads checkpoints, and with a GradScaler a fused optimizer fails on an older one")
    for line in lines:
        editing = Editing(evidence, sources, line.path)
        file, torch = editing.file, editing.module_name("torch")
        calls = file.calls_at(editing.now(line))
        call = next((each for each in calls if re.search(r"^torch\.optim\..*[A-Z]", file.dotted(each))), None)
        if call and not (keyword(call, "foreach") or any(each.star == "**" for each in call.args)):
            editing.set_argument(call, "fused", f"{torch}.cuda.is_available()")
            editing.explain(call, _FUSED)
        else:
            _fuse_once_made(editing, file.statement_at(editing.now(line)), torch)
        sources = editing.done()
    return sources


def _fuse_once_made(editing: Editing, statement: Any, torch: str) -> None:
    """Its class or its options are chosen elsewhere, so the program looks at what it got."""
    part = only_part(statement)
    name = editing.file.code(part.targets[0].target) if isinstance(part, cst.Assign) else ""
    if not (isinstance(part, cst.Assign | cst.Return) and part.value and re.fullmatch(r"[\w.]*", name)):
        raise Refusal(f"the optimizer's options at {editing.file.where(statement)} are chosen elsewhere")
    if not name:
        name = editing.new_name("optimizer", "made")
        editing.change(part, lambda each: cst.Assign([cst.AssignTarget(cst.Name(name))], each.value))
    editing.insert_after(
        statement, _FUSING.format(comment=_FUSED, name=name, torch=torch, group=editing.new_name("group"))
    )
    if isinstance(part, cst.Return):
        editing.insert_after(statement, f"return {name}")


def _on_models(evidence: Evidence, kinds: tuple[str, ...], comment: str, call: str, sources: Sources) -> Sources:
    """Before the steps, on each model that the innermost function to hold one has. `{torch}` is the module."""
    for editing, anchor in _places_before_the_steps(evidence, sources):
        if models := _models_in(editing, anchor, kinds):
            code = call.format(torch=editing.module_name("torch")) if "{torch}" in call else call
            editing.insert_before(anchor, "\n".join([f"# {comment}", *(model + code for model in models)]))
            return editing.done()
    raise Refusal("no variable of the program's holds the model before its steps begin")


def _places_before_the_steps(evidence: Evidence, sources: Sources) -> Iterator[tuple[Editing, cst.CSTNode]]:
    """The outermost loop of each running function, and then the functions that a step calls."""
    for line in map(SourceLine.parse, reversed(evidence.observed.outer)):
        editing = Editing(evidence, sources, line.path)
        statement = editing.file.statement_at(editing.now(line))
        yield editing, [statement, *editing.file.loops_around(statement)][-1]
    for first, facts in evidence.functions():
        if facts.callers and not facts.in_library_call:
            editing = Editing(evidence, sources, first.path)
            function = editing.file.function_at(editing.now(first))
            if function and not editing.file.is_method(function):
                yield editing, function


def _models_in(editing: Editing, anchor: cst.CSTNode, kinds: tuple[str, ...]) -> list[str]:
    """Those that are there before it, whatever the program's options."""
    file = editing.file
    bound_inside = {each.value for each in file.variables_in(anchor) if file.is_bound_here(each)}
    paths = [each for each in below(anchor, cst.BaseExpression) if isinstance(each, cst.Name | cst.Attribute)]
    held = [each for each in paths if editing.held(each).kind in kinds and _is_surely_there(file, each, anchor)]
    models = dict.fromkeys(map(file.code, held))
    outermost = [name for name in models if not any(name.startswith(f"{other}.") for other in models)]
    return [name for name in outermost if name.partition(".")[0] not in bound_inside]


def _is_surely_there(file: PythonFile, model: cst.Name | cst.Attribute, anchor: cst.CSTNode) -> bool:
    would_fail_on_none = file.is_called(file.whole_path(model))
    return not file.is_conditional(model, anchor) and (would_fail_on_none or not file.may_be_none(model))


def _layout(evidence: Evidence) -> Iterator[Edit]:
    for line in evidence.lines_of("torch", "layout_conversion")[:1]:
        yield Edit(
            "Keep images and weights in `channels_last`",
            line,
            Grade.ROUNDING,
            partial(_channels_last, evidence),
            note="Code that calls `view` on such a tensor needs `reshape`.",
            stage=Stage.SETTINGS,
            setting="`channels_last`",
            answers=tuple(evidence.leads_of("torch", "layout_conversion")),
        )


def _channels_last(evidence: Evidence, sources: Sources) -> Sources:
    if paths := files_in_use(evidence, _NEED_THE_USUAL_LAYOUT):
        raise Refusal(f"{paths[0]} flattens or saves weights in a way that fails on converted ones")
    for path in evidence.paths:
        editing = Editing(evidence, sources, path)
        for call in below(editing.file.module, cst.Call):
            if _may_view_a_converted_tensor(editing, call) and not editing.facts(call).visits:
                raise Refusal(f"{editing.file.where(call)} takes a view, which may fail in that layout and did not run")
    comment = "The layout that cuDNN computes in, so that it need not transpose."
    return _on_models(evidence, ("2D model",), comment, ".to(memory_format={torch}.channels_last)", sources)


def _may_view_a_converted_tensor(editing: Editing, call: cst.Call) -> bool:
    """Of the weights, or of what passes through a model that the steps run."""
    file, method = editing.file, method_call(call)
    if not method or method.name != "view":
        return False
    loops = [each for each in file.around(call) if isinstance(each, cst.For | cst.BaseComp)]
    gone_over = [file.code(loop.iter if isinstance(loop, cst.For) else loop) for loop in loops]
    of_weights = re.search(r"parameters\(|state_dict\(|\.(weight|grad)\b", " ".join([file.code(call), *gone_over]))
    return bool(of_weights) or editing.function_facts(file.function_of(call)).in_library_call


def _compiling(evidence: Evidence) -> Iterator[Edit]:
    patterns = ("launch_bound", "unfused_elementwise", "unfused_attention")
    leads = evidence.leads_of("torch", *patterns)
    if not leads or sum(lead.saving_ns for lead in leads) < _WORTH_COMPILING * evidence.step_ns:
        return
    lines = tuple(line for lead in leads for line in lead.lines)
    if "transformers/generation/" in evidence.loop and evidence.observed.outer:
        line = SourceLine.parse(evidence.observed.outer[-1])
        apply = partial(_static_cache, evidence, line)
        yield Edit("Generate with a static cache", line, Grade.ROUNDING, apply, stage=Stage.COMPILING)
    elif evidence.observed.steps and not any(lead.form in ("varies", "steered") for lead in leads):
        comment = "Compiled in place, so that its checkpoints keep their names."
        apply = partial(_on_models, evidence, ("model", "2D model"), comment, ".compile()")
        yield Edit("Compile the model", lines[0], Grade.OTHER_RANDOM_NUMBERS, apply, stage=Stage.COMPILING)


def _static_cache(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    calls = [call for call in editing.file.calls_at(editing.now(line)) if method_name(call) == "generate"]
    if not calls:
        raise Refusal(f"{line} does not call generate itself")
    editing.set_argument(calls[0], "cache_implementation", '"static"')
    editing.explain(calls[0], "With a cache of fixed size, each token is one compiled CUDA graph.")
    return editing.done()


EDITORS = (_tf32, _benchmarking, _attention, _validation, _fused_optimizers, _layout, _compiling)
