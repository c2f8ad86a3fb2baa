"""A long kernel has fewer blocks than the GPU has multiprocessors, and nothing runs beside it.

relax<<<8, 256>>>(x, n)        →        relax<<<(n + 255) / 256, 256>>>(x, n)
"""

from typing import ClassVar

import numpy as np

from gapline.base.prose import Text, code, say
from gapline.base.text import shorten
from gapline.base.units import plural
from gapline.patterns.shared.busy import BusyPattern
from gapline.patterns.shared.pattern import Advice, Match
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import Array
from gapline.trace.kernel_classes import OTHER
from gapline.trace.kernel_names import short_name

_LONG_NS, _SHORTEST_NS = 50_000, 5000
_WARP = 32  # a kernel of one warp or less is serial on purpose
_WAITING = r"(?i:spin|sleep|wait|delay|barrier)"


class SmallGrid(BusyPattern):
    name = "small_grid"
    title = "A grid too small for the GPU"
    priority = 150
    upper_bound = True
    advice = (
        Advice(
            "Launch enough blocks to fill every multiprocessor: give each thread less of the work, or give one launch "
            "several problems."
        ),
    )
    assumes: ClassVar = {"": "the work divides among any number of threads"}

    def fixed_ns(self, step: StepProfile, free: Array) -> Array:
        """A library chooses its own grids, so only other kernels count."""
        kernels = step.kernels
        small = (kernels.blocks <= step.device["sm_count"] / 2) & (kernels.blocks * kernels.threads > _WARP)
        small &= (kernels.ns >= _LONG_NS) & kernels.are(OTHER) & ~kernels.named(_WAITING)
        start, end = kernels.column("start_ns"), kernels.column("end_ns")
        beside = np.searchsorted(np.sort(start), end) - np.searchsorted(np.sort(end), start, "right") - 1
        filled = (kernels.ns * kernels.fill(step.device)).clip(_SHORTEST_NS)
        return np.where(small & (beside == 0), filled, kernels.ns)

    def describe(self, match: Match, step: StepProfile) -> Text:
        kernels, small = step.kernels, self.changed(match)
        longest = np.argmax(kernels.ns * small)
        return say(
            "{} has {}, and the GPU {} multiprocessors. Such kernels run {}, for {}.",
            code(shorten(short_name(kernels.full_names[int(kernels.name[longest])]), 60)),
            plural(int(kernels.blocks[longest]), "block"),
            step.device["sm_count"],
            *self.amount(step, small, "time"),
        )


PATTERN = SmallGrid()
