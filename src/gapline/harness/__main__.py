"""Starts a worker, after all that must come before its imports."""

import sys
from pathlib import Path

from gapline.base.bytecode import keep_bytecode

keep_bytecode()

from gapline.harness import worker  # noqa: E402

worker.serve(Path(sys.argv[1]))
