"""Edits that only tell PyTorch to do the same work in another way."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.readbacks import files_that_name
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.syntax import below, keyword, method_name

_WORTH_COMPILING = 0.1  # of the step, since compiling takes longer than all other trials together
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
            Stage.SETTINGS,
            "TF32",
            tuple(evidence.leads_of("torch", "full_precision")),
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
    return (
        sources if sources != before else _set(evidence, line, 'set_float32_matmul_precision("high")', comment, sources)
    )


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
                title, lines[0], Grade.IDENTICAL, apply, note, Stage.SETTINGS, "`validate_args=False`", tuple(leads)
            )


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
    if made:
        apply = partial(_fuse_optimizers, evidence, list(dict.fromkeys(made)))
        yield Edit(
            "Fuse the optimizer's step",
            made[0],
            Grade.ROUNDING,
            apply,
            "",
            Stage.LAUNCHES,
            "`fused=True`",
            tuple(evidence.leads_of("torch", "unfused_optimizer")),
        )


def _fuse_optimizers(evidence: Evidence, lines: list[SourceLine], sources: Sources) -> Sources:
    if clipping := files_that_name(sources, "gradient_clip_val"):
        raise Refusal(f"Lightning, in {clipping[0]}, cannot clip a fused optimizer's gradients in mixed precision")
    for line in lines:
        editing = Editing(evidence, sources, line.path)
        call = next(
            (each for each in editing.file.calls_at(editing.now(line)) if ".optim." in editing.file.dotted(each)), None
        )
        if call is None or keyword(call, "foreach") or any(each.star == "**" for each in call.args):
            raise Refusal(f"the optimizer's options at {line} are chosen elsewhere")
        editing.set_argument(call, "fused", f"{editing.module_name('torch')}.cuda.is_available()")
        editing.explain(call, "Fused, its step is one kernel for all the weights.")
        sources = editing.done()
    return sources


def _on_models(
    evidence: Evidence, kinds: tuple[str, ...], code: Callable[[Editing, str], str], sources: Sources
) -> Sources:
    """Before the steps, on each model that the innermost function to hold one has."""
    running = [SourceLine.parse(line) for line in reversed(evidence.observed.outer)]
    called = [first for first, facts in evidence.functions() if facts.callers and not facts.in_library_call]
    for line in [*running, *called]:
        editing = Editing(evidence, sources, line.path)
        file = editing.file
        anchor = [file.statement_at(editing.now(line))] if line in running else [file.function_at(editing.now(line))]
        anchor = file.loops_around(anchor[0])[-1:] or anchor if anchor[0] and line in running else anchor
        if not anchor[0] or isinstance(file.parent(file.parent(anchor[0])), cst.ClassDef):
            continue
        paths = [each for each in below(anchor[0], cst.BaseExpression) if isinstance(each, cst.Name | cst.Attribute)]
        models = {file.code(each): each for each in paths if editing.held(each).kind in kinds}
        outer = [name for name in models if not any(name.startswith(f"{other}.") for other in models)]
        bound_inside = {each.value for each in file.variables_in(anchor[0]) if file.is_bound_here(each)}
        if names := [name for name in outer if name.partition(".")[0] not in bound_inside]:
            editing.insert_before(anchor[0], code(editing, "\n".join(f"{name}{{call}}" for name in names)))
            return editing.done()
    raise Refusal("no variable of the program's holds the model before its steps begin")


def _layout(evidence: Evidence) -> Iterator[Edit]:
    def code(editing: Editing, models: str) -> str:
        call = f".to(memory_format={editing.module_name('torch')}.channels_last)"
        return "# The layout that cuDNN computes in, so that it need not transpose.\n" + models.format(call=call)

    def apply(sources: Sources) -> Sources:
        if paths := files_that_name(sources, "parameters_to_vector"):
            raise Refusal(f"{paths[0]} uses parameters_to_vector, which fails on converted weights")
        return _on_models(evidence, ("2D model",), code, sources)

    for line in evidence.lines_of("torch", "layout_conversion")[:1]:
        yield Edit(
            "Keep images and weights in `channels_last`",
            line,
            Grade.ROUNDING,
            apply,
            "",
            Stage.SETTINGS,
            "`channels_last`",
            tuple(evidence.leads_of("torch", "layout_conversion")),
        )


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
        comment = "# Compiled in place, so that its checkpoints keep their names.\n"
        apply = partial(
            _on_models, evidence, ("model", "2D model"), lambda _, models: comment + models.format(call=".compile()")
        )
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
