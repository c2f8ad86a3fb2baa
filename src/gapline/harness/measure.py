"""Measures a workload from outside: gives its fresh processes their turns, and gathers what they answer.

Starting a process takes longer than timing in it. So several start together and get ready side by side, which is not
timed, while the first of them also checks the results. Then they take turns, and all but the one that measures sleep.
"""

import math
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from gapline.base.errors import GaplineError, WorkloadFailed
from gapline.base.labels import ROLES, label_of
from gapline.capture import jobs
from gapline.capture.launch import Profiler
from gapline.harness.memory import MemoryUse, is_crowded, peak_of_first
from gapline.harness.processes import Message, Worker

_MOST_AT_ONCE = 4  # the usual three that are timed, and the one that is traced
# Only these failures get a second try, which would hide a wrong result or a fault that comes now and then.
_NO_ROOM = re.compile(r"out ?of ?memory|MemoryAllocation|ALLOC_FAILED|EXHAUSTED|unavailable|SIGKILL", re.IGNORECASE)


@dataclass(frozen=True)
class Measurement:
    script: Path
    time_limit_s: float | None = None
    only: Sequence[str] = ()
    roles: Sequence[str] = ROLES
    overrides: dict[str, Any] = field(default_factory=dict)
    noted: Path | None = None  # a folder for the launches of each variant's best case

    def check(self) -> dict[str, Any]:
        with ExitStack() as stack:
            (worker,) = self._loaded(stack, [None])
            return worker.ask("check")["workload"]

    def time(self, processes: int, profiler: Profiler | None = None) -> dict[str, Any]:
        """The workload's description, with each case's samples from every process. One more runs under the profiler."""
        due: list[Profiler | None] = [None, *([profiler] if profiler else []), *[None] * (processes - 1)]
        with jobs.gpu_lock():
            try:
                return self._in_turns(due, _MOST_AT_ONCE)
            except (GaplineError, WorkloadFailed) as error:
                if len(due) == 1 or not _NO_ROOM.search(str(error)):
                    raise
            print("gapline: its processes do not fit side by side, so they now run one at a time.", file=sys.stderr)
            return self._in_turns(due, 1)

    def run_once(self, labels: list[str], profiler: Profiler) -> None:
        with jobs.gpu_lock(), ExitStack() as stack:
            (worker,) = self._loaded(stack, [profiler])
            worker.ask("run_once", labels=labels)
            _finish([worker])

    def _in_turns(self, due: list[Profiler | None], at_once: int) -> dict[str, Any]:
        timed: list[Message] = []
        with ExitStack() as stack:
            waiting, due = self._loaded(stack, due[:at_once]), due[at_once:]
            first = waiting[0]
            start = first.ask("make_inputs")
            while waiting:
                group, waiting = waiting[: start["room_for"]], waiting[start["room_for"] :]
                ready = _get_ready(group, first)
                if first in group:
                    checked, *beside_it = ready
                _take_turns(group, checked, timed)
                if first in group and self.noted:
                    first.send("note_kernels", labels=_best_cases(checked["workload"], timed))
                _finish(group)
                if not waiting:
                    waiting, due = self._loaded(stack, due[:at_once]), due[at_once:]
        uses = [MemoryUse(*answer["memory"]) for answer in (start, timed[0], *beside_it)]
        return _gathered(checked, timed, peak_of_first(*uses))

    def _loaded(self, stack: ExitStack, profilers: list[Profiler | None]) -> list[Worker]:
        """New processes that have imported the script and opened the GPU."""
        claims = stack.enter_context(TemporaryDirectory(prefix="gapline-"))
        workers = [stack.enter_context(closing(Worker(self.time_limit_s, profiler))) for profiler in profilers]
        choice = {"only": self.only, "roles": self.roles, "overrides": self.overrides}
        for worker in workers:
            noted = str(self.noted) if self.noted and worker is workers[0] else ""
            worker.send("load", script=str(self.script.absolute()), choice=choice, claims=claims, noted=noted)
        for worker in workers:
            worker.receive()
        return workers


def _get_ready(group: list[Worker], checker: Worker) -> list[Message]:
    for worker in group:
        if worker is checker:
            worker.send("check")
        else:
            worker.send("warm_up", cpu_too=not worker.is_profiled)
    answers = [worker.receive() for worker in group]
    if len(group) > 1 and any(is_crowded(MemoryUse(*answer["memory"])) for answer in answers):
        raise WorkloadFailed("the GPU is nearly out of memory")
    return answers


def _take_turns(group: list[Worker], checked: Message, timed: list[Message]) -> None:
    """Adds the group's answers to those of the processes that were timed before it.

    The traced one goes first, so that the three seconds which nsys takes to stop pass while the rest are timed.
    """
    for worker in sorted(group, key=lambda worker: not worker.is_profiled):
        if worker.is_profiled:
            worker.ask("trace", labels=checked["traced"])
            worker.send("end_capture")
        else:
            timed.append(worker.ask("time", process=len(timed), paces=timed[0]["paces"] if timed else None))


def _finish(group: list[Worker]) -> None:
    for worker in group:
        worker.send("exit")
    for worker in group:
        worker.wait_for_exit()


def _best_cases(workload: Message, timed: list[Message]) -> list[str]:
    """The label of the fastest case of each variant that has kernels of its own, on the usual problem."""
    own = {variant["name"] for variant in workload["variants"] if variant["role"] in ("plain", "tuned")}
    best: dict[str, tuple[float, str]] = {}
    for case in (case for case in workload["cases"] if case["variant"] in own):
        label = label_of(case)
        samples = [sample for answer in timed for sample in answer["samples_ns"].get(label, ())]
        if samples and all(workload["problem"].get(axis, value) == value for axis, value in case["axes"].items()):
            best[case["variant"]] = min(best.get(case["variant"], (math.inf, "")), (median(samples), label))
    return [label for _, label in best.values()]


def _gathered(checked: Message, timed: list[Message], peak_gpu_bytes: int) -> dict[str, Any]:
    timings = checked["workload"]
    for case in timings["cases"]:
        label = label_of(case)
        for stage in ("samples_ns", "again_ns"):
            case[stage] = [answer[stage][label] for answer in timed if label in answer[stage]]
    ceilings = {name: [round(answer["ceilings"][name]) for answer in timed] for name in timed[0]["ceilings"]}
    memory = {"peak_gpu_bytes": peak_gpu_bytes} if ceilings else {}
    return timings | {"ceilings": ceilings, **memory, "libraries": checked["libraries"]}
