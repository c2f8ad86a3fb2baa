"""The command behind each rule: `python -m gapline.pipeline STEP ...`."""

import sys

from gapline.pipeline import fork_server

status = fork_server.delegate(sys.argv[1:])
if status is None:
    from gapline.pipeline import steps

    status = steps.run(sys.argv[1:])
sys.exit(status)
