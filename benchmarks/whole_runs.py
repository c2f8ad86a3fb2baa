"""Runs each patch of benchmarks/fix.py beside its unchanged program, from the same seeds and with no loop cut short.

    python benchmarks/whole_runs.py LIST OUT [NAME...]

It says how each ended and how much of their output is the same, and shows the last pair of lines that differ.
"""

import re
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from fix import Listed, environment_with, kill_group, parser_of_a_list, patched_copy, read_list

_SEEDING = {
    "random": "random.seed(0)",
    "numpy": "numpy.random.seed(0)",
    "torch": "torch.manual_seed(0)",
    "cupy": "cupy.random.seed(0)",
}
_SIDE_BY_SIDE = {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}


def started(program: Listed, patch: Path | None, log: Path, stack: ExitStack) -> subprocess.Popen[bytes]:
    text = "".join(path.read_text(errors="replace") for path in program.folder.rglob("*.py"))
    startup = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    imported = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*(?:import|from) .*", text))))
    seeding = (f"import {name}; {call}\n" for name, call in _SEEDING.items() if name in imported)
    (startup / "sitecustomize.py").write_text("".join(seeding))
    process = subprocess.Popen(
        program.command,
        cwd=patched_copy(program, patch, stack),
        env=environment_with(startup) | _SIDE_BY_SIDE,
        stdout=stack.enter_context(log.open("wb")),
        stderr=stack.enter_context(log.with_suffix(".err").open("wb")),
        process_group=0,
    )
    stack.callback(kill_group, process)
    return process


def main() -> None:
    parser = parser_of_a_list(__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="after which those that still run are stopped")
    options = parser.parse_args()
    out, runs = options.out.resolve(), dict[str, dict[Path, subprocess.Popen[bytes]]]()
    with ExitStack() as stack:
        for program in read_list(options.list.resolve(), options.names):
            own = out / program.name
            if (own / "fix.patch").exists():
                logs = {own / "whole as is.log": None, own / "whole patch.log": own / "fix.patch"}
                runs[program.name] = {log: started(program, patch, log, stack) for log, patch in logs.items()}
        deadline = time.monotonic() + options.seconds
        for process in (process for pair in runs.values() for process in pair.values()):
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        for name, pair in runs.items():
            ends = ("ran on" if each.poll() is None else f"exited with {each.returncode}" for each in pair.values())
            lines = list(zip(*(log.read_text(errors="replace").splitlines() for log in pair), strict=False))
            differing = [both for both in lines if both[0] != both[1]]
            print(f"{name}: as is and patched, it {' and '.join(ends)}. {len(differing)} of {len(lines)} lines differ")
            for line in differing[-1] if differing else ():
                print(f"    {line}")


if __name__ == "__main__":
    main()
