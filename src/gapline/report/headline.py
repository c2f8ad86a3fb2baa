"""A trace's conclusion, in a few sentences."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.loops import DiagnosedLoop
from gapline.base.prose import Text, join, listing, say, sentences
from gapline.base.units import duration, percent
from gapline.matching.copies import LOADING_LAUNCH_NS
from gapline.matching.loop import Loop
from gapline.report.findings import WHY_NO_SAVING
from gapline.report.gpu_time import what_the_gpu_does
from gapline.report.model import Finding, Step
from gapline.report.names import CAUSES, in_a_sentence, place, range_name
from gapline.report.ranks import communication, next_for_a_job, unseen_ranks
from gapline.report.steps import PHASES
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.paths import Paths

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


def main_loop(diagnosis: Diagnosis) -> DiagnosedLoop | None:
    """The longest, or in a benchmark that of the largest finding."""
    if diagnosis.found and diagnosis.found[0].loop.scope.path != NONE:
        return diagnosis.found[0].loop
    return next(iter(diagnosis.loops), None)


def main_step(diagnosis: Diagnosis) -> Step | None:
    if not (loop := main_loop(diagnosis)):
        return None
    priced = any(each.loop is loop and each.trusted for each in diagnosis.found)
    return Step(
        loop.scope.unit,
        loop.scope.count,
        round(loop.step_ns),
        round(loop.busy_ns),
        round(loop.step_ns - loop.saved_together(loop.prices)) if priced else None,
        round(loop.recorded_ns),
        loop.timing.source if loop.timing else "estimated",
        int(loop.loop.calls.column("rank")[0]) if len(loop.scope.pids) > 1 else NONE,
    )


def headline(diagnosis: Diagnosis, focus: Trace, findings: Sequence[Finding], *, partial: bool = False) -> Text:
    """`focus` has the steady steps alone. A `partial` diagnosis covers the ranges alone."""
    if not (loop := main_loop(diagnosis)):
        if findings:
            return sentences(say("**{}**", findings[0].what), findings[0].saving)
        return say("**The GPU was idle for {}, and there were no calls to diagnose.**", percent(idle_share(focus)))
    pace, estimate = _pace(diagnosis, loop), ""
    if loop.timing is None and loop.recorded_ns > _NOTICEABLE * loop.step_ns:
        estimate = f"That is an estimate, from {duration(loop.recorded_ns)} under the profiler."
    if loop.scope.loop != NONE and loop.scope.count == 1:
        estimate = f"{estimate} The trace has only one such step, so a one-off cost passes for a steady one.".strip()
    if findings:
        return sentences(pace, estimate, _best(diagnosis, loop, findings), unseen_ranks(loop))
    if partial:
        return sentences(pace, estimate, "There is no finding inside the NVTX ranges.")
    if loop.distrust:
        why = say(WHY_NO_SAVING[loop.distrust])
        return sentences(pace, say("No pattern was found, but one may have been missed: {}.", why))
    return sentences(pace, estimate, "No pattern is worth fixing.", next_for_a_job(loop) or _next(focus, loop))


def _pace(diagnosis: Diagnosis, loop: DiagnosedLoop) -> Text:
    scope = loop.scope
    subject = say("A {}", scope.unit) if scope.unit else say("There is no loop. The GPU's work")
    if not scope.unit and (paused := (scope.steps.start[1:] - scope.steps.end[:-1])[: scope.simulated - 1].sum()):
        subject = say("There is no loop. Apart from {} of one-off pauses, the GPU's work", duration(paused))
    if scope.path != NONE:
        subject = say("{} of {}", subject, range_name(diagnosis.paths.text(scope.path)))
    elif 2 * scope.wall_ns < sum(each.scope.wall_ns for each in diagnosis.loops if each.scope.pid == scope.pid):
        subject = say("{} of the longest loop", subject)
    if shares := communication(loop):
        return say("**{} takes {}.** {}", subject, duration(loop.step_ns), shares)
    if loop.busy_ns > _ALL_BUSY * loop.step_ns:
        return say("**{} takes {}, and the GPU is busy throughout.**", subject, duration(loop.step_ns))
    idle = duration(loop.step_ns - loop.busy_ns)
    return say("**{} takes {}, and the GPU is idle for {} of that.**", subject, duration(loop.step_ns), idle)


def _best(diagnosis: Diagnosis, loop: DiagnosedLoop, findings: Sequence[Finding]) -> Text:
    best, first = findings[0], diagnosis.found[0]
    cause = join([in_a_sentence(best.title), place(best.location, best.range)], ", ")
    if not first.trusted:
        return say("The trace shows a pattern: {}. No saving is given, as the simulation fails its check.", cause)
    if first.loop is not loop:
        return say("**Fix 1 saves {} a step in another loop:** {}.", best.amount, cause)
    left = loop.step_ns - min(first.step_alone_ns, first.step_saving_ns)
    own = loop.step_ns - loop.saved_together(loop.prices)
    numbers = [str(number) for number, each in enumerate(diagnosis.found, 1) if each.loop is loop]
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


def _next(trace: Trace, loop: DiagnosedLoop) -> Text | str:
    """Where to look when there is no finding."""
    idle = 1 - loop.busy_ns / max(loop.step_ns, 1) if loop.scope.loop != NONE else idle_share(trace)
    if idle >= _MUCH_IDLE and len(trace.gaps):
        return _largest_cause(trace, loop)
    copying = trace.memcpys["duration_ns"].sum()
    computing = trace.kernels["duration_ns"].sum() + trace.graphs["duration_ns"].sum()
    if copying > computing:
        steps, each = (len(trace.steps), " a step") if len(trace.steps) else (1, "")
        return (
            f"Copies take longer than kernels: {duration(copying / steps)} against {duration(computing / steps)}{each}."
        )
    return what_the_gpu_does(loop.loop)


def _largest_cause(trace: Trace, loop: DiagnosedLoop) -> Text:
    causes = breakdown.idle_by_cause(trace)
    cause = causes.index[0]
    hint = _host_hint(trace, loop.loop) if cause == "host" else say(_HINTS.get(cause, ""))
    longest = trace.gaps["duration_ns"][trace.gaps["cause"] == cause].max()
    if cause in ("alloc", "launch") and longest > max(causes.iloc[0] / 2, LOADING_LAUNCH_NS):
        hint = say("Most of that is one call, as when a library starts or loads a kernel. {}", _HINTS["load"])
    return sentences(
        f"The largest cause of idle time is {CAUSES[cause]}, with {percent(causes.iloc[0] / causes.sum())}.", hint
    )


def _host_hint(trace: Trace, loop: Loop) -> Text | str:
    gaps = trace.gaps[trace.gaps["cause"] == "host"]
    placed = gaps["duration_ns"][(gaps["range_id"] != NONE) | (gaps["location"] != "")].sum()
    if placed < gaps["duration_ns"].sum() / 2:
        # Steps that were traced with no marks have their lines from others.
        lines = loop.lines_of(np.zeros(len(loop.calls)), loop.graph.cpu.clip(min=0))
        if sum(share for _, share in lines) >= 0.5:
            return say("Of the host's time between calls, {} is {}.", percent(lines[0][1]), place(lines[0][0], ""))
        return "Most of it is in no NVTX range and on no marked line, so the trace cannot say where."
    largest = breakdown.idle_by_place(dataclasses.replace(trace, gaps=gaps), Paths(trace), 1).iloc[0]
    where = place(largest["location"], largest["range"])
    return where and say("Of that, {} is {}.", percent(largest["sum"] / gaps["duration_ns"].sum()), where)
