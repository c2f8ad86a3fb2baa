"""Records: frozen data that msgspec turns into JSON and back, and can give a schema of."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True, tag=True):
    """In JSON, `type` holds the name of its class."""


def find(kind: type[T], value: object) -> Iterator[T]:
    """The records of one type, at any depth."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | Record):
        for item in value if isinstance(value, tuple) else msgspec.structs.astuple(value):
            yield from find(kind, item)
