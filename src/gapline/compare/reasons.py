"""What differs between two activities. A reason has a cost only where noise cannot account for it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from gapline.base.verdict import Change
from gapline.compare import noise
from gapline.compare.activity import COUNTS, Activity, Finding
from gapline.compare.noise import Standard, direction_of
from gapline.compare.pairs import Timed
from gapline.compare.result import Reason
from gapline.compare.work import WHOLE_GRAPH, Work
from gapline.patterns import names_in, patterns
from gapline.patterns.shared.pattern import Family

# The count that must rise for a finding to be the program's doing, and not the host's mood on the day.
COUNT_BEHIND = {name: pattern.gate_count for name, pattern in patterns().items() if pattern.gate_count}
STARVING, BUSY = names_in(Family.STARVING), names_in(Family.BUSY)
_SMALLEST_KERNEL_SHARE = 0.01
_TRIFLE = 0.1  # of the smallest change, as a share of the GPU's busy time
_SAME_COUNT = 0.02
_MOST_NAMED = 3


def matched_kernels(base: Activity, head: Activity) -> list[tuple[Work, Work]]:
    """Kernels that are launched equally often on both sides. A template's arguments may have changed."""
    gone, new = (
        [work for key, work in one.works.items() if key not in other.works]
        for one, other in ((base, head), (head, base))
    )
    found = [(work, head.works[key]) for key, work in base.works.items() if key in head.works]
    for name in dict.fromkeys(work.name for work in gone):
        before, after = ([work for work in side if work.name == name] for side in (gone, new))
        if len(before) == len(after) == 1:
            found.append((before[0], after[0]))
    return [(old, work) for old, work in found if math.isclose(old.count, work.count, rel_tol=_SAME_COUNT)]


def judged_kernels(base: Activity, head: Activity) -> list[tuple[Work, Work]]:
    least = _SMALLEST_KERNEL_SHARE * max(base.busy_ns, head.busy_ns)
    return [pair for pair in matched_kernels(base, head) if max(work.total_ns for work in pair) >= least]


def _kernel_change(old: Work, new: Work, standard: Standard, *more_noise: float) -> Change:
    """The rounds of one process are not independent, so their spread counts whole, however many there are."""
    before, after = np.log(old.rounds_ns), np.log(new.rounds_ns)
    if not (old.repeats and new.repeats) and old.launches == new.launches and len(before) == len(after):
        # One kernel may do unlike jobs in turn. Round against round, that cancels.
        ratio, spread = noise.centre_and_spread(after - before, old.rounds_ns + new.rounds_ns)
    else:
        (was, spread_before), (now, spread_after) = noise.centre_and_spread(before), noise.centre_and_spread(after)
        ratio, spread = now - was, math.hypot(spread_before, spread_after)
    # A median is fooled by another mix of jobs, and a mean by one stall, so both must show the change.
    ratio = median([0.0, ratio, math.log(new.launch_ns / old.launch_ns)])
    if old.launches != new.launches:  # the median of rounds is fooled too, where a rare job falls in about half
        ratio = median([0.0, ratio, math.log(new.mean_ns / old.mean_ns)])
    drifts = [noise.kernel_drift(work.launch_ns, work.launches) for work in (old, new)]
    return standard.change(ratio, spread, *drifts, *more_noise)


def kernels(base: Activity, head: Activity, standard: Standard, between_processes: float) -> Iterator[Reason]:
    least_ns = _TRIFLE * standard.smallest * min(base.busy_ns, head.busy_ns)
    for old, new in judged_kernels(base, head):
        sampling = math.hypot(old.scatter, new.scatter) if base.steps or old.launches != new.launches else 0.0
        change = _kernel_change(old, new, standard, between_processes, sampling)
        cost = old.total_ns * change.estimate
        sure = direction_of(change, standard.smallest) and abs(cost) >= least_ns and not new.collective
        launch = {name: [was, now] for name, was in old.launch.items() if (now := new.launch.get(name, was)) != was}
        if sure or "block" in launch:
            details = {"change": change._asdict(), "launches": new.count, "launch": launch}
            times = old.launch_ns, old.launch_ns * (1 + change.estimate)
            yield Reason("kernel", new.name, *times, new.location, details, cost * bool(sure))


