"""The code that combines atomic updates, in Python and in C++. A tab stands for one step of indentation."""

from collections.abc import Callable
from typing import NamedTuple


class Atomic(NamedTuple):
    function: str
    operation: str  # add, min or max
    array: str
    subscript: str
    value: str
    kind: str  # of the array's elements, as the kernel's language names it


class Reduction(NamedTuple):
    start: list[str]  # of the kernel, before a barrier
    instead: list[str]  # of the atomic
    end: list[str]  # which all threads must reach


class PythonReductions:
    barrier = "cuda.syncthreads()"

    def __init__(self, new_name: Callable[[str], str]) -> None:
        self._name, self._thread = new_name, new_name("in_block")
        place = "cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)"
        self.place = f"{self._thread} = {place}"

    def _combined(self, atomic: Atomic, part: str, value: str) -> str:
        return f"{part} += {value}" if atomic.operation == "add" else f"{part} = {atomic.operation}({part}, {value})"

    def _over_the_warp(self, atomic: Atomic, part: str, target: str, condition: str = "") -> list[str]:
        whole, offset = self._name("whole_warp"), self._name("offset")
        return [
            f"{whole} = cuda.activemask() == 0xFFFFFFFF{condition}",
            f"if {whole}:",
            f"\tfor {offset} in (16, 8, 4, 2, 1):",
            "\t\t" + self._combined(atomic, part, f"cuda.shfl_down_sync(0xFFFFFFFF, {part}, {offset})"),
            f"if cuda.laneid == 0 or not {whole}:",
            f"\t{atomic.function}({target}, {part})",
        ]

    def in_the_warp(self, atomic: Atomic) -> list[str]:
        part, at = self._name("part"), self._name("target")
        same = f" and cuda.all_sync(0xFFFFFFFF, {at} == cuda.shfl_sync(0xFFFFFFFF, {at}, 0))"
        start = f"{at}, {part} = {atomic.subscript}, {atomic.kind}({atomic.value})"
        return [start, *self._over_the_warp(atomic, part, f"{atomic.array}, {at}", same)]

    def one_value(self, atomic: Atomic) -> Reduction:
        part, shared, adds = self._name("part"), self._name("of_block"), atomic.operation == "add"
        start = [
            f"{part} = {atomic.kind}(0)" if adds else f"{part} = {atomic.array}[{atomic.subscript}]",
            f"{shared} = cuda.shared.array(1, {atomic.kind})",
            f"if {self._thread} == 0:",
            f"\t{shared}[0] = {part}",
        ]
        end = [
            *self._over_the_warp(atomic, part, f"{shared}, 0"),
            self.barrier,
            f"if {self._thread} == 0{f' and {shared}[0]' * adds}:",
            f"\t{atomic.function}({atomic.array}, {atomic.subscript}, {shared}[0])",
        ]
        return Reduction(start, [self._combined(atomic, part, f"{atomic.kind}({atomic.value})")], end)

    def bins(self, atomic: Atomic, count: int) -> Reduction:
        own, each, chosen = map(self._name, ("own_bins", "each_bin", "chosen_bin"))
        loop = f"for {each} in range({self._thread}, {count}, cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z):"
        instead = [
            f"{chosen} = {atomic.subscript}",
            f"if 0 <= {chosen} < {count}:",
            f"\t{atomic.function}({own}, {chosen}, {atomic.value})",
            "else:",
            f"\t{atomic.function}({atomic.array}, {chosen}, {atomic.value})",
        ]
        end = [
            self.barrier,
            loop,
            f"\tif {own}[{each}]:",
            f"\t\t{atomic.function}({atomic.array}, {each}, {own}[{each}])",
        ]
        return Reduction(
            [f"{own} = cuda.shared.array({count}, {atomic.kind})", loop, f"\t{own}[{each}] = 0"], instead, end
        )


class CppReductions:
    barrier = "__syncthreads();"

    def __init__(self, new_name: Callable[[str], str]) -> None:
        self._name, self._thread = new_name, new_name("in_block")
        self.place = f"const int {self._thread} = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);"

    def _combined(self, atomic: Atomic, part: str, value: str) -> str:
        if atomic.operation == "add":
            return f"{part} += {value};"
        return f"{part} = {atomic.operation}({part}, ({atomic.kind})({value}));"

    def _over_the_warp(self, atomic: Atomic, part: str, target: str, condition: str = "") -> list[str]:
        whole = self._name("whole_warp")
        return [
            f"const bool {whole} = __activemask() == ~0u{condition};",
            f"for (int offset = 16; {whole} && offset; offset /= 2)",
            "\t" + self._combined(atomic, part, f"__shfl_down_sync(~0u, {part}, offset)"),
            f"if ({self._thread} % 32 == 0 || !{whole}) {atomic.function}(&{target}, {part});",
        ]

    def in_the_warp(self, atomic: Atomic) -> list[str]:
        part, at = self._name("part"), self._name("target")
        same = f" && __all_sync(~0u, {at} == __shfl_sync(~0u, {at}, 0))"
        start = [self.place, f"const long long {at} = {atomic.subscript};", f"{atomic.kind} {part} = {atomic.value};"]
        lines = [*start, *self._over_the_warp(atomic, part, f"{atomic.array}[{at}]", same)]
        return ["{", *(f"\t{line}" for line in lines), "}"]

    def one_value(self, atomic: Atomic) -> Reduction:
        part, shared, adds = self._name("part"), self._name("of_block"), atomic.operation == "add"
        element = f"{atomic.array}[{atomic.subscript}]"
        start = [
            f"{atomic.kind} {part} = {'0' if adds else element};",
            f"__shared__ {atomic.kind} {shared};",
            f"if ({self._thread} == 0) {shared} = {part};",
        ]
        end = [
            *self._over_the_warp(atomic, part, shared),
            self.barrier,
            f"if ({self._thread} == 0{f' && {shared}' * adds}) {atomic.function}(&{element}, {shared});",
        ]
        return Reduction(start, [self._combined(atomic, part, atomic.value)], end)

    def bins(self, atomic: Atomic, count: int) -> Reduction:
        own, each, chosen = map(self._name, ("own_bins", "bin", "chosen_bin"))
        loop = f"for (int {each} = {self._thread}; {each} < {count}; {each} += blockDim.x * blockDim.y * blockDim.z)"
        instead = [
            "{",
            f"\tconst long long {chosen} = {atomic.subscript};",
            f"\tif (0 <= {chosen} && {chosen} < {count}) {atomic.function}(&{own}[{chosen}], {atomic.value});",
            f"\telse {atomic.function}(&{atomic.array}[{chosen}], {atomic.value});",
            "}",
        ]
        end = [self.barrier, loop, f"\tif ({own}[{each}]) {atomic.function}(&{atomic.array}[{each}], {own}[{each}]);"]
        return Reduction([f"__shared__ {atomic.kind} {own}[{count}];", f"{loop} {own}[{each}] = 0;"], instead, end)
