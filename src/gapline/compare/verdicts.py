"""Weighs a pair's times and reasons into a verdict."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

import numpy as np

from gapline.base.verdict import Change
from gapline.compare import noise, reasons
from gapline.compare.noise import Standard, direction_of
from gapline.compare.pairs import Pair, Paired, Timed
from gapline.compare.result import FASTER, INCONCLUSIVE, SAME, SLOWER, Comparison, Reason
from gapline.compare.work import FEWEST_REPEATS


def tests_in(paired: Paired) -> int:
    """The number of intervals that could each raise a false alarm."""
    kernels = (
        len(reasons.judged_kernels(pair.base.activity, pair.head.activity))
        for pair in paired.pairs
        if pair.base.activity and pair.head.activity
    )
    return len(paired.pairs) + sum(kernels)


def judge(paired: Paired, standard: Standard) -> list[Comparison]:
    standard = standard._replace(machine_shift=paired.machine_shift)
    judged = [_compare(paired, pair, standard, spread) for pair, spread in _with_spreads(paired)]
    # A kernel that is tuned anew may lose at shapes that nobody would use, if its best gains.
    gained = {pair.sweep for pair, one in zip(paired.pairs, judged, strict=True) if one.best and one.verdict == FASTER}
    return [
        replace(one, regression=False) if not one.best and pair.sweep in gained else one
        for pair, one in zip(paired.pairs, judged, strict=True)
    ]


def _with_spreads(paired: Paired) -> Iterator[tuple[Pair, float]]:
    """Each pair with the standard deviation between its processes, or in a trace between its instances."""
    if paired.profiled:
        for pair in paired.pairs:
            yield pair, _pooled([noise.centre_and_spread(np.log(side.times_ns))[1] for side in (pair.base, pair.head)])
        return
    own = [_pooled([noise.spread(side.times_ns) for side in (pair.base, pair.head)]) for pair in paired.pairs]
    # Three processes often agree by chance, so a case is taken to be no steadier than its variant's usually are.
    alike: dict[tuple[str, bool], list[float]] = {}
    for pair, spread in zip(paired.pairs, own, strict=True):
        alike.setdefault((pair.name, pair.gpu_bound), []).append(spread)
    for pair, spread in zip(paired.pairs, own, strict=True):
        yield pair, max(spread, median(alike[pair.name, pair.gpu_bound]))


def _pooled(spreads: list[float]) -> float:
    return math.hypot(*spreads) / math.sqrt(len(spreads))


def _time_change(paired: Paired, pair: Pair, standard: Standard, spread: float) -> Change:
    def deviation(side: Timed) -> float:
        processes = 1 if paired.profiled else len(side.times_ns)
        return math.hypot(noise.drift(side.exposed), spread / math.sqrt(processes))

    exposed = max(pair.base.exposed, pair.head.exposed)
    standard = standard._replace(machine_shift=standard.machine_shift + exposed * (paired.host_shift + pair.host_shift))
    return standard.change(math.log(pair.head.ns / pair.base.ns), deviation(pair.base), deviation(pair.head))


def _reasons(paired: Paired, pair: Pair, standard: Standard, spread: float) -> list[Reason]:
    base, head = pair.base.activity, pair.head.activity
    if base is None or head is None:
        return pair.reasons
    times = (pair.base.ns, pair.head.ns) if paired.profiled else (np.median(side.times_ns) for side in (base, head))
    least_ns = standard.smallest * float(min(times))
    timed_ns = (pair.head.ns - pair.base.ns) * (pair.timed and pair.comparable)
    found = list(reasons.findings(base, head, least_ns, pair.same_gpu, timed_ns))
    if pair.comparable:
        between_processes = spread * math.sqrt(2) if pair.gpu_bound and not paired.profiled else 0.0
        found += reasons.kernels(base, head, standard, between_processes)
        found += reasons.other_work(base, head, standard, least_ns if paired.complete else math.inf)
        found += reasons.transfers(base, head, least_ns if paired.complete else math.inf)
        if paired.profiled:
            found = reasons.by_their_sum(found, pair.base, pair.head, standard)
    if not pair.same_problem:
        found = [replace(reason, cost_ns=0.0) if reason.base else reason for reason in found]
    found = [_with_source(reason, paired.lines) for reason in found]
    return [*pair.reasons, *sorted(found, key=lambda reason: -abs(reason.cost_ns)), *reasons.counts(base, head)]


def _with_source(reason: Reason, lines: dict[str, str]) -> Reason:
    at_head = reason.kind == "finding" and reason.head and reason.cost_ns >= 0 and reason.location in lines
    return replace(reason, details=reason.details | {"source": lines[reason.location]}) if at_head else reason


def _time_is_evidence(paired: Paired, pair: Pair) -> bool:
    if (
        paired.profiled and not pair.timed
    ):  # one process says nothing of the host's spread, nor one instance of the GPU's
        return pair.gpu_bound and min(len(pair.base.times_ns), len(pair.head.times_ns)) >= FEWEST_REPEATS
    return pair.gpu_bound or pair.same_host


def _verdict(paired: Paired, pair: Pair, change: Change, found: list[Reason], smallest: float) -> str:
    direction = direction_of(change, smallest)
    if direction and _time_is_evidence(paired, pair):
        return SLOWER if direction > 0 else FASTER
    costs = [reason.cost_ns for reason in found if reason.cost_ns]
    if not costs:
        return SAME if change.is_small(smallest) and not pair.scaled else INCONCLUSIVE
    net = sum(costs)
    if direction * net < 0:
        return INCONCLUSIVE
    if min(costs) < 0 < max(costs) and (net * change.estimate <= 0 or abs(net) < 0.25 * max(map(abs, costs))):
        return INCONCLUSIVE  # a trade, and the time does not show who won
    # The times were taken apart from the trace. If they rule out what it shows, it was a fluke.
    if pair.gpu_bound and (pair.timed or not paired.profiled):
        expected = net / pair.base.ns
        if abs(expected) >= smallest and change.estimate / expected < 0.5 and not change.low <= expected <= change.high:
            return INCONCLUSIVE
    return SLOWER if net > 0 else FASTER


def _added_ns(reason: Reason) -> float:
    """Its cost, or for a finding that is no sign, what it is predicted to add."""
    before, after = (ns or 0 for ns in reason.details.get("saving_ns", (0, 0)))
    return reason.cost_ns or after - before


def _is_fleeting(
    reason: Reason, found: list[Reason], pair: Pair, change: Change | None, verdict: str, smallest: float
) -> bool:
    """Findings near the threshold come and go. One that no count bears out is shown only to explain a change."""
    if reason.kind != "finding" or reason.cost_ns:
        return False
    if reason.name in reasons.BUSY:  # the same kernels may matter on one side alone
        in_kernels = sum(one.cost_ns for one in found if one.kind in ("kernel", "kernels", "work"))
        return not (in_kernels and 0 <= _added_ns(reason) / in_kernels <= 2)
    if change is None:  # there is no time to go by
        return reason.name in reasons.STARVING
    if direction_of(change, smallest):
        return False
    if reason.name not in reasons.STARVING:
        return not (pair.by_step and verdict in (SLOWER, FASTER))
    moved = pair.head.ns - pair.base.ns
    large = pair.timed and abs(moved) > noise.HOST_DRIFT * min(pair.base.ns, pair.head.ns)
    return reason.name in reasons.COUNT_BEHIND or not (large and math.isclose(_added_ns(reason), moved, rel_tol=0.5))


def _compare(paired: Paired, pair: Pair, standard: Standard, spread: float) -> Comparison:
    found = _reasons(paired, pair, standard, spread)
    change = _time_change(paired, pair, standard, spread) if pair.comparable else None
    verdict = _verdict(paired, pair, change, found, standard.smallest) if change else INCONCLUSIVE
    regression = verdict == SLOWER if change else bool(sum(reason.cost_ns for reason in found) > 0)
    found = [one for one in found if not _is_fleeting(one, found, pair, change, verdict, standard.smallest)]
    if pair.by_step:  # what explains most of the verdict comes first
        found.sort(key=lambda one: _added_ns(one) * {SLOWER: -1, FASTER: 1}.get(verdict, 0))
    bound_by = "gpu" if pair.gpu_bound else "host"
    times = pair.base.ns, pair.head.ns
    return Comparison(
        paired.workload,
        pair.name,
        pair.config,
        verdict,
        regression,
        *times,
        change,
        bound_by,
        paired.profiled and not pair.timed,
        found,
        pair.best,
        pair.by_step,
    )
