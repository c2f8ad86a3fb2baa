"""The user's files and lines, each with how often it may still be marked."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from .. import dynamo
from ..sources import user_path

# The bound on one line's marks: a budget at the start, and another each second.
LINE_MARKS, LINE_MARKS_A_SECOND = 5_000, 1_000
BATCH = 32  # marks that a line may leave before it must ask again


@dataclass(slots=True, eq=False)
class Line:
    text: str
    mark: Callable[[], object] = int
    prepared: bool = False
    code: CodeType | None = None  # in which it last ran
    counting_offset: int = -1
    budget: int = LINE_MARKS
    marks_left: int = 0
    muted: bool = False
    repeats: int = 0
    repeated_at: int = 0  # what was left of the batch then, which any later mark changes
    batch_time: float = 0
    batch_number: int = 0
    skips: int = 0  # passes that it may go unmarked in a pause before it asks again


class File(dict[int, Line]):
    def __init__(self, path: str) -> None:
        self.path = path

    def __missing__(self, number: int) -> Line:
        return self.setdefault(number, Line(f"{self.path}:{number}"))


class Files(dict[str, File | None]):
    """The user's files by the name that their code has. Any other name gives None."""

    def __init__(self, root: Path, named_from: Path | None = None) -> None:
        self.root, self._named_from = root, named_from

    def __missing__(self, filename: str) -> File | None:
        dynamo.hide_probe()  # torch may just have been imported
        path = user_path(filename, self.root)
        if path and self._named_from:
            path = os.path.relpath(self.root / path, self._named_from)
        return self.setdefault(filename, None if path is None else File(path))
