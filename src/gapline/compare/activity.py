"""What one step, or one instance of a range, does: its time, its work on the GPU, its counts and its findings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import diagnose
from gapline.analysis.line_calls import LineCalls
from gapline.compare.work import Work, operations, sampling_error, works_of
from gapline.patterns import names_in
from gapline.patterns.shared.pattern import Family
from gapline.trace.arrays import NONE, Array, among, by_key, codes, covered, groups, pick, union
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths

WHOLE = ""  # the name of a whole trace or its step, among those of its ranges
COUNTS = ("launches", "waits", "allocations", "uploads", "downloads", "pageable_copies", "bytes")

_GPU_TABLES = ("kernels", "memcpys", "memsets", "graphs")
_FEWEST_TO_TRIM = 5
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """The findings of one pattern in one range, or on one line of a step. `call` is that of the costliest."""

    count: float
    saving_ns: float | None
    call: str
    lines: dict[str, float]  # the count at each location, the costliest first
    range: str
    high_ns: float | None = None  # the top of the saving's likely range, for a step


@dataclass(frozen=True)
class Steps:
    """What is known of a loop, and not of a range."""

    count: int
    ranks: int
    line: str  # of the loop, if `gapline run --steps` marked it
    timed_ns: list[float]  # the mean step of each block that was timed with no profiler
    launch_ns: dict[str, float]  # of the call that launches each kernel, which tells how quick the host was
    settings: Mapping[str, Any]
    lines: dict[str, LineCalls]  # in the order in which they run


@dataclass(frozen=True)
class Activity:
    """All amounts are for one instance."""

    times_ns: Array  # of each instance
    busy_ns: float  # in which the GPU ran its own work, less copies to and from the host
    busy_error: float  # the share by which that may be off
    waited_ns: float  # in which the host only waited for such work
    transfer_ns: float
    counts: Counter[str]  # COUNTS, and each CUDA function's calls
    unsure: Counter[
        str
    ]  # how far those, and the launches of `works`, may be off from what the capture happened to hold
    works: dict[str, Work]
    findings: dict[tuple[str, str], Finding]  # by pattern, and range or line
    steps: Steps | None = None


class Activities:
    def __init__(self, trace: Trace, *, isolate: bool = False, min_share: float) -> None:
        self.trace, self.work, self._paths = trace, operations(trace), RangePaths(trace, fold=not isolate)
        self.diagnosis = diagnose(trace, isolate=isolate, min_share=min(min_share, 1))
        self._findings = _findings(self.diagnosis.findings)
        self._root = pick(self._paths.roots, trace.calls["range_id"].to_numpy(), NONE)

    @cached_property
    def instances(self) -> dict[str, Array]:
        """The rows of each outermost range, by name, in order of time."""
        roots = np.flatnonzero(self._paths.depth == 0)
        families = sorted(groups(roots, self._paths.of_range), key=lambda rows: rows[0]) if len(roots) else []
        return {self._paths.text(self._paths.of_range[rows[0]]) or " ": rows for rows in families}

    @cached_property
    def ranges(self) -> dict[str, Activity]:
        split = Split(self.trace, self.work, self._root, self.trace.ranges["duration_ns"].to_numpy())
        found = {}
        for name, rows in self.instances.items():
            # The first may hold the warm-up, and the capture may have cut it or the last.
            kept = rows[1:-1] if len(rows) >= _FEWEST_TO_TRIM else rows
            found[name] = split.activity(kept, _for_each(self._findings[name], len(rows)))
        return found

    @property
    def escapes_ranges(self) -> bool:
        """Whether its ranges leave out a finding, or more of the GPU's work than a little set-up."""
        tables = [self.trace[name] for name in _GPU_TABLES]
        loose = sum(table["duration_ns"][table["range_id"] == NONE].sum() for table in tables)
        return bool(self._findings[WHOLE]) or loose > _STRAY_SHARE * sum(table["duration_ns"].sum() for table in tables)

    def whole(self, without: Set[str]) -> Activity:
        """All but some outermost ranges as one instance, with the findings that lie in no range."""
        left_out = np.concatenate([np.zeros(0, int), *(self.instances.get(name, ()) for name in without)]).astype(int)
        instance = np.where(np.isin(self._root, left_out), NONE, 0)
        tables = [self.trace[name][["start_ns", "end_ns", "call"]] for name in _GPU_TABLES]
        kept = pd.concat([table[pick(instance, table["call"].to_numpy(), 0) == 0] for table in tables])
        span = np.zeros(1, int)
        if len(kept):
            start, end = np.array([kept["start_ns"].min()]), np.array([kept["end_ns"].max()])
            span = end - start - covered(union(self._paths.start[left_out], self._paths.end[left_out]), start, end)
        split = Split(self.trace, self.work, instance, span)
        return split.activity(np.zeros(1, int), _for_each(self._findings[WHOLE], 1))


