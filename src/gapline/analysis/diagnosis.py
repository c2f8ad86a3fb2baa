"""Findings, with the saving that replay predicts for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis import findings
from gapline.analysis.fixes import Bandwidth, pinned_bandwidth
from gapline.analysis.patterns import candidates
from gapline.analysis.patterns.candidate import Context
from gapline.analysis.replay.program import program_of
from gapline.analysis.replay.steps import Steps, processes
from gapline.analysis.savings import TOLERANCE, Experiment, Saving
from gapline.analysis.scopes import layout_of
from gapline.base.errors import GaplineError
from gapline.trace.arrays import NONE, Array, covered, distinct, groups, pick, union
from gapline.trace.model import Trace
from gapline.trace.paths import Paths

_LONGEST_TRACE_DAYS = 10
_RANGE_COLUMNS = {
    "range": "str",
    "instances": "int64",
    "wall_ns": "int64",
    "busy_ns": "int64",
    "replayed_ns": "int64",
    "saving_ns": "Int64",
    "start_ns": "int64",
    "end_ns": "int64",
}
_PROCESS_COLUMNS = {
    "pid": "int64",
    "isolated": "bool",
    "wall_ns": "int64",
    "replayed_ns": "int64",
    "saving_ns": "Int64",
}


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """All times are totals over a range's instances. docs/savings.md describes the columns.

    Attributes:
        findings: One row a finding, the largest saving first. It has no saving where replay is not `trusted`.
        ranges: One row an outermost range that gave the GPU work, with the saving of all its findings together.
        processes: The same for each process.
        pinned: The bandwidth that a copy from pinned memory was taken to have.
    """

    findings: pd.DataFrame
    ranges: pd.DataFrame
    processes: pd.DataFrame
    pinned: Bandwidth


def diagnose(
    trace: Trace, *, isolate: bool = False, min_share: float = 0.05, pinned_bytes_per_s: float | None = None
) -> Diagnosis:
    """Finds the patterns that cost time in a trace, and predicts what fixing each would save.

    Args:
        trace: As `gapline.read` gives it.
        isolate: Take each outermost range as an experiment of its own, whose closing wait is no finding, and
            leave out the work outside them. A trace that plainly is a benchmark is parted in that way regardless.
        min_share: What would save less than this share of its range's time is no finding.
        pinned_bytes_per_s: The speed of a copy from pinned memory, if not that of the trace's own.
    """
    if not isinstance(trace, Trace):
        raise GaplineError("diagnose takes a trace's tables. Pass it gapline.read(path).")
    if not 0 <= min_share <= 1:
        raise GaplineError(f"The smallest share is {min_share}, but must be from 0 to 1, such as 0.05 for 5%.")
    if pinned_bytes_per_s is not None and not 0 < pinned_bytes_per_s < math.inf:
        raise GaplineError("The bandwidth of pinned memory must be a number above 0.")
    _check_span(trace)
    paths, bandwidth = Paths(trace, fold=not isolate), pinned_bandwidth(trace, pinned_bytes_per_s)
    found: list[dict[str, Any]] = []
    ranges: list[dict[str, Any]] = []
    totals = []
    for steps in processes(trace):
        process = _Process(steps, paths, isolate, bandwidth, min_share)
        found += process.findings()
        ranges += process.ranges()
        totals.append(process.total())
    return Diagnosis(
        _across_processes(_frame(found, findings.COLUMNS)),
        _with_trust(_by_range(_frame(ranges, _RANGE_COLUMNS))),
        _with_trust(_frame(totals, _PROCESS_COLUMNS)),
        bandwidth,
    )


def _check_span(trace: Trace) -> None:
    """Replay adds times up, and those of a damaged trace would overflow."""
    tables = [table for table in (trace.calls, trace.devices, trace.ranges) if len(table)]
    first = min((int(table["start_ns"].min()) for table in tables), default=0)
    last = max((int(table["end_ns"].max()) for table in tables), default=0)
    if last - first > _LONGEST_TRACE_DAYS * 86_400e9:
        raise GaplineError(
            f"The trace's times span over {_LONGEST_TRACE_DAYS} days, so it is damaged. Export it again."
        )


class _Process:
    def __init__(self, steps: Steps, paths: Paths, isolate: bool, bandwidth: Bandwidth, min_share: float) -> None:
        self.steps, self.paths = steps, paths
        self.layout = layout = layout_of(steps, paths, isolate)
        self.context = Context(program_of(steps, layout.part), layout, paths)
        by_scope: list[list[Any]] = [[] for _ in layout.scopes]
        for candidate in candidates(self.context):
            by_scope[layout.scope[candidate.steps[0]]].append(candidate)
        experiments = [Experiment(self.context, path, parts, bandwidth, min_share) for path, parts in layout.scopes]
        self.results = [(each, each.savings(own)) for each, own in zip(experiments, by_scope, strict=True)]

    def findings(self) -> list[dict[str, Any]]:
        return [findings.row_of(saving, self.context, each.path) for each, found in self.results for saving in found]

    def total(self) -> dict[str, Any]:
        savings = [_together(experiment, found) for experiment, found in self.results]
        return {
            "pid": self.steps.pid,
            "isolated": self.layout.isolated,
            "wall_ns": sum(experiment.recorded_ns for experiment, _ in self.results),
            "replayed_ns": sum(experiment.replayed_ns for experiment, _ in self.results),
            "saving_ns": None if None in savings else sum(filter(None, savings)),
        }

    def ranges(self) -> Iterator[dict[str, Any]]:
        busy = _busy(self.steps)
        for path, start, end, error, saving in self._isolated() if self.layout.isolated else self._in_program():
            wall = int((end - start).sum())
            yield {
                "range": self.paths.text(path),
                "instances": len(start),
                "wall_ns": wall,
                "busy_ns": int(covered(busy, start, end).sum()),
                "replayed_ns": wall + error,
                "saving_ns": saving,
                "start_ns": start[0],
                "end_ns": end[-1],
            }

    def _isolated(self) -> Iterator[tuple[int, Array, Array, int, int | None]]:
        for experiment, found in self.results:
            if experiment.path != NONE:
                start, error = experiment.parts.start, experiment.replayed_ns - experiment.recorded_ns
                yield experiment.path, start, start + experiment.recorded, error, _together(experiment, found)

    def _in_program(self) -> Iterator[tuple[int, Array, Array, int, int | None]]:
        (experiment, found), paths = self.results[0], self.paths
        root = pick(paths.roots, self.context.range_id, NONE)
        drift = np.diff(experiment.lag, prepend=0)
        for rows in groups(np.flatnonzero(root != NONE), self.context.outermost):
            if self.steps.works[rows].any():
                path, instances = self.context.outermost[rows[0]], distinct(root[rows])
                own = [saving for saving in found if paths.outermost(saving.site.path) == path]
                start, end = paths.start[instances], paths.end[instances]
                yield path, start, end, int(drift[rows].sum()), _together(experiment, own)


def _together(experiment: Experiment, found: list[Saving]) -> int | None:
    trusted = all(saving.trusted for saving in found)
    return experiment.saved_by(*(saving.site.candidate for saving in found)) if trusted else None


def _busy(steps: Steps) -> tuple[Array, Array]:
    trace = steps.trace
    tables = (trace.kernels, trace.memcpys, trace.memsets, trace.graphs)
    starts, ends = (
        np.concatenate([table[column].to_numpy()[table["pid"].to_numpy() == steps.pid] for table in tables])
        for column in ("start_ns", "end_ns")
    )
    return union(starts, ends)


def _frame(rows: list[dict[str, Any]], columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in columns.items()})


def _across_processes(found: pd.DataFrame) -> pd.DataFrame:
    """Processes run side by side, so a finding that several share saves what it saves in the worst of them."""
    found = found.sort_values(["saving_ns", "spent_ns"], ascending=False, kind="stable")
    same = ["pattern", "outermost", "range", "location", "form", "call"]
    found["rank"] = found.groupby([*same, "pid"]).cumcount()
    shared = found.groupby([*same, "rank"])
    summed = ["count", "spent_ns", "bytes", "processes"]
    found[summed] = shared[summed].transform("sum")
    return found.drop_duplicates([*same, "rank"]).drop(columns="rank").reset_index(drop=True)


def _by_range(ranges: pd.DataFrame) -> pd.DataFrame:
    totals = dict.fromkeys(("instances", "wall_ns", "busy_ns", "replayed_ns", "saving_ns"), "sum")
    summed = ranges.groupby("range", as_index=False).agg(totals | {"start_ns": "min", "end_ns": "max"})
    summed.loc[summed["range"].isin(ranges["range"][ranges["saving_ns"].isna()]), "saving_ns"] = pd.NA
    return summed.sort_values("start_ns", kind="stable", ignore_index=True)


def _with_trust(totals: pd.DataFrame) -> pd.DataFrame:
    trusted = (totals["replayed_ns"] - totals["wall_ns"]).abs() <= TOLERANCE * totals["wall_ns"]
    return totals.assign(saving_ns=totals["saving_ns"].where(trusted), trusted=trusted)
