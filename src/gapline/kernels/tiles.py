"""Whether a Triton kernel's meaning depends on the size of its tiles, from Triton's own form of it.

It does not if a program's number and a range only ever count as `program_id * SIZE + arange(0, SIZE)`, and nothing
works across a tile. The number of warps never matters, as the language has no word for a warp.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from gapline.kernels.polynomials import Polynomial

_STATEMENT = re.compile(r"\s*(?:(%[\w.]+)(?::\d+)?(?:, %\w+)* = )?\"?(\w+\.[\w.]+|\})\"?(.*)")
_SAME_VALUE = ("tt.splat", "tt.broadcast", "tt.expand_dims", "arith.extsi", "arith.extui")
_ALGEBRA = {
    "arith.addi": Polynomial.__add__,
    "tt.addptr": Polynomial.__add__,
    "arith.subi": Polynomial.__sub__,
    "arith.muli": Polynomial.__mul__,
}
_BY_ELEMENT = re.compile(
    r"\}|(arith|math)\.\w+|scf\.(for|yield)|tt\.(func|return|load|store|atomic_rmw|bitcast|fp_to_fp|precise_\w+|clampf"
    r"|mulhiui|extern_elementwise|int_to_ptr|ptr_to_int)"
)


class Tiling(NamedTuple):
    sizes: dict[str, int]  # of a tile, by the axis of the grid. Empty if the meaning depends on them
    meaning: str = ""  # the same for two versions that compute the same for each element
    why: str = ""


def tiling(ttir: str) -> Tiling:
    lines = (re.sub(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", "", line) for line in ttir.splitlines())
    statements = [found.groups("") for found in map(_STATEMENT.fullmatch, lines) if found]
    if any(not _is_by_element(op) for _, op, _ in statements):
        return Tiling({}, why="it works across a tile, or on the number of programs")
    sizes: dict[str, int] = {}
    left: set[str] = set()  # the names that count by themselves
    meaning = hashlib.sha256()
    for op, values in _uses(statements):
        parts = [_in_global_terms(value, sizes) for value in values]
        once_a_program = op in ("tt.store", "tt.atomic_rmw") and "tile" not in values[-1].names
        left.update(name for part in parts for name in part.names)
        left.update(["range"] * once_a_program)
        meaning.update(f"{op}{list(map(str, parts))}".encode())
    if any(name.startswith("range") or name.removeprefix("program ") in sizes for name in left):
        return Tiling({}, why="it uses its place in the tile, or the tile's in the grid")
    return Tiling(sizes, meaning.hexdigest(), "" if sizes else "its programs do not ask which they are")


def _is_by_element(op: str) -> bool:
    return op in (*_SAME_VALUE, *_ALGEBRA, "tt.get_program_id", "tt.make_range") or bool(_BY_ELEMENT.fullmatch(op))


def _uses(statements: list[tuple[str, ...]]) -> Iterator[tuple[str, list[Polynomial]]]:
    """Each statement that leaves the algebra, with what it reads. The last of those says whether it is on tiles."""
    values: dict[str, Polynomial] = {}
    others = 0
    for result, op, rest in statements:
        operands = rest.partition(" : ")[0]
        read = [values.get(name) or Polynomial.of(name) for name in re.findall(r"%[\w.]+", operands)]
        if op == "arith.constant":
            number = operands.strip().removeprefix("dense<").removesuffix(">")
            values[result] = Polynomial.of(int(number) if re.fullmatch(r"-?\d+", number) else number)
        elif op == "tt.get_program_id":
            values[result] = Polynomial.of(f"program {operands.strip()}")
        elif op == "tt.make_range":
            end, start = map(int, re.findall(r"= (\d+)", rest))
            values[result] = Polynomial.of(f"range {end - start} ") + Polynomial.of(start)
        elif op == "tt.expand_dims":  # two ranges of one length differ by the way that they lie
            axis = re.findall(r"axis = (\d)", rest)[0]
            terms = read[0].terms.items()
            values[result] = Polynomial.total(
                (tuple(name + axis * name.startswith("range") for name in term), times) for term, times in terms
            )
        elif op in _SAME_VALUE:
            values[result] = read[0]
        elif op in _ALGEBRA:
            values[result] = _ALGEBRA[op](*read)
        else:
            others += 1
            values[result] = Polynomial.of(f"result {others}")
            words = re.sub(r"%[\w.]+|tensor<[^>]*>", "", operands)
            yield (
                op if op.startswith("tt.") else op + words,
                [*read, Polynomial.of("tile" if "tensor<" in rest else "one")],
            )


def _in_global_terms(value: Polynomial, sizes: dict[str, int]) -> Polynomial:
    """With `program * size + range` as one name. It notes each size."""
    terms = dict(value.terms)
    for term, times in value.terms.items():
        for name in (name for name in term if name.startswith("range")):
            size, others = int(name.split()[1]), [each for each in term if each != name]
            partners = {axis: tuple(sorted([*others, f"program {axis}"])) for axis in "xyz"}
            axis = next((axis for axis, partner in partners.items() if terms.get(partner) == times * size), None)
            if axis is None or term not in terms or sizes.setdefault(axis, size) != size:
                continue
            del terms[partners[axis]]
            terms[tuple(sorted([*others, f"global {axis}"]))] = terms.pop(term)
    return Polynomial(terms)
