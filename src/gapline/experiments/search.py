"""Tries edits until nothing more is gained.

Each round is a ladder: the best version so far, then that with one edit, with two, and so on. All its rungs are
checked and timed together, so an edit's gain is the step between two rungs, with all that was kept before it in place.
"""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from statistics import geometric_mean
from typing import NamedTuple

from gapline.base.units import duration, plural
from gapline.base.verdict import SMALLEST_CHANGE, Change, Verdict, compare
from gapline.capture.interleaving import Timings
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.sources import SourceLine, Sources
from gapline.experiments.laboratory import Checked, Laboratory

_MOST_RUNGS = 4  # with the best so far and three runs of each, they fit on 16 cores
_RUNS = 3  # of each version. Fewer give no interval to speak of
_WORTH_KEEPING = 0.03  # of the step. A smaller gain does not pay for its review


class Rung(NamedTuple):
    edit: Edit
    sources: Sources
    grade: Grade  # the furthest that its edits may move the results


class Measured(NamedTuple):
    """Of one version against another, with which it took turns."""

    base_ns: float
    change: Change
    is_steady: bool

    @staticmethod
    def of(base: Timings, changed: Timings) -> "Measured":
        change = compare(base.step_ns, changed.step_ns, paired=True)
        return Measured(geometric_mean(base.step_ns), change, base.is_steady and changed.is_steady)


class Gain(NamedTuple):
    edit: Edit
    checked: Checked
    own: Measured  # against the version before it
    warm_up_ns: float  # what it adds, once


class UnchangedProgramFailed(Exception):
    """The message goes on from "the program"."""


class PatchedProgramFailed(Exception):
    """In a later run than those for which its edits were kept. The message goes on from "the program"."""


