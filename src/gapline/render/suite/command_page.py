"""The page of a configured command: its cases side by side, and what each one's trace shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from gapline.analysis import timings
from gapline.analysis.diagnosis import diagnose
from gapline.base.text import code
from gapline.base.units import duration, number, percent, time_unit
from gapline.capture.program import title
from gapline.pipeline.project import Command
from gapline.render import markdown, trace_tables
from gapline.render.health import health_messages
from gapline.render.suite import GENERATED, words
from gapline.render.suite.measured import Measured
from gapline.render.suite.page import Page, results, status_of
from gapline.render.timeline import Window, timeline
from gapline.render.trace_report import explained, verdict
from gapline.store.recording import Recording
from gapline.trace.model import Trace
from gapline.trace.paths import Paths
from gapline.trace.source_lines import SourceLines

_EXPLAINED = 3


def _section(measured: Measured, command: Command, number: int, case: Mapping[Any, Any], trace: Trace) -> Any:
    section = {"config": case["config"], "idle": "", "kernels": len(trace.kernels), "findings": [], "count": 0}
    if trace.devices.empty:
        return section | {"verdict": "", "ranges": trace_tables.host_ranges_table(trace, Paths(trace))}
    diagnosis, devices = diagnose(trace), trace.devices
    # A changed file would give another line's text.
    lines = None if measured.changed_files else SourceLines(trace, command.root)
    found = diagnosis.findings.head(_EXPLAINED).to_dict("records")
    whole = Window("The whole trace", devices["start_ns"].min(), devices["end_ns"].max())
    return section | {
        "verdict": verdict(trace, diagnosis),
        "idle": percent(devices["idle_ns"].sum() / max((devices["end_ns"] - devices["start_ns"]).sum(), 1)),
        "count": len(diagnosis.findings),
        "findings": [explained(rank, finding, diagnosis, lines) for rank, finding in enumerate(found, 1)],
        "figure": measured.add_figure(f"timeline-{number}", timeline(trace, [whole])),
        "findings_table": trace_tables.findings_table(diagnosis.findings) if len(diagnosis.findings) > 1 else "",
        "kernels_table": trace_tables.kernels_table(trace, Paths(trace)),
        "warnings": health_messages(trace, "warning"),
    }


def _conclusion(cases: Sequence[Mapping[Any, Any]], gpu: str) -> str:
    best, *others = sorted(cases, key=lambda case: case["median_ns"])
    said = f"**On {words.machine_name(gpu)}, a whole run takes {duration(best['median_ns'])}"
    if not others:
        return f"{said}.**"
    worst = others[-1]
    said += f" with {code(best['config'])}, and {duration(worst['median_ns'])} with {code(worst['config'])}.**"
    close = [case for case in others if case["low_ns"] <= best["high_ns"]]
    if len(close) == len(others):
        return f"{said} The intervals overlap, so no case is shown to be faster than another."
    return f"{said} The fastest case's interval overlaps that of {len(close)} more." if close else said


def _table(cases: Sequence[Mapping[Any, Any]], sections: Sequence[Mapping[str, Any]]) -> str:
    unit, size = time_unit(max(case["median_ns"] for case in cases))
    rows = [
        [
            code(case["config"]) or "the command",
            number(case["median_ns"] / size),
            f"{number(case['low_ns'] / size)} to {number(case['high_ns'] / size)}",
            *(section["idle"], f"{section['kernels']:,}", section["count"]),
        ]
        for case, section in zip(cases, sections, strict=True)
    ]
    headings = ["Case", f"Whole run ({unit})", "95% interval", "GPU idle", "Kernels", "Findings"]
    shown = len(headings) if any(section["verdict"] for section in sections) else 3
    return markdown.table(headings[:shown], [row[:shown] for row in rows], "lrrrrr"[:shown])


def command_page(command: Command, stored: Recording, traces: Sequence[Trace]) -> Page:
    manifest = stored.manifest
    assert manifest
    measured, cases = Measured(command, manifest, traces[0]), timings.case_table(manifest).to_dict("records")
    sections = [
        _section(measured, command, number, case, trace)
        for number, (case, trace) in enumerate(zip(cases, traces, strict=True), 1)
    ]
    fastest = min(cases, key=lambda case: case["median_ns"])
    recorded = {
        "gpu": measured.gpu,
        "provenance": words.provenance(manifest),
        "stale": bool(measured.changed_files),
        "precision": manifest["precision"],
        "ceilings": {},
        "headline": None,
        "whole_run": {"config": fastest["config"], "median_ns": fastest["median_ns"]},
        "sweeps": [],
        "pairs": [],
        "decoys": [],
        "results": [result | {"verified": False} for result in results(measured)],
    }
    text = markdown.page(
        "command.md.jinja",
        generated=GENERATED,
        name=command.name,
        idea=words.paragraphs(command.description),
        program=title(command.entry["cases"][0]["words"]),
        changed=measured.changed_files,
        conclusion=_conclusion(cases, measured.gpu),
        overview=_table(cases, sections),
        sections=sections,
        provenance=recorded["provenance"],
        manifest=manifest,
        processes=words.process_count(manifest),
    )
    status, reason, note = status_of(stored.outcome, measured)
    summary = {"name": command.name, "status": status, "reason": reason, "note": note, "recorded": recorded}
    return Page({f"{command.name}.md": text, **measured.figures}, summary)
