"""A trace's conclusion, in a few sentences."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.findings import Finding
from gapline.analysis.observed import Observation
from gapline.base.prose import Text, join, listing, say, sentences
from gapline.base.units import duration, percent
from gapline.patterns.shared.copies import LONGEST_DISPATCH_NS
from gapline.report.findings import WHY_NO_SAVING
from gapline.report.gpu_time import what_the_gpu_does
from gapline.report.kinds import a_step_of, how_time_is_shared, main_kind
from gapline.report.model import FindingRecord
from gapline.report.names import CAUSES, in_a_sentence, place
from gapline.report.outside import only_a_capture, steps_with_no_work
from gapline.report.ranks import communication, next_for_a_job, unseen_ranks
from gapline.steps.origins import Blame
from gapline.steps.outliers import usual_of
from gapline.steps.profile import StepProfile
from gapline.steps.sequence import FEWEST_ITERATIONS
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths

_HINTS = {
    "unified_memory": "Move managed memory ahead of its use with `cudaMemPrefetchAsync`.",
    "load": "Warm the program up before the part that you record.",
}
_MUCH_IDLE = 0.2  # of a step, from which the headline speaks of the idle time and not of the kernels
_ALL_BUSY, _NOTICEABLE = 0.999, 1.02  # what three digits of a step's time can show


def idle_share(trace: Trace) -> float:
    idle = trace.gaps["duration_ns"].sum()
    return float(idle / max(idle + breakdown.busy_ns(trace, with_waiting=True), 1))


def headline(diagnosis: Diagnosis, focus: Trace, findings: Sequence[FindingRecord], *, partial: bool = False) -> Text:
    """`focus` has the steady steps alone. A `partial` diagnosis covers the ranges alone."""
    if not (step := main_kind(diagnosis)):
        if findings:
            return sentences(say("**{}**", findings[0].what), findings[0].saving)
        no_calls = "**The GPU was idle for {}, and there were no calls to diagnose.**"
        said = only_a_capture(diagnosis.trace) or steps_with_no_work(diagnosis)
        return said or say(no_calls, percent(idle_share(focus)))
    pace = sentences(_pace(step), *_about_the_step(diagnosis, step), how_time_is_shared(diagnosis, step))
    periodic = [told_briefly(seen) for seen in diagnosis.observed]
    if diagnosis.found:
        best = [*_best(diagnosis, step, findings)]
        placed_ns = [seen.step_cost_ns or 0 for seen in diagnosis.observed if seen.lines]  # the rest may be noise
        matters_more = any(cost_ns > diagnosis.found[0].step_saving_ns for cost_ns in placed_ns)
        parts = [*periodic, say("Without that work:"), *best] if matters_more else [*best, *periodic]
        return sentences(pace, *parts, unseen_ranks(step))
    if periodic:
        return sentences(pace, *periodic)
    if partial:
        return sentences(pace, "There is no finding inside the NVTX ranges.")
    if step.time.distrust:
        why = say(WHY_NO_SAVING[step.time.distrust])
        return sentences(pace, say("No pattern was found, but one may have been missed: {}.", why))
    return sentences(pace, "No known pattern would save enough to list.", next_for_a_job(step) or _next(focus, step))


def told_briefly(seen: Observation) -> Text:
    return say("{}: {}", join([seen.title, place("".join(seen.lines[:1]), "")], ", "), seen.what)


def _pace(step: StepProfile) -> Text:
    subject = a_step_of(step, "A") if step.unit else say("There is no loop. The GPU's work")
    if not step.unit and (paused := (step.sample.start[1:] - step.sample.end[:-1])[: step.sample.size - 1].sum()):
        subject = say("There is no loop. Apart from {} of one-off pauses, the GPU's work", duration(paused))
    if shares := communication(step):
        return say("**{} takes {}.** {}", subject, duration(step.step_ns), shares)
    if step.busy_ns > _ALL_BUSY * step.step_ns:
        return say("**{} takes {}, and the GPU is busy throughout.**", subject, duration(step.step_ns))
    said = "**{} takes {}, and the GPU is idle for {} of that.**"
    return say(said, subject, duration(step.step_ns), duration(step.idle_ns))


def _about_the_step(diagnosis: Diagnosis, step: StepProfile) -> Iterator[str]:
    if step.timing is None and step.recorded_ns > _NOTICEABLE * step.step_ns:
        yield f"That is an estimate, from {duration(step.recorded_ns)} under the profiler."
    if not step.is_a_loop:
        return
    if step.count == 1:
        yield "The trace holds only one pass of this kind, so a one-off cost looks like a steady one."
    if every := step.beat[0]:
        took, long = step.of_instances("step_ns"), step.long_steps[0]
        yield (
            f"That is the mean: under the profiler most steps take {duration(usual_of(np.delete(took, long)))}, and "
            f"one in {every:,} takes {duration(took[long].mean())}."
        )
    own = diagnosis.steps[diagnosis.steps["loop"] == step.loop]
    runs = np.diff(np.flatnonzero(np.r_[True, own["start_ns"].to_numpy()[1:] > own["end_ns"].to_numpy()[:-1], True]))
    if not (step.name or step.attributed) and len(runs) > 1 and np.median(runs) >= FEWEST_ITERATIONS:
        yield f"It is one turn of an inner loop, which runs about {np.median(runs):,.0f} times in a row."


def _best(diagnosis: Diagnosis, step: StepProfile, findings: Sequence[FindingRecord]) -> Iterator[Text]:
    """The largest finding, and if that promises nothing, the largest that does."""
    causes = [join([in_a_sentence(each.title), place(each.location, each.range)], ", ") for each in findings]
    first = diagnosis.found[0]
    if not first.trusted:
        yield say("The trace shows a pattern: {}. No saving is given, as the simulation fails its check.", causes[0])
        return
    if findings[0].promised_ns is None:
        of_a_step = say(" of {}", a_step_of(first.step)) if first.step.unit else ""
        yield say("**The largest cost is {}{}:** {}.", duration(first.step_saving_ns), of_a_step, causes[0])
    numbered = enumerate(diagnosis.found, 1)
    fixes = {number: each for number, each in numbered if findings[number - 1].promised_ns is not None}
    for number, best in list(fixes.items())[:1]:
        if best.step is step:
            yield _of_its_fixes(fixes, number, causes[number - 1])
        else:
            where = a_step_of(best.step) if best.step.name else "a step in another loop"
            yield say("**Fix {} saves {} of {}:** {}.", number, findings[number - 1].amount, where, causes[number - 1])


def _of_its_fixes(fixes: dict[int, Finding], number: int, cause: Text) -> Text:
    best = fixes[number]
    own = {str(number): each for number, each in fixes.items() if each.step is best.step}
    every = "Both fixes" if len(own) == 2 else f"All {len(own)} fixes"
    every = every if len(own) == max(fixes) else f"Fixes {listing(own)}"
    promised = [fix for fix in best.pricing.chosen.every if not fix.pattern.is_an_upper_bound(fix.match)]
    together = duration(best.step.step_ns - best.pricing.saved_by(promised))
    if best.needs_the_others:
        return say("**{} together make it {}.** The largest is {}.", every, together, cause)
    alone = duration(best.step.step_ns - min(best.step_alone_ns, best.step_saving_ns))
    return sentences(
        say("**Fix {} makes it {}:** {}.", number, alone, cause),
        f"{every} make it {together}." * (len(own) > 1 and together != alone),
    )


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
    if cause in ("alloc", "launch") and longest > max(causes.iloc[0] / 2, LONGEST_DISPATCH_NS):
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
