"""Makes a new project: the library behind gapline init."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from gapline import settings
from gapline.base import bundled, files
from gapline.base.errors import GaplineError
from gapline.pipeline import sources
from gapline.settings.document import suggestion

WORKFLOW = ".github/workflows/gapline.yml"
REQUIREMENTS = "requirements.txt"

_SNAKEFILE = b"""\
# Profiles every workload and writes reports/: snakemake --cores 1 reports/all

import gapline


include: gapline.snakefile()


workflow.default_target = "reports/all"
"""
_IGNORED = b"/results/\n/.venv/\n.snakemake/\n.*.staged\n__pycache__/\n*.nsys-rep\n*.qdstrm\n"


def requirement() -> str:
    """What makes pip install this gapline again, from where it came."""
    origin = json.loads(metadata.distribution("gapline").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"gapline @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"gapline @ {origin['url']}" if origin else f"gapline=={metadata.version('gapline')}"


def _examples(names: Sequence[str]) -> list[Path]:
    scripts = sources.scripts(bundled.folder() / "workloads")
    if unknown := [name for name in names if name not in [*scripts, "all", "none"]]:
        raise GaplineError(f"There is no example {unknown[0]!r}. {suggestion(unknown[0], [*scripts, 'all', 'none'])}")
    return [script for name, script in scripts.items() if name in names or "all" in names]


def _content(examples: Sequence[str], folder: Path) -> dict[str, bytes]:
    data = bundled.folder()
    copied = [data / settings.FILE, *data.glob("profiles/*/*.yaml"), data / WORKFLOW, data / ".gitattributes"]
    for script in _examples(examples):
        copied += sources.files_of(script)
        if not (folder / "recordings" / script.stem).exists():  # half of ours beside half of theirs would be damage
            copied += data.glob(f"recordings/{script.stem}/[!.]*")
    return {
        "Snakefile": _SNAKEFILE,
        ".gitignore": _IGNORED,
        REQUIREMENTS: f"{requirement()}\n".encode(),
        **{path.relative_to(data).as_posix(): path.read_bytes() for path in sorted(copied)},
    }


def create(folder: Path, examples: Sequence[str]) -> tuple[list[str], list[str]]:
    """The files that were written, and those that were there already with other content, and were kept."""
    written, kept = [], []
    try:
        for name, content in _content(examples, folder).items():
            if not os.path.lexists(path := folder / name):
                files.write(path, content)
                written.append(name)
            elif not path.is_file() or path.read_bytes() != content:
                kept.append(name)
    except OSError as error:
        raise GaplineError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from None
    return written, kept


def left_to_do(folder: Path, kept: Sequence[str]) -> Iterator[str]:
    """What the files that were kept still lack."""
    cures = {
        "Snakefile": ("gapline", "Use gapline's rules in it as a module: see docs/own-code.md."),
        ".gitignore": ("results", "Add /results/ and .snakemake/ to it."),
        REQUIREMENTS: ("gapline", f"For the pull-request workflow, add to it: {requirement()}"),
        settings.FILE.as_posix(): ("commands:", "If it is another program's, put gapline's keys under `gapline:`."),
    }
    for name in kept:
        sign, cure = cures.get(name, ("", ""))
        lacking = (folder / name).is_file() and sign.encode() not in (folder / name).read_bytes()
        yield f"Kept your {name}. {cure if lacking else ''}".strip()
    if REQUIREMENTS not in kept and "file://" in requirement():
        yield f"{REQUIREMENTS} names a path on this machine. Before you push, give it a URL that your CI can reach."
