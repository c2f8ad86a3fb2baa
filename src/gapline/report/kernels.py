"""What a report says of each kernel that matters: its launch, what bounds it, and its source with notes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from gapline.analysis.kernels import KernelVerdict
from gapline.base.prose import Text, code, say, sentences
from gapline.base.units import byte_size, duration, percent
from gapline.kernels.mistakes import fewest_passes
from gapline.report import counters
from gapline.report.blocks import Excerpt, Page, Table, column, excerpt, heading, page, table
from gapline.report.names import name
from gapline.report.sweeps import own_sweep
from gapline.store.kernels import Access, Kernel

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
_NOTED_SHARE = 0.1  # of a kernel's instructions or passes, from which a line gets a note
_PAST_THE_PEAK = 1.15  # of what a copy reaches. A kernel that only reads can come this close to the card's sheet
_WASTEFUL = 1.9  # times the fewest passes


def _shape(lengths: Sequence[int]) -> str:
    used = max((at for at, length in enumerate(lengths) if length > 1), default=0)
    return "×".join(f"{length:,}" for length in lengths[: used + 1])


def _bound_cell(verdict: KernelVerdict) -> str:
    if verdict.counted:
        return counters.bound_in_brief(verdict.counted)
    return _PARTS[verdict.bound[0]][0] if verdict.bound else "not known"


def kernels_table(verdicts: Sequence[KernelVerdict]) -> Table | None:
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
    else:
        bound = say("What bounds {} is not known, as {}.", subject, say(_why_unknown(own)))
    if not own or math.isnan(verdict.bandwidth_share):
        return bound
    about = "about " * own.guessed
    share = f"{percent(min(verdict.bandwidth_share, 1))} of what the card's memory can do"
    if verdict.bandwidth_share > _PAST_THE_PEAK:
        share = "more than the card's memory can do, so some of that stays in the cache"
    moves = f"It must move {about}{byte_size(verdict.bytes_to_move)}, and in {duration(verdict.ns)} that is {share}."
    return sentences(bound, moves, _why_its_shape_stays(own) if verdict.bound and verdict.bound[0] == "starts" else "")


def _why_unknown(own: Kernel | None) -> str:
    ask = "`gapline run --counters` can tell"
    if not own:
        return f"gapline does not have its code. {ask}"
    if own.unknown:
        return f"{own.unknown}. {ask}"
    if own.has_tensor_work:
        return f"gapline does not count the work of the tensor cores. {ask}"
    if own.guessed or any(access.by_data for access in own.accesses):
        return f"its data decides where it goes or what it reaches. {ask}"
    return (
        f"its code keeps no part of the card near its limit. It may be waiting, with too few warps to hide that. {ask}"
    )


def _why_its_shape_stays(own: Kernel) -> Text | str:
    if not own.shape_matters or own.free_axes:
        return ""
    where = say(" ({})", code(own.shape_matters_at)) if own.shape_matters_at else ""
    return say(
        "Larger blocks would change what it computes, as {}{}, so its code must change first.", own.shape_matters, where
    )


def _access_note(access: Access) -> Text:
    verb = {"load": "reads", "store": "writes", "atomic": "updates"}[access.op]
    array = code(access.array) if access.array[:1] not in ("", "#") else f"{access.space} memory"
    if access.by_data:
        return say("{} {} where its data says", verb, array)
    passes, fewest = access.passes / access.requests, fewest_passes(access) / access.requests
    unit = "cache lines" if access.space == "global" else "passes"
    return say("a warp {} {} in {:.3g} {}, where {:.3g} would do", verb, array, passes, unit, fewest)


def _notes(verdict: KernelVerdict, own: Kernel) -> dict[str, list[Text | str]]:
    notes: dict[str, list[Text | str]] = defaultdict(list)
    for mistake in verdict.mistakes:
        for location in (
            mistake.locations[: 1 if mistake.form == "capped" else 3] if mistake.pattern != "block_shape" else ()
        ):
            notes[location].append(code(mistake.pattern))
    total = max(sum(line.instructions for line in own.lines), 1)
    for line in (line for line in own.lines if line.instructions >= _NOTED_SHARE * total):
        notes[line.location].append(f"{percent(line.instructions / total)} of its instructions")
    passes = sum(access.passes for access in own.accesses)
    for access in (access for access in own.accesses if access.requests and access.passes >= _NOTED_SHARE * passes):
        if access.by_data or access.passes >= _WASTEFUL * fewest_passes(access):
            notes[access.location].append(_access_note(access))
    for counted in verdict.counted.lines if verdict.counted else ():
        notes[counted.location] += counters.of_line(counted)
    return {location: list(dict.fromkeys(each)) for location, each in notes.items() if location and each}


def source_with_notes(verdict: KernelVerdict, line_text: Callable[[str], str]) -> Iterator[Excerpt | None]:
    """From the user's files while those still have the lines that were compiled, and else from those lines alone."""
    if not (own := verdict.own):
        return
    notes, compiled = _notes(verdict, own), {line.location: line.text for line in own.lines}
    is_current = all(line_text(location).strip() == text for location, text in compiled.items() if location)
    for file in dict.fromkeys(location.rpartition(":")[0] for location in notes):
        numbered = {
            int(at.rpartition(":")[2]): notes.get(at, []) for at in {*notes, *compiled} if at.rpartition(":")[0] == file
        }
        locations = [f"{file}:{number}" for number in range(min(numbered), max(numbered) + 1)]
        source = "\n".join(line_text(each) if is_current else compiled.get(each, "") for each in locations)
        noted = {number: each for number, each in numbered.items() if each}
        yield excerpt(
            file,
            source,
            noted,
            first_line=min(numbered),
            language="python" if own.language in ("numba", "triton") else "cuda",
        )


def kernels_section(verdicts: Sequence[KernelVerdict], line_text: Callable[[str], str]) -> Page:
    unexplained = any(not (each.own or each.counted) for each in verdicts)
    figures = (f"kernel-{number}" for number in count(1))
    return page(
        bool(verdicts) and [heading(2, "Inside the kernels"), kernels_table(verdicts)],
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
