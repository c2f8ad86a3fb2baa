"""Confines this process as a plan says, and then becomes the command: `PLAN COMMAND...`."""

import json
import os
import signal
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))  # Python runs this file with no site packages, to start at once

from gapline.capture.confinement import landlock, overlay


def main(plan_as_json: str, *command: str) -> None:
    plan = json.loads(plan_as_json)
    try:
        (overlay if plan.pop("layered") else landlock).enter(**plan)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    if command:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
