"""One line of the doctor's output."""

from typing import Literal, NamedTuple


class DoctorCheck(NamedTuple):
    name: str
    status: Literal["ok", "note", "warn", "fail"]
    found: str
    hint: str = ""
