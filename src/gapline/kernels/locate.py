"""From a line of what was compiled to the line of the user's file that it came from."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gapline.base.locations import split_location
from gapline.capture.probe.sources import user_path
from gapline.edits.sources import Sources
from gapline.kernels.launch import NotedLaunch
from gapline.kernels.nvrtc import SOURCE_NAME
from gapline.kernels.ptx.code import CompiledLine
from gapline.trace.source_lines import CUDA_SUFFIXES

_MOST_FOLDERS, _LARGEST_FILE = 2000, 1 << 20  # a project's folder may also hold a data set
_LEAST_LIKENESS = 0.25  # of the shorter text. In a template, most lines may have something filled in
_FEWEST_CHARACTERS = 6  # that a run of equal lines must have to tell anything, as `y=x*2` and a brace do not


class _CudaText(NamedTuple):
    """A string in a Python file, or the whole of a CUDA file."""

    path: str
    numbers: Sequence[int]
    texts: Sequence[str]


class Locator:
    """Locations are `file:line`, with the file's path from the root."""

    def __init__(self, sources: Sources, launch: NotedLaunch) -> None:
        self._sources, self._root, self._launch = sources, sources.root, launch
        self._lines: dict[str, list[str]] = {}
        self._paths: dict[str, str | None] = {}

    def location(self, places: Sequence[CompiledLine]) -> str:
        """The innermost of them that is the user's."""
        return next(filter(None, map(self._location, places)), "")

    def _location(self, place: CompiledLine) -> str:
        if Path(place.file).name == SOURCE_NAME:
            return self._source_map.get(place.line, "")
        if place.file not in self._paths:
            self._paths[place.file] = user_path(str(self._root / place.file), self._root) or self._copy_of(place.file)
        return f"{path}:{place.line}" if (path := self._paths[place.file]) else ""

    def _copy_of(self, file: str) -> str | None:
        """Triton's cache knows a kernel by its text and first line, so its code may name another checkout's file."""
        own = self._launch.defined[0] if self._launch.defined else ""
        return own if Path(file).name == Path(own).name and "-packages/" not in file else None

    def text(self, location: str) -> str:
        path, number = split_location(location)
        return "".join(self.lines_of(path)[number - 1 : number]).strip() if number else ""

    def lines_of(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = []
            with suppress(OSError):
                if path in self._sources.changed or (self._root / path).stat().st_size <= _LARGEST_FILE:
                    text = self._sources.read(path).decode("utf-8-sig", errors="replace")
                    self._lines[path] = re.split(r"\r\n|\r|\n", text)
        return self._lines[path]

    @cached_property
    def _source_map(self) -> dict[int, str]:
        """The source may have been pasted together, indented or filled in, so the likest passage wins."""
        compiled = [_bare(line) for line in self._launch.source.split("\n")]
        telling = {line for line in compiled if len(line) >= _FEWEST_CHARACTERS}
        passages = (passage for passage in self._passages() if telling.intersection(passage.texts))
        runs = sorted((run for passage in passages for run in _runs(compiled, passage)), key=lambda run: run[:2])
        return {line: place for *_, places in runs for line, place in places.items()}

    def _passages(self) -> Iterator[_CudaText]:
        for path in dict.fromkeys([*self._launch.files, *(path for path, _ in self._launch.callers)]):
            with suppress(SyntaxError, ValueError, RecursionError):
                yield from _strings_in(path, self.lines_of(path))
        for folder, folders, names in islice(os.walk(self._root), _MOST_FOLDERS):
            folders[:] = sorted(name for name in folders if name[0] != "." and not name.endswith("-packages"))
            for name in sorted(name for name in names if name.endswith(CUDA_SUFFIXES)):
                path = Path(folder, name).relative_to(self._root).as_posix()
                yield _CudaText(path, range(1, len(self.lines_of(path)) + 1), list(map(_bare, self.lines_of(path))))


def _runs(compiled: list[str], passage: _CudaText) -> Iterator[tuple[bool, int, dict[int, str]]]:
    """The places of some compiled lines, with whether they are equal, and how much of the passage is. A line that
    differs is placed by those around it. A passage that shares only a few common lines is another kernel."""
    changes = SequenceMatcher(None, compiled, passage.texts, autojunk=False).get_opcodes()
    equal = sum(len(line) for kind, start, end, _, _ in changes if kind == "equal" for line in compiled[start:end])
    if equal < _LEAST_LIKENESS * min(len("".join(compiled)), len("".join(passage.texts))):
        return
    for kind, start, end, own_start, own_end in changes:
        numbers = passage.numbers[own_start:own_end]
        if kind == "replace" and end - start != len(numbers):  # at either end of the passage
            start, numbers = (end - len(numbers), numbers) if own_start == 0 else (start, numbers[: end - start])
        places = zip(range(start + 1, end + 1), numbers, strict=False)
        yield kind == "equal", equal, {line: f"{passage.path}:{number}" for line, number in places}


def _bare(line: str) -> str:
    """Less what indenting, a template's doubled braces and CuPy's closing semicolon change."""
    return re.sub(r"\s|(?<=\{)\{|(?<=\})\}", "", line).rstrip(";")


def _strings_in(path: str, lines: list[str]) -> Iterator[_CudaText]:
    for node in ast.walk(ast.parse("\n".join(lines))):
        if isinstance(node, ast.JoinedStr):
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "?" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value
        else:
            continue
        texts, numbers = list(map(_bare, text.split("\n"))), range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if len(texts) != len(numbers):  # it has escapes, or is in several parts
            written = [(number, _bare(lines[number - 1])) for number in numbers]
            yield _CudaText(
                path, [next((at for at, line in written if each[:20] in line), node.lineno) for each in texts], texts
            )
        else:
            yield _CudaText(path, numbers, texts)
