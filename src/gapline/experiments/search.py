"""Tries edits until nothing more is gained.

Each round is a ladder: the best version so far, then that with one edit, with two, and so on. All its rungs are
checked and timed together, so an edit's gain is the step between two rungs, with all that was kept before it in place.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gapline.base.units import duration, plural
from gapline.base.verdict import Change, Verdict, compare
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.laboratory import Checked, Laboratory

_MOST_RUNGS = 4  # with the best so far and three runs of each, they fit on 16 cores
_RUNS = 3  # of each version. Fewer give no interval to speak of
_WORTH_KEEPING = 0.03  # of the step. A smaller gain does not pay for its review
_MOST_TRIES = 2  # one that gained nothing may have been hidden by another bottleneck


class Rung(NamedTuple):
    edit: Edit
    sources: Sources
    grade: Grade  # the furthest that its edits may move the results


class Gain(NamedTuple):
    edit: Edit
    checked: Checked
    base_ns: float  # of the step before it
    change: Change
    warm_up_ns: float  # what it adds, once


class UnchangedProgramFailed(Exception):
    """The message goes on from "the program"."""


@dataclass
class Search:
    laboratory: Laboratory
    best: Sources
    allowed: Grade
    say: Callable[[str], None]
    gains: list[Gain] = field(default_factory=list)
    dropped: dict[tuple[str, SourceLine], str] = field(default_factory=dict)  # with the reason
    waiting: list[Edit] = field(default_factory=list)
    _tries: Counter[tuple[str, SourceLine]] = field(default_factory=Counter)
    _warm_up_ns: float = 0  # of the best so far

    def run(self, first: Sequence[Edit], diagnose_again: Callable[[Sources], Sequence[Edit]]) -> None:
        self.waiting, diagnosed = self._new(first), self.best
        while self.waiting or diagnosed is not self.best:
            quick = [edit for edit in self.waiting if edit.stage is not Stage.COMPILING]
            if not quick and diagnosed is not self.best:
                self.waiting, diagnosed = [], self.best
                self.waiting = self._new(diagnose_again(self.best))
            else:
                self._round(quick or self.waiting[:1])

    def _new(self, offered: Sequence[Edit]) -> list[Edit]:
        for edit in offered:
            if edit.grade.rank > self.allowed.rank:
                self._drop(edit, "it lowers the precision, which takes --allow lower-precision")
        return [edit for edit in offered if self._tries[_key(edit)] < _MOST_TRIES]

    def _drop(self, edit: Edit, reason: str, *, for_good: bool = True) -> None:
        if self.dropped.get(_key(edit)) != reason:
            self.say(f"dropped: {edit.title}, at {edit.line}, as {reason}.")
        self.dropped[_key(edit)] = reason
        self._tries[_key(edit)] += _MOST_TRIES if for_good else 1
        self.waiting = [each for each in self.waiting if each is not edit]

    def _round(self, edits: Sequence[Edit]) -> None:
        if not (ladder := self._ladder(edits)):
            return
        self.say(f"comparing results: {'; '.join(rung.edit.title for rung in ladder)}.")
        try:
            checks = self.laboratory.check([(rung.sources, rung.grade) for rung in ladder])
        except Refusal as refusal:
            checks = [Checked(f"its results cannot be compared: {refusal}", Grade.IDENTICAL, 0, 0)] * len(ladder)
        if (wrong := next((at for at, checked in enumerate(checks) if checked.objection), None)) is not None:
            self._drop(ladder[wrong].edit, checks[wrong].objection)
            if wrong == 0 or wrong < len(ladder) - 1:  # the rungs above it must be built anew
                return
            ladder.pop()
        self._climb(ladder, checks, self._changes(ladder))

    def _ladder(self, edits: Sequence[Edit]) -> list[Rung]:
        """An edit that only another stands in the way of waits for the next round."""
        ladder = [
            Rung(
                edits[0],
                self.best,
                max((gain.checked.grade for gain in self.gains), key=_rank, default=Grade.IDENTICAL),
            )
        ]
        for edit in edits:
            if len(ladder) > _MOST_RUNGS:
                break
            try:
                changed = edit.apply(ladder[-1].sources)
                if changed.changed == ladder[-1].sources.changed:
                    raise Refusal("another edit has made it needless")
                ladder.append(Rung(edit, changed, max(ladder[-1].grade, edit.grade, key=_rank)))
            except Refusal as refusal:
                if len(ladder) == 1:
                    self._drop(edit, str(refusal), for_good=False)
        return ladder[1:]

    def _changes(self, ladder: list[Rung]) -> list[tuple[float, Change] | str]:
        """Of each rung against the one below, with that one's step, or how it failed. Doubt gets more runs."""
        versions = [self.best, *(rung.sources for rung in ladder)]
        steps: list[list[float]] = [[] for _ in versions]
        for _ in range(2):
            timings = self.laboratory.time(versions, _RUNS)
            if timings[0].failure:
                raise UnchangedProgramFailed(timings[0].failure)
            failed = next((at for at, timing in enumerate(timings) if timing.failure), len(versions))
            for own, timing in zip(steps[:failed], timings, strict=False):
                own += timing.step_ns
            found = [
                (sum(steps[at]) / len(steps[at]), compare(steps[at], steps[at + 1], paired=True))
                for at in range(failed - 1)
            ]
            if failed < len(versions):
                return [*found, timings[failed].failure]
            if not any(
                change.verdict() is Verdict.INCONCLUSIVE and change.estimate < -2 * _WORTH_KEEPING
                for _, change in found
            ):
                break
        return list(found)

    def _climb(self, ladder: list[Rung], checks: list[Checked], changes: list[tuple[float, Change] | str]) -> None:
        """Keeps the rungs that gain, up to the first that does not. Gains above that are timed again without it."""
        unbroken, below_ns = True, self._warm_up_ns
        for rung, checked, measured in zip(ladder, checks, changes, strict=False):
            if isinstance(measured, str):
                self._drop(rung.edit, f"the program then {measured}")
                return
            base_ns, change = measured
            warm_up_ns = max(checked.warm_up_ns - below_ns, 0)
            below_ns, gain = checked.warm_up_ns, Gain(rung.edit, checked, base_ns, change, warm_up_ns)
            if reason := self._why_not(gain):
                self._drop(rung.edit, reason, for_good=change.verdict() is Verdict.SLOWER and unbroken)
                unbroken = False
            elif unbroken:
                self._keep(rung, gain)

    def _why_not(self, gain: Gain) -> str:
        verdict, planned = gain.change.verdict(_WORTH_KEEPING), self.laboratory.planned_steps
        if verdict is Verdict.SLOWER:
            return f"a step is then {gain.change.estimate:.0%} slower"
        if verdict is not Verdict.FASTER:
            return (
                f"it gains nothing for sure: a step's time changes by {gain.change.low:+.0%} to {gain.change.high:+.0%}"
            )
        if gain.warm_up_ns > -gain.change.estimate * gain.base_ns * planned:
            steps = plural(int(planned), "step")
            return f"it adds {duration(gain.warm_up_ns)} to the start, which the program's {steps} do not pay back"
        return ""

    def _keep(self, rung: Rung, gain: Gain) -> None:
        self.best, self._warm_up_ns = rung.sources, gain.checked.warm_up_ns
        self.gains.append(gain)
        self.dropped.pop(_key(rung.edit), None)
        self._tries[_key(rung.edit)] = _MOST_TRIES
        self.waiting = [each for each in self.waiting if each is not rung.edit]
        after = duration(gain.base_ns * (1 + gain.change.estimate))
        self.say(f"kept: {rung.edit.title}, at {rung.edit.line}: {duration(gain.base_ns)} → {after} a step.")


def _key(edit: Edit) -> tuple[str, SourceLine]:
    return edit.title, edit.line


def _rank(grade: Grade) -> int:
    return grade.rank
