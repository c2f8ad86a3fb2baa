"""What gapline says of a program, and what its patch gains, against each version run alone.

    python benchmarks/fix.py LIST OUT [NAME...]

Each line of LIST is `NAME FOLDER FILE:LINE COMMAND...`, with FOLDER from the list's own, and the line of the step's
loop, which gapline is not told. `NAME.patch` beside the list is an edit to hold gapline's against.

`gapline fix` runs for each program of which OUT has no fix.json yet. Then all versions load side by side, and take
turns on the GPU with a clock in their loop and no other part of gapline. Each is started several times, as two starts
of one program differ in speed, and its figure is their median.

It also holds the promise of each report's first finding, and of each finding that a kept edit carries out, against
the saving that `gapline fix` measured for its edits. Where `NAME.patch` follows the first advice of `gapline run`, the
step that was promised is printed beside it.
"""

import argparse
import ast
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapline.capture.jobs import gpu_lock
from gapline.edits.sources import SourceLine, Sources

_GAPLINE = [sys.executable, "-m", "gapline"]
_RUN_S = 20  # for a capture, and the watch for rare work
_KEPT = 0.8  # of a promise
_HARM = r"a step is then .* slower|the program then "  # reasons for which an edit is dropped
_NO_GAIN = r"it gains nothing for sure"


class Listed(NamedTuple):
    name: str
    folder: Path
    loop: SourceLine
    command: list[str]
    by_hand: Path


def environment_with(modules: Path) -> dict[str, str]:
    """For a program that shares the GPU, and finds those modules first."""
    path = os.pathsep.join([str(modules), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Logged:
    def __init__(self, command: list[str], folder: Path, log: Path, stack: ExitStack) -> None:
        self.log = log
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment_with(Path(__file__).resolve().with_name("turns")),
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stack.callback(self.kill)

    def said(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.log.read_text(errors="replace"), re.MULTILINE)

    def wait_for(self, pattern: str, deadline: float) -> None:
        while self.process.poll() is None and not self.said(pattern) and time.monotonic() < deadline:
            time.sleep(0.05)

    def timed_ms(self) -> float:
        assert self.process.stdin
        self.process.stdin.close()
        self.wait_for(" ms alone$", time.monotonic() + 8)
        self.kill()
        return float(found[1]) if (found := self.said(r"^(\S+) ms alone$")) else float("nan")

    def kill(self) -> None:
        kill_group(self.process)


def patched_copy(program: Listed, patch: Path | None, stack: ExitStack) -> Path:
    """It lies beside the program's folder, so that relative paths to data hold.

    Where the loop's file lies outside that folder, the copy and the patch are of the one that holds both.
    """
    top = Path(os.path.commonpath([program.folder, (program.folder / program.loop.path).resolve()]))
    beside = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=top.parent, ignore_cleanup_errors=True)))
    shutil.copytree(top, beside, dirs_exist_ok=True)
    if patch:
        applying = ["git", "apply", "--whitespace=nowarn", str(patch)]
        subprocess.run(applying, cwd=beside, env={"GIT_DIR": os.devnull}, check=True)
    return beside / program.folder.relative_to(top)


def clocked_copy(program: Listed, patch: Path | None, stack: ExitStack) -> Path:
    copy = patched_copy(program, patch, stack)
    file = copy / program.loop.path
    line = Sources(program.folder, {program.loop.path: file.read_bytes()}).now(program.loop).number
    tree = ast.parse(file.read_bytes())
    loops = (each for each in ast.walk(tree) if isinstance(each, ast.For | ast.While))
    around = [each for each in loops if each.lineno <= line <= (each.end_lineno or 0)]
    around[-1].body[:0] = ast.parse("import loop_clock; loop_clock.tick()").body
    file.write_text(ast.unparse(tree))
    return copy


def time_alone(
    programs: list[Listed], out: Path, load_s: float, starts: int, *, diagnose: bool
) -> dict[str, dict[str, float]]:
    clocked, diagnosed = dict[tuple[str, str, int], Logged](), []
    with ExitStack() as stack:
        with gpu_lock():  # at which each gapline run waits, once it has found its loop
            for program in programs:
                own = out / program.name
                versions = {"as is": None, "patch": own / "fix.patch", "by hand": program.by_hand}
                for start, (version, patch) in product(range(starts), versions.items()):
                    if patch is None or patch.exists():
                        copy, log = clocked_copy(program, patch, stack), own / f"{version} {start}.log"
                        clocked[program.name, version, start] = Logged(program.command, copy, log, stack)
                if diagnose:
                    run = [*_GAPLINE, "run", "--steps=10", f"--out={own / 'run'}", "--", *program.command]
                    diagnosed.append(Logged(run, program.folder, own / "run.log", stack))
            deadline = time.monotonic() + load_s
            for each in (*clocked.values(), *diagnosed):
                each.wait_for("^loaded$|Waiting for another measurement", deadline)
            for each in clocked.values():
                if not each.said("^loaded$"):
                    each.kill()
            times = {program.name: defaultdict[str, list[float]](list) for program in programs}
            for (name, version, _), each in clocked.items():
                times[name][version].append(each.timed_ms())
        deadline = time.monotonic() + _RUN_S * len(programs)
        for each in diagnosed:
            each.wait_for("^gapline: wrote", deadline)
    print(f"Each start, in ms: {json.dumps(times)}")
    return {name: {version: float(np.median(ms)) for version, ms in own.items()} for name, own in times.items()}


