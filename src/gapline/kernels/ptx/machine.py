"""Runs a few blocks of a kernel on the host, with the launch's own scalars and addresses, and counts what they do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from gapline.kernels.ptx import flow
from gapline.kernels.ptx.arithmetic import Words, as_words, operation, typed
from gapline.kernels.ptx.code import Code, Instruction, bits_of
from gapline.kernels.ptx.flow import BasicBlock, CodeLoop
from gapline.kernels.ptx.loops import KernelLoopRun
from gapline.kernels.ptx.memory import Argument, Memory, MemoryRegion
from gapline.kernels.ptx.threads import WARP, Mask, Threads, Value, literal

MEMORY_OPS = {"ld": "load", "ldu": "load", "st": "store", "atom": "atomic", "red": "atomic"}

_MOST_INSTRUCTIONS = 60_000  # which take about half a second
_VISITS_KEPT = 4  # of each access. Later turns of a loop are like the first
_ENDED = 1 << 30
_ANYTHING = Value(np.array([0x3F000000], np.uint64), True)  # a half, as a float32


class Visit(NamedTuple):
    addresses: Words
    active: Mask
    made_up: bool


@dataclass(eq=False)
class Site:
    """One instruction that reaches memory."""

    instruction: Instruction
    block: BasicBlock
    region: MemoryRegion
    op: str
    width: int  # bytes for each thread
    visits: list[Visit] = field(default_factory=list)
    warps: int = 0  # that came by in those visits, whether or not a thread passed the instruction's guard


class Machine:
    """All threads that stand at the earliest basic block run it together, as those of a warp do."""

    def __init__(self, code: Code, threads: Threads, parameters: Sequence[bytes], arrays: Sequence[Argument]) -> None:
        self.threads, self.blocks = threads, flow.blocks_of(code.instructions)
        self.runs = np.zeros((len(self.blocks), threads.count // WARP))  # how often each warp ran each block
        self.sites: dict[tuple[Instruction, int], Site] = {}
        self.guessed: set[BasicBlock] = set()  # whether these run, or how often, depends on data
        self.finished = False
        self._memory = Memory(arrays, code.variables | code.parameters)
        self._parameters = dict(zip(code.parameters, parameters, strict=False))
        self._registers = threads.special_registers()
        for name, address in self._memory.addresses.items():
            self._registers[name] = Value(np.array([address], np.uint64))
        writes = Counter(name for each in code.instructions for name in each.results)
        self._rewritten = {name for name, times in writes.items() if times > 1}
        self._steps: dict[Instruction, Callable[[Mask], None]] = {}
        self._turns: dict[CodeLoop, KernelLoopRun] = {}
        self._compared: dict[CodeLoop | None, dict[Instruction, tuple[Value, Value, Mask]]] = defaultdict(dict)
        self._sides: dict[BasicBlock, list[set[BasicBlock]]] = {}
        self._at = np.where(threads.exists, 0, _ENDED)
        self._alone = True  # whether all threads that have not ended are running

    def run(self) -> "Machine":
        budget = _MOST_INSTRUCTIONS
        with np.errstate(all="ignore"):
            while (order := self._at.min()) < _ENDED and budget > 0:
                block, active = self.blocks[order], self._at == order
                self._alone = bool((active | (self._at == _ENDED)).all())
                budget -= len(block.instructions) + 1
                self.runs[order] += active.reshape(-1, WARP).any(axis=1)
                if block.turns:
                    self._go_round(block.turns, active, patient=2 * budget > _MOST_INSTRUCTIONS)
                    continue
                if block.loop and block is block.loop.header and block.loop not in self._turns:
                    self._turns[block.loop] = KernelLoopRun(block.loop, self.runs)
                for instruction in block.instructions:
                    self._execute(instruction, block, active)
                self._branch(block, active)
        self.finished = budget > 0
        return self

    def _value(self, name: str) -> Value:
        if name not in self._registers:
            if name.startswith("!"):
                words, made_up = self._value(name[1:])
                return Value(as_words(words == 0), made_up)
            if (number := literal(name)) is None:
                return _ANYTHING
            self._registers[name] = number
        return self._registers[name]

    def _write(self, name: str, value: Value, active: Mask | None) -> None:
        """Threads that stand elsewhere keep what they had. `active` is None if none do."""
        if active is not None and name in self._registers and (name in self._rewritten or self._turns):
            words, made_up = self._registers[name]
            same = made_up is value.made_up
            value = Value(
                np.where(active, value.words, words), made_up if same else np.where(active, value.made_up, made_up)
            )
        self._registers[name] = value

    def _execute(self, instruction: Instruction, block: BasicBlock, active: Mask) -> None:
        if instruction not in self._steps:
            self._steps[instruction] = self._prepare(instruction, block)
        self._steps[instruction](active)

    def _prepare(self, instruction: Instruction, block: BasicBlock) -> Callable[[Mask], None]:
        compute = operation(instruction)

        def step(running: Mask) -> None:
            active = running & (self._value(instruction.guard).words != 0) if instruction.guard else running
            operands = [self._value(name) for name in instruction.operands]
            if instruction.addresses:
                results = self._access(instruction, block, running, active)
            elif compute:
                made_up = _follows_from_data(instruction, operands)
                results = [Value(words, made_up) for words in compute(*(each.words for each in operands))]
            else:
                results = self._across_the_warp(instruction, operands, active)
            if instruction.op == "setp":
                self._compared[block.loop][instruction] = operands[0], operands[1], active
            for at, name in enumerate(instruction.results):
                result = results[at] if at < len(results) else _ANYTHING
                self._write(name, result, None if self._alone and active is running else active)

        return step if instruction.results or instruction.addresses else lambda running: None

    def _across_the_warp(self, instruction: Instruction, operands: list[Value], active: Mask) -> list[Value]:
        lane = self.threads.lane
        if instruction.op == "elect":
            return [_ANYTHING, Value(as_words(lane % WARP == 0))]
        if instruction.op == "activemask":
            return [Value(np.repeat(active.reshape(-1, WARP) @ (1 << np.arange(WARP)), WARP).astype(np.uint64))]
        if instruction.op == "vote" and (fold := {"all": np.all, "any": np.any}.get(instruction.modifiers[-2])):
            votes = np.where(active, operands[0].words != 0, fold is np.all).reshape(-1, WARP)
            return [Value(as_words(np.repeat(fold(votes, axis=1), WARP)), bool(np.any(operands[0].made_up)))]
        if instruction.op != "shfl":
            return []
        by, own = typed(operands[1].words, "s32") % WARP, lane % WARP
        sources = {"idx": by + 0 * own, "down": own + by, "up": own - by, "bfly": own ^ by}
        source = next(sources[word] for word in instruction.modifiers if word in sources)
        inside = (source >= 0) & (source < WARP)
        words = np.broadcast_to(operands[0].words, lane.shape)[np.where(inside, lane - own + source, lane)]
        return [Value(words, bool(np.any(operands[0].made_up))), Value(as_words(inside))]

    def _access(self, instruction: Instruction, block: BasicBlock, running: Mask, active: Mask) -> list[Value]:
        kind, size = instruction.types[-1], bits_of(instruction.types[-1]) // 8
        if instruction.space == "param":
            return self._parameter(instruction, kind, size)
        if instruction.op == "cp" and len(instruction.addresses) == 2 and "bulk" not in instruction.modifiers:
            for at, op in enumerate(("store", "load")):  # an asynchronous copy, from global to shared memory
                self._visit(instruction, at, block, op, int(instruction.operands[0], 0), running, active)
            return []
        if instruction.op not in MEMORY_OPS:
            return []
        length = next((int(word[1:]) for word in instruction.modifiers if word in ("v2", "v4", "v8")), 1)
        addresses, region = self._visit(
            instruction, 0, block, MEMORY_OPS[instruction.op], size * length, running, active
        )
        if instruction.op == "st":
            self._memory.store(
                np.broadcast_to(self._value(instruction.operands[0]).words, active.shape)[active], region
            )
        if "cas" in instruction.modifiers:  # it finds what it expects, so a loop around it ends
            return [Value(self._value(instruction.operands[0]).words, True)]
        offsets = range(0, size * len(instruction.results), size)
        return [Value(self._memory.load(addresses + np.uint64(offset), kind, region), True) for offset in offsets]

    def _parameter(self, instruction: Instruction, kind: str, size: int) -> list[Value]:
        base, offset = instruction.addresses[0]
        address = int(self._value(base).words[0]) + offset
        name = self._memory.region(address).name
        if name not in self._parameters:
            return []
        given = self._parameters[name][address - self._memory.addresses[name] :]
        parts = (given[at * size : (at + 1) * size] for at in range(len(instruction.results)))
        numbers = (int.from_bytes(part, "little", signed=kind[0] == "s") % (1 << 64) for part in parts)
        return [Value(np.array([number], np.uint64)) for number in numbers]

    def _visit(
        self, instruction: Instruction, which: int, block: BasicBlock, op: str, width: int, running: Mask, active: Mask
    ) -> tuple[Words, MemoryRegion]:
        base, offset = instruction.addresses[which]
        words, made_up = self._value(base)
        addresses = np.add(words, np.uint64(offset % (1 << 64)), out=np.empty(active.shape, np.uint64))
        if instruction.space == "shared" and which == 0:  # its register may be of 32 bits
            addresses = addresses & np.uint64(0xFFFFFFFF)
        if (site := self.sites.get((instruction, which))) is None:
            if not active.any():
                return addresses, MemoryRegion("")
            region = self._memory.region(int(addresses[active.argmax()]))
            site = self.sites[instruction, which] = Site(instruction, block, region, op, width)
        if len(site.visits) < _VISITS_KEPT:
            site.warps += int(running.reshape(-1, WARP).any(axis=1).sum())
            site.visits.append(Visit(addresses, active, bool((made_up & active).any())))
        return addresses, site.region

    def _branch(self, block: BasicBlock, active: Mask) -> None:
        target, following = (way.order if way else _ENDED for way in (block.target, block.following))
        if block.condition:
            words, made_up = self._value(block.condition)
            jumps = (words != 0) & active
            if (unsure := made_up & active).any():
                jumps = np.where(unsure, self._guess(block, jumps, unsure), jumps)
            self._at = np.where(active, np.where(jumps, target, following), self._at)
        else:
            self._at = np.where(active, following, self._at)
        self._leave_loops()

    def _leave_loops(self) -> None:
        while self._turns and self._at.min() > next(reversed(self._turns.values())).last:
            self._turns.popitem()

    def _guess(self, block: BasicBlock, jumps: Mask, active: Mask) -> Mask:
        """Made-up data may never pass the user's own test, so every other thread is sent to the one side that writes.

        Where all go one way, and neither writes, it is a library's test for unusual numbers, and no guess.
        """
        ways = block.target, block.following
        if block.loop and not block.loop.blocks.issuperset(ways):
            self.guessed |= block.loop.blocks
            return jumps
        if block not in self._sides:
            self._sides[block] = [flow.behind(way, self.blocks) if way else set() for way in ways]
        sides, taken = self._sides[block], (jumps[active].any(), not jumps[active].all())
        if all(taken) or any(map(_writes, sides)):
            self.guessed |= sides[0] | sides[1]
        if [is_taken for side, is_taken in zip(sides, taken, strict=True) if _writes(side)] == [False]:
            return np.cumsum(active) % 2 == 0
        return jumps

    def _go_round(self, loop: CodeLoop, active: Mask, *, patient: bool) -> None:
        turns = self._turns.setdefault(loop, KernelLoopRun(loop, self.runs))
        if turns.is_endless:
            self.guessed |= loop.blocks
            way_out = next((way for _, way in loop.exits if way), None)
            self._at = np.where(active, way_out.order if way_out else _ENDED, self._at)
            self._leave_loops()
            return
        for name, value in turns.skip(self._registers, self._compared.pop(loop, {}), active, patient).items():
            self._write(name, value, active)
        self._at = np.where(active, loop.header.order, self._at)


def _follows_from_data(instruction: Instruction, operands: list[Value]) -> Any:
    """A known test may settle a condition by itself, as `threadIdx.x == 0 && …` does for most threads."""
    made_up = reduce(or_, [each.made_up for each in operands])
    if made_up is not False and instruction.op in ("and", "or") and instruction.types == ["pred"]:
        for words, unknown in operands:
            made_up = made_up & (unknown | ((words != 0) == (instruction.op == "and")))
    return made_up


def _writes(blocks: set[BasicBlock]) -> bool:
    ops = ((each.op, each.space) for block in blocks for each in block.instructions)
    return any(op in ("st", "atom", "red") and space not in ("local", "param") for op, space in ops)
