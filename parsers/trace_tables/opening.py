"""A file's first bytes, by which its format is told whatever it is called."""

import gzip
import lzma
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

UNREADABLE = (OSError, EOFError, lzma.LZMAError, zlib.error)
BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_PACKINGS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}
_OPENING_BYTES = 1 << 18  # past the longest header seen: that of a job with hundreds of process groups

_ON_AMD = "On an AMD GPU, record the program with torch.profiler or jax.profiler, whose files gapline reads."
_ON_NVIDIA = "Record the program with `gapline run -- COMMAND`."
# What is in the opening of other profilers' files, what each is, and a way that does work.
_OTHER_PROFILERS = {
    rb'"rocprofiler-sdk-tool"|rocpd_|^"Kind","Agent_Id"|^"Domain","Function"': f"from rocprofv3. {_ON_AMD}",
    rb'"BeginNs"|^"?Index"?,"?KernelName': f"from rocprof. {_ON_AMD}",
    rb'^NVR\0|^==PROF==|^"ID","Process ID"': f"from Nsight Compute, and holds counters but no timeline. {_ON_NVIDIA}",
    rb"CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": f"from nvprof. {_ON_NVIDIA}",
    rb'^"?(?:Time \(%\)|Start \(ns\))"?,': "a table from `nsys stats`. Give the .nsys-rep that it was made from.",
    rb'"(?:viztracer_metadata|MainProcess)"|speedscope\.app': f"from a profiler of Python alone. {_ON_NVIDIA}",
    rb'"cat" ?: ?"Session"': f"from ONNX Runtime's profiler, which ties no kernel to its launch. {_ON_NVIDIA}",
    rb'^\[\s*\{\s*"children"': f"from Triton's Proton, and holds totals but no timeline. {_ON_NVIDIA}",
    rb'^\{\s*"schema":[^{]*"nodes"': "PyTorch's execution trace, which has no times. Give that of torch.profiler.",
    rb"^\n[\x80-\xff]{0,3}[\0-\x7f](?s:.){0,4096}(?:perfetto|track_event)": (
        f"in Perfetto's format, as rocprofv3 writes it. {_ON_AMD}"
    ),
}


def unpacked(file: IO[bytes]) -> IO[bytes]:
    unpack = _PACKINGS.get(file.read(2))
    file.seek(0)
    return unpack(file) if unpack else file


def opening(path: Path) -> bytes:
    """They are unpacked from gzip or xz. There are none if the path is no file that can be read."""
    text = b""
    with suppress(ValueError, *UNREADABLE):  # what comes before the damage still tells the format
        if path.is_file():
            with path.open("rb") as file:
                source: Any = unpacked(file)
                while len(text) < _OPENING_BYTES and (piece := source.read1(_OPENING_BYTES)):
                    text += piece
    return text.removeprefix(BYTE_ORDER_MARK)


def other_profiler(start: bytes) -> str | None:
    """The rest of a sentence that begins "FILE is", for a profiler whose files gapline does not read."""
    return next((what for sign, what in _OTHER_PROFILERS.items() if re.search(sign, start)), None)
