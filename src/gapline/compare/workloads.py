"""Which recording of the base goes with each of the head's, and what can be compared of the two."""

import re
from collections.abc import Iterator

from gapline.base.errors import GaplineError
from gapline.compare.pairs import Paired
from gapline.compare.recordings import pair_command_runs, pair_harness_runs
from gapline.compare.result import Note, Unpaired
from gapline.compare.sides import Side
from gapline.store.recording import CONFIGURATION, Recording


def matched_workloads(old: Side, new: Side) -> Iterator[tuple[str, Recording | None, Recording | None]]:
    if not old.recordings and not new.recordings:
        raise GaplineError(
            f"Neither {old.name} nor {new.name} has a recording. Run this in the project's folder, "
            "after committing recordings/."
        )
    if old.single and new.single:  # the folders' names need not agree
        (before,), ((name, after),) = old.recordings.values(), new.recordings.items()
        yield name, before, after
        return
    removed = [] if new.single else [name for name in old.recordings if name not in new.recordings]
    if lost := [name for name in removed if new.declares(name)]:
        raise GaplineError(
            f"{new.name} still has the workload {lost[0]}, but its recording is gone. "
            f"Restore recordings/{lost[0]}, or profile it again."
        )
    bases = _following_renames(old.recordings, new.recordings)
    for name in sorted(bases if old.single else new.recordings if new.single else bases | new.recordings):
        yield name, bases.get(name), new.recordings.get(name)


def _following_renames(old: dict[str, Recording], new: dict[str, Recording]) -> dict[str, Recording]:
    """The base's recordings, with the head's name for each workload that was renamed and recorded again."""
    bases = dict(old)
    for name in sorted(new.keys() - old.keys()):
        earlier = [was for was in bases.keys() - new.keys() if _identity(bases[was]) & _identity(new[name])]
        if len(earlier) == 1 and not are_identical(bases[earlier[0]], new[name]):
            bases[name] = bases.pop(earlier[0])
    return bases


def _identity(stored: Recording) -> set[tuple[str, ...]]:
    """What shows two recordings to be of one workload: a command's entry, or a script's name or content."""
    sources = stored.manifest["sources"] if stored.manifest else {}
    if stored.is_command:
        return {(sources[CONFIGURATION],)} if CONFIGURATION in sources else set()
    scripts = sorted(name for name in sources if re.fullmatch(r"[^_/][^/]*\.py", name))
    return {tuple(scripts), tuple(sources[name] for name in scripts)} - {()}


def are_identical(base: Recording | None, head: Recording | None) -> bool:
    return bool(base and head and head.manifest and not head.outcome and base.manifest == head.manifest)


def pair_workload(name: str, base: Recording | None, head: Recording | None, min_change: float) -> list[Paired]:
    def alone(*entries: Unpaired) -> list[Paired]:
        return [Paired(name, one_process=False, unpaired=list(entries))]

    if head is None:
        return alone(Unpaired(name, "", "removed"))
    if head.outcome:  # any manifest beside it is from an earlier run
        return alone(Unpaired(name, "", head.outcome.status, head.outcome.reason))
    if base is None or base.manifest is None:
        return alone(Unpaired(name, "", "added"))
    if are_identical(base, head):
        return alone()
    if base.is_command != head.is_command:
        return alone(Unpaired(name, "", "removed"), Unpaired(name, "", "added"))
    paired = (pair_command_runs if head.is_command else pair_harness_runs)(name, base, head, min_change)
    if base.folder.name != head.folder.name and base.folder.parent.name == head.folder.parent.name == "recordings":
        paired[0].notes.append(Note(name, "renamed", "", base.folder.name, head.folder.name))
    if base.outcome:
        paired[0].notes.append(Note(name, "outcome", "", base.outcome.status, "ok"))
    return paired
