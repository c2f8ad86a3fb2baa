"""A workload's climb from NumPy to a tuned kernel: the conclusion, the table, and each step as the trace shows it."""

import math
from typing import Any, NamedTuple

import pandas as pd

from gapline.base.labels import config_label
from gapline.base.text import code, prose, shorten
from gapline.base.units import byte_size, duration, number, percent, plural, time_unit
from gapline.render.markdown import listing, table
from gapline.render.suite import pairs
from gapline.render.suite.measured import Measured
from gapline.render.suite.words import Case, machine_name, paragraphs, rate_and_share, speed_against
from gapline.render.sweeps import resources


class Leaders(NamedTuple):
    """The fastest variants that solve the workload's own problem."""

    best: Case
    library: Case | None
    cpu: Case | None


def leaders(measured: Measured) -> Leaders | None:
    rivals = measured.ladder[~measured.ladder["own_reference"]].sort_values("median_ns", kind="stable")

    def fastest(*roles: str) -> Case | None:
        return next(iter(rivals[rivals["role"].isin(roles)].to_dict("records")), None)

    library, cpu = fastest("library"), fastest("cpu")
    best = fastest("plain", "tuned") or library or cpu
    return Leaders(best, None if library is best else library, None if cpu is best else cpu) if best else None


def conclusion(measured: Measured) -> str:
    machine = machine_name(measured.gpu)
    if (found := leaders(measured)) is None:
        return f"**{plural(int((measured.cases['status'] == 'ok').sum()), 'case')} ran on {machine}.**"
    best = found.best
    rivals = [speed_against(best, other) for other in (found.library, found.cpu) if other]
    rate = rate_and_share(best, measured.manifest["precision"])
    return (
        f"**{code(best['variant'])} takes {duration(best['median_ns'])} on {machine}"
        f"{': ' if rivals else ''}{listing(rivals)}.**{rate and f' That is {rate}.'}"
    )


def times_table(measured: Measured, cases: pd.DataFrame, *, against_library: bool) -> str:
    found = leaders(measured)
    library = found.library if found and against_library else None
    unit, size = time_unit(float(cases["median_ns"].quantile(0.1)))
    columns: dict[str, list[str]] = {}
    for case in cases.to_dict("records"):
        timed = case["status"] == "ok"
        cells = {
            "Variant": code(case["variant"]),
            "Role": case["role"],
            "Configuration": code(config_label(case["tuning"]) if against_library else case["config"]),
            f"Time ({unit})": number(case["median_ns"] / size) if timed else case["status"].replace("_", " "),
            "95% interval": _blank(case["low_ns"])
            or f"{number(case['low_ns'] / size)} to {number(case['high_ns'] / size)}",
            "Speed over the library": _ratio(library, case) if library and not case["own_reference"] else "–",
            "GB/s": number(case["bytes_per_s"] / 1e9),
            "TFLOP/s": number(case["flops_per_s"] / 1e12),
            "Share of ceiling": percent(case["share"]),
            "Largest error": _blank(case["error"]) or f"{case['error']:.0e}".replace("0e+00", "0"),
        }
        for heading, cell in cells.items():
            columns.setdefault(heading, []).append(cell)
    shown = {heading: cells for heading, cells in columns.items() if set(cells) - {"", "–"}}
    align = "".join("l" if heading in ("Variant", "Role", "Configuration") else "r" for heading in shown)
    return table(list(shown), zip(*shown.values(), strict=True), align)


def _blank(value: float) -> str:
    return "–" if math.isnan(value) else ""


def _ratio(library: Case, case: Case) -> str:
    value = library["median_ns"] / case["median_ns"]
    return number(value) if value >= 0.1 else f"1/{number(1 / value)}"


def _from_trace(measured: Measured, case: Case) -> str:
    if case["role"] == "cpu" or case["label"] not in measured.totals.index:
        return ""
    total, said = measured.totals.loc[case["label"]].to_dict(), []
    if case["label"] in measured.launches.index:
        launch, count = measured.launches[measured.launches.index == case["label"]].iloc[0], round(total["kernels"])
        launches = (
            f" from {plural(round(total['launches']), 'launch', 'launches')}" if 0 < total["launches"] < count else ""
        )
        name, time = code(shorten(launch["name"], 60)), duration(total["kernel_ns"])
        said.append(
            f"In the trace a call is one kernel of {time}, {name}, with {resources(launch)}."
            if count == 1
            else f"In the trace a call is {plural(count, 'kernel')}{launches}, {time} in all. "
            f"The largest part is {name}, with {resources(launch)}."
        )
        if total["kernel_ns"] + total["transfer_ns"] < 0.75 * case["median_ns"]:
            busy = (total["kernel_ns"] + total["transfer_ns"]) / case["median_ns"]
            said.append(f"Kernels and transfers fill only {percent(busy)} of the call's time.")
    if total["transfers"]:
        said.append(
            f"It moves {byte_size(total['transfer_bytes'])} between host and GPU in "
            f"{plural(round(total['transfers']), 'copy', 'copies')}, taking {duration(total['transfer_ns'])}."
        )
    return " ".join(said)


def steps(measured: Measured) -> list[dict[str, Any]]:
    """For each variant: its author's idea, then what was measured. Each is set against the fastest before it."""
    found: list[dict[str, Any]] = []
    so_far: Case | None = None
    best = {case["variant"]: case for case in measured.ladder.to_dict("records")}
    for name, variant in measured.variants.items():
        own = measured.cases[measured.cases["variant"] == name]
        step = {"name": name, "role": variant["role"], "idea": paragraphs(variant["summary"]), "findings": []}
        if case := best.get(name):
            in_a_pair = variant["role"] in ("antipattern", "fixed")
            rival = best.get(variant["fixes"]) if in_a_pair else None if case["own_reference"] else so_far
            against = f", {speed_against(case, rival)}" if rival else ""
            rate = rate_and_share(case, measured.manifest["precision"])
            result = f"It takes {duration(case['median_ns'])}{against}.{rate and f' That is {rate}.'}"
            step |= {"result": f"{result} {_from_trace(measured, case)}".strip()}
            if not in_a_pair and case["role"] != "cpu":
                blocking = pairs.blocking_findings(measured, case["label"]).to_dict("records")
                step["findings"] = [pairs.explained(measured, finding) for finding in blocking]
            if not (case["own_reference"] or in_a_pair) and (so_far is None or case["median_ns"] < so_far["median_ns"]):
                so_far = case
        elif (own["status"] == "skipped").all():
            step["result"] = skip_note(own["reason"].iloc[0])
        else:
            step["result"] = "It was not run on the usual problem. Its times are under every configuration, below."
        found.append(step)
    return found


def skip_note(reason: str) -> str:
    cause, _, command = reason.partition(": ")
    return f"Skipped, as {prose(cause)}. To install it: {code(command)}"
