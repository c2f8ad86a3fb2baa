"""The fields of Kineto's JSON that are read. The decoder skips all others."""

from decimal import Decimal
from typing import Any

from msgspec import Raw, Struct, field

_NAMES = {
    "registers": "registers per thread",
    "shared_bytes": "shared memory",
    "shapes": "Input Dims",
    "dtypes": "Input type",
    "sequence": "Sequence number",
    "stack": "Call stack",
    "record": "wait_on_cuda_event_record_corr_id",
    "event": "wait_on_cuda_event_id",
    "collective": "Collective name",
    "group": "Process Group Name",
    "members": "Process Group Ranks",
    "collective_sequence": "Seq",
}
ABSENT = Raw(b"")


class EventArguments(Struct, rename=_NAMES, gc=False):
    """One name has different types in different kinds of event, so most are checked where they are used."""

    rank: Any = None  # in a merged file
    correlation: Any = None
    device: Any = None
    stream: Any = None
    grid: Any = None
    block: Any = None
    registers: Any = None
    shared_bytes: Any = None
    bytes: Any = None
    size: Any = None
    shapes: Raw = ABSENT
    dtypes: Raw = ABSENT
    sequence: Any = None
    stack: Raw = ABSENT
    wait_on_stream: Any = None
    record: Any = None
    event: Any = None
    collective: Any = None
    group: Any = None
    members: Any = None
    collective_sequence: Any = None


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    # Microseconds, with more digits than a float holds.
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: EventArguments = field(default_factory=EventArguments)


class Header(Struct, rename="camel"):
    """All that stands before and after the events."""

    trace_events: list[Event] = []
    schema_version: Any = 1
    base_time_nanoseconds: int = 0
    device_properties: list[dict[str, Any]] = []
    distributed_info: dict[str, Any] = {}
    cuda_driver_version: Any = field(default=None, name="cuda_driver_version")
