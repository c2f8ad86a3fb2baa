"""What one instance of each outermost range does: its time, its work on the GPU, its counts and its findings."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis.diagnosis import diagnose
from gapline.compare.work import FEWEST_REPEATS, Work, operations, works_of
from gapline.matching.pattern import Family
from gapline.patterns import names_in
from gapline.trace.arrays import NONE, Array, among, codes, covered, groups, pick, union
from gapline.trace.model import Trace
from gapline.trace.paths import Paths

WHOLE = ""  # the name of a whole trace, among those of its ranges
COUNTS = ("launches", "waits", "allocations", "uploads", "downloads", "pageable_copies", "bytes")

_GPU_TABLES = ("kernels", "memcpys", "memsets", "graphs")
_FEWEST_TO_TRIM = 5
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """The findings of one pattern in one range. `call` is that of the costliest."""

    count: float
    saving_ns: float | None
    call: str
    lines: dict[str, float]  # the count at each location, the costliest first


@dataclass(frozen=True)
class Activity:
    """All amounts are for one instance."""

    times_ns: Array  # of each instance
    busy_ns: float  # in which the GPU ran its own work, less copies to and from the host
    waited_ns: float  # in which the host only waited for such work
    transfer_ns: float
    counts: Counter[str]  # COUNTS, and each CUDA function's calls
    works: dict[str, Work]
    findings: dict[tuple[str, str], Finding]  # by pattern and range
    even: bool  # whether all instances have the same counts
    other_mix: bool = False  # whether the other side caught another stretch of the program
    slack: float = 0.0  # the share by which its counts may be off, from what the capture happened to hold


class Activities:
    """A trace's activities. `ranges` has them by name, in order of time."""

    def __init__(self, trace: Trace, *, isolate: bool, min_share: float) -> None:
        self._trace, self._work, self._paths = trace, operations(trace), Paths(trace, fold=not isolate)
        self._findings = _findings(diagnose(trace, isolate=isolate, min_share=min(min_share, 1)).findings)
        roots = np.flatnonzero(self._paths.depth == 0)
        families = sorted(groups(roots, self._paths.of_range), key=lambda rows: rows[0]) if len(roots) else []
        self._instances = {self._paths.text(self._paths.of_range[rows[0]]) or " ": rows for rows in families}
        split = _Split(trace, self._work, self._paths.roots, len(trace.ranges), trace.ranges["duration_ns"].to_numpy())
        self.ranges = {name: split.activity(rows, self._findings[name]) for name, rows in self._instances.items()}

    @property
    def escapes_ranges(self) -> bool:
        """Whether its ranges leave out a finding, or more of the GPU's work than a little set-up."""
        tables = [self._trace[name] for name in _GPU_TABLES]
        loose = sum(table["duration_ns"][table["range_id"] == NONE].sum() for table in tables)
        return bool(self._findings[WHOLE]) or loose > _STRAY_SHARE * sum(table["duration_ns"].sum() for table in tables)

    def rate(self, name: str) -> float:
        """A range's instances for each launch of the trace, which a longer capture leaves as it is."""
        return len(self._instances.get(name, ())) / max(len(self._trace.kernels) + len(self._trace.graphs), 1)

    def woven(self, names: Set[str], apart_from: Set[str]) -> set[str]:
        """Those of some ranges that are a part of a loop's body: most instances have other work between them."""
        calls = self._trace.calls
        launched = calls[among(calls["kind"], "launch", "graph_launch")]
        root = pick(self._paths.roots, launched["range_id"].to_numpy(), NONE)
        other = ~np.isin(root, self._rows(apart_from))
        found = set()
        for name in names:
            if len(rows := self._instances.get(name, np.zeros(0, int))) >= FEWEST_REPEATS:
                times = np.sort(launched["start_ns"].to_numpy()[other & ~np.isin(root, rows)])
                between = np.diff(np.searchsorted(times, np.sort(self._paths.start[rows])))
                if np.mean(between > 0) > 0.5:
                    found.add(name)
        return found

    def _rows(self, names: Set[str]) -> Array:
        return np.concatenate([np.zeros(0, int), *(self._instances.get(name, ()) for name in names)]).astype(int)

    def whole(self, without: Set[str], woven: Set[str]) -> Activity:
        """All but some outermost ranges as one instance, with the findings that lie in no range or in a woven one."""
        left_out = self._rows(without)
        findings = {key: rows for name in (WHOLE, *sorted(woven)) for key, rows in self._findings[name].items()}
        instance = np.isin(self._paths.roots, left_out).astype(int)
        tables = [self._trace[name][["start_ns", "end_ns", "range_id"]] for name in _GPU_TABLES]
        kept = pd.concat([table[pick(instance, table["range_id"].to_numpy(), 0) == 0] for table in tables])
        span = np.zeros(1, int)
        if len(kept):
            start, end = np.array([kept["start_ns"].min()]), np.array([kept["end_ns"].max()])
            span = end - start - covered(union(self._paths.start[left_out], self._paths.end[left_out]), start, end)
        return _Split(self._trace, self._work, instance, 0, span).activity(np.zeros(1, int), findings)


