"""What an edit is."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from gapline.edits.sources import SourceLine, Sources


class Grade(StrEnum):
    """How far an edit may move a program's results, the least first."""

    IDENTICAL = "identical"
    ROUNDING = "rounding"  # as another order of the same sums does
    OTHER_RANDOM_NUMBERS = "other-random-numbers"  # from the same distribution
    LOWER_PRECISION = "lower-precision"  # tried only if the user allows it

    @property
    def rank(self) -> int:
        return list(Grade).index(self)


class Refusal(Exception):
    """An edit cannot be made safely. The message says why, as a clause that can follow "as"."""


@dataclass(frozen=True)
class Edit:
    """A change that is worth trying.

    `apply` is given the sources with the edits that were kept before it, and so finds its lines by `Sources.now`. It
    raises `Refusal` where its conditions do not hold.
    """

    title: str  # what it does, such as "Run the step as one CUDA graph". With the line, it tells edits apart
    line: SourceLine  # in the unchanged program
    grade: Grade
    apply: Callable[[Sources], Sources]
    note: str = ""  # what its owner should know before merging it
