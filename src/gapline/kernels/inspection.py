"""Joins the launches that the probe noted to the kernels of the trace, and judges and sweeps those that matter."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from gapline.base.errors import GaplineError
from gapline.edits.sources import Sources
from gapline.kernels.bounds import card_of
from gapline.kernels.judge import judge
from gapline.kernels.launch import Binary, NotedLaunch, binary_of, noted_in
from gapline.kernels.names import named_like
from gapline.kernels.sweep import run as sweep
from gapline.store.kernels import Kernel
from gapline.trace.kernel_names import short_name
from gapline.trace.model import Trace
from gapline.trace.rates import rates_of
from trace_tables.schema import LAUNCH_SHAPE

SHAPE = list(LAUNCH_SHAPE)

_SMALLEST_SHARE = 0.04  # of all kernels' time, and so a little under the share of a step that gets a kernel judged
_JUDGING_S = 1.5  # no more kernels are begun after this, as judging may add 2 s to a run


def inspect(
    trace: Trace,
    noted: Path,
    sources: Sources,
    say: Callable[[str], None],
    turn: Callable[[], AbstractContextManager[Any]] | None,
) -> list[Kernel]:
    """`noted` is the probe's folder. `turn` keeps the GPU free for a sweep."""
    kernels: list[Kernel] = []
    launches, judging_s = list(noted_in(noted)), 0.0
    for row in _longest(trace.kernels) if launches else ():
        if any(row["full_name"] == each.full_name for each in kernels) or not (fitting := launches_like(row, launches)):
            continue
        device = _device(trace, row)
        began = time.monotonic()
        kernel, binary = judged(row, fitting, device, sources, late=judging_s > _JUDGING_S)
        judging_s += time.monotonic() - began
        if binary and (card := card_of(device, rates_of(device, {}))):
            why = sweep.why_not(kernel, fitting[0], card, row["ns"])
            if turn and not why:
                say(f"trying other shapes for {short_name(kernel.full_name)}, in a process of its own.")
                with turn():
                    kernel = sweep.swept(kernel, fitting[0], binary, row["ns"])
            else:
                kernel = replace(kernel, not_swept=why or "the program had the GPU")
        kernels += [kernel] if kernel.defined or fitting[0].called_by_user else []
    return kernels


def inspect_cases(trace: Trace, main_kernels: pd.DataFrame, noted: Path, sources: Sources) -> Iterator[Kernel]:
    """Of a workload. `main_kernels` has a row of the trace for each case, by its label."""
    launches = list(noted_in(noted))
    for label, row in main_kernels.to_dict("index").items():
        if fitting := launches_like(row, [each for each in launches if each.case == label]):
            kernel, _ = judged(row, fitting, _device(trace, row), sources)
            yield from [kernel] if kernel.defined else []


def _device(trace: Trace, row: dict[Any, Any]) -> dict[Any, Any]:
    return trace.devices.set_index("device").loc[row["device"]].to_dict()


def _longest(kernels: pd.DataFrame) -> Iterator[dict[Any, Any]]:
    """The shapes of each kernel that matters, from the one that takes most time."""
    keys = ["full_name", *SHAPE, "registers", "shared_bytes", "device"]
    shapes = kernels.groupby(keys, observed=True)["duration_ns"].agg(total_ns="sum", ns="median").reset_index()
    shapes["all_ns"] = shapes.groupby("full_name", observed=True)["total_ns"].transform("sum")
    shapes = shapes[shapes["all_ns"] >= _SMALLEST_SHARE * shapes["total_ns"].sum()]
    yield from shapes.sort_values(["all_ns", "total_ns"], ascending=False).to_dict("records")


def launches_like(row: dict[Any, Any], launches: Sequence[NotedLaunch]) -> list[NotedLaunch]:
    """Of a row of the trace's kernels. Those of a steady step count before those of the program's start."""
    shape = tuple(row[axis] for axis in SHAPE)
    same = named_like(
        row["full_name"], [each for each in launches if each.grid + each.block == shape], lambda each: each.entry
    )
    return sorted([each for each in same if each.inspected_ns] or same, key=lambda each: -each.inspected_ns)


def judged(
    row: dict[Any, Any], fitting: Sequence[NotedLaunch], device: dict[Any, Any], sources: Sources, *, late: bool = False
) -> tuple[Kernel, Binary | None]:
    launch = fitting[0]
    known = Kernel(
        full_name=row["full_name"],
        language=launch.kind,
        grid=launch.grid,
        block=launch.block,
        registers=int(row["registers"]),
        shared_bytes=int(row["shared_bytes"]),
        case=launch.case,
        defined=":".join(map(str, launch.defined or ())),
        launched=tuple(f"{path}:{line}" for path, line in launch.callers),
    )
    if len({(each.source, each.ptx) for each in fitting}) > 1:
        return replace(known, unknown="several kernels have its name and its shape"), None
    if late:
        return replace(known, unknown="longer kernels took the time that there is for judging"), None
    try:
        binary = binary_of(launch, f"sm_{device['compute_major']}{device['compute_minor']}")
        return judge(known, launch, binary, sources), binary
    except GaplineError as error:
        return replace(known, unknown=str(error)), None
    except (ArithmeticError, LookupError, TypeError, ValueError):  # PTX grows with each release. The report must go on
        return replace(known, unknown="its PTX has something that gapline cannot follow"), None
