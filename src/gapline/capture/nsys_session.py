"""Runs a command under nsys, which records nothing until the command asks: python -m ...nsys_session COMMAND"""

import os
import subprocess
import sys

from gapline.base.errors import exit_on_error
from gapline.capture import nsys
from gapline.capture.sockets import short_folder


def run(command: list[str]) -> int:
    """nsys lets every user read its temporary files, so it gets a private folder, and the command the usual one."""
    restored = [f"TMPDIR={os.environ['TMPDIR']}"] if "TMPDIR" in os.environ else ["-u", "TMPDIR"]
    with short_folder() as scratch:
        launch = [str(nsys.program()), "launch", "--trace=cuda,nvtx", "--cuda-graph-trace=node", "--wait=primary"]
        return subprocess.call([*launch, "env", *restored, *command], env=os.environ | {"TMPDIR": str(scratch)})


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(run(sys.argv[1:]))
