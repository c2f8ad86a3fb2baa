"""Times a program's steady steps with no profiler. It stands still between turns, so that several can share a GPU."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from select import select
from typing import IO, Any

import psutil

from gapline.capture import jobs, probe, signals
from gapline.capture.probing import probing
from gapline.capture.steps import Message, Steps
from gapline.capture.window import Window

POLL_S = 0.05


@dataclass
class TimedProgram:
    """Between its turns all its processes are stopped, or a DataLoader's workers would get ahead."""

    process: subprocess.Popen[bytes]
    steps: Steps
    waiting: Message | None = None  # its request for a turn
    _pid: int = 0  # of the first process to find a loop, which alone is timed

    @property
    def busy(self) -> bool:
        return not self.waiting and self.process.poll() is None

    def fileno(self) -> int:
        return self.steps.listener.fileno()

    def listen(self) -> Message:
        message = self.steps.receive()
        if message.subject == "turn" and self._pid in (0, message.facts["pid"]):
            self.waiting, self._pid = message, message.facts["pid"]
            signals.send(self.process.pid, signal.SIGSTOP)  # at once, as finding all its processes takes a while
            self.send(signal.SIGSTOP)
        else:
            message.answer(yes=message.subject != "turn")
        return message

    def go_on(self) -> None:
        assert self.waiting
        self.send(signal.SIGCONT)
        self.waiting.answer()
        self.waiting = None

    def send(self, number: int) -> None:
        """Not to its group alone, as torchrun gives each rank its own."""
        if self.process.poll() is None:
            for process in (first := psutil.Process(self.process.pid), *first.children(recursive=True)):
                with suppress(psutil.Error):
                    process.send_signal(number)

    def end(self) -> None:
        """Not by SIGTERM, at which a trainer may overwrite its checkpoint."""
        self.send(signal.SIGKILL)
        self.process.wait()
        if self.waiting:
            self.waiting.answer(yes=False)
            self.waiting = None

    def wait_until_ready(self, seconds: float) -> bool:
        """Until it has reached its loop, or done its turn. False if it ended first, for which see `steps.why_none`."""
        deadline = time.monotonic() + seconds
        while self.busy:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.process.args, seconds)
            if select([self], [], [], POLL_S)[0]:
                self.listen()
        return bool(self.waiting)

    def take_turn(self, seconds: float) -> list[int] | None:
        """The mean step of each timed block, in nanoseconds, or None if the program ended first."""
        if not self.wait_until_ready(seconds):
            return None
        self.go_on()
        return self.steps.heard["timed"]["step_ns"] if self.wait_until_ready(seconds) else None


@contextmanager
def timed_program(
    command: Sequence[str], window: Window, root: Path, variables: Mapping[str, str], output: IO[bytes], **orders: Any
) -> Iterator[TimedProgram]:
    """`orders` are more for the probe. All that it started is gone at the end."""
    with ExitStack() as stack:
        probed = stack.enter_context(probing(command, window, root, lambda _: None, variables=variables))
        assert probed.steps
        only_timing = probe.environment(replace(probed.orders, steps=0, **orders), probed.environment["PYTHONPATH"])
        environment = {**os.environ, **probed.environment, **only_timing, **stack.enter_context(jobs.tagged())}
        # In a group of its own, it is ended by the system if gapline is killed while it is stopped.
        process = subprocess.Popen(
            probed.command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        stack.callback((timed := TimedProgram(process, probed.steps)).end)
        yield timed
