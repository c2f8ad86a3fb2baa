"""A launch as the probe noted it. This stays in a private folder, as it has addresses, scalars and absolute paths."""

import struct
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gapline.base.errors import GaplineError
from gapline.kernels import nvrtc
from gapline.kernels.ptx import code as ptx
from gapline.kernels.ptx.memory import Argument
from gapline.store.kernels import Language, Shape

_TWINS_ALIKE = 0.9  # lines change the length of a kernel's PTX by a few percent. A global that has changed may do more
_LIKELY_SHARE, _MOST_AHEAD = 0.04, 6  # as for judging. Where no step was inspected, any kernel may be the longest


class NotedLaunch(msgspec.Struct, kw_only=True):
    kind: Language
    entry: str
    grid: Shape
    block: Shape
    parameters: list[int | float | str]  # a string has a parameter's bytes, in hexadecimal
    arrays: list[Argument]
    types: dict[str, str] = {}  # of a Numba kernel's arguments
    shared_bytes: int = 0  # dynamic
    cooperative: bool = False
    device: int = 0
    devices: dict[str, str] = {}  # the variables that number the devices
    local_bytes: int = 0
    register_cap: int | None = None
    case: str = ""
    defined: tuple[str, int] | None = None
    callers: list[tuple[str, int]] = []
    called_by_user: bool = True
    files: list[str] = []  # the user's that the program had loaded
    inspected_ns: int = 0  # roughly its time in the one step that was inspected
    folder: str = ""  # which holds the files that are named here
    data: str = ""  # the file with the arrays' memory, one after another
    ptx: str = ""
    cubin: str = ""
    twin_ptx: str = ""  # compiled again, with lines
    twin_cubin: str = ""
    source: str = ""  # CUDA C++, with what NVRTC needs
    options: tuple[str, ...] = ()
    instances: tuple[str, ...] = ()
    nvrtc: str = ""
    ttir: str = ""  # Triton's own form of the kernel, and what it takes to compile that with other constants
    recipe: dict[str, Any] = {}

    def read(self, name: str) -> bytes:
        return Path(self.folder, name).read_bytes() if name else b""


class Binary(NamedTuple):
    code: ptx.Code
    cubin: bytes
    cubin_with_lines: bytes


def noted_in(folder: Path) -> Iterator[NotedLaunch]:
    for path in sorted(folder.glob("*.json")):
        with suppress(msgspec.DecodeError):  # a launch with a length of 0, say
            yield msgspec.structs.replace(msgspec.json.decode(path.read_bytes(), type=NotedLaunch), folder=str(folder))


def compile_ahead(folder: Path, architecture: str) -> None:
    """Begins on the CUDA C++ that is likely to be judged, which takes NVRTC seconds if it includes CUB."""
    launches = sorted(noted_in(folder), key=lambda launch: -launch.inspected_ns)
    step_ns = sum(launch.inspected_ns for launch in launches)
    likely = [launch for launch in launches if launch.source and launch.inspected_ns >= _LIKELY_SHARE * step_ns]
    for launch in likely[:_MOST_AHEAD]:
        _compiling(launch, architecture)


def _compiling(launch: NotedLaunch, architecture: str) -> Future[nvrtc.Compiled]:
    named = any(option.lstrip("-").startswith(("arch", "gpu-arch")) for option in launch.options)
    options = launch.options if named else (*launch.options, f"-arch={architecture}")
    return nvrtc.compiling(launch.nvrtc, launch.source, options, launch.instances)


def binary_of(launch: NotedLaunch, architecture: str) -> Binary:
    """`architecture` is as in sm_86."""
    if launch.source:
        text, cubin = _compiling(launch, architecture).result()
        return Binary(ptx.read(text, launch.entry), cubin, cubin)
    if not launch.ptx:
        raise GaplineError("it was loaded as machine code, with no PTX")
    code, cubin = ptx.read(launch.ptx, launch.entry), launch.read(launch.cubin)
    if launch.twin_ptx:
        twin = ptx.read(launch.twin_ptx, ptx.entries(launch.twin_ptx)[0])
        fewer, more = sorted(sum(each.op not in ("label", "mov") for each in one.instructions) for one in (code, twin))
        if fewer >= _TWINS_ALIKE * more and len(twin.parameters) == len(code.parameters):
            return Binary(twin, cubin, launch.read(launch.twin_cubin) or cubin)
    return Binary(code, cubin, cubin)


def parameter_bytes(launch: NotedLaunch, code: ptx.Code) -> list[bytes]:
    """As the driver hands them to the kernel. Triton adds some of its own at the end, which are null."""
    given = [*launch.parameters, *[0] * len(code.parameters)]
    return [_packed(value, declared.size) for declared, value in zip(code.parameters.values(), given, strict=False)]


def _packed(value: int | float | str, size: int) -> bytes:
    if isinstance(value, float):
        return struct.pack({2: "<e", 4: "<f"}.get(size, "<d"), value)
    content = bytes.fromhex(value) if isinstance(value, str) else (value % (1 << 64)).to_bytes(8, "little")
    return content[:size].ljust(size, b"\0")
