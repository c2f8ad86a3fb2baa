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
from gapline.report.blocks import bullets, heading, page
from gapline.report.findings import LineText, findings_of
from gapline.report.gpu_time import gpu_time
from gapline.report.headline import headline, main_step, outside_the_steps
from gapline.report.health import doubts, health_messages
from gapline.report.kernels import kernels_section, what_bounds
from gapline.report.model import Report
from gapline.report.ranks import ranks_section, whose_tables
from gapline.report.steps import lines_table, loops_table, method, phases_table
from gapline.report.sweeps import sweeps_in_trace
from gapline.report.timeline.figure import whole_run
from gapline.report.timeline.model import Timeline
from gapline.report.timeline.recorded import timeline_of
from gapline.store.counters import Launch
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths

_RANGES_IN_BRIEF = 8


def trace_report(
    diagnosis: Diagnosis,
    name: str,
    line_text: LineText,
    left_out: Sequence[str] = (),
    counted: Sequence[Launch] = (),
    is_sample: bool = False,
    timeline: Timeline | None = None,
) -> Report:
    """`left_out` has warnings of what the diagnosis does not cover. `timeline` is its own, where that is at hand."""
    trace, paths = diagnosis.trace, diagnosis.paths
    warnings = tuple(map(plain, [*health_messages(trace, "warning"), *left_out, *dict.fromkeys(doubts(diagnosis))]))
    if trace.devices.empty:
        return _without_gpu_data(trace, paths, name, warnings)
    timeline = timeline or timeline_of(diagnosis)
    findings, parts = findings_of(diagnosis, line_text, timeline), phases(diagnosis)
    focus, steps = breakdown.focused(diagnosis)
    busy, causes = breakdown.busy_ns(focus), breakdown.idle_by_cause(focus)
    by_line = bool(steps) and lines_table(diagnosis.kinds[0], line_text)
    swept, sweep_sections = sweeps_in_trace(trace)
    verdicts = verdicts_in(diagnosis.kinds[0], counted) if diagnosis.kinds else []
    sections = page(
        ranks_section(diagnosis),
        heading(2, "Where a step's time goes" if steps else "Where the time went"),
        bool(steps) and whose_tables(diagnosis.kinds[0]),
        by_line or tables.places_table(focus, paths, steps),
        tables.time_table(busy, causes, steps),
        heading(2, "Kernels and copies"),
        bool(steps) and gpu_time(diagnosis.kinds[0]),
        tables.kernels_table(focus, steps),
        tables.copies_table(focus, paths, steps),
        kernels_section(verdicts, line_text),
        heading(2, "The sample" if is_sample else "The whole run"),
        whole_run(timeline, "timeline", "sample" if is_sample else "trace"),
        "A bar that is not of full height shows what share of that moment it covers. "
        "A thin lane is one kernel's or one line's part of the lane above it.",
        not is_sample and phases_table(parts),
        loops_table(diagnosis),
        tables.ranges_table(diagnosis.ranges),
        sweep_sections,
        heading(2, "About this report"),
        bullets([_recorded_on(trace), *_method(diagnosis), *health_messages(trace, "note")]),
    )
    conclusion = headline(diagnosis, focus, findings, partial=bool(left_out))
    return Report(
        name,
        sentences(conclusion, "" if is_sample else outside_the_steps(parts), swept),
        warnings,
        findings,
        sections,
        in_brief=tuple(str(what_bounds(each)) for each in verdicts[not findings :] if each.own or each.counted),
        step=main_step(diagnosis),
        gpu_ns={str(part): ns / max(steps, 1) for part, ns in {"busy": busy, **causes.to_dict()}.items()},
        gpu_steps=steps,
    )


def _without_gpu_data(trace: Trace, paths: RangePaths, name: str, warnings: tuple[Text, ...]) -> Report:
    ranges = tables.host_ranges_table(trace, paths)
    how = "record it with `-t cuda,nvtx`, let it exit normally, and run `gapline doctor`"
    if "torch.profiler" in trace.meta["value"].tolist():
        how = "put `ProfilerActivity.CUDA` among the profiler's `activities`"
    elif "jax.profiler" in trace.meta["value"].tolist():
        how = "see that `jax.devices()` lists it, and look for an error from CUPTI in the program's output"
    sections = page(
        say("If the program does use a GPU, {}.", say(how)),
        bullets(health_messages(trace, "note")),
        ranges and [heading(2, "NVTX ranges"), ranges],
    )
    longest = breakdown.time_by_range(trace, paths).nlargest(_RANGES_IN_BRIEF, "duration_ns").itertuples()
    brief = [f"{shorten(paths.text(path))}: {duration(ns)} in {plural(runs, 'instance')}" for path, runs, ns in longest]
    said = "**This trace has no GPU data:** no kernel, copy, memset or graph was recorded, so there are no findings."
    return Report(name, say(said), warnings, (), sections, tuple(brief))


def _recorded_on(trace: Trace) -> Text:
    counts = Counter(name or "unnamed GPU" for name in trace.devices["name"])
    nsys = dict(zip(trace.meta["name"], trace.meta["value"], strict=True)).get("nsys_version", "")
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
