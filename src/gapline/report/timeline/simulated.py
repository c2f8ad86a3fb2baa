"""One step's events at the times that the simulation gives them: with no fix, with each, and with all."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gapline.analysis.findings import Finding
from gapline.analysis.pricing import Pricing
from gapline.analysis.savings import Fix
from gapline.base.units import duration, plural
from gapline.report.names import in_a_sentence
from gapline.report.timeline.events import idle_between, joined, lasting, no_events, overlapping, taken, track
from gapline.report.timeline.model import CALLS, KIND, WORK, Events, Group, Timeline, Track
from gapline.report.timeline.steps import calls_in_each
from gapline.simulate.calls import CallKind
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE, Array, last_before, pick

_MOST_CALLS, _MOST_RANKS = 20_000, 4  # each version has its own copy of them


class _CallTimes(NamedTuple):
    """An entry for each of the step's calls."""

    call_start: Array
    call_end: Array
    work_start: Array
    work_end: Array


class _Scenario(NamedTuple):
    title: str
    step_ns: float
    times: _CallTimes
    blocks: Array
    finding: int = NONE

    @property
    def done_before(self) -> Array:
        """When all calls before each were over, with their work. The first process's calls come first."""
        return np.maximum.accumulate(np.append(0, np.maximum(self.times.call_end, self.times.work_end)))


class _Stretch(NamedTuple):
    """Some steps in a row, as positions among the calls."""

    first: int
    after: int
    steps: int


def what_if(timeline: Timeline, pricing: Pricing, findings: Mapping[int, Finding], steps: Events) -> tuple[Group, ...]:
    """A group for each version. `findings` are by their position in the report, and `steps` are the kind's."""
    step = pricing.step
    versions = [_recorded(step), _simulated(pricing, "With no profiler", [])]
    for number, finding in findings.items():
        title = f"With fix {number + 1}{' alone' * (len(findings) > 1)}: {in_a_sentence(finding.title)}"
        versions.append(_simulated(pricing, title, [finding.fix])._replace(finding=number))
    if len(findings) > 1:
        versions.append(_simulated(pricing, "With all fixes", pricing.chosen.every))
    stretch = _typical_stretch(
        step, calls_in_each(timeline, step, steps), versions, [each.fix for each in findings.values()]
    )
    processes = list(_events_by_process(timeline, step))
    return tuple(_group(step, version, stretch, processes) for version in versions)


def _recorded(step: StepProfile) -> _Scenario:
    calls, sample = step.calls, step.sample
    skipped = np.cumsum(sample.start - np.append(0, sample.end[:-1]))  # as in the simulation, which starts at 0
    work_start = calls.gpu_end - step.time.simulation.recorded.duration
    times = np.array([calls.start, calls.end, work_start, calls.gpu_end]) - skipped[step.instance % sample.size]
    return _Scenario("As recorded, under the profiler", step.recorded_ns, _CallTimes(*times), step.graph.blocks)


def _simulated(pricing: Pricing, title: str, fixes: Sequence[Fix]) -> _Scenario:
    step, graph = pricing.step, pricing.prices.fixed(fixes)
    begin, done, returned = graph.simulate()
    step_ns = step.step_ns - pricing.saved_by(fixes)
    return _Scenario(title, step_ns, _CallTimes(begin, returned, done - graph.duration, done), graph.blocks)


def _typical_stretch(
    step: StepProfile, bounds: tuple[Array, Array], versions: Sequence[_Scenario], fixes: Sequence[Fix]
) -> _Stretch:
    """Enough steps in a row for every finding to occur, as near to the mean as can be in all versions."""
    called, (first, after) = step.calls.start[step.calls.process == 0], bounds
    simulated = after > first
    if not step.unit or not simulated.any():
        return _Stretch(0, len(called), step.count)
    first, after = first[simulated], after[simulated]
    steps_with = (
        np.unique(np.searchsorted(called[first], step.calls.start[fix.match.calls], "right")) for fix in fixes
    )
    count = max(round(len(first) / min(map(len, steps_with))), 1)
    first, after = first[: len(first) - count + 1], after[count - 1 :]
    lengths = ((each.done_before[after] - each.done_before[first]) / max(each.step_ns, 1) for each in versions)
    best = np.argmin(sum(abs(length - count) for length in lengths))
    return _Stretch(int(first[best]), int(after[best]), count)


