"""Finds the part of a `for` line that only counts."""

import dis
from types import CodeType


def counting_offsets(code: CodeType) -> dict[int, int]:
    """For each line `for name in range(...)`, the offset of the instruction that takes the next number.

    That cannot reach the GPU, and not marking it halves the marks of a tight loop.
    """
    if "range" not in code.co_names:
        return {}
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    ranges = {
        _place(each) for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval == "range"
    }
    offsets = {}
    for call, _, advance, store in zip(
        instructions, instructions[1:], instructions[2:], instructions[3:], strict=False
    ):
        line, column = _place(call)
        counts = advance.opname == "FOR_ITER" and call.opname == "CALL" and (line, column) in ranges
        if counts and line and column is not None and store.opname in ("STORE_FAST", "STORE_NAME"):
            offsets[line] = advance.offset
    return offsets


def _place(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    at = instruction.positions
    return (at.lineno, at.col_offset) if at else (None, None)
