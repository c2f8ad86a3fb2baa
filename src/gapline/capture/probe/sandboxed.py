"""What a program needs in order to run in a sandbox as it would outside, and to start no tracked run from there."""

import errno
import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from .imports import after_import


def allow_any_rename() -> None:
    """An overlay refuses to rename a folder that was there before. `mv` then copies it, and so does this."""
    for name in ("rename", "replace"):
        setattr(os, name, _Rename(getattr(os, name)))


class _Rename:
    """Not a function, which would become a method where a class holds it."""

    def __init__(self, rename: Callable[..., None]) -> None:
        self._rename = rename

    def __call__(self, src: Any, dst: Any, **folders: int) -> None:
        try:
            self._rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            import shutil

            if os.path.isdir(src) and not os.path.islink(src):  # noqa: PTH112, PTH114
                if os.path.lexists(dst):
                    os.rmdir(dst)  # noqa: PTH106
                shutil.copytree(src, dst, symlinks=True)
                shutil.rmtree(src)
            else:
                shutil.copy2(src, dst, follow_symlinks=False)
                os.unlink(src)  # noqa: PTH108


def turn_trackers_off() -> None:
    """Their variables say so already, but a program's own arguments would overrule those."""
    after_import("wandb", _disable_wandb)
    after_import("mlflow", partial(_keep_mlflow_at, os.environ["MLFLOW_TRACKING_URI"]))


def _disable_wandb(wandb: Any) -> None:
    if start := getattr(wandb, "init", None):
        wandb.init = wraps(start)(lambda *positional, **named: start(*positional, **named | {"mode": "disabled"}))
        wandb.login = lambda *_, **__: True


def _keep_mlflow_at(store: str, mlflow: Any) -> None:
    if choose := getattr(mlflow, "set_tracking_uri", None):
        mlflow.set_tracking_uri = lambda *_, **__: choose(store)
