"""Combines a block's atomic updates in registers and shared memory, so that each address gets one from the block."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gapline.edits.model import Edit, Grade, Refusal
from gapline.kernels.editing.bodies import Body, Statement, body_at, closing, split_arguments
from gapline.kernels.editing.files import Draft, edit
from gapline.kernels.editing.numbers import type_name
from gapline.kernels.mistakes import Mistake
from gapline.store.kernels import Access, Kernel

_CALL = r"((?:\w+\.)*atomic\.?)(?i:(add|min|max))\s*\("
_MOST_BINS_BYTES = 16 << 10  # with more, few blocks would fit a multiprocessor
_WHY = "Atomics on one address take turns, so a block combines its own first."


class _Atomic(NamedTuple):
    function: str
    operation: str  # add, min or max
    array: str
    subscript: str
    value: str
    kind: str  # of the array's elements, as the kernel's language names it


def reduce_in_the_block(mistake: Mistake) -> Iterator[Edit]:
    if mistake.kernel.language in ("numba", "cuda"):
        title = "Combine a block's updates before the atomic"
        yield from edit(title, mistake.locations[0], Grade.ROUNDING, partial(_reduce, mistake=mistake))


def _reduce(draft: Draft, mistake: Mistake) -> None:
    kernel = mistake.kernel
    body, lines = body_at(draft, kernel, kernel.defined), [draft.at(each)[1] for each in mistake.locations]
    statements = dict.fromkeys(
        way[-1] for line in lines for way in body.ways_to(line) if re.match(_CALL, body.text(way[-1]))
    )
    if not statements:
        raise Refusal("the old value that its atomic returns may be used, or the atomic is in another function")
    atomics = {statement: _atomic(body, kernel, statement) for statement in statements}
    for array in {atomic.array for atomic in atomics.values()}:
        uses = body.find(rf"(?<![\w.]){array}\b(?!\.(?:shape|size)\b)")
        if len(uses) > sum(atomic.array == array for atomic in atomics.values()):
            raise Refusal(f"it also uses {array} in other ways")
    tests = _early_returns(body)
    writer = (_Python if body.function else _Cpp)(body, kernel)
    first, last = [body.comment(_WHY), *writer.place()], list[str]()
    for number, (statement, atomic) in enumerate(atomics.items()):
        suffix = f"_{number}" * (len(atomics) > 1)
        if _is_the_same_for_all(body, atomic.subscript):
            start, instead, end = writer.one_value(
                atomic, body.new_name("part" + suffix), body.new_name("of_block" + suffix)
            )
        else:
            start, instead, end = writer.bins(
                atomic, body.new_name("own_bins" + suffix), _bins(mistake.accesses, atomic)
            )
        deeper = "\t" * sum(test.end <= statement.start for test in tests)
        instead = [instead[0], *(deeper + line for line in instead[1:])]
        body.file.replace(statement.start, statement.end, body.lines(instead, statement.start))
        first, last = first + start, last + end
    body.put_before(body.root.children[0], [*first, writer.barrier])
    closers = _turn_round(body, tests, statements)
    body.put_after(body.root.children[-1], [*closers, *last])


def _atomic(body: Body, kernel: Kernel, statement: Statement) -> _Atomic:
    found = re.compile(_CALL).match(body.code, statement.start)
    assert found
    *target, value = split_arguments(body.code, found.end() - 1)
    element = re.fullmatch(r"&\s*(\w+)\s*\[(.*)\]|(\w+)(?:\s*\+\s*(.*))?", target[0]) if target else None
    if not element or body.code[closing(body.code, found.end() - 1) : statement.end].strip("; "):
        raise Refusal("its atomic is not on a plain element of an argument")
    array, index = element[1] or element[3], target[1] if body.function else element[2] or element[4] or "0"
    kind = kernel.arguments.get(array, "").removesuffix("[]") if body.function else body.element_type(array)
    if not kind:
        raise Refusal(f"the type of {array} is not plain")
    return _Atomic(
        found[1] + found[2],
        found[2].lower(),
        array,
        index,
        value,
        type_name(body.file, kind) if body.function else kind,
    )


def _is_the_same_for_all(body: Body, index: str) -> bool:
    """It has only numbers, the block's index, and parameters that keep their values."""
    names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"(?:cuda\.)?blockIdx\.[xyz]", "", index))
    return all(
        re.search(rf"\b{name}\b", body.signature) and not body.find(rf"\b{name}\s*(?:\S?=[^=]|\+\+|--)")
        for name in names
    )


def _bins(accesses: tuple[Access, ...], atomic: _Atomic) -> int:
    access = next((each for each in accesses if each.array == atomic.array), None)
    if (
        not access
        or not 0 < access.array_bytes <= _MOST_BINS_BYTES
        or atomic.operation != "add"
        or re.fullmatch(r"\(.*,.*\)", atomic.subscript)
    ):
        raise Refusal("its addresses differ among a block's threads, and are not a few bins in a row")
    return access.array_bytes // access.width


def _early_returns(body: Body) -> list[Statement]:
    def only_returns(test: Statement) -> bool:
        return test.kind == "branch" and [body.text(each).strip("{}; \t\r\n") for each in test.children] == ["return"]

    tests = list(filter(only_returns, body.root.children))
    if len(body.find(r"\breturn\b")) > len(tests) or (tests and body.find("syncthreads")):
        raise Refusal("some of its threads may return early, and so miss a barrier")
    return tests


