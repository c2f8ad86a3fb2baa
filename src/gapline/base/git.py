"""Reads a repository's commits with git's plumbing, which leaves the working tree and the index alone."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gapline.base.errors import GaplineError

_REGULAR_FILES = (b"100644", b"100755")


def _run(arguments: Sequence[str], feed: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", "--literal-pathspecs", *arguments], input=feed, capture_output=True)
    except FileNotFoundError:
        raise GaplineError("git is not installed, or is not on the PATH. It is needed to read commits.") from None


def output(*arguments: str, feed: bytes = b"") -> bytes:
    done = _run(arguments, feed)
    if done.returncode:
        raise GaplineError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _answer(folder: Path, *arguments: str) -> str:
    """What git says in a folder, or nothing where there is no repository or no git."""
    try:
        return os.fsdecode(output("-C", str(folder), *arguments))
    except GaplineError:
        return ""


def top_of(folder: Path) -> Path | None:
    """The root of the working tree that holds a folder."""
    top = _answer(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
    return Path(top) if top else None


def ignored_in(folder: Path) -> set[Path]:
    """The files and whole folders below a folder that git ignores."""
    listed = _answer(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {folder / name for name in listed.split("\0")[:-1]}


def is_shallow() -> bool:
    return output("rev-parse", "--is-shallow-repository").strip() == b"true"


def commit_of(ref: str) -> str:
    """The hash of the commit that `ref` names. The error is a clause that says why there is none."""
    inside = _run(["rev-parse", "--git-dir"])
    if inside.returncode:
        raise GaplineError(f"git finds no repository here ({inside.stderr.decode(errors='replace').strip()}).")
    # In two steps, since a suffix would become part of a ref such as ":/text".
    found = _run(["rev-parse", "--verify", "--quiet", "--end-of-options", ref]).stdout.decode().strip()
    if found.isalnum() and (commit := _run(["rev-parse", "--verify", "--quiet", f"{found}^{{commit}}"]).stdout):
        return commit.decode().strip()
    cure = " This clone is shallow, so it may need `git fetch --unshallow`." if is_shallow() else ""
    raise GaplineError(f"git knows no commit of that name.{cure}")


def folders_upward() -> list[PurePosixPath]:
    """The current folder and its parents, as paths from the repository's root."""
    here = PurePosixPath(os.fsdecode(output("rev-parse", "--show-prefix").removesuffix(b"\n")))
    return [here, *here.parents]


def files_in(commit: str, folder: PurePosixPath) -> dict[PurePosixPath, str]:
    """The blob of each regular file below a folder, by its path from there."""
    found = {}
    for entry in output("ls-tree", "-r", "-z", "--full-tree", commit, "--", f"{folder}/").split(b"\0")[:-1]:
        about, _, name = entry.partition(b"\t")
        mode, _, blob = about.split()
        path = PurePosixPath(os.fsdecode(name))
        if mode in _REGULAR_FILES and ".." not in path.parts:
            found[path.relative_to(folder)] = blob.decode()
    return found


def contents(names: Sequence[str]) -> list[bytes | None]:
    """The bytes of each blob, named by its hash or as COMMIT:PATH. None where there is no such file."""
    answer = output("cat-file", "--batch", feed=b"".join(os.fsencode(name) + b"\n" for name in names))
    found: list[bytes | None] = []
    start = 0
    for _ in names:
        end = answer.index(b"\n", start)
        *_, kind, size = answer[start:end].split()
        start = end + 1
        if size.isdigit():
            found.append(answer[start : start + int(size)] if kind == b"blob" else None)
            start += int(size) + 1
        else:
            found.append(None)
    return found


def extract(blobs: dict[PurePosixPath, str], folder: Path) -> None:
    for path, content in zip(blobs, contents(list(blobs.values())), strict=True):
        if content is None:
            raise GaplineError(f"The repository lacks the content of {path}. Fetch it again, or run `git fsck`.")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
