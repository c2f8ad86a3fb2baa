"""From a noted launch to what is stored of it."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from msgspec.structs import replace

from gapline.base.locations import split_location
from gapline.edits.sources import Sources
from gapline.kernels import spills
from gapline.kernels.accesses import accesses_of
from gapline.kernels.instructions import TENSOR_OPS, lines_of
from gapline.kernels.launch import Binary, NotedLaunch, parameter_bytes
from gapline.kernels.locate import Locator
from gapline.kernels.ptx.code import Code, Instruction
from gapline.kernels.ptx.machine import Machine
from gapline.kernels.ptx.memory import Argument
from gapline.kernels.ptx.threads import AXES, Threads
from gapline.kernels.shape_dependence import dependence, knows_its_warp
from gapline.kernels.tiles import tiling
from gapline.store.kernels import Kernel

_CAP = r"max_registers|maxrregcount|maxnreg|launch_bounds"
_LONGEST_SIDE = 1024  # of a block, and so the most by which another shape's grid can overshoot


def judge(known: Kernel, launch: NotedLaunch, binary: Binary, sources: Sources) -> Kernel:
    """Adds what the code says to what the trace knows of a kernel."""
    code, locator = binary.code, Locator(sources, launch)
    places = cache(locator.location)
    defined = ":".join(map(str, launch.defined)) if launch.defined else ""
    defined = defined or next(filter(None, (places(each.places) for each in code.instructions)), "")

    def location(instruction: Instruction) -> str:
        return places(instruction.places) or defined

    launch = replace(launch, arrays=list(named_arrays(launch, code)))
    known = replace(
        known, defined=_past_decorators(defined, locator), local_bytes=launch.local_bytes, arguments=launch.types
    )
    if launch.kind == "triton":
        tiles = tiling(launch.ttir)
        lengths, written = tiles.sizes, launch.recipe["constants"].items()
        constants = {name: int(value) for name, value in written if value in map(str, lengths.values())}
        known = replace(known, free_axes="".join(sorted(lengths)), shape_matters=tiles.why)
        known = replace(known, tile=lengths, constants=constants)
    else:
        free, strided, why, where = dependence(code)
        known = replace(known, free_axes=free, shape_matters=why, shape_matters_at=location(where) if where else "")
        lengths = {axis: launch.block[AXES.index(axis)] for axis in free if axis not in strided}
    with ThreadPoolExecutor(1) as beside:  # nvdisasm is a process of its own
        spilled = (
            beside.submit(spills.machine_code, binary.cubin_with_lines, launch.entry) if launch.local_bytes else None
        )
        machine = Machine(code, Threads(launch.grid, launch.block), parameter_bytes(launch, code), launch.arrays).run()
    if not machine.finished:
        return replace(known, unknown="its loops are too many to follow")
    used = {site.region.array for site in machine.sites.values()}
    return replace(
        known,
        lines=tuple(lines_of(machine, location, locator, spilled.result() if spilled else {})),
        accesses=tuple(accesses_of(machine, location)),
        guessed=bool(machine.guessed),
        unknown="gapline does not follow its textures or bulk copies" * any(map(_is_unfollowed, code.instructions)),
        guarded_axes="".join(axis for axis in lengths if _is_guarded(launch, code, axis, lengths[axis])),
        has_float64_data=any(launch.arrays[at].dtype in ("float64", "complex128") for at in used if at is not None),
        has_tensor_work=any(each.op in TENSOR_OPS for each in code.instructions),
        knows_its_warp=knows_its_warp(code),
        register_cap=_register_cap(launch, code, locator, defined),
    )


def _is_unfollowed(instruction: Instruction) -> bool:
    return instruction.op in ("tex", "tld4", "suld", "sust") or (
        instruction.op == "cp" and "bulk" in instruction.modifiers
    )


def _past_decorators(location: str, locator: Locator) -> str:
    path, number = split_location(location)
    if not locator.text(location).startswith("@"):
        return location
    lines = enumerate(locator.lines_of(path)[number:], number + 1)
    return next((f"{path}:{at}" for at, line in lines if line.lstrip().startswith("def ")), location)


def named_arrays(launch: NotedLaunch, code: Code) -> Iterator[Argument]:
    """PTX has no names for the parameters of C++, so they are read from the source, for the report's words alone."""
    function = re.sub(r"^_Z(\d+)(.*)", lambda found: found[2][: int(found[1])], launch.entry)
    declared = re.search(rf"\b{re.escape(function)}\s*\(([^()]*)\)\s*\{{", launch.source)
    names = (
        [(re.findall(r"\w+", each.partition("[")[0]) or [""])[-1] for each in declared[1].split(",")]
        if declared
        else []
    )
    values = [int.from_bytes(each[:8], "little") for each in parameter_bytes(launch, code)]
    for array in launch.arrays:
        at = values.index(array.address) if array.address in values else 0
        yield replace(array, name=array.name or (names[at] if len(names) == len(values) else f"#{at + 1}"))


def _is_guarded(launch: NotedLaunch, code: Code, axis: str, length: int) -> bool:
    """Runs blocks that lie just past the grid's end, beside its first, its middle and its last."""
    along, grid = AXES.index(axis), launch.grid
    beside = [[0, 0, 0], [each // 2 for each in grid], [each - 1 for each in grid]]
    past = (0, max(_LONGEST_SIDE // length - 1, 0))
    blocks = {
        tuple(grid[at] + more if at == along else other[at] for at in range(3)) for other in beside for more in past
    }
    threads = Threads(grid, launch.block, sorted(blocks))  # type: ignore[arg-type]
    machine = Machine(code, threads, parameter_bytes(launch, code), launch.arrays).run()
    writes_or_reads = (site.region.space == "global" for site in machine.sites.values())
    return machine.finished and not machine.guessed and not any(writes_or_reads)


def _register_cap(launch: NotedLaunch, code: Code, locator: Locator, defined: str) -> str:
    """The compiler's options tell that there is one. Its line is the nearest that spells it."""
    if not (launch.register_cap or code.caps_registers or re.search(_CAP, " ".join(launch.options))):
        return ""
    for path, number in filter(None, [split_location(defined) if defined else None, *launch.callers]):
        if found := [at for at, line in enumerate(locator.lines_of(path), 1) if re.search(_CAP, line)]:
            return f"{path}:{min(found, key=lambda at: abs(at - number))}"
    return defined
