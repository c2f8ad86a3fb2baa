"""The repository's code that a measured run really read, however it was launched or imported."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source, find_spec
from itertools import islice
from pathlib import Path

from gapline.base import bundled, files, git
from gapline.pipeline import inotify, sources
from gapline.pipeline.project import Command, Project, Source

_SUFFIXES = (
    *(".py", ".pyx", ".ipynb", ".sh", ".bash", ".zsh", ".mk", ".cmake", ".jinja", ".j2"),
    *(".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".c", ".cc", ".cpp", ".cxx", ".ptx", ".cl"),
    *(".f90", ".cuf", ".jl", ".rs", ".go", ".java", ".js", ".ts", ".lua", ".pl", ".rb", ".r", ".m"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"),
)
_NAMES = ("makefile", "gnumakefile", "justfile", "cmakelists.txt")
_OWN_PACKAGES = ("gapline", "trace_tables", "nsys_tidy", "kineto_tidy")
_INSTALLED = ("site-packages", "dist-packages", "node_modules", "__pycache__")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_MOST_FILES = 20_000
_LAST_RUN = "loaded.json"


@contextmanager
def watching(project: Project, source: Source | Command) -> Iterator[dict[str, str]]:
    """Gives the hashes of a workload's sources. At the end they include the code that was read in the meantime."""
    recorded, run = dict(source.hashes), run_number(project, source)
    code = list(islice(_code_around(project), _MOST_FILES))
    before = {path: files.text_hash(path) for path in code}  # so that an edit during the run makes its recording stale
    bytecode = _bytecode(code)
    with inotify.reads_of([*code, *bytecode]) as reads:
        yield recorded
    read = {bytecode.get(path, path) for path in reads.paths} & before.keys()
    # A compiler with a warm cache does not open the headers.
    read |= {header for path in read for header in sources.headers_of(path) if header in before}
    loaded = {os.path.relpath(path, source.root.resolve()): before[path] for path in sorted(read)}
    recorded |= loaded | source.hashes
    files.write_json(project.results / source.name / _LAST_RUN, {"run": run, "loaded": loaded})

    problem = reads.problem or (f"there are over {_MOST_FILES:,} files of code" if len(code) == _MOST_FILES else "")
    if problem:
        _warn(f"Some of the code that {source.name} reads may have gone unnoticed ({problem}).")
    elif not loaded and not source.files:
        _warn(f"{source.name} read none of the repository's code, so no change of code will make it stale.")


def _warn(problem: str) -> None:
    print(f"gapline: {problem} List a command's files under its key sources.", file=sys.stderr)


def run_number(project: Project, source: Source | Command) -> int:
    """Rises when a file that the last run read has changed, which makes Snakemake measure again.

    The hashes themselves would not do as a rule's parameter: they are known only after the rule has run.
    """
    try:
        last = files.read_json(project.results / source.name / _LAST_RUN)
    except (FileNotFoundError, ValueError):
        return 0
    return last["run"] + (sources.hashes_of_names(last["loaded"], source.root) != last["loaded"])


def _code_around(project: Project) -> Iterator[Path]:
    """The project's code, and then that of the rest of its repository. What git ignores is in no clone."""
    root = project.root.resolve()
    own = [Path(spec.origin).parent for spec in map(find_spec, _OWN_PACKAGES) if spec and spec.origin]
    skipped = {*own, bundled.folder() / "rules", root / "results", Path(sys.prefix), Path(sys.base_prefix)}
    top = git.repository_of(root)
    skipped |= git.ignored_in(top) if top else set()
    yield from _code_in(root, skipped)
    if top and top != root:
        yield from _code_in(top, skipped | {root})


def _code_in(start: Path, skipped: set[Path]) -> Iterator[Path]:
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
        yield from (path for path in map(folder.joinpath, sorted(names)) if path not in skipped and _is_code(path))


def _is_code(path: Path) -> bool:
    with suppress(OSError):
        if path.suffix.lower() in _SUFFIXES or path.name.lower() in _NAMES:
            return path.is_file() and os.access(path, os.R_OK)
        if (not path.suffix or os.access(path, os.X_OK)) and path.is_file():
            with path.open("rb") as script:
                return script.read(2) == b"#!"
    return False


def _bytecode(code: Iterable[Path]) -> dict[Path, Path]:
    """The source of each cached module. Python opens the cache in its place, whichever version of it runs."""
    found: dict[Path, Path] = {}
    for folder in {path.parent for path in code if path.suffix == ".py"}:
        for cache in {folder / "__pycache__", Path(cache_from_source(f"{folder}/any.py")).parent}:
            found |= {path: folder / f"{path.name.partition('.')[0]}.py" for path in cache.glob("*.pyc")}
    return found
