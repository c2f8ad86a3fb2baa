"""Adam makes seven or eight passes over the parameters and their state, where one would do.

AdamW(model.parameters())        →        AdamW(model.parameters(), fused=True)
"""

from typing import ClassVar

from gapline.base.prose import Text, say
from gapline.libraries import lightning, torch
from gapline.patterns.shared.busy import BusyPattern
from gapline.patterns.shared.pattern import Advice, Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array

_KEPT = 0.38  # it moves 7 arrays in place of 18 to 20
_CLIPS, _IN_16_BITS = r"LpNorm|[cC]lamp", r"BFloat16|Half|bf16|f16"
_FUSE = (
    "Pass `fused=True` to `torch.optim.Adam` or `AdamW`, in place of any `foreach=`. No parameter may be complex, and "
    "loading an older checkpoint turns it off again."
)


def _may_be_adam(step: StepProfile) -> bool:
    """NAdam and RAdam have the same kernels, and no fused version."""
    noted = torch.optimisers(step.settings)
    return not noted or any(each.get("name") in ("Adam", "AdamW") for each in noted)


def _was_made_fused(step: StepProfile, match: Match) -> bool:
    noted = torch.optimisers(step.settings)
    return bool(noted) and all(each.get("fused") for each in noted)


def _may_refuse(step: StepProfile) -> bool:
    """Lightning raises for a fused optimiser that has mixed precision and clipping."""
    return bool(step.kernels.named(_CLIPS).any() and step.kernels.named(_IN_16_BITS).any())


def _cannot_be_fused(step: StepProfile) -> bool:
    in_lightning = step.places.named(lightning.FRAMES).any()
    return bool((in_lightning and _may_refuse(step)) or step.kernels.named("c10::complex").any())


class UnfusedOptimizer(BusyPattern):
    name = "unfused_optimizer"
    title = "An optimiser that is not fused"
    priority = 130
    advice = (
        Advice(
            "The optimiser was made with `fused=True`, but `load_state_dict` put back a checkpoint's setting. Before "
            'you load that, call `group.update(fused=True, foreach=None)` on each of its `["param_groups"]`.',
            when=_was_made_fused,
        ),
        Advice(
            f"{_FUSE} Lightning refuses that beside mixed precision and `gradient_clip_val`.",
            when=lambda step, _: _may_refuse(step) and not len(step.trace.frames),
        ),
        Advice(_FUSE),
    )
    assumes: ClassVar = {"": "the optimiser is one of those two"}

    def fixed_ns(self, step: StepProfile, free: Array) -> Array:
        kernels, ns = step.kernels, step.kernels.ns.copy()
        averages, roots = kernels.named("LerpFunctor"), kernels.named("Sqrt<")
        passes = kernels.named(torch.OPTIMISER_PASSES)
        for run in kernels.runs(passes) if _may_be_adam(step) and not _cannot_be_fused(step) else ():
            if averages[run].any() and roots[run].any():
                ns[run] *= _KEPT
        return ns

    def describe(self, match: Match, step: StepProfile) -> Text:
        said = "The optimiser runs {}, for {}. Each makes one operation of the update, on many parameters."
        return say(said, *self.amount(step, self.changed(match), "kernel"))


PATTERN = UnfusedOptimizer()
