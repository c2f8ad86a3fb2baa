"""Which files are the user's, and how a mark names a file without its absolute path."""

import os
from pathlib import Path
from types import FrameType

_INSTALLED = {"site-packages", "dist-packages", "__pypackages__"}
_ADDED_BY_AN_EDIT = ("quick_launch.py", "guarded_fuse.py")  # a launch belongs to the line that called it
_GAPLINE = Path(__file__).resolve().parents[2]
PROBE = str(Path(__file__).parent) + os.sep
_STANDARD_LIBRARY = Path(os.__file__).resolve().parent
ALIASES: dict[str, str] = {}  # the path for code of the user's that has no file, as a notebook's cells have none


def user_path(filename: str, root: Path) -> str | None:
    """A file's path from the root, or None if it is not the user's."""
    if filename in ALIASES:
        return ALIASES[filename]
    try:
        given = Path(os.path.normpath(Path(filename).absolute()))
        if given.name in _ADDED_BY_AN_EDIT or not given.is_file():
            return None
        real, real_root = given.resolve(), root.resolve()
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno is None:  # from the program's signal handler, as a TimeoutError
            raise
        return None
    if any(real.is_relative_to(own) and not real_root.is_relative_to(own) for own in (_GAPLINE, _STANDARD_LIBRARY)):
        return None
    for path, base in ((real, real_root), (given, real_root), (given, root.absolute())):
        if path.is_relative_to(base):
            relative = path.relative_to(base)
            # It may be a link to an installed library, too.
            is_installed = _INSTALLED & {*relative.parts, *(() if path is real else real.parts)}
            return None if is_installed else relative.as_posix().encode(errors="replace").decode()
    return None


def library_path(filename: str, module: str) -> str:
    """A file's path below its sys.path entry, or its bare name where the module's name does not bear that out."""
    if filename.startswith("<"):  # generated code, whose name may go on to say where it came from
        name = filename.partition(">")[0] + ">"
        return name if os.sep not in name else "<generated>"
    stem = module.replace(".", "/")
    paths = (path for path in (f"{stem}.py", f"{stem}/__init__.py") if filename.endswith(f"/{path}"))
    return next(paths, filename.rpartition(os.sep)[2])


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class Paths:
    """Each frame's file as marks write it: a library's has `@` in front."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, str] = {}

    def of(self, frame: FrameType) -> str:
        filename = frame.f_code.co_filename
        if filename not in self._known:
            path = user_path(filename, self._root) or f"@{library_path(filename, module_of(frame))}"
            self._known[filename] = " ".join(path.splitlines())
        return self._known[filename]

    def of_own_file(self, filename: str) -> str | None:
        return user_path(filename, self._root)
