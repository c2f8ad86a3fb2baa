"""A pattern's calls, and what all finders need to know about a process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gapline.analysis.libraries import Libraries
from gapline.analysis.patterns.staging import staging_ns
from gapline.analysis.replay.program import Program
from gapline.analysis.replay.steps import Kind
from gapline.analysis.scopes import Layout
from gapline.trace.arrays import NONE, Array, codes, covered, distinct, groups, pick, typical, union
from gapline.trace.paths import Paths

FEWEST_ROUNDS = 3
LONGEST_GLUE_NS = 150_000
SMALL_BYTES = 256 * 1024  # below this a copy costs its wait, not its transfer


@dataclass(frozen=True, eq=False)
class Candidate:
    pattern: str
    form: str  # which kind of the pattern it is, where the advice or the fix differs
    steps: Array  # its occurrences
    extras: Array = field(default_factory=lambda: np.empty(0, np.int64))  # calls that go away with them

    @cached_property
    def every(self) -> Array:
        return distinct(self.steps, self.extras)


def merged(candidates: list[Candidate]) -> Candidate:
    largest = max(candidates, key=lambda each: len(each.steps))
    steps = np.sort(np.concatenate([each.steps for each in candidates]))
    return Candidate(
        largest.pattern, largest.form, steps, np.sort(np.concatenate([each.extras for each in candidates]))
    )


class Context:
    def __init__(self, program: Program, layout: Layout, paths: Paths) -> None:
        self.program, self.steps, self.layout, self.paths = program, program.steps, layout, paths
        self.unclaimed = (layout.scope != NONE) & ~layout.closing
        self.range_id = self.steps.column("range_id")
        self.path = paths.of(self.range_id)
        self.outermost = paths.of(pick(paths.roots, self.range_id, NONE))
        self.location, self.name = self.steps.code("location"), self.steps.code("name")
        locations = self.steps.trace.calls["location"].cat.categories
        self.located = pick(np.asarray(locations != ""), self.location, False)
        self.computes = (self.steps.kind == Kind.KERNEL) | (self.steps.kind == Kind.GRAPH)
        self.kernels_so_far = np.cumsum(self.computes)
        self.work_so_far = np.cumsum(self.steps.works)
        self.libraries = Libraries(self.steps)
        self.staging = staging_ns(self.steps, SMALL_BYTES)
        # Host time before each step that a library spent on a pattern's calls, and that would go with them.
        self.handling = np.zeros(len(self.steps), np.int64)

    def claim(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        found = list(candidates)
        for candidate in found:
            self.unclaimed[candidate.every] = False
        return found

    def repeats(self, rows: Array, progress: Array) -> bool:
        """Whether the calls come back again and again, with `progress` made in between."""
        parts = np.count_nonzero(np.diff(self.layout.part[rows])) + 1
        return bool(np.count_nonzero(np.diff(progress[rows])) + 1 >= FEWEST_ROUNDS * parts)

    def loops(self, flags: Array, progress: Array, *keys: Array) -> Iterator[Array]:
        """The flagged calls that repeat, a group for each place in the program."""
        for site in groups(np.flatnonzero(flags & self.unclaimed), self.layout.scope, self.name, *keys):
            for line in groups(site, self._completed(site)):
                found = list(self.by_range(line, self.path, progress))
                yield from self._one_a_line(found) if self.located[line].any() else found

    def by_range(self, rows: Array, path: Array, progress: Array) -> Iterator[Array]:
        """The loops among some calls. Those that do not repeat within their own range may still do so within
        the outermost one, or across ranges: a program may give every step a name of its own."""
        for own in map(self._without_strays, bursts(rows[path[rows] == NONE])):
            if self.repeats(own, progress) and _has_a_beat(own):
                yield own
        left = rows[path[rows] != NONE]
        for widened in range(3):
            place = (path[left], self.paths.outermost_of(path[left]), np.zeros_like(left))[widened]
            found = [left[own] for own in groups(np.arange(len(left)), place)]
            found = [own for own in found if self.repeats(own, progress) and (not widened or _has_a_beat(own))]
            yield from found
            left = np.setdiff1d(left, np.concatenate([left[:0], *found]), assume_unique=True)

    def _without_strays(self, rows: Array) -> Array:
        """With no range to bound a loop, a far longer call at either end belongs to what came before or after."""
        took = self.steps.end[rows] - self.steps.start[rows]
        if len(rows) < 2 * FEWEST_ROUNDS:
            return rows
        usual = np.flatnonzero(took <= 1.5 * took[2:-2].max())
        return rows[usual[0] : usual[-1] + 1]

    def _completed(self, rows: Array) -> Array:
        """Locations, with those that a hot loop left unmarked given to the one line that makes such calls in their
        range, or else at their place after a kernel."""
        if self.located[rows].all() or not self.located[rows].any():
            return self.location
        location = self.location.copy()
        for own in (*groups(rows, self.path, *self._place_after_kernel), *groups(rows, self.path)):
            marked = own[self.located[own]]
            if len(np.unique(location[marked])) == 1 and self.repeats(marked, self.work_so_far):
                location[own] = location[marked[0]]
        return location

    def _one_a_line(self, found: list[Array]) -> Iterator[Array]:
        """One line is one place, whichever inner ranges it runs in."""
        if found:
            across = [own for own in found if (self.outermost[own] != self.outermost[own[0]]).any()]
            within = [own for own in found if (self.outermost[own] == self.outermost[own[0]]).all()]
            yield from across
            yield from groups(np.sort(np.concatenate([found[0][:0], *within])), self.outermost)

    def interleaved(self, rows: Array) -> Iterator[Array]:
        """Groups calls by range, and joins the groups that take turns, as the phases of one loop do."""
        for scope in groups(rows, self.layout.scope):
            ranged = scope[self.path[scope] != NONE]
            loops: list[list[Array]] = []
            reach = NONE
            for own in sorted(
                [*groups(ranged, self.path), *bursts(scope[self.path[scope] == NONE])], key=lambda each: each[0]
            ):
                if own[0] > reach:
                    loops.append([])
                loops[-1].append(own)
                reach = max(reach, own[-1])
            single_steps = []
            for loop in (np.sort(np.concatenate(parts)) for parts in loops):
                if self.path[loop[0]] != NONE and np.count_nonzero(np.diff(self.kernels_so_far[loop])) < FEWEST_ROUNDS:
                    single_steps.append(loop)
                else:
                    yield loop
            if single_steps:
                yield np.sort(np.concatenate(single_steps))

    @cached_property
    def kernel_name(self) -> Array:
        steps = self.steps
        return pick(codes(steps.trace.kernels["full_name"]), np.where(steps.kind == Kind.KERNEL, steps.row, NONE), NONE)

    @cached_property
    def _place_after_kernel(self) -> tuple[Array, Array]:
        """The name of the thread's last kernel, and how many steps ago that was."""
        kernel = self.steps.last_with(self.computes)
        return pick(self.kernel_name, kernel, NONE), np.arange(len(kernel)) - kernel

    @cached_property
    def awaited_by(self) -> Array:
        """The step after each, or the one after that if the two record an event and wait for it."""
        steps, source = self.steps, self.program.order.source
        waits = np.flatnonzero((steps.kind == Kind.WAIT) & (source != NONE) & (source == steps.previous))
        before, after = steps.previous[source[waits]], steps.following.copy()
        after[before[before != NONE]] = waits[before != NONE]
        return after

    @cached_property
    def overhead(self) -> Array:
        """How much of the host time before each step was the profiler's, or went on loading code."""
        steps, table = self.steps, self.steps.trace.overhead
        found, tid = np.zeros(len(steps), np.int64), steps.column("tid")
        table = table[(table["pid"] == steps.pid) & table["kind"].isin(["profiler", "load"])]
        for own in steps.threads if len(table) else ():
            spans = table[table["tid"] == tid[own[0]]]
            stretches = union(spans["start_ns"].to_numpy(), spans["end_ns"].to_numpy())
            found[own] = covered(stretches, steps.start[own] - self.program.costs.think[own], steps.start[own])
        return found

    @cached_property
    def host_work_ns(self) -> int:
        """Host time between calls is the library's own up to this, and the program's beyond it."""
        return min(max(10 * self.program.machine.launch_ns, 50_000), LONGEST_GLUE_NS)

    @cached_property
    def glue_ns(self) -> int:
        """The host time that any call costs in this program's language."""
        think = self.program.costs.think[self.computes]
        return typical(think[think < self.host_work_ns], 0)


def _has_a_beat(rows: Array) -> bool:
    """Whether a few calls are spaced as a loop's are, and not as the ends of unrelated phases."""
    gaps = np.diff(rows)
    low, high = np.quantile(gaps, [0.25, 0.75])
    return len(gaps) >= 40 or high <= 3 * low or len(np.unique(gaps)) <= len(gaps) / 3


def bursts(rows: Array) -> list[Array]:
    """Splits steps wherever far more than the usual number of others come between them."""
    if not len(rows):
        return []
    gaps = np.diff(rows)
    usual = np.quantile(gaps, 0.9) if len(gaps) >= 20 else typical(gaps, 0)
    return np.split(rows, np.flatnonzero(gaps > 10 * usual + 20) + 1)
