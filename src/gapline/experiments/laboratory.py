"""Holds changed sources against the unchanged program: their results, and their time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import psutil

from gapline.capture import jobs
from gapline.capture.interleaving import Size, Timings, time_programs
from gapline.capture.probe.checking import STEPS_IN_A_ROUND
from gapline.capture.turns import Version
from gapline.edits.evidence import Evidence
from gapline.edits.model import Grade
from gapline.edits.sources import Sources
from gapline.experiments.agreement import Reference
from gapline.experiments.miniature import miniature
from gapline.experiments.results import MiniatureRun, Results, results_of

# Of the first state: some units in the last place of a float32, or of a TF32.
_NUDGE, _COARSE_NUDGE = 4e-6, 2e-3


class Checked(NamedTuple):
    objection: str  # empty if its results agree
    grade: Grade  # how closely they do
    compared: int
    warm_up_ns: float  # what its start takes beyond the unchanged program's, if that is more than noise
    replays: int = 0  # of CUDA graphs, beyond the unchanged program's


class _Conditions(NamedTuple):
    pinned: bool
    nudge: float


@dataclass
class Laboratory:
    program: Version
    evidence: Evidence  # of the unchanged program
    load_s: float
    say: Callable[[str], None]
    planned_steps: float = float("inf")
    _references: dict[_Conditions, Reference] = field(default_factory=dict)
    _checked: list[tuple[tuple[Sources, Grade], Checked]] = field(default_factory=list)

    @property
    def size(self) -> Size:
        observed = self.evidence.observed
        on_host = observed.host_bytes / psutil.virtual_memory().available
        return Size(1 if observed.ranks > 1 else max(observed.memory, on_host), self.load_s)

    def version(self, sources: Sources) -> Version:
        own = self.evidence.own_loop
        return replace(
            self.program, changed=sources.changed, step_line=str(sources.now(own)) if own else self.evidence.loop
        )

    def time(self, versions: Sequence[Sources], runs: int, *, side_by_side: bool = True) -> list[Timings]:
        return time_programs(
            list(map(self.version, versions)), runs, self.say, side_by_side=side_by_side, size=self.size
        )

    def check(self, versions: Sequence[tuple[Sources, Grade]], *, draws_otherwise: bool = False) -> list[Checked]:
        """Each has the grade that its edits may reach.

        Randomness is pinned only where the results differ without. With `draws_otherwise`, that is known of them all.
        """
        new = [version for version in versions if not self._known(version)]
        found = self._check(new, pinned=draws_otherwise)
        again = [at for at, (_, grade) in enumerate(new) if _may_be_chance(found[at], grade) and not draws_otherwise]
        for at, checked in zip(again, self._check([new[at] for at in again], pinned=True), strict=True):
            found[at] = checked
        self._checked += zip(new, found, strict=True)
        return [self._known(version)[0] for version in versions]

    def _known(self, version: tuple[Sources, Grade]) -> list[Checked]:
        """The rungs below a wrong one come again in the next round."""
        return [checked for earlier, checked in self._checked if earlier == version]

    def _check(self, versions: Sequence[tuple[Sources, Grade]], *, pinned: bool) -> list[Checked]:
        wanted = [
            _Conditions(pinned, _COARSE_NUDGE if grade is Grade.LOWER_PRECISION else _NUDGE) for _, grade in versions
        ]
        new = [each for each in dict.fromkeys(wanted) if each not in self._references]
        unchanged = miniature(self.evidence, self.evidence.sources)
        checks = [
            MiniatureRun(unchanged, nudge, pinned, is_reference=True) for each in new for nudge in (0, 0, each.nudge)
        ]
        for (sources, _), conditions in zip(versions, wanted, strict=True):
            known = self._references.get(conditions)
            last_step = known.last_step if known else None
            checks.append(MiniatureRun(miniature(self.evidence, sources), 0, pinned, last_step=last_step))
        with jobs.gpu_lock():  # or these runs would disturb another command's timing
            results = results_of(self.program, checks, self.size)
            for at, conditions in enumerate(new):
                reference = self._references[conditions] = Reference(*results[3 * at : 3 * at + 3])
                self.planned_steps = reference.first.planned_steps(unchanged.loops)
                if reference.tells_nothing:
                    marking = MiniatureRun(unchanged, 0, pinned, is_reference=True, marked=True)
                    (reference.marked,) = results_of(self.program, [marking], self.size)
        return [
            self._judged(conditions, own, sources)
            for (sources, _), conditions, own in zip(versions, wanted, results[3 * len(new) :], strict=True)
        ]

    def _judged(self, conditions: _Conditions, results: Results, sources: Sources) -> Checked:
        reference = self._references[conditions]
        agreement = reference.agreement(results, sources.retired)
        if agreement.identical and not conditions.pinned:
            grade = Grade.IDENTICAL
        elif conditions.nudge == _COARSE_NUDGE:
            grade = Grade.LOWER_PRECISION
        else:
            grade = Grade.OTHER_RANDOM_NUMBERS if conditions.pinned else Grade.ROUNDING
        usual = sorted(map(_start_up_ns, (reference.first, reference.again, reference.nudged)))
        added_ns = _start_up_ns(results) - usual[1]
        warm_up_ns = added_ns * (added_ns > 2 * (usual[2] - usual[0]))
        replays = results.replays - reference.first.replays
        return Checked(agreement.objection, grade, agreement.compared, warm_up_ns, replays)


def _may_be_chance(checked: Checked, grade: Grade) -> bool:
    return checked.objection.startswith("its results differ") and grade.rank >= Grade.OTHER_RANDOM_NUMBERS.rank


def _start_up_ns(results: Results) -> float:
    """Until its first round is done. Before the loop it is CPU time, as many runs load at once."""
    first_round = [moment for moment in results.steps if moment["step"] < STEPS_IN_A_ROUND]
    return first_round[0]["cpu_ns"] + first_round[-1]["time_ns"] - first_round[0]["time_ns"] if first_round else 0