class _ProcessEvents(NamedTuple):
    """In these, `call` is a position among the step's calls, and the times of work are shares of its call's work."""

    title: str
    calls: Events
    work: Events


def _events_by_process(timeline: Timeline, step: StepProfile) -> Iterator[_ProcessEvents]:
    calls, of_pid = step.calls, {group.pid: group for group in timeline.groups}
    position = np.full(len(step.trace.calls), NONE)
    position[calls.row] = np.arange(len(calls))
    span = calls.start.min() - timeline.origin - 1, max(calls.end.max(), calls.gpu_end.max()) - timeline.origin + 1

    def of_the_step(group: Group, kinds: tuple[str, ...]) -> Events:
        rows = (overlapping(row, *span) for each in group.tracks_of(*kinds) for row in each.rows)
        parts = [row | {"call": pick(position, row["call"])} for row in rows]
        return joined([taken(part, part["call"] != NONE) for part in parts] or [no_events("call")])

    for group in (of_pid[pid] for pid in step.sample.pids[:_MOST_RANKS]):
        work = of_the_step(group, WORK)
        first, last = calls.gpu_start[work["call"]] - timeline.origin, calls.gpu_end[work["call"]] - timeline.origin
        shares = {key: ((work[key] - first) / np.maximum(last - first, 1)).clip(0, 1) for key in ("start", "end")}
        yield _ProcessEvents(group.title, of_the_step(group, CALLS), work | shares)


def _group(step: StepProfile, version: _Scenario, stretch: _Stretch, processes: Sequence[_ProcessEvents]) -> Group:
    """The steps that are drawn are only near the mean, so they are scaled to it: a row is as long as its figure."""
    after = min(stretch.after, stretch.first + _MOST_CALLS)
    since, until = version.done_before[[stretch.first, after]]
    is_whole = after == stretch.after
    scale = stretch.steps * version.step_ns / max(until - since, 1) if is_whole else 1

    def drawn(times: Array) -> Array:
        return ((times.clip(since, until) - since) * scale).astype(np.int64)

    shown = version._replace(times=_CallTimes(*map(drawn, version.times)))
    length = round((until - since) * scale)
    tracks = (each for process in processes for each in _tracks(step, shown, process, length, len(processes) > 1))
    part = plural(stretch.steps, step.unit) * (stretch.steps > 1) if is_whole else plural(_MOST_CALLS, "call")
    note = f"{duration(version.step_ns)}{step.each}{part and f' ({part} are drawn)'}"
    return Group(version.title, tuple(filter(None, tracks)), note=note, finding=version.finding)


def _tracks(
    step: StepProfile, version: _Scenario, process: _ProcessEvents, length: int, is_a_job: bool
) -> Iterator[Track | None]:
    calls, times, call = step.calls, version.times, process.calls["call"]
    blocks = (version.blocks | calls.are(CallKind.ALLOC, CallKind.FREE))[call]
    kind = np.select([blocks, calls.enqueues_work[call]], [KIND["blocked"], KIND["launch"]], KIND["call"])
    on_host = process.calls | {"start": times.call_start[call], "end": times.call_end[call], "kind": kind}
    yield track(f"{process.title} host" if is_a_job else "Host", CALLS, lasting(on_host))

    call, stream_free = process.work["call"], pick(times.work_end, last_before(calls.enqueues_work, calls.stream), 0)
    start = np.maximum(times.work_start, stream_free)[call]  # a slight overlap needs no second row
    took = times.work_end[call] - start
    edges = {key: start + (process.work[key] * took).round().astype(np.int64) for key in ("start", "end")}
    work = lasting(process.work | edges)
    yield track(f"{process.title} GPU" if is_a_job else "GPU", (*WORK, "idle"), work, idle_between(work, length))
