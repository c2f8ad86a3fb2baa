"""Each category of Kineto's events as columns."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from typing import Any
from zlib import crc32

import numpy as np

from kineto_tidy.records import Event
from trace_tables import schema
from trace_tables.arrays import NONE, Array
from trace_tables.columns import NO_TIME, Labels, Table
from trace_tables.schema import MEMORY_KINDS

_FAR = Decimal(1 << 61) / 1000
_COPY = re.compile(r"Memcpy (\w)to(\w)(?: \((.*) -> (.*)\))?")
_SIDES = {"H": "H", "D": "D", "A": "D", "P": "P"}


def _nanoseconds(times: list[Decimal | None]) -> Array:
    known = (NO_TIME if t is None or t.is_nan() or not -_FAR < t < _FAR else round(t * 1000) for t in times)
    return np.fromiter(known, np.int64, len(times))


def integer(value: Any, bits: int = 63) -> int:
    """Numbers may come as text. Anything else is unknown, as is CUPTI's 4294967295 for no stream."""
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    return value if type(value) is int and 0 <= value < 1 << bits else NONE


def _integers(events: list[Event], argument: str, dtype: type = np.int32) -> Array:
    bits = 31 if dtype is np.int32 else 63
    return np.array([integer(value, bits) for value in map(attrgetter(f"args.{argument}"), events)], dtype)


def _correlations(events: list[Event], argument: str = "correlation") -> Array:
    return _integers(events, argument, np.int64).astype(np.int32)  # they have 32 bits


def _texts(values: Iterable[Any]) -> Labels:
    return Labels.of("" if value is None else str(value) for value in values)


def _json(events: list[Event], argument: str) -> Labels:
    texts = Labels.of(str(raw, "utf-8") for raw in map(attrgetter(f"args.{argument}"), events))
    return texts.renamed(lambda text: re.sub(r",\s*", ", ", re.sub(r"\s*\n\s*", "", text)))


@lru_cache(4096)
def _id(value: int | str) -> int:
    """A process or a thread, which may be a number of any size, "25738", or "stream 7"."""
    if isinstance(value, str):
        digits = re.search(r"-?\d{1,20}$", value)
        value = int(digits[0]) if digits else crc32(value.encode())
    return abs(value) % (1 << 31)


def spans(events: list[Event]) -> Table:
    starts, durations = _nanoseconds([event.ts for event in events]), _nanoseconds([event.dur for event in events])
    return {
        "start": starts,
        "duration": durations,
        "pid": np.array([_id(event.pid) for event in events], np.int32),
        "tid": np.array([_id(event.tid) for event in events], np.int32),
        "name": Labels.of(event.name for event in events),
    }


def _calls(events: list[Event]) -> Table:
    return spans(events) | {"correlation": _correlations(events), "size": _integers(events, "size", np.int64)}


def _operators(events: list[Event]) -> Table:
    return spans(events) | {
        "shapes": _json(events, "shapes"),
        "dtypes": _json(events, "dtypes"),
        "sequence": _integers(events, "sequence", np.int64),
        "stack": Labels.of(str(event.args.stack, "utf-8") for event in events),
        "annotation": np.array([event.cat == "user_annotation" or "#" in event.name for event in events], bool),
    }


def _on_gpu(events: list[Event]) -> Table:
    """A GPU's events are drawn with the device as their process and the stream as their thread."""
    table = spans(events)
    for name, drawn in (("device", table.pop("pid")), ("stream", table.pop("tid"))):
        stated = _integers(events, name)
        table[name] = np.where(stated == NONE, drawn, stated)
    return table | {"correlation": _correlations(events)}


def _kernels(events: list[Event]) -> Table:
    table = _on_gpu(events)
    for part in ("grid", "block"):
        shapes = map(attrgetter(f"args.{part}"), events)
        sides = [integer(n) for shape in shapes for n in (shape if type(shape) is list and len(shape) == 3 else "???")]
        table |= dict(
            zip((f"{part}_{axis}" for axis in "xyz"), np.array(sides, np.int64).reshape(-1, 3).T, strict=True)
        )
    return table | {
        "registers": _integers(events, "registers", np.int64),
        "shared_bytes": _integers(events, "shared_bytes", np.int64),
        "collective_name": _texts(event.args.collective for event in events),
        # Groups that were split from one another may share a name.
        "group": _texts(a.group and f"{a.group} {a.members or ''}".strip() for a in map(attrgetter("args"), events)),
        "sequence": _integers(events, "collective_sequence", np.int64),
    }


def _memsets(events: list[Event]) -> Table:
    return _on_gpu(events) | {"bytes": _integers(events, "bytes", np.int64)}


def _memcpys(events: list[Event]) -> Table:
    table = _memsets(events)
    described = {name: _describe_copy(name) for name in table["name"].names}
    for place, column in enumerate(("direction", "src_kind", "dst_kind")):
        table[column] = Labels(table["name"].codes, [words[place] for words in described.values()])
    return table | {"unified": schema.unknown("unified", len(events))}


def _describe_copy(name: str) -> tuple[str, ...]:
    """From "Memcpy HtoD (Pageable -> Device)". ROCm says only "Host", which does not tell whether it is pinned."""
    source, target, *memories = match.groups("") if (match := _COPY.match(name)) else ("", "", "", "")
    direction = f"{_SIDES[source]}to{_SIDES[target]}" if source in _SIDES and target in _SIDES else "unknown"
    kinds = (memory.lower().partition(" ")[0] for memory in memories)
    return direction, *(kind if kind in MEMORY_KINDS else "unknown" for kind in kinds)


def _waits(events: list[Event]) -> Table:
    return _on_gpu(events) | {
        "stream": _integers(events, "stream"),
        "event": _integers(events, "event"),
        "record": _correlations(events, "record"),
        "record_stream": _integers(events, "wait_on_stream"),
    }


READERS: dict[str, Callable[[list[Event]], Table]] = {
    "calls": _calls,
    "operators": _operators,
    "python": spans,
    "overhead": spans,
    "capture": spans,
    "kernels": _kernels,
    "memcpys": _memcpys,
    "memsets": _memsets,
    "waits": _waits,
}
# The table for each category in lower case, by its present name and that of 2021. Those with none repeat other events.
CATEGORIES = {
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), "calls"),
    **dict.fromkeys(("cpu_op", "user_annotation", "operator"), "operators"),
    **dict.fromkeys(("gpu_memcpy", "memcpy"), "memcpys"),
    **dict.fromkeys(("gpu_memset", "memset"), "memsets"),
    **dict.fromkeys(("gpu_user_annotation", "cuda_event", "collective_comm"), ""),
    "kernel": "kernels",
    "python_function": "python",
    "cuda_sync": "waits",
    "overhead": "overhead",
    "trace": "capture",
}
