"""Runs any command under nsys as a shell would run it: on the same streams, and with signals passed on."""

import math
import re
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from select import select

from gapline.base.errors import GaplineError
from gapline.capture import launcher, nsys, signals
from gapline.capture.launch import POLL_S, Launched, complaint, launched
from gapline.capture.sandbox import Sandbox
from gapline.capture.steps import Steps

_FLUSH_S = 5  # that a signal is held back for, while nsys fetches the program's events
_LONGEST_WRITING_S = 300  # after which nsys is taken to hang
_PLAIN_NAME = re.compile(r"[\w.+-]+")


@dataclass
class Ending:
    status: int = 0  # negative for a signal, as subprocess gives it
    passed_signal: int = 0  # the last one that came from outside, such as Ctrl-C
    stopped: bool = False  # by gapline, since the capture was over
    left_running: bool = False  # in the background, where the capture did not wait for them

    @property
    def failed(self) -> bool:
        return bool(self.status) and not self.stopped

    @property
    def undisturbed(self) -> bool:
        return not (self.failed or self.passed_signal)


def title(command: Sequence[str]) -> str:
    """The program and its script or module, for a report. Any other word may hold a secret or a path."""
    options = list(takewhile(lambda word: word.startswith("-"), command[1:]))  # the later ones are the script's
    modules = list(command[options.index("-m") + 2 :][:1]) if "-m" in options else []
    scripts = [Path(word).name for word in command[1:] if word.endswith(".py") and Path(word).is_file()]
    of_python = modules if "python" in Path(command[0]).name else []
    return " ".join(filter(_PLAIN_NAME.fullmatch, [Path(command[0]).name, *(of_python + scripts)[:1]])) or "a command"


def capture(
    command: Sequence[str],
    report: Path,
    flags: Sequence[str] = (),
    *,
    environment: Mapping[str, str] | None = None,
    streams: Sequence[int] | None = None,
    sandbox: Sandbox | None = None,
    own_folders: Sequence[Path] = (),
    stop: bool = False,
    seconds: float = math.inf,
    steps: Steps | None = None,
    while_watched: Callable[[], None] = lambda: None,
    after_steps: Callable[[], None] = lambda: None,
    say: Callable[[str], None] = lambda _: None,
) -> Ending:
    """Profiles a command into `report`, which may not come about. With `stop`, the command ends with the capture.

    Once `steps` have been captured and the report is there, `while_watched` is called if the loop is still being
    watched, and then `after_steps` if the command runs on. Either may move the report away.
    A command that runs past `seconds` is killed, and raises subprocess.TimeoutExpired.
    """
    with ExitStack() as stack:
        name, variables = f"gapline-{uuid.uuid4().hex}", environment or {}
        own = nsys.overridden(("--kill=none", "--wait=primary", f"--session-new={name}"), flags)
        temporary = str(sandbox.folder) if sandbox and not sandbox.layered else variables.get("TMPDIR")
        profiler = stack.enter_context(nsys.profiling(report, *own, *flags, temporary=temporary))
        program = stack.enter_context(
            launched(
                command,
                variables,
                streams,
                sandbox,
                under=profiler,
                own_folders=[report.parent.absolute(), *own_folders],
                wait_for_all="--wait all" in " ".join(flags).replace("=", " "),
            )
        )
        stop_command = nsys.stop_command(profiler, name)
        session = _OpenCapture(stop_command, report, program, sandbox, stop, steps, while_watched, after_steps, say)
        if session.follow(seconds) and not (nsys.captured(report) or session.ending.status):
            raise GaplineError(f"nsys failed: {complaint(program.log)}")
        return session.ending


@dataclass
class _OpenCapture:
    stop_command: list[str]
    report: Path
    program: Launched
    sandbox: Sandbox | None
    stop: bool
    steps: Steps | None
    while_watched: Callable[[], None]
    after_steps: Callable[[], None]
    say: Callable[[str], None]
    ending: Ending = field(default_factory=Ending)
    _stopper: subprocess.Popen[bytes] | None = None
    _written: bool = False
    _over: bool = False

    def follow(self, seconds: float) -> int:
        """Gives nsys's exit status."""
        program, ending = self.program, self.ending
        if self.sandbox and self.sandbox.isolation:  # Ctrl-C is then for gapline, and ends this run with the rest
            self._until_it_ends(seconds)
        else:
            with signals.passed_on(program.news["pid"], self._interrupt):
                self._until_it_ends(seconds)
        ending.status, ending.left_running = program.news["status"], program.news.get("left_running", False)
        ending.stopped &= ending.status == -signal.SIGKILL
        if self.sandbox and self.stop and self.steps and self.steps.closed_at and not self.steps.exiting:
            ending.stopped = not ending.passed_signal  # it ran on, and perhaps to its end, only to be watched
        if self.sandbox:
            self.sandbox.ended_by_itself = not ending.stopped
        # What stays in a sandbox would go on writing to where nobody looks.
        program.order(launcher.STOP_BETWEEN_WRITES if self.sandbox and ending.left_running else launcher.LEAVE)
        if self._stopper:
            self._stopper.communicate()
        return program.outermost.wait()

    def _until_it_ends(self, seconds: float) -> None:
        program, steps, deadline = self.program, self.steps, time.monotonic() + seconds
        sources = [program.channel, *([steps.listener] if steps else [])]
        while program.status is None:
            ready = select(sources, [], [], POLL_S)[0]
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(program.outermost.args, seconds)
            if program.channel in ready:
                program.hear()
            elif steps:
                if ready:
                    steps.serve(hold=self.stop)
                steps.keep_time()
            if file := program.news.pop("waiting_for", None):
                self.say(f"the program has begun to write {Path(file).name} anew, so it runs on until that is closed.")
                self._run_on()
            if not (self._over or self.ending.passed_signal):
                self._follow_capture()

    def _follow_capture(self) -> None:
        watching = self.steps and self.steps.watching
        if not self._written and self._nsys_has_done():
            self._written = True
            if watching:
                self.while_watched()
        if self._written and not watching:
            self._after_capture()

    def _nsys_has_done(self) -> bool:
        closed_at = self.steps.closed_at if self.steps else None
        if closed_at and (nsys.written(self.report) or time.monotonic() > closed_at + _LONGEST_WRITING_S):
            return True
        return self.program.outermost.poll() is not None

    def _after_capture(self) -> None:
        self._over = True
        if self.stop and self.program.status is None and not (self.steps and self.steps.exiting):
            self.ending.stopped = True
            self.program.order(launcher.KILL if self.sandbox else launcher.STOP_BETWEEN_WRITES)
        else:
            self._run_on()

    def _run_on(self) -> None:
        if self.steps:
            self.steps.release()
            if not self.steps.exiting:
                self.after_steps()

    def _interrupt(self, number: int) -> None:
        """Ends the capture before a signal ends the program, whose buffered CUDA events would go with it."""
        first, self.ending.passed_signal = not self.ending.passed_signal, number
        if self.steps:
            self.steps.interrupted = True
            self.steps.release()
        if first and not self._written:
            self._stopper = subprocess.Popen(
                self.stop_command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            assert self._stopper.stdout
            select([self._stopper.stdout], [], [], _FLUSH_S)  # it speaks once it has the events
