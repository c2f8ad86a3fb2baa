"""The pages that span all workloads, made from the workloads' summaries."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean, median
from typing import Any

from gapline.analysis.sweeps import NOISE_FLOOR
from gapline.base.csv_text import csv_text
from gapline.base.text import code
from gapline.base.units import duration, number, percent, plural
from gapline.render import markdown
from gapline.render.markdown import anchor, listing, table
from gapline.render.suite import GENERATED, figures, pairs
from gapline.render.suite.words import machine_name

Summary = dict[str, Any]

RESULT_COLUMNS = ("workload", "variant", "role", "config", "gpu", "median_ns", "low_ns", "high_ns", "verified")
_ROOFLINE = "figures/roofline.svg"


def _machines(recorded: Sequence[Summary]) -> str:
    return listing([machine_name(gpu) for gpu in dict.fromkeys(summary["gpu"] for summary in recorded)])


def _measured_on(recorded: Sequence[Summary]) -> str:
    runs: dict[str, list[str]] = {}
    for summary in recorded:
        runs.setdefault(summary["provenance"], []).append(code(summary["name"]))
    said = [f"Measured on {run}{': ' + listing(names) if len(runs) > 1 else ''}." for run, names in runs.items()]
    if stale := [code(summary["name"]) for summary in recorded if summary["stale"]]:
        said.append(f"**Stale:** the sources of {listing(stale)} have changed since.")
    return "\n".join(said)


def _index_conclusion(summaries: Sequence[Summary], recorded: Sequence[Summary]) -> str:
    speeds = {
        summary["name"]: headline["library_ns"] / headline["median_ns"]
        for summary in recorded
        if (headline := summary["headline"]) and headline["library"]
    }
    counts = Counter(summary["status"] for summary in summaries if summary["status"] != "ok")
    amiss = listing([f"{count} {status}" for status, count in counts.items()])
    tally = f" Of {plural(len(summaries), 'workload')}: {amiss}." if counts else ""
    if not speeds:
        where = f" on {_machines(recorded)}" if recorded else ""
        return f"**{plural(len(recorded), 'workload')} recorded{where}.**{tally}"
    ahead = sum(
        speeds[summary["name"]] > 1 + NOISE_FLOOR and summary["headline"]["beats_library"]
        for summary in recorded
        if summary["name"] in speeds
    )
    top = max(speeds, key=speeds.__getitem__)
    return (
        f"**On {_machines(recorded)}, a custom kernel beats the library in {ahead} of the "
        f"{plural(len(speeds), 'workload')} with both.** It is {number(geometric_mean(speeds.values()))} times as fast "
        f"on average (geometric), and at most {number(speeds[top])} times, in {code(top)}.{tally}"
    )


def _workload_table(summaries: Sequence[Summary]) -> str:
    rows = []
    for summary in summaries:
        cells = ["", "", "", "", ""]
        if summary["recorded"] and (best := summary["recorded"]["headline"]):
            speeds = [
                number(best[other] / best["median_ns"]) if best[other] else "" for other in ("library_ns", "cpu_ns")
            ]
            cells = [code(best["variant"]), duration(best["median_ns"]), *speeds, best["rate"]]
        elif summary["recorded"] and (run := summary["recorded"].get("whole_run")):
            cells[:2] = f"a whole run {code(run['config'])}".strip(), duration(run["median_ns"])
        elif summary["recorded"] and (count := len(summary["recorded"]["pairs"])):
            cells[0] = f"[{plural(count, 'pair')}](sync_antipatterns.md)"
        rows.append([f"[{code(summary['name'])}]({summary['name']}.md)", *cells, summary["note"]])
    headings = ["Workload", "Best kernel", "Time", "Speed over the library", "Over NumPy", "Rate", "Status"]
    shown = len(headings) - (not any(summary["note"] for summary in summaries))
    return table(headings[:shown], [row[:shown] for row in rows], "llrrrll"[:shown])


def _roofline(recorded: Sequence[Summary]) -> tuple[dict[str, Any], str] | None:
    able = [
        summary
        for summary in recorded
        if summary["ceilings"]
        and (best := summary["headline"])
        and best["bytes"]
        and best["flops"]
        and best["role"] != "cpu"
    ]
    if not able:
        return None
    gpu = Counter(summary["gpu"] for summary in able).most_common(1)[0][0]
    shown = [summary for summary in able if summary["gpu"] == gpu]
    points = [
        {
            "name": summary["name"],
            "precision": summary["precision"],
            "intensity": (best := summary["headline"])["flops"] / best["bytes"],
            "best": best["flops"] / best["median_ns"] * 1e9,
            "library": best["library_ns"] and best["flops"] / best["library_ns"] * 1e9,
        }
        for summary in shown
    ]
    peaks = {
        precision: median(summary["ceilings"]["flops_per_s"] for summary in shown if summary["precision"] == precision)
        for precision in sorted({summary["precision"] for summary in shown})
    }
    svg = figures.roofline(points, median(summary["ceilings"]["bytes_per_s"] for summary in shown), peaks)
    return {"path": _ROOFLINE, "gpu": gpu, "left_out": [s["name"] for s in able if s["gpu"] != gpu]}, svg


def _sweeps_conclusion(sweeps: Sequence[Summary], machines: str) -> str:
    if not sweeps:
        return "**No recorded workload sweeps a block shape.**"
    usual = [sweep for sweep in sweeps if sweep["usual_slowdown"]]
    worst = max(sweeps, key=lambda sweep: sweep["worst_slowdown"])
    range_ = f"The worst shape of any takes {number(worst['worst_slowdown'])} times as long as its kernel's best."
    if not usual:
        return f"**{plural(len(sweeps), 'kernel')} swept on {machines}.** {range_}"
    losing = [sweep for sweep in usual if not sweep["usual_ties"]]
    said = (
        f"**On {machines}, the usual block (256, or 16×16) is the best or ties with it "
        f"for {len(usual) - len(losing)} of {plural(len(usual), 'kernel')}.**"
    )
    if losing:
        most = max(losing, key=lambda sweep: sweep["usual_slowdown"])
        kernel = f"{code(most['workload'])} {code(most['variant'])}"
        said += f" At most it loses {percent(most['usual_slowdown'] - 1)}, in {kernel}."
    return f"{said} {range_}"


def _block_sweeps(recorded: Sequence[Summary]) -> str:
    swept = [summary for summary in recorded if summary["sweeps"]]
    sweeps = [sweep | {"workload": summary["name"]} for summary in swept for sweep in summary["sweeps"]]

    def usual_loss(sweep: Summary) -> str:
        if not sweep["usual_slowdown"]:
            return "cannot launch" if sweep["usual"] else ""
        return "nothing" if sweep["usual_ties"] else percent(sweep["usual_slowdown"] - 1)

    rows = [
        [
            code(sweep["workload"]),
            f"[{code(sweep['variant'])}](#{anchor(sweep['workload'] + ' ' + sweep['variant'])})",
            sweep["best"],
            f"{sweep['ties']} of {sweep['shapes'] - 1}",
            usual_loss(sweep),
            number(sweep["worst_slowdown"]),
        ]
        for sweep in sweeps
    ]
    return markdown.page(
        "block_sweeps.md.jinja",
        generated=GENERATED,
        conclusion=_sweeps_conclusion(sweeps, _machines(swept)),
        overview=table(["Workload", "Kernel", "Best", "Ties", "The usual loses", "Worst over best"], rows, "lllrrr"),
        sweeps=sweeps,
        noise_floor=NOISE_FLOOR,
        measured_on=_measured_on(swept),
    )


def _pair_row(pair: Summary) -> list[str]:
    first = pair["findings"][0] if pair["findings"] else None
    savings = (pair["predicted_ns"], pair["measured_ns"])
    return [
        f"[{code(pair['slow'])}](#{anchor(pair['slow'] + ' and ' + pair['fixed'])})",
        code(first["pattern"]) if first else "none",
        code(first["lines"][0][0]) if first and first["lines"] else "",
        *("–" if ns is None else number(ns / 1e6) for ns in (pair["traced_ns"], *savings)),
        "–" if pair["error"] is None else percent(pair["error"]),
        number((pair["unprofiled_ns"] - pair["unprofiled_fixed_ns"]) / 1e6),
    ]


def _sync_antipatterns(recorded: Sequence[Summary]) -> str:
    paired = [summary for summary in recorded if summary["pairs"]]
    found = [pair for summary in paired for pair in summary["pairs"]]
    decoys = [decoy for summary in paired for decoy in summary["decoys"]]
    headings = ["Variant", "Finding", "Line", "Time (ms)", "Predicted saving (ms)", "Measured (ms)", "Error"]
    decoy_rows = [
        [code(decoy["name"]), percent(decoy["idle"]), listing(list(map(code, decoy["findings"]))) or "none"]
        for decoy in decoys
    ]
    return markdown.page(
        "sync_antipatterns.md.jinja",
        generated=GENERATED,
        conclusion=pairs.conclusion(found, decoys, _machines(paired))
        if found
        else "**No recorded workload has an anti-pattern with a fixed twin.**",
        overview=table([*headings, "Without the profiler (ms)"], map(_pair_row, found), "lllrrrrr"),
        pairs=found,
        decoys=decoys,
        decoy_table=table(["Variant", "GPU idle", "Wait, copy or allocation findings"], decoy_rows, "lrl"),
        measured_on=_measured_on(paired),
    )


def _results_csv(recorded: Sequence[Summary]) -> str:
    rows = (
        result | {"workload": summary["name"], "gpu": summary["gpu"]}
        for summary in recorded
        for result in summary["results"]
    )
    return csv_text(RESULT_COLUMNS, rows)


def roll_ups(summaries: Sequence[Summary]) -> dict[str, str]:
    """The roll-ups' files, by their paths from reports/."""
    recorded = [summary["recorded"] | {"name": summary["name"]} for summary in summaries if summary["recorded"]]
    roofline = _roofline(recorded)
    index = markdown.page(
        "index.md.jinja",
        generated=GENERATED,
        failed=[summary for summary in summaries if summary["status"] == "failed"],
        conclusion=_index_conclusion(summaries, recorded),
        roofline=roofline and roofline[0],
        workloads=_workload_table(summaries),
        measured_on=_measured_on(recorded),
    )
    return {
        "README.md": index,
        "block_sweeps.md": _block_sweeps(recorded),
        "sync_antipatterns.md": _sync_antipatterns(recorded),
        "results.csv": _results_csv(recorded),
        **({_ROOFLINE: roofline[1]} if roofline else {}),
    }