class Split:
    """A trace's events, shared out among instances. `of_call` has the instance of each call, or NONE."""

    def __init__(self, trace: Trace, work: pd.DataFrame, of_call: Array, spans_ns: Array) -> None:
        self._trace, self._size = trace, len(spans_ns) + 1
        self._of_call = np.where(of_call == NONE, len(spans_ns), of_call)
        self._work = work.assign(instance=self._instance(work))
        self._work_rows, self._call_rows = (dict(by_key(self._instance(each))) for each in (work, trace.calls))
        self._times, self._counts = self._all_times(spans_ns), self._all_counts()

    def activity(self, kept: Array, findings: dict[tuple[str, str], Finding], middle: Any = np.median) -> Activity:
        rows, functions = _rows_of(self._call_rows, kept), self._trace.calls["name"]
        counts = {name: self._counts[name][kept] for name in COUNTS}
        for own in groups(rows, codes(functions)):
            counts[functions.iloc[own[0]]] = np.bincount(np.searchsorted(kept, self._of_call[own]), minlength=len(kept))
        times = {name: self._times[name][kept] for name in self._times}
        works = works_of(self._work.iloc[_rows_of(self._work_rows, kept)], kept)
        return Activity(
            times["span"],
            float(middle(times["busy"])),
            sampling_error(times["busy"]) / max(times["busy"].mean(), 1),
            float(middle(times["waited"])),
            float(middle(times["transfer"])),
            Counter({name: each.mean() for name, each in counts.items()}),
            Counter({name: 2 * sampling_error(each) for name, each in counts.items()})
            + Counter({key: 2 * work.count_error for key, work in works.items()}),
            works,
            findings,
        )

    def _instance(self, events: pd.DataFrame) -> Array:
        """Work that was launched before the capture is in none."""
        return pick(self._of_call, events["call"].to_numpy(), self._size - 1) if "call" in events else self._of_call

    def _total(self, events: pd.DataFrame, amount: Any) -> Array:
        return np.bincount(self._instance(events), np.asarray(amount, float), self._size)

    def _covered(self, *by: str) -> Array:
        """The time in which the work of each instance, or of each of its streams, was running."""
        work, keys = self._work, [self._work[name] for name in ("instance", *by)]
        reach = work.groupby(keys)["end_ns"].cummax().groupby(keys).shift()
        return self._total(work, (work["end_ns"] - np.fmax(work["start_ns"], reach)).clip(lower=0))

    def _all_times(self, spans_ns: Array) -> dict[str, Array]:
        work, calls, copies = self._work, self._trace.calls, self._trace.memcpys
        # Only work on other streams runs beside a kernel, whatever its recorded end says.
        busy = self._total(work, work["duration_ns"]) * self._covered() / self._covered("stream").clip(min=1)
        running = union(work["start_ns"].to_numpy(), work["end_ns"].to_numpy())
        waited = covered(running, calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy())
        return {
            # A range that does not wait for its work ends long before that work does.
            "span": np.maximum(np.append(spans_ns, 0), busy).clip(min=1),
            "busy": busy,
            "waited": np.minimum(self._total(calls, waited * calls["blocking"]), busy),
            "transfer": self._total(copies, copies["duration_ns"] * _goes(copies, "HtoD", "DtoH")),
        }

    def _all_counts(self) -> dict[str, Array]:
        calls, copies = self._trace.calls, self._trace.memcpys
        ran, crosses = ~calls["captured"] & ~calls["nested"], _goes(copies, "HtoD", "DtoH")
        pageable = among(copies["src_kind"], "pageable") | among(copies["dst_kind"], "pageable")
        return {
            "launches": self._total(calls, ran & among(calls["kind"], "launch", "graph_launch")),
            "waits": self._total(calls, ran & among(calls["kind"], "wait")),
            "allocations": self._total(calls, ran & among(calls["kind"], "alloc")),
            "uploads": self._total(copies, _goes(copies, "HtoD")),
            "downloads": self._total(copies, _goes(copies, "DtoH")),
            "pageable_copies": self._total(copies, crosses & pageable),
            "bytes": self._total(copies, copies["bytes"] * crosses),
        }


def _goes(copies: pd.DataFrame, *directions: str) -> Array:
    """Migrations of unified memory are the driver's choice, and differ from run to run."""
    return among(copies["direction"], *directions) & ~copies["unified"].to_numpy()


def _rows_of(rows: dict[int, Array], instances: Array) -> Array:
    return np.concatenate([np.zeros(0, int), *(rows[one] for one in instances.tolist() if one in rows)])


def _findings(table: pd.DataFrame) -> dict[str, dict[tuple[str, str], list[Any]]]:
    """A busy GPU's are left out. Its kernels are compared by their own times, which need no model."""
    found: dict[str, dict[tuple[str, str], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in table[~table["pattern"].isin(names_in(Family.BUSY))].to_dict("records"):
        found[row["outermost"]][row["pattern"], row["range"]].append(row)
    return found


def _for_each(found: dict[tuple[str, str], list[Any]], instances: int) -> dict[tuple[str, str], Finding]:
    def for_one(rows: list[Any]) -> Finding:
        lines: dict[str, float] = defaultdict(float)
        for row in rows:
            lines[row["location"]] += row["count"] / instances
        saving = sum(row["saving_ns"] for row in rows) / instances if all(row["trusted"] for row in rows) else None
        return Finding(sum(lines.values()), saving, rows[0]["call"], dict(lines), rows[0]["range"])

    return {key: for_one(rows) for key, rows in found.items()}
