"""A kernel's basic blocks and loops, in an order in which threads that have parted meet again."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gapline.kernels.ptx.code import Instruction

_ENDINGS = ("bra", "brx", "ret", "exit", "trap")


@dataclass(eq=False)
class BasicBlock:
    instructions: list[Instruction] = field(default_factory=list)
    condition: str = ""  # the predicate on which its threads jump. The others go on to `following`
    target: "BasicBlock | None" = None  # None ends the thread
    following: "BasicBlock | None" = None
    loop: "CodeLoop | None" = None  # the innermost that holds it
    turns: "CodeLoop | None" = None  # for the empty block at a loop's end, through which all go round again
    dominator: "BasicBlock | None" = None  # the last block that every way here passes
    ways_in: int = 0
    order: int = 0

    @property
    def successors(self) -> list["BasicBlock"]:
        return [each for each in (self.target, self.following) if each]


@dataclass(eq=False)
class CodeLoop:
    header: BasicBlock
    blocks: set[BasicBlock]

    @property
    def exits(self) -> list[tuple[BasicBlock, BasicBlock | None]]:
        """Each block that may leave the loop, and where to. The one that comes last is first."""
        inside = sorted((block for block in self.blocks if block.condition), key=lambda block: -block.order)
        return [(block, way) for block in inside for way in (block.target, block.following) if way not in self.blocks]


def blocks_of(instructions: list[Instruction]) -> list[BasicBlock]:
    """Each loop's blocks lie together, and every other block comes after all that lead to it."""
    entry = _split(instructions)
    loops = _loops(_in_order(entry, lambda block: block.successors))
    for loop in sorted(loops, key=lambda loop: -len(loop.blocks)):
        turn = BasicBlock(following=loop.header, turns=loop)
        for block in loop.blocks:
            block.loop = loop
            block.target, block.following = (
                turn if way is loop.header else way for way in (block.target, block.following)
            )
        turn.loop = loop
        for outer in loops:
            if loop.header in outer.blocks and len(outer.blocks) >= len(loop.blocks):
                outer.blocks.add(turn)
    ordered = _in_order(entry, lambda block: sorted(block.successors, key=lambda way: _loops_shared(block, way, loops)))
    for order, block in enumerate(ordered):
        block.order = order
    _find_dominators(ordered)
    return ordered


def _loops_shared(block: BasicBlock, way: BasicBlock, loops: list[CodeLoop]) -> tuple[int, bool]:
    """The search goes first where the order should end: out of the loop, and then round it."""
    return sum(block in loop.blocks and way in loop.blocks for loop in loops), not way.turns


def _split(instructions: list[Instruction]) -> BasicBlock:
    blocks, labelled, jumps = [BasicBlock()], defaultdict(list), []
    wanted = {each.operands[0] for each in instructions if each.op == "bra"}
    for at, instruction in enumerate(instructions):
        if instruction.op == "label":
            if instruction.operands[0] in wanted:
                blocks[-1].following = BasicBlock()
                blocks.append(blocks[-1].following)
                labelled[instruction.operands[0]].append((at, blocks[-1]))
            continue
        block = blocks[-1]
        block.instructions.append(instruction)
        if instruction.op in _ENDINGS:
            blocks.append(BasicBlock())
            block.condition, block.following = instruction.guard, blocks[-1] if instruction.guard else None
            jumps += [(at, block, instruction.operands[0])] if instruction.op == "bra" else []
    for at, block, label in jumps:  # inline assembly may use one label many times
        target = min(labelled[label], key=lambda each: abs(each[0] - at))[1]
        block.target, block.following = (target, block.following) if block.condition else (None, target)
    return blocks[0]


def _in_order(entry: BasicBlock, successors: Callable[[BasicBlock], Iterable[BasicBlock]]) -> list[BasicBlock]:
    """The reverse of the order in which a depth-first search is done with them."""
    done, seen, path = [], {entry}, [(entry, iter(successors(entry)))]
    while path:
        if way := next((way for way in path[-1][1] if way not in seen), None):
            seen.add(way)
            path.append((way, iter(successors(way))))
        else:
            done.append(path.pop()[0])
    return done[::-1]


def _loops(ordered: list[BasicBlock]) -> list[CodeLoop]:
    order, before = {block: at for at, block in enumerate(ordered)}, defaultdict(list)
    for block in ordered:
        for way in block.successors:
            before[way].append(block)
    loops = []
    for header in ordered:
        if pending := [block for block in before[header] if order[block] >= order[header]]:
            loops.append(CodeLoop(header, {header}))
            while pending:
                if (block := pending.pop()) not in loops[-1].blocks and order[block] > order[header]:
                    loops[-1].blocks.add(block)
                    pending += before[block]
    return loops


def _find_dominators(ordered: list[BasicBlock]) -> None:
    for block in ordered:
        for way in (way for way in block.successors if way.order > block.order):
            way.ways_in += 1
            one, other = block, way.dominator or block
            while one is not other:
                if one.order > other.order:
                    one = one.dominator or other
                else:
                    other = other.dominator or one
            way.dominator = one


def behind(gate: BasicBlock, ordered: list[BasicBlock]) -> set[BasicBlock]:
    """The blocks that run only if one side of a branch is taken. That side begins with `gate`."""
    found = {gate} if gate.ways_in == 1 and not gate.turns else set()
    for block in ordered[gate.order :] if found else ():
        if block.dominator in found:
            found.add(block)
    return found
