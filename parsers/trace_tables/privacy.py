"""Takes absolute paths out of a trace's names, since they hold a user's name and what else the machine keeps where."""

import posixpath
import re
from collections.abc import Iterable

from trace_tables.absolute_paths import HOME, last_part, without_paths
from trace_tables.columns import Labels, Table
from trace_tables.events import Events

_ABSOLUTE = re.compile(r"/|[A-Za-z]:[/\\]|\\\\")
_DEEP_ENOUGH = 3  # folders, as in /home/user/project


def strip_context(events: Events, lines_domain: str) -> None:
    marks, frames = events.marks, events.frames
    is_a_line = marks["domain"].among(lines_domain)
    located = {name.rpartition(":")[0] for name in marks["name"][is_a_line].canonical().names}
    files = _shorter_files({*located, *frames["file"][frames["own"]].canonical().names})

    def of_file(path: str) -> str:
        return files.get(path) or (last_part(path) if _ABSOLUTE.match(path) else without_paths(path))

    def of_mark(text: str) -> str:
        file, _, line = text.rpartition(":")
        return f"{files[file]}:{line}" if file in files else without_paths(text)

    frames["file"], marks["name"] = frames["file"].renamed(of_file), marks["name"].canonical().renamed(of_mark)
    strip(frames, "function")
    for table in (events.ranges, events.operators, events.overhead):
        strip(table, "name", "domain")


def strip(table: Table, *columns: str) -> None:
    for name in columns:
        if isinstance(column := table.get(name), Labels) and any("/" in text or "\\" in text for text in column.names):
            table[name] = column.canonical().renamed(without_paths)


def _shorter_files(files: Iterable[str]) -> dict[str, str]:
    """The user's own, from the folder that they share if that is a project's, or else by their names alone."""
    absolute = {file: re.sub(r"^[A-Za-z]:", "", file).replace("\\", "/") for file in files if _ABSOLUTE.match(file)}
    shared = posixpath.commonpath([posixpath.dirname(path) for path in absolute.values()] or ["/"])
    is_a_project = shared.count("/") >= _DEEP_ENOUGH or HOME.fullmatch(shared)
    return {
        file: posixpath.relpath(path, shared) if is_a_project else last_part(path) for file, path in absolute.items()
    }
