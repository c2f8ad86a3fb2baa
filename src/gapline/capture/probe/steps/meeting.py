"""Brings the ranks of a job to the same step, through a folder that they all see.

Each rank began to count at another step, and one that simply waited would hold up those still in a collective with it.
So a rank waits only for a while, and then lets one more step run. When all are waiting at once, with their GPUs idle,
no collective is under way, and so all are at the same step.
"""

from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

from ..ranks import Rank
from . import gpu
from .follower import Script, next_step

_PATIENCE_S = 60
_MOST_ATTEMPTS = 20


class Meeting:
    def __init__(self, folder: Path, rank: Rank, step_s: float) -> None:
        self._folder, self._rank, self._step_s = folder, rank, step_s

    def wait_until_all_timed(self) -> Script[bool]:
        """Steps go on meanwhile, as the others need them to."""
        deadline = monotonic() + _PATIENCE_S + 100 * self._step_s
        while not self._all_at("timed"):
            if (looked := monotonic()) > deadline:
                return False
            while monotonic() < looked + 0.02:
                yield from next_step()
        return True

    def reach_same_step(self) -> Script[bool]:
        for attempt in range(_MOST_ATTEMPTS):
            verdict = self._folder / f"verdict-{attempt}"
            if verdict.is_symlink() and verdict.readlink().name != "met":
                continue
            gpu.wait()
            deadline = monotonic() + 0.1 * (attempt + 1) + 3 * self._step_s
            while not verdict.is_symlink():
                if (met := self._all_at(f"attempt-{attempt}")) or monotonic() > deadline:
                    with suppress(FileExistsError):  # the first rank to decide does so for all
                        verdict.symlink_to("met" if met else "missed")
                sleep(0.001)
            if verdict.readlink().name == "met":
                return True
            yield from next_step()
        return False

    def _all_at(self, name: str) -> bool:
        place = self._folder / name
        place.mkdir(parents=True, exist_ok=True)
        (place / str(self._rank.number)).touch()
        return len(list(place.iterdir())) >= self._rank.size
