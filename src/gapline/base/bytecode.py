"""Spares gapline's own processes the compiling of every library that they import."""

import os
import sys
from pathlib import Path


def keep_bytecode() -> None:
    """Containers often forbid Python to write bytecode, and ship none. Importing torch then takes twice as long.

    The bytecode goes to gapline's own cache, so that nothing is written beside the sources.
    """
    if sys.dont_write_bytecode:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (never raises)
        if cache.is_absolute():
            sys.pycache_prefix, sys.dont_write_bytecode = sys.pycache_prefix or str(cache / "gapline/bytecode"), False
