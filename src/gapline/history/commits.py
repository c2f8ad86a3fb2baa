"""Reads reports/results.csv as each commit had it."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.base.labels import config_label
from gapline.base.text import spreadsheet
from gapline.store.recording import MANIFEST

Row = dict[str, Any]

_RESULTS = "reports/results.csv"
_TEXTS, _TIMES = ("workload", "variant", "role", "config", "gpu"), ("median_ns", "low_ns", "high_ns")
_AXIS = re.compile(r"(\w+)=(.*?)(?= \w+=|\Z)", re.DOTALL)  # a value may hold spaces


@dataclass
class History:
    commits: list[Row] = field(default_factory=list)
    results: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_history(ref: str) -> History:
    """A commit holds the workloads whose results or recordings it changed. A merge stands for its branch."""
    try:
        tip = git.commit_of(ref)
    except GaplineError as error:
        raise GaplineError(f"Cannot read the history of {ref}: {error}") from None
    project, commits = _commits(ref, tip)
    history = History(warnings=["This clone is shallow. For older results: git fetch --unshallow"] * git.is_shallow())
    latest: dict[str, tuple[list[Row], bytes | None]] = {}
    for commit, content in zip(
        commits, git.contents([f"{one['hash']}:{project / _RESULTS}" for one in commits]), strict=True
    ):
        try:
            workloads = _by_workload(content) if content is not None else {}
        except (ValueError, csv.Error) as error:
            history.warnings.append(f"Skipped {commit['hash'][:7]}, whose {_RESULTS} cannot be read: {error}.")
            continue
        # Results stay as they were while the times do not move, but the diff may still find something in a recording.
        recordings = _recordings(commit["hash"], project)
        states = {name: (rows, recordings.get(name)) for name, rows in workloads.items()}
        if changed := {name: workloads[name] for name, state in states.items() if state != latest.get(name)}:
            latest |= states
            history.commits.append({"number": len(history.commits) + 1, **commit})
            history.results += _with_recordings(commit["hash"], project, changed)
    if not history.results:
        raise GaplineError(" ".join([f"No commit of {ref} has a result in {_RESULTS}.", *history.warnings]))
    return history


def _commits(ref: str, tip: str) -> tuple[PurePosixPath, list[Row]]:
    """The nearest project's folder, and the commits that touched its results or recordings, oldest first."""
    near = git.nearest({path.parents[1] for path in git.files_in(tip) if path.match(_RESULTS)})
    # A project that has deleted its results still has their history.
    for project in [*git.folders_upward(), *(near if len(near) == 1 else ())]:
        paths = [str((git.top_of(Path()) or Path()) / project / name) for name in (_RESULTS, "recordings")]
        listed = git.output("rev-list", "--first-parent", "--reverse", "--format=%cI %s", tip, "--", *paths)
        lines = listed.decode(errors="replace").split("\n")
        commits = [
            {"hash": header.split()[1], "date": about.partition(" ")[0], "subject": about.partition(" ")[2]}
            for header, about in zip(lines[:-1:2], lines[1::2], strict=True)
        ]
        if commits:
            return project, commits
    raise GaplineError(
        f"No commit of {ref} has {_RESULTS}. Run this in the project's folder, after committing reports/."
    )


def _recordings(commit: str, project: PurePosixPath) -> dict[str, bytes]:
    """The hash of each workload's folder."""
    listed = git.output("ls-tree", "-z", "--full-tree", commit, "--", f"{project / 'recordings'}/")
    entries = (entry.partition(b"\t") for entry in listed.split(b"\0")[:-1])
    return {PurePosixPath(os.fsdecode(path)).name: about for about, _, path in entries}


def _time(text: str) -> int | None:
    if not text:
        return None
    if not (math.isfinite(value := float(text)) and 0 <= value < 2**63):
        raise ValueError(f"{text[:40]} is no time")
    return round(value)


def _by_workload(content: bytes) -> dict[str, list[Row]]:
    if git.is_lfs_pointer(content):
        raise ValueError("it is in Git LFS, and not in this clone (run `git lfs fetch --all`)")
    table = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    columns = (*_TEXTS, *_TIMES, "verified")
    if missing := [name for name in columns if name not in (table.fieldnames or ())]:
        raise ValueError(f"it has no column {missing[0]}")
    found: dict[str, list[Row]] = {}
    for row in table:
        if any(row[name] is None for name in columns):
            raise ValueError(f"line {table.line_num} is too short")
        result = {name: row[name] for name in _TEXTS} | {name: _time(row[name]) for name in _TIMES}
        found.setdefault(row["workload"], []).append(result | {"verified": row["verified"].lower() in ("true", "1")})
    return found


def _with_recordings(commit: str, project: PurePosixPath, workloads: dict[str, list[Row]]) -> Iterator[Row]:
    """Adds what only the recordings tell. An old one that cannot be read costs no result its place."""
    paths = [f"{commit}:{project}/recordings/{' '.join(name.splitlines())}/{MANIFEST}" for name in workloads]
    for rows, content in zip(
        workloads.values(), git.contents([path.replace(":./", ":", 1) for path in paths]), strict=True
    ):
        try:
            manifest = json.loads(content or b"")
            about = {"recorded": str(manifest["date"]), "driver": str(manifest["machine"]["driver"])}
            problem = None if manifest.get("kind") else dict(manifest["problem"])
            cases = {spreadsheet(config_label(case["axes"])): case["axes"] for case in manifest.get("cases", ())}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            about, problem, cases = {"recorded": "", "driver": ""}, None, {}
        for row in rows:
            axes = cases.get(row["config"]) or dict(_AXIS.findall(row["config"]))
            yield {"hash": commit, **row, **about, **_problem_of(axes, problem)}


def _problem_of(axes: dict[str, str], usual: dict[str, str] | None) -> Row:
    """The part of a configuration that changes the problem. The rest is tuning, in which only the best matters."""
    if usual is None:
        return {"problem": config_label({axis: axes[axis] for axis in axes if axis != "block"}), "usual": True}
    problem = usual | {axis: axes[axis] for axis in axes if axis in usual}
    return {"problem": config_label(problem), "usual": problem == usual}