def said_by_gapline(folder: Path) -> dict[str, float]:
    said = {}
    for command, report in {"run": folder / "run/report.json", "diagnosis": folder / "report.json"}.items():
        with suppress(FileNotFoundError, KeyError, TypeError, IndexError):
            facts = json.loads(report.read_text())
            said[f"{command}: step"] = step_ms = facts["step"]["step_ns"] / 1e6
            said[f"{command}: promised"] = step_ms - facts["findings"][0]["step_saving_ns"] / 1e6
    with suppress(FileNotFoundError):
        result = json.loads((folder / "fix.json").read_text())
        said |= {"fix: before": result["base_step_ns"] / 1e6, "fix: after": result["step_ns"] / 1e6}
    return said


def promises(folder: Path) -> Iterator[tuple[bool, str, str]]:
    """For each finding: whether it is the first, a verdict, and its figures."""
    if not ((folder / "fix.json").exists() and (folder / "report.json").exists()):
        return
    result, report = (json.loads((folder / name).read_text()) for name in ("fix.json", "report.json"))
    first = report["findings"][0] if report["findings"] else {}
    # The host's speed differs between the diagnosis and the timing, so a promise is of a share of the step.
    to_timed = result["base_step_ns"] / first["step_ns"] if first and first["step_ns"] else 1

    def is_first(promise: dict[str, Any]) -> bool:
        return bool(first) and all(promise[name] == first[name] for name in ("pattern", "location"))

    carrying_out = defaultdict(list)  # by what was promised, which may take several edits
    for edit in (*result["kept"], *result["dropped"]):
        carrying_out[json.dumps([each for each in edit.get("promises", ()) if each["saving_ns"]])].append(edit)
    followed = False
    for key, edits in carrying_out.items():
        own, kept = json.loads(key), [edit for edit in edits if "saving" in edit]
        counts = not followed and any(map(is_first, own)) and first["step_saving_ns"] is not None
        if own and (counts or kept):
            followed |= counts
            promised_ns = to_timed * sum(each["saving_ns"] for each in own)
            verdict, outcome = verdict_on(kept or edits[:1], promised_ns)
            found = " and ".join(f"{each['pattern']} at {each['location']}" for each in own)
            titles = " and ".join(edit["title"] for edit in kept or edits[:1])
            yield counts, verdict, f"{found} promised {promised_ns / 1e6:.3g} ms; {titles}: {outcome}"
    if not first:
        yield True, "no finding", "none"
    elif not followed:
        is_promised = first["step_saving_ns"] and not first["upper_bound"]
        promised = f" promised {first['step_saving_ns'] / 1e6:.3g} ms" if is_promised else ""
        yield True, "no edit" if promised else "no promise", f"{first['pattern']} at {first['location']}{promised}"


def verdict_on(edits: list[dict[str, Any]], promised_ns: float) -> tuple[str, str]:
    """They were all kept, or are one that was dropped."""
    if "saving" in edits[0]:
        saved_ns = sum(edit["saving"]["ns"] for edit in edits)
        outcome = f"saved {saved_ns / 1e6:.3g} ms, which is {saved_ns / promised_ns:.0%} of that"
        return "kept" if saved_ns >= _KEPT * promised_ns else "short", outcome
    reason = edits[0]["reason"]
    return "harmed" if re.match(_HARM, reason) else "short" if re.match(_NO_GAIN, reason) else "not timed", reason


def print_promises(programs: list[Listed], out: Path) -> None:
    verdicts = {True: Counter[str](), False: Counter[str]()}
    for program in programs:
        for is_first, verdict, figures in promises(out / program.name):
            verdicts[is_first][verdict] += 1
            print(f"{program.name}, {'first' if is_first else 'other'} finding, {verdict}: {figures}")
    for is_first, counts in verdicts.items():
        print(f"{'First' if is_first else 'Other'} findings: {', '.join(f'{n} {each}' for each, n in counts.items())}")


def read_list(path: Path, names: list[str]) -> list[Listed]:
    """With no names, all."""
    rows = filter(None, map(shlex.split, path.read_text().splitlines()))
    return [
        Listed(name, path.parent / folder, SourceLine.parse(loop), command, path.with_name(f"{name}.patch"))
        for name, folder, loop, *command in rows
        if not names or name in names
    ]


def parser_of_a_list(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("list", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    return parser


def main() -> None:
    parser = parser_of_a_list(__doc__)
    parser.add_argument("--load", type=float, default=120, help="seconds for all versions to reach their loops")
    parser.add_argument("--starts", type=int, default=3, help="of each version")
    parser.add_argument("--no-fix", action="store_true", help="time only the patches that OUT has")
    parser.add_argument("--run", action="store_true", help="also hold the step of gapline run against the true one")
    options = parser.parse_args()
    out = options.out.resolve()
    programs = read_list(options.list.resolve(), options.names)
    for program in programs:
        (own := out / program.name).mkdir(parents=True, exist_ok=True)
        if not (options.no_fix or (own / "fix.json").exists()):
            began = time.monotonic()
            subprocess.run([*_GAPLINE, "fix", f"--out={own}", "--", *program.command], cwd=program.folder, check=False)
            print(f"{program.name}: gapline fix took {time.monotonic() - began:.0f} s", flush=True)
    print_promises(programs, out)
    for name, times in time_alone(programs, out, options.load, options.starts, diagnose=options.run).items():
        figures = times | said_by_gapline(out / name)
        print(f"{name}, in ms: {', '.join(f'{what} {ms:.4g}' for what, ms in figures.items())}", flush=True)


if __name__ == "__main__":
    main()
