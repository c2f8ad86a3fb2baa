"""Nsight Compute's counters in words."""

from collections.abc import Iterator

from gapline.analysis import counters
from gapline.base.prose import Text, listing, say
from gapline.base.units import number, percent
from gapline.store.counters import CountedLine, Launch

_NEITHER = "memory and the multiprocessors reach only {memory} and {arithmetic} of their peaks"
_UNITS = {
    "float64": "its arithmetic in float64",
    "tensor": "the tensor cores",
    "special": "its conversions, divisions and other functions",
    "arithmetic": "arithmetic",
    "instructions": "the number of its instructions",
    "requests": "the number of its loads, stores and shuffles",
    "multiprocessors": "a unit of the multiprocessors, for arithmetic or for loads and stores",
}
_BOUNDS = {
    "memory": "bound by memory: it draws {dram} of the peak bandwidth, so only moving fewer bytes will help much",
    "cache": "bound by the caches or shared memory, at {memory} of their peak, while device memory is at {dram}",
    "caches or memory": "bound by the caches or memory, at {memory} of their peak",
    **{unit: f"bound by {words}, at {{arithmetic}} of the peak{{beside}}" for unit, words in _UNITS.items()},
    "grid": "bound by occupancy, as its grid is too small to fill the GPU: " + _NEITHER,
    "occupancy": "bound by occupancy: with {occupancy} of the warps resident, " + _NEITHER,
    "latency": "bound by latency: {occupancy} of the warps are resident but mostly waiting, and " + _NEITHER,
}
_IN_BRIEF = {"special": "functions", "tensor": "tensor cores", "requests": "loads and stores", "grid": "a small grid"}
_HANDICAPS = {
    "dram": "moves {ratio} times as much through device memory",
    "l2": "asks {ratio} times as much of the L2 cache",
    "instructions": "runs {ratio} times as many instructions",
    "occupancy": "keeps {slow} of the warps resident against {best}",
}


def bound(launch: Launch) -> str:
    shares = {share: percent(getattr(launch, share) or 0) for share in ("memory", "dram", "arithmetic", "occupancy")}
    beside = "" if launch.dram is None else f", with device memory at {shares['dram']}"
    return _BOUNDS[counters.bound_by(launch)].format(**shares, beside=beside)


def bound_in_brief(launch: Launch) -> str:
    return _IN_BRIEF.get(part := counters.bound_by(launch), part)


def of_line(line: CountedLine) -> Iterator[str]:
    amounts = [
        ("sectors", line.sectors, line.fewest_sectors),
        ("passes through shared memory", line.passes, line.fewest_passes),
    ]
    for what, amount, fewest in amounts:
        if amount > fewest > 0:
            yield f"counted: {round(amount):,} {what}, {number(amount / fewest)} times the fewest"


def against_the_best(shape: Text, slow: Launch, best: Launch) -> Text:
    shares = {"slow": percent(slow.occupancy), "best": percent(best.occupancy)}
    found = [
        _HANDICAPS[each].format(ratio=number(ratio), **shares) for each, ratio in counters.handicaps(slow, best).items()
    ]
    if not found:
        return say(
            "The counters do not say why {} is slower: its traffic, instructions and occupancy are no worse.", shape
        )
    return say("Against the best, {} {}.", shape, listing(found))
