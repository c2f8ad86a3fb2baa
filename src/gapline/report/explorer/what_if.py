"""One step as it was recorded, and as it is simulated with no fix, with each, and with all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.pricing import Pricing
from gapline.analysis.savings import Fix
from gapline.base.units import duration
from gapline.report.explorer.events import Strings, events, taken, track
from gapline.report.explorer.model import KIND, Events, Group, Track, View
from gapline.report.explorer.tracks import process_name, work_names
from gapline.report.layout import MOST_EXPLAINED
from gapline.report.names import in_a_sentence
from gapline.simulate.calls import CallKind, last_before
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, groups, pick, union

_MOST_CALLS, _MOST_RANKS = 20_000, 4
_WORK = {
    "kernels": (CallKind.KERNEL,),
    "graphs": (CallKind.GRAPH,),
    "memsets": (CallKind.MEMSET,),
    "memcpys": (CallKind.DEVICE_COPY, CallKind.UPLOAD, CallKind.DOWNLOAD),
}


class _Version(NamedTuple):
    title: str
    step_ns: float
    times: Array  # a row each for when the calls begin and return, and for when their work starts and ends
    blocks: Array
    finding: int | None = None

    @property
    def done_before(self) -> Array:
        """When all calls before each were over, with their work. The first process's calls come first."""
        return np.maximum.accumulate(np.append(0, self.times[1::2].max(0)))


def what_if(diagnosis: Diagnosis, step: StepProfile, strings: Strings) -> View | None:
    found = {n: each for n, each in enumerate(diagnosis.found[:MOST_EXPLAINED]) if each.step is step and each.trusted}
    if not found:
        return None
    pricing = diagnosis.pricing[step]
    versions = [_recorded(step), _simulated(pricing, "With no profiler", [])]
    for number, finding in found.items():
        title = f"With fix {number + 1}{' alone' * (len(found) > 1)}: {in_a_sentence(finding.fix.pattern.title)}"
        versions.append(_simulated(pricing, title, [finding.fix])._replace(finding=number))
    if len(found) > 1:
        versions.append(_simulated(pricing, "With all fixes", pricing.chosen.every))
    first, last, count = _typical_steps(diagnosis, step, versions, [each.fix for each in found.values()])
    shown = f"{_MOST_CALLS:,} calls" if last - first > _MOST_CALLS else f"{count:,} {step.unit}s" * (count > 1)
    part = shown and f" ({shown} are drawn)"
    windows = [version.done_before[[first, min(last, first + _MOST_CALLS)]] for version in versions]
    described, unit = _described(step, strings), step.unit
    drawn = tuple(
        Group(
            version.title,
            tuple(filter(None, _tracks(step, version, window, described, strings))),
            f"{duration(version.step_ns)}{unit and f' a {unit}'}{part}",
            version.finding,
        )
        for version, window in zip(versions, windows, strict=True)
    )
    whole = (0, int(max(end - start for start, end in windows)))
    return View(drawn, whole, whole, simulated=True)


def _recorded(step: StepProfile) -> _Version:
    calls, steps = step.calls, step.sample
    times = np.array([calls.start, calls.end, calls.gpu_end - step.time.simulation.recorded.duration, calls.gpu_end])
    skipped = np.cumsum(steps.start - np.append(0, steps.end[:-1]))  # as in the simulation, which starts at 0
    times -= skipped[step.instance % step.sample.size]
    return _Version("As recorded, under the profiler", step.recorded_ns, times, step.graph.blocks)


def _simulated(pricing: Pricing, title: str, fixes: Sequence[Fix]) -> _Version:
    """Scaled as the savings are, so that the step with no fix takes its true time."""
    step, graph = pricing.step, pricing.prices.fixed(fixes)
    begin, done, returned = graph.simulate()
    times = np.array([begin, returned, done - graph.duration, done]) / max(1 + step.time.timed_error, 1e-3)
    step_ns = step.step_ns - pricing.saved_by(fixes)
    return _Version(title, step_ns, times.astype(np.int64), graph.blocks)


def _typical_steps(
    diagnosis: Diagnosis, step: StepProfile, versions: Sequence[_Version], fixes: Sequence[Fix]
) -> tuple[int, int, int]:
    """Enough steps in a row for every finding to occur, as near to the mean as can be in all versions.

    Gives their first call, the one after their last, and their number.
    """
    calls = step.calls
    starts = calls.start[calls.process == 0]
    if not step.unit:
        return 0, len(starts), 1
    bounds = step.sample.start[: step.sample.size], step.sample.end[: step.sample.size]
    if step.unit == "step" and step.is_a_range:  # a benchmark's run holds many steps
        own = diagnosis.steps[diagnosis.steps["pid"] == step.pid]
        bounds = own["start_ns"].to_numpy(), own["end_ns"].to_numpy()
    first, last = (np.searchsorted(starts, times) for times in bounds)
    if not (simulated := last > first).any():
        return 0, len(starts), step.count
    first, last = first[simulated], last[simulated]
    holding = (np.searchsorted(starts[first], calls.start[fix.match.calls], "right") for fix in fixes)
    count = max(round(len(first) / min(len(np.unique(each)) for each in holding)), 1)
    first, last = first[: len(first) - count + 1], last[count - 1 :]
    lengths = ((each.done_before[last] - each.done_before[first]) / max(each.step_ns, 1) for each in versions)
    best = np.argmin(sum(abs(length - count) for length in lengths))
    return int(first[best]), int(last[best]), count


def _described(step: StepProfile, strings: Strings) -> Events:
    """What all versions share, for each call."""
    calls, origins = step.calls, step.origins
    work = np.full(len(calls), NONE)
    for table, kinds in _WORK.items():
        own = calls.are(*kinds)
        work[own] = work_names(calls.trace, table, calls.activity[own], strings)
    return {
        "call": np.arange(len(calls)),
        "name": strings.of(calls.trace.calls["name"], calls.row),
        "work": work,
        "line": strings.chosen(step.places.lines, origins.line),
        "frame": origins.frame,
        "operator": strings.of(calls.trace.operators["name"], origins.operator),
    }


def _tracks(
    step: StepProfile, version: _Version, window: Array, described: Events, strings: Strings
) -> Iterator[Track | None]:
    since, until = window
    calls, (begin, returned, start, end) = step.calls, version.times.clip(since, until) - since
    start = np.maximum(
        start, pick(end, last_before(calls.enqueues_work, calls.stream), 0)
    )  # a slight overlap needs no row
    shared = {key: values for key, values in described.items() if key not in ("name", "work")}
    waits = version.blocks | calls.are(CallKind.ALLOC, CallKind.FREE)
    on_host = events(begin, returned, np.where(waits, KIND["blocked"], KIND["call"]), described["name"], **shared)
    kind = np.where(calls.are(CallKind.KERNEL, CallKind.GRAPH), KIND["kernel"], KIND["copy"])
    on_gpu, ran = events(start, end, kind, described["work"], **shared), calls.enqueues_work & (end > start)
    for own in groups(np.flatnonzero(calls.process < _MOST_RANKS), calls.process):
        whose = f"{process_name(calls.column('pid')[own[0]], calls.column('rank')[own[0]])} " * bool(calls.process[-1])
        yield track(f"{whose}host" if whose else "Host", taken(on_host, own[(returned > begin)[own]]))
        own = own[ran[own]]
        busy = union(start[own], end[own])
        idle = events(np.append(0, busy[1]), np.append(busy[0], until - since), "idle", strings.number("GPU idle"))
        yield track(f"{whose}GPU", taken(on_gpu, own), taken(idle, idle["end"] > idle["start"]))
