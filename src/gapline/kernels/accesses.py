"""What the addresses of a warp's threads cost: sectors, passes through the cache, conflicts and collisions."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import replace

from gapline.kernels.ptx.code import Instruction
from gapline.kernels.ptx.machine import Machine, Site, Visit
from gapline.kernels.ptx.threads import WARP, Threads
from gapline.store.kernels import Access

SECTOR, LINE, BANKS, WORD = 32, 128, 32, 4  # a sector, a cache line and a bank's word are in bytes

_FEWEST_RETURNS = 3  # to one address. Setting it to 0 and then to the result is no accumulation
_AMOUNTS = ("requests", "bytes", "sectors", "passes", "updates")
_ATOMIC_OPERATIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")
_NOBODY = np.iinfo(np.int64).max


def accesses_of(machine: Machine, location: Callable[[Instruction], str]) -> list[Access]:
    sites = [site for site in machine.sites.values() if site.region.space in ("global", "shared", "local")]
    sites = _as_vectors(sites)
    returned_to = _returned_to(sites)
    alike = defaultdict(list)
    for site in sites:
        access = _measured(site, machine, location(site.instruction), site in returned_to)
        kind = access.location, access.op, access.space, access.array, access.by_data, access.repeated, access.operation
        alike[*kind, access.steps, access.in_every_block].append(access)
    return [_summed(same) for same in alike.values()]


def _as_vectors(sites: list[Site]) -> list[Site]:
    """The assembler joins a thread's accesses to neighbouring words of shared memory, where they are aligned."""

    def key(site: Site, offset: int) -> Hashable:
        base, own = site.instruction.addresses[0]
        return site.block, site.op, site.width, base, own + offset

    shared = {key(site, 0): site for site in sites if site.region.space == "shared" and site.op != "atomic"}
    joined: set[Site | None] = set()
    for site, width in product(shared.values(), (16, 8)):
        others = {shared.get(key(site, offset)) for offset in range(site.width, width, site.width)}
        aligned = not any((visit.addresses[visit.active] % width).any() for visit in site.visits)
        if others and aligned and None not in others and not joined & {site, *others}:
            joined |= others
            site.width = width
    return [site for site in sites if site not in joined]


def _returned_to(sites: list[Site]) -> set[Site]:
    """The sites whose threads keep coming back to one address, which a register could stand in for. It cannot where
    they also keep reading others of the same array, since those may be what other threads store."""

    def target(visit: Visit) -> bytes:
        return visit.addresses[visit.active].tobytes()

    returns = Counter((site.op, target(visit)) for site in sites for visit in site.visits)
    found = {site for site in sites if returns[site.op, target(site.visits[0])] >= _FEWEST_RETURNS}
    found -= {site for site in found if "volatile" in site.instruction.modifiers}
    looped = (site for site in sites if site.op == "load" and len(site.visits) >= _FEWEST_RETURNS)
    read_elsewhere = {site.region for site in looped if not returns["store", target(site.visits[0])]}
    return {site for site in found if site.op != "store" or site.region not in read_elsewhere}


