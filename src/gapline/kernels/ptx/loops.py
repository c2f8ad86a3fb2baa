"""Skips the turns of a loop that would go as the last one did, so that a million cost no more than four."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gapline.kernels.ptx.arithmetic import as_words, typed
from gapline.kernels.ptx.code import Instruction
from gapline.kernels.ptx.flow import CodeLoop
from gapline.kernels.ptx.threads import WARP, Mask, Value

Compared = Mapping[Instruction, tuple[Value, Value, Mask]]  # the operands of a turn's comparisons, and who made them

_EVIDENCE = 3  # turns, in which a register must move by equal steps to be taken for a counter
_MOST_TURNS = 80  # that are really run. Each thread of a warp may leave in a turn of its own
_MOST_TURNS_ON_DATA = 16  # the data is not known, so more turns of such a loop would tell nothing more
_MOST_UNEVEN_TURNS = 32  # that are run because their work differs, as when an inner loop grows
_NEVER = np.inf


class _Turn(NamedTuple):
    registers: dict[str, Value]
    compared: Compared
    runs: np.ndarray


class _LoopBody(NamedTuple):
    written: dict[str, str]  # registers, with their types
    wide: set[str]  # those that are twice as wide as that
    exit_tests: set[Instruction]


@lru_cache(maxsize=64)  # an inner loop is entered hundreds of times
def _body_of(loop: CodeLoop) -> _LoopBody:
    instructions = [each for block in loop.blocks for each in block.instructions]
    return _LoopBody(
        {name: each.types[0] for each in instructions for name in each.results},
        {name for each in instructions if "wide" in each.modifiers for name in each.results},
        _tests_behind([block.condition for block, _ in loop.exits], instructions),
    )


class KernelLoopRun:
    """One run of a loop."""

    def __init__(self, loop: CodeLoop, runs: np.ndarray) -> None:
        orders = [block.order for block in loop.blocks]
        self.last = max(orders)
        self._runs = runs[min(orders) : self.last + 1]  # a view, to which skipped turns are added
        self._written, self._wide, self._exit_tests = _body_of(loop)
        self._latest: list[_Turn] = []
        self._count, self._on_data = 0, False

    @property
    def is_endless(self) -> bool:
        return self._count >= (_MOST_TURNS_ON_DATA if self._on_data else _MOST_TURNS)

    def skip(self, registers: Mapping[str, Value], compared: Compared, active: Mask, patient: bool) -> dict[str, Value]:
        """Called as a turn ends. Gives the registers as they would be after those that can be skipped."""
        self._count += 1
        self._on_data |= any(
            test.types[0][0] == "f" or np.any((left.made_up | right.made_up) & lanes)
            for test, (left, right, lanes) in compared.items()
            if test in self._exit_tests
        )
        written = {name: registers[name] for name in self._written if name in registers}
        self._latest = [*self._latest[1 - _EVIDENCE :], _Turn(written, compared, self._runs.copy())]
        if len(self._latest) < _EVIDENCE or self._on_data:
            return {}
        by_warp = np.where(active, self._turns_alike(), _NEVER).reshape(-1, WARP).min(axis=1)
        by_warp[by_warp == _NEVER] = 0
        earlier, latest = np.diff([turn.runs for turn in self._latest], axis=0)
        uneven = patient and by_warp.max() <= _MOST_UNEVEN_TURNS and (earlier != latest).any()
        if by_warp.max() < _EVIDENCE or uneven:
            return {}
        self._runs += (earlier + latest) / 2 * by_warp
        turns = np.repeat(by_warp, WARP).astype(np.uint64)
        moved = {name: self._moved(name, turns) for name in self._latest[0].registers}
        self._latest = []
        return moved

    def _turns_alike(self) -> np.ndarray:
        """For each thread, how many more turns pass before a comparison of counters comes out otherwise."""
        fewest, ends = np.array(_NEVER), np.array(False)
        for test in self._latest[-1].compared:
            if test.types[0][0] not in "sub" or not all(test in turn.compared for turn in self._latest):
                continue
            first, second, last = (_gap(test, *turn.compared[test][:2]) for turn in self._latest)
            left, right, lanes = self._latest[-1].compared[test]
            step = last - second
            closing = (step == second - first) & (last * step <= 0) & (step != 0) & lanes
            closing &= ~np.asarray(left.made_up | right.made_up)
            fewest = np.minimum(fewest, np.where(closing, np.maximum(np.ceil(-last / step) - 1, 0), _NEVER))
            ends = ends | (closing & (test in self._exit_tests))
        return np.where(ends, fewest, 0)

    def _moved(self, name: str, turns: np.ndarray) -> Value:
        first, second, last = (turn.registers[name] for turn in self._latest)
        if last.made_up is True and self._written[name][0] == "f":  # data, which stays what it is
            return last
        step = last.words - second.words
        spare = np.uint64(0 if name in self._wide or self._written[name].endswith("64") else 32)
        even = (step - (second.words - first.words)) << spare == 0
        if self._written[name][0] == "f" or self._written[name] == "pred":
            even &= step == 0
        return Value(
            as_words(np.where(even, last.words + step * turns, last.words)), last.made_up | (~even & (turns > 0))
        )


def _gap(test: Instruction, left: Value, right: Value) -> np.ndarray:
    return typed(left.words - right.words, f"s{test.types[0][1:]}").astype(float)


def _tests_behind(predicates: list[str], instructions: list[Instruction]) -> set[Instruction]:
    """The comparisons from which these predicates are made."""
    makers = [each for each in instructions if each.op == "setp" or each.types == ["pred"]]
    found: set[Instruction] = set()
    names = {name.lstrip("!") for name in predicates}
    while more := {each for each in makers if each not in found and names.intersection(each.results)}:
        found |= more
        names.update(name for each in more for name in each.reads)
    return found
