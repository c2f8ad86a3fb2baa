"""Runs versions of a program in miniature, and gathers their results."""

import json
import math
import os
import stat
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gapline.capture import jobs
from gapline.capture.interleaving import Size
from gapline.capture.launch import POLL_S
from gapline.capture.probe import checking
from gapline.capture.sandbox import Sandbox
from gapline.capture.turns import Version
from gapline.experiments.miniature import Miniature

_SEEDS = {"PYTHONHASHSEED": "0", "CUPY_SEED": "0"}
# Each run has a thread for every core. Those that spun as they waited would starve the other runs.
_SHARING_CORES = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
_LAST_STEP = checking.STEPS_IN_A_ROUND * checking.ROUNDS - 1
_SILENCE_S = 20  # after a round, for evaluation and the program's end. Past that, only its steps are compared
_LARGEST_FILE = 4 << 20

Moment = dict[str, Any]


@dataclass(frozen=True)
class MiniatureRun:
    program: Miniature
    nudge: float = 0
    pinned: bool = False
    is_reference: bool = False  # which may be cut off, where a candidate must get as far
    last_step: int | None = None
    marked: bool = False


@dataclass
class Results:
    moments: dict[str, Moment] = field(default_factory=dict)  # in order
    printed: bytes = b""
    files: dict[str, bytes] = field(default_factory=dict)  # a large one has only its size
    ended: bool = False  # by itself, and well
    failure: str = ""

    @property
    def steps(self) -> list[Moment]:
        return [moment for name, moment in self.moments.items() if name.startswith("step")]

    @property
    def replays(self) -> int:
        """Of CUDA graphs, in the steps that are compared."""
        return int(self.steps[-1]["replays"]) if self.steps else 0

    def replays_by(self, moment: str) -> int:
        return int(self.moments[moment]["replays"])

    def planned_steps(self, loops: int) -> float:
        """Of the whole program, if each of its loops knows its length."""
        lengths = self.steps[-1]["lengths"] if self.steps else {}
        return math.prod(lengths.get(str(loop)) or math.inf for loop in range(loops)) if loops else math.inf


class _Running:
    def __init__(self, version: Version, check: MiniatureRun, stack: ExitStack) -> None:
        self._version, self._check = version, check
        self._output, self._errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        last_step = check.last_step if check.program.can_end else _LAST_STEP
        orders = {
            "nudge": check.nudge,
            "pinned": check.pinned,
            "marked": check.marked,
            "one_round": check.program.one_round,
            "searches_anyway": check.program.searches_anyway,
            "last_step": last_step,
        }
        changed = replace(
            version, changed=check.program.files, variables={**version.variables, **_SEEDS, **_SHARING_CORES}
        )
        self._program, probed, self._sandbox = stack.enter_context(
            changed.started(self._output, self._errors, check=orders)
        )
        self._file = probed.folder / checking.FILE
        self._size, self._heard_at = 0, time.monotonic()

    def is_over(self, patience_s: float, goal: int | None) -> bool:
        """`goal` is the last step that the references beside it got to, if those were cut off."""
        if (size := self._file.stat().st_size if self._file.exists() else 0) != self._size:
            self._size, self._heard_at = size, time.monotonic()
        silent_s = time.monotonic() - self._heard_at
        if self._check.is_reference and silent_s > _SILENCE_S:
            goal = checking.STEPS_IN_A_ROUND - 1
        has_got_there = goal is not None and self._read().rpartition(b"\n")[0].count(b'"step %d"' % goal)
        return bool(has_got_there) or self._program.wait(0) is not None or silent_s > patience_s

    def _read(self) -> bytes:
        return self._file.read_bytes() if self._file.exists() else b""

    def results(self) -> Results:
        status = self._program.wait(0)
        self._program.kill()
        moments = [json.loads(line) for line in self._read().splitlines(keepends=True) if line.endswith(b"\n")]
        self._output.seek(0)
        printed = self._without_its_source(self._output.read())
        results = Results({each["moment"]: each for each in moments}, printed, ended=status == 0)
        if results.ended:
            written = _written(self._sandbox, set(self._check.program.files))
            results.files = {name: self._without_its_source(content) for name, content in written.items()}
        else:
            results.failure = jobs.failure(
                "hung" if status is None else jobs.ending(status), self._errors, self._version.command
            )
        return results

    def _without_its_source(self, output: bytes) -> bytes:
        """Many programs keep a copy of their code with each run, and every edit changes that."""
        for source in sorted(filter(None, self._check.program.files.values()), key=len, reverse=True):
            output = output.replace(source, b"")
        return output


def results_of(version: Version, checks: Sequence[MiniatureRun], size: Size) -> list[Results]:
    """As many run at once as fit, since nothing here is timed closely."""
    found: dict[int, Results] = {}
    waiting, running = list(enumerate(checks)), dict[int, tuple[_Running, ExitStack]]()
    with ExitStack() as all_runs:
        while waiting or running:
            while waiting and len(running) < size.at_once():
                number, check = waiting.pop(0)
                stack = all_runs.enter_context(ExitStack())
                running[number] = _Running(version, check, stack), stack
            time.sleep(POLL_S)
            goal = _goal(checks, found)
            for number, (run, stack) in list(running.items()):
                if run.is_over(size.patience_s, goal):
                    found[number] = run.results()
                    stack.close()
                    del running[number]
    return [found[number] for number in range(len(checks))]


def _goal(checks: Sequence[MiniatureRun], found: dict[int, Results]) -> int | None:
    references = [found.get(number) for number, check in enumerate(checks) if check.is_reference]
    done = [each for each in references if each and each.steps]
    if not done or len(done) < len(references) or any(each.ended for each in done):
        return None
    return max(int(each.steps[-1]["step"]) for each in done)


def _written(sandbox: Sandbox, edited: set[str]) -> dict[str, bytes]:
    """In the user's folders, less caches."""
    files = {}
    for top in {sandbox.holding(sandbox.root), sandbox.holding(Path.cwd())}:
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
            for path in (Path(folder, name) for name in names):
                name, status = path.relative_to(top).as_posix(), path.lstat()
                if stat.S_ISREG(status.st_mode) and status.st_mtime_ns >= sandbox.began_ns and name not in edited:
                    files[name] = path.read_bytes() if status.st_size <= _LARGEST_FILE else b"\0%d" % status.st_size
    return files
