"""Numba's part of the file that the graph's edit adds."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from gapline.edits.graphs.in_place import ArraySurroundings, InPlaceGraphs, is_plain, no_collection
from gapline.edits.graphs.wandering import size_if_dense, span_of

with contextlib.suppress(ImportError):  # a program may do without them
    from cuda.bindings import driver
    from numba import cuda


def cuda_graph(function: Any) -> Callable[..., Any]:
    """It may launch kernels on the default stream, and copy between arrays that are on the GPU already."""
    return functools.partial(NumbaGraphs.of(function.__code__).call, function)


class NumbaSurroundings(ArraySurroundings):
    def is_array(self, item: Any) -> bool:
        return hasattr(type(item), "__cuda_array_interface__") and not isinstance(item, numpy.ndarray)

    def place_of(self, array: Any) -> Any:
        if not hasattr(array, "gpu_data"):  # it is CuPy's
            return array.data.ptr, array.shape, array.strides, array.dtype
        if not hasattr(array, "place_in_a_graph"):  # Numba's never move, and are slow to ask
            array.place_in_a_graph = array.device_ctypes_pointer.value or 0, array.shape, array.strides, array.dtype
        return array.place_in_a_graph

    def holds(self, array: Any) -> bool:
        """Or a view of it. Any other array would be freed while the graph still used it."""
        address = self.place_of(array)[0]
        return any(low <= address < high for low, high in map(span_of, map(self.place_of, self.arrays)))

    def likeness(self, array: Any) -> Any:
        is_usual = type(array) is cuda.devicearray.DeviceNDArray and size_if_dense(self.place_of(array))
        return (int(checked(driver.cuCtxGetCurrent())),) if is_usual else None

    def buffer_like(self, array: Any) -> Any:
        return cuda.device_array(array.shape, array.dtype, array.strides)

    def copy(self, target: Any, source: Any, size_if_dense: int) -> None:
        to, start = self.place_of(target)[0], self.place_of(source)[0]
        checked(driver.cuMemcpyDtoDAsync(to, start, size_if_dense, driver.CUstream(0)))


class NumbaGraphs(InPlaceGraphs):
    watching = NumbaSurroundings

    def graph_of(self, function: Any, arguments: Any) -> Any:
        return NumbaGraph(function, arguments, self.surroundings)


class NumbaGraph:
    def __init__(self, function: Any, arguments: Any, surroundings: NumbaSurroundings) -> None:
        if cuda.config.CUDA_PER_THREAD_DEFAULT_STREAM:
            cannot_be_recorded()
        # A blocking stream, so that any other work on the default stream is an error, and cannot slip past.
        stream = cuda.stream()
        handle = stream.__cuda_stream__()[1]
        with no_collection(), cuda.defer_cleanup(), redirected_to(stream, surroundings):
            checked(driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                results = function(*arguments)
            finally:
                graph = checked(driver.cuStreamEndCapture(handle))
                weakref.finalize(self, driver.cuGraphDestroy, graph).atexit = False
        self.results = surroundings.maker_of(
            results, lambda view: (lambda _: view) if surroundings.holds(view) else cannot_be_recorded(), set()
        )
        self.graph, self.stream = checked(driver.cuGraphInstantiate(graph, 0)), driver.CUstream(0)
        weakref.finalize(self, driver.cuGraphExecDestroy, self.graph).atexit = False

    def replay(self, arguments: Any, surroundings: NumbaSurroundings) -> Any:
        checked(driver.cuGraphLaunch(self.graph, self.stream))
        return self.results(surroundings.within_reach())


@contextlib.contextmanager
def redirected_to(stream: Any, surroundings: NumbaSurroundings) -> Iterator[None]:
    """The default stream cannot be recorded. So Numba's launches and copies go to this one meanwhile, or are errors."""
    launches, copies = cuda.dispatcher._LaunchConfiguration, cuda.cudadrv.driver
    launch, copy = launches.__call__, copies.device_to_device

    def lasting(value: Any) -> Any:
        if is_plain(value):
            return value
        if type(value) is tuple:
            return tuple(map(lasting, value))
        if not (surroundings.is_array(value) and surroundings.holds(value)):
            cannot_be_recorded()
        return value if hasattr(value, "gpu_data") else cuda.as_cuda_array(value, sync=False)

    def instead_of(given: Any) -> Any:
        return cannot_be_recorded() if int(getattr(given, "handle", given) or 0) else stream

    def launch_there(how: Any, *values: Any) -> Any:
        return launch(
            how.dispatcher[how.griddim, how.blockdim, instead_of(how.stream), how.sharedmem], *lasting(values)
        )

    def copy_there(target: Any, source: Any, size: int, stream: Any = 0) -> Any:
        return copy(lasting(target), lasting(source), size, instead_of(stream))

    changes = [(launches, "__call__", launch_there), (copies, "device_to_device", copy_there)]
    changes += [(copies, name, cannot_be_recorded) for name in ("host_to_device", "device_to_host", "device_memset")]
    with contextlib.ExitStack() as undoing:
        for owner, name, replacement in changes:
            undoing.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def cannot_be_recorded(*_: Any, **__: Any) -> Any:
    raise RuntimeError("a graph would not repeat this")


def checked(returned: Any) -> Any:
    if returned[0]:
        raise RuntimeError(f"CUDA answered {returned[0]!r}")
    return returned[-1]
