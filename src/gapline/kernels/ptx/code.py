"""Reads one kernel out of a module's PTX, with the functions that it calls written into it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

from gapline.base.errors import GaplineError

_DEEPEST_CALL = 6  # which also ends a recursion
_MOST_INSTRUCTIONS = 200_000  # past which no more calls are written in

_TYPE = re.compile(r"pred|(?:[busf]|bf|tf)(\d+)(x2)?|e\dm\d(x2)?")
_FUNCTION = re.compile(
    r"\.(?:entry|func)\s+(?:\(([^)]*)\)\s*)?([\w$]+)\s*(?:\(([^)]*)\))?([^;{]*)\{(.*?)^\}", re.S | re.M
)
_VARIABLE = re.compile(
    r"\.(param|shared|local|global|const)\s+(?:\.align\s+\d+\s+)?\.(\w+)(?:\s+\.\w+|\s+\d+)*\s+([\w$%]+)(?:\[(\d*)\])?(\s*=)?"
)
_STATEMENT = re.compile(r"\.loc\b[^\n]*|//[^\n]*|[\w$]+:(?!:)|[.@a-zA-Z][^;]*;")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")
_NO_RESULT = {"st", "red", "bra", "brx", "ret", "exit", "trap", "bar", "barrier", "membar", "fence", "prefetch", "cp"}
_NO_RESULT |= {"stmatrix", "nanosleep", "setmaxnreg", "griddepcontrol", "sust"}
_SPACES = ("global", "shared", "local", "const", "param")


class CompiledLine(NamedTuple):
    file: str  # as the compiler was told it
    line: int


class Variable(NamedTuple):
    space: str
    type: str
    size: int


def bits_of(kind: str) -> int:
    found = _TYPE.fullmatch(kind)
    return int(found[1]) * (2 if found[2] else 1) if found and found[1] else 16 if kind != "pred" else 1


@dataclass(eq=False)
class Instruction:
    op: str
    modifiers: tuple[str, ...]
    results: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()  # those that are read, but for addresses. A vector's are listed one by one
    addresses: tuple[tuple[str, int], ...] = ()  # each a register or a variable, and an offset
    guard: str = ""  # a predicate, with ! in front if it must be false
    places: tuple[CompiledLine, ...] = ()  # its line, and then those from which that was inlined

    @cached_property
    def types(self) -> list[str]:
        return [word for word in self.modifiers if _TYPE.fullmatch(word)] or ["b32"]

    @cached_property
    def space(self) -> str:
        """Empty for an address that may be in any."""
        return next((word for word in self.modifiers if word in _SPACES), "")

    @cached_property
    def reads(self) -> list[str]:
        names = (*self.operands, *(base for base, _ in self.addresses), self.guard)
        return [name.lstrip("!") for name in names if name]


@dataclass
class Code:
    parameters: dict[str, Variable]
    variables: dict[str, Variable]  # those that it names, in its own scope or the module's
    instructions: list[Instruction]  # with a "label" before each that is jumped to
    most_threads: int = 1024  # in a block
    caps_registers: bool = False
    files: list[str] = field(default_factory=list)


class _PtxFunction(NamedTuple):
    returned: str
    parameters: str
    directives: str
    body: str


def entries(ptx: str) -> list[str]:
    return re.findall(r"\.entry\s+([\w$]+)", ptx)


def read(ptx: str, entry: str) -> Code:
    # Only a function's own brace closes at the start of a line, once those of inline assembly are moved in.
    functions = {
        name: _PtxFunction(returned, parameters, directives, body)
        for returned, name, parameters, directives, body in _FUNCTION.findall(_indent_inner_braces(ptx))
    }
    if entry not in functions:
        raise GaplineError("its PTX does not hold it")
    own = functions[entry]
    files = {int(number): name for number, name in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)}
    instructions = _Reader(functions, files).body(own, {}, (), 0)
    named = {name for instruction in instructions for name in instruction.reads}
    variables = {name: each for name, each in _variables(ptx).items() if name in named and each.space != "param"}
    code = Code(_variables(own.parameters), variables, instructions, files=list(files.values()))
    if sides := re.search(r"\.(?:max|req)ntid\s+(\d+)(?:,\s*(\d+))?(?:,\s*(\d+))?", own.directives):
        code.most_threads = int(sides[1]) * int(sides[2] or 1) * int(sides[3] or 1)
    code.caps_registers = bool(re.search(r"\.(?:maxnreg|minnctapersm|maxntid)", own.directives))
    return code


def _indent_inner_braces(ptx: str) -> str:
    depth, lines = 0, []
    for line in ptx.splitlines():
        bare = line.partition("//")[0]
        depth += bare.count("{") - bare.count("}")
        lines.append(f" {line}" if depth else bare.strip())
    return "\n".join(lines)


def _variables(text: str) -> dict[str, Variable]:
    return {
        name: Variable(space, kind, bits_of(kind) // 8 * int(length or 1))
        for space, kind, name, length, _ in _VARIABLE.findall(text)
    }


class _Reader:
    def __init__(self, functions: dict[str, _PtxFunction], files: dict[int, str]) -> None:
        self._functions, self._files = functions, files
        self._by_bare_name = {name.rpartition("/")[2]: name for name in files.values()}
        self._inlined_from: dict[tuple[str, ...], tuple[CompiledLine, ...]] = {}
        self._calls, self._size = count(1), 0

    def body(
        self, function: _PtxFunction, given: dict[str, str], caller: tuple[CompiledLine, ...], depth: int
    ) -> list[Instruction]:
        """`given` has the caller's name for each parameter. Each call has registers and labels of its own."""
        suffix, places, found = f"#{next(self._calls)}" if depth else "", caller, []
        own = set(re.findall(r"([\w$]+):(?!:)", function.body)) | {
            name for name, variable in _variables(function.body).items() if variable.space == "param"
        }

        def rename(name: str) -> str:
            is_own = name in own or re.fullmatch(r"!?%[a-zA-Z]{1,4}\d*", name)
            return given.get(name, name + suffix if is_own else name)

        for statement in _STATEMENT.findall(function.body):
            if statement.startswith(".loc") and statement[4].isspace():
                places = (*here, *caller) if (here := self._places(statement)) else places
            elif statement.endswith(":") and not statement.startswith("//"):
                found.append(Instruction("label", (), operands=(rename(statement[:-1]),)))
            elif not statement.startswith((".", "//")):
                instruction = _instruction(re.sub(r"//[^\n]*", "", statement[:-1]), rename, places)
                self._size += 1
                found += self._resolved(instruction, suffix, depth)
        return [*found, Instruction("label", (), operands=(f"end{suffix}",))]

    def _resolved(self, instruction: Instruction, suffix: str, depth: int) -> Iterator[Instruction]:
        """Calls become the function's body, and their parameters registers."""
        if instruction.op == "ret" and depth:
            yield replace(instruction, op="bra", operands=(f"end{suffix}",))
        elif instruction.op == "call":
            yield from self._call(instruction, depth)
        elif instruction.space == "param" and instruction.addresses and _is_of_a_call(instruction.addresses[0][0]):
            (name, offset), size = instruction.addresses[0], bits_of(instruction.types[0]) // 8
            for at, value in enumerate(instruction.results or instruction.operands):
                ends = [value, f"{name}+{offset + at * size}"][:: 1 if instruction.results else -1]
                moved = (instruction.types[0],)
                yield Instruction("mov", moved, (ends[0],), (ends[1],), (), instruction.guard, instruction.places)
        else:
            yield instruction

    def _call(self, call: Instruction, depth: int) -> list[Instruction]:
        name, *arguments = call.operands
        if name not in self._functions or depth >= _DEEPEST_CALL or self._size > _MOST_INSTRUCTIONS or call.guard:
            return [replace(call, results=tuple(f"{result}+0" for result in call.results))]
        function = self._functions[name]
        names = [*_variables(function.returned), *_variables(function.parameters)]
        return self.body(function, dict(zip(names, [*call.results, *arguments], strict=False)), call.places, depth + 1)

    def _places(self, directive: str) -> tuple[CompiledLine, ...]:
        """NVIDIA's compilers name the line that inlined this one. Triton lists them all, in a comment."""
        directive, _, comment = directive.partition("//")
        own, *outer = (tuple(found) for found in re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)", directive))
        if own[1] == "0":
            return ()
        callers = [
            CompiledLine(self._by_bare_name.get(file.rpartition("/")[2], file), int(line))
            for file, line in re.findall(r"@\[ (.*?):(\d+)", comment)
        ]
        if outer and not callers:
            callers = list(self._inlined_from.get(outer[0], [self._place(outer[0])]))
        self._inlined_from[own] = (self._place(own), *callers)
        return self._inlined_from[own]

    def _place(self, numbers: tuple[str, ...]) -> CompiledLine:
        return CompiledLine(self._files.get(int(numbers[0]), ""), int(numbers[1]))


def _is_of_a_call(parameter: str) -> bool:
    return bool(re.fullmatch(r"(?:param|retval)\d+(?:#\d+)?", parameter))


def _instruction(text: str, rename: Callable[[str], str], places: tuple[CompiledLine, ...]) -> Instruction:
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?([^\s{]+)(.*)", text.strip(), re.S).groups("")  # type: ignore[union-attr]
    op, *modifiers = (word.partition("::")[0] for word in opcode.split("."))
    words = _OPERAND.findall(rest)
    addresses = []
    for word in [word for word in words if word.startswith("[")]:
        base, _, offset = word[1:-1].partition(",")[0].replace(" ", "").partition("+")
        addresses.append((rename(base), int(offset or "0", 0)))
    groups = [[rename(name) for name in re.findall(r"[^\s,|{}()]+", word)] for word in words if word[0] != "["]
    has_result = bool(words) and words[0][0] != "[" and (op not in _NO_RESULT or (op != "red" and "red" in modifiers))
    if op == "call":
        has_result = words[0].startswith("(")
    results = groups.pop(0) if has_result else []
    operands = tuple(name for group in groups for name in group)
    return Instruction(
        op, tuple(modifiers), tuple(results), operands, tuple(addresses), guard and rename(guard), places
    )