class _Split:
    """A trace's events, shared out among instances."""

    def __init__(self, trace: Trace, work: pd.DataFrame, of_range: Array, of_rest: int, spans_ns: Array) -> None:
        """`of_range` has the instance of each range. The numbers after those in `spans_ns` are for no instance."""
        self._trace, self._of_range, self._of_rest, self._size = trace, of_range, of_rest, len(spans_ns) + 1
        self._work = work.assign(instance=self._instance(work))
        self._work_rows, self._call_rows = (_Rows(self._instance(events), self._size) for events in (work, trace.calls))
        self._times, self._counts = self._all_times(spans_ns), self._all_counts()

    def activity(self, every: Array, findings: dict[tuple[str, str], list[Any]]) -> Activity:
        # The first may hold the warm-up, and the capture may have cut it or the last.
        kept = every[1:-1] if len(every) >= _FEWEST_TO_TRIM else every
        functions = self._trace.calls["name"]
        called = np.bincount(codes(functions)[self._call_rows.of(kept)]) / len(kept)
        counts = {functions.cat.categories[code]: called[code] for code in np.flatnonzero(called).tolist()}
        return Activity(
            self._times["span"][kept],
            float(np.median(self._times["busy"][kept])),
            float(np.median(self._times["waited"][kept])),
            float(np.median(self._times["transfer"][kept])),
            Counter(counts | {name: self._counts[name][kept].mean() for name in COUNTS}),
            works_of(self._work.iloc[self._work_rows.of(kept)], kept),
            {key: _for_one(rows, len(every)) for key, rows in findings.items()},
            not any(np.ptp(self._counts[name][kept]) for name in COUNTS),
        )

    def _instance(self, events: pd.DataFrame) -> Array:
        return pick(self._of_range, events["range_id"].to_numpy(), self._of_rest)

    def _total(self, events: pd.DataFrame, amount: Any) -> Array:
        return np.bincount(self._instance(events), np.asarray(amount, float), self._size)

    def _all_times(self, spans_ns: Array) -> dict[str, Array]:
        work, calls, copies = self._work, self._trace.calls, self._trace.memcpys
        reach = work.groupby("instance")["end_ns"].cummax().groupby(work["instance"]).shift()
        busy = self._total(work, (work["end_ns"] - np.fmax(work["start_ns"], reach)).clip(lower=0))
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


class _Rows:
    """Finds the events of some instances without passing over those of the others."""

    def __init__(self, instance: Array, size: int) -> None:
        self._order = np.argsort(instance, kind="stable")
        self._bounds = np.searchsorted(instance[self._order], np.arange(size + 1))

    def of(self, instances: Array) -> Array:
        return np.concatenate([self._order[self._bounds[one] : self._bounds[one + 1]] for one in instances])


def _findings(table: pd.DataFrame) -> dict[str, dict[tuple[str, str], list[Any]]]:
    """A busy GPU's are left out. Its kernels are compared by their own times, which need no model."""
    found: dict[str, dict[tuple[str, str], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in table[~table["pattern"].isin(names_in(Family.BUSY))].to_dict("records"):
        found[row["outermost"]][row["pattern"], row["range"]].append(row)
    return found


def _for_one(rows: list[Any], instances: int) -> Finding:
    lines: dict[str, float] = defaultdict(float)
    for row in rows:
        lines[row["location"]] += row["count"] / instances
    saving = sum(row["saving_ns"] for row in rows) / instances if all(row["trusted"] for row in rows) else None
    return Finding(sum(lines.values()), saving, rows[0]["call"], dict(lines))
