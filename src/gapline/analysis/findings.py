"""A finding: one cause, where it is, what it costs and what to do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from gapline.analysis.pricing import Pricing
from gapline.analysis.savings import Fix, credit
from gapline.base.prose import Text
from gapline.patterns.shared.libraries import library_of
from gapline.patterns.shared.pattern import Family
from gapline.steps.match import Match
from gapline.steps.origins import Blame
from gapline.steps.profile import StepProfile
from gapline.trace.arrays import NONE
from gapline.trace.places import Frame

_SMALLEST_LINE = 0.1  # the share of a finding from which a line is named
_MOST_OTHER_LINES = 4
_MOST_STACKS = 50  # that are looked at, of which the rest hold too little time to lead
_OPERATOR = re.compile("::|Backward")  # as against the regions that PyTorch marks in the same way
# What the model leaves out, as a share of the saving and of the step. A saving's range is wider by the larger.
_MODEL_ERROR_OF_SAVING, _MODEL_ERROR_OF_STEP = 0.15, 0.04


@dataclass(frozen=True, eq=False)
class Finding:
    """Names that begin with `step` are for one step with no profiler. Other times and counts are totals as recorded."""

    pricing: Pricing
    fix: Fix
    library: str  # the name of one in libraries/, or `cuda`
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
    def match(self) -> Match:
        return self.fix.match

    @property
    def form(self) -> str:
        return self.match.form

    @property
    def title(self) -> str:
        return self.fix.pattern.titles.get(self.form, self.fix.pattern.title)

    @property
    def is_promised(self) -> bool:
        """Else no fix is known, and its savings are only what the cause costs."""
        return self.fix not in self.pricing.chosen.costs

    @property
    def promised_ns(self) -> float | None:
        """The saving of a step, if the report gives one."""
        return self.step_saving_ns if self.trusted and self.is_promised else None

    @property
    def builds_on_others(self) -> bool:
        """Its saving is what the other fixes leave."""
        return bool(self.step_alone_ns > 1.1 * self.step_saving_ns)

    @property
    def needs_the_others(self) -> bool:
        """Alone, it saves clearly less."""
        return self.step_alone_ns < 0.9 * self.step_saving_ns

    @property
    def upper_bound(self) -> bool:
        return self.fix.pattern.is_an_upper_bound(self.match)

    @property
    def step(self) -> StepProfile:
        return self.pricing.step

    @property
    def trusted(self) -> bool:
        return not self.step.time.distrust


def findings_of(pricing: Pricing) -> Iterator[Finding]:
    if not (fixes := [*pricing.chosen.every, *pricing.chosen.costs]):
        return
    step = pricing.step
    profiled, *likely = (
        credit(prices, pricing.chosen) for prices in (pricing.profiled, pricing.prices, *pricing.bounds)
    )
    to_step, to_total = step.step_ns / max(pricing.prices.step_ns(), 1), step.time.scale * step.count
    for fix in fixes:
        pattern, match, savings = fix.pattern, fix.match, [to_step * credits[fix] for credits in likely]
        blame, margin = pattern.blame(match, step), _margin(step, savings[0])
        main, others = pattern.lines_inside(match) or _lines(step, blame, match, pattern.family)
        high_ns = max(savings) + (0 if pattern.is_an_upper_bound(match) else margin)
        path = _range(step, blame)
        names = step.calls.column("name")[match.calls]
        operators = step.origins.operators_of(blame.within) if pattern.has_one_caller else []
        yield Finding(
            pricing,
            fix,
            library=library_of(step, match.every),
            range=step.paths.text(path),
            outermost=step.paths.text(step.path if step.is_a_range else step.paths.outermost(path)),
            location=main,
            other_locations=others,
            stack=_stack(step, main, blame) if pattern.has_one_caller else (),
            operator=next(filter(_OPERATOR.search, operators), ""),
            call=step.trace.calls["name"].cat.categories[int(np.bincount(names).argmax())],
            what=pattern.describe(match, step),
            advice=pattern.advise(match, step),
            assumes=pattern.assumption(match, step) if fix.is_promised else Text(),
            count=round(step.per_step(match.calls) * step.count),
            saving_ns=round(to_total * profiled[fix]),
            alone_ns=round(to_total * pricing.profiled.saved(fix)),
            step_saving_ns=savings[0],
            step_alone_ns=to_step * pricing.prices.saved(fix),
            step_low_ns=max(min(savings) - margin, 0),
            step_high_ns=min(high_ns, (savings[0] + step.step_ns) / 2),  # no step comes down to nothing
            total_ns=savings[0] * step.count,
            pids=frozenset(step.calls.column("pid")[match.calls].tolist()),
            rank=pattern.rank(match, step),
        )


def _margin(step: StepProfile, saving: float) -> float:
    unsure = max(_MODEL_ERROR_OF_STEP, abs(step.time.error), abs(step.time.timed_error) / 2)
    return max(_MODEL_ERROR_OF_SAVING * saving, unsure * step.step_ns)


def _lines(step: StepProfile, blame: Blame, match: Match, family: Family) -> tuple[str, tuple[str, ...]]:
    """The main line, if most of the time is on known ones, and any others. One wait that is left would hold the host
    up in place of the rest, so every line that blocks is named."""
    lines = step.origins.lines_of(blame)
    main = lines[0][0] if sum(share for _, share in lines) >= 0.5 else ""
    others = [line for line, share in lines if line != main and share >= _SMALLEST_LINE][:_MOST_OTHER_LINES]
    blocking = step.lines_of(match.calls) if family == Family.BLOCKING else []
    return main, tuple(dict.fromkeys(line for line in (*others, *blocking) if line != main))


def _range(step: StepProfile, blame: Blame) -> int:
    path = step.paths.shared(np.append(step.call_path, step.cpu_path), np.append(blame.within, blame.before))
    return step.path if path == NONE else path


def _stack(step: StepProfile, line: str, blame: Blame) -> tuple[Frame, ...]:
    """The frames that hold most of the time on the line. Each frame counts for those around it too."""
    held: dict[tuple[Frame, ...], float] = defaultdict(float)
    for frame, share in step.origins.frames_of(blame)[:_MOST_STACKS]:
        stack = step.places.stack(frame)
        own = [depth for depth, each in enumerate(stack) if each.own]
        if own and f"{stack[own[-1]].file}:{stack[own[-1]].line}" == line:
            for depth in range(own[-1], len(stack)):
                held[tuple(stack[own[-1] : depth + 1])] += share
    most = max(held.values(), default=0)
    return max((stack for stack, share in held.items() if share > most / 2), key=len, default=())


def one_for_each_cause(found: Iterable[Finding]) -> list[Finding]:
    """The largest first. A line is one cause in whatever loops it runs, but each named kind of step has its own.
    Processes run side by side, so a cause that several share saves what it saves in the worst of them."""
    causes, unplaced = defaultdict(list), Counter[object]()
    for finding in sorted(found, key=lambda finding: (not finding.trusted, -finding.total_ns)):
        step = finding.step
        cause = (finding.title, finding.is_promised, step.name, finding.location or (finding.range, finding.call))
        unplaced[step.pid, cause] += not finding.location
        causes[cause, unplaced[step.pid, cause]].append(finding)
    joined = (reduce(_with, same) for same in causes.values())
    return sorted(joined, key=_place)


def _place(finding: Finding) -> tuple[bool, float]:
    """A fix that builds on others comes first only if it is clearly the larger."""
    doubt = 2 * _MODEL_ERROR_OF_SAVING * finding.builds_on_others
    return not finding.trusted, -finding.total_ns * (1 - doubt)


def _with(first: Finding, other: Finding) -> Finding:
    summed, pids = ["count"], first.pids | other.pids
    if other.trusted and other.step.pid == first.step.pid:
        summed += ["saving_ns", "alone_ns", "total_ns"]
    sums: dict[str, Any] = {name: getattr(first, name) + getattr(other, name) for name in summed}
    if other.step is first.step:
        for name in ("step_saving_ns", "step_alone_ns", "step_low_ns", "step_high_ns"):
            sums[name] = min(getattr(first, name) + getattr(other, name), first.step.step_ns)
    return replace(first, pids=pids, **sums)
