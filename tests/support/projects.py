"""A scratch project with this checkout's workflow, run by the real Snakemake."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from gapline.base.files import read_folder

ROOT = Path(__file__).parents[2]


def new_project(folder):
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "Snakefile", folder)
    for part in ("rules", "profiles"):
        shutil.copytree(ROOT / part, folder / part)
    return folder


def command(*arguments, mode=None, cores=1, **config):
    settings = [f"{key}={value}" for key, value in {"mode": mode, "processes": 2, **config}.items() if value]
    return [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        str(cores),
        *(arguments or ["reports/all"]),
        "--config",
        *settings,
    ]


def snakemake(project, *arguments, env=None, **options):
    """Runs as on a machine with no GPU. Both outputs are in `stdout`."""
    return subprocess.run(
        command(*arguments, **options),
        cwd=project,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


def gapline(project, *arguments):
    return subprocess.run([sys.executable, "-m", "gapline", *arguments], cwd=project, capture_output=True, text=True)


def published(project):
    return {
        f"{part}/{name}": data
        for part in ("recordings", "reports")
        for name, data in read_folder(project / part).items()
    }