def _turn_round(body: Body, tests: list[Statement], atomics: dict[Statement, None]) -> list[str]:
    """All threads must reach the barriers, so `if (past the end) return` becomes an `if` around the rest."""
    for test in tests:
        head = body.file.text[body.code.index(test.head, test.start) :][: len(test.head)]
        body.file.replace(
            test.start, test.end, f"if not ({head}):" if body.function else body.braced(f"if (!({head})) {{")
        )
        step = body.lines(["\t"], test.start)
        for line in range(body.file.line_at(test.end) + 1, body.file.line_at(body.root.children[-1].end) + 1):
            start = body.file.start_of_line(line)
            if body.file.text[start : body.file.end_of_line(start)].strip() and not any(
                each.start < start < each.end for each in atomics
            ):
                body.file.insert(start, step)
    return [] if body.function else ["}"] * len(tests)


class _Python:
    barrier = "cuda.syncthreads()"

    def __init__(self, body: Body, kernel: Kernel) -> None:
        if not body.find(r"(?<![\w.])cuda\.atomic"):
            raise Refusal("it does not know Numba's module as `cuda`")
        self.thread = body.new_name("in_block")

    def place(self) -> list[str]:
        return [
            f"{self.thread} = cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * "
            "cuda.threadIdx.z)"
        ]

    def one_value(self, atomic: _Atomic, part: str, shared: str) -> tuple[list[str], list[str], list[str]]:
        def combined(value: str) -> str:
            return (
                f"{part} += {value}" if atomic.operation == "add" else f"{part} = {atomic.operation}({part}, {value})"
            )

        start = [
            f"{part} = {atomic.kind}(0)"
            if atomic.operation == "add"
            else f"{part} = {atomic.array}[{atomic.subscript}]",
            f"{shared} = cuda.shared.array(1, {atomic.kind})",
            f"if {self.thread} == 0:",
            f"\t{shared}[0] = {part}",
        ]
        end = [
            "whole_warp = cuda.activemask() == 0xFFFFFFFF",
            "if whole_warp:",
            "\tfor offset in (16, 8, 4, 2, 1):",
            "\t\t" + combined(f"cuda.shfl_down_sync(0xFFFFFFFF, {part}, offset)"),
            "if cuda.laneid == 0 or not whole_warp:",
            f"\t{atomic.function}({shared}, 0, {part})",
            self.barrier,
            f"if {self.thread} == 0{f' and {shared}[0]' * (atomic.operation == 'add')}:",
            f"\t{atomic.function}({atomic.array}, {atomic.subscript}, {shared}[0])",
        ]
        return start, [combined(f"{atomic.kind}({atomic.value})")], end

    def bins(self, atomic: _Atomic, own: str, count: int) -> tuple[list[str], list[str], list[str]]:
        each_bin = f"for bin_at in range({self.thread}, {count}, cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z):"
        start = [f"{own} = cuda.shared.array({count}, {atomic.kind})", each_bin, f"\t{own}[bin_at] = 0"]
        instead = [
            f"chosen_bin = {atomic.subscript}",
            f"if 0 <= chosen_bin < {count}:",
            f"\t{atomic.function}({own}, chosen_bin, {atomic.value})",
            "else:",
            f"\t{atomic.function}({atomic.array}, chosen_bin, {atomic.value})",
        ]
        end = [
            self.barrier,
            each_bin,
            f"\tif {own}[bin_at]:",
            f"\t\t{atomic.function}({atomic.array}, bin_at, {own}[bin_at])",
        ]
        return start, instead, end


class _Cpp:
    barrier = "__syncthreads();"

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.thread = body.new_name("in_block")

    def place(self) -> list[str]:
        return [f"const int {self.thread} = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);"]

    def one_value(self, atomic: _Atomic, part: str, shared: str) -> tuple[list[str], list[str], list[str]]:
        def combined(value: str) -> str:
            return (
                f"{part} += {value};"
                if atomic.operation == "add"
                else f"{part} = {atomic.operation}({part}, ({atomic.kind})({value}));"
            )

        start = [
            f"{atomic.kind} {part} = {'0' if atomic.operation == 'add' else f'{atomic.array}[{atomic.subscript}]'};",
            f"__shared__ {atomic.kind} {shared};",
            f"if ({self.thread} == 0) {shared} = {part};",
        ]
        end = [
            f"const bool whole_warp_{part} = __activemask() == ~0u;",
            f"for (int offset = 16; whole_warp_{part} && offset; offset /= 2) "
            + combined(f"__shfl_down_sync(~0u, {part}, offset)"),
            f"if ({self.thread} % 32 == 0 || !whole_warp_{part}) {atomic.function}(&{shared}, {part});",
            self.barrier,
            f"if ({self.thread} == 0{f' && {shared}' * (atomic.operation == 'add')}) "
            f"{atomic.function}(&{atomic.array}[{atomic.subscript}], {shared});",
        ]
        return start, [combined(atomic.value)], end

    def bins(self, atomic: _Atomic, own: str, count: int) -> tuple[list[str], list[str], list[str]]:
        each_bin = f"for (int bin = {self.thread}; bin < {count}; bin += blockDim.x * blockDim.y * blockDim.z)"
        instead = [
            "{",
            f"\tconst long long chosen_bin = {atomic.subscript};",
            f"\tif (0 <= chosen_bin && chosen_bin < {count}) {atomic.function}(&{own}[chosen_bin], {atomic.value});",
            f"\telse {atomic.function}(&{atomic.array}[chosen_bin], {atomic.value});",
            "}",
        ]
        end = [self.barrier, each_bin, f"\tif ({own}[bin]) {atomic.function}(&{atomic.array}[bin], {own}[bin]);"]
        return [f"__shared__ {atomic.kind} {own}[{count}];", f"{each_bin} {own}[bin] = 0;"], instead, end
