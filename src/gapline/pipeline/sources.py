"""The files that a recording was made from, and how they differ now.

A recording has three fields for this. `sources` has the hash of each file's text, `meanings` that of its code without
comments and layout, and `anchors` the place in that code of each line that the trace names.
"""

import os
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from gapline.base import files
from gapline.base.locations import file_of, split_location
from gapline.pipeline import meaning


def hashes(names: Iterable[str], root: Path) -> dict[str, str]:
    """The hash of each file that still exists. A name may lead out of `root`, as ../src/model.py does."""
    return {name: files.text_hash(root / name) for name in names if os.path.isfile(root / name)}  # noqa: PTH113


def described(recorded: Mapping[str, str], root: Path) -> dict[str, dict[str, str]]:
    """The first two fields. A file edited since its hash was taken gets no meaning, so it counts as changed."""
    unedited = [name for name, now in hashes(recorded, root).items() if now == recorded[name]]
    meanings = {name: found for name in sorted(unedited) if (found := meaning.fingerprint(root / name))}
    return {"sources": dict(sorted(recorded.items())), "meanings": meanings}


class RecordedSources:
    """A recording's sources beside the working tree's. `declared` has the hashes of those that it must have."""

    def __init__(self, manifest: Mapping[str, Any], root: Path, declared: Mapping[str, str]) -> None:
        self._manifest, self._root, self._then = manifest, root, manifest["sources"]
        self.now = hashes(self._then, root) | dict(declared)
        self._edited = sorted(name for name in {*self._then, *self.now} if self._then.get(name) != self.now.get(name))
        self._node_lines = cache(lambda name: meaning.node_lines(root / name))

    @cached_property
    def reworded(self) -> list[str]:
        """Those that differ only in their comments or their layout."""
        meanings = self._manifest.get("meanings", {})
        return [name for name in self._edited if meanings.get(name, "") == meaning.fingerprint(self._root / name)]

    @property
    def changed(self) -> list[str]:
        """Those that make the recording stale."""
        return [name for name in self._edited if name not in self.reworded]

    def anchors(self, locations: Iterable[str]) -> dict[str, int]:
        """The third field, for a new recording."""
        found = {}
        for location in sorted(locations):
            name, line = split_location(location)
            known = name.endswith(".py") and name in self._manifest["meanings"] and name not in self._edited
            if known and line in self._node_lines(name):
                found[location] = self._node_lines(name).index(line)
        return found

    def moved_lines(self) -> dict[str, str]:
        """Where each `file:line` of the trace is now, for the files that were reworded."""
        moved = {}
        for location, node in self._manifest.get("anchors", {}).items():
            name = file_of(location)
            if name in self.reworded and name.endswith(".py") and node < len(self._node_lines(name)):
                moved[location] = f"{name}:{self._node_lines(name)[node]}"
        return moved

    def docstrings(self) -> dict[str, str]:
        """Today's, of the functions that one source alone defines. They may have been reworded since the recording."""
        scripts = [name for name in self.now if name.endswith(".py")] if self.reworded and not self.changed else []
        every = [pair for name in scripts for pair in meaning.docstrings(self._root / name)]
        names = [name for name, _ in every]
        return {name: text for name, text in every if names.count(name) == 1}
