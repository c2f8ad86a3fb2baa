"""Finds where a GPU was idle, which line caused it, and what the fix will save."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gapline import tables
    from gapline.app.notebook import diagnose
    from gapline.base.bundled import snakefile
    from gapline.base.errors import GaplineError, Skipped
    from gapline.harness.workload import Workload
    from gapline.tables import Trace, read

__all__ = ["GaplineError", "Skipped", "Trace", "Workload", "diagnose", "read", "snakefile", "tables"]

# Loaded on first use: a measured process imports gapline, and must not pay for pandas.
_HOMES = {
    "snakefile": "gapline.base.bundled",
    "GaplineError": "gapline.base.errors",
    "Skipped": "gapline.base.errors",
    "Workload": "gapline.harness.workload",
    "Trace": "gapline.tables",
    "read": "gapline.tables",
    "diagnose": "gapline.app.notebook",
}


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext gapline`."""
    import_module("gapline.app.magic").register(shell)


def __getattr__(name: str) -> Any:
    if name == "tables":
        return import_module("gapline.tables")
    if name not in _HOMES:
        raise AttributeError(f"module 'gapline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
