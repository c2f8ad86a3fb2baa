"""Which parser reads a file.

A parser is a package in parsers/. It has `NAMES`, which matches the usual names of its files, and `recognises`, which
takes a file's opening. Its module `tidy` is loaded only when needed, and has `read`, which gives each rank's `Events`.
"""

import re
from importlib import import_module
from pathlib import Path

from gapline.base.bundled import PARSERS
from trace_tables.errors import TraceError
from trace_tables.events import Events
from trace_tables.opening import opening, other_profiler
from trace_tables.progress import Progress

NSYS, KINETO = "nsys_tidy", "kineto_tidy"


def _recognising(start: bytes) -> str | None:
    return next((name for name in PARSERS if import_module(name).recognises(start)), None)


def claimed_by(path: Path) -> str | None:
    """By its content, or else by its name, so that a damaged trace is not passed over."""
    if (known := _recognising(start := opening(path))) or other_profiler(start):
        return known
    return next((name for name in PARSERS if re.fullmatch(import_module(name).NAMES, path.name)), None)


def parser_of(path: Path) -> str:
    """For a file that was named as a trace. One that is none goes to the parser that can best say what is wrong."""
    if known := _recognising(start := opening(path)):
        return known
    if other := other_profiler(start):
        raise TraceError(f"{path} is {other}")
    return KINETO if start.lstrip().startswith((b"{", b"[")) else NSYS


def read(path: Path, progress: Progress) -> list[Events]:
    return import_module(f"{parser_of(path)}.tidy").read(path, progress)
