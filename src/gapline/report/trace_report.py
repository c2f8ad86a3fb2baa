"""Builds the report on any trace."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.base.prose import Text, listing, plain, say, sentences
from gapline.base.text import shorten
from gapline.base.units import duration, plural
from gapline.report import trace_tables as tables
from gapline.report.blocks import bullets, heading, page
from gapline.report.findings import LineText, findings_of
from gapline.report.headline import headline
from gapline.report.health import health_messages
from gapline.report.model import Report
from gapline.report.sweeps import sweeps_in_trace
from gapline.report.timeline import whole_trace
from gapline.trace.model import Trace
from gapline.trace.paths import Paths

_RANGES_IN_BRIEF = 8


def trace_report(
    trace: Trace, diagnosis: Diagnosis, name: str, line_text: LineText, left_out: Sequence[str] = ()
) -> Report:
    """`left_out` has warnings of what the diagnosis does not cover."""
    paths = Paths(trace)
    warnings = tuple(map(plain, [*health_messages(trace, "warning"), *left_out]))
    if trace.devices.empty:
        return _without_gpu_data(trace, paths, name, warnings)
    findings = findings_of(diagnosis, line_text, trace)
    swept, sweep_sections = sweeps_in_trace(trace)
    sections = page(
        heading(2, "Where the time went"),
        whole_trace(trace, "timeline"),
        "A bar that is not of full height shows what share of that moment it covers. "
        "A thin lane is one kernel's or one line's part of the lane above it.",
        tables.time_table(trace),
        tables.places_table(trace, paths),
        tables.ranges_table(diagnosis.ranges),
        heading(2, "Kernels and copies"),
        tables.kernels_table(trace, paths),
        tables.copies_table(trace, paths),
        sweep_sections,
        heading(2, "About this report"),
        bullets([_recorded_on(trace), *_method(trace, diagnosis, len(findings)), *health_messages(trace, "note")]),
    )
    conclusion = sentences(headline(trace, diagnosis, findings, partial=bool(left_out)), swept)
    return Report(name, conclusion, warnings, findings, sections)


def _without_gpu_data(trace: Trace, paths: Paths, name: str, warnings: tuple[Text, ...]) -> Report:
    ranges = tables.host_ranges_table(trace, paths)
    sections = page(
        say(
            "If the program does use a GPU, record it with `-t cuda,nvtx`, let it exit normally, "
            "and run `gapline doctor`."
        ),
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


def _method(trace: Trace, diagnosis: Diagnosis, findings: int) -> Iterator[Text | str]:
    processes = diagnosis.processes
    if recorded := processes["wall_ns"].sum():
        yield (
            "Savings come from simulating the trace with each fix, and are of the time under the profiler. With no "
            f"fix, the simulation gives {duration(processes['replayed_ns'].sum())} for the {duration(recorded)} of "
            "CUDA calls that were recorded."
        )
    if findings > 1:
        yield "A finding is listed by its share of the time that its loop's other fixes would leave."
    if len(processes) > 1:
        yield (
            f"Each of the {len(processes)} processes is simulated by itself, and a finding's saving is that of the "
            "one that gains most. The table of ranges adds the processes up, in its savings too."
        )
    if processes["isolated"].any() and len(diagnosis.ranges) > 1:
        yield "Each outermost range is read as an experiment of its own, so the wait that closes it is no finding."
    if findings and not (trace.marks["domain"] == "lines").any():
        yield say(
            "The trace has no line marks. For a Python program, record it with `gapline run` "
            "to get each finding's line."
        )
