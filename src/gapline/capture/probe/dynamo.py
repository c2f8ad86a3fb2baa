"""Keeps torch.compile from taking the probe's hooks for frames of the program's, and trying to compile them."""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from .sources import PROBE

_hidden = False


def hide_probe() -> None:
    """Does nothing until torch has been imported, and nothing a second time."""
    global _hidden
    if _hidden or _eval_frame() is None:
        return
    _hidden = True
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    for code in _code_in(value for module in modules for value in vars(module).values()):
        hide(code)


def hide(code: CodeType) -> None:
    frames = _eval_frame()
    if hasattr(frames, "set_code_exec_strategy"):  # from torch 2.7, which can skip what a frame calls too
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    elif hasattr(frames, "skip_code"):
        frames.skip_code(code)


def _eval_frame() -> Any:
    return getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)


def _code_in(values: Iterable[object]) -> Iterator[CodeType]:
    for value in values:
        if isinstance(value, FunctionType):
            yield from _code_in([value.__code__])
        elif isinstance(value, CodeType) and value.co_filename.startswith(PROBE):
            yield value
            yield from _code_in(value.co_consts)
        elif isinstance(value, type) and value.__module__.startswith(f"{__package__}."):
            yield from _code_in(each for each in vars(value).values() if isinstance(each, FunctionType))
