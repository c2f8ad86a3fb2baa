"""Runs any command under nsys as a shell would run it: on the same streams, and with signals passed on."""

import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from select import select

from gapline.base.errors import GaplineError
from gapline.capture import nsys, signals

_LAUNCHER = Path(__file__).with_name("launcher.py")
_POLL_S, _FLUSH_S, _GRACE_S = 0.05, 5, 10
_LONGEST_SOCKET_FOLDER = 70


@dataclass
class Ending:
    status: int = 0  # negative for a signal, as subprocess gives it
    passed_signal: int = 0  # the last one that came from outside, such as Ctrl-C
    stopped: bool = False  # by gapline, since the capture was over

    @property
    def failed(self) -> bool:
        return bool(self.status) and not self.stopped


def title(command: Sequence[str]) -> str:
    """The program and its script, for a report. Other arguments may be secrets or paths."""
    scripts = [word for before, word in pairwise(command) if before == "-m" or word.endswith(".py")]
    return " ".join(Path(word).name for word in [command[0], *scripts[:1]])


def require_runnable(command: Sequence[str], path: str | None = None) -> None:
    name = command[0]
    if shutil.which(name, path=path):
        return
    if not os.path.isfile(name):  # noqa: PTH113
        raise GaplineError(f"There is no program {name!r}{'' if '/' in name else ' on the PATH'}.{_shell_hint(name)}")
    if name.endswith(".py"):
        raise GaplineError(f"{name} is a script, not a program. Put python before it.")
    cure = f"Write ./{name}" if os.access(name, os.X_OK) else f"Run chmod +x {name}"
    raise GaplineError(f"{name} cannot be run as it is. {cure}.")


def _shell_hint(name: str) -> str:
    if re.match(r"\w+=", name):
        return " To set a variable, put env before it."
    return " If that is a whole command line, leave out its quotes." if " " in name else ""


def capture(
    command: Sequence[str],
    report: Path,
    flags: Sequence[str] = (),
    *,
    environment: Mapping[str, str] | None = None,
    streams: Sequence[int] = (0, 1, 2),
    stop: bool = False,
    seconds: float = math.inf,
) -> Ending:
    """Profiles a command into `report`, which may not come about. With `stop`, the command ends with the capture.

    A command that runs past `seconds` is killed, and raises subprocess.TimeoutExpired.
    """
    with ExitStack() as stack:
        short = None if len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER else "/tmp"
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gapline-", dir=short)))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(scratch / "socket"))
        listener.listen(1)
        own = nsys.overridden(("--kill=none", "--wait=primary", f"--session-new={scratch.name}"), flags)
        words = nsys.profile_command(report, *own, *flags)
        profiler = subprocess.Popen(
            [*words, sys.executable, "-I", "-S", str(_LAUNCHER), str(scratch / "socket"), *command],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context((scratch / "log").open("wb")),
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the program: nsys must live to write the report
        )
        while not select([listener], [], [], _POLL_S)[0]:
            if profiler.poll() is not None:
                raise GaplineError(f"nsys did not start the program: {_complaint(scratch / 'log')}")
        channel = stack.enter_context(listener.accept()[0])
        socket.send_fds(channel, [b"."], streams)
        session = _Session(scratch.name, profiler, ending := Ending())
        session.follow(command[0], channel, stop, seconds)
        if session.wait() and not (nsys.captured(report) or ending.status):
            raise GaplineError(f"nsys failed: {_complaint(scratch / 'log')}")
        return ending


def _complaint(log: Path) -> str:
    said = log.read_text(errors="replace").partition("usage:")[0].replace("Collecting data...", "")
    return " ".join(said.split())[:400] or "it said nothing. Run gapline doctor."


@dataclass
class _Session:
    name: str
    profiler: subprocess.Popen[bytes]
    ending: Ending
    _stopper: subprocess.Popen[bytes] | None = None

    def interrupt(self, number: int) -> None:
        """Ends the capture before a signal ends the program, whose buffered CUDA events would go with it."""
        first, self.ending.passed_signal = not self.ending.passed_signal, number
        if first:
            self._stopper = subprocess.Popen(
                [nsys.program(), "stop", f"--session={self.name}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            assert self._stopper.stdout
            select([self._stopper.stdout], [], [], _FLUSH_S)  # it speaks once it has the events

    def wait(self) -> int:
        if self._stopper:
            self._stopper.communicate()
        return self.profiler.wait()

    def follow(self, name: str, channel: socket.socket, stop: bool, seconds: float) -> None:
        with channel.makefile("rb", buffering=0) as answers:
            if not (started := answers.readline()):
                raise GaplineError("nsys ended before the program had started. Run gapline doctor.")
            if (pid := int(started)) < 0:
                self.wait()
                raise GaplineError(f"{name} cannot be run: {os.strerror(-pid)}. If it is a script, check its #! line.")
            with signals.passed_on(pid, self.interrupt):
                if not self._ends_within(seconds, pid, channel, stop):
                    signals.send(pid, signal.SIGKILL)
                    with suppress(subprocess.TimeoutExpired):
                        self.profiler.wait(_GRACE_S)
                    raise subprocess.TimeoutExpired(name, seconds)
            self.ending.status = int(answers.readline() or -signal.SIGKILL)

    def _ends_within(self, seconds: float, pid: int, channel: socket.socket, stop: bool) -> bool:
        deadline = time.monotonic() + seconds
        while not select([channel], [], [], _POLL_S)[0]:
            if time.monotonic() > deadline:
                return False
            if stop and not self.ending.passed_signal and self.profiler.poll() is not None:
                self.ending.stopped = True
                signals.send(pid, signal.SIGTERM)
                if not select([channel], [], [], _GRACE_S)[0]:
                    signals.send(pid, signal.SIGKILL)
                break
        return True
