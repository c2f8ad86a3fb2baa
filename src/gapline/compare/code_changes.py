"""The edits between two versions of a workload's sources, and which of them is behind a line or a kernel."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property

from gapline.base.locations import split_location
from gapline.compare.result import Passage

_NO_CODE = re.compile(r"\s*(?:$|//|#(?!\s*(?:define|pragma|include)))")
_ASSIGNED = re.compile(r"^\s*(?:#\s*define\s+(\w+)|(?:\w+\s+)*(\w+)\s*(?::[^=]+)?=(?!=))")
_FUNCTION = re.compile(r"\s*(?:async\s+)?def\s")


@dataclass
class CodeChanges:
    """Files are named as the traces name them, from `folder`. Only those whose text is surely known are given."""

    folder: str = ""  # from the repository's root
    now: Mapping[str, list[str]] = field(default_factory=dict)
    before: Mapping[str, list[str]] = field(default_factory=dict)
    moved: Mapping[str, str] = field(default_factory=dict)  # where a location is now, if its file was reworded

    def passage_for(self, location: str, kernel: str = "") -> Passage | None:
        """The edit that is closest to a line or a kernel, or with none, that line itself."""
        line, definition = self.line(location), self._definition(kernel)
        own = [passage for passage in (line, definition) if passage]
        words = {kernel, *re.findall(r"\w+", "\n".join(text for passage in own for text in passage.now))}
        if line and (edit := next((edit for edit in self._edits if edit.now and _overlap(edit, line)), None)):
            # A long edit may hold several causes.
            return edit if len(edit.now) == 1 else Passage(line.path, line.line, line.now, before=())
        function = line and self._function_around(line)
        for related in (
            [edit for edit in self._edits if definition and _overlap(edit, definition)],
            [edit for edit in self._edits if words & _assigned(edit)],
            [edit for edit in self._edits if function and _overlap(edit, function)],
            self._edits if len(self._edits) == 1 else [],
        ):
            if related:
                return min(related, key=lambda edit: abs(edit.line - own[0].line) if own else 0)
        return Passage(own[0].path, own[0].line, own[0].now[:1]) if own else None

    def path_of(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, name))

    @cached_property
    def _edits(self) -> list[Passage]:
        return [edit for name in self.now if name in self.before for edit in self._edits_of(name)]

    def _edits_of(self, name: str) -> Iterator[Passage]:
        before, now = self.before[name], self.now[name]
        opcodes = SequenceMatcher(None, before, now, autojunk=False).get_opcodes() if before != now else []
        for kind, first, last, start, end in opcodes:
            if kind != "equal" and not all(map(_NO_CODE.match, before[first:last] + now[start:end])):
                line = max(min(start + 1, len(now)), 1)
                yield Passage(self.path_of(name), line, tuple(now[start:end]), tuple(before[first:last]))

    def line(self, location: str) -> Passage | None:
        name, number = split_location(self.moved.get(location, location))
        lines = self.now.get(name, [])
        return Passage(self.path_of(name), number, (lines[number - 1],)) if 0 < number <= len(lines) else None

    def _definition(self, kernel: str) -> Passage | None:
        """In Python or CUDA C++, if only one has that name."""
        word = re.escape(re.split(r"[<(]", kernel)[0].rpartition("::")[2])
        defines = re.compile(rf"\b(?:def|void)\s+(?:\w+\([^()]*\)\s+)?{word}\s*\(")
        found = [
            _block(self.path_of(name), lines, at)
            for name, lines in (self.now.items() if word else ())
            for at, text in enumerate(lines)
            if defines.search(text)
        ]
        return found[0] if len(found) == 1 else None

    def _function_around(self, line: Passage) -> Passage | None:
        lines = next(lines for name, lines in self.now.items() if self.path_of(name) == line.path)
        functions = (_block(line.path, lines, at) for at in reversed(range(line.line)) if _FUNCTION.match(lines[at]))
        return next((function for function in functions if _overlap(function, line)), None)


def _block(path: str, lines: list[str], first: int) -> Passage:
    """A line, and those that are indented under it."""
    indent = len(lines[first]) - len(lines[first].lstrip())
    outside = re.compile(rf"\s{{0,{indent}}}[^\s){{#]")
    end = next((at for at in range(first + 1, len(lines)) if outside.match(lines[at])), len(lines))
    return Passage(path, first + 1, tuple(lines[first:end]))


def _overlap(one: Passage, other: Passage) -> bool:
    return one.path == other.path and one.line <= other.last_line and other.line <= one.last_line


def _assigned(edit: Passage) -> set[str]:
    matches = filter(None, map(_ASSIGNED.match, edit.now))
    return {match[1] or match[2] for match in matches}
