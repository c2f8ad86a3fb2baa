"""One workload's page, with its figures and the summary that the roll-ups are made from."""

import math
from typing import Any, NamedTuple

from gapline.analysis import sweeps
from gapline.base.text import code
from gapline.pipeline.project import Command, Source
from gapline.render import markdown
from gapline.render.heat_map import heat_map
from gapline.render.markdown import listing
from gapline.render.suite import GENERATED, ladder, pairs, scaling, words
from gapline.render.suite.bars import bars
from gapline.render.suite.measured import Measured
from gapline.render.sweeps import best_shape, shape_name, sweep_section, ties, usual_shape
from gapline.store.recording import Outcome, Recording
from gapline.trace.model import Trace


class Page(NamedTuple):
    files: dict[str, str]
    summary: dict[str, Any]  # JSON


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _sweeps(measured: Measured) -> list[dict[str, Any]]:
    found = []
    for ranked in sweeps.of_variants(measured.cases, measured.launches):
        best, usual = best_shape(ranked), usual_shape(ranked)
        path = measured.add_figure(f"sweep-{best['variant']}", heat_map(ranked))
        found.append(
            {
                "variant": best["variant"],
                "best": shape_name(best["tuning"]),
                "again_ns": _known(best["again_ns"]),
                "ties": len(ties(ranked)),
                "shapes": len(ranked),
                "usual": None if usual is None else shape_name(usual["tuning"]),
                "usual_slowdown": None if usual is None else _known(usual["slowdown"]),
                "usual_ties": usual is not None and bool(usual["ties"]),
                "worst_slowdown": float(ranked["slowdown"].max()),
                "section": sweep_section(ranked, path),
            }
        )
    return found


def _headline(measured: Measured) -> dict[str, Any] | None:
    if (found := ladder.leaders(measured)) is None:
        return None
    best, library = found.best, found.library
    return {
        "variant": best["variant"],
        "role": best["role"],
        "median_ns": best["median_ns"],
        "library": library and library["variant"],
        "library_ns": library and library["median_ns"],
        "beats_library": library and words.clearly_faster(best, library),
        "cpu_ns": found.cpu and found.cpu["median_ns"],
        "rate": words.rate_and_share(best, measured.manifest["precision"]),
        **{name: _known(best[name]) for name in ("bytes", "flops")},
    }


def results(measured: Measured) -> list[dict[str, Any]]:
    return [
        {
            **{name: case[name] for name in ("variant", "role", "config")},
            **{
                name: None if math.isnan(case[name]) else round(case[name])
                for name in ("median_ns", "low_ns", "high_ns")
            },
            "verified": case["status"] == "ok",
        }
        for case in measured.cases.to_dict("records")
    ]


def status_of(outcome: Outcome | None, measured: Measured | None) -> tuple[str, str, str]:
    """The status, its reason as plain text, and its reason as markdown."""
    if outcome:
        failed = outcome.status == "failed"
        return (
            outcome.status,
            outcome.reason,
            f"Failed: {code(outcome.reason)}" if failed else ladder.skip_note(outcome.reason),
        )
    if measured is None:
        return "unrecorded", "it has not been run on a GPU yet", "Not recorded yet"
    if changed := measured.changed_files:
        since = "changed since the recording"
        return "stale", f"{listing(changed)} {since}", f"Stale: {listing(list(map(code, changed)))} {since}"
    return "ok", "", ""


def workload_page(source: Source | Command, stored: Recording, trace: Trace | None) -> Page:
    measured = Measured(source, stored.manifest, trace) if stored.manifest and trace else None
    status, reason, note = status_of(stored.outcome, measured)
    summary: dict[str, Any] = {"name": source.name, "status": status, "reason": reason, "note": note, "recorded": None}
    values: dict[str, Any] = {"generated": GENERATED, "name": source.name, "idea": words.paragraphs(source.description)}
    if measured is None:
        return Page({f"{source.name}.md": markdown.page("unrecorded.md.jinja", **values, note=note)}, summary)

    manifest = measured.manifest
    recorded: dict[str, Any] = {
        "gpu": measured.gpu,
        "provenance": words.provenance(manifest),
        "stale": bool(measured.changed_files),
        "precision": manifest["precision"],
        "ceilings": measured.ceilings,
        "headline": _headline(measured),
        "sweeps": _sweeps(measured),
        "pairs": pairs.pairs(measured),
        "decoys": pairs.decoys(measured),
        "results": results(measured),
    }
    summary["recorded"], machine = recorded, words.machine_name(measured.gpu)
    in_pairs = recorded["pairs"] and pairs.conclusion(recorded["pairs"], recorded["decoys"], machine)
    text = markdown.page(
        "workload.md.jinja",
        **values,
        **recorded,
        manifest=manifest,
        changed=measured.changed_files,
        processes=words.process_count(manifest),
        conclusion=in_pairs if in_pairs and not recorded["headline"] else ladder.conclusion(measured),
        chart=len(measured.ladder) and measured.add_figure("times", bars(measured.ladder)),
        best_table=len(measured.ladder) and ladder.times_table(measured, measured.ladder, against_library=True),
        full_table=len(measured.cases) > len(measured.ladder)
        and ladder.times_table(measured, measured.cases, against_library=False),
        steps=ladder.steps(measured),
        scaling=list(scaling.sections(measured)),
        health=list(measured.trace.health["message"][measured.trace.health["severity"] == "warning"]),
    )
    return Page({f"{source.name}.md": text, **measured.figures}, summary)
