"""A scratch place that takes all of a program's writes, while it reads the user's files where they lie."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gapline.base.errors import GaplineError
from gapline.capture import mirror, sockets
from gapline.capture.confinement.overlay import FILES, IN_SHARED_MEMORY, stand_in
from gapline.capture.probe import SANDBOX_VARIABLE

_CONFINE = Path(__file__).with_name("confinement") / "__main__.py"
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
_OF_A_TRACKED_RUN = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")
_COMPILERS_CACHES = (
    *("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR"),
    *("CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR"),
)


@dataclass(frozen=True)
class Isolation:
    """What a run that gapline adds may reach."""

    network: bool = False
    caches: Path | None = None  # where several runs share what they compile, in place of the user's caches


@dataclass
class Sandbox:
    folder: Path
    root: Path  # of the user's files
    isolation: Isolation | None  # None for a run that the user asked for, which reaches all that it would alone
    layered: bool  # by an overlay. Otherwise it runs in a mirror of the user's folder, and other writes fail
    began_ns: int = field(default_factory=time.time_ns)
    ended_by_itself: bool = False  # the program, and not because gapline stopped it
    _shared_memory: int | None = None  # a descriptor of the folder that takes the writes to /dev/shm

    @property
    def files(self) -> Path:
        return self.folder / FILES

    @property
    def layers(self) -> list[Path]:
        """Each has what the program wrote to /a/b as a/b."""
        in_memory = [] if self._shared_memory is None else [Path(f"/proc/self/fd/{self._shared_memory}", FILES)]
        return [self.files, *in_memory]

    def keep_shared_memory(self, pid: int) -> None:
        """Only a process inside sees that folder. People save results there too, as it is quick."""
        with suppress(OSError):
            self._shared_memory = os.open(f"/proc/{pid}/root{self.folder / IN_SHARED_MEMORY}", os.O_DIRECTORY)

    def close(self) -> None:
        if self._shared_memory is not None:
            os.close(self._shared_memory)

    def holding(self, path: Path) -> Path:
        """Where the program's version of a file is kept."""
        return self.files / path.resolve().relative_to("/")

    def put(self, changed: Mapping[str, bytes]) -> None:
        """Gives the program other versions of some files, by their paths from the root."""
        for name, content in changed.items():
            path = (self.root / name).resolve()
            if not self.layered:
                mirror.open_up(path.parent, self.files)
            own = stand_in(path.parent, self.folder) / path.name
            own.unlink(missing_ok=True)
            own.write_bytes(content)
            with suppress(FileNotFoundError):
                shutil.copymode(path, own)

    def confined(
        self, words: Sequence[str], environment: Mapping[str, str], writable: Sequence[Path]
    ) -> tuple[list[str], dict[str, str]]:
        """A command and its environment, made to run inside."""
        variables = {**environment, SANDBOX_VARIABLE: "added" if self.isolation else "asked for"}
        if self.layered:
            self._prepare_folders_named_in([*words, *environment.values()])
        if self.isolation:
            variables = {name: value for name, value in variables.items() if name not in _OF_A_TRACKED_RUN}
            variables |= self._isolating(self.isolation)
            writable = [*writable, *filter(None, [self.isolation.caches])]
        plan = {
            "layered": self.layered,
            "folder": str(self.folder),
            "start_in": str(Path.cwd() if self.layered else self.holding(Path.cwd())),
            "writable": [str(path.resolve()) for path in (self.folder, *writable)],
            "cut_off": bool(self.isolation),
            "network": not self.isolation or self.isolation.network,
        }
        return [sys.executable, "-I", "-S", str(_CONFINE), json.dumps(plan), *words], variables

    def _prepare_folders_named_in(self, texts: Sequence[str]) -> None:
        """With no root, an overlay cannot take a write below another user's folder, such as /home, unless so helped."""
        named = (Path(part) for text in texts for part in text.split("=") if part)
        for path in (Path.cwd(), Path.home(), Path("/var/tmp"), *filter(Path.is_absolute, named)):
            with suppress(OSError, ValueError):
                if path.is_dir() and os.access(path, os.W_OK):
                    stand_in(path.resolve(), self.folder)

    def _isolating(self, isolation: Isolation) -> dict[str, str]:
        variables = {**_TRACKERS_OFF, "MLFLOW_TRACKING_URI": (self.folder / "mlruns").as_uri()}
        if not isolation.network:
            variables["HF_HUB_OFFLINE"] = "1"  # so that it uses what it has, with no wait
        if not self.layered:
            variables |= {"TMPDIR": str(self.folder), "MPLCONFIGDIR": str(self.folder / "matplotlib")}
        if caches := isolation.caches or (None if self.layered else self.folder):
            variables |= {name: str(caches / name.lower()) for name in _COMPILERS_CACHES}
        return variables


@contextmanager
def scratch_run(root: Path, isolation: Isolation) -> Iterator[Sandbox]:
    """For a run that the user did not ask for. All that it wrote is gone at the end."""
    require_confinement(isolation)
    with _sandbox(root, isolation, layered=not _why_not(True, isolation.network, Path.cwd())) as sandbox:
        if not sandbox.layered:
            mirror.make(root, sandbox.files)
        yield sandbox


@contextmanager
def held_back(root: Path) -> Iterator[Sandbox | None]:
    """For the user's own run, which gapline may cut short. Only an overlay leaves it behaving as it would alone."""
    if _why_not(True, True, Path.cwd()):
        yield None
    else:
        with _sandbox(root, None, layered=True) as sandbox:
            yield sandbox


def require_confinement(isolation: Isolation) -> None:
    if (no_overlay := _why_not(True, isolation.network, Path.cwd())) and (
        no_landlock := _why_not(False, isolation.network, Path.cwd())
    ):
        raise GaplineError(
            "The program was not run again, as nothing here can keep it from writing to your files. There is no "
            f"overlay ({no_overlay}), which needs user namespaces and Linux 5.12, and no Landlock ({no_landlock}). "
            "In Docker, add --security-opt seccomp=unconfined --security-opt apparmor=unconfined --tmpfs /tmp."
        )


@contextmanager
def _sandbox(root: Path, isolation: Isolation | None, *, layered: bool) -> Iterator[Sandbox]:
    with (
        sockets.short_folder() as folder,
        closing(Sandbox(folder.resolve(), root.resolve(), isolation, layered)) as box,
    ):
        yield box


@cache
def _why_not(layered: bool, network: bool, start_in: Path) -> str:
    """Tries it, as kernels, containers and file systems each have their own reasons to refuse."""
    with _sandbox(start_in, Isolation(network), layered=layered) as sandbox:
        stand_in(start_in, sandbox.folder)
        words, _ = sandbox.confined([], {}, [])
        tried = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return (tried.stderr.strip().splitlines() or ["it failed"])[-1] if tried.returncode else ""
