"""What a test gets as `gapline`."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pytest

from gapline.analysis.diagnosis import Diagnosis, diagnose
from gapline.analysis.findings import Finding
from gapline.base.prose import Text, code, join, say
from gapline.base.units import duration
from gapline.compare.activity import COUNTS, activity_of
from gapline.compare.limits import most_in_a_step
from gapline.patterns.shared.pattern import Family
from gapline.render.terminal import plain_text
from gapline.report.blocks import Page, bullets, page
from gapline.trace.model import Trace
from gapline.trace.source_lines import SourceLines

Result = TypeVar("Result")

_PARTS = {name: (name,) for name in COUNTS} | {"copies": ("uploads", "downloads")}
_MOST_LINES = 5


class GaplineFixture:
    """`record` calls a function many times and gives the trace of that. Without it, nothing is recorded or checked."""

    def __init__(self, record: Callable[[Callable[[], object]], Trace] | None, root: Path) -> None:
        self._record, self._root = record, root
        self.was_called = False
        self.recorded: Trace | None = None

    def __call__(self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
        """Calls the function again and again, each call as one step, and gives what the last call gave."""
        __tracebackhide__ = True
        if self.was_called:
            pytest.fail("The gapline fixture profiles one function a test. Write a test for each.")
        self.was_called = True
        results: list[Result] = []

        def step() -> None:
            results[:] = [function(*arguments, **keywords)]

        if self._record:
            self.recorded = self._record(step)
            if not self._diagnosis.kinds:
                pytest.fail("The function gave the GPU no work that the profiler recorded, so nothing was measured.")
        else:
            step()
        return results[0]

    def assert_at_most(self, **limits: float) -> None:
        """Fails if any traced step has more of these than is given, as in `waits=0, launches=20`."""
        __tracebackhide__ = True
        if unknown := limits.keys() - _PARTS.keys():
            raise TypeError(f"There is no count {min(unknown)!r}. There are: {', '.join(_PARTS)}.")
        if self._record and (over := {name: limit for name, limit in limits.items() if self.counts[name] > limit}):
            pytest.fail(plain_text(self._explained(over)))

    @property
    def trace(self) -> Trace:
        __tracebackhide__ = True
        if not self._record:
            pytest.skip("--gapline-disable records nothing")
        if self.recorded is None:
            pytest.fail("Nothing has been profiled yet. Call gapline(function) first.")
        return self.recorded

    @cached_property
    def counts(self) -> dict[str, int]:
        """The most that any traced step has of each."""
        counts, step = most_in_a_step(self.trace, _PARTS), self._diagnosis.kinds[0]
        # JAX waits with no CUDA call, so its waits are known only as a finding.
        asleep = (one for one in self._every_finding if one.form == "asleep")
        return counts | {"waits": counts["waits"] + sum(math.ceil(one.count / step.count) for one in asleep)}

    @property
    def step_ns(self) -> float:
        """As timed before the profiler began."""
        return self._diagnosis.kinds[0].step_ns

    @property
    def findings(self) -> pd.DataFrame:
        return self._diagnosis.findings

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return diagnose(self.trace, source=self._root)

    @cached_property
    def _every_finding(self) -> list[Finding]:
        """However little it costs."""
        return diagnose(self.trace, source=self._root, min_share=0).found

    def _explained(self, limits: dict[str, float]) -> Page:
        step, source = self._diagnosis.kinds[0], SourceLines(self.trace, self._root)
        lines, said, blamed = activity_of(step, 0).lines, [], set[str]()
        for name, limit in limits.items():
            counts = {at: sum(line.counts[part] for part in _PARTS[name]) for at, line in lines.items()}
            most = [at for at in sorted(counts, key=counts.__getitem__, reverse=True)[:_MOST_LINES] if counts[at]]
            blamed.update(most)
            places = bullets(join([f"{counts[at]:,.4g} at {at}", code(source.text(at))], ": ") for at in most)
            noun = name.replace("_", " ").capitalize()
            said.append([f"{noun} in a step: {self.counts[name]:,}, where the limit is {limit:,}.", places])
        counted = {part for name in limits for part in _PARTS[name]}

        def is_behind(finding: Finding) -> bool:
            pattern = finding.fix.pattern
            return pattern.gate_count in counted or (pattern.family == Family.BLOCKING and finding.location in blamed)

        return page(said, map(_in_words, filter(is_behind, self._every_finding)))


def _in_words(finding: Finding) -> Text:
    where = finding.location and f", at {finding.location}"
    cost = f"It costs {duration(finding.step_saving_ns)} of a step's {duration(finding.step.step_ns)}."
    return join([f"{finding.title}{where}.", finding.what, cost * finding.trusted, say("Fix: {}", finding.advice)])
