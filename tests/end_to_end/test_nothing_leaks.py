"""A canary on the command line, in a shell's string, in the environment and in the path reaches no shared file."""

import base64
import gzip
import lzma
import re
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from support.command import run_gapline
from support.projects import measure, new_project

from gapline.base import files
from gapline.capture import interleaving

PROGRAM = """\
import os, sys, time, nvtx
if "--fail" in sys.argv:
    raise KeyError(os.environ["API_TOKEN"], sys.argv, __file__, os.getcwd())
for _ in range(20 if "--short" in sys.argv else 100_000):
    with nvtx.annotate("step"):
        time.sleep(0.004)
"""
PYTHON, LOOP = sys.executable, ("--step-line", "train.py:5")
PRIVATE = ("trace.nsys-rep",)  # as the docs say


def unpacked(path):
    content = path.read_bytes()
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv().encode()
    for text in re.findall(rb"[A-Za-z0-9+/]{100,}=*", content) if path.suffix == ".html" else ():
        with suppress(ValueError, zlib.error):
            content += zlib.decompress(base64.b64decode(text))
    return {".xz": lzma.decompress, ".gz": gzip.decompress}.get(path.suffix, bytes)(content)


@pytest.mark.nsys
def test_no_command_writes_a_canary(tmp_path, monkeypatch, capsys):
    project = new_project(tmp_path / "canary-home" / "project")
    monkeypatch.chdir(project)
    monkeypatch.setenv("API_TOKEN", "canary-variable")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(interleaving, "TURNS", 1)
    Path("train.py").write_text(PROGRAM)
    direct = (PYTHON, project / "train.py", "--key", "canary-argument")
    shell = f"KEY=canary-shell {PYTHON} {project}/train.py --key=canary-shell"
    shared = project / "shared"

    def gapline(verb, out, *arguments, code=0):
        done = run_gapline(capsys, verb, "--out", shared / out, *arguments)
        assert done.code == code, done.err
        (shared / f"{out}.txt").write_text(done.out if verb == "diff" else "")

    gapline("run", "whole", "--", "sh", "-c", f"{shell} --short")
    gapline("run", "steps", "--steps", 3, *LOOP, "--", *direct)
    gapline("run", "failed", "--", *direct, "--fail", code=1)
    gapline("try", "try", "--runs", 2, *LOOP, "--against", f"cd {project} && {shell}", "--", *direct)
    gapline("fix", "fix", *LOOP, "--", "sh", "-c", shell)
    gapline("report", "report", "--perfetto", shared / "steps/trace.nsys-rep")
    for kind in ("parquet", "csv", "sqlite"):
        gapline("tables", kind, "--format", kind, shared / "whole/trace.nsys-rep")

    files.write(Path("config/config.yaml"), "commands: {job: train.py --short, broken: train.py --fail}\n")
    for name in ("job", "broken"):
        measure(project, name)
    git = "git init -q && git add recordings reports && git -c user.name=t -c user.email=t@example.com commit -qm t"
    subprocess.run(git, shell=True, check=True)
    gapline("diff", "diff", "HEAD", project / "recordings", code=1)
    gapline("history", "history")

    written = [path for top in (shared, project / "recordings", project / "reports") for path in top.rglob("*")]
    contents = {path: unpacked(path) for path in written if path.is_file() and path.name not in PRIVATE}
    assert {".md", ".html", ".json", ".csv", ".xz", ".gz", ".parquet", ".sqlite", ".sarif"} <= {
        path.suffix for path in contents
    }
    assert b"train.py" in contents[shared / "steps/trace.sqlite.xz"]
    assert [str(path) for path, content in contents.items() if b"canary" in content] == []
