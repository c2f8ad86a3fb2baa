"""The one way in which versions are timed against each other: in turns, so that drift in the machine favours none.

A version is whatever is timed: a program, a patch, a workload's case or a block shape. The caller takes the turn.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, TypeVar

Timed = TypeVar("Timed")
Order = Callable[[list[Any], int], list[Any]]  # of the versions in a round, given how many rounds are done


def in_turns(
    versions: Sequence[Timed],
    order: Order,
    *,
    rounds: int | None = None,
    is_due: Callable[[Timed, int], bool] = lambda version, rounds_done: True,
) -> Iterator[Timed]:
    """Gives each version when its turn comes, until so many rounds are done or none is due.

    `is_due` is asked of all as a round begins, so it may go by what the earlier rounds have measured.
    """
    for done in count() if rounds is None else range(rounds):
        if not (due := [version for version in versions if is_due(version, done)]):
            return
        yield from order(due, done)


def as_given(versions: list[Timed], _rounds_done: int) -> list[Timed]:
    return versions


def back_and_forth(versions: list[Timed], rounds_done: int) -> list[Timed]:
    """For a few rounds, in which chance might put one version first every time."""
    return versions[::-1] if rounds_done % 2 else versions


def shuffled(seed: int) -> Order:
    """A new order in each round, so that no version always follows the same other."""
    chance = random.Random(seed)
    return lambda versions, _: chance.sample(versions, len(versions))