def by_their_sum(found: list[Reason], base: Timed, head: Timed, standard: Standard) -> list[Reason]:
    """In one process a library's kernel may move by a tenth, so kernels count only if the whole moves by them."""
    before, after = base.activity, head.activity
    assert before and after
    own = [[work for work in side.works.values() if not work.collective] for side in (before, after)]
    totals, direction = [sum(work.total_ns for work in side) for side in own], 0
    if all(totals) and before.busy_ns and after.busy_ns:
        # Overlap raises only the first, and waiting for other ranks only the second.
        ratio = median([0.0, math.log(totals[1] / totals[0]), math.log(after.busy_ns / before.busy_ns)])
        drifts = (
            noise.kernel_drift(total / sum(work.count for work in side), sum(work.launches for work in side))
            for total, side in zip(totals, own, strict=True)
        )
        change = standard.change(ratio, *drifts, before.busy_error, after.busy_error)
        held = max(1 - side.exposed for side in (base, head))  # the share of the time that waits for the GPU
        direction = direction_of(change, standard.smallest / max(held, 1e-9))
    found = [one if one.kind != "kernel" or one.cost_ns * direction > 0 else replace(one, cost_ns=0.0) for one in found]
    if direction and not any(one.cost_ns * direction > 0 for one in found if one.kind in ("kernel", "work")):
        details, cost = {"change": change._asdict()}, held * base.ns * change.estimate
        found.append(Reason("kernels", "", before.busy_ns, after.busy_ns, "", details, cost))
    return found


def graphs_traced_differently(base: Activity, head: Activity) -> bool:
    """Whether both launch graphs, and only one side was traced node by node."""
    launched = all(side.counts["cudaGraphLaunch"] or side.counts["cuGraphLaunch"] for side in (base, head))
    return launched and (WHOLE_GRAPH in base.works) != (WHOLE_GRAPH in head.works)


def other_work(base: Activity, head: Activity, standard: Standard, least_ns: float) -> Iterator[Reason]:
    """The kernels that are new, gone, or launched more or less often, all together."""
    if graphs_traced_differently(base, head):
        return
    matched = {id(work) for pair in matched_kernels(base, head) for work in pair}
    old, new = ([work for work in side.works.values() if id(work) not in matched] for side in (base, head))
    if not old and not new:
        return
    before, after = (sum(work.total_ns for work in side) for side in (old, new))
    drift = noise.GPU_DRIFT * (before + after) + noise.LAUNCH_DRIFT_NS * sum(work.count for work in old + new)
    margin = standard.deviations * drift + standard.machine_shift * max(before, after)
    for side in (base, head):
        margin += sum(side.unsure[key] * work.launch_ns for key, work in side.works.items() if id(work) not in matched)
    # Work that ran beside other work, on another stream, adds nothing to the time in which the GPU is busy.
    added = min(abs(after - before), max(0.0, math.copysign(1, after - before) * (head.busy_ns - base.busy_ns)))
    cost = math.copysign(added, after - before) if added >= max(margin, least_ns) else 0.0
    yield Reason("work", "", before, after, "", {"kernels": _launch_counts(old, new)}, cost)


def _launch_counts(old: list[Work], new: list[Work]) -> dict[str, list[float]]:
    """The launches on each side of the few kernels that weigh most, among those whose number changed."""
    names = dict.fromkeys(work.name for work in sorted(old + new, key=lambda work: -work.total_ns))
    launches = {name: [sum(work.count for work in side if work.name == name) for side in (old, new)] for name in names}
    moved = [name for name in names if not math.isclose(*launches[name], rel_tol=_SAME_COUNT)]
    return {name: launches[name] for name in moved[:_MOST_NAMED]}


def transfers(base: Activity, head: Activity, least_ns: float) -> Iterator[Reason]:
    """The speed of the bus varies, so only more bytes count, at the speed that they were seen to go."""
    less, more = sorted((base, head), key=lambda side: side.counts["bytes"])
    extra = more.counts["bytes"] - less.counts["bytes"] - base.unsure["bytes"] - head.unsure["bytes"]
    if extra > _SAME_COUNT * more.counts["bytes"]:
        cost = min(more.transfer_ns * extra / more.counts["bytes"], more.transfer_ns - less.transfer_ns)
        if cost >= least_ns:
            yield Reason("transfers", "", base.transfer_ns, head.transfer_ns, cost_ns=cost if more is head else -cost)


def _rise(before: Activity, after: Activity, name: str) -> float:
    """The least by which a count rose."""
    return after.counts[name] - before.counts[name] - before.unsure[name] - after.unsure[name]


def _line_of_rise(before: Activity, after: Activity, name: str) -> str:
    """The line of the second that accounts for most of it."""
    old, new = (side.steps.lines if side.steps else {} for side in (before, after))
    rises = {at: line.counts[name] - (old[at].counts[name] if at in old else 0) for at, line in new.items()}
    line = max(rises, key=rises.__getitem__, default="")
    return new[line].location if old and line and rises[line] > _rise(before, after, name) / _MOST_NAMED else ""


