"""Starts a program below a launcher, which ends all of it however gapline ends."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from select import select
from typing import IO, Any, NamedTuple

from gapline.base.errors import GaplineError
from gapline.capture import launcher, mirror, process_tree, signals, sockets
from gapline.capture.sandbox import Sandbox
from trace_tables.scratch import hold

POLL_S = 0.05
_TOOLS_END_S = 10
_PROFILER_STARTS = 2  # as on a busy host nsys now and then gives up before the program has begun
_LAUNCHER = (sys.executable, "-I", "-S", launcher.__file__)


class CannotRun(GaplineError):
    """The system refuses to start the program."""


class Profiler(NamedTuple):
    words: Sequence[str]  # that go before a command
    scratch: Path  # the private folder that it works in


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


@dataclass
class Launched:
    """`select` finds it ready when `hear` has news."""

    outermost: subprocess.Popen[bytes]  # the profiler, or else the launcher
    log: Path  # of that
    channel: socket.socket
    news: dict[str, Any] = field(default_factory=dict)
    _frozen: list[int] = field(default_factory=list)

    @property
    def status(self) -> int | None:
        """Negative for a signal, and None while the program runs."""
        return self.news.get("status")

    def fileno(self) -> int:
        return self.channel.fileno()

    def hear(self) -> None:
        with suppress(ConnectionError), self.channel.makefile("rb", buffering=0) as lines:
            if line := lines.readline():
                self.news |= json.loads(line)
                return
        self.news.setdefault("status", -signal.SIGKILL)

    def wait(self, seconds: float | None = None) -> int | None:
        while self.status is None and select([self], [], [], seconds)[0]:
            self.hear()
        return self.status

    def order(self, what: bytes) -> None:
        with suppress(OSError):
            self.channel.sendall(what)

    def kill(self) -> None:
        self.order(launcher.KILL)
        self.wait()

    def freeze(self) -> None:
        signals.send(self.news["pid"], signal.SIGSTOP)  # at once, as finding all its processes takes a while
        self._frozen = process_tree.freeze(self.news["launcher"])

    def thaw(self) -> None:
        process_tree.send(self._frozen, signal.SIGCONT)


@contextmanager
def launched(
    command: Sequence[str],
    variables: Mapping[str, str],
    streams: Sequence[int] | None = None,
    sandbox: Sandbox | None = None,
    *,
    under: Profiler | None = None,
    own_folders: Sequence[Path] = (),
    wait_for_all: bool = False,
) -> Iterator[Launched]:
    """Whatever of the program still runs when the block is left is killed, unless it was ordered left.

    Args:
        streams: Its three standard descriptors. By default it gets all that gapline inherited.
        under: A profiler, which then starts the launcher.
        own_folders: Where gapline writes, from inside the sandbox too.
        wait_for_all: Whether the program's end waits for what it left in the background.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(sockets.listening())
        log = Path(listener.getsockname()).with_name("log")
        own_folders = [log.parent, *own_folders, *([under.scratch] if under else [])]
        # nsys may outlive gapline, and never ends if its folder is swept meanwhile.
        held = [stack.enter_context(hold(under.scratch)).fileno()] if under else []
        starters = [*(under.words if under else []), *_LAUNCHER, listener.getsockname()]
        words, environment = [*starters, *command], {**os.environ, **variables}
        if sandbox and sandbox.layered:
            words, environment = sandbox.confined(words, environment, own_folders)
        elif sandbox:  # Landlock would keep nsys from the files that it makes in /tmp, so it binds the program alone
            in_mirror, environment = mirror.pointed_at(sandbox.root, sandbox.files, command, environment)
            confined, environment = sandbox.confined(in_mirror, environment, own_folders)
            words = [*starters, *confined]
        output = stack.enter_context(log.open("ab"))
        for _ in range(_PROFILER_STARTS if under else 1):
            output.truncate(0)
            outermost = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=held,
                start_new_session=True,  # Ctrl-C is for the program. A kill of gapline's group must leave its keeper
            )
            stack.callback(_wait_for, outermost)
            stack.callback(listener.close)  # first, or after Ctrl-C a launcher that comes late would wait for orders
            if _launcher_comes(listener, outermost):
                break
            if under:
                _end_agents(under)
        else:
            starter = "The profiler did" if under else "gapline could"
            raise GaplineError(f"{starter} not start the program: {complaint(log)}")
        program = Launched(outermost, log, stack.enter_context(listener.accept()[0]))
        stack.callback(program.kill)
        scratch = str(sandbox.files) if sandbox else ""
        settings = {"wait_for_all": wait_for_all, "scratch": scratch, "own_folders": list(map(str, own_folders))}
        _hand_over(program.channel, streams, settings)
        program.hear()
        if error := program.news.get("error"):
            raise CannotRun(f"{command[0]} cannot be run: {os.strerror(error)}. If it is a script, check its #! line.")
        if "pid" not in program.news:
            raise GaplineError("The profiler ended before the program had started. Run gapline doctor.")
        if sandbox and not sandbox.isolation:
            sandbox.keep_shared_memory(program.news["launcher"])
        yield program


@contextmanager
def unseen(output: IO[bytes], errors: IO[bytes] | None = None) -> Iterator[tuple[int, int, int]]:
    """The streams of a program that reads nothing, and whose output goes to a file."""
    with Path(os.devnull).open() as nothing:
        yield nothing.fileno(), output.fileno(), (errors or output).fileno()


def complaint(log: Path) -> str:
    said = log.read_text(errors="replace").partition("usage:")[0].replace("Collecting data...", "")
    return " ".join(said.split())[:400] or "it said nothing. Run gapline doctor."


def _launcher_comes(listener: socket.socket, starter: subprocess.Popen[bytes]) -> bool:
    while not select([listener], [], [], POLL_S)[0]:
        if starter.poll() is not None:
            return False
    return True


def _end_agents(profiler: Profiler) -> None:
    """One that nsys has left would run for ever, and keep the session's name."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(profiler.scratch):
                process.kill()
    shutil.rmtree(profiler.scratch / "nvidia", ignore_errors=True)  # which has the list of sessions


def _wait_for(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TOOLS_END_S)


def _hand_over(channel: socket.socket, streams: Sequence[int] | None, settings: dict[str, Any]) -> None:
    descriptors = dict(enumerate(streams)) if streams else {number: number for number in _inherited()}
    os.umask(umask := os.umask(0o077))
    message = json.dumps({"descriptors": list(descriptors), "umask": umask, **settings}).encode()
    channel.sendall(b"%8d" % len(message) + message)
    for descriptor in descriptors.values():
        socket.send_fds(channel, [b"."], [descriptor])


def _inherited() -> Iterator[int]:
    """Such as a shell's <(command), or the socket to an MPI launcher. Those that Python opens are not inheritable."""
    for number in sorted(int(path.name) for path in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            if os.get_inheritable(number):
                yield number
