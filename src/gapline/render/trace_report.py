"""The report on any trace: report.md, findings.csv and the figures."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis import breakdown
from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.analysis.findings import locations_of
from gapline.base import files
from gapline.base.csv_text import csv_text
from gapline.base.errors import GaplineError
from gapline.base.text import code, prose, shorten
from gapline.base.units import duration, percent
from gapline.render import trace_tables as tables
from gapline.render.advice import TITLES, advice
from gapline.render.health import health_messages
from gapline.render.markdown import listing, page
from gapline.render.sweeps import SWEEP_FIGURES, sweeps_in_trace
from gapline.render.timeline import Window, timeline
from gapline.tables import StrPath, Trace
from gapline.trace.arrays import NONE
from gapline.trace.paths import Paths
from gapline.trace.source_lines import SourceLines

CSV_COLUMNS = ["pattern", "range", "location", "count", "saving_ns", "alone_ns", "wall_ns", "other_locations"]

_EXPLAINED, _PICTURED = 20, 3
_DOUBTS = {
    "short": "replay does not reproduce this loop: it comes out over 5% shorter than recorded. Work started later, or "
    "waits ended later, than anything in this process explains, as when another process shares the GPU",
    "long": "replay does not reproduce this loop: it comes out over 5% longer than recorded, so it has the order of "
    "the streams wrong. A trace recorded with `--cuda-event-trace=true` shows that order",
    "lost": "the trace lacks the kernels of over 5% of this loop's launches, which would pass for idle time",
}
_HINTS = {
    "unified_memory": " Move managed memory ahead of its use with `cudaMemPrefetchAsync`.",
    "load": " Warm the program up before the part that you record.",
}
_MUCH_IDLE = 0.2


def write_report(
    trace: Trace,
    out_dir: StrPath,
    *,
    name: str = "",
    source: StrPath = ".",
    diagnosis: Diagnosis | None = None,
    left_out: Sequence[str] = (),
) -> Diagnosis:
    """Writes the report into a folder, whose other files stay, and gives the diagnosis.

    Args:
        name: What the title calls the trace.
        source: The folder from which the paths in the trace's line marks start.
        diagnosis: The trace's, if it was made with other than the default settings.
        left_out: Warnings of what that diagnosis does not cover.
    """
    diagnosis = diagnosis or diagnose(trace)
    content = _pages(trace, diagnosis, name, SourceLines(trace, Path(source)), left_out)
    folder = Path(out_dir)
    try:
        for file_name, text in content.items():
            files.write(folder / file_name, text)
        for figure in ("timeline.svg", *SWEEP_FIGURES, *(f"finding-{rank}.svg" for rank in range(1, _PICTURED + 1))):
            if figure not in content:  # from an earlier report
                (folder / figure).unlink(missing_ok=True)
    except OSError as error:
        raise GaplineError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder, or make room."
        ) from None
    return diagnosis


def _pages(
    trace: Trace, diagnosis: Diagnosis, name: str, lines: SourceLines, left_out: Sequence[str]
) -> dict[str, str]:
    paths, found = Paths(trace), diagnosis.findings
    warnings = [*health_messages(trace, "warning"), *left_out]
    shared = {"name": name, "warnings": warnings, "notes": health_messages(trace, "note")}
    content = {"findings.csv": findings_csv(found)}
    if trace.devices.empty:
        return content | {"report.md": page("no_gpu.md.jinja", ranges=tables.host_ranges_table(trace, paths), **shared)}

    largest = found.head(_EXPLAINED).to_dict("records")
    for rank, finding in enumerate(largest[:_PICTURED], 1):
        close_up = Window("A few typical rounds of the loop", finding["sample_start_ns"], finding["sample_end_ns"])
        content[f"finding-{rank}.svg"] = timeline(trace, [close_up], finding["pid"])
    whole = Window("The whole trace", trace.devices["start_ns"].min(), trace.devices["end_ns"].max())
    content["timeline.svg"] = timeline(trace, [whole], with_ranges=True)
    swept = sweeps_in_trace(trace)
    content |= swept.figures
    content["report.md"] = page(
        "trace_report.md.jinja",
        verdict=f"{verdict(trace, diagnosis, partial=bool(left_out))} {swept.conclusion}".strip(),
        findings_table=tables.findings_table(found) if len(found) else "",
        findings=_without_repeats([explained(rank, each, diagnosis, lines) for rank, each in enumerate(largest, 1)]),
        time_table=tables.time_table(trace),
        places_table=tables.places_table(trace, paths),
        ranges_table=tables.ranges_table(diagnosis.ranges),
        kernels_table=tables.kernels_table(trace, paths),
        copies_table=tables.copies_table(trace, paths),
        sections=swept.sections,
        gpus=_gpus(trace),
        several_gpus=len(trace.devices) > 1,
        nsys=dict(zip(trace.meta["name"], trace.meta["value"], strict=True)).get("nsys_version", ""),
        processes=diagnosis.processes,
        experiments=diagnosis.processes["isolated"].any() and len(diagnosis.ranges) > 1,
        marked=bool((trace.marks["domain"] == "lines").any()),
        **shared,
    )
    return content


def findings_csv(findings: pd.DataFrame) -> str:
    return csv_text(CSV_COLUMNS, findings[CSV_COLUMNS].to_dict("records"))


def verdict(trace: Trace, diagnosis: Diagnosis, *, partial: bool = False) -> str:
    """The conclusion, in a few sentences of markdown. A `partial` diagnosis covers the ranges alone."""
    devices, found, totals = trace.devices, diagnosis.findings, diagnosis.processes
    window, idle = (devices["end_ns"] - devices["start_ns"]).sum(), devices["idle_ns"].sum()
    subject = "The GPU was" if len(devices) == 1 else f"The {len(devices)} GPUs were"
    said = f"{subject} idle for {percent(idle / max(window, 1))} of {duration(window / len(devices))}"
    if found.empty and partial:
        return f"**{said}, with no finding inside its NVTX ranges.**"
    if found.empty:
        return f"**{said}, and {_why_no_finding(trace, totals, idle / max(window, 1))}"
    # One-off costs, such as start-up, are no finding, and may dwarf those that there are.
    left = idle >= _MUCH_IDLE * window and totals["saving_ns"].notna().all() and totals["saving_ns"].sum() < idle / 2
    rest = f" Most idle time would remain. {_largest_cause(trace)}" if left else ""
    return _with_findings(said, found, totals) + rest


def _with_findings(said: str, found: pd.DataFrame, totals: pd.DataFrame) -> str:
    best = found.iloc[0].to_dict()
    most = f"{TITLES[best['pattern']][0].lower()}{TITLES[best['pattern']][1:]}{_place(best)}"
    if not best["trusted"]:
        return f"**{said}, and the trace shows {most}.** No saving is given, as replay does not reproduce that loop."
    if len(found) == 1:
        return f"**{said}, and one fix would save {_amount(best)}:** {most}."
    if totals["saving_ns"].isna().any():
        return f"**{said}, with {len(found)} findings.** The largest would save {_amount(best)}: {most}."
    together = (
        f"{'up to' if (found['pattern'] == 'host_bound').any() else 'about'} {duration(totals['saving_ns'].max())}"
    )
    return (
        f"**{said}, and {len(found)} fixes together would save {together}.** The largest saves {_amount(best)}: {most}."
    )


def _why_no_finding(trace: Trace, totals: pd.DataFrame, idle_share: float) -> str:
    if not totals["trusted"].all():
        return "no pattern was found.** Replay does not reproduce this trace, though, so one may have been missed."
    said = "no repeated wait, copy, allocation or launch is worth fixing.**"
    if idle_share >= _MUCH_IDLE:
        return f"{said} {_largest_cause(trace)}"
    copying, computing = (
        trace.memcpys["duration_ns"].sum(),
        trace.kernels["duration_ns"].sum() + trace.graphs["duration_ns"].sum(),
    )
    if copying > computing:
        return f"{said} Copies take longer than kernels: {duration(copying)} against {duration(computing)}."
    return f"{said} To go faster, start with the longest kernels."


def _largest_cause(trace: Trace) -> str:
    causes = breakdown.idle_by_cause(trace)
    cause, hint = causes.index[0], _HINTS.get(causes.index[0], "")
    if cause == "host":
        hint = _host_hint(trace)
    return f"The largest cause of idle time is {tables.CAUSES[cause]}, at {duration(causes.iloc[0])}.{hint}"


def _host_hint(trace: Trace) -> str:
    gaps = trace.gaps[trace.gaps["cause"] == "host"]
    placed = gaps["duration_ns"][(gaps["range_id"] != NONE) | (gaps["location"] != "")].sum()
    if placed < gaps["duration_ns"].sum() / 2:
        return " Most of it is in no NVTX range and on no marked line, so the trace cannot say where."
    place = breakdown.idle_by_place(dataclasses.replace(trace, gaps=gaps), Paths(trace), 1).iloc[0].to_dict()
    where = _place(place).removeprefix(",")
    return f" Of that, {duration(place['sum'])} is{where}." if where else ""


def _amount(finding: Mapping[Any, Any]) -> str:
    return f"{'up to' if finding['pattern'] == 'host_bound' else 'about'} {duration(finding['saving_ns'])}"


def _place(finding: Mapping[Any, Any]) -> str:
    if finding["location"]:
        return f", at {code(shorten(finding['location']))}"
    return f", in {tables.range_name(finding['range'])}" if finding["range"].strip() else ""


def explained(rank: int, finding: Mapping[Any, Any], diagnosis: Diagnosis, lines: SourceLines | None) -> dict[str, Any]:
    return {
        "rank": rank,
        "advice": advice(finding, diagnosis.pinned),
        "place": _place(finding),
        "lines": [(location, lines.text(location) if lines else "") for location in locations_of(finding)],
        "saving": _saving(finding),
        "trusted": finding["trusted"],
        "figure": f"finding-{rank}.svg" if rank <= _PICTURED else "",
    }


def _without_repeats(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    first_with: dict[str, int] = {}
    for finding in findings:
        fix = f"{finding['advice'].fix} {finding['advice'].assumes if finding['trusted'] else ''}".strip()
        first = first_with.setdefault(fix, finding["rank"])
        finding["fix"] = fix if first == finding["rank"] else f"As for finding {first}."
    return findings


def _saving(finding: Mapping[Any, Any]) -> str:
    if not finding["trusted"]:
        return f"**No saving is given**, because {_DOUBTS[finding['doubt']]}."
    said = f"**The fix saves {_amount(finding)}** of the {duration(finding['wall_ns'])} that this loop takes"
    if finding["alone_ns"] < 0.9 * finding["saving_ns"]:
        return f"{said}, but only with the other fixes: alone it saves {duration(finding['alone_ns'])}."
    if finding["alone_ns"] > 1.1 * finding["saving_ns"]:
        return f"{said}, beyond what the other fixes save."
    return f"{said}."


def _gpus(trace: Trace) -> str:
    names, counts = np.unique([name or "unnamed GPU" for name in trace.devices["name"]], return_counts=True)
    return listing(
        [f"{count} × {prose(name)}" if count > 1 else prose(name) for name, count in zip(names, counts, strict=True)]
    )
