"""A block sweep in words: the best shape, its ties, what the usual default loses, and why the others are slower."""

import math
from typing import Any, NamedTuple

import pandas as pd

from gapline.analysis import sweeps
from gapline.base.labels import config_label
from gapline.base.text import code, prose, shorten
from gapline.base.units import byte_size, duration, number, percent, plural, time_unit
from gapline.render.heat_map import heat_map
from gapline.render.markdown import folded, listing, table
from gapline.trace.model import Trace

SWEEP_FIGURES = [f"sweep-{number}.svg" for number in range(1, 6)]

_EFFECTS = {
    "starts": "{shapes} with the most blocks {take} up to {times} as the best. The GPU then starts a block every "
    "{limit:.1f} clock ticks, which is about as fast as it can.",
    "narrow": "{shapes} under {limit:.0f} threads wide {typically}{take} {times} as wider ones of the same size. "
    "There a warp spans several rows, which splits its loads.",
    "occupancy": "{shapes} with occupancy under {limit:.0%}, set by {bounds}, {typically}{take} {times} as the rest.",
    "small": "{shapes} of under {limit:,.0f} threads {typically}{take} {times} as the rest.",
    "large": "{shapes} of over {limit:,.0f} threads {typically}{take} {times} as the rest.",
}


def shape_name(tuning: dict[str, str]) -> str:
    return code(tuning["block"] if list(tuning) == ["block"] else config_label(tuning))


def best_shape(ranked: pd.DataFrame) -> pd.Series:
    return ranked[ranked["best"]].iloc[0]


def ties(ranked: pd.DataFrame) -> list[str]:
    return [shape_name(tuning) for tuning in ranked["tuning"][ranked["ties"] & ~ranked["best"]]]


def usual_shape(ranked: pd.DataFrame) -> pd.Series | None:
    usual = ranked[ranked["tuning"].map(lambda tuning: tuning.get("block") in sweeps.USUAL_BLOCKS)]
    return None if usual.empty else usual.sort_values("ns", kind="stable").iloc[0]


def _verdict(ranked: pd.DataFrame) -> str:
    best, level, usual = best_shape(ranked), ties(ranked), usual_shape(ranked)
    said = [f"**The best of {len(ranked)} is {shape_name(best['tuning'])}, at {duration(best['ns'])}.**"]
    if best.get("again_ns", 0) > 0:
        said.append(f"Measured again it took {duration(best['again_ns'])}.")
    said.append(f"{listing(level)} {'ties' if len(level) == 1 else 'tie'} with it." if level else "None ties with it.")
    if usual is not None and not usual["best"]:
        name = f"The usual {shape_name(usual['tuning'])}"
        if math.isnan(usual["ns"]):
            said.append(f"{name} cannot launch.")
        else:
            said.append(f"{name} loses {'nothing beyond noise' if usual['ties'] else percent(usual['slowdown'] - 1)}.")
    if not (worst := ranked.nlargest(1, "ns").iloc[0])["ties"]:
        said.append(f"The worst, {shape_name(worst['tuning'])}, takes {number(worst['slowdown'])} times as long.")
    return " ".join(said)


def _reasons(ranked: pd.DataFrame) -> list[str]:
    best, found = best_shape(ranked), sweeps.effects(ranked)
    said = [f"The best has {resources(best)}."] if best["registers"] >= 0 else []
    for order, (cause, effect) in enumerate(found.items()):
        count, other = len(effect.affected), "other " if order else ""
        said.append(
            _EFFECTS[cause].format(
                shapes=f"The {count} {other}shapes" if count > 1 else f"The one {other}shape",
                typically="typically " if count > 1 else "",
                take="take" if count > 1 else "takes",
                times=f"{number(effect.slowdown)} times as long",
                limit=effect.limit,
                bounds=listing(sorted(set(ranked["bound_by"][effect.affected]))),
            )
        )
    if not found and said and ranked["slowdown"].max() >= sweeps.CLEAR_EFFECT:
        said.append("Occupancy, row width and block size do not separate the slow shapes from the quick ones.")
    for reason, refused in ranked[ranked["ns"].isna()].groupby("reason", sort=False):
        said.append(
            f"{listing([shape_name(tuning) for tuning in refused['tuning']])} cannot launch: {prose(str(reason))}."
        )
    return said


def resources(launch: pd.Series) -> str:
    shared = (
        f"{byte_size(launch['shared_bytes'])} of shared memory" if launch["shared_bytes"] > 0 else "no shared memory"
    )
    parts = [f"{launch['registers']:.0f} registers a thread", shared]
    if not math.isnan(launch["occupancy"]):
        bound = f" (set by {launch['bound_by']})" if launch["bound_by"] else ""
        parts.append(f"{percent(launch['occupancy'])} occupancy{bound}")
    return listing(parts)


def _whole(value: Any) -> str:
    return f"{value:,.0f}" if value >= 0 else "–"


def _all_shapes(ranked: pd.DataFrame) -> str:
    unit, size = time_unit(ranked["ns"].min())
    headings = [
        "Shape",
        f"Time ({unit})",
        "Over the best",
        "Threads",
        "Row width",
        "Registers",
        "Shared (B)",
        "Occupancy",
        "",
    ]
    rows = [
        [
            shape_name(shape["tuning"]),
            number(shape["ns"] / size),
            number(shape["slowdown"]),
            *(_whole(shape[column]) for column in ("threads", "width", "registers", "shared_bytes")),
            percent(shape["occupancy"]),
            "best" if shape["best"] else "ties" if shape["ties"] else "cannot launch" if shape["reason"] else "",
        ]
        for shape in ranked.to_dict("records")
    ]
    return folded("Every shape", table(headings, rows, "lrrrrrrrl"))


def sweep_section(ranked: pd.DataFrame, figure_path: str) -> str:
    reasons = "\n".join(f"- {reason}" for reason in _reasons(ranked))
    return "\n\n".join([_verdict(ranked), f"![Heat map of the sweep]({figure_path})", reasons, _all_shapes(ranked)])


class TraceSweeps(NamedTuple):
    conclusion: str
    sections: list[str]
    figures: dict[str, str]


def sweeps_in_trace(trace: Trace) -> TraceSweeps:
    """A section and a figure for each of the sweeps that took longest in a trace."""
    found = sorted(sweeps.in_trace(trace.kernels, trace.devices), key=lambda ranked: -ranked["ns"].sum())
    if not found:
        return TraceSweeps("", [], {})

    shown = dict(zip(SWEEP_FIGURES, found, strict=False))
    names = {path: code(shorten(ranked["name"].iloc[0])) for path, ranked in shown.items()}
    best, level = shape_name(best_shape(found[0])["tuning"]), len(ties(found[0]))
    return TraceSweeps(
        f"It sweeps {names[SWEEP_FIGURES[0]]} over {len(found[0])} block shapes: the best is {best}, "
        f"with {plural(level, 'tie')}.",
        [f"## Block sweep of {names[path]}\n\n{sweep_section(ranked, path)}" for path, ranked in shown.items()],
        {path: heat_map(ranked) for path, ranked in shown.items()},
    )