def _summed(same: list[Access]) -> Access:
    amounts: dict[str, Any] = {name: round(sum(getattr(each, name) for each in same)) for name in _AMOUNTS}
    targets = min(
        sum(each.targets for each in same),
        max(same[0].array_bytes // same[0].width, 1) if same[0].array_bytes else math.inf,
    )
    return replace(same[0], **amounts, targets=round(targets), guessed=any(each.guessed for each in same))


def _measured(site: Site, machine: Machine, location: str, repeated: bool) -> Access:
    threads, region, by_data = machine.threads, site.region, any(visit.made_up for visit in site.visits)
    # A row for each request, with the addresses in rising order and those of idle threads last.
    rows = np.concatenate([np.where(visit.active, visit.addresses.astype(np.int64), _NOBODY) for visit in site.visits])
    rows = np.sort(rows.reshape(-1, WARP), axis=1)
    rows = rows[rows[:, 0] != _NOBODY]
    scale = machine.runs[site.block.order].sum() / site.warps * threads.scale
    lanes = (rows != _NOBODY).sum(axis=1)
    wanted = (lanes if by_data and region.space == "global" else _firsts(rows, 1).sum(axis=1)) * site.width
    sectors, passes = np.ceil(wanted / SECTOR), np.ceil(wanted / LINE)
    if region.space == "local":  # each thread's words lie beside those of the others, so only equal offsets coalesce
        passes = _firsts(rows, 1).sum(axis=1) * math.ceil(site.width / WORD)
        wanted = lanes * site.width
        sectors = np.maximum(np.ceil(wanted / SECTOR), passes)
    elif region.space == "shared" and not by_data:
        passes = np.maximum(passes, _deepest_bank(rows))
    elif not by_data:
        sectors, passes = (_firsts(rows, unit).sum(axis=1) for unit in (SECTOR, LINE))
    in_every_block = not by_data and _is_in_every_block(site.visits[0], threads)
    access = Access(
        location=location,
        op=site.op,  # type: ignore[arg-type]
        space=region.space,  # type: ignore[arg-type]
        array=region.name if region.space == "global" else _declared_name(region.name),
        array_bytes=region.size,
        width=site.width,
        requests=scale * len(rows),
        bytes=scale * wanted.sum(),
        sectors=scale * sectors.sum(),
        passes=scale * passes.sum(),
        steps=(None, None, None) if by_data else tuple(_steps(site.visits[0], threads)),  # type: ignore[arg-type]
        by_data=by_data,
        guessed=site.block in machine.guessed,
        repeated=repeated and region.space == "global",
        in_every_block=in_every_block and region.space == "global",
    )
    if site.op != "atomic":
        return access
    updates = scale * lanes.sum()
    words = [word for word in site.instruction.modifiers if word in _ATOMIC_OPERATIONS]
    targets = updates if by_data else _targets(site, rows, updates, 1 if in_every_block else threads.scale)
    return replace(access, operation=".".join([*words, site.instruction.types[-1]]), updates=updates, targets=targets)


def _declared_name(mangled: str) -> str:
    """C++ ends the name of a kernel's shared array with the one that it was given. The other compilers drop that."""
    found = re.fullmatch(r"_ZZ.*E\d+([A-Za-z_]\w*)", mangled)
    return found[1] if found else ""


def _firsts(rows: np.ndarray, unit: int) -> np.ndarray:
    """Flags the first address in each unit of memory that a request reaches."""
    return (np.diff(rows // unit, axis=1, prepend=-1) != 0) & (rows != _NOBODY)


def _is_in_every_block(visit: Visit, threads: Threads) -> bool:
    """Threads with one place in their blocks have one address, wherever two of them get here."""
    addresses, active = (each.reshape(len(threads.blocks), -1) for each in (visit.addresses, visit.active))
    same = addresses == np.where(active, addresses, 0).max(axis=0)
    return bool(active.sum(axis=0).max() > 1 and same[active].all())


def _deepest_bank(rows: np.ndarray) -> np.ndarray:
    """The most words that a request wants from one bank. Threads that want the same word share it."""
    request, lane = np.nonzero(_firsts(rows, WORD))
    counts = np.bincount(request * BANKS + rows[request, lane] // WORD % BANKS, minlength=len(rows) * BANKS)
    return counts.reshape(-1, BANKS).max(axis=1)


def _steps(visit: Visit, threads: Threads) -> Iterator[int | None]:
    for own, following in threads.neighbours:
        both = visit.active[own] & visit.active[following]
        steps = np.sort((visit.addresses[following[both]] - visit.addresses[own[both]]).astype(np.int64))
        yield int(steps[len(steps) // 2]) if len(steps) else None


def _targets(site: Site, rows: np.ndarray, updates: float, blocks: float) -> float:
    """Each of the `blocks` that these stand for has as many of its own. So has each turn, if a loop moves on."""
    distinct, first = len(np.unique(rows[rows != _NOBODY])), site.visits[0]
    stays = distinct == len(np.unique(first.addresses[first.active]))
    return distinct * blocks if stays or blocks == 1 else updates * distinct / (rows != _NOBODY).sum()
