"""Builds the report on any trace."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.analysis.kernels import verdicts_in
from gapline.analysis.phases import phases
from gapline.base.prose import Text, listing, plain, say, sentences
from gapline.base.text import shorten
from gapline.base.units import duration, plural
from gapline.report import trace_tables as tables
from gapline.report.blocks import Page, bullets, folded, heading, page
from gapline.report.findings import LineText, finding_records
from gapline.report.gpu_time import gpu_time
from gapline.report.headline import headline, told_briefly
from gapline.report.health import doubts, health_messages
from gapline.report.kernels import kernels_section, what_bounds
from gapline.report.kinds import a_step_of, kinds_table, loops_beside, main_kind, name_of, step_record
from gapline.report.model import FindingRecord, Report
from gapline.report.outside import later_stalls, only_a_capture, outside_the_steps, phases_table
from gapline.report.ranks import ranks_section, stages_section, whose_tables
from gapline.report.steps import method, owners
from gapline.report.sweeps import sweeps_in_trace
from gapline.report.timeline.figure import whole_run
from gapline.report.timeline.model import Timeline
from gapline.report.timeline.recorded import timeline_of
from gapline.steps.profile import StepProfile
from gapline.trace.model import Trace, meta_of

_RANGES_IN_BRIEF, _KINDS_IN_FULL = 8, 3


def trace_report(
    diagnosis: Diagnosis,
    name: str,
    line_text: LineText,
    left_out: Sequence[str] = (),
    is_sample: bool = False,
    timeline: Timeline | None = None,
) -> Report:
    """`left_out` has warnings of what the diagnosis does not cover. `timeline` is its own, where that is at hand."""
    trace, step = diagnosis.trace, next(iter(diagnosis.kinds), None)
    warnings = tuple(map(plain, [*health_messages(trace, "warning"), *left_out, *doubts(diagnosis)]))
    if trace.devices.empty:
        return _without_gpu_data(diagnosis, name, warnings, finding_records(diagnosis, line_text))
    timeline = timeline or timeline_of(diagnosis)
    findings = finding_records(diagnosis, line_text, timeline)
    (focus, steps), parts_of_the_run = breakdown.focused(diagnosis), phases(diagnosis)
    busy, causes = breakdown.busy_ns(focus), breakdown.idle_by_cause(focus)
    (swept, sweep_sections), (bubbles, stages) = sweeps_in_trace(trace), stages_section(diagnosis)
    verdicts = verdicts_in(step) if step else []
    looped = step if steps else None
    other_kinds = loops_beside(diagnosis, looped)[1:_KINDS_IN_FULL] if looped else []
    sections = page(
        ranks_section(diagnosis),
        stages,
        (kinds := kinds_table(diagnosis)) and [heading(2, "Kinds of step"), kinds],
        heading(2, say("Where {}'s time goes", a_step_of(looped)) if looped else "Where the time went"),
        whose_tables(looped) if looped else None,
        (owners(looped, line_text) if looped else None) or tables.places_table(focus, diagnosis.paths, steps),
        tables.time_table(busy, causes, steps),
        heading(2, "Kernels and copies"),
        gpu_time(looped) if looped else None,
        tables.kernels_table(focus, steps),
        tables.copies_table(focus, diagnosis.paths, steps),
        kernels_section(verdicts, line_text),
        [_another_kind(diagnosis, each, line_text) for each in other_kinds],
        heading(2, "The sample" if is_sample else "The whole run"),
        whole_run(timeline, "timeline", "sample" if is_sample else "trace"),
        "A bar that is not of full height shows what share of that moment it covers. "
        "A thin lane is one kernel's or one line's part of the lane above it.",
        not is_sample and phases_table(parts_of_the_run),
        tables.ranges_table(diagnosis.ranges),
        sweep_sections,
        heading(2, "About this report"),
        bullets([_recorded_on(trace), *_method(diagnosis), *health_messages(trace, "note")]),
    )
    conclusion, main = headline(diagnosis, focus, findings, partial=bool(left_out)), main_kind(diagnosis)
    outside = [] if is_sample else outside_the_steps(diagnosis, parts_of_the_run)
    return Report(
        name,
        sentences(conclusion, bubbles, *outside, swept),
        warnings,
        findings,
        sections,
        in_brief=tuple(str(what_bounds(each)) for each in verdicts[not findings :] if each.own or each.counted),
        step=step_record(diagnosis, main) if main else None,
        gpu_ns={str(part): ns / max(steps, 1) for part, ns in {"busy": busy, **causes.to_dict()}.items()},
        gpu_steps=steps,
        kinds=tuple(step_record(diagnosis, each) for each in diagnosis.kinds),
    )


def _another_kind(diagnosis: Diagnosis, step: StepProfile, line_text: LineText) -> Page:
    title = a_step_of(step) if step.name else f"a step of {name_of(diagnosis, step)}"
    kernels = tables.kernels_table(*breakdown.focused(diagnosis, step))
    return page(heading(2, say("Where {}'s time goes", title)), owners(step, line_text), folded("Kernels", kernels))


def _without_gpu_data(
    diagnosis: Diagnosis, name: str, warnings: tuple[Text, ...], findings: tuple[FindingRecord, ...]
) -> Report:
    trace, paths = diagnosis.trace, diagnosis.paths
    ranges = tables.host_ranges_table(trace, paths)
    how = "record it with `-t cuda,nvtx`, let it exit normally, and run `gapline doctor`"
    if (profiler := meta_of(trace).get("profiler")) == "torch.profiler":
        how = "put `ProfilerActivity.CUDA` among the profiler's `activities`"
    elif profiler == "jax.profiler":
        how = "see that `jax.devices()` lists it, and look for an error from CUPTI in the program's output"
    sections = page(
        say("If the program does use a GPU, {}.", say(how)),
        bullets(health_messages(trace, "note")),
        ranges and [heading(2, "NVTX ranges"), ranges],
    )
    longest = breakdown.time_by_range(trace, paths).nlargest(_RANGES_IN_BRIEF, "duration_ns").itertuples()
    brief = [f"{shorten(paths.text(path))}: {duration(ns)} in {plural(runs, 'instance')}" for path, runs, ns in longest]
    said = say(
        "**This trace has no GPU data:** no kernel, copy, memset or graph was recorded{}.",
        "" if findings else ", so there are no findings",
    )
    said = only_a_capture(trace) or sentences(said, *map(told_briefly, diagnosis.observed), *later_stalls(trace))
    return Report(name, said, warnings, findings, sections, tuple(brief))


def _recorded_on(trace: Trace) -> Text:
    counts = Counter(name or "unnamed GPU" for name in trace.devices["name"])
    nsys = meta_of(trace).get("nsys_version", "")
    return say(
        "Recorded on {}{}. A GPU's time runs from its first operation to its last{}.",
        listing(f"{count} × {name}" if count > 1 else name for name, count in sorted(counts.items())),
        nsys and f", and exported by nsys {nsys}",
        ", and the tables add the GPUs up" if len(trace.devices) > 1 else "",
    )


def _method(diagnosis: Diagnosis) -> Iterator[Text | str]:
    kinds, found = diagnosis.kinds, diagnosis.found
    yield from method(kinds[0]) if kinds else ()
    if kinds and len(job := kinds[0].pids) > 1:
        simulated = len(kinds[0].sample.pids)
        yield (
            f"{'All' if simulated == len(job) else f'{simulated} of the'} {len(job):,} ranks are simulated together, "
            "so each saving is the whole job's. The table of ranges adds the ranks up, in its savings too."
        )
    elif (processes := len({step.pid for step in kinds})) > 1:
        yield (
            f"Each of the {processes} processes is simulated by itself, and a finding's saving is that of the "
            "one that gains most. The table of ranges adds the processes up, in its savings too."
        )
    if sum(step.is_a_range for step in kinds) > 1:
        yield "Each outermost range is read as an experiment of its own, so the wait that closes it is no finding."
    if found and not found[0].step.places.lines:
        yield say("The trace has no lines. For a Python program, `gapline run` records the line of each finding.")
