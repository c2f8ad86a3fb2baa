"""A trace's conclusion, in a few sentences."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.base.prose import Text, join, listing, say, sentences
from gapline.base.units import duration, percent
from gapline.patterns.shared.copies import LOADING_LAUNCH_NS
from gapline.report.findings import WHY_NO_SAVING
from gapline.report.gpu_time import what_the_gpu_does
from gapline.report.model import FindingRecord, Step
from gapline.report.names import CAUSES, in_a_sentence, place, range_name
from gapline.report.ranks import communication, next_for_a_job, unseen_ranks
from gapline.report.steps import PHASES
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths

_HINTS = {
    "unified_memory": "Move managed memory ahead of its use with `cudaMemPrefetchAsync`.",
    "load": "Warm the program up before the part that you record.",
}
_MUCH_IDLE, _ALL_BUSY = 0.2, 0.999
_NOTICEABLE = 1.02
_LONG_PHASE_NS = 500_000_000


def idle_share(trace: Trace) -> float:
    idle = trace.gaps["duration_ns"].sum()
    return float(idle / max(idle + breakdown.busy_ns(trace, "start_ns"), 1))


def main_kind(diagnosis: Diagnosis) -> StepProfile | None:
    """The longest, or in a benchmark that of the largest finding."""
    if diagnosis.found and diagnosis.found[0].step.is_a_range:
        return diagnosis.found[0].step
    return next(iter(diagnosis.kinds), None)


def main_step(diagnosis: Diagnosis) -> Step | None:
    if not (step := main_kind(diagnosis)):
        return None
    priced = any(each.step is step and each.trusted for each in diagnosis.found)
    return Step(
        step.unit,
        step.count,
        round(step.step_ns),
        round(step.busy_ns),
        round(step.step_ns - diagnosis.pricing[step].saved_together) if priced else None,
        round(step.recorded_ns),
        step.time.source,
        step.rank if len(step.pids) > 1 else NONE,
    )


def headline(diagnosis: Diagnosis, focus: Trace, findings: Sequence[FindingRecord], *, partial: bool = False) -> Text:
    """`focus` has the steady steps alone. A `partial` diagnosis covers the ranges alone."""
    if not (step := main_kind(diagnosis)):
        if findings:
            return sentences(say("**{}**", findings[0].what), findings[0].saving)
        return say("**The GPU was idle for {}, and there were no calls to diagnose.**", percent(idle_share(focus)))
    pace, estimate = _pace(diagnosis, step), ""
    if step.timing is None and step.recorded_ns > _NOTICEABLE * step.step_ns:
        estimate = f"That is an estimate, from {duration(step.recorded_ns)} under the profiler."
    if step.is_a_loop and step.count == 1:
        estimate = f"{estimate} The trace has only one such step, so a one-off cost passes for a steady one.".strip()
    if findings:
        return sentences(pace, estimate, _best(diagnosis, step, findings), unseen_ranks(step))
    if partial:
        return sentences(pace, estimate, "There is no finding inside the NVTX ranges.")
    if step.time.distrust:
        why = say(WHY_NO_SAVING[step.time.distrust])
        return sentences(pace, say("No pattern was found, but one may have been missed: {}.", why))
    return sentences(pace, estimate, "No pattern is worth fixing.", next_for_a_job(step) or _next(focus, step))


def _pace(diagnosis: Diagnosis, step: StepProfile) -> Text:
    subject = say("A {}", step.unit) if step.unit else say("There is no loop. The GPU's work")
    if not step.unit and (paused := (step.sample.start[1:] - step.sample.end[:-1])[: step.sample.size - 1].sum()):
        subject = say("There is no loop. Apart from {} of one-off pauses, the GPU's work", duration(paused))
    if step.is_a_range:
        subject = say("{} of {}", subject, range_name(diagnosis.paths.text(step.path)))
    elif 2 * step.wall_ns < sum(each.wall_ns for each in diagnosis.kinds if each.pid == step.pid):
        subject = say("{} of the longest loop", subject)
    if shares := communication(step):
        return say("**{} takes {}.** {}", subject, duration(step.step_ns), shares)
    if step.busy_ns > _ALL_BUSY * step.step_ns:
        return say("**{} takes {}, and the GPU is busy throughout.**", subject, duration(step.step_ns))
    idle = duration(step.step_ns - step.busy_ns)
    return say("**{} takes {}, and the GPU is idle for {} of that.**", subject, duration(step.step_ns), idle)


def _best(diagnosis: Diagnosis, step: StepProfile, findings: Sequence[FindingRecord]) -> Text:
    best, first = findings[0], diagnosis.found[0]
    cause = join([in_a_sentence(best.title), place(best.location, best.range)], ", ")
    if not first.trusted:
        return say("The trace shows a pattern: {}. No saving is given, as the simulation fails its check.", cause)
    if first.step is not step:
        return say("**Fix 1 saves {} a step in another loop:** {}.", best.amount, cause)
    left = step.step_ns - min(first.step_alone_ns, first.step_saving_ns)
    own = step.step_ns - diagnosis.pricing[step].saved_together
    numbers = [str(number) for number, each in enumerate(diagnosis.found, 1) if each.step is step]
    every = "Both fixes" if len(numbers) == 2 else f"All {len(numbers)} fixes"
    every = every if len(numbers) == len(diagnosis.found) else f"Fixes {listing(numbers)}"
    at_best = "at best " * any(each.upper_bound for each in findings)
    if first.step_alone_ns < 0.9 * first.step_saving_ns:
        return say("**{} together make it {}{}.** The largest is {}.", every, at_best, duration(own), cause)
    together = f"{every} make it {at_best}{duration(own)}." * (len(numbers) > 1)
    return sentences(
        say("**Fix 1 makes it {}{}:** {}.", "at best " * best.upper_bound, duration(left), cause), together
    )


def outside_the_steps(phases: dict[str, int]) -> str:
    """Where the steps are not most of the run."""
    total, (phase, most) = sum(phases.values()), max(phases.items(), key=lambda each: each[1])
    if phase in ("steady", "work") or phases.get("attributed") or most < _LONG_PHASE_NS:
        return ""
    return f"The run took {duration(total)}. Its longest part, at {duration(most)}: {in_a_sentence(PHASES[phase])}."


def _next(trace: Trace, step: StepProfile) -> Text | str:
    """Where to look when there is no finding."""
    idle = 1 - step.busy_ns / max(step.step_ns, 1) if step.is_a_loop else idle_share(trace)
    if idle >= _MUCH_IDLE and len(trace.gaps):
        return _largest_cause(trace, step)
    copying = trace.memcpys["duration_ns"].sum()
    computing = trace.kernels["duration_ns"].sum() + trace.graphs["duration_ns"].sum()
    if copying > computing:
        steps, each = (len(trace.steps), " a step") if len(trace.steps) else (1, "")
        return (
            f"Copies take longer than kernels: {duration(copying / steps)} against {duration(computing / steps)}{each}."
        )
    return what_the_gpu_does(step)


def _largest_cause(trace: Trace, step: StepProfile) -> Text:
    causes = breakdown.idle_by_cause(trace)
    cause = causes.index[0]
    hint = _host_hint(trace, step) if cause == "host" else say(_HINTS.get(cause, ""))
    longest = trace.gaps["duration_ns"][trace.gaps["cause"] == cause].max()
    if cause in ("alloc", "launch") and longest > max(causes.iloc[0] / 2, LOADING_LAUNCH_NS):
        hint = say("Most of that is one call, as when a library starts or loads a kernel. {}", _HINTS["load"])
    return sentences(
        f"The largest cause of idle time is {CAUSES[cause]}, with {percent(causes.iloc[0] / causes.sum())}.", hint
    )


def _host_hint(trace: Trace, step: StepProfile) -> Text | str:
    gaps = trace.gaps[trace.gaps["cause"] == "host"]
    placed = gaps["duration_ns"][(gaps["range_id"] != NONE) | (gaps["location"] != "")].sum()
    if placed < gaps["duration_ns"].sum() / 2:
        # Steps that were traced with no marks have their lines from others.
        lines = step.origins.lines_of(Blame(np.zeros(len(step.calls)), step.cpu_ns))
        if sum(share for _, share in lines) >= 0.5:
            return say("Of the host's time between calls, {} is {}.", percent(lines[0][1]), place(lines[0][0], ""))
        return "Most of it is in no NVTX range and on no marked line, so the trace cannot say where."
    largest = breakdown.idle_by_place(dataclasses.replace(trace, gaps=gaps), RangePaths(trace), 1).iloc[0]
    where = place(largest["location"], largest["range"])
    return where and say("Of that, {} is {}.", percent(largest["sum"] / gaps["duration_ns"].sum()), where)
