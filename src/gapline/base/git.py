"""Reads a repository's commits with git's plumbing, which leaves the working tree and the index alone."""

import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from gapline.base.errors import GaplineError

_REGULAR_FILES = (b"100644", b"100755")
_LFS_POINTER = b"version https://git-lfs"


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


def repository_of(folder: Path) -> Path | None:
    """As `top_of`, for a folder that need not exist yet. One that git ignores belongs to no repository."""
    folder = folder.resolve()
    top = top_of(next(each for each in (folder, *folder.parents) if each.is_dir()))
    ignored = top and top != folder and _answer(top, "--no-literal-pathspecs", "check-ignore", f"{folder}/")
    return None if ignored else top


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
    hint = " This clone is shallow, so it may need `git fetch --unshallow`." if is_shallow() else ""
    raise GaplineError(f"git knows no commit of that name.{hint}")


def folders_upward() -> list[PurePosixPath]:
    """The current folder and its parents, as paths from the repository's root."""
    here = PurePosixPath(os.fsdecode(output("rev-parse", "--show-prefix").removesuffix(b"\n")))
    return [here, *here.parents]


def nearest(folders: Collection[PurePosixPath]) -> list[PurePosixPath]:
    """Of some folders in the repository, the current one or the closest above it, or else all those below it."""
    upward = folders_upward()
    above = [folder for folder in upward if folder in folders]
    return above[:1] or sorted(folder for folder in folders if folder.is_relative_to(upward[0]))


def files_in(commit: str) -> dict[PurePosixPath, str | None]:
    """The blob of each file, by its path from the repository's root. A link or a submodule has None."""
    found = {}
    for entry in output("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
        about, _, name = entry.partition(b"\t")
        mode, _, blob = about.split()
        if ".." not in (path := PurePosixPath(os.fsdecode(name))).parts:
            found[path] = blob.decode() if mode in _REGULAR_FILES else None
    return found


def is_lfs_pointer(content: bytes) -> bool:
    return content.startswith(_LFS_POINTER)


def _from_lfs(content: bytes) -> bytes:
    """What a pointer of Git LFS stands for, or the pointer itself if that cannot be had."""
    if not is_lfs_pointer(content):
        return content
    done = _run(["lfs", "smudge"], content)
    return content if done.returncode else done.stdout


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
            found.append(_from_lfs(answer[start : start + int(size)]) if kind == b"blob" else None)
            start += int(size) + 1
        else:
            found.append(None)
    return found


def extract(blobs: dict[PurePosixPath, str], folder: Path) -> list[PurePosixPath]:
    """Writes blobs as files, and gives those that are still pointers of Git LFS."""
    pointers = []
    for path, content in zip(blobs, contents(list(blobs.values())), strict=True):
        if content is None:
            raise GaplineError(f"The repository lacks the content of {path}. Fetch it again, or run `git fsck`.")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
        if is_lfs_pointer(content):
            pointers.append(path)
    return pointers


def checked_out(path: Path) -> bytes:
    """The bytes of a file in the working tree, which must not be a pointer of Git LFS."""
    if is_lfs_pointer(content := path.read_bytes()):
        raise GaplineError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    return content
