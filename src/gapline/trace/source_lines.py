"""The text of a marked line, where its file is at hand."""

import ast
import tokenize
from functools import cache
from itertools import pairwise
from pathlib import Path

from gapline.trace.model import Trace

CUDA_SUFFIXES = (".cu", ".cuh", ".h", ".hpp")

_LARGEST_SOURCE_BYTES = 5_000_000


class SourceLines:
    """Gives no text from a file that has plainly changed: one in which a marked line is now blank or a comment."""

    def __init__(self, trace: Trace, root: Path, within: Path | None = None) -> None:
        """No file outside `within`, or else outside `root`, is read."""
        self._root, self._within = root.resolve(), (within or root).resolve()
        self._marked: dict[str, list[int]] = {}
        for location in trace.marks["name"][trace.marks["domain"] == "lines"].unique():
            if place := _split(location):
                self._marked.setdefault(place[0], []).append(place[1])
        self._lines = cache(self._read)

    def text(self, location: str) -> str:
        return self.indented(location).strip()

    def indented(self, location: str) -> str:
        place = _split(location)
        lines = self._lines(place[0]) if place else []
        return lines[place[1] - 1].rstrip() if place and place[1] <= len(lines) else ""

    def unmarked_loop_after(self, location: str) -> str:
        """The loop that follows a line, if the trace has no mark in it: it was too hot to mark before the capture
        began.
        Gives the line of its body, or its own if the body has several."""
        name, number = _split(location) or ("", 0)
        try:
            tree = ast.parse("".join(self._lines(name)))
        except (SyntaxError, ValueError, RecursionError):
            return ""
        for body in (body for node in ast.walk(tree) if isinstance(body := getattr(node, "body", None), list)):
            for before, loop in pairwise(body):
                if before.lineno == number and isinstance(loop, ast.For | ast.While):
                    marked = any(loop.lineno < line <= (loop.end_lineno or 0) for line in self._marked[name])
                    return "" if marked else f"{name}:{(loop.body[0] if len(loop.body) == 1 else loop).lineno}"
        return ""

    def _read(self, name: str) -> list[str]:
        try:
            path = (self._root / name).resolve()
            # The name comes from a trace, which may be anyone's.
            if (
                path.suffix not in (".py", *CUDA_SUFFIXES)
                or not path.is_relative_to(self._within)
                or path.stat().st_size > _LARGEST_SOURCE_BYTES
            ):
                return []
            with tokenize.open(path) as source:
                lines = list(source)
        except (OSError, SyntaxError, ValueError):
            return []
        runs = [
            0 < number <= len(lines) and lines[number - 1].strip()[:1] not in ("", "#")
            for number in self._marked.get(name, ())
        ]
        return lines if all(runs) else []


def _split(location: str) -> tuple[str, int] | None:
    name, _, number = location.rpartition(":")
    return (name, int(number)) if name and number.isdecimal() and len(number) < 10 and int(number) > 0 else None
