"""Measures a workload from outside: gives its fresh processes their turns, and gathers what they answer.

Starting a process takes longer than timing in it. So while the first checks the results, which is not timed, the
others get ready beside it. Then they take turns, and all but the one that measures sleep.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gapline.base.labels import ROLES, case_label, config_label
from gapline.capture import jobs
from gapline.harness.processes import Message, Worker

Profiler = Sequence[str | Path]

_MOST_WAITING = 3


@dataclass(frozen=True)
class Measurement:
    script: Path
    time_limit_s: float | None = None
    only: Sequence[str] = ()
    roles: Sequence[str] = ROLES
    overrides: dict[str, Any] = field(default_factory=dict)

    def check(self) -> dict[str, Any]:
        with ExitStack() as stack:
            worker = self._loading(stack)
            worker.receive()
            return worker.ask("check")["workload"]

    def time(self, processes: int, profiler: Callable[[bool], Profiler] | None = None) -> dict[str, Any]:
        """The workload's description, with each case's samples from every process.

        With a profiler, one more process then runs under it. It is told whether the workload uses the GPU.
        """
        with jobs.gpu_lock(), ExitStack() as stack:
            first = self._loading(stack)
            loaded = first.receive()
            due: list[Profiler] = [()] * (processes - 1) + ([profiler(loaded["uses_gpu"])] if profiler else [])
            at_once = min(_MOST_WAITING, loaded["room_for"])
            waiting = [self._loading(stack, each, ahead=True) for each in due[:at_once]]
            checked = first.ask("check")
            _get_ready(waiting, checked)
            answers, done = [first.ask("time", process=0)], [first]
            paces = answers[0]["paces"]
            for number in range(1, 1 + len(due)):
                if not waiting or checked["room_for"] < at_once:  # else they end together, which is quicker
                    _finish(done)
                if not waiting:
                    waiting = [self._loading(stack, each) for each in due[number - 1 :][: max(1, at_once)]]
                    _get_ready(waiting, checked)
                worker = waiting.pop(0)
                if number < processes:
                    answers.append(worker.ask("time", process=number, paces=paces))
                else:
                    worker.ask("trace", paces=paces)
                done.append(worker)
            _finish(done)
        return _gathered(checked, answers)

    def run_once(self, labels: list[str], profiler: Profiler) -> None:
        with jobs.gpu_lock(), ExitStack() as stack:
            worker = self._loading(stack, profiler)
            worker.receive()
            worker.ask("run_once", labels=labels)
            _finish([worker])

    def _loading(self, stack: ExitStack, profiler: Profiler = (), *, ahead: bool = False) -> Worker:
        """A new process that has been asked to import the script and make its inputs."""
        worker = stack.enter_context(closing(Worker(self.time_limit_s, profiler)))
        choice = {"only": self.only, "roles": self.roles, "overrides": self.overrides}
        worker.send("load", script=str(self.script.absolute()), choice=choice, warm_up_cpu=ahead and not profiler)
        return worker


def _get_ready(workers: list[Worker], checked: Message) -> None:
    """Waits until they have loaded. If the GPU can hold them all, they also warm up on it together."""
    for worker in workers:
        worker.receive()
    if checked["room_for"] >= len(workers):
        for worker in workers:
            worker.send("warm_up_gpu", verified=checked["verified"])
        for worker in workers:
            worker.receive()


def _finish(workers: list[Worker]) -> None:
    for worker in workers:
        worker.send("exit")
    while workers:
        workers.pop().wait_for_exit()


def _gathered(checked: Message, answers: list[Message]) -> dict[str, Any]:
    timings, first = checked["workload"], answers[0]
    for case in timings["cases"]:
        label = case_label(case["variant"], config_label(case["axes"]))
        for stage in ("samples_ns", "again_ns"):
            case[stage] = [answer[stage][label] for answer in answers if label in answer[stage]]
    ceilings = {name: [round(answer["ceilings"][name]) for answer in answers] for name in first["ceilings"]}
    memory = {"peak_gpu_bytes": first["peak_gpu_bytes"]} if ceilings else {}
    return timings | {"ceilings": ceilings, **memory, "libraries": checked["libraries"]}
