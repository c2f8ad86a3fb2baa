"""Times a program's steady steps with no profiler. It stands still between turns, so that several can share a GPU."""

import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from select import select
from typing import IO, Any

from gapline.capture.launch import POLL_S, Launched, launched, unseen
from gapline.capture.probing import Probing, probing
from gapline.capture.sandbox import Isolation, Sandbox, scratch_run
from gapline.capture.steps import Message, Steps
from gapline.capture.window import Window


@dataclass(frozen=True)
class Version:
    """A program, with other content for some of its files. It only ever runs in a sandbox."""

    command: Sequence[str]
    root: Path
    step_line: str | None = None
    changed: Mapping[str, bytes] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    isolation: Isolation = field(default_factory=Isolation)

    @contextmanager
    def sandbox(self) -> Iterator[Sandbox]:
        with scratch_run(self.root, self.isolation) as sandbox:
            sandbox.put(self.changed)
            yield sandbox

    @contextmanager
    def started(
        self, output: IO[bytes], errors: IO[bytes] | None = None, **orders: Any
    ) -> Iterator[tuple[Launched, Probing, Sandbox]]:
        """With no profiler. `orders` are for the probe. All that it started or wrote is gone at the end."""
        with ExitStack() as stack:
            window, sandbox = Window(steps=1, step_line=self.step_line), stack.enter_context(self.sandbox())
            orders = {"steps": 0, **orders}
            probed = stack.enter_context(
                probing(self.command, window, self.root, lambda _: None, variables=self.variables, orders=orders)
            )
            streams = stack.enter_context(unseen(output, errors))
            program = launched(probed.command, probed.environment, streams, sandbox, own_folders=[probed.folder])
            yield stack.enter_context(program), probed, sandbox


@dataclass
class TimedProgram:
    """Between its turns all its processes are stopped, or a DataLoader's workers would get ahead."""

    program: Launched
    steps: Steps
    waiting: Message | None = None  # its request for a turn
    _pid: int = 0  # of the first process to find a loop, which alone is timed

    @property
    def busy(self) -> bool:
        return not self.waiting and self.program.wait(0) is None

    def fileno(self) -> int:
        return self.steps.listener.fileno()

    def listen(self) -> Message:
        message = self.steps.receive()
        if message.subject == "turn" and self._pid in (0, message.facts["pid"]):
            self.waiting, self._pid = message, message.facts["pid"]
            self.program.freeze()
        else:
            message.answer(yes=message.subject != "turn")
        return message

    def go_on(self) -> None:
        assert self.waiting
        self.program.thaw()
        self.waiting.answer()
        self.waiting = None

    def end(self) -> None:
        self.program.kill()
        if self.waiting:
            self.waiting.answer(yes=False)
            self.waiting = None

    def wait_until_ready(self, seconds: float) -> bool:
        """Until it has reached its loop, or done its turn. False if it ended first, for which see `steps.why_none`."""
        deadline = time.monotonic() + seconds
        while self.busy:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.program.outermost.args, seconds)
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
def timed_program(version: Version, output: IO[bytes], **orders: Any) -> Iterator[TimedProgram]:
    with version.started(output, **orders) as (program, probed, _):
        assert probed.steps
        timed = TimedProgram(program, probed.steps)
        try:
            yield timed
        finally:
            timed.end()
