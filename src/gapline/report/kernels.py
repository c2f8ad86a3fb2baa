"""What a report says of each kernel that matters: its launch, and what bounds it."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from gapline.analysis.kernels import KernelVerdict
from gapline.base.prose import Text, code, say, sentences
from gapline.base.units import byte_size, duration, percent, plural
from gapline.report import counters
from gapline.report.blocks import Page, Table, column, heading, page, table
from gapline.report.kernel_source import source_with_notes
from gapline.report.names import name
from gapline.report.sweeps import own_sweep
from gapline.store.kernels import Kernel
from gapline.trace.rates import WARP

_PARTS = {
    "memory": ("memory", "the bandwidth of the card's memory"),
    "cache": ("L1 cache", "its passes through the L1 cache and shared memory"),
    "stores": ("stores", "its stores, each of which goes through to the L2 cache"),
    "instructions": ("instructions", "the number of its instructions"),
    "float64": ("float64", "its arithmetic in float64"),
    "special": ("functions", "its divisions, roots and other functions"),
    "atomics": ("atomics", "its atomics, which take turns"),
    "starts": ("block starts", "the rate at which the GPU can start its many blocks"),
}
_PAST_THE_PEAK = 1.15  # of what a copy reaches. A kernel that only reads can come this close to the card's sheet
_NEXT_TO_NOTHING = 0.005  # of the bandwidth, which would be shown as none


def _shape(lengths: Sequence[int]) -> str:
    used = max((at for at, length in enumerate(lengths) if length > 1), default=0)
    return "×".join(f"{length:,}" for length in lengths[: used + 1])


def _bound_cell(verdict: KernelVerdict) -> str:
    if verdict.counted:
        return counters.bound_in_brief(verdict.counted)
    return _PARTS[verdict.bound[0]][0] if verdict.bound else "not known"


def _verdicts_table(verdicts: Sequence[KernelVerdict]) -> Table | None:
    return table(
        column("Kernel", (name(each.name, 48) for each in verdicts)),
        column(
            "Source", (code(each.own.defined) if each.own and each.own.defined else "not known" for each in verdicts)
        ),
        column("A launch", (each.ns for each in verdicts), "duration"),
        column("Of a step", (each.share for each in verdicts), "share"),
        column("Grid", (_shape(each.grid) for each in verdicts)),
        column("Block", (_shape(each.block) for each in verdicts)),
        column("Registers", (each.registers if each.registers >= 0 else None for each in verdicts), "count"),
        column("Shared", (each.shared_bytes if each.shared_bytes >= 0 else None for each in verdicts), "bytes"),
        column("Occupancy", (each.occupancy for each in verdicts), "share"),
        column("Must move", (each.bytes_to_move for each in verdicts), "bytes"),
        column("Of the bandwidth", (each.bandwidth_share for each in verdicts), "share"),
        column("Bound by", map(_bound_cell, verdicts)),
    )


def what_bounds(verdict: KernelVerdict) -> Text:
    """In a sentence or two, for a kernel that is the user's own or was counted."""
    subject, own = name(verdict.name, 64), verdict.own
    if verdict.counted:
        bound = say("{} is {}.", subject, counters.bound(verdict.counted))
    elif verdict.bound:
        bound = say("{} is bound by {}.", subject, _PARTS[verdict.bound[0]][1])
    elif (threads := math.prod(verdict.grid) * math.prod(verdict.block)) < WARP * verdict.device["sm_count"]:
        said = "{} has only {} in all, which is less than a warp for each of the GPU's {} multiprocessors."
        bound = say(said, subject, plural(threads, "thread"), verdict.device["sm_count"])
    else:
        ask = (
            "Nsight Compute gave no counters for it" if verdict.counters_tried else "`gapline run --counters` can tell"
        )
        bound = say("What bounds {} is not known, as {}. {}.", subject, say(_why_unknown(own)), say(ask))
    if not own or math.isnan(verdict.bandwidth_share):
        return bound
    about = "about " * own.guessed
    share = f"{percent(min(verdict.bandwidth_share, 1))} of what the card's memory can do"
    if verdict.bandwidth_share > _PAST_THE_PEAK:
        share = "more than the card's memory can do, so some of that stays in the cache"
    moves = f"It must move {about}{byte_size(verdict.bytes_to_move)}, and in {duration(verdict.ns)} that is {share}."
    if verdict.bandwidth_share < _NEXT_TO_NOTHING:
        moves = f"It must move only {about}{byte_size(verdict.bytes_to_move)} of the card's memory."
    return sentences(bound, moves, _why_its_shape_stays(own) if verdict.bound and verdict.bound[0] == "starts" else "")


def _why_unknown(own: Kernel | None) -> str:
    if not own:
        return "gapline does not have its code"
    if own.unknown:
        return own.unknown
    if own.has_tensor_work:
        return "gapline does not count the work of the tensor cores"
    if own.guessed or any(access.by_data for access in own.accesses):
        return "its data decides where it goes or what it reaches"
    return "its code keeps no part of the card near its limit. It may be waiting, with too few warps to hide that"


def _why_its_shape_stays(own: Kernel) -> Text | str:
    if not own.shape_matters or own.free_axes:
        return ""
    where = say(" ({})", code(own.shape_matters_at)) if own.shape_matters_at else ""
    return say(
        "Larger blocks would change what it computes, as {}{}, so its code must change first.", own.shape_matters, where
    )


def kernels_section(verdicts: Sequence[KernelVerdict], line_text: Callable[[str], str]) -> Page:
    unexplained = any(not (each.own or each.counted or each.counters_tried) for each in verdicts)
    figures = (f"kernel-{number}" for number in count(1))
    return page(
        bool(verdicts) and [heading(2, "Inside the kernels"), _verdicts_table(verdicts)],
        unexplained
        and say(
            "gapline reads the code of your own Numba, CuPy and Triton kernels, as `gapline run` sees them launched. "
            "For any other, `gapline run --counters` says what bounds it."
        ),
        (
            [
                heading(3, name(each.name, 64)),
                what_bounds(each),
                source_with_notes(each, line_text),
                _sweep(each, figures),
            ]
            for each in verdicts
            if each.own or each.counted
        ),
    )


def _sweep(verdict: KernelVerdict, figures: Iterator[str]) -> Page:
    own = verdict.own
    if own and own.sweep:
        return own_sweep(own, verdict.device, next(figures))
    return page(bool(own and own.not_swept) and f"No other shape was tried, as {own and own.not_swept}.")
