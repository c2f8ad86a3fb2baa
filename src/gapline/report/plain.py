"""Records: frozen data that turns into JSON's values and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from gapline.base.prose import Span, Text

T = TypeVar("T")

_RECORDS: dict[str, type] = {"Span": Span, "Text": Text}


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    assert cls.__name__ not in _RECORDS, "the name tells a record's type in JSON"
    _RECORDS[cls.__name__] = cls
    return dataclass(frozen=True)(cls)


def to_plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    if type(value).__name__ in _RECORDS:
        return {"type": type(value).__name__} | {name: to_plain(item) for name, item in vars(value).items()}
    return value


def from_plain(value: Any) -> Any:
    """Passes over keys that are no field of their record."""
    if isinstance(value, list):
        return tuple(map(from_plain, value))
    if isinstance(value, dict) and "type" in value:
        cls = _RECORDS[value["type"]]
        return cls(**{name: from_plain(value[name]) for name in cls.__annotations__})
    return value


def find(kind: type[T], value: Any) -> Iterator[T]:
    """The records of one type, at any depth."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple) or type(value).__name__ in _RECORDS:
        for item in value if isinstance(value, tuple) else vars(value).values():
            yield from find(kind, item)
