"""Runs any command under nsys as a shell would run it: on the same streams, and with signals passed on."""

import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from select import select

from gapline.base.errors import GaplineError
from gapline.capture import nsys, signals, sockets
from gapline.capture.steps import Steps
from trace_tables.scratch import hold

_LAUNCHER = Path(__file__).with_name("launcher.py")
_POLL_S, _FLUSH_S, _GRACE_S = 0.05, 5, 10
_LONGEST_WRITING_S = 300


@dataclass
class Ending:
    status: int = 0  # negative for a signal, as subprocess gives it
    passed_signal: int = 0  # the last one that came from outside, such as Ctrl-C
    stopped: bool = False  # by gapline, since the capture was over
    left_running: bool = False  # in the background, where the capture did not wait for them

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
    hint = f"Write ./{name}" if os.access(name, os.X_OK) else f"Run chmod +x {name}"
    raise GaplineError(f"{name} cannot be run as it is. {hint}.")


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
    streams: Sequence[int] | None = None,
    stop: bool = False,
    seconds: float = math.inf,
    steps: Steps | None = None,
    after_steps: Callable[[], None] = lambda: None,
) -> Ending:
    """Profiles a command into `report`, which may not come about. With `stop`, the command ends with the capture.

    It gets all the descriptors that gapline inherited, or only the three `streams`.
    `after_steps` is called once `steps` have been captured and the report is there, while the command may still run.
    A command that runs past `seconds` is killed, and raises subprocess.TimeoutExpired.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(sockets.listening())
        scratch = Path(listener.getsockname()).parent
        name = f"gapline-{uuid.uuid4().hex}"
        own = nsys.overridden(("--kill=none", "--wait=primary", f"--session-new={name}"), flags)
        temporary = (environment or {}).get("TMPDIR")
        profiling = stack.enter_context(nsys.profiling(report, *own, *flags, temporary=temporary))
        profiler = subprocess.Popen(
            [*profiling.prefix, sys.executable, "-I", "-S", str(_LAUNCHER), listener.getsockname(), *command],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context((scratch / "log").open("wb")),
            stderr=subprocess.STDOUT,
            pass_fds=[stack.enter_context(hold(profiling.scratch)).fileno()],  # it may outlive gapline
            start_new_session=True,  # Ctrl-C is for the program: nsys must live to write the report
        )
        while not select([listener], [], [], _POLL_S)[0]:
            if profiler.poll() is not None:
                raise GaplineError(f"nsys did not start the program: {_complaint(scratch / 'log')}")
        channel = stack.enter_context(listener.accept()[0])
        _hand_over(channel, streams, wait_for_all="--wait all" in " ".join(flags).replace("=", " "))
        session = _Session(
            [*profiling.nsys, "stop", f"--session={name}"], report, profiler, channel, stop, steps, after_steps
        )
        session.follow(command[0], seconds)
        if session.wait() and not (nsys.captured(report) or session.ending.status):
            raise GaplineError(f"nsys failed: {_complaint(scratch / 'log')}")
        return session.ending


def _hand_over(launcher: socket.socket, streams: Sequence[int] | None, *, wait_for_all: bool) -> None:
    descriptors = dict(enumerate(streams)) if streams else {number: number for number in _inherited()}
    os.umask(umask := os.umask(0o077))
    settings = json.dumps({"descriptors": list(descriptors), "umask": umask, "wait_for_all": wait_for_all}).encode()
    launcher.sendall(b"%8d" % len(settings) + settings)
    for descriptor in descriptors.values():
        socket.send_fds(launcher, [b"."], [descriptor])


def _inherited() -> Iterator[int]:
    """Such as a shell's <(command), or the socket to an MPI launcher. Those that Python opens are not inheritable."""
    for number in sorted(int(path.name) for path in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            if os.get_inheritable(number):
                yield number


def _complaint(log: Path) -> str:
    said = log.read_text(errors="replace").partition("usage:")[0].replace("Collecting data...", "")
    return " ".join(said.split())[:400] or "it said nothing. Run gapline doctor."


@dataclass
class _Session:
    stop_command: list[str]
    report: Path
    profiler: subprocess.Popen[bytes]
    launcher: socket.socket
    stop: bool
    steps: Steps | None
    after_steps: Callable[[], None]
    ending: Ending = field(default_factory=Ending)
    _pid: int = 0
    _stopper: subprocess.Popen[bytes] | None = None
    _over: bool = False
    _kill_at: float = math.inf

    def follow(self, name: str, seconds: float) -> None:
        with self.launcher.makefile("rb", buffering=0) as answers:
            if not (started := answers.readline()):
                raise GaplineError("nsys ended before the program had started. Run gapline doctor.")
            if (pid := int(started)) < 0:
                self.wait()
                raise GaplineError(f"{name} cannot be run: {os.strerror(-pid)}. If it is a script, check its #! line.")
            self._pid = pid
            with signals.passed_on(pid, self._interrupt):
                if not self._ends_within(seconds):
                    self._kill()
                    with suppress(subprocess.TimeoutExpired):
                        self.profiler.wait(_GRACE_S)
                    raise subprocess.TimeoutExpired(name, seconds)
            status, left_running = map(int, answers.readline().split() or (-signal.SIGKILL, False))
            self.ending.status, self.ending.left_running = status, bool(left_running)

    def wait(self) -> int:
        if self._stopper:
            self._stopper.communicate()
        return self.profiler.wait()

    def _ends_within(self, seconds: float) -> bool:
        deadline, steps = time.monotonic() + seconds, self.steps
        sources = [self.launcher, *([steps.listener] if steps else [])]
        while self.launcher not in (ready := select(sources, [], [], _POLL_S)[0]):
            if time.monotonic() > deadline:
                return False
            if time.monotonic() > self._kill_at:
                self._kill()
            if steps:
                if ready:
                    steps.serve(hold=self.stop)
                steps.keep_time()
            if not (self._over or self.ending.passed_signal) and self._capture_is_over():
                self._after_capture()
        return True

    def _capture_is_over(self) -> bool:
        closed_at = self.steps.closed_at if self.steps else None
        if closed_at and (nsys.written(self.report) or time.monotonic() > closed_at + _LONGEST_WRITING_S):
            return True
        return self.profiler.poll() is not None

    def _kill(self) -> None:
        """The launcher takes this for gapline's end, and kills all that the program started."""
        with suppress(OSError):
            self.launcher.shutdown(socket.SHUT_WR)

    def _after_capture(self) -> None:
        self._over = True
        if self.stop and not (self.steps and self.steps.exiting):
            self.ending.stopped, self._kill_at = True, time.monotonic() + _GRACE_S
            signals.send(self._pid, signal.SIGTERM)
        if self.steps:
            self.steps.release()
            if not self.steps.exiting:
                self.after_steps()

    def _interrupt(self, number: int) -> None:
        """Ends the capture before a signal ends the program, whose buffered CUDA events would go with it."""
        first, self.ending.passed_signal = not self.ending.passed_signal, number
        if self.steps:
            self.steps.release()
        if first and not self._over:
            self._stopper = subprocess.Popen(
                self.stop_command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            assert self._stopper.stdout
            select([self._stopper.stdout], [], [], _FLUSH_S)  # it speaks once it has the events
