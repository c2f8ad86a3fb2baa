"""The page of a configured command: its cases side by side, and what each one's trace shows."""

from collections.abc import Sequence

from gapline.analysis.breakdown import focused
from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.base.prose import Text, code, join, say, sentences
from gapline.base.units import duration
from gapline.report import trace_tables
from gapline.report.blocks import Page, column, folded, heading, page, table, warning
from gapline.report.findings import LineText, finding_records
from gapline.report.headline import headline, main_kind
from gapline.report.health import health_messages
from gapline.report.layout import findings_section
from gapline.report.suite import words
from gapline.report.suite.measured import MeasuredWorkload
from gapline.report.suite.summary import Best, Summary
from gapline.report.timeline.figure import whole_run
from gapline.report.timeline.recorded import timeline_of
from gapline.store.recording import STEP_PROBLEM, Outcome
from gapline.trace.paths import RangePaths

_MOST_EXPLAINED = 3  # findings of a case; the rest are only listed, as a page may have 200 cases

_METHODS = {
    "whole run": (
        "A whole run lasts from the start of the process to its exit, with its imports and set-up, and without the "
        "profiler. Its time is the median of {}, after one that is not counted."
    ),
    "step": "A step is one iteration of the program's loop. It was timed when steady, with no profiler, in {}.",
}


def diagnosed_case(measured: MeasuredWorkload, number: int) -> tuple[Diagnosis, LineText]:
    """A step has the time that the page's table gives it, which is from more processes than the trace's own."""
    step_ns = measured.cases["median_ns"][number] if measured.manifest["problem"] == STEP_PROBLEM else None
    source = None if measured.changed_files else measured.subject.root  # or it would give another line's text
    return diagnose(measured.trace, source=source, step_ns=step_ns), measured.line_text


def command_page(
    measured: MeasuredWorkload, outcome: Outcome | None, program: str, diagnosed: Sequence[tuple[Diagnosis, LineText]]
) -> tuple[Page, Summary]:
    """`diagnosed` has an entry for each case."""
    traces = [diagnosis.trace for diagnosis, _ in diagnosed]
    subject, cases, machine = measured.subject, measured.cases, measured.manifest["machine"]
    sections, counts = zip(*(_section(measured, index, *each) for index, each in enumerate(diagnosed)), strict=True)
    on_the_gpu = [
        column("GPU idle in a step", (_idle_in_a_step(diagnosis) for diagnosis, _ in diagnosed), "share"),
        column("Kernels", (len(trace.kernels) for trace in traces), "count"),
        column("Findings", counts, "count"),
    ]
    by_time = cases.sort_values("median_ns", kind="stable").to_dict("records")
    timed = "step" if measured.manifest["problem"] == STEP_PROBLEM else "whole run"
    fastest = Best(join([f"a {timed}", code(by_time[0]["config"])]), by_time[0]["median_ns"])
    return page(
        heading(1, code(subject.name)),
        words.stale_warning(subject.name, measured.changed_files),
        _conclusion(by_time, measured.machine, timed),
        words.paragraphs(subject.description),
        table(
            column("Case", (code(config) or "the command" for config in cases["config"])),
            column(timed.capitalize(), cases["median_ns"], "time"),
            column("95% interval", zip(cases["low_ns"], cases["high_ns"], strict=True), "time"),
            *on_the_gpu * any(len(trace.devices) for trace in traces),
        ),
        sections,
        heading(2, "How it was measured"),
        sentences(
            say("`{}` was recorded on {}, with nsys {}.", program, measured.provenance, machine["nsys"]),
            f"The host's CPU is {machine['cpu']}. {_METHODS[timed].format(measured.processes)} The trace is of one "
            "more run. Only the exit status is checked, and no result.",
            measured.kept,
        ),
    ), words.summary_of(subject.name, outcome, measured.recorded(fastest, checked=False), measured.changed_files)


def _idle_in_a_step(diagnosis: Diagnosis) -> float | None:
    """As the headline below it has it. Start-up is in no step."""
    step = main_kind(diagnosis)
    return max(1 - step.busy_ns / max(step.step_ns, 1), 0) if step else None


def _conclusion(by_time: Sequence[words.Case], machine: str, timed: str) -> Text:
    (best, *others), worst = by_time, by_time[-1]
    takes = f"On {machine}, a {timed} takes {duration(best['median_ns'])}"
    if not others:
        return say("**{}.**", takes)
    slowest = say("{} with `{}`", duration(worst["median_ns"]), worst["config"])
    said = say("**{} with `{}`, and {}.**", takes, best["config"], slowest)
    close = sum(words.is_unsettled(case, best) for case in others)
    if close == len(others):
        return sentences(said, "That may be noise: no case is shown to be faster than another.")
    return sentences(said, f"Within noise, {close} more may be as fast as the fastest.") if close else said


def _section(measured: MeasuredWorkload, index: int, diagnosis: Diagnosis, line_text: LineText) -> tuple[Page, int]:
    """What a case's trace shows, and how many findings it has."""
    trace = diagnosis.trace
    title = heading(2, join(["The trace", code(measured.cases["config"].iloc[index])], " with "))
    if trace.devices.empty:
        return page(title, "It has no GPU data.", trace_tables.host_ranges_table(trace, RangePaths(trace))), 0
    findings = finding_records(diagnosis, line_text)
    focus, steps = focused(diagnosis)
    return page(
        title,
        headline(diagnosis, focus, findings),
        map(warning, health_messages(trace, "warning")),
        whole_run(timeline_of(diagnosis), measured.figure_name(f"timeline-{index + 1}")),
        findings_section(findings, _MOST_EXPLAINED),
        folded("Kernels", trace_tables.kernels_table(focus, steps)),
    ), len(findings)
