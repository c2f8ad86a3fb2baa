"""A finding: one cause, where it is, what it costs and what to do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from gapline.analysis.loops import DiagnosedLoop
from gapline.analysis.savings import Fix, credit
from gapline.base.prose import Text
from gapline.matching.loop import Loop
from gapline.trace.arrays import NONE, heaviest
from gapline.trace.places import Frame

_SMALLEST_LINE = 0.1  # the share of a finding from which a line is named
_MOST_OTHER_LINES = 4
_OPERATOR = re.compile("::|Backward")  # as against the regions that PyTorch marks in the same way
_RANGE_SHARE = 0.8
# What the model leaves out, as a share of the saving and of the step. A saving's range is wider by the larger.
_MODEL_ERROR_OF_SAVING, _MODEL_ERROR_OF_STEP = 0.15, 0.04


@dataclass(frozen=True, eq=False)
class Finding:
    """Names that begin with `step` are for one step with no profiler. Other times and counts are totals as recorded."""

    loop: DiagnosedLoop
    fix: Fix
    range: str
    outermost: str
    location: str
    other_locations: tuple[str, ...]
    stack: tuple[Frame, ...]  # the frames from the user's line inwards
    operator: str
    call: str
    what: Text
    advice: Text
    assumes: Text
    count: int
    saving_ns: int
    alone_ns: int
    step_saving_ns: float
    step_alone_ns: float
    step_low_ns: float
    step_high_ns: float
    total_ns: float  # the saving with no profiler over all steps, by which findings are ranked
    pids: frozenset[int]  # of the processes that have it
    rank: int  # NONE if it is not one rank's

    @property
    def pattern(self) -> str:
        return self.fix.pattern.name

    @property
    def trusted(self) -> bool:
        return not self.loop.distrust


def findings_of(diagnosed: DiagnosedLoop) -> Iterator[Finding]:
    if not diagnosed.chosen.every:
        return
    loop, scope, paths, scale = diagnosed.loop, diagnosed.scope, diagnosed.loop.paths, diagnosed.scale
    profiled, true, *bounds = (
        credit(prices, diagnosed.chosen) for prices in (diagnosed.profiled, diagnosed.prices, *diagnosed.bounds)
    )
    to_step = diagnosed.step_ns / max(diagnosed.prices.step_ns(), 1)
    for fix in diagnosed.chosen.every:
        pattern, match, saving = fix.pattern, fix.match, to_step * true[fix]
        within, before = pattern.blame(match, loop)
        lines = loop.lines_of(within, before, match.samples)
        main = lines[0][0] if lines and sum(share for _, share in lines) >= 0.5 else ""
        path = paths.shared(np.append(loop.path, loop.cpu_path), np.append(within, before), _RANGE_SHARE)
        path = scope.path if path == NONE else path
        likely = [saving, *(to_step * bound[fix] for bound in bounds)]
        unsure = max(_MODEL_ERROR_OF_STEP, abs(diagnosed.error), abs(diagnosed.timed_error) / 2)
        margin = max(_MODEL_ERROR_OF_SAVING * saving, unsure * diagnosed.step_ns)
        names = loop.calls.column("name")[match.calls]
        yield Finding(
            diagnosed,
            fix,
            range=paths.text(path),
            outermost=paths.text(paths.outermost(path) if scope.path == NONE else scope.path),
            location=main,
            other_locations=tuple(line for line, share in lines if line != main and share >= _SMALLEST_LINE)[
                :_MOST_OTHER_LINES
            ],
            stack=_stack(loop, main, loop.frames_of(within, before, match.samples)) if pattern.has_one_caller else (),
            operator=next(
                (name for name, _ in loop.operators_of(within * pattern.has_one_caller) if _OPERATOR.search(name)), ""
            ),
            call=loop.calls.trace.calls["name"].cat.categories[heaviest(names, np.ones(len(names)))[0][0]],
            what=pattern.describe(match, loop),
            advice=pattern.advise(match, loop),
            assumes=pattern.assumption(match, loop),
            count=round(loop.mean(match.calls) * scope.count),
            saving_ns=round(scale * profiled[fix] * scope.count),
            alone_ns=round(scale * diagnosed.profiled.saved(fix) * scope.count),
            step_saving_ns=saving,
            step_alone_ns=to_step * diagnosed.prices.saved(fix),
            step_low_ns=max(min(likely) - margin, 0),
            step_high_ns=min(max(likely) + margin, diagnosed.step_ns),
            total_ns=saving * scope.count,
            pids=frozenset(loop.calls.column("pid")[match.calls].tolist()),
            rank=pattern.rank(match, loop),
        )


def _stack(loop: Loop, line: str, frames: list[tuple[int, float]]) -> tuple[Frame, ...]:
    """The frames that hold most of the time on the line. Each frame counts for those around it too."""
    held: dict[tuple[Frame, ...], float] = defaultdict(float)
    for frame, share in frames[:50]:
        stack = loop.places.stack(frame)
        own = [depth for depth, each in enumerate(stack) if each.own]
        if own and f"{stack[own[-1]].file}:{stack[own[-1]].line}" == line:
            for depth in range(own[-1], len(stack)):
                held[tuple(stack[own[-1] : depth + 1])] += share
    most = max(held.values(), default=0)
    return max((stack for stack, share in held.items() if share > most / 2), key=len, default=())


def one_for_each_cause(found: Iterable[Finding]) -> list[Finding]:
    """The largest first. A line is one cause in whatever loops it runs, but each range of a benchmark has its own.
    Processes run side by side, so a cause that several share saves what it saves in the worst of them."""
    causes, unplaced = defaultdict(list), Counter[object]()
    for finding in sorted(found, key=lambda finding: (not finding.trusted, -finding.total_ns)):
        scope, cause = finding.loop.scope, (finding.pattern, finding.location or (finding.range, finding.call))
        unplaced[scope.pid, cause] += not finding.location
        causes[cause, unplaced[scope.pid, cause], finding.outermost * (scope.path != NONE)].append(finding)
    joined = (reduce(_with, same) for same in causes.values())
    return sorted(joined, key=lambda finding: (not finding.trusted, -finding.total_ns))


def _with(first: Finding, other: Finding) -> Finding:
    summed, pids = ["count"], first.pids | other.pids
    if other.trusted and other.loop.scope.pid == first.loop.scope.pid:
        summed += ["saving_ns", "alone_ns", "total_ns"]
    sums: dict[str, Any] = {name: getattr(first, name) + getattr(other, name) for name in summed}
    if other.loop is first.loop:
        for name in ("step_saving_ns", "step_alone_ns", "step_low_ns", "step_high_ns"):
            sums[name] = min(getattr(first, name) + getattr(other, name), first.loop.step_ns)
    return replace(first, pids=pids, **sums)
