"""What a pattern is: how it is found, the edit that is its fix, its words and its advice."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from gapline.base.prose import Text, say
from gapline.patterns.shared.libraries import library_of
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, distinct

if TYPE_CHECKING:
    from gapline.simulate.graph import Graph


class Family(StrEnum):
    BLOCKING = "blocking"  # the host is held up by a wait, a copy or an allocation
    STARVING = "starving"  # nothing blocks, but the host is too slow. Such fixes are priced after those
    BUSY = "busy"  # the GPU works, but more than it need


@dataclass(frozen=True, eq=False)
class Match:
    """One cause: the calls of a pattern at one place in the program."""

    calls: Array  # its occurrences
    form: str = ""  # which kind of the pattern it is, where the advice or the fix differs
    extras: Array = field(default_factory=lambda: np.empty(0, np.int64))  # calls that go with them
    cpu: Array | float = 0.0  # for each call of the loop, the share of the CPU time before it that the fix saves
    gpu: Array | float = 0.0  # and for each of its kernels, the share of its time
    moments: Array | bool = True  # those of the sampled moments of that CPU time that tell where the match is
    claimed_cpu: Array | None = None  # where the cause has more of that CPU time than the fix saves

    @property
    def claims(self) -> Array | float:
        return self.cpu if self.claimed_cpu is None else self.claimed_cpu

    @cached_property
    def every(self) -> Array:
        return distinct(self.calls, self.extras)


def merged(matches: Sequence[Match]) -> Match:
    form = max(matches, key=lambda match: len(match.calls)).form
    calls, extras = distinct(*(match.calls for match in matches)), distinct(*(match.extras for match in matches))
    return Match(
        calls, form, extras, np.minimum(sum(match.cpu for match in matches), 1), sum(match.gpu for match in matches)
    )


class Unclaimed(NamedTuple):
    """What earlier patterns have left, so that one cause gives one finding."""

    calls: Array
    cpu: Array  # a share of the CPU time before each call
    gpu: Array | float = 1.0  # and of each kernel's time

    def less(self, matches: Sequence[Match], *, calls: bool) -> Unclaimed:
        left = self.calls.copy()
        for match in matches if calls else ():
            left[match.every] = False
        cpu, gpu = sum(match.claims for match in matches), sum(match.gpu for match in matches)
        return Unclaimed(left, (self.cpu - cpu).clip(min=0), self.gpu * (1 - gpu))


@dataclass(frozen=True)
class Advice:
    """A fix in words, for the matches that meet all its conditions. Backticks mark code, and a name in braces is one of
    the pattern's `fields`. It names one thing to do, which is what the pattern's `fix` simulates for that form."""

    fix: str
    form: str | None = None
    library: str | None = None  # the name of one in libraries/
    frames: str | None = None  # a pattern of `file:function`, for a library's frames that hold most of the match
    operator: str | None = None  # a pattern of the name of its operator, or of one around that
    when: Callable[[StepProfile, Match], bool] | None = None


class Pattern(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    titles: ClassVar[Mapping[str, str]] = {}  # of forms that have their own
    priority: ClassVar[int]  # the lower claims calls first
    advice: ClassVar[Sequence[Advice]]  # the first that applies is given, so the last has no conditions
    assumes: ClassVar[Mapping[str, str]]  # by form, and "" for the rest: what must hold for the saving to come true
    gate_count: ClassVar[str | None] = None  # the count of `gapline diff` that must rise for a change to have caused it
    family: ClassVar[Family] = Family.BLOCKING
    has_one_caller: ClassVar[bool] = True  # so that its frames and operator are worth showing
    merges: ClassVar[bool] = True  # its small matches may count as one finding
    upper_bound: ClassVar[bool] = False
    promises_nothing: ClassVar[frozenset[str]] = frozenset()  # forms with no known fix, of which only the cost is given
    least_share: ClassVar[float] = 0  # of a step, for a match of such a form to be a finding
    across_ranks: ClassVar[bool] = False  # it lies between the ranks of a job, and its words say which have it

    @abstractmethod
    def find(self, step: StepProfile, unclaimed: Unclaimed) -> Iterable[Match]: ...

    @abstractmethod
    def fix(self, graph: Graph, match: Match, step: StepProfile) -> None:
        """Edits the match's calls. The CPU time that the match claims is taken out already."""

    @abstractmethod
    def describe(self, match: Match, step: StepProfile) -> Text:
        """What happens in one step."""

    def reserves(self, step: StepProfile) -> Array | bool:
        """Flags for calls that look like an earlier pattern's, but are part of this one."""
        return False

    def is_an_upper_bound(self, match: Match) -> bool:
        return self.upper_bound

    def fields(self, match: Match, step: StepProfile) -> Mapping[str, object]:
        return {}

    def blame(self, match: Match, step: StepProfile) -> Blame:
        """The time that tells where a match is: in each call of the loop, and before it."""
        within = np.zeros(len(step.calls))
        within[match.every] = step.in_call_ns[match.every]
        return Blame(within, match.cpu * step.cpu_ns)

    def lines_inside(self, match: Match) -> tuple[str, tuple[str, ...]] | None:
        """The main line and any others, for a cause that lies in a kernel and not at a call."""
        return None

    def rank(self, match: Match, step: StepProfile) -> int:
        """The one rank that has it, or NONE."""
        ranks = distinct(step.calls.column("rank")[match.calls])
        return int(ranks[0]) if len(ranks) == 1 else NONE

    def advise(self, match: Match, step: StepProfile) -> Text:
        *spans, last = say(self._advice(match, step).fix, **self.fields(match, step)).spans
        return Text((*spans, replace(last, text=last.text.rstrip())))  # its last field may be empty

    def caused_by_settings(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        """For `gapline diff`: the share of a finding that a change in the libraries' settings accounts for."""
        return 0

    def _advice(self, match: Match, step: StepProfile) -> Advice:
        blame, library = self.blame(match, step), library_of(step, match.every)
        operators = step.origins.operators_of(blame.within)

        def applies(advice: Advice) -> bool:
            return (
                advice.form in (None, match.form)
                and advice.library in (None, library)
                and (advice.frames is None or step.origins.share_inside(advice.frames, blame) > 0.5)
                and (advice.operator is None or any(re.search(advice.operator, name) for name in operators))
                and (advice.when is None or advice.when(step, match))
            )

        return next(filter(applies, self.advice))

    def assumption(self, match: Match, step: StepProfile) -> Text:
        assumed = say(self.assumes.get(match.form, self.assumes[""]), **self.fields(match, step))
        return say("The saving assumes that {}.", assumed)
