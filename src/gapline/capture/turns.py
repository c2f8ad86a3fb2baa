"""Times a program's steady steps with no profiler. It stands still between turns, so that several can share a GPU."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from select import select
from typing import IO

from gapline.capture import jobs, probe
from gapline.capture.probing import probing
from gapline.capture.steps import Message, Steps
from gapline.capture.window import Window

_POLL_S = 0.05


@dataclass
class TimedProgram:
    process: subprocess.Popen[bytes]
    steps: Steps
    _waiting: Message | None = None

    def wait_until_ready(self, seconds: float) -> bool:
        """Until it has reached its loop, or done its turn. False if it ended first, for which see `steps.why_none`."""
        deadline = time.monotonic() + seconds
        while self._waiting is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.process.args, seconds)
            if select([self.steps.listener], [], [], _POLL_S)[0]:
                if (message := self.steps.receive()).subject == "turn":
                    self._waiting = message
                else:
                    message.answer()
            elif self.process.poll() is not None:
                return False
        return True

    def take_turn(self, seconds: float) -> list[int] | None:
        """The mean step of each timed block, in nanoseconds, or None if the program ended first."""
        if not self.wait_until_ready(seconds):
            return None
        assert self._waiting
        self._waiting.answer()
        self._waiting = None
        return self.steps.heard["timed"]["step_ns"] if self.wait_until_ready(seconds) else None


@contextmanager
def timed_program(
    command: Sequence[str], window: Window, root: Path, variables: Mapping[str, str], output: IO[bytes]
) -> Iterator[TimedProgram]:
    """All that it started is gone at the end."""
    with ExitStack() as stack:
        probed = stack.enter_context(probing(command, window, root, lambda _: None, variables=variables))
        assert probed.steps
        only_timing = probe.environment(replace(probed.orders, steps=0), probed.environment["PYTHONPATH"])
        environment = {**os.environ, **probed.environment, **only_timing, **stack.enter_context(jobs.tagged())}
        process = subprocess.Popen(
            probed.command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield TimedProgram(process, probed.steps)
