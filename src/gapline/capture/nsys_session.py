"""Runs a command under nsys, which records nothing until the command asks: python -m ...nsys_session COMMAND"""

import sys

from gapline.base.errors import exit_on_error
from gapline.capture import launcher, nsys, signals
from gapline.capture.launch import launched


def run(command: list[str]) -> int:
    """Gives its exit status as a shell would."""
    with nsys.ready_to_record() as profiler, launched(command, {}, under=profiler) as program:
        with signals.passed_on(program.news["pid"]):
            status = program.wait() or 0
        program.order(launcher.LEAVE)
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    with exit_on_error():
        sys.exit(run(sys.argv[1:]))
