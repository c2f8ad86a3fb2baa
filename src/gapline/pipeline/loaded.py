"""The repository's code that a measured run really read, however it was launched or imported."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import cache_from_source
from itertools import islice
from pathlib import Path
from typing import Any

from inotify_simple import INotify, flags

from gapline.base import bundled, files, git
from gapline.base.progress import tell
from gapline.pipeline import sources
from gapline.pipeline.project import OWN_PACKAGES, Measurable, Project, folder_of
from gapline.store.recording import CONFIGURATION

_SUFFIXES = (
    *(".py", ".pyx", ".ipynb", ".sh", ".bash", ".zsh", ".mk", ".cmake", ".jinja", ".j2"),
    *(".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".c", ".cc", ".cpp", ".cxx", ".ptx", ".cl"),
    *(".f90", ".cuf", ".jl", ".rs", ".go", ".java", ".js", ".ts", ".lua", ".pl", ".rb", ".r", ".m"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"),
)
_NAMES = ("makefile", "gnumakefile", "justfile", "cmakelists.txt")
_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\n]+)"', re.MULTILINE)
_INSTALLED = ("site-packages", "dist-packages", "node_modules", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_MOST_FILES = 20_000  # each is hashed before every run
_LAST_RUN = "loaded.json"


@contextmanager
def watching(project: Project, workload: Measurable) -> Iterator[dict[str, Any]]:
    """Gives a recording's fields on its sources, which are filled in at the end."""
    declared, run, fields = workload.declared, run_number(project, workload), dict[str, Any]()
    code = list(islice(_code_around(project), _MOST_FILES))
    if len(code) == _MOST_FILES:
        _warn(f"Only the first {_MOST_FILES:,} files of code are watched.")
    before = {path: files.text_hash(path) for path in code}  # so that an edit during the run makes its recording stale
    bytecode = _bytecode(before)
    with _reads_of([*code, *bytecode]) as opened:
        yield fields
    read = _with_headers({bytecode.get(path, path) for path in opened}, before)
    hashes = {os.path.relpath(path, workload.root.resolve()): before[path] for path in read} | declared
    if hashes.keys() == {CONFIGURATION}:
        _warn(f"{workload.name} read none of the repository's code, so no change of code will make it stale.")
    fields |= sources.described(hashes, workload.root)
    files.write_json(project.results / workload.name / _LAST_RUN, fields | {"run": run})


def run_number(project: Project, workload: Measurable) -> int:
    """Rises when a source of the last run has changed, which makes Snakemake measure again.

    The hashes themselves would not do as a rule's parameter: they are known only after the rule has run.
    """
    try:
        last = files.read_json(project.results / workload.name / _LAST_RUN)
        return last["run"] + bool(project.sources(workload.name, last).changed)
    except (FileNotFoundError, ValueError, KeyError):
        return 0


def _warn(problem: str) -> None:
    tell(f"{problem} List a command's files under its key sources.")


@contextmanager
def _reads_of(paths: list[Path]) -> Iterator[set[Path]]:
    """Linux tells of the first read of each file, by any process and in any language, at no cost to the reader.

    Past the system's limits, a file counts as read: a recording is then stale too often, and never too seldom.
    """
    watched, read, events = defaultdict(list), set(paths), []  # links to one file share a watch
    with ExitStack() as stack:
        with suppress(OSError):
            inotify = stack.enter_context(INotify())
            stack.callback(lambda: events.extend(inotify.read(timeout=0)))
            for path in paths:
                watched[inotify.add_watch(path, flags.CLOSE_NOWRITE | flags.ONESHOT)].append(path)
                read.discard(path)
        yield read
    for event in events:
        if event.mask & (flags.CLOSE_NOWRITE | flags.Q_OVERFLOW):
            read.update(watched.get(event.wd, paths))


def _with_headers(read: set[Path], code: Collection[Path]) -> list[Path]:
    """A compiler whose cache is warm does not open the headers."""
    found = sorted(read)
    for path in found:  # grows as it is walked
        with suppress(OSError, ValueError):
            headers = {(path.parent / os.fsdecode(name)).resolve() for name in _INCLUDE.findall(path.read_bytes())}
            found += [header for header in headers if header in code and header not in found]
    return found


def _code_around(project: Project) -> Iterator[Path]:
    """The project's code, and then that of the rest of its repository. What git ignores is in no clone."""
    root = project.root.resolve()
    own = map(folder_of, OWN_PACKAGES)
    skipped = {*own, bundled.folder() / "rules", root / "results", Path(sys.prefix), Path(sys.base_prefix)}
    top = git.repository_of(root)
    skipped |= git.ignored_in(top) if top else set()
    for path in _files_in(root, skipped):
        if _is_code(path) or root / "workloads" in path.parents:  # a harness workload's data counts too
            yield path
    if top and top != root:
        yield from filter(_is_code, _files_in(top, skipped | {root}))


def _files_in(start: Path, skipped: set[Path]) -> Iterator[Path]:
    for name, folders, names in os.walk(start):
        folder, entries = Path(name), {*folders, *names}
        if folder != start and not entries.isdisjoint(_MARKS_OF_AN_ENVIRONMENT):
            folders.clear()
            continue
        if folder != start and ".git" in entries:
            skipped |= git.ignored_in(folder)
        folders[:] = sorted(
            one for one in folders if one[0] != "." and one not in _INSTALLED and folder / one not in skipped
        )
        for path in map(folder.joinpath, sorted(names)):
            if path not in skipped and os.access(path, os.R_OK) and path.is_file():
                yield path


def _is_code(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES or path.name.lower() in _NAMES:
        return True
    if path.suffix and not os.access(path, os.X_OK):
        return False
    with path.open("rb") as script:
        return script.read(2) == b"#!"


def _bytecode(code: Collection[Path]) -> dict[Path, Path]:
    """The source of each cached module. Python opens the cache in its place, whichever version of it runs."""
    found: dict[Path, Path] = {}
    for folder in {path.parent for path in code if path.suffix == ".py"}:
        for cache in {folder / "__pycache__", Path(cache_from_source(f"{folder}/any.py")).parent}:
            found |= {path: folder / f"{path.name.partition('.')[0]}.py" for path in cache.glob("*.pyc")}
    return {cached: source for cached, source in found.items() if source in code}
