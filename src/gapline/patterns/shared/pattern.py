"""What a pattern is: how it is found, the edit that is its fix, its words and its advice."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from gapline.base.prose import Text, say
from gapline.libraries import Advice, advice_of, libraries
from gapline.patterns.shared.libraries import library_of
from gapline.steps.match import Match
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, distinct

if TYPE_CHECKING:
    from gapline.simulate.graph import Graph


class Family(StrEnum):
    BLOCKING = "blocking"  # the host is held up by a wait, a copy or an allocation
    STARVING = "starving"  # nothing blocks, but the host is too slow. Such fixes are priced after those
    BUSY = "busy"  # the GPU works, but more than it need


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


class Pattern(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    titles: ClassVar[Mapping[str, str]] = {}  # of forms that have their own
    priority: ClassVar[int]  # the lower claims calls first
    advice: ClassVar[Sequence[Advice]]  # in no library's terms. The last has no conditions
    phrases: ClassVar[Mapping[str, str]] = {}  # that its advice shares with the libraries'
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

    def library(self, match: Match, step: StepProfile) -> str:
        """The one in whose terms to advise."""
        return library_of(step, match.every)

    def advise(self, match: Match, step: StepProfile) -> Text:
        phrases = {name: say(words) for name, words in self.phrases.items()}
        *spans, last = say(self._advice(match, step).fix, **phrases, **self.fields(match, step)).spans
        return Text((*spans, replace(last, text=last.text.rstrip())))  # its last field may be empty

    def caused_by_settings(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        """For `gapline diff`: the share of a finding that a change in the libraries' settings accounts for."""
        return 0

    def _advice(self, match: Match, step: StepProfile) -> Advice:
        blame = self.blame(match, step)
        operators = step.origins.operators_of(blame.within)

        def applies(advice: Advice) -> bool:
            return (
                (advice.form is None or re.fullmatch(advice.form, match.form) is not None)
                and (advice.frames is None or step.origins.share_inside(advice.frames, blame) > 0.5)
                and (advice.operator is None or any(re.search(advice.operator, name) for name in operators))
                and (advice.when is None or advice.when(step, match))
            )

        return next(filter(applies, self._candidates(self.library(match, step), match.form)))

    def _candidates(self, library: str, form: str) -> list[Advice]:
        """The most particular first, and of equals the library's own. One that launches kernels too speaks only where
        its frames say so, or for a form that only it knows: PyTorch's loader may feed JAX."""
        ranked = []
        for name in sorted([*libraries(), ""], key=lambda name: (name != library, not name)):
            is_a_rival = bool(name and name != library and libraries()[name].dispatching)
            for advice in advice_of(name).get(self.name, ()) if name else self.advice:
                is_placed = bool(advice.frames or advice.operator)
                if is_placed or advice.form == form or not is_a_rival:
                    ranked.append(((advice.form is None, not is_placed, is_a_rival, advice.when is None), advice))
        return [advice for _, advice in sorted(ranked, key=lambda each: each[0])]

    def assumption(self, match: Match, step: StepProfile) -> Text:
        assumed = say(self.assumes.get(match.form, self.assumes[""]), **self.fields(match, step))
        return say("The {} assumes that {}.", "figure" if self.is_an_upper_bound(match) else "saving", assumed)
