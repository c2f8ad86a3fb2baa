"""What the report on a sample says of the whole trace."""

from msgspec.structs import replace

from gapline.analysis.long_traces import Whole
from gapline.base.prose import say
from gapline.base.units import duration, percent, plural
from gapline.report.blocks import Table, column, heading, page, table
from gapline.report.layout import MOST_ROWS
from gapline.report.model import Report
from gapline.report.names import name
from gapline.report.trace_tables import time_table
from gapline.steps.outliers import STEADY

_WORK = {"memcpys": "Copies, {}", "memsets": "Memsets", "graphs": "Whole graphs"}


def with_totals(report: Report, whole: Whole) -> Report:
    origin, idle = whole.span[0], int(whole.idle_ns.sum())
    first, last = ((time - origin) / 1e9 for time in whole.sample)
    notice = say(
        "**This trace is long, so only a sample was diagnosed: from {} to {} s.** The findings, the timelines and all "
        "other figures are of that sample, apart from the totals of the whole trace and the checks of its health. "
        "Name another part with `--from` and `--to`; `--from 0` takes all, in far more memory.",
        f"{first:.3f}",
        f"{last:.3f}",
    )
    kernels = int(whole.work["count"][whole.work["table"] == "kernels"].sum())
    totals = (
        f"The whole trace takes {duration(whole.span[1] - origin)}, with {plural(kernels, 'kernel')} and "
        f"{plural(len(whole.steps), 'step')}. Under the profiler, the GPU is idle for "
        f"{percent(idle / max(idle + whole.busy_ns, 1))} of its time."
    )
    sections = page(
        heading(2, "Totals of the whole trace"),
        f"{totals} These tables count every event.",
        time_table(whole.busy_ns, whole.idle_ns, 0),
        _loops(whole),
        _work(whole),
    )
    return replace(
        report,
        warnings=(notice, *report.warnings),
        sections=(*sections, *report.sections),
        in_brief=(*report.in_brief, totals),
    )


def _loops(whole: Whole) -> Table | None:
    steady = whole.steps[whole.steps["kind"] == STEADY]
    loops = steady.groupby("loop").agg(
        steps=("loop", "size"),
        first=("start_ns", "min"),
        last=("end_ns", "max"),
        ns=("step_ns", "sum"),
        busy=("busy_ns", "sum"),
    )
    top = loops.head(MOST_ROWS)
    return table(
        column("Loop", top.index + 1, "count"),
        column("From (s)", (f"{(time - whole.span[0]) / 1e9:.3f}" for time in top["first"])),
        column("To (s)", (f"{(time - whole.span[0]) / 1e9:.3f}" for time in top["last"])),
        column("Steady steps", top["steps"], "count"),
        column("A traced step", top["ns"] / top["steps"], "duration"),
        column("GPU idle", 1 - top["busy"] / top["ns"].clip(lower=1), "share"),
        top_of=len(loops),
    )


def _work(whole: Whole) -> Table | None:
    top = whole.work.head(MOST_ROWS)
    names = zip(top["table"], top["name"], strict=True)
    return table(
        column("Work", (_WORK[kind].format(text) if kind in _WORK else name(text, 64) for kind, text in names)),
        column("Count", top["count"], "count"),
        column("Time", top["duration_ns"], "time"),
        column("Mean", top["duration_ns"] / top["count"], "duration"),
        column("Size", (size or "" for size in top["bytes"]), "bytes"),
        top_of=len(whole.work),
    )
