"""The work of `gapline diff`: the comparison, with what only the two projects' sources can tell."""

import math
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from gapline.base import git
from gapline.base.errors import GaplineError
from gapline.base.prose import listing_of_some
from gapline.base.text import lines_of
from gapline.compare.causes import with_causes
from gapline.compare.code_changes import CodeChanges
from gapline.compare.diff import MIN_CHANGE, compare_sides
from gapline.compare.result import Diff, Note, Passage, Unpaired
from gapline.compare.sides import Side, opened
from gapline.pipeline.project import Project

_LARGEST_SOURCE_BYTES = 2_000_000  # a larger one is data
_MOST_NAMED = 3


def diff(base: str, head: str, *, min_change: float = MIN_CHANGE) -> Diff:
    """Compares two traces, or the recordings in two folders or commits. `min_change` is a share: 0.03 is 3%."""
    if not 0 <= min_change < math.inf:
        raise GaplineError("The smallest change that counts must be a number of 0 or more.")
    with opened(base, head) as (old, new):
        result = compare_sides(old, new, min_change)
        result = replace(result, base=shareable(base), head=shareable(head), commits=[old.commit, new.commit])
        if old.trace or new.trace:
            return result
        before, after = _Checkout(old), _Checkout(new)
        if after.error and not before.error:
            raise GaplineError(f"Nothing shows whether the recordings of {head} are stale. {after.error}")
        result = _with_staleness(result, before, after)
        return with_causes(result, cache(lambda workload: after.code_changes(workload, before)))


def shareable(name: str) -> str:
    """With no absolute path: from the current folder, or else by its last two parts."""
    path = Path(name)
    if not path.is_absolute():
        return name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else Path("…", *path.parts[1:][-2:]))


class _Checkout:
    """One side's workloads with their sources. Recordings that lie in no project have none."""

    def __init__(self, side: Side) -> None:
        self.side, self.error, project = side, "", Project(side.project) if side.project else None
        try:
            self.workloads = project.workloads if project else {}
        except GaplineError as error:
            self.workloads, self.error = {}, str(error)
        manifests = {name: stored.manifest for name, stored in side.recordings.items() if name in self.workloads}
        self.sources = {name: project.sources(name, own) for name, own in manifests.items() if project and own}

    def unrecorded(self, workload: str) -> dict[str, str | None]:
        """The hash of each source that is not as it was recorded, or None if it is not there."""
        if sources := self.sources.get(workload):
            return {name: sources.now.get(name) for name in sources.changed}
        return dict(self.workloads[workload].declared) if workload in self.workloads else {}

    def texts(self, workload: str) -> dict[str, list[str]]:
        """Of the sources whose code is as it was recorded."""
        sources = self.sources.get(workload)
        names = sources.now.keys() - sources.changed if sources else ()
        paths = {name: self.workloads[workload].root / name for name in sorted(names)}
        kept = (name for name, path in paths.items() if path.is_file() and path.stat().st_size < _LARGEST_SOURCE_BYTES)
        return {name: lines_of(paths[name].read_bytes()) for name in kept}

    def code_changes(self, workload: str, earlier: "_Checkout") -> CodeChanges:
        if workload not in self.workloads:
            return CodeChanges()
        root = self.workloads[workload].root
        folder = os.path.relpath(root, self.side.top or git.top_of(root) or self.side.project)
        moved = self.sources[workload].moved_lines() if workload in self.sources else {}
        return CodeChanges(folder, self.texts(workload), earlier.texts(workload), moved)


def _with_staleness(result: Diff, before: _Checkout, after: _Checkout) -> Diff:
    """A change fails for the code that it leaves unmeasured, but not for any that the base had left so."""
    unpaired, notes = list(result.unpaired), list(result.notes)
    named = {*result.unchanged, *(one.workload for one in result.comparisons), *(one.workload for one in unpaired)}
    has_all = not (before.side.single or after.side.single)
    for workload in (name for name in after.workloads if has_all or name in named):
        was, now, stored = before.unrecorded(workload), after.unrecorded(workload), after.side.recordings.get(workload)
        if stored and stored.outcome:  # it is listed as failed or skipped
            continue
        is_kept = not stored or workload in result.unchanged
        # A file that neither side has is one that git does not track.
        newly = [name for name in now if was.get(name, "") != now[name] or (now[name] and not is_kept)]
        if newly:
            files = listing_of_some(newly, _MOST_NAMED)
            reason = f"{files} changed since it was recorded" if stored else "it has never been recorded"
            code = after.code_changes(workload, before)
            paths = [code.path_of(name) for name in newly if (after.workloads[workload].root / name).is_file()]
            unpaired.append(Unpaired(workload, "", "stale", reason, Passage(paths[0], 1, ()) if paths else None))
        elif workload in before.sources and any(was.values()):
            notes.append(Note(workload, "stale", "", "stale", "stale" if is_kept else "ok"))
    stale = {one.workload for one in unpaired if one.status == "stale"}
    return replace(result, unpaired=unpaired, notes=notes, unchanged=sorted(set(result.unchanged) - stale))
