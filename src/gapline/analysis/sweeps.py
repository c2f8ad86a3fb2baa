"""Block sweeps: which shapes tie for the best, what sets the others back, and where a trace holds a sweep."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapline.analysis.occupancy import WARP, of_launches
from gapline.base.verdict import SMALLEST_CHANGE, Verdict, compare
from gapline.store.kernels import Kernel

USUAL_BLOCKS = ("256", "16x16")

CLEAR_EFFECT = 1.05
# However little a block does, an H100 or H200 starts one about every 1.2 ticks of its top clock, and no faster.
_QUICKEST_START_CLOCKS = 1.35
_FEWEST_SHAPES, _FEWEST_LAUNCHES = 4, 3
_BLOCK, _GRID = ["block_x", "block_y", "block_z"], ["grid_x", "grid_y", "grid_z"]
_LAUNCH = _BLOCK + _GRID
_RESOURCES = ["threads", "width", "clocks_per_block", "registers", "shared_bytes", "occupancy", "bound_by"]


def rank(shapes: pd.DataFrame) -> pd.DataFrame:
    """Adds `ns`, `slowdown`, `best`, `verdict` (against the best) and `ties` to rows that have `samples`.

    A shape that did not launch has no samples, and no verdict.
    """
    ns = pd.Series([median(samples) if len(samples) else math.nan for samples in shapes["samples"]], shapes.index)
    best = int(ns.argmin())
    fastest = shapes["samples"].iloc[best]
    verdicts = [compare(fastest, samples).verdict() if len(samples) else "" for samples in shapes["samples"]]
    verdicts[best] = Verdict.SAME
    ranked = shapes.assign(ns=ns, slowdown=ns / ns.min(), best=shapes.index == shapes.index[best], verdict=verdicts)
    return ranked.assign(ties=ranked["verdict"] == Verdict.SAME)


class Effect(NamedTuple):
    """Shapes beyond some limit are slower than like shapes within it."""

    limit: float
    affected: pd.Index
    slowdown: float


def _clearest_split(slowdown: pd.Series, values: pd.Series, limits: Iterable[float], alike: pd.Series) -> Effect | None:
    """The widest group below a limit that is clearly slower. Only shapes that are `alike` are compared."""
    for limit in sorted(limits, reverse=True):
        below = values < limit
        ratios = (slowdown[below] / alike[below].map(slowdown[~below].groupby(alike).median())).dropna()
        # A group explains nothing if some of it is as quick as the rest.
        if len(ratios) and ratios.min() > 1 + 2 * SMALLEST_CHANGE and ratios.median() >= CLEAR_EFFECT:
            return Effect(abs(limit), values.index[below], ratios.median())
    return None


def effects(ranked: pd.DataFrame) -> dict[str, Effect]:
    """What sets shapes back: the rate of `starts`, being `narrow`, low `occupancy`, being `small` or `large`.

    Each shape gets one cause. Narrow shapes are often small too, so each is judged where the other is alike.
    """
    left, found = ranked.dropna(subset=["slowdown", "threads"]), {}
    starting = left[(left["clocks_per_block"] <= _QUICKEST_START_CLOCKS) & (left["slowdown"] >= CLEAR_EFFECT)]
    if len(starting):
        found["starts"] = Effect(starting["clocks_per_block"].median(), starting.index, starting["slowdown"].max())
        left = left.drop(starting.index)
    for cause in ("narrow", "occupancy", "small", "large"):
        rows = left["width"].clip(upper=WARP)  # only a row shorter than a warp splits it
        values, alike = {
            "narrow": (rows, left["threads"]),
            "occupancy": (left["occupancy"], rows),
            "small": (left["threads"], rows),
            "large": (-left["threads"], rows),
        }[cause]
        if effect := _clearest_split(left["slowdown"], values, values.dropna().unique(), alike):
            found[cause] = effect
            left = left.drop(effect.affected)
    return found


def of_variants(cases: pd.DataFrame, launches: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each harness variant's ranked configurations on the usual problem. `launches` has a kernel row by label."""
    swept = cases[cases["usual_problem"] & cases["tuning"].map(bool) & (cases["status"] != "skipped")]
    for _, shapes in swept.groupby("variant", sort=False):
        if len(shapes) > 1 and (shapes["status"] == "ok").any():
            yield rank(shapes.rename(columns={"sweep_samples": "samples"}).join(launches[_RESOURCES], on="label"))


