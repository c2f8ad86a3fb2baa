"""A project's workloads and the files that each is made of, found without running them."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise, product
from pathlib import Path

from gapline.base import files
from gapline.base.errors import GaplineError

_RESERVED = ("all", "readme", "block_sweeps", "sync_antipatterns")
_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"\n]+)"', re.MULTILINE)
_C_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".c", ".cpp")
CODE_SUFFIXES = (".py", ".sh", *_C_SUFFIXES)


def check_name(name: str, origin: str) -> None:
    if not re.fullmatch(r"[^\W_][\w.-]*", name):
        raise GaplineError(f"Rename {origin}: a workload's name may hold letters, digits, '_', '-' and '.' only.")
    if name.lower() in _RESERVED:
        raise GaplineError(f"Rename {origin}: reports/{name} is taken by the pipeline itself.")


def scripts(folder: Path) -> dict[str, Path]:
    """Each workload's script by name. Files that start with an underscore are helpers."""
    listed = sorted(folder.iterdir()) if folder.is_dir() else []  # glob would pass over a folder that it may not read
    found = {path.stem: path for path in listed if path.suffix == ".py" and path.name[0] not in "_."}
    for name, path in found.items():
        check_name(name, str(path))
    return found


def _parsed(content: bytes) -> ast.Module:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError):
        return ast.Module([], [])  # running it will say what is wrong


def docstring(script: Path) -> str:
    return ast.get_docstring(_parsed(script.read_bytes())) or ""


def _modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
    return []


@cache
def _mentions(suffix: str, content: bytes) -> frozenset[str]:
    """Remembered, as many workloads share each helper."""
    return frozenset(_names_in(suffix, content))


def _names_in(suffix: str, content: bytes) -> Iterator[str]:
    """Names in a source file that may be other files: its imports, includes and string literals."""
    if suffix in _C_SUFFIXES:
        yield from (name.decode(errors="replace") for name in _INCLUDE.findall(content))
    elif suffix == ".py":
        for node in ast.walk(_parsed(content)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value:
                yield node.value
            for parts in (module.split(".") for module in _modules(node)):
                for stem in ("/".join(parts[: count + 1]) for count in range(len(parts))):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")


def _inside(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and ".." not in path.relative_to(root).parts


def files_of(script: Path, root: Path | None = None, *, code_only: bool = False) -> list[Path]:
    """The script, and every file below `root`, or its folder, that it imports, includes or names, directly or not."""
    root, found = root or script.parent, [script]
    for path in found:  # grows as it is walked
        names = _mentions(path.suffix, path.read_bytes()) if path.suffix in CODE_SUFFIXES else ()
        for folder, name in product({path.parent, script.parent, root}, names):
            # Nearly all names are no file, and every run of the pipeline would wait for a Path to be made of each.
            if (not code_only or name.endswith(CODE_SUFFIXES)) and os.path.isfile(os.path.join(folder, name)):  # noqa: PTH113, PTH118
                candidate = folder / name
                if candidate not in found and _inside(candidate, root):
                    found.append(candidate)
    return sorted(found)


def files_of_command(words: list[str], root: Path) -> set[Path]:
    """The code below `root` that a command names, and what that uses. Data is left out: it may be output."""
    words = [part for word in words for part in (word, *word.split())]  # as in sh -c 'python x.py'
    modules = [word.replace(".", "/") for before, word in pairwise(words) if before == "-m"]
    names = [word for word in words if word.endswith(CODE_SUFFIXES)]
    names += [
        f"{folder}{module}{end}"
        for module in modules
        for folder in ("", "src/")
        for end in (".py", "/__init__.py", "/__main__.py")
    ]
    found = set()
    for name in names:
        with suppress(OSError, ValueError):
            if not name.startswith("/") and ".." not in Path(name).parts and (root / name).is_file():
                found.update(files_of(root / name, root, code_only=True))
    return found


def matching(pattern: str, root: Path) -> set[Path]:
    """The files below `root` that a pattern matches, or that lie in a folder that it matches."""
    parts = Path(pattern).parts
    if not parts or any(part in ("/", "..") or ("**" in part and part != "**") for part in parts):
        return set()
    found = {path for match in root.glob(pattern) for path in (match, *files.below(match))}
    return {path for path in found if path.is_file() and "__pycache__" not in path.parts}


def headers_of(path: Path) -> set[Path]:
    """What a C or CUDA file includes, directly or not."""
    found = [path] if path.suffix in _C_SUFFIXES else []
    for each in found:  # grows as it is walked
        with suppress(OSError, ValueError):
            named = {(each.parent / name).resolve() for name in _mentions(".h", each.read_bytes())}
            found += [header for header in named if header.is_file() and header not in found]
    return set(found[1:])


def hashes(paths: list[Path], root: Path) -> dict[str, str]:
    """Each file's hash, by its name below `root`."""
    return {path.relative_to(root).as_posix(): files.text_hash(path) for path in paths}


def hashes_of_names(names: Iterable[str], root: Path) -> dict[str, str]:
    """The hash of each file that still exists. A name may lead out of `root`, as ../src/model.py does."""
    return {name: files.text_hash(root / name) for name in names if os.path.isfile(root / name)}  # noqa: PTH113
