"""Replays a scope with and without each fix, and keeps the fixes that matter."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gapline.analysis.fixes import Bandwidth, Editor
from gapline.analysis.patterns.candidate import FEWEST_ROUNDS, Candidate, Context, bursts, merged
from gapline.analysis.patterns.host_time import ranges_of_host_work
from gapline.analysis.replay.play import Parts, Player
from gapline.trace.arrays import NONE, Array, distinct, pick, union

TOLERANCE = 0.05  # of the recorded time, within which a replay with no fix must come
STARVING = ("launch_bound", "host_bound")

_SLOWER_AFTER_BLOCKING = 0.25  # the share of host time that may be no more than a thread's cold start after a wait
_LEAST_LEFT = 0.25  # however much the other fixes save, a finding must be worth this share of the usual least
_REPLAYED_RUNS = 500_000  # bounds how many candidates of a long trace are replayed one by one


@dataclass(frozen=True, eq=False)
class Site:
    """Where a candidate is, and the time that its saving is measured against."""

    candidate: Candidate
    path: int
    wall_ns: int  # of the range that holds its loop, or of the loop if no range does
    least_ns: float  # the smallest saving that counts


@dataclass(frozen=True, eq=False)
class Saving:
    site: Site
    saving_ns: int
    alone_ns: int
    doubt: str  # why replay is not trusted here: lost, short or long. Empty if it is

    @property
    def trusted(self) -> bool:
        return not self.doubt


class Experiment:
    def __init__(self, context: Context, path: int, parts: Parts, bandwidth: Bandwidth, min_share: float) -> None:
        self.context, self.path, self.parts = context, path, parts
        self._bandwidth, self._min_share = bandwidth, min_share
        self._player = Player(context.program, parts)
        baseline = self._player.play(self._player.costs())
        self.lag, self.recorded = baseline.lag, self._player.recorded
        self.recorded_ns, self.replayed_ns = int(self.recorded.sum()), int(baseline.took.sum())
        self._runs = baseline.runs
        self._saved: dict[frozenset[Candidate], int] = {frozenset(): 0}

    def saved_by(self, *candidates: Candidate) -> int:
        fixes = frozenset(candidates)
        if fixes not in self._saved:
            editor = Editor(self.context, self._bandwidth, self.parts.rows, self._player.costs())
            for candidate in sorted(candidates, key=lambda each: (each.pattern in STARVING, each.steps[0])):
                editor.apply(candidate)
            self._saved[fixes] = self.replayed_ns - int(self._player.play(editor.costs).took.sum())
        return self._saved[fixes]

    def savings(self, candidates: list[Candidate]) -> list[Saving]:
        sites = [self._site(candidate) for candidate in self._affordable(candidates)]
        blocking = [site for site in sites if site.candidate.pattern not in STARVING]
        found = self._of_blocking(blocking)
        starving = self._of_all_starving(sites, found)
        if further := [saving for site in blocking if (saving := self._beside_launches(site, found + starving))]:
            return found + further + self._of_all_starving(sites, found + further)
        return found + starving

    def _beside_launches(self, site: Site, found: list[Saving]) -> Saving | None:
        """Slow launches can hide a wait too. That counts only in a loop that already has a blocking finding, as any
        rare wait would look costly in a loop that a graph shrinks to little."""
        others = [each.site.candidate for each in found if _in_one_loop(each.site, site)]
        others = [each for each in others if each.pattern != "host_bound"]
        patterns = {each.pattern for each in others}
        if "launch_bound" not in patterns or len(patterns) < 2 or site.candidate.pattern in patterns:
            return None
        least = max(1 - self.saved_by(*others) / max(site.wall_ns, 1), _LEAST_LEFT) * site.least_ns
        if (added := self.saved_by(site.candidate, *others) - self.saved_by(*others)) < least:
            return None
        alone = max(self.saved_by(site.candidate), 0)
        return Saving(site, max(added, alone), alone, self._doubt(site))

    def _of_all_starving(self, sites: list[Site], blocking: list[Saving]) -> list[Saving]:
        unblocked, found = [saving.site.candidate for saving in blocking], []
        for pattern in STARVING:
            own = [site for site in sites if site.candidate.pattern == pattern]
            kept = [saving for site in own if (saving := self._of_starving(site, unblocked))]
            rest = self._together([site for site in own if not any(saving.site is site for saving in kept)])
            found += kept + [saving for site in rest if (saving := self._of_starving(site, unblocked))]
        return found

    def _of_blocking(self, sites: list[Site]) -> list[Saving]:
        """One wait can hide another, so that removing either alone saves nothing. Such a fix still counts if it is
        needed once the others are made, and its saving is then its share of what only all of them together give."""
        if not sites or sum(self._most(site.candidate) for site in sites) < min(site.least_ns for site in sites):
            return []
        sites = self._without_the_slight(sites)
        kept = [site for site in sites if self._matters(site, sites)]
        kept += [site for site in self._together([s for s in sites if s not in kept]) if self._matters(site, sites)]
        kept = [site for site in kept if self._matters(site, kept)]
        alone = {site: max(self.saved_by(site.candidate), 0) for site in kept}
        every = self.saved_by(*(site.candidate for site in kept))
        hidden = {site: every - self._saved_without(site, kept) for site in kept if alone[site] < site.least_ns}
        shared = every - sum(alone[site] for site in kept if site not in hidden)
        scale = min(1.0, shared / max(sum(hidden.values()), 1))
        saving = alone | {site: max(int(scale * ns), alone[site]) for site, ns in hidden.items()}
        return [Saving(site, saving[site], alone[site], self._doubt(site)) for site in kept]

    def _without_the_slight(self, sites: list[Site]) -> list[Site]:
        """Rules out with one replay all those that cannot matter alone, if they do not matter together either."""
        slight = [site for site in sites if self._most(site.candidate) < site.least_ns]
        if len(slight) < 2:
            return sites
        rest = [site for site in sites if site not in slight]
        added = self.saved_by(*(site.candidate for site in sites)) - self.saved_by(*(site.candidate for site in rest))
        return rest if added < _LEAST_LEFT * min(site.least_ns for site in slight) else sites

    def _saved_without(self, site: Site, sites: list[Site]) -> int:
        own = site.candidate
        others = (each.candidate for each in sites)
        return self.saved_by(
            *(each for each in others if each.pattern != own.pattern or each.steps[0] not in own.steps)
        )

    def _matters(self, site: Site, sites: list[Site]) -> bool:
        """Alone, against the time as it is; or after the other fixes, against the time that they would leave."""
        if self.saved_by(site.candidate) >= site.least_ns:
            return True
        own = site.candidate
        added = self.saved_by(*(each.candidate for each in sites)) - self._saved_without(site, sites)
        if added < _LEAST_LEFT * site.least_ns:
            return False
        in_its_loop = [each for each in sites if _in_one_loop(each, site)]
        left = 1 - self._saved_without(site, in_its_loop) / max(site.wall_ns, 1)
        return max(added, self.saved_by(own)) >= left * site.least_ns

    def _of_starving(self, site: Site, unblocked: list[Candidate]) -> Saving | None:
        """Host time that the other fixes would hide behind the GPU's is theirs to claim."""
        if self._most(site.candidate) < site.least_ns or (alone := self.saved_by(site.candidate)) < site.least_ns:
            return None
        saving = min(alone, self.saved_by(site.candidate, *unblocked) - self.saved_by(*unblocked))
        margin = _SLOWER_AFTER_BLOCKING * self._most(site.candidate) if saving < alone - site.least_ns else 0
        return Saving(site, saving, alone, self._doubt(site)) if saving - margin >= site.least_ns else None

    def _together(self, sites: list[Site]) -> list[Site]:
        """A pattern that is spread over many places may matter although none of them does."""
        by_pattern = defaultdict(list)
        for site in sites:
            by_pattern[site.candidate.pattern, self.context.paths.outermost(site.path)].append(site.candidate)
        return [self._site(merged(spread)) for spread in by_pattern.values() if len(spread) > 1]

    def _affordable(self, candidates: list[Candidate]) -> list[Candidate]:
        limit = min(max(_REPLAYED_RUNS // self._runs, 6), 40)
        ranked = sorted(candidates, key=self._most, reverse=True)
        patterns = dict.fromkeys(each.pattern for each in ranked[limit:])
        return ranked[:limit] + [merged([each for each in ranked[limit:] if each.pattern == name]) for name in patterns]

    def _most(self, candidate: Candidate) -> int:
        """A fix cannot save more than all the time that it touches."""
        steps, costs, rows = self.context.steps, self.context.program.costs, candidate.every
        think = (
            costs.think[rows] if candidate.pattern in STARVING else np.minimum(costs.think[rows], self.context.glue_ns)
        )
        own = steps.end[rows] - steps.start[rows] + costs.duration[rows] + costs.turnaround[rows]
        return int(1.25 * own.sum() + think.sum() + np.minimum(costs.think[rows], self.context.handling[rows]).sum())

    def _site(self, candidate: Candidate) -> Site:
        context, paths, rows = self.context, self.context.paths, candidate.steps
        ranges = ranges_of_host_work(context, rows) if candidate.pattern == "host_bound" else context.range_id[rows]
        path = paths.shared(paths.of(ranges), 0.8 if candidate.pattern == "launch_bound" else 1.0)
        path = self.path if path == NONE else path
        loop, outer = self._walls(rows, ranges, path)
        return Site(candidate, path, loop, max(self._min_share * max(loop, outer / 10), 1))

    def _walls(self, rows: Array, ranges: Array, path: int) -> tuple[int, float]:
        """The time of the loop that the steps are in, and that of its surroundings."""
        steps, paths = self.context.steps, self.context.paths
        window = steps.window_ns
        outer = self.recorded_ns if self.path != NONE else window
        for depth in reversed(range(len(paths.split(path)))):
            around = distinct(paths.enclosing(ranges, depth))
            around = around[pick(paths.depth, around, NONE) == depth]
            if len(around) and len(rows) >= FEWEST_ROUNDS * len(around):
                if self.path != NONE and depth == 0:
                    break
                roots = distinct(paths.roots[around])
                wall, outermost = (_length(paths.start[each], paths.end[each]) for each in (around, roots))
                return wall, outer if self.path != NONE else max(outermost, window / 2)
        if self.path != NONE:
            return outer, outer
        spans = [(steps.end[own[-1]] - steps.end[own[0]]) * len(own) / max(len(own) - 1, 1) for own in bursts(rows)]
        return min(int(sum(spans)), self.recorded_ns), outer

    def _doubt(self, site: Site) -> str:
        """Replay must give back the recorded time, and not by taking missing kernels for idle time."""
        steps, rows = self.context.steps, site.candidate.every
        start, end = steps.start[rows[0]], steps.end[rows[-1]]
        launches = self.context.kernels_so_far[rows[-1]] - self.context.kernels_so_far[rows[0]]
        if np.count_nonzero((steps.lost >= start) & (steps.lost <= end)) > TOLERANCE * launches:
            return "lost"
        if self.context.layout.isolated:
            error = (self.replayed_ns - self.recorded_ns) / max(self.recorded_ns, 1)
        else:
            error = (self.lag[rows[-1]] - self.lag[max(rows[0] - 1, 0)]) / max(end - start, site.wall_ns, 1)
        return "" if abs(error) <= TOLERANCE else "short" if error < 0 else "long"


def _in_one_loop(one: Site, other: Site) -> bool:
    ours, theirs = one.candidate.steps, other.candidate.steps
    return bool(ours[0] < theirs[-1] and theirs[0] < ours[-1])


def _length(starts: Array, ends: Array) -> int:
    starts, ends = union(starts, ends)
    return int((ends - starts).sum())
