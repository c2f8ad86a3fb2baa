"""Runs a module whose build(fixed) gives one step, for benchmarks/held_out.py.

python -m pair NAME         prints a step's time as written and fixed, which take turns
python -m pair NAME loop    runs it as written, until gapline stops it
"""

import importlib
import sys
from collections.abc import Callable
from statistics import median

from clock import ms_a_step, take_turn, wait_for_gpu

BLOCKS, BLOCK_MS = 7, 100


def loop(step: Callable[[], object]) -> None:
    while True:
        step()


def main() -> None:
    program, timed = importlib.import_module(sys.argv[1]), sys.argv[2:] != ["loop"]
    wait = getattr(program, "wait", wait_for_gpu)
    steps = [program.build(fixed) for fixed in ([False, True] if timed else [False])]
    for step in steps:
        ms_a_step(step, wait, 4)
    take_turn()
    count = max(4, int(BLOCK_MS / ms_a_step(steps[0], wait, 8)))
    if not timed:
        loop(steps[0])
    times: list[list[float]] = [[], []]
    for _ in range(BLOCKS):
        for step, taken in zip(steps, times, strict=True):
            step()  # it refills any cache that the other emptied
            taken.append(round(ms_a_step(step, wait, count), 4))
    print(f"\nblocks {times}\n{median(times[0])} ms a step, and {median(times[1])} fixed", flush=True)


if __name__ == "__main__":
    main()
