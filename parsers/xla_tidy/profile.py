"""A profile's two files, as one thing. HOST.xplane.pb is whole, and HOST.trace.json.gz is made from it for viewers."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trace_tables import limits
from trace_tables.errors import TraceError
from trace_tables.opening import UNREADABLE, unpacked

_MOST_EVENTS_IN_JSON = 1_000_000  # XLA drops the later ones
_LARGEST_BYTES = 2 << 30  # of a protocol buffer
# The fields of XLA's xplane.proto that are read: name, number and type. A type in brackets is a list of messages.
_MESSAGES = {
    "Space": "planes 1 [Plane], errors 2 [bytes], warnings 3 [bytes]",
    "Plane": "name 2 bytes, lines 3 [Line], event_kinds 4 [Entry], stat_kinds 5 [Entry], stats 6 [Stat]",
    "Line": "id 1 int64, name 2 bytes, timestamp_ns 3 int64, events 4 [Event]",
    "Event": "kind 1 int64, offset_ps 2 int64, duration_ps 3 int64, stats 4 [Stat]",
    "Entry": "key 1 int64, value 2 Kind",
    "Kind": "name 2 bytes, stats 5 [Stat]",
    "Stat": "kind 1 int64, unsigned 3 uint64, signed 4 int64, text 5 bytes, named 7 uint64",
}


class TracedSpan(NamedTuple):
    start: int  # in nanoseconds
    end: int
    name: str
    stats: dict[str, str]


class PlaneLine(NamedTuple):
    """A stream of a GPU, or a thread of the host."""

    plane: str  # such as /device:GPU:0 or /host:CPU
    id: int
    name: str
    activities: list[TracedSpan]


@dataclass
class Profile:
    lines: list[PlaneLine] = field(default_factory=list)
    stats: dict[str, dict[str, str]] = field(default_factory=dict)  # of each plane. The JSON has none
    is_cut_short: bool = False


def load(path: Path) -> Profile:
    try:
        with path.open("rb") as file:
            content = unpacked(file).read(_LARGEST_BYTES + 1)
        if len(content) > _LARGEST_BYTES:
            raise TraceError(f"{path} holds more than the limit of {_LARGEST_BYTES >> 30} GiB. Record fewer steps.")
        return _of_json(content) if content.startswith(b"{") else _of_xplane(content)
    except (*UNREADABLE, ValueError, RecursionError) as error:
        raise TraceError(f"{path} is a damaged or truncated profile of JAX ({error}). Copy it again.") from None


@cache
def _space() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, kinds = descriptor_pb2.FileDescriptorProto(name="xplane"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(", ")):
            label, kind = kinds.LABEL_REPEATED if "[" in kind else kinds.LABEL_OPTIONAL, kind.strip("[]")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            declared.field.add(name=name, number=int(number), label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Space"))


def _of_xplane(content: bytes) -> Profile:
    from google.protobuf.message import DecodeError

    try:
        space = _space().FromString(content)
    except DecodeError:
        raise ValueError("it is no whole protocol buffer") from None
    profile = Profile(is_cut_short=any(b"drop" in said.lower() for said in (*space.errors, *space.warnings)))
    for plane in space.planes:
        stat_names = {entry.key: _text(entry.value.name) for entry in plane.stat_kinds}
        kinds = {entry.key: (_text(entry.value.name), _stats(entry.value, stat_names)) for entry in plane.event_kinds}
        profile.stats[_text(plane.name)] = _stats(plane, stat_names)
        for line in plane.lines:
            activities = []
            for event in line.events:
                name, shared = kinds.get(event.kind, ("", {}))
                start, end = (line.timestamp_ns + (event.offset_ps + ps) // 1000 for ps in (0, event.duration_ps))
                activities.append(TracedSpan(_bounded(start), _bounded(end), name, shared | _stats(event, stat_names)))
            profile.lines.append(PlaneLine(_text(plane.name), line.id, _text(line.name), activities))
    return profile


def _stats(owner: Any, names: dict[int, str]) -> dict[str, str]:
    """As text, as the JSON has them. A text that is used often is stored once, as the name of a kind of stat."""
    return {
        names.get(stat.kind, ""): names.get(stat.named, "")
        if stat.named
        else _text(stat.text) or str(stat.unsigned or stat.signed)
        for stat in owner.stats
    }


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _bounded(ns: float) -> int:
    """Within what a column holds. A time at the limit is then left out as invalid."""
    return round(min(max(ns, -limits.LATEST_NS), limits.LATEST_NS))


class _ViewerEvent(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    pid: int = 0
    tid: int = 0
    ts: float = 0  # in microseconds
    dur: float = 0
    args: dict[str, Any] = {}


class _ViewerFile(msgspec.Struct, rename="camel"):
    trace_events: list[_ViewerEvent]


def _of_json(content: bytes) -> Profile:
    events = msgspec.json.decode(content, type=_ViewerFile).trace_events
    planes = {each.pid: str(each.args.get("name")) for each in events if (each.ph, each.name) == ("M", "process_name")}
    names = {(each.pid, each.tid): str(each.args.get("name")) for each in events if each.name == "thread_name"}
    lines: dict[tuple[int, int], PlaneLine] = {}
    spans = [each for each in events if each.ph == "X"]
    for each in spans:
        if (key := (each.pid, each.tid)) not in lines:
            lines[key] = PlaneLine(planes.get(each.pid, ""), each.tid, names.get(key, ""), [])
        stats = {name: str(value) for name, value in each.args.items()}
        start, end = _bounded(each.ts * 1000), _bounded((each.ts + each.dur) * 1000)
        lines[key].activities.append(TracedSpan(start, end, stats.pop("long_name", each.name), stats))
    return Profile(list(lines.values()), is_cut_short=len(spans) >= _MOST_EVENTS_IN_JSON)
