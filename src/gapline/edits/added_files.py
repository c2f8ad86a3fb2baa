"""Adds a file of helpers beside one of the user's, which imports it."""

import re
from pathlib import PurePosixPath

from gapline.edits.model import Refusal
from gapline.edits.rewriting import Editing
from gapline.edits.sources import Sources


def with_added_file(editing: Editing, name: str, content: bytes, names: list[str], package: str | None) -> Sources:
    """`names` are imported from it. `package` is the one that the user's file was seen to be in, if it was seen."""
    path, sources = editing.file.path, editing.done()
    added = str(PurePosixPath(path).with_name(name))
    if sources.exists(added) and sources.read(added) != content:
        raise Refusal(f"there is a {added} already")
    taken = f"{name.removesuffix('.py')} import {', '.join(names)}"
    editing = Editing(editing.evidence, sources.with_file(added, content), path)
    if taken not in sources.text(path):
        editing.insert_after_imports(_import_of(editing, taken, package))
    return editing.done()


def _import_of(editing: Editing, taken: str, package: str | None) -> str:
    """A file of a package may be run as a script too, and the other way round."""
    code, path = editing.file.module.code, PurePosixPath(editing.file.path)
    if package:
        is_also_a_script = "__main__" in code and not re.search(r"(?m)^from \.", code)
        if not is_also_a_script:
            return f"from .{taken}"
    elif not (editing.sources.exists(str(path.with_name("__init__.py"))) or (package is None and path.parent.name)):
        return f"from {taken}"
    return f"if __package__:\n    from .{taken}\nelse:\n    from {taken}"
