"""A trace's conclusion, in a few sentences."""

import dataclasses
from collections.abc import Sequence

import pandas as pd

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis
from gapline.base.prose import Text, join, say, sentences
from gapline.base.units import duration, percent
from gapline.report.model import Finding
from gapline.report.names import in_a_sentence, place
from gapline.report.trace_tables import CAUSES
from gapline.trace.arrays import NONE
from gapline.trace.model import Trace
from gapline.trace.paths import Paths

_HINTS = {
    "unified_memory": "Move managed memory ahead of its use with `cudaMemPrefetchAsync`.",
    "load": "Warm the program up before the part that you record.",
}
_MUCH_IDLE = 0.2


def idle_share(trace: Trace) -> float:
    devices = trace.devices
    return float(devices["idle_ns"].sum() / max((devices["end_ns"] - devices["start_ns"]).sum(), 1))


def headline(trace: Trace, diagnosis: Diagnosis, findings: Sequence[Finding], *, partial: bool = False) -> Text:
    """A `partial` diagnosis covers the ranges alone."""
    devices, savings = trace.devices, diagnosis.processes["saving_ns"]
    subject = "The GPU was" if len(devices) == 1 else f"The {len(devices)} GPUs were"
    window = (devices["end_ns"] - devices["start_ns"]).mean()
    idle = f"{subject} idle for {percent(idle_share(trace))} of {duration(window)}"
    if not findings and partial:
        return say("**{}, with no finding inside its NVTX ranges.**", idle)
    if not findings and not diagnosis.processes["trusted"].all():
        missed = "The simulation does not reproduce this trace, though, so one may have been missed."
        return say("**{}, and no pattern was found.** {}", idle, missed)
    if not findings:
        return say("**{}, and no repeated wait, copy, allocation or launch is worth fixing.** {}", idle, _next(trace))
    # One-off costs, such as start-up, are no finding, and may dwarf those that there are.
    if idle_share(trace) >= _MUCH_IDLE and savings.notna().all() and savings.sum() < devices["idle_ns"].sum() / 2:
        return sentences(_with_findings(idle, findings, savings), "Most idle time would remain.", _largest_cause(trace))
    return _with_findings(idle, findings, savings)


def _with_findings(idle: str, findings: Sequence[Finding], savings: pd.Series) -> Text:
    best, count = findings[0], len(findings)
    most = join([in_a_sentence(best.title), place(best.location, best.range)], ", ")
    if best.saving_ns is None:
        unpriced = "No saving is given, as the simulation does not reproduce that loop."
        return say("**{}, and the trace shows a pattern:** {}. {}", idle, most, unpriced)
    if count == 1:
        return say("**{}, and one fix would save {}:** {}.", idle, best.amount, most)
    if savings.isna().any():
        return say("**{}, with {} findings.** The largest would save {}: {}.", idle, count, best.amount, most)
    together = f"{'up to' if any(each.upper_bound for each in findings) else 'about'} {duration(savings.max())}"
    largest = say("The largest saves {}: {}.", best.amount, most)
    return say("**{}, and {} fixes together would save {}.** {}", idle, count, together, largest)


def _next(trace: Trace) -> Text | str:
    """Where to look when there is no finding."""
    if idle_share(trace) >= _MUCH_IDLE:
        return _largest_cause(trace)
    copying = trace.memcpys["duration_ns"].sum()
    computing = trace.kernels["duration_ns"].sum() + trace.graphs["duration_ns"].sum()
    if copying > computing:
        return f"Copies take longer than kernels: {duration(copying)} against {duration(computing)}."
    return "To go faster, start with the longest kernels."


def _largest_cause(trace: Trace) -> Text:
    causes = breakdown.idle_by_cause(trace)
    cause = causes.index[0]
    hint = _host_hint(trace) if cause == "host" else say(_HINTS.get(cause, ""))
    return sentences(f"The largest cause of idle time is {CAUSES[cause]}, at {duration(causes.iloc[0])}.", hint)


def _host_hint(trace: Trace) -> Text | str:
    gaps = trace.gaps[trace.gaps["cause"] == "host"]
    placed = gaps["duration_ns"][(gaps["range_id"] != NONE) | (gaps["location"] != "")].sum()
    if placed < gaps["duration_ns"].sum() / 2:
        return "Most of it is in no NVTX range and on no marked line, so the trace cannot say where."
    largest = breakdown.idle_by_place(dataclasses.replace(trace, gaps=gaps), Paths(trace), 1).iloc[0]
    where = place(largest["location"], largest["range"])
    return where and say("Of that, {} is {}.", duration(largest["sum"]), where)