def of_kernel(kernel: Kernel, device: Mapping[Any, Any]) -> pd.DataFrame:
    """The ranked shapes that were tried for a launch of the user's, its own first."""
    rows = [
        dict(zip(_LAUNCH, shape.block + shape.grid, strict=True))
        | {name: getattr(shape, name) for name in ("tuning", "registers", "shared_bytes", "reason")}
        | {
            "samples": shape.samples_ns,
            "duration_ns": median(shape.samples_ns or [math.nan]),
            "device": device["device"],
        }
        for shape in kernel.sweep
    ]
    return rank(of_launches(pd.DataFrame(rows), pd.DataFrame([device])))


def in_trace(kernels: pd.DataFrame, devices: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The ranked shapes of each kernel that was run on one problem with several block shapes.

    A trace lacks a kernel's arguments, so two signs must agree: the grids cover one extent, and the same other work
    runs between the launches. A network's layers may happen to share an extent, but not the kernels that feed them.
    """
    keys = ["device", "full_name"]
    shapes = kernels[[*keys, *_BLOCK]].drop_duplicates().groupby(keys, observed=True).size()
    for device, name in shapes[shapes >= _FEWEST_SHAPES].index:
        tried = _shapes_tried(kernels[kernels["device"] == device], name)
        while len(same := _largest_with_one_extent(_with_the_same_work_between(tried))) >= _FEWEST_SHAPES:
            used = 3 if (same["block_z"] > 1).any() else 2 if (same["block_y"] > 1).any() else 1
            blocks = [{"block": "x".join(map(str, block[:used]))} for block in same[_BLOCK].to_numpy()]
            yield rank(of_launches(same, devices).assign(tuning=pd.Series(blocks, same.index), reason=""))
            tried = tried.drop(same.index)


def _shapes_tried(kernels: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row for each of a kernel's shapes. `between` has hashes of the other kernels that ran before its launches."""
    own = (kernels["full_name"] == name).to_numpy()
    work = kernels[["full_name"]].assign(threads=kernels[_LAUNCH].to_numpy("int64").prod(axis=1))
    so_far = np.cumsum(pd.util.hash_pandas_object(work, index=False).to_numpy() * ~own)[own]
    launches = kernels[own].assign(between=np.diff(so_far, prepend=so_far[:1]))
    each = launches.groupby(_LAUNCH).agg(samples=("duration_ns", list), between=("between", set))
    shapes = kernels[own].drop_duplicates(_LAUNCH).join(each, on=_LAUNCH)
    return shapes[shapes["samples"].map(len) >= _FEWEST_LAUNCHES]


def _with_the_same_work_between(shapes: pd.DataFrame) -> pd.DataFrame:
    counts = Counter(work for between in shapes["between"] for work in between)
    usual = max(counts, key=counts.__getitem__, default=None)
    return shapes.loc[[usual in between for between in shapes["between"]]]


def _largest_with_one_extent(shapes: pd.DataFrame) -> pd.DataFrame:
    block, grid = shapes[_BLOCK].to_numpy("int64"), shapes[_GRID].to_numpy("int64")
    most, least = grid * block, (grid - 1) * block + 1
    best = shapes.iloc[:0]
    # A grid of a few blocks fits almost any extent, so it is no evidence of one.
    for extent in most[grid.prod(axis=1) >= WARP]:
        covering = shapes[((least <= extent) & (extent <= most)).all(axis=1)]
        if len(covering) > len(best):
            best = covering
    return best
