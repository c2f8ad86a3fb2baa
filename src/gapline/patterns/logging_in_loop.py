"""A logging library is called so often that its own work, and the copies that it makes, take much of each step.

self.log_dict(norms)     →      if (self.global_step + 1) % 50 == 0:
                                    self.log_dict(norms)
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.patterns.shared.copies import remove
from gapline.patterns.shared.pattern import Advice, Match, Pattern, Unclaimed
from gapline.simulate.graph import Graph
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile

_LIGHTNING = (
    r"lightning\w*/(?:pytorch/)?(?:core/module\.py:(?:\w+\.)?log(?:_dict)?$|trainer/connectors/logger_connector/)"
)
_LOGGERS = rf"{_LIGHTNING}|^(?:torch/utils/tensorboard|tensorboardX|wandb|mlflow|neptune|comet_ml|aim)/"


class LoggingInLoop(Pattern):
    name = "logging_in_loop"
    title = "Logging in every step"
    priority = 10
    advice = (
        Advice(
            "Log less often, or fewer values: put the call under `if (self.global_step + 1) % "
            "self.trainer.log_every_n_steps == 0:`, the steps that Lightning writes. It handles each value in each "
            "call of `log` or `log_dict`, written or not. An epoch's mean is then of those steps alone.",
            frames=_LIGHTNING,
        ),
        Advice("Log less often, such as every 50th step, and keep the values on the GPU until then."),
    )
    assumes: ClassVar = {"": "logging becomes so rare that its cost no longer counts"}

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        inside, cpu = step.origins.inside(_LOGGERS)
        rows = np.flatnonzero((inside & unclaimed.calls) | (cpu > 0))
        if step.repeats(rows, np.append(True, np.diff(step.instance) != 0)):
            yield Match(rows, "", cpu=cpu)

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        remove(graph, match.calls[step.origins.inside(_LOGGERS)[0][match.calls]])

    def blame(self, match: Match, step: StepProfile) -> Blame:
        within, before, _ = super().blame(match, step)
        return Blame(within * step.origins.inside(_LOGGERS)[0], before)

    def describe(self, match: Match, step: StepProfile) -> Text:
        spent = step.per_step(slice(None), self.blame(match, step).total)
        return say("The host spends {}{} inside the logger.", duration(spent), step.each)


PATTERN = LoggingInLoop()
