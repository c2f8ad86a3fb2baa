"""Adam makes seven or eight passes over the parameters and their state, where one would do.

AdamW(model.parameters())        →        AdamW(model.parameters(), fused=True)
"""

from typing import ClassVar

from gapline.base.prose import Text, say
from gapline.libraries import Advice, lightning, torch
from gapline.patterns.shared.busy import BusyPattern
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array

_KEPT = 0.38  # it moves 7 arrays in place of 18 to 20


def _may_be_adam(step: StepProfile) -> bool:
    """NAdam and RAdam have the same kernels, and no fused version."""
    noted = torch.optimisers(step.settings)
    return not noted or any(each.get("name") in ("Adam", "AdamW") for each in noted)


def _cannot_be_fused(step: StepProfile) -> bool:
    in_lightning = step.places.named(lightning.FRAMES).any()
    return bool((in_lightning and lightning.may_refuse_to_fuse(step)) or step.kernels.named("c10::complex").any())


class UnfusedOptimizer(BusyPattern):
    name = "unfused_optimizer"
    title = "An optimiser that is not fused"
    priority = 130
    advice = (Advice("Use an optimiser whose update is one kernel."),)
    assumes: ClassVar = {"": "the optimiser is Adam or AdamW, whose update can be fused"}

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
