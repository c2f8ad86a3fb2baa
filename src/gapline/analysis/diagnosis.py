"""The diagnosis of a trace: its loops, and their findings with the saving that the simulation predicts for each."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapline.analysis.finding_rows import FINDING_COLUMNS, observed_row, row_of
from gapline.analysis.findings import Finding, findings_of, one_for_each_cause
from gapline.analysis.observed import Observation, late_rank_in, periodic_work_in
from gapline.analysis.pricing import Pricing
from gapline.base.errors import GaplineError
from gapline.base.prose import Text
from gapline.steps.profile import StepProfile
from gapline.steps.profiles import Givens, profiles_of, steps_in
from gapline.store.counters import Launch
from gapline.store.kernels import Kernel
from gapline.trace.arrays import NONE, covered, distinct, groups, pick, union
from gapline.trace.model import Trace
from gapline.trace.paths import RangePaths
from gapline.trace.ranks import busy_from, of_all_work, time_by_rank, work_of
from gapline.trace.rates import Rates
from gapline.trace.source_lines import SourceLines
from gapline.trace.span import span_of

_RANGE_COLUMNS = {
    "range": "str",
    **dict.fromkeys(("instances", "wall_ns", "busy_ns", "replayed_ns"), "int64"),
    "saving_ns": "Int64",
    "trusted": "bool",
}


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """`findings` and `ranges` are DataFrames: see docs/reference/findings.md. The rest serves the report."""

    trace: Trace
    span: tuple[int, int]  # the part of it that was diagnosed
    steps: pd.DataFrame
    paths: RangePaths
    pricing: dict[StepProfile, Pricing]  # from the kind of step that takes most time
    found: list[Finding]  # by their saving with no profiler
    givens: Givens
    min_share: float

    @cached_property
    def kinds(self) -> list[StepProfile]:
        return list(self.pricing)

    @cached_property
    def findings(self) -> pd.DataFrame:
        table = _frame([*map(row_of, self.found), *map(observed_row, self.observed)], FINDING_COLUMNS)
        return table.sort_values("saving_ns", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def ranks(self) -> pd.DataFrame | None:
        """`time_by_rank` of one step of the longest loop, or with no loop, of all that was diagnosed."""
        if self.kinds or self.trace.collectives.empty:
            return self.kinds[0].ranks if self.kinds else None
        work = work_of(self.trace)
        return time_by_rank(self.trace, work[work["start_ns"].between(*self.span)])

    @cached_property
    def observed(self) -> list[Observation]:
        """Findings that follow those in `found`."""
        late = [] if self.kinds else late_rank_in(self.ranks, self.span[1] - self.span[0])
        return [*late, *periodic_work_in(self.trace, next(iter(self.kinds), None), self.min_share)]

    @cached_property
    def ranges(self) -> pd.DataFrame:
        trace, paths, rows = self.trace, self.paths, []
        start, end, owner = busy_from(trace), of_all_work(trace, "end_ns"), of_all_work(trace, "pid")
        used = np.unique(pick(paths.roots, distinct(of_all_work(trace, "range_id")), NONE))
        used, pid = used[used != NONE], self.trace.ranges["pid"].to_numpy()
        if self.givens.only is not None:
            used = used[[paths.text(path) in self.givens.only for path in paths.of_range[used]]]
        busy_ns = np.zeros(len(pid), np.int64)  # during each range
        for roots in groups(used, pid):
            own = owner == pid[roots[0]]
            busy_ns[roots] = covered(union(start[own], end[own]), paths.start[roots], paths.end[roots])
            rows += [self._range(runs, busy_ns, pid[roots[0]]) for runs in groups(roots, paths.of_range)]
        table = _frame([row for _, row in sorted(rows, key=lambda each: each[0])], _RANGE_COLUMNS)
        totals = table.groupby("range", sort=False, as_index=False).agg(
            dict.fromkeys(list(_RANGE_COLUMNS)[1:], "sum") | {"trusted": "all"}
        )
        return totals.assign(saving_ns=totals["saving_ns"].where(totals["trusted"]))

    def with_no_promise(self, advice: Mapping[Finding, Text]) -> "Diagnosis":
        """For those findings, whose fix has been tried in vain. Each gets that advice instead."""
        pricing = {step: each.without([finding.fix for finding in advice]) for step, each in self.pricing.items()}
        advised = (
            replace(each, advice=advice[each], assumes=Text()) if each in advice else each for each in self.found
        )
        return replace(self, pricing=pricing, found=[replace(each, pricing=pricing[each.step]) for each in advised])

    def _range(self, runs: np.ndarray, busy_ns: np.ndarray, pid: int) -> tuple[int, dict[str, Any]]:
        start, end, path = self.paths.start[runs], self.paths.end[runs], self.paths.of_range[runs[0]]
        wall, error, saving, trusted = int((end - start).sum()), 0.0, 0.0, True
        for step in (step for step in self.kinds if pid in step.pids):
            if step.path == path:
                steady = step.of_instances("start_ns"), step.of_instances("end_ns")
                wall, share = wall + step.wall_ns - int(covered(union(start, end), *steady).sum()), 1.0
            else:
                spans = step.sample.start[: step.sample.size], step.sample.end[: step.sample.size]
                inside = covered(union(start, end), *spans).sum() / max((spans[1] - spans[0]).sum(), 1)
                share = 0 if step.is_a_range else inside
            if share:
                pricing = self.pricing[step]
                error += share * (step.time.scale * pricing.profiled.step_ns() - step.recorded_ns) * step.count
                saving += share * pricing.recorded_saved_together * step.count
                trusted &= not step.time.distrust
        times = {"wall_ns": wall, "busy_ns": busy_ns[runs].sum(), "replayed_ns": round(wall + error)}
        row = {"range": self.paths.text(path), "instances": len(runs), "saving_ns": round(saving), "trusted": trusted}
        return start[0], row | times


def diagnose(
    trace: Trace,
    *,
    isolate: bool = False,
    min_share: float = 0.05,
    pinned_bytes_per_s: float | None = None,
    step_ns: float | Mapping[str, float] | None = None,
    source: str | os.PathLike[str] | None = None,
    from_s: float | None = None,
    to_s: float | None = None,
    ceilings: Mapping[str, float] | None = None,
    only: Collection[str] | None = None,
    kernels: Sequence[Kernel] = (),
    counted: Sequence[Launch] | None = None,
) -> Diagnosis:
    """Finds the patterns that cost time in a trace, and predicts what fixing each would save.

    Args:
        trace: As `gapline.read` gives it.
        isolate: Take each outermost range as an experiment of its own, whose closing wait is no finding, and
            leave out the work outside them. A trace that plainly is a benchmark is parted in that way regardless.
        min_share: What would save less than this share of a step is no finding.
        pinned_bytes_per_s: The speed of a copy from pinned memory, if not that of the trace's own.
        step_ns: The time of a step with no profiler, in place of any that the trace has. For a benchmark, that of one
            run of each outermost range, by its name.
        source: The folder of the program's files, from which a loop that was too hot to mark gets its line.
        from_s, to_s: Diagnose only this part, in seconds from the start of the capture.
        ceilings: The card's rates, where they were measured: any of bytes_per_s, fp64, fp32, tf32 and fp16.
        only: Of a benchmark, diagnose only the outermost ranges with these names.
        kernels: What the run's kernels.json says of the user's own kernels.
        counted: Nsight Compute's counters of some of its kernels, if they were asked for.
    """
    _check(trace, min_share, pinned_bytes_per_s, step_ns)
    if not all(name in Rates._fields and 0 < rate < math.inf for name, rate in (ceilings or {}).items()):
        raise GaplineError(f"Each ceiling must be a number above 0, and be one of {', '.join(Rates._fields)}.")
    span, is_a_part = span_of(trace, from_s, to_s), (from_s, to_s) != (None, None)
    lines = None if source is None else SourceLines(trace, Path(source))
    givens = Givens(
        span, is_a_part, isolate, step_ns, pinned_bytes_per_s, ceilings or {}, only, lines, kernels, counted
    )
    steps, paths = steps_in(trace, givens), RangePaths(trace, fold=not isolate)
    pricing = {step: Pricing(step, min_share) for step in profiles_of(trace, steps, paths, givens)}
    if is_a_part and not pricing:
        _refuse_part_without_work(trace, span)
    found = one_for_each_cause(finding for each in pricing.values() for finding in findings_of(each))
    return Diagnosis(trace, span, steps, paths, pricing, found, givens, min_share)


def _frame(rows: list[dict[str, Any]], columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in columns.items()})


def _check(trace: Trace, min_share: float, pinned: float | None, step_ns: float | Mapping[str, float] | None) -> None:
    if not isinstance(trace, Trace):
        raise GaplineError("diagnose takes a trace's tables. Pass it gapline.read(path).")
    if not 0 <= min_share <= 1:
        raise GaplineError(f"The smallest share is {min_share}, but must be from 0 to 1, such as 0.05 for 5%.")
    if pinned is not None and not 0 < pinned < math.inf:
        raise GaplineError("The bandwidth of pinned memory must be a number above 0.")
    if not all(
        0 < ns < math.inf for ns in (step_ns.values() if isinstance(step_ns, Mapping) else [step_ns]) if ns is not None
    ):
        raise GaplineError("The time of a step must be a number above 0.")


def _refuse_part_without_work(trace: Trace, span: tuple[int, int]) -> None:
    times = work_of(trace)["queued_ns"]
    if len(times) and not times.between(*span).any():
        first, last = ((time - span_of(trace)[0]) / 1e9 for time in (times.min(), times.max()))
        raise GaplineError(
            f"The GPU is given no work in the part to diagnose. It gets its first at {first:.3f} s, and its last at "
            f"{last:.3f} s."
        )
