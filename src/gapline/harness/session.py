"""What one fresh process does with a workload: check it, time it, or run it for the profiler."""

import inspect
import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.labels import value_label
from gapline.harness import ceilings, device, faults, timing
from gapline.harness.cases import Case, expand
from gapline.harness.check import Checker, poison
from gapline.harness.timing import Pace
from gapline.harness.workload import Variant, Workload

_TRACE_ROUNDS = 3


def _chosen_variants(workload: Workload, only: list[str], roles: list[str]) -> list[Variant]:
    if not workload._variants:
        raise WorkloadFailed("it declares no variant: decorate a function with @workload.variant(ROLE)")
    if unknown := [name for name in only if name not in workload._variants]:
        raise GaplineError(f"There is no variant {unknown[0]!r}. There are: {', '.join(workload._variants)}.")
    chosen = [v for v in workload._variants.values() if v.role in roles and (not only or v.name in only)]
    if not chosen:
        raise GaplineError("None of the chosen variants can run here. All roles but cpu need a GPU.")
    return chosen


class Session:
    def __init__(self, workload: Workload, *, only: list[str], roles: list[str], overrides: dict[str, Any]) -> None:
        if unknown := [name for name in overrides if name not in workload._defaults]:
            raise GaplineError(f"The inputs have no parameter {unknown[0]!r}, only: {', '.join(workload._defaults)}.")
        self._workload, self._problem = workload, workload._defaults | overrides
        self._variants = _chosen_variants(workload, only, roles)
        self._uses_gpu = any(variant.role != "cpu" for variant in self._variants)
        if self._uses_gpu:
            device.cupy()
        self._cases = expand(workload, self._variants, overrides)
        self._taken: dict[str, list[int]] = {}
        self.paces: dict[str, Pace] = {}

    def check(self, *, calibrate: bool) -> dict[str, Any]:
        """Verifies every case, and describes the workload as a recording does."""
        checker, outcomes = Checker(self._workload._tolerance), {}
        problems = list(dict.fromkeys(case.problem for case in self._cases))
        for case in sorted(self._cases, key=lambda case: problems.index(case.problem)):
            checker.prepare(case)
            with case.named_in_errors():
                outcomes[case] = self._check_case(case, checker, calibrate)
        for variant in self._variants:
            own = [outcome for case, outcome in outcomes.items() if case.variant is variant]
            if all(outcome["status"] == "cannot_launch" for outcome in own):
                raise WorkloadFailed(f"no configuration of {variant.name} can launch: {own[0]['reason']}")
        if all(outcome["status"] != "ok" for outcome in outcomes.values()):
            raise WorkloadSkipped(outcomes[self._cases[0]]["reason"])
        return {
            "uses_gpu": self._uses_gpu,
            "precision": self._workload._precision,
            "tolerance": self._workload._tolerance,
            "problem": {name: value_label(value) for name, value in self._problem.items()},
            "variants": [self._describe_variant(variant) for variant in self._variants],
            "cases": [self._describe_case(case) | outcomes[case] for case in self._cases],
        }

    def _describe_variant(self, variant: Variant) -> dict[str, Any]:
        return {
            "name": variant.name,
            "role": variant.role,
            "fixes": variant.fixes,
            "own_reference": variant.reference is not self._workload._reference,
            "summary": inspect.getdoc(variant.function) or "",
        }

    def _describe_case(self, case: Case) -> dict[str, Any]:
        return {
            "variant": case.variant.name,
            "axes": {axis: value_label(value) for axis, value in case.axes.items()},
            **{name: case.problem.amount(declared) for name, declared in self._workload._amounts.items()},
        }

    def _check_case(self, case: Case, checker: Checker, calibrate: bool) -> dict[str, Any]:
        try:
            case.bind()
            poison(case)
            start = time.perf_counter_ns()
            result = case.first_call()
            first_call_ns = time.perf_counter_ns() - start
        except Exception as error:
            if reason := faults.missing_package(error):
                return {"status": "skipped", "reason": reason}
            if reason := faults.refused_launch(error, case.axes):
                return {"status": "cannot_launch", "reason": reason}
            raise
        if case.uses_gpu or case.has_set_up:
            # What is timed is a repeated call, which must be right with no help from the set-up or the first call.
            poison(case)
            result = case.run()
            case.wait()
        outcome = {"status": "ok", "error": checker.verify(case, result)}
        if calibrate:
            self.paces[case.label], self._taken[case.label] = timing.calibrate(case, first_call_ns)
        return outcome

    def _verified(self) -> list[Case]:
        return [case for case in self._cases if case.label in self.paces]

    def warm_up(self, cases: list[Case] | None = None) -> None:
        """Readies the cases that the first process verified."""
        for case in self._verified() if cases is None else cases:
            with case.named_in_errors():
                case.bind()
                if not case.uses_gpu:
                    poison(case)  # maps the output's pages
                if self.paces[case.label].needs_warm_up:
                    case.first_call()

    def time(self, process: int) -> dict[str, Any]:
        order, cases = random.Random(process), self._verified()
        taken = {label: samples for label, samples in self._taken.items() if samples}
        samples = taken | timing.interleaved([case for case in cases if case.label not in taken], self.paces, order)
        return {
            "samples_ns": samples,
            "again_ns": timing.interleaved(timing.contenders(cases, samples), self.paces, order),
            "ceilings": ceilings.measure(self._workload._precision) if self._uses_gpu else {},
        }

    def trace(self, mark_lines: Callable[[], None]) -> None:
        """Runs each case in an NVTX range of its own, inside the capture range."""
        import nvtx

        # A slow CPU baseline would fill the trace with nothing.
        cases = [c for c in self._verified() if c.uses_gpu or not self._uses_gpu or self.paces[c.label].calls > 1]
        self.warm_up(cases)
        mark_lines()
        for case in cases:
            if case.uses_gpu:
                case.run()  # a line's first mark costs more than its later ones
                case.wait()
        on_gpu, on_cpu = ([case for case in cases if case.uses_gpu == side] for side in (True, False))
        with device.capture_range() if self._uses_gpu else nullcontext():
            # The CPU's cases go last, since the GPU lowers its clocks while they run.
            for case in on_gpu * _TRACE_ROUNDS + on_cpu:
                with case.named_in_errors(), nvtx.annotate(case.label):
                    case.run()
                    case.wait()
