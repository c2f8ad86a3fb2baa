"""The loops of a function, from its bytecode."""

import dis
import sys
from dataclasses import dataclass
from types import CodeType

_MONITORING = sys.version_info >= (3, 12)
_READS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_MOST_WARM_UP_STEPS = 200


@dataclass(eq=False)
class Loop:
    code: CodeType
    lines: range  # from its `for` or `while` to the end of its body
    start: int  # the offset of an instruction that runs once as each iteration begins
    exits: frozenset[int] = frozenset()  # the offsets that show that it has been left
    warms_up: bool = False


def loops_of(code: CodeType) -> list[Loop]:
    """Outer loops before their inner ones."""
    instructions = list(dis.get_instructions(code))
    line_starts = dict(dis.findlinestarts(code))
    returns = {each.offset for each in instructions if each.opname in ("RETURN_VALUE", "RETURN_CONST")}
    loops: list[Loop] = []
    for line, body in sorted(_bodies(instructions).items()):
        lines = range(line, _last_line(line, body, instructions) + 1)
        exits = {offset for offset, number in line_starts.items() if number and number not in lines}
        # One that ends another's body is left by a jump to that one's next iteration, which begins no line.
        exits |= {outer.start for outer in loops if line in outer.lines} - {_start(body)}
        loops.append(Loop(code, lines, _start(body), frozenset(exits | returns)))
    for loop in loops:
        loop.warms_up = _warms_up(loop, loops, instructions)
    return loops


def entry_of(code: CodeType) -> Loop:
    """Each call of a function, as if it were an iteration."""
    offsets = (offset for offset, number in dis.findlinestarts(code) if number and number > code.co_firstlineno + 1)
    return Loop(code, range(0), next(offsets))


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def _jumps_back(instruction: dis.Instruction) -> bool:
    return "JUMP_BACKWARD" in instruction.opname


def _bodies(instructions: list[dis.Instruction]) -> dict[int, list[dis.Instruction]]:
    """By each loop's first line, the instructions from where its last jump goes back to, up to that jump."""
    index = {each.offset: at for at, each in enumerate(instructions)}
    bodies = {}
    for at, jump in enumerate(instructions):
        if _MONITORING and jump.opname in ("PUSH_EXC_INFO", "CLEANUP_THROW"):
            break  # exception handlers follow all other code, and jump back into it
        if _jumps_back(jump) and not jump.opname.endswith("NO_INTERRUPT"):
            body, before = instructions[index[jump.argval] : at + 1], instructions[index[jump.argval] - 1]
            lines = [_line(body[0])]
            if not _iterates(body):  # `while` jumps to its body, and `while True` leaves only a NOP before that
                lines += [_line(jump), _line(before) if before.opname == "NOP" and _line(jump) > lines[0] else 0]
            bodies[min(filter(None, lines), default=0)] = body
    return bodies


def _iterates(body: list[dis.Instruction]) -> dis.Instruction | None:
    first = next(each for each in body if each.opname != "EXTENDED_ARG")
    return first if first.opname == "FOR_ITER" else None


def _last_line(first: int, body: list[dis.Instruction], instructions: list[dis.Instruction]) -> int:
    """Its exception handlers count, by their jumps back into it."""
    last = max(map(_line, body))
    inside = {each.offset for each in instructions if first <= _line(each) <= last and each.offset <= body[-1].offset}
    return max([last, *(_line(each) for each in instructions if _jumps_back(each) and each.argval in inside)])


def _start(body: list[dis.Instruction]) -> int:
    """After `for` has its item, as the attempt that finds no more is no iteration."""
    if not (head := _iterates(body)):
        return body[0].offset
    # Python 3.11 reports only the first instruction of a line, and the one that a jump goes back to.
    later = (each for each in body if each.offset > head.offset and (_MONITORING or _line(each) > _line(head)))
    return next(later, body[0]).offset


def _warms_up(loop: Loop, loops: list[Loop], instructions: list[dis.Instruction]) -> bool:
    """Whether it is a short rehearsal of a later loop."""

    def names(lines: range) -> set[str]:
        found = (each.argval for each in instructions if each.opname.startswith(_READS) and _line(each) in lines)
        return {name for each in found for name in (each if isinstance(each, tuple) else [each])}

    def count(loop: Loop) -> float:
        head = [each for each in instructions if _line(each) == loop.lines[0] and "LOAD" in each.opname]
        literal = len(head) > 1 and head[0].argval == "range" and isinstance(head[1].argval, int)
        return head[1].argval if literal else float("inf")

    later = (other for other in loops if other.lines[0] > loop.lines[-1] and count(other) > count(loop))
    return count(loop) <= _MOST_WARM_UP_STEPS and any(
        names(loop.lines) - {"range"} <= names(other.lines) for other in later
    )
