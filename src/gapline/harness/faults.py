"""Tells apart the ways a variant can fail to run: an absent optional package, a refused launch, a crash."""

import math
import traceback
from pathlib import Path
from typing import Any

from gapline.base.errors import Skipped, WorkloadSkipped
from gapline.capture import driver

CASE_NOTE = "in the variant "

_MAX_THREADS = 1024
_OUT_OF_RESOURCES = ("LAUNCH_OUT_OF_RESOURCES", "LaunchOutOfResources", "OutOfResources")
_BAD_SHAPE = ("CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "cudaErrorInvalidConfiguration")


def missing_package(error: BaseException) -> str | None:
    """Why to skip, with the command that installs it, if the error is an optional package's absence."""
    if not isinstance(error, ImportError):
        return None
    # `from cuda import compute` names the package, and the missing part only in its message.
    name = "cuda.compute" if str(error).startswith("cannot import name 'compute' from 'cuda'") else None
    name = name or (error.name if isinstance(error, ModuleNotFoundError) else None)
    if name in ("torch", "triton"):
        return f"{name} is not installed: pip install torch triton"
    if name in ("cuda.compute", "cuda.cccl"):
        major = driver.matching_extra().removeprefix("cuda") or "13"
        return f"cuda.cccl is not installed: pip install 'cuda-cccl[cu{major}]'"
    return None


def skip_for(error: BaseException) -> WorkloadSkipped | None:
    """Why to leave a variant out, if the error is no fault of its own."""
    if isinstance(error, Skipped):
        return error
    reason = missing_package(error)
    return WorkloadSkipped(reason) if reason else None


def refused_launch(error: BaseException, axes: dict[str, Any]) -> str | None:
    """Why this configuration of a sweep cannot launch, if that is what the error says."""
    text = f"{type(error).__name__} {error}"
    if axes and any(sign in text for sign in _OUT_OF_RESOURCES):
        return "the block needs more registers or shared memory than a multiprocessor has"
    if "block" in axes and any(sign in text for sign in _BAD_SHAPE):
        block = axes["block"]
        threads = math.prod(block) if isinstance(block, tuple | list) else block
        if isinstance(threads, int) and threads > _MAX_THREADS:
            return f"a block may have {_MAX_THREADS:,} threads at most"
        return "the grid, block or shared memory is beyond the limits of this kernel or GPU"
    return None


def crash(error: BaseException, folder: Path) -> str:
    """The error in one line, with the last line of the workload's own that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent == folder]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    message = next(iter(str(error).strip().splitlines()), "")
    cases = [note.removeprefix(CASE_NOTE) for note in getattr(error, "__notes__", []) if note.startswith(CASE_NOTE)]
    return (
        f"{cases[0] if cases else 'the script'} crashed with {type(error).__name__}{place}{message and ': '}{message}"
    )
