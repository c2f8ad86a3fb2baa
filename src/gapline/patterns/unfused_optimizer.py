"""Adam makes seven or eight passes over the parameters and their state, where one would do.

AdamW(model.parameters())        →        AdamW(model.parameters(), fused=True)
"""

from typing import ClassVar

from gapline.base.prose import Text, say
from gapline.patterns.shared.busy import BusyPattern
from gapline.patterns.shared.pattern import Advice, Match, Switch
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array

_KEPT = 0.38  # it moves 7 arrays in place of 18 to 20
_PASSES = r"multi_tensor_apply_kernel<(?!.*(?:Fused|LpNorm|ScalarTensor|Copy|_amp_))"  # clipping and scaling stay
FUSED = Switch(
    "`fused=True`",
    "Make the optimiser with `fused=True`.",
    """
for optimizer in (torch.optim.Adam, torch.optim.AdamW):
    force(optimizer, "__init__", fused=True, foreach=None)
""",
    "the update is rounded differently",
)


def _may_be_plain_adam(step: StepProfile) -> bool:
    """NAdam and RAdam have the same kernels, and no fused version."""
    known = step.setting("torch", "optimizers")
    if not (isinstance(known, list) and known):
        return True
    return any(
        isinstance(each, dict) and each.get("name") in ("Adam", "AdamW") and not each.get("fused") for each in known
    )


class UnfusedOptimizer(BusyPattern):
    name = "unfused_optimizer"
    title = "An optimiser that is not fused"
    priority = 130
    advice = (Advice("Pass `fused=True` to `torch.optim.Adam` or `AdamW`.", switch=FUSED),)
    assumes: ClassVar = {"": "the optimiser is one of those two"}

    def fixed_ns(self, step: StepProfile, free: Array) -> Array:
        kernels, ns = step.kernels, step.kernels.ns.copy()
        averages, roots = kernels.named("LerpFunctor"), kernels.named("Sqrt<")
        for run in kernels.runs(kernels.named(_PASSES)) if _may_be_plain_adam(step) else ():
            if averages[run].any() and roots[run].any():
                ns[run] *= _KEPT
        return ns

    def describe(self, match: Match, step: StepProfile) -> Text:
        said = "The optimiser runs {}, for {}. Each makes one operation of the update, on many parameters."
        return say(said, *self.amount(step, self.changed(match), "kernel"))


PATTERN = UnfusedOptimizer()
