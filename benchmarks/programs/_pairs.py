"""Runs slow/fixed pairs and controls (`decoy`), each in its own outermost NVTX range.

    gapline run --profiler-api -- python streams.py

The line that is to blame in a slow version has the comment `# here: case`.
"""

import gc
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import nvtx

Body = Callable[[], Any]


def nothing() -> None:
    pass


@dataclass(frozen=True)
class Pair:
    """`before` and `after` run around the slow version, outside its range."""

    slow: Body
    fixed: Body
    before: Body = nothing
    after: Body = nothing


@dataclass(frozen=True)
class Range:
    label: str
    body: Body
    before: Body = nothing
    after: Body = nothing


class Suite:
    def __init__(self, synchronize: Body, start: Body, stop: Body) -> None:
        self.synchronize, self.start, self.stop = synchronize, start, stop
        self.builders: dict[str, Callable[[], list[Range]]] = {}

    def pair(self, pattern: str) -> Callable[[Callable[[], Pair]], None]:
        def register(setup: Callable[[], Pair]) -> None:
            name = setup.__name__

            def build() -> list[Range]:
                made = setup()
                slow = Range(f"{pattern}/{name}", made.slow, made.before, made.after)
                return [slow, Range(f"fixed/{name}", made.fixed)]

            self.builders[name] = build

        return register

    def decoy(self, setup: Callable[[], Body]) -> None:
        self.builders[setup.__name__] = lambda: [Range(f"decoy/{setup.__name__}", setup())]

    def run(self) -> None:
        cases: dict[str, list[Range]] = {}
        for name, build in self.builders.items():
            try:
                ranges = build()
                self.synchronize()
                cases[name] = ranges
            except Exception:
                self._left_out(name)
        for _ in range(2):
            for name, ranges in list(cases.items()):
                try:
                    for item in ranges:
                        item.before()
                        item.body()
                        self.synchronize()
                        item.after()
                except Exception:
                    self._left_out(name)
                    del cases[name]
        gc.collect()
        gc.disable()
        self.start()
        try:
            for _ in range(3):
                for ranges in cases.values():
                    for item in ranges:
                        item.before()
                        with nvtx.annotate(item.label):
                            item.body()
                            self.synchronize()
                        item.after()
        finally:
            self.stop()
            gc.enable()
        print(f"recorded {len(cases)} of {len(self.builders)} cases")

    @staticmethod
    def _left_out(name: str) -> None:
        print(f"left out: {name}", file=sys.stderr)
        traceback.print_exc()
