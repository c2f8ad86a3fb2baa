"""gapline's side of the probe that it puts into a program's Python processes."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gapline.capture import driver, jobs, nsys, probe, program, sockets
from gapline.capture.probe.ranks import rank
from gapline.capture.program import Ending
from gapline.capture.steps import NO_PROBE, Steps
from gapline.capture.window import Window

FORKED = "nsys records nothing of a forked worker, so one that uses the GPU must be started by spawn."
_PYTHON = re.compile(rb"python|torchrun|\.py\b")
_SCRIPT_BYTES = 1 << 16


@dataclass(frozen=True)
class Probing:
    command: list[str]
    environment: dict[str, str]
    steps: Steps | None
    orders: probe.Orders
    window: Window

    def capture(self, report: Path, flags: Sequence[str], **how: Any) -> Ending:
        """`how` is for `program.capture`."""
        with ExitStack() as turn:
            if self.orders.gpu and not rank():  # a job's other ranks may share the GPU, and cannot wait
                if steps := self.steps:  # programs may load side by side
                    steps.begin_turn = lambda: turn.enter_context(jobs.gpu_lock(give_up=lambda: steps.interrupted))
                    steps.end_turn = turn.close
                else:
                    turn.enter_context(jobs.gpu_lock())
            return program.capture(
                self.command,
                report,
                [*nsys.overridden(self.window.flags, flags), *flags],
                environment={**self.environment, jobs.HOLDS_GPU: "1"},
                own_folders=[self.folder],
                stop=self.window.stop,
                steps=self.steps,
                **how,
            )

    @property
    def folder(self) -> Path:
        """The probe writes here, from inside a sandbox too."""
        return Path(self.orders.address).parent

    def why_not_captured(self, report: Path) -> str | None:
        if nsys.captured(report):
            return None
        if self.steps and not self.steps.opened:
            return f"no steady steps were found. {self.steps.why_none}" + f" {FORKED}" * self.forked
        return self.window.why_unopened and f"{self.window.why_unopened}."

    def why_cut_short(self, ending: Ending) -> str | None:
        if self.steps and self.steps.opened:
            return self.steps.shortfall
        if ending.left_running and not ending.stopped:
            return (
                "the program left processes running in the background, and the capture ended without them. "
                "Make it wait for them, or give nsys the flag --wait=all."
            )
        return None

    def why_no_lines(self) -> str | None:
        """For a trace that has none. A compiled program needs no word of it."""
        if not self.orders.lines or not any(map(_mentions_python, self.command)):
            return None
        if not probe.channel.was_noted(self.orders.address, "started"):
            return f"findings have no lines. {NO_PROBE}"
        if self.command[1:2] == ["-c"] and "python" in Path(self.command[0]).name:  # whose code is in no file
            return None
        return (
            "findings have no lines, as no file of yours ran in a Python that had gapline's probe. Name the folder of "
            "your files with --source. A launcher must add to PYTHONPATH, and not replace it."
        )

    @property
    def forked(self) -> bool:
        return probe.channel.was_noted(self.orders.address, "forked")


@contextmanager
def probing(
    command: Sequence[str],
    window: Window,
    root: Path,
    say: Callable[[str], None],
    *,
    lines: bool = True,
    variables: Mapping[str, str] | None = None,
    meeting: Path | None = None,
    orders: Mapping[str, Any] | None = None,
) -> Iterator[Probing]:
    """`variables` are the command's own. `meeting` is for ranks that other runs of gapline start."""
    with sockets.listening() as listener:
        address, variables = listener.getsockname(), {**(variables or {}), **window.environment}
        folder = meeting.absolute() if meeting else Path(address).with_name("meeting")
        gpu = driver.first_gpu() is not None
        usual = probe.Orders(str(root.resolve()), lines, window.steps, window.step_line, gpu, address, str(folder))
        given = replace(usual, **(orders or {}))
        if lines or window.steps:
            variables |= probe.environment(given, variables.get("PYTHONPATH"))
            command = _keeping_probe(command)
        steps = Steps(listener, window.steps, window.step_line, say) if window.steps else None
        yield Probing(list(command), variables, steps, given, window)


def _keeping_probe(command: Sequence[str]) -> list[str]:
    """`env PYTHONPATH=src python train.py` would lose it."""
    words = list(command)
    for at, word in enumerate(words[1:] if Path(words[0]).name == "env" else [], 1):
        name, equals, value = word.partition("=")
        if not equals:
            break
        if name == "PYTHONPATH":
            words[at] = f"{name}={probe.python_path(value)}"
    return words


def _mentions_python(word: str) -> bool:
    """In itself, or in the script that it names."""
    with suppress(OSError, ValueError):
        if (path := Path(shutil.which(word) or word)).is_file():
            with path.open("rb") as file:
                text = file.read(_SCRIPT_BYTES)
            if b"\0" not in text and _PYTHON.search(text):
                return True
    return bool(_PYTHON.search(word.encode(errors="replace")))
