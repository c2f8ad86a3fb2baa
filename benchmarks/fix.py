"""What `gapline fix` says that its patch gains, against what the patched program gives alone.

    python benchmarks/fix.py OUT FOLDER COMMAND...

It runs gapline fix in FOLDER. Then a copy with the patch and one without run one after the other, with a clock in
their loop and no other part of gapline. The copies lie beside FOLDER, so that relative paths to data hold.
"""

import argparse
import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gapline.edits.sources import SourceLine, Sources


def step_ms(folder: Path, command: list[str], loop: SourceLine, patch: Path | None) -> float:
    with tempfile.TemporaryDirectory(dir=folder.parent) as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        if patch:
            subprocess.run(["git", "apply", patch], cwd=copy, env={"GIT_DIR": os.devnull}, check=True)
        file = Path(copy, loop.path)
        file.write_text(clocked(file.read_text(), Sources(folder, {loop.path: file.read_bytes()}).now(loop).number))
        path = os.pathsep.join([str(Path(__file__).resolve().with_name("turns")), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": path}
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, process_group=0)
    found = re.search(r"(\S+) ms alone", done.stdout)
    return float(found[1]) if found else float("nan")


def clocked(source: str, line: int) -> str:
    tree = ast.parse(source)
    loops = (each for each in ast.walk(tree) if isinstance(each, ast.For | ast.While))
    around = [each for each in loops if each.lineno <= line <= (each.end_lineno or 0)]
    around[-1].body[:0] = ast.parse("import loop_clock; loop_clock.tick()").body
    return ast.unparse(tree)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    out, folder, began = options.out.resolve(), options.folder.resolve(), time.monotonic()
    fix = [sys.executable, "-m", "gapline", "fix", "--out", str(out), "--", *options.command]
    subprocess.run(fix, cwd=folder, check=True)
    print(f"gapline fix took {time.monotonic() - began:.0f} s", flush=True)
    result = json.loads((out / "fix.json").read_text())
    if result["kept"]:
        loop = SourceLine.parse(result["loop"])
        alone = [step_ms(folder, options.command, loop, patch) for patch in (None, out / "fix.patch")]
        printed = [result["base_step_ns"] / 1e6, result["step_ns"] / 1e6]
        for name, (before, after) in {"printed": printed, "alone": alone}.items():
            print(f"{name}: {before:.3g} ms to {after:.3g} ms, {before / after:.3g} times the speed")


if __name__ == "__main__":
    main()
