"""What the patterns inside the user's own kernels share. `kernels/mistakes.py` finds them."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from gapline.base.prose import Text, code, say, sentences
from gapline.base.text import shorten
from gapline.base.units import duration
from gapline.edits.model import Edit
from gapline.kernels.bounds import card_of
from gapline.kernels.mistakes import Mistake, mistakes_in
from gapline.patterns.shared.busy import BusyPattern
from gapline.patterns.shared.pattern import Pattern, Unclaimed
from gapline.steps.match import Match
from gapline.steps.profile import StepProfile
from gapline.store.kernels import Access, Kernel
from gapline.trace.arrays import Array, distinct
from gapline.trace.kernel_names import short_name

_MOST_OTHER_LINES = 3

_found: WeakKeyDictionary[StepProfile, list[tuple[Mistake, Array]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class KernelMatch(Match):
    mistake: Mistake = field(kw_only=True)


def launches_of(step: StepProfile, kernel: Kernel, *, any_grid: bool = False) -> Array:
    """Flags for the step's kernels."""
    flags = step.kernels.each(kernel.full_name.__eq__).astype(bool)
    for part in ("block",) if any_grid else ("block", "grid"):
        for axis, length in zip("xyz", getattr(kernel, part), strict=True):
            flags &= step.kernels.column(f"{part}_{axis}") == length
    return flags


def mistakes_of(step: StepProfile) -> list[tuple[Mistake, Array]]:
    """Each with the launches that have it."""
    if step not in _found:
        _found[step] = []
        for kernel in step.own_kernels if (card := card_of(step.device, step.rates)) else ():
            if card and (own := launches_of(step, kernel)).any():
                mistakes = mistakes_in(kernel, card, float(np.median(step.kernels.ns[own])))
                _found[step] += [(mistake, launches_of(step, kernel, any_grid=True)) for mistake in mistakes]
    return _found[step]


def mistake_of(match: Match) -> Mistake:
    assert isinstance(match, KernelMatch)
    return match.mistake


def kernel_name(kernel: Kernel) -> Text:
    return code(shorten(short_name(kernel.full_name), 60))


def array_name(access: Access) -> Text | str:
    if access.array.startswith("#"):
        return f"argument {access.array[1:]}"
    return code(access.array) if access.array else f"{access.space} memory"


class InKernelPattern(BusyPattern):
    priority = 100
    merges = False

    @abstractmethod
    def explain(self, mistake: Mistake) -> Text:
        """What one launch does wrong."""

    def edits_for(self, mistake: Mistake) -> Iterator[Edit]:
        """For `gapline fix`, where the change is mechanical."""
        return iter(())

    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterator[Match]:
        for mistake, flags in mistakes_of(step) if step.own_kernels and len(step.kernels) else ():
            if mistake.pattern == self.name:
                saved = flags * (1 - mistake.after_ns / mistake.before_ns)
                yield KernelMatch(distinct(step.kernels.call[flags]), mistake.form, gpu=saved, mistake=mistake)

    def library(self, match: Match, step: StepProfile) -> str:
        language = mistake_of(match).kernel.language
        return "cupy" if language == "elementwise" else language

    def lines_inside(self, match: Match) -> tuple[str, tuple[str, ...]] | None:
        main, *others = [location for location in mistake_of(match).locations if location] or [""]
        return (main, tuple(others[:_MOST_OTHER_LINES])) if main else None

    def describe(self, match: Match, step: StepProfile) -> Text:
        mistake = mistake_of(match)
        often, time = self.amount(step, self.changed(match), "time")
        whole_ns = max(each.before_ns for each, _ in mistakes_of(step) if each.kernel is mistake.kernel)
        how = "Mended" if mistake.before_ns == whole_ns else "With this and its larger mistakes mended"
        mended = f"{how}, a launch would take about {duration(mistake.after_ns)}." * (mistake.form != "measured")
        return sentences(
            say("{} runs {}, for {}.", kernel_name(mistake.kernel), often, time), self.explain(mistake), mended
        )


def edits(pattern: Pattern, match: Match) -> Iterator[Edit]:
    """Of any finding. Nothing, unless it is inside a kernel."""
    return pattern.edits_for(mistake_of(match)) if isinstance(pattern, InKernelPattern) else iter(())
