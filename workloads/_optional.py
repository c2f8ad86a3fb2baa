"""Imported first by every script, so that one run by hand without its packages ends in a sentence, not a traceback."""

import sys
from pathlib import Path
from types import TracebackType

CUDA = "install gapline again with [cuda12] or [cuda13] after its wheel, folder or name"
TORCH = "pip install torch triton"
FIXES = {"cuda": CUDA, "cupy": CUDA, "cupyx": CUDA, "numba": CUDA, "torch": TORCH, "triton": TORCH}

usual_hook = sys.excepthook


def explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, ModuleNotFoundError) and (fix := FIXES.get(str(error.name).partition(".")[0])):
        print(f"{Path(sys.argv[0]).stem}: {error.name} is not installed: {fix}", file=sys.stderr)
        sys.exit(2)
    usual_hook(kind, error, traceback)


sys.excepthook = explain
