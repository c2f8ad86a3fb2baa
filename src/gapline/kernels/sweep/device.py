"""The little of CUDA's driver API that a sweep needs, so that it runs whatever the user's libraries are."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

_MAX_DYNAMIC_SHARED_BYTES = 8  # an attribute of a function
_ATTRIBUTES = {"max_threads": 0, "shared_bytes": 1, "registers": 4}

# Sets a flag if two buffers differ in any word. Reading both back would take longer than all the launches of a sweep.
_DIFFER = b"""
.version 6.0
.target sm_50
.address_size 64
.entry differ(.param .u64 left, .param .u64 right, .param .u64 words, .param .u64 flag) {
    .reg .pred %p; .reg .u32 %r<5>; .reg .u64 %d<6>;
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; cvt.u64.u32 %d0, %r1; mad.wide.u32 %d0, %r0, 256, %d0;
    ld.param.u64 %d1, [words]; setp.ge.u64 %p, %d0, %d1; @%p ret;
    ld.param.u64 %d2, [left]; mad.lo.u64 %d2, %d0, 4, %d2; ld.global.u32 %r2, [%d2];
    ld.param.u64 %d3, [right]; mad.lo.u64 %d3, %d0, 4, %d3; ld.global.u32 %r3, [%d3];
    setp.eq.u32 %p, %r2, %r3; @%p ret;
    ld.param.u64 %d4, [flag]; st.global.u32 [%d4], 1; ret;
}
"""


class DriverError(Exception):
    pass


class Device:
    def __init__(self, ordinal: int = 0) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), ordinal)
        self._call("cuCtxSetCurrent", context)
        self._events = [c_void_p(), c_void_p()]
        for event in self._events:
            self._call("cuEventCreate", byref(event), 0)
        self._differ, self._flag = self.load(_DIFFER, "differ"), self.allocate(4)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._driver, name)(*arguments):
            self._driver.cuGetErrorName(status, byref(error := c_char_p()))
            raise DriverError((error.value or b"an unknown error").decode())

    def load(self, image: bytes, entry: str) -> c_void_p:
        self._call("cuModuleLoadData", byref(module := c_void_p()), image + b"\0")
        self._call("cuModuleGetFunction", byref(function := c_void_p()), module, entry.encode())
        return function

    def attribute(self, function: c_void_p, name: str) -> int:
        self._call("cuFuncGetAttribute", byref(value := c_int()), _ATTRIBUTES[name], function)
        return value.value

    def allocate(self, size: int) -> int:
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        self.fill(address.value, size, 0)
        return address.value

    def fill(self, address: int, size: int, byte: int) -> None:
        self._call("cuMemsetD8_v2", c_uint64(address), byte, c_size_t(size))

    def upload(self, address: int, data: np.ndarray) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(data.ctypes.data), c_size_t(data.nbytes))

    def download(self, address: int, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        self._call("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), c_uint64(address), c_size_t(size))
        return data

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoD_v2", c_uint64(target), c_uint64(source), c_size_t(size))

    def differ(self, left: int, right: int, size: int) -> bool:
        """Both addresses, and the size, are multiples of 4."""
        self.fill(self._flag, 4, 0)
        parameters = [value.to_bytes(8, "little") for value in (left, right, size // 4, self._flag)]
        self.launcher(self._differ, (size // 1024 + 1, 1, 1), (256, 1, 1), 0, parameters)()
        return bool(self.download(self._flag, 4).any())

    def launcher(
        self, function: c_void_p, grid: Sequence[int], block: Sequence[int], shared: int, parameters: Sequence[bytes]
    ) -> Callable[[], None]:
        if shared:
            self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, shared)
        pointers = (c_char_p * len(parameters))(*parameters)
        return lambda: self._call("cuLaunchKernel", function, *grid, *block, shared, None, pointers, None)

    def time_ns(self, launch: Callable[[], None]) -> float:
        """Work that is queued just before hides the cost of making the launch."""
        began, ended = self._events
        self._call("cuEventRecord", began, None)
        launch()
        self._call("cuEventRecord", ended, None)
        self._call("cuEventSynchronize", ended)
        self._call("cuEventElapsedTime", byref(ms := c_float()), began, ended)
        return ms.value * 1e6
