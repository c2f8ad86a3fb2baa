"""Times and profiles a configured command: each case is a whole run of it, with a trace of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from gapline.base.errors import GaplineError, WorkloadFailed
from gapline.base.labels import config_label
from gapline.capture import jobs, nsys, probe, program
from gapline.capture.window import Window
from gapline.pipeline.project import Command
from gapline.store.recording import COMMAND

Case = dict[str, Any]

_SHOWN_BYTES = 4000


def _words(case: Case) -> list[str]:
    """A bare script runs with gapline's own Python."""
    words = [sys.executable, *case["words"]] if case["words"][0].endswith(".py") else case["words"]
    try:
        program.require_runnable(words, case["env"].get("PATH"))
    except GaplineError as error:
        raise WorkloadFailed(str(error)) from None
    return words


def _subject(case: Case) -> str:
    return f"with {config_label(case['axes'])} it" if case["axes"] else "it"


def _failure(case: Case, how: str, output: IO[bytes]) -> WorkloadFailed:
    """Shows the end of the command's output, and gives its last line as the reason."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
    said = output.read().decode(errors="replace").strip()
    print(said, file=sys.stderr)
    return WorkloadFailed(": ".join([f"{_subject(case)} {how}", *said.splitlines()[-1:]]))


@contextmanager
def _output_of(case: Case) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as output:
        try:
            yield output
        except subprocess.TimeoutExpired as error:
            raise _failure(case, f"hung, or ran past its time limit of {error.timeout:g} s", output) from None


def _time_once(case: Case, seconds: float) -> int:
    with _output_of(case) as output:
        try:
            status, elapsed = jobs.timed(_words(case), case["env"], output, seconds)
        except OSError as error:
            raise _failure(case, f"cannot be run ({error.strerror})", output) from None
        if status:
            raise _failure(case, jobs.ending(status), output)
    return elapsed


def time(command: Command, processes: int, seconds: float) -> dict[str, Any]:
    """The fields of a recording. The cases are interleaved, after a round that fills the compilers' caches."""
    cases = command.entry["cases"]
    with jobs.gpu_lock():
        _, *rounds = [[_time_once(case, seconds) for case in cases] for _ in range(1 + processes)]
    unknown: Case = {"error": None, "bytes": None, "flops": None, "again_ns": []}
    return {
        "kind": COMMAND,
        "precision": "fp32",
        "tolerance": None,
        "problem": {},
        "variants": [{"name": COMMAND, "role": "plain", "fixes": None, "own_reference": False, "summary": ""}],
        "cases": [
            {"variant": COMMAND, "axes": case["axes"], "status": "ok", **unknown, "samples_ns": [[ns] for ns in times]}
            for case, *times in zip(cases, *rounds, strict=True)
        ],
        "ceilings": {},
        "libraries": {},
    }


def profile(command: Command, reports: list[Path], seconds: float) -> None:
    entry = command.entry
    window = Window(nvtx_range=entry.get("range"), profiler_api=entry.get("profiler_api", False))
    flags = [*nsys.overridden(window.flags, entry["nsys"]), *entry["nsys"]]
    with jobs.gpu_lock(), Path(os.devnull).open() as nothing:
        for case, report in zip(entry["cases"], reports, strict=True):
            marks = probe.environment(probe.Orders(str(command.root.resolve())), case["env"].get("PYTHONPATH"))
            with _output_of(case) as output, jobs.tagged() as tag:
                ending = program.capture(
                    _words(case),
                    report,
                    flags,
                    environment=case["env"] | window.environment | marks | tag,
                    streams=(nothing.fileno(), output.fileno(), output.fileno()),
                    seconds=seconds,
                )
                if ending.passed_signal:  # meant for the pipeline, and no fault of the command's
                    sys.exit(128 + ending.passed_signal)
                if ending.status:
                    raise _failure(case, f"{jobs.ending(ending.status)} under the profiler", output)
            if window.why_unopened and not nsys.captured(report):
                raise WorkloadFailed(f"nothing was captured: {window.why_unopened}")
            nsys.require_report(report)
