"""One of the user's files, with changes to parts of its text. All else stays as it is, to the byte."""

import ast
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any

from gapline.edits.model import Edit, Grade, Refusal
from gapline.edits.project import files_that_name, importers
from gapline.edits.sources import SourceLine, Sources


class EditedFile:
    def __init__(self, path: str, sources: Sources) -> None:
        self.path, self._sources = path, sources
        self.text = text = sources.text(path)
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._starts[0] = int(text.startswith("\ufeff"))
        self._changes: dict[tuple[int, int, str], None] = {}
        self.retired: set[str] = set()  # variables that are meant to hold something else afterwards

    @cached_property
    def tree(self) -> ast.Module:
        try:  # a byte that is not UTF-8 becomes one character, so that columns stay right
            return ast.parse(self.text.removeprefix("\ufeff").encode(errors="replace").decode())
        except (SyntaxError, ValueError):
            raise Refusal(f"{self.path} cannot be read as Python") from None

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def importers(self) -> dict[str, set[str]]:
        """The words in each other file that imports this one, or loads its CUDA C++. That file need not have run."""
        sources, name = self._sources, PurePosixPath(self.path).name
        paths = importers(sources, self.path) if name.endswith(".py") else files_that_name(sources, name)
        return {path: set(re.findall(r"\w+", sources.text(path))) for path in paths}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node, and all that hold it."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def start_of_line(self, number: int) -> int:
        return self._starts[min(number, len(self._starts)) - 1]

    def line_at(self, offset: int) -> int:
        return max(bisect_right(self._starts, offset), 1)

    def end_of_line(self, offset: int) -> int:
        return offset + len(re.split(r"\r?\n", self.text[offset:], maxsplit=1)[0])

    def indent_at(self, offset: int) -> str:
        line = self.text[self.start_of_line(self.line_at(offset)) : self.end_of_line(offset)]
        return line[: len(line) - len(line.lstrip())]

    def span(self, node: Any) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            start = self.start_of_line(line)
            return start + len(self.text[start : start + column].encode(errors="replace")[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)

    def source(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def replace(self, start: int, end: int, text: str) -> None:
        self._changes[start, end, text.replace("\n", self.newline) if "\r" not in text else text] = None

    def insert(self, at: int, text: str) -> None:
        self.replace(at, at, text)

    def rewrite(self, node: ast.AST, text: str) -> None:
        self.replace(*self.span(node), text)

    def explain(self, node: ast.AST, why: str) -> None:
        """In a comment above the statement of Python that holds the node."""
        statement = next(each for each in self.around(node) if isinstance(each, ast.stmt))
        first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
        self.insert(self.start_of_line(first), f"{self.indent_at(self.span(statement)[0])}# {why}\n")

    def drop(self, node: ast.AST) -> None:
        """An argument or an item, with its comma."""
        start, end = self.span(node)
        before, after = re.search(r",\s*$", self.text[:start]), re.match(r"\s*,\s*", self.text[end:])
        self.replace(*((start, end + after.end()) if after else (before.start(), end) if before else (start, end)), "")

    def changed(self) -> str:
        parts, done = [], 0
        for start, end, text in sorted(self._changes, key=lambda change: change[:2]):
            if start < done:
                raise Refusal("two of its changes fall on the same code")
            parts += [self.text[done:start], text]
            done = end
        return "".join([*parts, self.text[done:]])


class Draft:
    """The sources, while one edit is made to them."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._files: dict[str, EditedFile] = {}

    def file(self, path: str) -> EditedFile:
        if not self.sources.exists(path):
            raise Refusal(f"{path} is not among the program's files")
        return self._files.setdefault(path, EditedFile(path, self.sources))

    def at(self, location: str) -> tuple[EditedFile, int]:
        """The file of a line of the unchanged program, and the line's number now."""
        if not location:
            raise Refusal("its source was not found")
        line = self.sources.now(SourceLine.parse(location))
        return self.file(line.path), line.number

    def done(self) -> Sources:
        sources = self.sources
        for path, file in self._files.items():
            sources = reduce(Sources.retiring, file.retired, sources.with_file(path, file.changed()))
            if path.endswith(".py"):
                _ = EditedFile(path, sources).tree
        if sources.changed == self.sources.changed:
            raise Refusal("there is nothing in its source that this would change")
        return sources


def edit(title: str, location: str, grade: Grade, change: Callable[[Draft], None], note: str = "") -> Iterator[Edit]:
    """Nothing, for a kernel that has no lines."""

    def apply(sources: Sources) -> Sources:
        change(draft := Draft(sources))
        return draft.done()

    if location:
        yield Edit(title, SourceLine.parse(location), grade, apply, note)
