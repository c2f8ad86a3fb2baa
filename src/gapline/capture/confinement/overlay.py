"""Lays Linux's overlay file system over every mount, in namespaces of this process's own.

The program then sees each file where it is, and whatever it writes to /a/b lands in FOLDER/files/a/b. What cannot be
overlaid is read-only. bubblewrap does this only from 0.10, which long-term releases lack, and only for folders that
are named in advance.
"""

import fcntl
import os
import re
import socket
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from gapline.capture.confinement.system import call

FILES, IN_SHARED_MEMORY = "files", "shared"  # the second is a FOLDER of its own, for /dev/shm
OWN_ATTRIBUTES = "user.overlay."  # which the program does not see
# Of a folder: the program removed it and made it again, or else gapline made it to take the writes to one that exists.
MADE_ANEW, STANDS_IN = f"{OWN_ATTRIBUTES}opaque", f"{OWN_ATTRIBUTES}gapline"

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 0x1000, 0x2000, 0x4000, 0x20000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_KERNELS_OWN = (Path("/proc"), Path("/sys"), Path("/dev"))
_SHARED_MEMORY, _TOP = Path("/dev/shm"), Path("/")


def enter(folder: str, start_in: str, writable: Sequence[str], cut_off: bool, network: bool) -> None:
    """`writable` are left as they are. A process that is `cut_off` cannot reach the machine's servers either."""
    sockets = [] if cut_off else list(_listening_sockets())
    _unshare(_NEW_MOUNTS | _NEW_IPC * cut_off | _NEW_NETWORK * (not network))
    if not network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    _mount(None, _TOP, _RECURSIVE | _PRIVATE)
    view = _View(Path(folder))
    view.show_read_only(_TOP)
    view.cover(_TOP)
    for path in _KERNELS_OWN:
        view.show(path)
    view.overlay_in_memory(_SHARED_MEMORY)
    if _is_writable(Path(start_in)) and not _is_writable(view.of(Path(start_in))):
        raise OSError(0, "its file system cannot be overlaid", "the current folder")
    for path in map(Path, writable):
        view.show(path)
    for path in sockets:
        with suppress(OSError):
            view.show(path)
    os.chdir(view.of(_TOP))
    _mount(Path(), _TOP, _MOVE)
    os.chroot(".")
    os.chdir(start_in)


class _View:
    """The tree of files that the program will see."""

    def __init__(self, folder: Path) -> None:
        self._mounts, self._folder, self._layers = set(_mount_points()), folder, count()
        self._in_memory = folder / "memory"
        self._in_memory.mkdir(exist_ok=True)
        _mount("tmpfs", self._in_memory, kind="tmpfs")
        _mount(None, self._in_memory, _UNBINDABLE)  # or the view would come to hold copies of itself
        self.of(_TOP).mkdir()

    def of(self, path: Path) -> Path:
        return self._in_memory / "view" / path.relative_to(_TOP)

    def show(self, path: Path) -> None:
        _mount(path, self.of(path), _BIND | _RECURSIVE)

    def show_read_only(self, path: Path) -> None:
        self.show(path)
        attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        call("mount_setattr", _AT_FDCWD, bytes(self.of(path)), _AT_RECURSIVE, attributes, len(attributes))

    def cover(self, path: Path) -> None:
        """An overlay hides the mounts below it, and with no root a folder that has any cannot be overlaid at all."""
        if path in _KERNELS_OWN or not os.path.isdir(path) or path.is_symlink():  # noqa: PTH112
            return
        below = {mount for mount in self._mounts if path in mount.parents}
        nearest = sorted(mount for mount in below if below.isdisjoint(mount.parents))
        if not _is_writable(path):
            parts = nearest
        elif self._overlay(path, self._folder):
            parts = [mount for mount in nearest if os.path.exists(self.of(mount))]  # noqa: PTH110
            for mount in parts:
                self.show_read_only(mount)
        else:
            parts = list(path.iterdir()) if below and os.access(path, os.R_OK) else nearest
        for part in parts:
            self.cover(part)

    def overlay_in_memory(self, path: Path) -> None:
        """What is written there is gone with the last process, unless gapline has opened the folder that holds it."""
        (store := self._folder / IN_SHARED_MEMORY).mkdir(exist_ok=True)
        _mount("tmpfs", store, kind="tmpfs")
        if not self._overlay(path, store):
            raise OSError(0, "it cannot be overlaid", str(path))

    def _overlay(self, path: Path, store: Path) -> bool:
        with suppress(OSError), ExitStack() as stack:
            upper, work = stand_in(path, store), store / "work" / str(next(self._layers))
            work.mkdir(parents=True, exist_ok=True)
            options = ["userxattr", "index=off"]
            for name, layer in {"lowerdir": path, "upperdir": upper, "workdir": work}.items():
                stack.callback(os.close, descriptor := os.open(layer, os.O_PATH))
                options.append(f"{name}=/proc/self/fd/{descriptor}")  # as a path may hold a comma or a colon
            _mount("overlay", self.of(path), kind="overlay", options=",".join(options))
            return True
        return False


def stand_in(path: Path, store: Path) -> Path:
    """The folder that takes the writes to `path`. Linux cannot make it if `path` or a parent is another user's."""
    made = store / FILES / path.relative_to(_TOP)
    if not made.exists():
        if path != _TOP:
            stand_in(path.parent, store)
        made.mkdir()
        with suppress(OSError):
            os.setxattr(made, STANDS_IN, b"y")
        original = path.stat()
        made.chmod(stat.S_IMODE(original.st_mode) | stat.S_IRWXU)
        with suppress(OSError):
            os.chown(made, original.st_uid, original.st_gid)
    return made


def _unshare(namespaces: int) -> None:
    """Root keeps its privileges, which a GPU's counters need. Anyone else stays themselves in a user namespace."""
    with suppress(PermissionError):
        call("unshare", namespaces)
        return
    user, group = os.getuid(), os.getgid()
    call("unshare", namespaces | _NEW_USER)
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        Path("/proc/self", name).write_text(text)


def _mount(source: Path | str | None, target: Path, flags: int = 0, kind: str = "", options: str = "") -> None:
    call("mount", os.fsencode(source or "none"), bytes(target), kind.encode() or None, flags, options.encode())


def _is_writable(path: Path) -> bool:
    """Whether its mount is, whoever may write there."""
    with suppress(OSError):
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    return False


def _mount_points() -> Iterator[Path]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        unescaped = re.sub(rb"\\([0-7]{3})", lambda digits: bytes([int(digits[1], 8)]), line.split()[4])
        yield Path(os.fsdecode(unescaped))


def _listening_sockets() -> Iterator[Path]:
    """Such as a display's, which cannot be reached through an overlay."""
    names = {line.split(None, 7)[-1] for line in Path("/proc/net/unix").read_bytes().splitlines()[1:] if line}
    return (Path(os.fsdecode(name)).resolve() for name in names if name.startswith(b"/"))
