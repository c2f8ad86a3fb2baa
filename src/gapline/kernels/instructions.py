"""How many instructions of each sort a launch runs on each line."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from gapline.base.locations import split_location
from gapline.kernels.locate import Locator
from gapline.kernels.ptx.code import CompiledLine, Instruction
from gapline.kernels.ptx.machine import Machine
from gapline.store.kernels import KernelLine

TENSOR_OPS = ("mma", "wmma", "wgmma", "tcgen05")

_FREE = ("mov", "cvta", "label")  # the assembler folds these into others
_SPECIAL = ("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "div", "rem")
_FLOAT64 = ("add", "sub", "mul", "fma", "mad", "min", "max", "setp")
# No unit divides or takes a root exactly. These are the lengths of the routines that do, on their usual path.
_ROUTINES = {"f32": 8, "f64": 16, "s32": 18, "u32": 16, "s64": 60, "u64": 60}
_FLOAT64_IN_A_ROUTINE = 8


def _costs(instruction: Instruction) -> dict[str, float]:
    op, kinds = instruction.op, instruction.types
    are_floats = [kind[0] == "f" for kind in kinds]
    is_free = op in _FREE and not (kinds == ["f64"] and instruction.operands[0].startswith("0d"))
    if is_free or instruction.space == "param" or (op == "cvt" and not any(are_floats)):
        return {}
    if op == "cvt":
        return {
            "instructions": 1,
            "conversions" if "f64" in kinds else "special": "f64" in kinds or not all(are_floats),
        }
    if op in _SPECIAL:
        exact = not {"approx", "full"} & set(instruction.modifiers)
        length = _ROUTINES.get(kinds[0], 1) if exact else 1
        return {"instructions": length, "special": 1, "float64": _FLOAT64_IN_A_ROUTINE * (exact and kinds[0] == "f64")}
    if kinds[0] == "f64":  # a constant of 64 bits takes an instruction to load
        constants = sum(name.startswith("0d") for name in instruction.operands)
        return {"instructions": 1 + constants, "float64": op in _FLOAT64}
    return {"instructions": 2 if kinds[0].endswith("64") and not instruction.addresses else 1}


def lines_of(
    machine: Machine,
    location: Callable[[Instruction], str],
    locator: Locator,
    machine_code: Mapping[tuple[tuple[CompiledLine, ...], bool], int],
) -> list[KernelLine]:
    totals: dict[str, Any] = defaultdict(Counter)
    of_arrays = {site.instruction for site in machine.sites.values() if site.region.space == "local"}
    for block, runs in zip(machine.blocks, machine.runs.sum(axis=1) * machine.threads.scale, strict=True):
        for instruction in block.instructions:
            own = totals[location(instruction)]
            own.update({name: cost * runs for name, cost in _costs(instruction).items()})
            own["most runs"] = max(own["most runs"], runs)
            own["has arrays"] |= instruction in of_arrays or instruction.space == "local"
    for (places, is_local), count in machine_code.items():
        totals[location(Instruction("", (), places=places))]["local" if is_local else "other"] += count
    lines, warps = [], machine.runs[0].sum() * machine.threads.scale
    for where, own in totals.items():
        # The assembler unrolls loops as it likes, so there spills are counted in proportion to the rest of their line.
        runs = own["instructions"] / max(own["other"], 1) if own["most runs"] > warps else own["most runs"] or warps
        own["spills"] = 0 if own["has arrays"] else runs * own["local"]
        amounts = {name: round(own[name]) for name in ("instructions", "float64", "conversions", "special", "spills")}
        lines += [KernelLine(location=where, text=locator.text(where), **amounts)] if any(amounts.values()) else []
    return sorted(lines, key=lambda line: split_location(line.location))
