"""Compiles CUDA C++ with lines, by the NVRTC that the program itself used. It needs no GPU."""

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gapline.base.errors import GaplineError

SOURCE_NAME = "gapline-source.cu"  # what the line table calls the text that was compiled

_compilers = ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) - 2, 1))  # the program and nsys may still be at work


class CompileError(GaplineError):
    """The log stays out of the message, as it may hold absolute paths."""

    def __init__(self, log: str) -> None:
        super().__init__("NVRTC does not compile it again")
        self.log = log


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes


@cache
def _library(path: str) -> ctypes.CDLL:
    try:
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so*"):  # NVRTC asks for it by its bare name
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(path)
    except OSError:
        raise GaplineError("the program's NVRTC cannot be loaded") from None


@cache
def compiling(library: str, source: str, options: Sequence[str], instances: Sequence[str]) -> Future[Compiled]:
    """With lines, in another thread. `instances` are those of the source's templates, and `options` name the
    architecture."""
    return _compilers.submit(_compile, library, source, options, instances)


def _compile(library: str, source: str, options: Sequence[str], instances: Sequence[str]) -> Compiled:
    nvrtc, program = _library(library), c_void_p()

    def output(kind: str) -> bytes:
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, byref(size := c_size_t()))
        getattr(nvrtc, f"nvrtcGet{kind}")(program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), SOURCE_NAME.encode(), 0, None, None)
    try:
        for instance in instances:
            nvrtc.nvrtcAddNameExpression(program, instance.encode())
        words = [word.encode() for word in dict.fromkeys([*options, "-lineinfo"])]
        if nvrtc.nvrtcCompileProgram(program, len(words), (c_char_p * len(words))(*words)):
            log = output("ProgramLog").decode(errors="replace")
            raise CompileError(log)
        return Compiled(output("PTX").rstrip(b"\0").decode(errors="replace"), output("CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
