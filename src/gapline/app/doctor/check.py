"""One line of the doctor's output."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "note", "warn", "fail"]
    found: str
    hint: str = ""
