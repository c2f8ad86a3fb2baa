"""Times and profiles a configured command: each case is a run of it, with a trace of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from gapline.base.errors import GaplineError, WorkloadFailed
from gapline.base.labels import config_label
from gapline.base.progress import tell
from gapline.base.rounds import as_given, in_turns
from gapline.capture import jobs, nsys
from gapline.capture.launch import CannotRun, require_runnable, unseen
from gapline.capture.machine import redact
from gapline.capture.probing import probing
from gapline.capture.sandbox import Isolation
from gapline.capture.turns import Version, timed_program
from gapline.capture.window import Window
from gapline.pipeline.project import ConfiguredCommand
from gapline.store.recording import COMMAND, STEP_PROBLEM

CommandCase = dict[str, Any]

_SHOWN_BYTES = 4000  # of a failed command's output: room for a traceback


def _words(case: CommandCase) -> list[str]:
    """A bare script runs with gapline's own Python."""
    words = [sys.executable, *case["words"]] if case["words"][0].endswith(".py") else case["words"]
    try:
        require_runnable(words, case["env"].get("PATH"))
    except GaplineError as error:
        raise WorkloadFailed(str(error)) from None
    return words


def _subject(case: CommandCase) -> str:
    return f"with {config_label(case['axes'])} it" if case["axes"] else "it"


def _failure(case: CommandCase, how: str, output: IO[bytes]) -> WorkloadFailed:
    """Shows the end of the command's output, and gives its last line as the reason."""
    output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN_BYTES))
    said = output.read().decode(errors="replace").strip()
    print(said, file=sys.stderr)
    last = [redact(line, [*case["words"], *case["env"].values()]) for line in said.splitlines()[-1:]]
    return WorkloadFailed(": ".join([f"{_subject(case)} {how}", *last]))


@contextmanager
def _output_of(case: CommandCase) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as output:
        try:
            yield output
        except subprocess.TimeoutExpired as error:
            raise _failure(case, f"hung, or ran past its time limit of {error.timeout:g} s", output) from None


def _time_once(case: CommandCase, seconds: float) -> int:
    with _output_of(case) as output:
        try:
            status, elapsed = jobs.timed(_words(case), case["env"], output, seconds)
        except CannotRun as error:
            raise WorkloadFailed(str(error)) from None
        if status:
            raise _failure(case, jobs.ending(status), output)
    return elapsed


def _time_steps(command: ConfiguredCommand, case: CommandCase, seconds: float) -> list[int]:
    with _output_of(case) as output:
        try:
            with timed_program(_in_scratch(command, case), output) as timed:
                step_ns, status, why_none = timed.take_turn(seconds), timed.program.status, timed.steps.why_none
        except CannotRun as error:
            raise WorkloadFailed(str(error)) from None
        if step_ns is None:
            raise _failure(case, jobs.ending(status), output) if status else WorkloadFailed(why_none)
    return step_ns


def _in_scratch(command: ConfiguredCommand, case: CommandCase) -> Version:
    """For a run that is cut short. The user has asked for it, so it keeps the network."""
    return Version(_words(case), command.root, command.entry.get("step_line"), {}, case["env"], Isolation(network=True))


def _window(command: ConfiguredCommand) -> Window:
    entry = command.entry
    return Window(
        nvtx_range=entry.get("range"),
        profiler_api=entry.get("profiler_api", False),
        stop="steps" in entry,
        steps=entry.get("steps"),
        step_line=entry.get("step_line"),
    )


def time(command: ConfiguredCommand, processes: int, seconds: float) -> dict[str, Any]:
    """The fields of a recording."""
    cases, by_steps = command.entry["cases"], "steps" in command.entry
    uncounted = 0 if by_steps else 1  # the first whole run of each only fills the compilers' caches
    runs: list[list[list[int]]] = [[] for _ in cases]
    with jobs.gpu_lock():
        for case, own in in_turns(list(zip(cases, runs, strict=True)), as_given, rounds=uncounted + processes):
            own.append(_time_steps(command, case, seconds) if by_steps else [_time_once(case, seconds)])
    unknown: CommandCase = {"error": None, "bytes": None, "flops": None, "again_ns": []}
    return {
        "kind": COMMAND,
        "precision": "fp32",
        "tolerance": None,
        "problem": STEP_PROBLEM if by_steps else {},
        "variants": [{"name": COMMAND, "role": "plain", "fixes": None, "own_reference": False, "summary": ""}],
        "cases": [
            {"variant": COMMAND, "axes": case["axes"], "status": "ok", **unknown, "samples_ns": own[uncounted:]}
            for case, own in zip(cases, runs, strict=True)
        ],
        "ceilings": {},
        "libraries": {},
    }


def profile(command: ConfiguredCommand, reports: list[Path], seconds: float) -> None:
    for case, report in zip(command.entry["cases"], reports, strict=True):
        _profile_once(command, case, report, seconds)


def _profile_once(command: ConfiguredCommand, case: CommandCase, report: Path, seconds: float) -> None:
    window, flags = _window(command), command.entry["nsys"]
    with (
        _output_of(case) as output,
        unseen(output) as streams,
        _in_scratch(command, case).sandbox() if window.stop else nullcontext() as sandbox,
        probing(_words(case), window, command.root, tell, variables=case["env"]) as probed,
    ):
        ending = probed.capture(report, flags, streams=streams, sandbox=sandbox, seconds=seconds)
        if ending.passed_signal:  # meant for the pipeline, and no fault of the command's
            sys.exit(128 + ending.passed_signal)
        if ending.failed:
            raise _failure(case, f"{jobs.ending(ending.status)} under the profiler", output)
        if why := probed.why_not_captured(report):
            raise WorkloadFailed(f"nothing was captured: {why}")
        if why := probed.why_cut_short(ending):
            raise WorkloadFailed(why)
    nsys.require_report(report)
