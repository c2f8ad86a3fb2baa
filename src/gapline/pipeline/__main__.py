"""The command behind each rule: `python -m gapline.pipeline STEP ...`."""

import sys

from gapline.base.bytecode import keep_bytecode

keep_bytecode()

from gapline.pipeline import steps  # noqa: E402

steps.run(sys.argv[1:])
