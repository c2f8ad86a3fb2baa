"""Measures a workload from outside: starts its fresh processes, and gathers what they answer."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, WorkloadFailed, WorkloadSkipped
from gapline.base.labels import case_label, config_label
from gapline.capture import jobs
from gapline.harness.workload import ROLES

_RAISED = {error.__name__: error for error in (GaplineError, WorkloadFailed, WorkloadSkipped)}


@dataclass(frozen=True)
class Measurement:
    script: Path
    time_limit_s: float | None = None
    only: Sequence[str] = ()
    roles: Sequence[str] = ROLES
    overrides: dict[str, Any] = field(default_factory=dict)

    def check(self) -> dict[str, Any]:
        return self._ask({"task": "check"})["workload"]

    def time(self, processes: int) -> dict[str, Any]:
        """The workload's description, with each case's samples from every process."""
        with jobs.gpu_lock():
            first = self._ask({"task": "time", "process": 0})
            later = [self._ask({"task": "time", "process": n, "paces": first["paces"]}) for n in range(1, processes)]
        answers, timings = [first, *later], first["workload"]
        for case in timings["cases"]:
            label = case_label(case["variant"], config_label(case["axes"]))
            for stage in ("samples_ns", "again_ns"):
                case[stage] = [answer[stage][label] for answer in answers if label in answer[stage]]
        ceilings = {name: [round(answer["ceilings"][name]) for answer in answers] for name in first["ceilings"]}
        return timings | {"ceilings": ceilings, "libraries": first["libraries"], "paces": first["paces"]}

    def trace(self, paces: dict[str, Any], profiler: Sequence[str | Path]) -> None:
        with jobs.gpu_lock():
            self._ask({"task": "trace", "paces": paces}, profiler)

    def _ask(self, request: dict[str, Any], prefix: Sequence[str | Path] = ()) -> dict[str, Any]:
        choice = {"only": self.only, "roles": self.roles, "overrides": self.overrides}
        with tempfile.TemporaryDirectory(prefix="gapline-") as folder:
            asked, answered = Path(folder, "request.json"), Path(folder, "answer.json")
            files.write_json(asked, request | {"script": str(self.script.absolute()), "choice": choice})
            command = [*prefix, sys.executable, "-m", "gapline.harness.worker", asked, answered]
            try:
                status = jobs.run(command, seconds=self.time_limit_s)
            except subprocess.TimeoutExpired:
                raise WorkloadFailed(f"it hung, or ran past its time limit of {self.time_limit_s:g} s") from None
            answer = files.read_json(answered) if answered.exists() else None
        if answer and "raised" in answer:
            raise _RAISED[answer["raised"]](answer["reason"])
        if status or answer is None:
            raise WorkloadFailed(f"its process {jobs.ending(status)}{'' if answer else ' before it had finished'}")
        return answer
