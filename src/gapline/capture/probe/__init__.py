"""What runs inside a profiled Python program: line marks, or the search for its steps.

This package needs the standard library alone, and nothing else of gapline's: startup/sitecustomize.py loads it by its
path, into interpreters that may not have gapline installed.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from . import channel, kernels, sandboxed, workers

ORDERS_VARIABLE = "GAPLINE_PROBE"
SANDBOX_VARIABLE = "GAPLINE_SANDBOX"  # "added" for a run that the user did not ask for, or else "asked for"
STARTUP = str(Path(__file__).resolve().parent / "startup")


@dataclass(frozen=True)
class Orders:
    """What gapline asks of the Python processes of a program."""

    root: str  # the folder of the user's files
    lines: bool = True  # whether calls get their lines
    steps: int | None = None  # how many to trace. With 0 they are only timed, and with None not looked for
    step_line: str | None = None
    gpu: bool = True  # if there is none, a loop need not use it
    address: str = ""  # of the socket on which gapline answers
    meeting: str = ""  # a folder that all ranks of a job see
    watch: bool = False  # after the capture, for work that comes only every so many steps
    observe: bool = False  # after the capture, what each of the user's lines does, which edits need to know
    check: dict[str, Any] | None = None  # in place of all else, record results: the arguments of `CheckedRun`
    fewer_if_slow: bool = False  # than `steps` are traced, where that number is not the user's
    passed_over: Sequence[str] = ()  # the lines of loops that an earlier run showed to be no step
    short_turns: bool = False  # steps that are only timed get a few blocks a turn, steady or not
    counting: str = ""  # in a run under Nsight Compute, a folder for the sources of its kernels
    counting_after_s: int = 0  # and the delay after which that is to start


def python_path(given: str | None) -> str:
    others = [entry for entry in given.split(os.pathsep) if entry != STARTUP] if given else []
    return os.pathsep.join([STARTUP, *others])


def environment(orders: Orders, own_path: str | None = None) -> dict[str, str]:
    """The variables that make a Python program, and the children that it spawns, follow the orders."""
    path = python_path(own_path or os.environ.get("PYTHONPATH"))
    return {"PYTHONPATH": path, ORDERS_VARIABLE: json.dumps(asdict(orders))}


def start() -> None:
    orders = Orders(**json.loads(os.environ[ORDERS_VARIABLE]))
    channel.note(orders.address, "started")
    os.register_at_fork(after_in_parent=lambda: channel.note(orders.address, "forked"))
    if orders.counting:
        kernels.give_lines(Path(orders.counting))
        if orders.counting_after_s:
            from .steps import gpu

            gpu.start_profiler_after(orders.counting_after_s)
    elif orders.steps != 0:  # under nsys
        workers.flush_when_terminated()
        workers.spawn_in_place_of_forkserver()
        kernels.start(Path(orders.root), Path(orders.address).parent / kernels.FOLDER)
    if sandbox := os.environ.get(SANDBOX_VARIABLE):
        sandboxed.allow_any_rename()
        if sandbox == "added":
            sandboxed.turn_trackers_off()
    if orders.check is not None:
        from .checking import CheckedRun

        CheckedRun(orders, **orders.check).start()
    elif orders.steps is not None:
        from .steps import start

        start(orders)
    elif orders.lines:
        from .lines import install

        install(Path(orders.root))
    workers.preload_as_a_server_would()
