"""Notes the launches of the user's own kernels, with their code and arguments, in a folder that only gapline reads.

Each library's part is libraries/NAME/kernels_hook.py. A hook looks at a launch after the library has made it, and
changes nothing of it. While steps are timed or traced, no hook is in place.
"""

import atexit
import ctypes
import json
import mmap
import os
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from time import perf_counter, perf_counter_ns
from types import FrameType, ModuleType
from typing import Any

from . import libraries
from .dynamo import hide_probe
from .imports import after_import
from .sources import user_path

FOLDER = "kernels"  # beside gapline's socket
_HOOKS = {"cupy": "cupy", "numba.cuda.dispatcher": "numba", "triton.runtime.jit": "triton"}  # module: library
_OF_PYTHON = re.compile(r"-packages/|/lib/python3")  # a first sieve, as asking whose a file is takes the disk
_MOST_LAUNCHES = 500  # that differ. A program whose shapes never repeat must not fill the memory
_COMPILING_S = 1.5  # no more compiles begin after this long, as judging may add 2 s to a run
_SHARE_WORTH_SAVING = 0.04  # of a step. A little under what gets a kernel judged, as this is timed roughly
_MOST_SAVED_BYTES = 4 << 30  # which take about 3 s to copy out
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")  # which the program may have set itself
_IMMUTABLE_TYPE, _TYPE_FLAGS_OFFSET = 1 << 8, 21 * ctypes.sizeof(ctypes.c_void_p)

Facts = dict[str, Any]
# Given the arguments of a library's call and its result, a hook gives what tells this launch from others, and a
# function that describes it. That one gives None for a kernel that is not the user's.
Look = Callable[[tuple[Any, ...], dict[str, Any], Any], tuple[Hashable, Callable[[], Facts | None]]]


@dataclass
class _Seen:
    facts: Facts
    stem: Path
    launches: int = 0
    inspected_ns: int = 0
    written: bool = False

    @property
    def weight(self) -> tuple[int, int]:
        return self.inspected_ns, self.launches * sum(array["bytes"] for array in self.facts["arrays"])


