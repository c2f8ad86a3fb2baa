"""Every so many steps, one does much more than the rest: it evaluates, saves or plots.

if step % 10 == 0:        →        if step % 1000 == 0:
    evaluate()                         evaluate()
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, say
from gapline.base.units import duration
from gapline.libraries import Advice
from gapline.patterns.shared.pattern import Family, Pattern, Unclaimed
from gapline.simulate.graph import Graph
from gapline.steps.match import Match
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile

LESS_OFTEN = "Do this less often, or in the background. Half as often costs half as much."


class PeriodicWork(Pattern):
    name = "periodic_work"
    title = "Work that comes every so many steps"
    priority = 85
    family = Family.STARVING
    promises_nothing = frozenset({""})
    advice = (Advice(LESS_OFTEN),)
    assumes: ClassVar = {"": ""}

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        """What the long steps have beyond the others: calls, which are the extras, and CPU time."""
        every, in_long_steps = step.beat
        if not every or in_long_steps.all():
            return
        same = step.origins.same
        usual_cpu = np.zeros(same.max() + 1)
        np.maximum.at(usual_cpu, same[~in_long_steps], step.cpu_ns[~in_long_steps])
        share = np.minimum(step.cpu_share(step.cpu_ns - usual_cpu[same]) * in_long_steps, unclaimed.cpu)
        extras = np.flatnonzero(step.occasional & in_long_steps & unclaimed.calls)
        if len(rows := np.union1d(extras, np.flatnonzero(share * step.cpu_ns > step.longest_overhead_ns))):
            yield Match(rows, "", extras, share)

    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        graph.remove(match.extras)

    def blame(self, match: Match, step: StepProfile) -> Blame:
        return Blame((step.graph.duration + step.graph.cost) * step.calls.flags(match.extras), match.cpu * step.cpu_ns)

    def describe(self, match: Match, step: StepProfile) -> Text:
        every, blame = step.beat[0], self.blame(match, step)
        gpu, host = (duration(every * step.ns_per_step(ns)) for ns in (blame.within, blame.before))
        return say(
            "Every {:,} steps, one has {} more of GPU work and calls, and {} more of host code.", every, gpu, host
        )


PATTERN = PeriodicWork()
