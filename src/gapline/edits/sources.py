"""The user's files as some edits leave them. Nothing here writes to the disk."""

from __future__ import annotations

import difflib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from gapline.base.locations import split_location


class SourceLine(NamedTuple):
    path: str  # from the root, with forward slashes
    number: int

    @staticmethod
    def parse(location: str) -> SourceLine:
        return SourceLine(*split_location(location))

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


@lru_cache(maxsize=64)  # it is asked for each observed line
def _compared(old: bytes, new: bytes) -> tuple[list[bytes], list[bytes], Sequence[tuple[str, int, int, int, int]]]:
    before, after = ([text.strip() for text in data.splitlines()] for data in (old, new))
    return before, after, difflib.SequenceMatcher(None, before, after, False).get_opcodes()


@dataclass(frozen=True)
class Sources:
    """Files are bytes, so that an edit keeps their encoding and line endings."""

    root: Path
    changed: Mapping[str, bytes] = field(default_factory=dict)
    # As first read, so that all versions start from the same files even if the user edits them meanwhile.
    _originals: dict[str, bytes | None] = field(default_factory=dict, repr=False, compare=False)
    # Variables that edits have left out of date, where nothing reads them: "x", or "x in the loop".
    retired: frozenset[str] = frozenset()

    def original(self, path: str) -> bytes | None:
        if path not in self._originals:
            self._originals[path] = (self.root / path).read_bytes() if (self.root / path).is_file() else None
        return self._originals[path]

    def exists(self, path: str) -> bool:
        return path in self.changed or self.original(path) is not None

    def read(self, path: str) -> bytes:
        return self.changed[path] if path in self.changed else self.original(path) or b""

    def text(self, path: str) -> str:
        """For edits by position, as of CUDA C++. Bytes that are not UTF-8 come back whole from `with_file`."""
        return self.read(path).decode(errors="surrogateescape")

    def with_file(self, path: str, content: str | bytes) -> Sources:
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        changed = {name: new for name, new in {**self.changed, path: data}.items() if new != self.original(name)}
        return replace(self, changed=changed)

    def retiring(self, name: str) -> Sources:
        return replace(self, retired=self.retired | {name})

    def since(self, version: Sources) -> Sources:
        """The same files, with an earlier version in the place of the unchanged program."""
        for path in version.changed:
            self.original(path)
        return replace(self, _originals={**self._originals, **version.changed})

    def with_changes_of(self, other: Sources) -> Sources:
        result = replace(self, retired=other.retired)
        for path in {*self.changed, *other.changed}:
            result = result.with_file(path, other.read(path))
        return result

    @cached_property
    def python_files(self) -> list[str]:
        """All of the user's, whether they ran or not. One that an edit has added is not among them."""
        found = []
        for folder, inner, names in os.walk(self.root):
            installed = "pyvenv.cfg" in names or "conda-meta" in inner
            inner[:] = [] if installed else sorted(name for name in inner if not name.startswith("."))
            found += [Path(folder, name).relative_to(self.root).as_posix() for name in names if name.endswith(".py")]
        return found

    def unchanged(self) -> Sources:
        return Sources(self.root, {}, self._originals)

    def now(self, line: SourceLine) -> SourceLine:
        """Where a line of the unchanged program is in this version."""
        return self._moved(line, self.original(line.path) or b"", self.read(line.path))

    def originally(self, line: SourceLine) -> SourceLine:
        """Where a line of this version was, or for a new one the place where it was put in."""
        return self._moved(line, self.read(line.path), self.original(line.path) or b"")

    def with_original_lines(self, text: str) -> str:
        """For the user, who has the unchanged files, of a text that names lines of this version."""
        paths = "|".join(re.escape(path) for path in self.changed if self.original(path) is not None)
        naming = rf"(?<![\w./-])(?:{paths}):\d+"
        return re.sub(naming, lambda line: str(self.originally(SourceLine.parse(line[0]))), text) if paths else text

    def _moved(self, line: SourceLine, old: bytes, new: bytes) -> SourceLine:
        if line.path not in self.changed:
            return line
        before, after, changes = _compared(old, new)
        for kind, start, end, new_start, new_end in changes:
            if start < line.number <= end:
                if kind == "equal":
                    return line._replace(number=new_start + line.number - start)
                wanted = before[line.number - 1]
                added = (at for other, *_, first, last in changes if other != "equal" for at in range(first, last))
                if moved := [at for at in added if wanted and after[at] == wanted]:
                    return line._replace(number=min(moved, key=lambda at: abs(at - new_start)) + 1)
                scores = [difflib.SequenceMatcher(None, wanted, text).ratio() for text in after[new_start:new_end]]
                return line._replace(number=new_start + (scores.index(max(scores)) if scores else 0) + 1)
        return line

    def patch(self, prefix: str = "") -> bytes:
        """A unified diff for `patch -p1` and `git apply`. `prefix` is the root's path from where they are run."""
        return b"".join(line for path in sorted(self.changed) for line in self._diff(path, prefix))

    def _diff(self, path: str, prefix: str) -> Iterator[bytes]:
        old, name = self.original(path), Path(prefix, path).as_posix().encode(errors="surrogateescape")
        name += b"\t" * (b" " in name)  # or patch takes the name to end at its space
        before, after = (io.BytesIO(data).readlines() for data in (old or b"", self.changed[path]))
        old_name = b"/dev/null" if old is None else b"a/" + name
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, old_name, b"b/" + name):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