class Watcher:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root, self._folder, self._pid = root, folder, os.getpid()
        self._methods: list[tuple[type, str, Any, Any]] = []  # each with its own function, and the hook's
        self._seen: dict[Hashable, _Seen | None] = {}
        self._resting = False
        self._step_ns = 0.0  # while a step is inspected
        self._wait: Callable[[], bool] = lambda: False
        self._saved_bytes = 0
        self.case = ""  # of a workload, whose launches are kept apart from those of its other cases

    def path_of(self, filename: str) -> str | None:
        """From the root, or None if the file is not the user's."""
        return user_path(filename, self._root)

    def watch(self, owner: type, name: str, look: Look) -> None:
        own = vars(owner)[name]

        @wraps(own)
        def launch(*arguments: Any, **named: Any) -> Any:
            began = self._begin()
            try:
                result = own(*arguments, **named)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # less this frame
                raise
            with suppress(Exception):  # the program must run on as it would have
                self._note(*look(arguments, named, result), began, sys._getframe(1))
            return result

        hide_probe()
        self._methods.append((owner, name, own, launch))
        if not self._resting:
            _set_method(owner, name, launch)

    def rest(self, resting: bool = True) -> None:
        self._resting = resting
        for owner, name, own, hooked in self._methods:
            if vars(owner)[name] in (own, hooked):  # or else the program has put its own there
                _set_method(owner, name, own if resting else hooked)

    @property
    def has_kernels(self) -> bool:
        return any(self._seen.values())

    @contextmanager
    def inspecting(self, step_ns: float, wait: Callable[[], bool]) -> Iterator[None]:
        """For one step that nothing times. Its longest kernels have their arguments saved, for a sweep.

        `wait` waits for the GPU, if that may be done now.
        """
        self._step_ns, self._wait = step_ns, wait
        self.rest(False)
        try:
            yield
        finally:
            self._step_ns = 0
            self.rest()
            self.write()

    def _begin(self) -> int | None:
        hide_probe()
        return perf_counter_ns() if self._step_ns and self._wait() else None

    def _note(self, key: Hashable, describe: Callable[[], Facts | None], began: int | None, caller: FrameType) -> None:
        key = self.case, key
        if key not in self._seen and (len(self._seen) < _MOST_LAUNCHES or began):
            self._seen[key] = None
            if facts := describe():
                stem = self._folder / f"{os.getpid()}-{len(self._seen)}"
                self._seen[key] = _Seen(facts | self._origin(caller), stem)
        if not (seen := self._seen.get(key)):
            return
        seen.launches += 1
        if began:
            self._wait()
            seen.written = False
            before, seen.inspected_ns = seen.inspected_ns, seen.inspected_ns + perf_counter_ns() - began
            if before < _SHARE_WORTH_SAVING * self._step_ns <= seen.inspected_ns:
                seen.facts |= (describe() or {}) | self._origin(caller)
                self._save_arguments(seen)

    def _origin(self, caller: FrameType) -> Facts:
        """The user's lines that led to the launch, innermost first."""
        found = []
        frame: FrameType | None = caller
        while frame:
            if path := self.path_of(frame.f_code.co_filename):
                found.append((path, frame.f_lineno))
            frame = frame.f_back
        return {"callers": found, "called_by_user": bool(self.path_of(caller.f_code.co_filename)), "case": self.case}

    def _save_arguments(self, seen: _Seen) -> None:
        """One after another, in one file."""
        arrays = seen.facts["arrays"]
        size = sum(array["bytes"] for array in arrays)
        self._folder.mkdir(exist_ok=True)
        if not 0 < size <= min(_MOST_SAVED_BYTES - self._saved_bytes, shutil.disk_usage(self._folder).free // 2):
            return
        self._saved_bytes += size
        driver = ctypes.CDLL("libcuda.so.1")
        with seen.stem.with_suffix(".data").open("w+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk is then an error, and no SIGBUS
            with mmap.mmap(file.fileno(), size) as data:
                target = ctypes.addressof(ctypes.c_char.from_buffer(data))
                for array in arrays:
                    if array.get("on_host"):
                        ctypes.memmove(target, array["start"], array["bytes"])
                    elif driver.cuMemcpyDtoH_v2(*map(ctypes.c_size_t, (target, array["start"], array["bytes"]))):
                        return
                    target += array["bytes"]
        driver.cuCtxGetDevice(ctypes.byref(device := ctypes.c_int()))
        seen.facts |= {"data": seen.stem.with_suffix(".data").name, "device": device.value}
        seen.facts["devices"] = {name: os.environ[name] for name in _DEVICE_VARIABLES if name in os.environ}

    def write(self) -> None:
        """The longest kernels first, since getting their lines may take a compile."""
        if os.getpid() != self._pid or not self.has_kernels:
            return
        deadline = perf_counter() + _COMPILING_S
        # A module that loads lazily would do so if it were asked for anything.
        loaded = (module for module in list(sys.modules.values()) if type(module) is ModuleType)
        modules = (vars(module).get("__file__") for module in loaded)
        under_root = (name for name in modules if isinstance(name, str) and not _OF_PYTHON.search(name))
        files = sorted(filter(None, map(self.path_of, under_root)))
        for seen in sorted(filter(None, self._seen.values()), key=lambda seen: seen.weight, reverse=True):
            if seen.written:
                continue
            seen.written = True
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                self._folder.mkdir(exist_ok=True)
                facts: Facts = seen.facts | {"inspected_ns": seen.inspected_ns, "files": files}
                facts |= facts.pop("code")(perf_counter() < deadline)
                for name, value in list(facts.items()):
                    if isinstance(value, bytes):
                        seen.stem.with_suffix(f".{name}").write_bytes(value)
                        facts[name] = seen.stem.with_suffix(f".{name}").name
                seen.stem.with_suffix(".part").write_text(json.dumps(facts))
                seen.stem.with_suffix(".part").rename(seen.stem.with_suffix(".json"))

    @staticmethod
    def array(name: str, address: int, shape: Any, strides: Any, dtype: object, itemsize: int) -> Facts:
        """An argument, with the span of memory that it lies in. Strides are in bytes, and None if it is dense."""
        shape = [int(length) for length in shape]
        if strides is None:
            strides, stride = [], itemsize
            for length in reversed(shape):
                strides.insert(0, stride)
                stride *= length
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return {
            "name": name,
            "address": address,
            "start": address + low,
            "bytes": high - low + itemsize if all(shape) else 0,
            "shape": shape,
            "strides": [int(stride) for stride in strides],
            "dtype": str(dtype).removeprefix("torch."),
            "itemsize": itemsize,
        }


def _hook_each(then: Callable[[ModuleType, ModuleType], None]) -> None:
    """Calls a function with each library's hook and module, once the program has imported that."""

    def hook(library: str, module: ModuleType) -> None:
        with suppress(Exception):  # a release of the library that the hook does not know
            then(load_hook(library), module)

    for name, library in _HOOKS.items():
        after_import(name, partial(hook, library))


def load_hook(library: str) -> ModuleType:
    return libraries.load(library, "kernels_hook")


def _set_method(owner: type, name: str, method: Any) -> None:
    """CuPy's classes are compiled, and so take a method only while their flag against that is down."""
    flags = ctypes.c_ulong.from_address(id(owner) + _TYPE_FLAGS_OFFSET)
    locked = owner.__flags__ & _IMMUTABLE_TYPE
    if locked and flags.value != owner.__flags__:
        return  # a Python whose types are laid out otherwise
    if locked:
        flags.value &= ~_IMMUTABLE_TYPE
    try:
        setattr(owner, name, method)
    finally:
        if locked:
            flags.value |= _IMMUTABLE_TYPE


watcher: Watcher | None = None


def start(root: Path, folder: Path) -> Watcher:
    global watcher
    watcher = own = Watcher(root, folder)
    _hook_each(lambda hook, module: hook.install(module, own))
    atexit.register(own.write)
    return own


def give_lines(folder: Path) -> None:
    """Has the libraries compile with lines. That changes their caches, so it is for a run in a scratch place."""
    _hook_each(lambda hook, module: hook.give_lines(module, folder))
