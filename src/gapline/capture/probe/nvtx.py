"""NVTX marks with no package to install: the program's Python may have no nvtx, or an old one.

NVTX has no library of its own. Each user of it hands the profiler a table to fill with functions, as this does.
The numbers are those of nvtxTypes.h, which version 3 never changes.
"""

import ctypes
import os
from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    PYFUNCTYPE,
    c_char_p,
    c_int,
    c_int32,
    c_size_t,
    c_uint,
    c_uint16,
    c_uint64,
    c_void_p,
)
from functools import cache, partial
from typing import Any

_VERSION, _CALLBACKS_TABLE = 3, 1
_SLOTS, _DOMAIN_MODULE = 64, 5
_MARK, _START, _END, _REGISTER, _CREATE = 1, 2, 3, 10, 12
_REGISTERED_TEXT = 3

_GetFunctionTable = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))
_GetExportTable = CFUNCTYPE(c_void_p, c_uint)


class _Callbacks(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("get_function_table", _GetFunctionTable))


class _EventAttributes(ctypes.Structure):
    _fields_ = (
        ("version", c_uint16),
        ("size", c_uint16),
        ("category_colour_and_payload", c_int32 * 7),
        ("message_type", c_int32),
        ("message", c_void_p),
    )


class _InjectedFunctions:
    """The functions that the profiler gave. It keeps pointers into this object, which must therefore live on."""

    def __init__(self, path: str) -> None:
        self._functions, self._others = (c_void_p * _SLOTS)(), (c_void_p * _SLOTS)()
        self._tables = [
            (c_void_p * _SLOTS)(*(ctypes.addressof(slots) + slot * ctypes.sizeof(c_void_p) for slot in range(_SLOTS)))
            for slots in (self._others, self._functions)
        ]
        self._callbacks = _Callbacks(ctypes.sizeof(_Callbacks), _GetFunctionTable(self._function_table))
        self._export = _GetExportTable(lambda table: ctypes.addressof(self._callbacks) * (table == _CALLBACKS_TABLE))
        ctypes.CDLL(path).InitializeInjectionNvtx2(self._export)
        # These keep the GIL, so that no other thread runs between a mark and what it marks.
        self.mark = PYFUNCTYPE(None)(self._functions[_MARK] or 0)
        self.register = PYFUNCTYPE(c_void_p, c_void_p, c_char_p)(self._functions[_REGISTER] or 0)
        self.create = PYFUNCTYPE(c_void_p, c_char_p)(self._functions[_CREATE] or 0)
        # These may wait for a capture to open or close.
        self.start = CFUNCTYPE(c_uint64, c_void_p, c_void_p)(self._functions[_START] or 0)
        self.end = CFUNCTYPE(None, c_void_p, c_uint64)(self._functions[_END] or 0)

    def _function_table(self, module: int, table: Any, size: Any) -> int:
        table[0], size[0] = ctypes.addressof(self._tables[module == _DOMAIN_MODULE]), _SLOTS - 1
        return 1


@cache
def _profiler() -> _InjectedFunctions | None:
    path = os.environ.get("NVTX_INJECTION64_PATH")
    return _InjectedFunctions(path) if path else None


Preparer = Callable[[str, str], Callable[[], object]]
_diverted: Preparer | None = None


def divert(prepare: Preparer | None) -> None:
    """Marks that are prepared from now on go to another profiler. `prepare` gets the domain's name, and the text."""
    global _diverted
    _diverted = prepare


class Domain:
    """With no profiler, its marks do nothing."""

    def __init__(self, name: str) -> None:
        self._name, self._profiler = name, _profiler()
        self._handle = self._profiler.create(name.encode()) if self._profiler else None

    def prepare(self, text: str) -> Callable[[], object]:
        """A function that leaves the mark, and runs no Python code to do so."""
        if _diverted:
            return _diverted(self._name, text)
        if self._profiler is None:
            return int
        return partial(self._profiler.mark, c_void_p.from_param(self._handle), self._event(text))

    def mark(self, text: str) -> None:
        self.prepare(text)()

    def start_range(self, text: str) -> Callable[[], object]:
        """Gives the function that ends it, on any thread."""
        if self._profiler is None:
            return int
        return partial(self._profiler.end, self._handle, self._profiler.start(self._handle, self._event(text)))

    def _event(self, text: str) -> object:
        assert self._profiler
        message = self._profiler.register(self._handle, text.encode(errors="replace"))
        return ctypes.byref(
            _EventAttributes(_VERSION, ctypes.sizeof(_EventAttributes), message_type=_REGISTERED_TEXT, message=message)
        )


domain = cache(Domain)
