"""The JSON files that may lie beside a trace, each as a typed record."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from gapline.base.errors import GaplineError

Stored = TypeVar("Stored", bound=msgspec.Struct)


def encode(stored: msgspec.Struct, *first_fields: str) -> bytes:
    """Each object that opens with one of these fields starts a line, which keeps diffs readable."""
    content = msgspec.json.encode(stored)
    for start in (b'{"%b":' % name.encode() for name in first_fields):  # no string holds a bare quote
        content = content.replace(start, b"\n" + start)
    return content + b"\n"


def load(path: Path, kind: type[Stored]) -> Stored | None:
    if not os.path.isfile(path):  # noqa: PTH113 (it raises nothing where a folder is closed to the user)
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise GaplineError(f"{path} is damaged, or from a newer gapline: {error}. Delete it.") from None
