"""A scratch project with this checkout's workflow, run by the real Snakemake."""

import os
import shutil
import sys
from pathlib import Path

from gapline.base.files import read_folder
from gapline.pipeline import check, drafts, publish, record
from gapline.pipeline.project import Project
from gapline.store import recording
from support import warm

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
    _, _, module, *words = command(*arguments, **options)
    return warm.run_module(
        module, words, Path(project).absolute(), os.environ | {"CUDA_VISIBLE_DEVICES": ""} | (env or {})
    )


def measure(root, name, time_limit_s=120):
    """What the rules of a live run do, with no Snakemake to start. It runs in the current folder."""
    project = Project(root)
    profiled = project.results / name / "profiled"
    record.profile(project, name, profiled, processes=2, time_limit_s=time_limit_s)
    drafts.draft(project, {name: profiled})
    return publish.publish(project, [name], recorded="recording")


def replay(root):
    """What the rules of a replay do, with no Snakemake to start. Gives the exit status."""
    project = Project(root)
    drafts.draft(project, {})
    return publish.publish(project, list(project.workloads), recorded="")


def problems(root, allow_stale=False):
    """What gapline check says."""
    return list(check.problems(Project(root), allow_stale=allow_stale))


def published(project):
    return {
        f"{part}/{name}": data
        for part in ("recordings", "reports")
        for name, data in read_folder(project / part).items()
    }


def changed_sources(project, name):
    """What makes a workload's committed recording stale."""
    manifest = recording.load(project.recordings / name).manifest
    return project.sources(name, manifest).changed if manifest else []