def counts(base: Activity, head: Activity) -> Iterator[Reason]:
    for name in COUNTS:
        if max(_rise(base, head, name), _rise(head, base, name)) > 1e-9 * base.counts[name]:
            line = _line_of_rise(base, head, name) if head.counts[name] > base.counts[name] else ""
            yield Reason("count", name, float(base.counts[name]), float(head.counts[name]), line)


class _Growth(NamedTuple):
    """A finding that is new or more frequent, with the cost that the counts bear out."""

    pattern: str
    line: str
    finding: Finding
    other: Finding | None
    cost_ns: float


def findings(base: Activity, head: Activity, least_ns: float, same_gpu: bool, timed_ns: float) -> Iterator[Reason]:
    """`timed_ns` is how much longer the head's step took with no profiler, or 0 if that is not known."""
    worse = list(_grown(base, head, least_ns, same_gpu, timed_ns))
    better = list(_grown(head, base, least_ns, same_gpu, -timed_ns))
    for grown, shrunk in ((worse, better), (better, worse)):
        # Taking the waits out of a loop may leave it bound by its launches. That is the fix, and no new fault.
        uncovered = any(one.cost_ns and one.pattern not in STARVING for one in shrunk)
        for one in grown:
            if not (uncovered and one.pattern in STARVING):
                yield _finding_reason(one, in_head=grown is worse)


def _counterpart(key: tuple[str, str], own: Activity, other: Activity) -> Finding | None:
    """The other side's finding of this pattern and place, or of this pattern alone if that place has no match."""
    spare = [one for at, one in other.findings.items() if at[0] == key[0] and at not in own.findings]
    return other.findings.get(key, spare[0] if spare else None)


def _grown(before: Activity, after: Activity, least_ns: float, same_gpu: bool, timed_ns: float) -> Iterator[_Growth]:
    for (pattern, place), finding in after.findings.items():
        earlier, kind = _counterpart((pattern, place), after, before), patterns()[pattern]
        names = [*filter(None, [kind.gate_count]), *[finding.call] * (kind.family == Family.BLOCKING)]
        rise = max((_rise(before, after, name) for name in names), default=0)
        rise *= after.steps.ranks if after.steps else 1  # it may all be on one
        share = max(0.0, min(rise, finding.count - (earlier.count if earlier else 0))) / (finding.count or 1)
        if before.steps and after.steps:
            share = max(share, kind.caused_by_settings(before.steps.settings, after.steps.settings))
        if share and finding.high_ns and (finding.saving_ns or 0) < least_ns <= min(finding.high_ns, timed_ns):
            # Its likely range spans the smallest change, so the timed steps decide.
            finding = replace(finding, saving_ns=min(finding.high_ns, timed_ns))
        # Where the simulation gives no figure, the time's own change is all there is to go by.
        cost = share * (finding.saving_ns or float(np.median(after.times_ns) - np.median(before.times_ns)))
        if earlier and earlier.saving_ns and finding.saving_ns and pattern not in STARVING:
            cost = min(cost, finding.saving_ns - earlier.saving_ns)
        # On another GPU a library may choose other kernels, and a few more of them.
        sure = cost > 0 and cost >= least_ns and (same_gpu or share >= 0.5)
        if sure or earlier is None:
            added = _line_of_rise(before, after, names[0]) if pattern in STARVING and names else ""
            yield _Growth(pattern, added or _telling_line(finding, earlier), finding, earlier, cost * sure)


def _finding_reason(grown: _Growth, in_head: bool) -> Reason:
    old, new = (grown.other, grown.finding) if in_head else (grown.finding, grown.other)
    savings = [old and old.saving_ns, new and new.saving_ns]
    return Reason(
        "finding",
        grown.pattern,
        old.count if old else 0.0,
        new.count if new else 0.0,
        grown.line,
        {"range": grown.finding.range, "call": grown.finding.call, "saving_ns": savings},
        grown.cost_ns if in_head else -grown.cost_ns,
    )


def _telling_line(finding: Finding, other: Finding | None) -> str:
    """The line to blame. Lines shift with an edit, so where the other side has the pattern too it may be unknown."""
    if other is None or len(finding.lines) == 1:
        return next(iter(finding.lines))
    new = [line for line in finding.lines if line not in other.lines]
    return new[0] if len(new) == 1 and other.lines.keys() <= finding.lines.keys() else ""