@dataclass
class Search:
    laboratory: Laboratory
    best: Sources
    allowed: Grade
    say: Callable[[str], None]
    gains: list[Gain] = field(default_factory=list)
    dropped: dict[tuple[str, SourceLine], str] = field(default_factory=dict)  # with the reason
    waiting: list[Edit] = field(default_factory=list)
    has_tried_all: bool = False
    _settled: set[tuple[str, SourceLine]] = field(default_factory=set)
    _no_gain: dict[tuple[str, SourceLine], int] = field(default_factory=dict)  # with how many had been kept by then
    _warm_up_ns: float = 0  # of the best so far
    _diagnosed: Sources = field(init=False)  # the version for which the waiting edits were offered
    _kept_since: list[Edit] = field(default_factory=list)
    _rounds_of_the_best: list[tuple[Timings, Timings]] = field(default_factory=list)  # each with the unchanged first

    def run(self, first: Sequence[Edit], diagnose_again: Callable[[Sources], Sequence[Edit]]) -> None:
        try:
            self._search(first, diagnose_again)
        finally:
            if (whole := self.whole) and whole.change.estimate > -SMALLEST_CHANGE:  # the gain was chance
                self._no_gain |= {_key(gain.edit): 0 for gain in self.gains}
                self.withdraw(_no_sure_gain(whole.change))

    def _search(self, first: Sequence[Edit], diagnose_again: Callable[[Sources], Sequence[Edit]]) -> None:
        self.waiting, self._diagnosed = self._new(first), self.best
        while self.waiting or self._kept_since:
            current = (edit for edit in self.waiting if not _is_outdated(edit, self._kept_since))
            quick = [edit for edit in current if edit.stage is not Stage.COMPILING]
            if not quick and self._kept_since:
                self.waiting, self._diagnosed, self._kept_since = [], self.best, []
                self.waiting = self._new(diagnose_again(self.best))
            else:
                self._round(quick or self.waiting[:1])
        self.has_tried_all = True
        if len(self._rounds_of_the_best) == 1:  # that round chose it, and the host's speed drifts between rounds
            self.say("timing the patch once more.")
            self._time([])

    def withdraw(self, reason: str) -> None:
        """All edits that were kept, as it is not known which of them is at fault."""
        for gain in self.gains:
            self._drop(gain.edit, reason)
        self.best, self.gains, self._rounds_of_the_best = self.laboratory.evidence.sources, [], []

    @property
    def whole(self) -> Measured | None:
        """The best so far against the unchanged program, in all rounds that have timed both."""
        sides = [reduce(_joined, side) for side in zip(*self._rounds_of_the_best, strict=True)]
        return Measured.of(*sides) if sides else None

    def was_timed_in_vain(self, edit: Edit) -> bool:
        return _key(edit) in self._no_gain

    def _new(self, offered: Sequence[Edit]) -> list[Edit]:
        """One that gained nothing may have been hidden by a bottleneck that has gone since."""
        for edit in offered:
            if edit.grade.rank > self.allowed.rank:
                self._drop(edit, "it lowers the precision, which takes --allow lower-precision")
        done = self._settled | {key for key, kept in self._no_gain.items() if kept == len(self.gains)}
        return [edit for edit in offered if _key(edit) not in done]

    def _drop(self, edit: Edit, reason: str, *, for_good: bool = True) -> None:
        if self.dropped.get(_key(edit)) != reason:
            self.say(f"dropped: {edit.title}, at {edit.line}, as {reason}.")
        self.dropped[_key(edit)] = reason
        if for_good:
            self._settled.add(_key(edit))
        self.waiting = [each for each in self.waiting if each is not edit]

    def _round(self, edits: Sequence[Edit]) -> None:
        if not (ladder := self._ladder(edits)):
            return
        self.say(f"comparing results: {'; '.join(rung.edit.title for rung in ladder)}.")
        pinned = any(gain.checked.grade is Grade.OTHER_RANDOM_NUMBERS for gain in self.gains)
        try:
            checks = self.laboratory.check([(rung.sources, rung.grade) for rung in ladder], draws_otherwise=pinned)
        except Refusal as refusal:
            checks = [Checked(f"its results cannot be compared: {refusal}", Grade.IDENTICAL, 0, 0)] * len(ladder)
        objections = list(map(_objection, ladder, checks))
        if (wrong := next((at for at, each in enumerate(objections) if each), None)) is not None:
            self._drop(ladder[wrong].edit, objections[wrong])
            if wrong == 0 or wrong < len(ladder) - 1:  # the rungs above it must be built anew
                return
            ladder.pop()
        self._climb(ladder, checks, *self._time(ladder))

    def _ladder(self, edits: Sequence[Edit]) -> list[Rung]:
        """An edit that only another stands in the way of waits for the next round."""
        grade = max((gain.checked.grade for gain in self.gains), key=_rank, default=Grade.IDENTICAL)
        ladder = [Rung(edits[0], self.best, grade)]
        for edit in edits:
            if len(ladder) > _MOST_RUNGS:
                break
            if _is_outdated(edit, [rung.edit for rung in ladder[1:]]):
                continue
            try:
                changed = edit.apply(ladder[-1].sources)
                if changed.changed == ladder[-1].sources.changed:
                    raise Refusal("another edit has made it needless")
                ladder.append(Rung(edit, changed, max(ladder[-1].grade, edit.grade, key=_rank)))
            except Refusal as refusal:
                if len(ladder) == 1:
                    self._drop(edit, self._why_refused(edit, refusal), for_good=False)
            except Exception as error:  # the other edits may still gain
                self.say(f"{traceback.format_exc()}That is a fault of gapline's.")
                self._drop(edit, f"gapline failed to make it, with {type(error).__name__}")
        return ladder[1:]

    def _why_refused(self, edit: Edit, refusal: Refusal) -> str:
        """As for the version that it was offered for, so that all the lines which it names are of one version."""
        try:
            if self._kept_since and edit.apply(self._diagnosed):
                return "an edit that was kept has taken its place"
        except Refusal as first:
            refusal = first
        return self._diagnosed.with_original_lines(str(refusal))

    def _time(self, ladder: list[Rung]) -> tuple[Timings, list[Timings]]:
        """The unchanged program, and the best so far with the rungs above it. Doubt gets more runs."""
        unchanged = [self.laboratory.evidence.sources] if self.gains else []
        versions = [*unchanged, self.best, *(rung.sources for rung in ladder)]
        timings = self.laboratory.time(versions, _RUNS)
        if not any(each.failure for each in timings) and any(map(_is_in_doubt, pairwise(timings[len(unchanged) :]))):
            more = self.laboratory.time(versions, _RUNS)
            timings = list(map(_joined, timings, more))
        if timings[0].failure:
            raise UnchangedProgramFailed(timings[0].failure)
        if failure := timings[len(unchanged)].failure:
            raise PatchedProgramFailed(failure)
        if self.gains:
            self._rounds_of_the_best.append((timings[0], timings[1]))
        return timings[0], timings[len(unchanged) :]

    def _climb(self, ladder: list[Rung], checks: list[Checked], unchanged: Timings, timings: list[Timings]) -> None:
        """Keeps the rungs that gain, up to the first that does not. Gains above that are timed again without it."""
        unbroken, below_ns = True, self._warm_up_ns
        for rung, checked, (below, timing) in zip(ladder, checks, pairwise(timings), strict=False):
            if timing.failure:
                self._drop(rung.edit, f"the program then {timing.failure}")
                return
            warm_up_ns, below_ns = max(checked.warm_up_ns - below_ns, 0), checked.warm_up_ns
            gain = Gain(rung.edit, checked, Measured.of(below, timing), warm_up_ns)
            if reason := self._why_not(gain):
                self._drop(rung.edit, reason, for_good=gain.own.change.verdict() is Verdict.SLOWER and unbroken)
                self._no_gain[_key(rung.edit)], unbroken = len(self.gains), False
            elif unbroken:
                self._rounds_of_the_best = [(unchanged, timing)]
                self._keep(rung, gain)

    def _why_not(self, gain: Gain) -> str:
        change, planned = gain.own.change, self.laboratory.planned_steps
        verdict = change.verdict(_WORTH_KEEPING)
        if verdict is Verdict.SLOWER:
            return f"a step is then {change.estimate:.0%} slower"
        if verdict is not Verdict.FASTER:
            return _no_sure_gain(change)
        if gain.warm_up_ns > -change.estimate * gain.own.base_ns * planned:
            steps = plural(int(planned), "step")
            return f"it adds {duration(gain.warm_up_ns)} to the start, which the program's {steps} do not pay back"
        return ""

    def _keep(self, rung: Rung, gain: Gain) -> None:
        self.best, self._warm_up_ns = rung.sources, gain.checked.warm_up_ns
        self.gains.append(gain)
        self._kept_since.append(rung.edit)
        self.dropped.pop(_key(rung.edit), None)
        self._settled.add(_key(rung.edit))
        self.waiting = [each for each in self.waiting if each is not rung.edit]
        before, after = gain.own.base_ns, gain.own.base_ns * (1 + gain.own.change.estimate)
        self.say(f"kept: {rung.edit.title}, at {rung.edit.line}: {duration(before)} → {duration(after)} a step.")


def _is_outdated(edit: Edit, made: list[Edit]) -> bool:
    """A graph is planned around the waits and copies that were seen. With fewer of those, it can hold more."""
    return edit.replays and any(each.stage is Stage.COPIES for each in made)


def _objection(rung: Rung, checked: Checked) -> str:
    if rung.edit.replays and checked.replays <= 0 and not checked.objection:
        return "no graph is replayed in the steps that are compared: they cannot be recorded, or what they read changes"
    return checked.objection


def _no_sure_gain(change: Change) -> str:
    return f"it gains nothing for sure: a step's time changes by {change.low:+z.0%} to {change.high:+z.0%}"


def _joined(earlier: Timings, later: Timings) -> Timings:
    return replace(later, step_ns=earlier.step_ns + later.step_ns, is_steady=earlier.is_steady and later.is_steady)


def _is_in_doubt(pair: tuple[Timings, Timings]) -> bool:
    change = Measured.of(*pair).change
    return change.verdict() is Verdict.INCONCLUSIVE and change.estimate < -2 * _WORTH_KEEPING


def _key(edit: Edit) -> tuple[str, SourceLine]:
    return edit.title, edit.line


def _rank(grade: Grade) -> int:
    return grade.rank
