"""CuPy's part of the file that the graph's edit adds."""

import contextlib
import functools
import operator
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

from gapline.edits.graphs.in_place import ArraySurroundings, InPlaceGraphs, no_collection
from gapline.edits.graphs.replaying import GraphKey
from gapline.edits.graphs.wandering import span_of

with contextlib.suppress(ImportError):  # a program may fall back on NumPy
    import cupy

# Work on another stream would be missing from a graph, and `cupy.random` counts its draws on the host.
NOT_RECORDED = re.compile(r"(External)?Stream|Event|Device|random|RandomState")


def cuda_graph(function: Any) -> Callable[..., Any]:
    """The arrays that it makes come out as copies."""
    if "cupy" not in sys.modules:
        return function  # type: ignore[no-any-return]
    return functools.partial(CupyGraphs.of(function.__code__).call, function)


class CupySurroundings(ArraySurroundings):
    place_of = operator.attrgetter("data.ptr", "shape", "strides", "dtype")

    def is_array(self, item: Any) -> bool:
        return isinstance(item, cupy.ndarray)

    def likeness(self, array: Any) -> Any:
        """cuBLAS chooses its kernels by the alignment."""
        is_usual = type(array) is cupy.ndarray and array.size and array.dtype.kind in "biufc"
        device = array.data.device_id
        return (device, array.data.ptr % 16) if is_usual and device == cupy.cuda.runtime.getDevice() else None

    def buffer_like(self, array: Any) -> Any:
        low, high = span_of(self.place_of(array))
        start = cupy.cuda.alloc(high - low + 16) + (low % 16 + array.data.ptr - low)
        return cupy.ndarray(array.shape, array.dtype, start, array.strides)

    def copy(self, target: Any, source: Any, size_if_dense: int) -> None:
        if size_if_dense:
            target.data.copy_from_device_async(source.data, size_if_dense)
        else:
            cupy.copyto(target, source)

    def maker_of_a_view(self, view: Any, buffer: Any, at: int) -> Callable[[list[Any]], Any]:
        if type(view) is not cupy.ndarray:
            raise RuntimeError("a replay cannot make that result anew")
        shape, dtype, offset, strides = view.shape, view.dtype, view.data.ptr - buffer.data.ptr, view.strides
        return lambda given: cupy.ndarray(shape, dtype, given[at].data + offset, strides)

    def can_be_recorded(self) -> bool:
        kinds = {each[0].__name__ for each in self.fixed if type(each) is tuple}
        names = (
            kinds
            | {name.rstrip(".") for name in self.names}
            | {name[:-2] for name in self.names - {"random()"} if "(" in name}
        )
        devices = {each.data.device_id for each in self.arrays if each.size}
        return not any(map(NOT_RECORDED.fullmatch, names)) and devices <= {cupy.cuda.runtime.getDevice()}


class CupyGraphs(InPlaceGraphs):
    watching = CupySurroundings

    def __init__(self) -> None:
        super().__init__()
        self.memories = weakref.WeakValueDictionary[int, GraphMemory]()  # by stream, for as long as a graph has it

    def key(self, function: Any, arguments: Any) -> GraphKey:
        held, _, places = super().key(function, arguments)
        return GraphKey(held, cupy.cuda.get_current_stream().ptr, places)

    def graph_of(self, function: Any, arguments: Any) -> Any:
        if not self.surroundings.can_be_recorded():
            raise RuntimeError("a graph would miss some of its work")
        stream = cupy.cuda.get_current_stream().ptr
        memory = self.memories[stream] = self.memories.get(stream) or GraphMemory()
        return CupyGraph(function, arguments, self.surroundings, memory)

    def host_state(self, arguments: Any) -> Any:
        generators = cupy.random._generator._random_states.values()
        return super().host_state(arguments), [(each, each._rk_seed) for each in generators]


class GraphMemory:
    """Nothing else may be given it. A function's graphs on one stream share it, as each is done with it at its end."""

    def __init__(self) -> None:
        blocks: list[Any] = []

        def allocate(size: int) -> Any:
            blocks.append(cupy.cuda.Memory(size))
            return cupy.cuda.MemoryPointer(blocks[-1], 0)

        # A blocking stream, so that any work on the default stream is an error, and cannot slip past the recording.
        self.blocks, self.pool, self.stream = blocks, cupy.cuda.MemoryPool(allocate), cupy.cuda.Stream()


class CupyGraph:
    def __init__(self, function: Any, arguments: Any, surroundings: CupySurroundings, memory: GraphMemory) -> None:
        self.memory, self.made = memory, dict[int, Any]()
        # CuPy raises at a copy to or from the host, and at its own calls of cuBLAS, cuSOLVER or cuRAND.
        with no_collection(), memory.stream as stream, cupy.cuda.using_allocator(memory.pool.malloc):
            stream.begin_capture()
            try:
                results = function(*arguments)
            finally:
                self.graph = stream.end_capture()
        self.plans = [node.plan for _, node in cupy.fft.config.get_plan_cache()]  # which own memory too
        self.copies: dict[int, Any] = {}
        self.results = surroundings.maker_of(results, self.maker_of, set())

    def maker_of(self, array: Any) -> Callable[[Any], Any]:
        """The whole allocation is copied, so that two views of it stay so."""
        memory, copies = array.data.mem, self.copies
        if type(array) is not cupy.ndarray:
            raise RuntimeError("a replay cannot make that result anew")
        block = next((each for each in self.memory.blocks if 0 <= memory.ptr - each.ptr < each.size), None)
        if block is None:
            return lambda _: array.view()
        start = memory.ptr
        self.made[start] = cupy.cuda.MemoryPointer(block, start - block.ptr), memory.size
        shape, dtype, offset, strides = array.shape, array.dtype, array.data.ptr - start, array.strides
        return lambda _: cupy.ndarray(shape, dtype, copies[start] + offset, strides)

    def replay(self, arguments: Any, surroundings: CupySurroundings) -> Any:
        cupy.cuda.runtime.graphLaunch(self.graph.graphExec, cupy.cuda.get_current_stream().ptr)
        for start, (source, size) in self.made.items():
            self.copies[start] = cupy.cuda.alloc(size)
            self.copies[start].copy_from_device_async(source, size)
        results = self.results(surroundings.within_reach())
        self.copies.clear()
        return results
