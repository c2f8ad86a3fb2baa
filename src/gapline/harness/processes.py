"""Starts the fresh processes in which a workload runs, and asks things of them."""

import json
import os
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

from gapline.base import files
from gapline.base.errors import GaplineError, Skipped, WorkloadFailed, WorkloadSkipped
from gapline.capture import jobs, launcher
from gapline.capture.launch import Profiler, launched
from trace_tables.scratch import private_folder

Message = dict[str, Any]

_RAISED = {error.__name__: error for error in (GaplineError, Skipped, WorkloadFailed, WorkloadSkipped)}
_POLL_S = 0.01
_OUTPUTS = (1, 2)  # descriptors, which a worker shares with this process


class Worker:
    """A process of `gapline.harness`. A request is a line of its input, and the answer a file."""

    def __init__(self, time_limit_s: float | None, profiler: Profiler | None = None) -> None:
        self.is_profiled = profiler is not None
        self._time_limit_s, self._waited_s = time_limit_s, 0.0
        reading, writing = os.pipe()
        with ExitStack() as owned, os.fdopen(reading):
            self._requests = owned.enter_context(os.fdopen(writing, "wb", buffering=0))
            self._answer = owned.enter_context(private_folder()) / "answer.json"
            command = [sys.executable, "-m", "gapline.harness", str(self._answer)]
            self._program = owned.enter_context(launched(command, {}, (reading, *_OUTPUTS), under=profiler))
            self._owned = owned.pop_all()

    def close(self) -> None:
        """Ends the process, and all that it started."""
        self._owned.close()

    def send(self, task: str, **arguments: Any) -> None:
        with suppress(BrokenPipeError):  # receive() says how it ended
            self._requests.write(json.dumps({"task": task, **arguments}).encode() + b"\n")

    def receive(self) -> Message:
        while self._program.wait(0) is None and not self._answer.exists():
            self._pause()
        if not self._answer.exists():
            raise WorkloadFailed(f"its process {jobs.ending(self._program.status or 0)} before it had finished")
        answer = files.read_json(self._answer)
        self._answer.unlink()
        if "raised" in answer:
            raise _RAISED[answer["raised"]](answer["reason"])
        return answer

    def ask(self, task: str, **arguments: Any) -> Message:
        self.send(task, **arguments)
        return self.receive()

    def wait_for_exit(self) -> None:
        """Raises the error of a last request, if its answer was not received."""
        while self._program.wait(0) is None:
            self._pause()
        self._program.order(launcher.KILL)  # for what it has left running
        while self._program.outermost.poll() is None:  # a profiler now writes its report
            self._pause()
        if self._answer.exists():
            self.receive()
        self.close()
        if self._program.status:
            raise WorkloadFailed(f"its process {jobs.ending(self._program.status)}")

    def _pause(self) -> None:
        """Counts against the time limit, which the wait for another process's turn to end does not."""
        start = time.monotonic()
        time.sleep(_POLL_S)
        self._waited_s += time.monotonic() - start
        if self._time_limit_s is not None and self._waited_s > self._time_limit_s:
            raise WorkloadFailed(f"it hung, or ran past its time limit of {self._time_limit_s:g} s")
