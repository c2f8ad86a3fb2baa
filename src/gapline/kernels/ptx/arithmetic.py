"""What PTX's arithmetic gives, for many threads at once. A register is an array of 64-bit words, one a thread."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gapline.kernels.ptx.code import Instruction, bits_of

Words = np.ndarray[Any, np.dtype[np.uint64]]
Operation = Callable[..., tuple[Words, ...]]

_TYPES = {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in zip("bus", ("uint", "uint", "int"), strict=True)
    for bits in (8, 16, 32, 64)
}
_DTYPES = {
    name: np.dtype(kind) for name, kind in (_TYPES | {"f32": "float32", "f64": "float64", "pred": "bool"}).items()
}
_COMPARISONS = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge},
    "nan": lambda a, b: np.isnan(a + b),
    "num": lambda a, b: ~np.isnan(a + b),
}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _divide(a: Any, b: Any) -> Any:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": np.fmod, "neg": np.negative,
    "mad": lambda a, b, c: a * b + c, "fma": lambda a, b, c: (a.astype(float) * b + c).astype(a.dtype),
    "abs": np.abs, "min": np.fmin, "max": np.fmax, "copysign": lambda a, b: np.copysign(b, a),
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "rcp": np.reciprocal, "sqrt": np.sqrt, "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh,
    "popc": np.bitwise_count, "clz": lambda a: 8 * a.itemsize - np.frexp(a.astype(float))[1],
}  # fmt: skip
_PLAIN |= {"mul24": _PLAIN["mul"], "mad24": _PLAIN["mad"]}


def typed(words: Words, kind: str) -> Any:
    dtype = _DTYPES[kind]
    return words.astype(f"u{dtype.itemsize}").view(dtype) if dtype.kind == "f" else words.astype(dtype, copy=False)


def as_words(values: Any) -> Words:
    """Bits past a register's width mean nothing."""
    return (values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values).astype(np.uint64, copy=False)


def operation(instruction: Instruction) -> Operation | None:
    """From its operands' words to its results', or None for an instruction whose result cannot be worked out."""
    op, kinds, modifiers = instruction.op, instruction.types, instruction.modifiers
    if op in ("mov", "cvta"):
        return _move(instruction)
    if op == "selp":
        return _select
    if not all(kind in _DTYPES for kind in kinds) or "cc" in modifiers:
        return None
    if op in ("mul", "mad") and {"wide", "hi"} & set(modifiers):
        return _long_product(kinds[0], high="hi" in modifiers)
    if op in _PLAIN:
        function, kind = _PLAIN[op], kinds[0]
        return lambda *words: (as_words(function(*(typed(each, kind) for each in words))),)
    return _SPECIAL[op](instruction) if op in _SPECIAL else None


def _select(a: Words, b: Words, chosen: Words) -> tuple[Words]:
    return (np.where(chosen, a, b),)


def _move(instruction: Instruction) -> Operation:
    """One that names a vector packs or unpacks it."""
    parts = max(len(instruction.results), len(instruction.operands))
    if parts == 1:
        return lambda words: (words,)
    bits = bits_of(instruction.types[0]) // parts
    mask = np.uint64((1 << min(bits, 64)) - 1)
    if len(instruction.results) > 1:
        return lambda words: tuple(words >> np.uint64(at * bits) & mask for at in range(parts))
    return lambda *words: (
        np.bitwise_or.reduce(
            np.broadcast_arrays(*((each & mask) << np.uint64(at * bits) for at, each in enumerate(words)))
        ),
    )


def _long_product(kind: str, *, high: bool) -> Operation:
    bits = bits_of(kind)
    wide = object if bits == 64 else np.int64 if kind[0] == "s" else np.uint64

    def multiply(a: Words, b: Words, added: Any = 0) -> tuple[Words]:
        product = typed(a, kind).astype(wide) * typed(b, kind).astype(wide)
        return (as_words((product >> bits).astype(_DTYPES[kind]) if high else product) + added,)

    return multiply


def _compare(instruction: Instruction) -> Operation:
    compare, kind = _COMPARISONS[instruction.modifiers[0].removesuffix("u")], instruction.types[0]
    join = next((_PLAIN[word] for word in instruction.modifiers[1:] if word in ("and", "or", "xor")), None)

    def predicates(a: Words, b: Words, other: Any = None) -> tuple[Words, ...]:
        holds = compare(typed(a, kind), typed(b, kind))
        both = (holds, ~holds)[: len(instruction.results)]
        return tuple(as_words(join(each, other != 0) if join else each) for each in both)

    return predicates


def _convert(instruction: Instruction) -> Operation | None:
    if len(instruction.operands) > 1:
        return None
    target, source = instruction.types
    rounding = next((_ROUNDINGS[word] for word in instruction.modifiers if word in _ROUNDINGS), np.asarray)
    clips = "sat" in instruction.modifiers and target[0] == "f"

    def convert(words: Words) -> tuple[Words]:
        values = rounding(typed(words, source))
        return (as_words((values.clip(0, 1) if clips else values).astype(_DTYPES[target])),)

    return convert


def _shift(instruction: Instruction) -> Operation:
    kind, shift = instruction.types[0], np.left_shift if instruction.op == "shl" else np.right_shift
    return lambda a, by: (as_words(shift(typed(a, kind), np.minimum(typed(by, "u32"), 64).astype(_DTYPES[kind]))),)


def _extract_bits(instruction: Instruction) -> Operation:
    signed = instruction.types[0][0] == "s"

    def extract(a: Words, start: Words, length: Words) -> tuple[Words]:
        spare = 64 - (length & 255)
        at_the_top = a >> (start & 255) << spare
        return (as_words(at_the_top.astype(np.int64) >> spare.astype(np.int64)) if signed else at_the_top >> spare,)

    return extract


def _insert_bits(instruction: Instruction) -> Operation:
    def insert(a: Words, into: Words, start: Words, length: Words) -> tuple[Words]:
        mask = ((np.uint64(1) << (length & 255)) - np.uint64(1)) << (start & 255)
        return (into & ~mask | a << (start & 255) & mask,)

    return insert


_SPECIAL: dict[str, Callable[[Instruction], Operation | None]] = {
    "setp": _compare,
    "cvt": _convert,
    "shl": _shift,
    "shr": _shift,
    "bfe": _extract_bits,
    "bfi": _insert_bits,
}
