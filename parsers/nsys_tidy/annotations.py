"""What `gapline run` and PyTorch's emit_nvtx write in NVTX text: Python stacks, operators and ranks."""

import re

import numpy as np

from trace_tables import ids, probe_marks, schema
from trace_tables.arrays import NONE, Array, by_key, pick
from trace_tables.columns import Labels, Piecewise, Table, keep, select, sort
from trace_tables.events import Events

_OWN_DOMAIN = "gapline"
_ATTRIBUTED, _END = "attributed step", "end of steps"
_STEP_MARKS = (_ATTRIBUTED, "traced step", _END)
_RANK = re.compile(r"rank (\d{1,7}) of (\d{1,7})")
_OPERATOR = re.compile(
    r"(?P<name>[^,\n]*+.*?)(?=, seq = \d|, op_id = \d)(?:, seq = (?P<sequence>\d{1,18}))?(?:, op_id = \d+)?"
    r"(?:, sizes = (?P<shapes>[][\d, ]*\]))?(?:, input_op_ids = .*)?"
)


def decode(events: Events) -> None:
    own = select(events.marks, events.marks["domain"].among(_OWN_DOMAIN))
    sort(own, "start")
    keep(events.ranges, ~events.ranges["domain"].among(_OWN_DOMAIN))  # it only opens and closes the capture
    probe_marks.add_stacks(events)
    _add_operators(events, select(own, own["name"].among(*_STEP_MARKS)))
    for pid, text in zip(ids.pid(own["thread"]).tolist(), own["name"].tolist(), strict=True):
        if match := _RANK.fullmatch(text):
            events.ranks[pid], events.meta["world_size"] = int(match[1]), match[2]


def _add_operators(events: Events, step_marks: Table) -> None:
    """In attributed steps, and the one that leads to them, the operators are gapline's doing and no ranges."""
    ranges = events.ranges
    matches = [" = " in name and _OPERATOR.fullmatch(name) for name in ranges["name"].names]
    chosen = np.array(list(map(bool, matches)), bool)[ranges["name"].codes] & ranges["domain"].among("")
    if not chosen.any():
        return
    rows = np.flatnonzero(chosen & ranges["closed"])
    found = [match for code in ranges["name"].codes[rows].tolist() if (match := matches[code])]
    events.operators = {name: ranges[name][rows] for name in ("start", "end", "thread")} | {
        "name": Labels.of(match["name"] for match in found),
        "shapes": Labels.of(match["shapes"] or "" for match in found),
        "dtypes": schema.unknown("dtypes", len(rows)),
        "sequence": np.array([int(match["sequence"] or NONE) for match in found], np.int64),
    }
    keep(ranges, ~(chosen & _attributed(ranges, step_marks)))


def _attributed(ranges: Table, marks: Table) -> Array:
    inside = np.zeros(len(ranges["start"]), bool)
    marks_of = dict(by_key(ids.pid(marks["thread"])))
    for pid, rows in by_key(ids.pid(ranges["thread"])):
        if (own := marks_of.get(pid)) is not None and marks["name"][own].among(_ATTRIBUTED).any():
            last = Piecewise(marks["start"][own], own).at(ranges["start"][rows])
            inside[rows] = pick(marks["name"].among(_ATTRIBUTED, _END), last, False)
    return inside
