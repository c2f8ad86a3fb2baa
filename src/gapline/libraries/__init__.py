"""One file or folder a library, each with a `LIBRARY`. Nothing else has to know of it.

A measured program loads these too, so this file and each library's `__init__.py` import only the standard library.
"""

import pkgutil
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module


@dataclass(frozen=True)
class Server:
    """An inference server: how a trace shows it and what it has turned on, and its options as sentences of advice."""

    frames: str
    ranges: str
    scheduling_ahead: str  # frames
    balancing_experts: str
    to_schedule_ahead: str
    to_use_graphs: str
    to_use_larger_graphs: str
    to_balance_experts: str


@dataclass(frozen=True)
class Library:
    """How a trace shows a library. Each pattern is a regular expression, and frames are matched as `file:function`."""

    name: str  # of its folder here, and of the package
    title: str
    kernels: str = ""  # the full names of those that only it launches
    dispatching: str = ""  # frames that pass work on to the GPU, whose time a CUDA graph saves
    compiling: str = ""  # frames that make code or a plan for it
    loading: str = ""  # frames that fetch data
    logging: str = ""
    server: Server | None = None


@cache
def libraries() -> dict[str, Library]:
    found = (import_module(f"{__name__}.{module.name}").LIBRARY for module in pkgutil.iter_modules(__path__))
    return {library.name: library for library in found}


@cache
def frames_for(activity: str) -> str:
    """A pattern for any library's frames of one field of `Library`, such as `compiling`."""
    return "|".join(filter(None, (getattr(library, activity) for library in libraries().values())))


@lru_cache(maxsize=1 << 14)
def library_of_kernel(full_name: str) -> str:
    """Empty for a kernel that any library may launch, such as cuBLAS's, or one in the user's own C++."""
    return next((name for name, each in libraries().items() if each.kernels and re.search(each.kernels, full_name)), "")
