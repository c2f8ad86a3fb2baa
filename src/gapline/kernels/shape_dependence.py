"""Whether a kernel's meaning depends on its block's shape, from its PTX.

It does not, along an axis, if the thread's and the block's index only ever count as `blockIdx * blockDim + threadIdx`,
and their lengths as `gridDim * blockDim`, and threads share nothing. Any shape then runs the same threads.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gapline.kernels.instructions import TENSOR_OPS
from gapline.kernels.polynomials import Polynomial
from gapline.kernels.ptx import flow
from gapline.kernels.ptx.code import Code, Instruction
from gapline.kernels.ptx.threads import AXES

_SHARING = {
    **dict.fromkeys(("bar", "barrier", "mbarrier"), "it has a barrier"),
    **dict.fromkeys(
        ("shfl", "vote", "match", "redux", "activemask", "elect", *TENSOR_OPS), "a warp's threads work together"
    ),
    "brx": "it has a jump that cannot be followed",
}
_OF_THE_HARDWARE = re.compile(r"%(lane|warpid|nwarpid|smid|cluster|ncluster|clock|globaltimer|dynamic_smem)")
_HARMLESS_CALLS = ("vprintf", "__assertfail")
_LARGEST_POLYNOMIAL = 40  # terms. One that grows past this is no index
_ALGEBRA: dict[str, Callable[..., Polynomial]] = {
    **dict.fromkeys(("mov", "cvt", "cvta"), lambda a: a),
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mad": lambda a, b, c: a * b + c,
    "neg": lambda a: Polynomial.of(0) - a,
    "not": lambda a: Polynomial.of(-1) - a,
}


class Dependence(NamedTuple):
    free: str  # the axes along which the block may have any length
    strided: str  # those of them whose number of threads in the whole grid it reads
    why: str = ""  # the first reason why another is not
    where: Instruction | None = None


def dependence(code: Code) -> Dependence:
    instructions = [each for block in flow.blocks_of(code.instructions) for each in block.instructions]
    for instruction in instructions:
        if why := _shares(instruction, code):
            return Dependence("", "", why, instruction)
    used: set[str] = set()
    bound: dict[str, Instruction] = {}
    for instruction, value in _uses(instructions):
        for name in _in_global_terms(value).names:
            if name.startswith(("%ctaid", "%ntid", "%nctaid")):
                bound.setdefault(name[-1], instruction)
            used.add(name)
    free = "".join(axis for axis in AXES if f"global {axis}" in used and axis not in bound)
    strided = "".join(axis for axis in free if f"extent {axis}" in used)
    if bound:
        return Dependence(
            free, strided, "it uses its place in the block, or the block's in the grid", bound[min(bound)]
        )
    return Dependence(free, strided, "" if free else "its threads do not ask which they are")


def knows_its_warp(code: Code) -> bool:
    """Or may, as a volatile access is how old code lets a warp's threads work together."""
    reasons = {_shares(replace(each, modifiers=()), replace(code, variables={})) for each in code.instructions}
    syncs = any({"warp", "volatile"} & set(each.modifiers) for each in code.instructions)
    return syncs or bool(reasons - {"", _SHARING["bar"]})


def _shares(instruction: Instruction, code: Code) -> str:
    spaces = (code.variables[name].space for name in instruction.reads if name in code.variables)
    if instruction.space == "shared" or "shared" in spaces:
        return "it uses shared memory"
    if instruction.op == "call" and instruction.operands[0] not in _HARMLESS_CALLS:
        return "it calls code that cannot be read"
    if any(map(_OF_THE_HARDWARE.match, instruction.reads)):
        return "it asks where or when it runs"
    return _SHARING.get(instruction.op, "")


def _uses(instructions: list[Instruction]) -> Iterator[tuple[Instruction, Polynomial]]:
    """Each value that leaves the algebra: as an address, in a comparison, in a loop's counter and so on."""
    writes = Counter(name for each in instructions for name in each.results)
    values = {
        f"%tid.{axis}": Polynomial.of(f"global {axis}")
        - Polynomial.of(f"%ctaid.{axis}") * Polynomial.of(f"%ntid.{axis}")
        for axis in AXES
    }
    for instruction in instructions:
        read = [
            values.get(name) or Polynomial.of(int(name, 0) if _is_integer(name) else name) for name in instruction.reads
        ]
        result = _computed(instruction, read)
        if result is None or len(result.terms) > _LARGEST_POLYNOMIAL:
            yield from ((instruction, value) for value in read)
        elif writes[instruction.results[0]] > 1:
            yield instruction, result
        else:
            values[instruction.results[0]] = result


def _is_integer(name: str) -> bool:
    return bool(re.fullmatch(r"-?(?:0|[1-9]\d*|0x[\da-fA-F]+)", name))


def _computed(instruction: Instruction, read: list[Polynomial]) -> Polynomial | None:
    whole = all(re.fullmatch("[sub](32|64)", kind) for kind in instruction.types)
    if (
        not whole
        or instruction.guard
        or len(instruction.results) != 1
        or {"hi", "cc", "sat"} & set(instruction.modifiers)
    ):
        return None
    if instruction.op == "shl" and instruction.operands[1].isdigit():
        return read[0] * Polynomial.of(1 << int(instruction.operands[1]))
    packs = instruction.op == "mov" and len(read) > 1
    return _ALGEBRA[instruction.op](*read) if instruction.op in _ALGEBRA and not packs else None


def _in_global_terms(value: Polynomial) -> Polynomial:
    """With `gridDim * blockDim` as one name."""

    def joined(term: tuple[str, ...]) -> tuple[str, ...]:
        factors = list(term)
        for axis in AXES:
            while f"%nctaid.{axis}" in factors and f"%ntid.{axis}" in factors:
                factors[factors.index(f"%nctaid.{axis}")] = f"extent {axis}"
                factors.remove(f"%ntid.{axis}")
        return tuple(factors)

    return Polynomial.total((joined(term), times) for term, times in value.terms.items())
