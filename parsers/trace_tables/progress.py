"""How a long read says where it is."""

from collections.abc import Callable

# Takes the stage's name, and the share of that stage that is done if it is known.
Progress = Callable[[str, float | None], None]


def silent(stage: str, share: float | None) -> None:
    """Shows nothing."""


READING_EVENTS = "Reading events"
